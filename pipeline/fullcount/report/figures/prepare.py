"""One study's tables as charts with their captions. Each gives None where the study has nothing to draw."""

from collections.abc import Sequence
from typing import TypeVar

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.report import trees
from fullcount.report.figures import charts
from fullcount.report.figures.charts import Plate
from fullcount.summary import cells
from fullcount.summary.cells import Row, listing, plural
from fullcount.summary.phrases import MAY_HOLD_CACHE, METRIC_NAMES, unlogged
from fullcount.summary.spending import arm_rows, on_basis

MOST_ARMS, MOST_AGENTS, MOST_DOTS, MOST_INSTANCES = 24, 40, 300, 600
T = TypeVar("T")


def plates(result: Tables) -> list[Plate]:
    each_instance = ratios(result) or ratios(result, "wall_s")
    return list(filter(None, (tokens(result), cost(result), outcomes(result), each_instance, timeline(result))))


def tokens(result: Tables) -> Plate | None:
    arms, left_out = _arms(result)
    if not any(arm["tokens_known"] for arm in arms):
        return None
    baseline, basis = arms[0]["arm"], arms[0]["basis"]
    against = {(row["arm"], row["metric"]): row for row in _headline_ratios(result)}
    parts: dict[str, dict[str, int]] = {arm["arm"]: {} for arm in arms}
    for name, role, count in result.roles["arm", "role", "tokens_known"].iter_rows():
        parts.get(name, {})[role] = count

    def beside(arm: str) -> tuple[str, ...]:
        if not against:
            return ()
        if arm == baseline:
            return "base", "base"
        return tuple(cells.ratio_or_bound(against.get((arm, metric))).brief for metric in ("tokens", "driver_tokens"))

    bars = [
        charts.Bar(a["arm"], parts[a["arm"]], not a["missing"], cells.tokens(a).brief, beside(a["arm"])) for a in arms
    ]
    caption = f"Tokens of all runs, {on_basis(basis)}."
    if against:
        caption += (
            f" The columns give each arm's ratio to {baseline}, counting every role and counting only the driver."
        )
    if any(arm["may_hold_cache"] for arm in arms):
        caption += f" {MAY_HOLD_CACHE}"
    if names := unlogged(result):
        caption += f" Never logged, so not counted: {names}."
    if against and len({arm["n_raw"] for arm in arms}) > 1:
        caption += " Arms differ in their number of runs, so compare the ratios, which are per run, and not the bars."
    return Plate("tokens", "Tokens by role and arm", caption + left_out, charts.Tokens(bars, f"Tokens ({basis} basis)"))


def cost(result: Tables, metric: str | None = None) -> Plate | None:
    arms, left_out = _arms(result)
    rates = {row["arm"]: row for row in result.rates.filter(denominator="raw").iter_rows(named=True)}
    is_rate = _is_rate(result)
    measure, quality = ("rate", "resolve rate") if is_rate else ("score", "mean score")
    if metric is None:
        by_tokens, by_dollars = (sum(arm[name] is not None for arm in arms) for name in ("tokens", "cost_usd"))
        metric = "cost_usd" if by_dollars >= max(by_tokens, 1) else "tokens"
    in_dollars = metric == "cost_usd"
    known = "cost_known_usd" if in_dollars else "tokens_known"

    points, unplaced = [], []
    for arm in arms:
        rate = rates[arm["arm"]]
        if rate[measure] is None or (arm[metric] is None and not arm[known]):
            unplaced.append(arm["arm"])
            continue
        interval = _interval(rate, f"{measure}_low", f"{measure}_high")
        points.append(
            charts.Point(arm["arm"], arm[known] / arm["n_raw"], arm[metric] is not None, rate[measure], interval)
        )
    if not points:
        return None
    estimates = [arm["price_status"] == "estimated" for arm in arms]
    estimated = ", estimated" if all(estimates) else ", partly estimated" if any(estimates) else ""
    x_axis = f"Dollars per run{estimated}" if in_dollars else f"Tokens per run ({arms[0]['basis']} basis)"
    caption = f"Each arm's {quality} over all its runs (raw) against its mean spend. Up and to the left is better."
    if any(point.interval for point in points):
        caption += (
            f" Lines are 95% intervals of the {quality}; the paired test, not their overlap, decides between arms."
        )
    if not in_dollars and any(arm["cost_usd"] is None for arm in arms):
        caption += " Cost is in tokens, since dollars are incomplete."
    if any(row["only_arm"] or row["only_baseline"] for row in _headline_ratios(result)):
        caption += " The arms did not all run the same instances."
    if unplaced:
        caption += f" Not shown, for want of a figure: {listing(unplaced)}."
    chart = charts.Cost(points, x_axis, f"{quality.capitalize()} (raw)", in_dollars, is_rate)
    return Plate("cost", f"Cost against {quality}", caption + left_out, chart)


