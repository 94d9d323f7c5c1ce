"""The figures of single instances and runs."""

from collections.abc import Sequence
from typing import TypeVar

import polars as pl

from fullcount.analysis import views
from fullcount.analysis.tables import Tables
from fullcount.report import trees
from fullcount.report.figures import charts
from fullcount.report.figures.charts import Captioned
from fullcount.report.figures.prepare.shared import headline_ratios, interval, is_rated, shown_arms, without_refusals
from fullcount.summary import cells
from fullcount.summary.cells import Row, plural
from fullcount.summary.document import Cell
from fullcount.summary.pairs import spend_denominator
from fullcount_schemas.metrics import METRICS

MOST_AGENTS, MOST_DOTS, MOST_INSTANCES = 40, 300, 600
T = TypeVar("T")


def outcomes(result: Tables) -> Captioned | None:
    arms, left_out = shown_arms(result)
    names, is_rate = [arm["arm"] for arm in arms], is_rated(result)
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
    chart = charts.Grid([arm["label"] for arm in arms], instances, columns, is_rate, len(found))
    return Captioned("outcomes", "Outcomes by instance", caption + left_out, chart)


def _mark(row: Row, is_rate: bool) -> str:
    if row["share"] is None:
        return "?"
    if not is_rate:
        return f"{row['score']:.3g}"
    return f"{row['resolved']}/{row['runs']}" if row["runs"] > 1 else "✓" if row["resolved"] else "✗"


def instance_ratio(row: Row, metric: str) -> Cell:
    """From a row of `by_instance`."""
    if (ratio := row[f"{metric}_ratio"]) is not None:
        return cells.figure(ratio, cells.format_ratio, "≈" if metric == "cost_usd" and row["cost_estimated"] else "")
    if (ratio := row[f"{metric}_ratio_estimate"]) is not None:
        return cells.figure(ratio, cells.format_ratio, "≈")
    for side, bound in ((1, "at_least"), (-1, "at_most")):
        if (ratio := row[f"{metric}_ratio_{bound}"]) is not None:
            return cells.sided_ratio(ratio, side)
    return cells.UNKNOWN if row["paired"] else cells.BLANK


def ratios(result: Tables, metric: str = "tokens") -> Captioned | None:
    arms, left_out = shown_arms(result)
    baseline, name = arms[0]["arm"], METRICS[metric].words
    overall = headline_ratios(result, metric)
    columns = [f"{metric}_ratio{kind}" for kind in ("", "_estimate", "_at_least", "_at_most")]
    is_raw = spend_denominator(result) == "raw"
    instances = result.by_instance if is_raw else views.by_instance(result.runs.filter("valid"), result.studies)
    labels = {arm["arm"]: arm["label"] for arm in arms}
    pairs = (
        instances.filter("paired", pl.col("arm").is_in(list(labels)))
        .select("arm", "instance", "paired", "cost_estimated", *columns, ratio=pl.coalesce(columns))
        .sort("ratio", "instance", descending=[True, False], nulls_last=True)
    )
    strips, thinned = {}, False
    for arm in (arm["arm"] for arm in arms[1:] if arm["arm"] in overall):
        drawn, whole = pairs.filter(pl.col("ratio") > 0, arm=arm), overall[arm]
        thinned |= drawn.height > MOST_DOTS
        rows = drawn[_evenly(range(drawn.height), MOST_DOTS)].to_dicts()
        worded = ((row, instance_ratio(row, metric)) for row in rows)
        dots = [charts.Dot(row["instance"], row["ratio"], cell.sign, cell.brief) for row, cell in worded]
        others = pairs.filter(pl.col("ratio").fill_null(0) == 0, arm=arm)["instance", "ratio"]
        unplaced = [(instance, "unknown" if ratio is None else "0x") for instance, ratio in others.iter_rows()]
        cell, (low, high) = cells.ratio_or_bound(whole), cells.ratio_ends(whole)
        reach = (low, high) if low and high else None
        if dots:
            strips[arm] = charts.Strip(
                labels[arm], dots, unplaced, whole["estimate"], bool(cell.sign), reach, cell.brief
            )
    if not strips:
        return None
    subject = next(iter(strips)) if len(strips) == 1 else "each arm"
    caption = f"{name.capitalize()} of {subject} relative to {baseline}, per attempt at each instance, on a log scale."
    caption += f" The headline is the ratio of totals, not the mean of these.{without_refusals(result)}"
    for kind, count in (("zero", (pairs["ratio"] == 0).sum()), ("unknown", pairs["ratio"].null_count())):
        if count:
            caption += f" With no dot: {plural(int(count), f'{kind} ratio')}."
    if thinned:
        caption += f" {MOST_DOTS} evenly spaced ranks stand for all of an arm's instances."
    basis = f" ({arms[0]['basis']})" if METRICS[metric].unit == "tokens" else ""
    chart = charts.Ratios(list(strips.values()), f"{name.capitalize()}{basis}, relative to {labels[baseline]}")
    return Captioned("ratios", "Ratios by instance", caption + left_out, chart)


def timeline(result: Tables, run_id: str | None = None) -> Captioned | None:
    """By default, of the run with the most agents whose times are known."""
    timed = result.scan("agents").drop_nulls(["start", "end"]).select("run_id", "tokens_known").collect()
    chosen = run_id
    if chosen is None:
        sizes = timed.group_by("run_id").agg(pl.len(), pl.col("tokens_known").sum()).filter(pl.col("len") > 1)
        chosen = next(iter(sizes.sort("len", "tokens_known", "run_id", descending=[True, True, False])["run_id"]), None)
    if chosen is None or chosen not in timed["run_id"]:
        return None
    agents = trees.in_order(result.scan("agents").filter(run_id=chosen).collect())
    spans = list(map(_span, agents.head(MOST_AGENTS).to_dicts()))
    caption = f"The agents of run {chosen}, each from its first record to its last; children are indented."
    if run_id is None:
        caption += " No run has more agents with known times."
    if agents.height > MOST_AGENTS:
        caption += f" The first {MOST_AGENTS} of {agents.height:,} are shown."
    return Captioned("timeline", "Timeline of a run", caption, charts.Timeline(chosen, spans, agents["basis"][0]))


def _span(agent: Row) -> charts.Span:
    seconds, tokens = interval(agent, "began_s", "ended_s"), cells.tokens(agent).brief
    return charts.Span(agent["label"], agent["depth"], agent["role"], seconds, not agent["missing"], tokens)


def _evenly(items: Sequence[T], most: int) -> list[T]:
    """At most `most`, the first and the last among them."""
    if len(items) <= most:
        return list(items)
    return [items[index * (len(items) - 1) // (most - 1)] for index in range(most)]