def outcomes(result: Tables) -> Plate | None:
    arms, left_out = _arms(result)
    names, is_rate = [arm["arm"] for arm in arms], _is_rate(result)
    rows = result.by_instance.filter(pl.col("arm").is_in(names))
    if not rows["resolved" if is_rate else "score"].count():
        return None
    score = pl.col("score")
    lowest, highest = pl.min_horizontal(score.min(), 0.0), pl.max_horizontal(score.max(), 1.0)
    share = pl.col("resolved") / pl.col("runs") if is_rate else (score - lowest) / (highest - lowest)
    found: dict[str, list[charts.Square | None]] = {}
    marked = rows.select("instance", "arm", "resolved", "score", "runs", "valid_runs", share=share)
    for row in marked.iter_rows(named=True):
        square = charts.Square(row["share"], _mark(row, is_rate), not row["valid_runs"])
        found.setdefault(row["instance"], [None] * len(names))[names.index(row["arm"])] = square

    def pattern(instance: str) -> tuple[bool, list[float]]:
        squares = found[instance]
        shares = [2 if square is None else 1 if square.share is None else -square.share for square in squares]
        return all(square.excluded for square in squares if square), shares

    instances = _evenly(sorted(found, key=pattern), MOST_INSTANCES)
    caption = f"{'Verdicts' if is_rate else 'Mean scores'} by instance and arm, with like rows together."
    if len(names) > 1:
        caption += " Only instances on which two arms differ count in their sign test."
    if any(square and square.excluded for squares in found.values() for square in squares):
        caption += " Hatched cells are outside the valid denominator."
    if len(instances) < len(found):
        caption += f" {len(instances):,} evenly spaced rows stand for all {len(found):,}."
    columns = [[found[instance][column] for instance in instances] for column in range(len(names))]
    chart = charts.Grid(names, instances, columns, is_rate, len(found))
    return Plate("outcomes", "Outcomes by instance", caption + left_out, chart)


def _mark(row: Row, is_rate: bool) -> str:
    if row["share"] is None:
        return "?"
    if not is_rate:
        return f"{row['score']:.3g}"
    return f"{row['resolved']}/{row['runs']}" if row["runs"] > 1 else "✓" if row["resolved"] else "✗"


def ratios(result: Tables, metric: str = "tokens") -> Plate | None:
    arms, left_out = _arms(result)
    baseline, name = arms[0]["arm"], METRIC_NAMES[metric]
    overall = {row["arm"]: row for row in _headline_ratios(result) if row["metric"] == metric}
    exact, least, most = (pl.col(f"{metric}_ratio{suffix}") for suffix in ("", "_at_least", "_at_most"))
    pairs = result.by_instance.filter("paired", pl.col("arm").is_in([arm["arm"] for arm in arms])).select(
        "arm",
        "instance",
        ratio=pl.coalesce(exact, least, most),
        bound=least.is_not_null().cast(int) - most.is_not_null().cast(int),
    )
    drawn = pairs.filter(pl.col("ratio") > 0).sort("ratio", "instance", descending=[True, False])
    if drawn.is_empty():
        return None
    strips, thinned = [], False
    for arm in (arm["arm"] for arm in arms[1:] if arm["arm"] in overall):
        rows, whole = drawn.filter(arm=arm).drop("arm").rows(), overall[arm]
        thinned |= len(rows) > MOST_DOTS
        dots = [
            charts.Dot(instance, ratio, bound, cells.sided_ratio(ratio, bound).brief)
            for instance, ratio, bound in _evenly(rows, MOST_DOTS)
        ]
        others = pairs.filter(pl.col("ratio").fill_null(0) == 0, arm=arm)["instance", "ratio"]
        unplaced = [(instance, "unknown" if ratio is None else "0x") for instance, ratio in others.iter_rows()]
        text = cells.ratio_or_bound(whole).brief
        strips.append(charts.Strip(arm, dots, unplaced, whole["ratio"], _interval(whole, "low", "high"), text))
    subject = strips[0].arm if len(strips) == 1 else "each arm"
    caption = f"{name.capitalize()} of {subject} relative to {baseline}, per attempt at each instance, on a log scale."
    caption += " The headline is the ratio of totals, not the mean of these."
    for kind, count in (("zero", (pairs["ratio"] == 0).sum()), ("unknown", pairs["ratio"].null_count())):
        if count:
            caption += f" With no dot: {plural(int(count), f'{kind} ratio')}."
    if thinned:
        caption += f" {MOST_DOTS} evenly spaced ranks stand for all of an arm's instances."
    basis = f" ({arms[0]['basis']})" if metric == "tokens" else ""
    chart = charts.Ratios(strips, f"{name.capitalize()}{basis}, relative to {baseline}")
    return Plate("ratios", "Ratios by instance", caption + left_out, chart)


def timeline(result: Tables, run_id: str | None = None) -> Plate | None:
    """By default, of the run with the most agents whose times are known."""
    timed = result.agents.drop_nulls(["start", "end"])
    chosen = run_id
    if chosen is None:
        sizes = timed.group_by("run_id").agg(pl.len(), pl.col("tokens_known").sum()).filter(pl.col("len") > 1)
        chosen = next(iter(sizes.sort("len", "tokens_known", "run_id", descending=[True, True, False])["run_id"]), None)
    if chosen is None or chosen not in timed["run_id"]:
        return None
    agents = trees.in_order(result.agents.filter(run_id=chosen))
    spans = list(map(_span, agents.head(MOST_AGENTS).to_dicts()))
    caption = f"The agents of run {chosen}, each from its first record to its last; children are indented."
    if run_id is None:
        caption += " No run has more agents with known times."
    if agents.height > MOST_AGENTS:
        caption += f" The first {MOST_AGENTS} of {agents.height:,} are shown."
    return Plate("timeline", "Timeline of a run", caption, charts.Timeline(chosen, spans, agents["basis"][0]))


def _span(agent: Row) -> charts.Span:
    seconds, tokens = _interval(agent, "began_s", "ended_s"), cells.tokens(agent).brief
    return charts.Span(agent["label"], agent["depth"], agent["role"], seconds, not agent["missing"], tokens)


def _arms(result: Tables) -> tuple[list[Row], str]:
    """The arms that fit, the baseline first, and a sentence on the rest."""
    arms = arm_rows(result)
    rest = f" The first {MOST_ARMS} of {len(arms):,} arms are shown." if len(arms) > MOST_ARMS else ""
    return arms[:MOST_ARMS], rest


def _headline_ratios(result: Tables) -> list[Row]:
    return result.ratios.filter("against_baseline", pl.col("n") > 0, denominator="raw").to_dicts()


def _is_rate(result: Tables) -> bool:
    return result.rates["rate"].count() > 0 and "score" not in result.comparisons["measure"]


def _interval(row: Row, low: str, high: str) -> tuple[float, float] | None:
    return None if row[low] is None else (row[low], row[high])


def _evenly(items: Sequence[T], most: int) -> list[T]:
    """At most `most`, the first and the last among them."""
    if len(items) <= most:
        return list(items)
    return [items[index * (len(items) - 1) // (most - 1)] for index in range(most)]
