"""Where a difference in spend comes from: calls and their size, roles, models, kinds of token, tools and endings."""

import math
from functools import partial

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.stages.joins import MATCH
from fullcount.summary import cells, forms
from fullcount.summary.cells import Row, listing, number_of, plural, text_of
from fullcount.summary.document import Block, Bullets, Cell, Column, Section, Table
from fullcount.summary.pairs import Pair, baseline_first, naming, pairs_of, spend_denominator
from fullcount.summary.phrases import METRIC_NAMES, capital, named, the_rest
from fullcount.summary.spending import ARM, SPEND, each, has_tokens
from fullcount_schemas.metrics import METRICS

IN_WORDS, MOST_PARTS, MOST_TOOLS = 8, 5, 4
MOSTLY = 2 / 3
FACTORED = ("tokens", "calls", "tokens_per_call")
MOST_UNSPLIT = 0.05  # of the spend; with more of no known kind, a split by kind misleads
SPLITS = {"role": "role", "agent": "named worker", "model": "model", "kind": "kind of token"}
KIND_NAMES = {"input": "uncached input", "cache_write": "cache writes", "cache_read": "cache reads"}


def why(result: Tables) -> Section:
    pairs, over = pairs_of(result), spend_denominator(result)
    blocks: list[Block] = []
    if len(pairs) <= IN_WORDS:
        blocks.append(Bullets([sentence for pair in pairs for sentence in calls_and_size(pair, over)]))
    else:
        rows = [vars(pair) | {"ratios": pair.over(over)} for pair in pairs if calls_and_size(pair, over)]
        columns = [(capital(METRIC_NAMES[name]), partial(_ratio, name)) for name in FACTORED]
        valid: list[Column] = [("Over", lambda _: Cell(over))] * (over == "valid")
        blocks.append(Table.of("calls", rows, [*naming(result), *valid, *columns]))
    # Dollars say more than tokens, which cache reads swamp.
    split = result.differences.filter(denominator=over)
    priced = split.filter(metric="cost_usd")
    is_priced = priced["arm"].n_unique() >= split["arm"].n_unique()
    for rows_by in _telling_splits(priced if is_priced else split.filter(metric="tokens")):
        blocks += _split_table(result, rows_by)
    blocks += _context(result)
    no_calls = result.arms.filter(pl.coalesce("tokens_estimate_partial", 0) + pl.col("tokens_known") > 0, calls=0)
    if pairs and no_calls.height:
        whose = f" of {named(no_calls['arm'].to_list())}" if result.arms["calls"].sum() else ""
        blocks.append(f"The source{whose} has no single calls, so it says nothing of their number, size or tools.")
    return Section("why", "Where the difference comes from" if pairs else "Cache and context", blocks)


def main_reason(result: Tables, pair: Pair, metric: str) -> list[str]:
    """A role besides the driver that holds most of the difference; or else calls and their size; or else any part."""
    if pair.refused:  # the reason would be the refusals
        return []
    rows = result.differences.filter(arm=pair.arm, baseline=pair.baseline, metric=metric, denominator="raw")
    # Between arms with no model in common, a model is only another name for its arm.
    in_both = (pl.min_horizontal("arm_estimate", "baseline_estimate") > 0).any().over("by")
    rows = rows.filter((pl.col("by") != "model") | in_both)
    largest = [part.sort("share", "part").row(-1, named=True) for part in _telling_splits(rows.drop_nulls("share"))]
    largest = [row for row in largest if row["share"] >= 0.5 and row["part"] not in (None, "unattributed")]
    by_role = [row for row in largest if row["by"] == "role" and row["part"] != "driver"]
    if not by_role and (found := calls_and_size(pair, "raw") if metric == "tokens" else []):
        return found
    if not (largest := by_role or [row for row in largest if row["by"] not in ("role", "agent")]):
        return []
    row = largest[0]
    part = _part_name(row["by"], row["part"])
    subject = {"role": f"the {part} role", "model": f"the model {part}"}.get(row["by"], part)
    share = "All" if row["share"] >= 1 - 1e-9 else capital("about " * row["estimated"] + forms.share(row["share"]))
    spent = "{1}'s extra {0}" if row["difference_estimate"] > 0 else "the {0} that {1} saved"
    text = f"{share} of {spent.format(METRIC_NAMES[metric], pair.arm)} come from {subject}"
    parts = [name for name in pair.metrics() if METRICS[name].part_of == metric] if by_role else []
    used = [f"{METRIC_NAMES[name]} alone are {cells.ratio_or_bound(pair.ratios[name]).bare.text}" for name in parts]
    return [f"{text}: {listing(used)}." if used else f"{text}."]


def _ratio(metric: str, pair: Row) -> Cell:
    return cells.ratio(pair["ratios"].get(metric))


def calls_and_size(pair: Pair, over: str) -> list[str]:
    """Only where the three ratios are over the same runs, and so multiply."""
    whole, calls, size = three = [cells.ratio(pair.over(over).get(name)) for name in FACTORED]
    if not (whole.value and calls.value and size.value) or len({cell.note for cell in three}) > 1:
        return []
    mostly = ""
    if abs(whole.value - 1) >= 0.05:
        for part, more, fewer in ((calls.value, "more", "fewer"), (size.value, "larger", "smaller")):
            if MOSTLY <= math.log(part) / math.log(whole.value) <= 2 - MOSTLY:
                mostly = f"mostly {more if part > 1 else fewer} calls: "
    subject = f"{pair.arm}'s {'ratio of ' if whole.sign else ''}{whole.bare.text}"
    subject += "" if pair.against_baseline else f" against {pair.baseline}"
    split = f"{mostly}{calls.bare.text} the calls at {size.bare.text} the size"
    return [f"In tokens{' over valid runs' * (over == 'valid')}, {subject} is {split}."]


def _telling_splits(rows: pl.DataFrame) -> list[pl.DataFrame]:
    """The ways to split that have several parts. Named workers are one only if they divide the workers."""
    splits = {by: rows.filter(by=by) for by in SPLITS}
    if splits["agent"]["part"].n_unique() == splits["role"]["part"].n_unique():
        del splits["agent"]
    spent = pl.col("arm_estimate") + pl.col("baseline_estimate")
    if splits["kind"].select(spent.filter(pl.col("part") == "other").sum() > MOST_UNSPLIT * spent.sum()).item():
        del splits["kind"]
    return [split for split in splits.values() if split["part"].n_unique() > 1]


def _part_name(by: str, part: str | None) -> str:
    return "not named" if part is None else KIND_NAMES.get(part, part) if by == "kind" else part


def _split_table(result: Tables, rows: pl.DataFrame) -> list[Block]:
    by, metric, over = rows["by"][0], METRICS[rows["metric"][0]], rows["denominator"][0]
    difference = pl.col("difference_estimate")
    parts = rows.group_by("part").agg(difference.abs().max()).sort(-difference, "part")["part"].to_list()
    shown = parts if len(parts) <= MOST_PARTS else parts[: MOST_PARTS - 1]
    groups = [(_part_name(by, part), [part]) for part in shown]
    groups += [("all others", parts[len(shown) :])] * (len(shown) < len(parts)) + [("Whole", parts)]
    pairs = rows.group_by("baseline", "arm", maintain_order=True).agg(
        "part", difference, pl.col("estimated", "n").first()
    )
    shared = result.ratios.filter(metric=metric.name, denominator=over).select("baseline", "arm", shared="n")
    pairs = pairs.join(shared, on=["baseline", "arm"], **MATCH)

    def total(among: list[str | None], pair: Row) -> Cell:
        amounts = zip(pair["part"], pair["difference_estimate"], strict=True)
        value = sum(amount for part, amount in amounts if part in among)
        note = (
            f"in {pair['n']:,} of {pair['shared']:,} instances" if among is parts and pair["n"] < pair["shared"] else ""
        )
        return cells.amount(value, metric.unit, "≈" if pair["estimated"] else "", note)

    columns: list[Column] = [*naming(result), *((header, partial(total, among)) for header, among in groups)]
    against = "the other arm" if result.studies["all_pairs"][0] else result.studies["baseline"][0]
    attempt = "valid attempt" if over == "valid" else "attempt"
    lead = (
        f"{capital(metric.words)} above those of {against}, by {SPLITS[by]}, for one {attempt} at each shared instance:"
    )
    return [lead, Table.of(f"differences_by_{by}", pairs.to_dicts(), columns)]


def hit_rate(arm: Row) -> Cell:
    rate, runs = arm["cache_hit_rate"], arm["cache_runs"]
    note = f"in {plural(runs, 'run')}" if runs < arm["n_raw"] else ""
    return cells.UNKNOWN if rate is None else Cell.of(rate, forms.percent(rate), note=note)


def miss_cost(arm: Row) -> Cell:
    return cells.amount(arm["cache_miss_usd"], "usd", "≈")


def peak_context(arm: Row, column: str = "peak_context_tokens") -> Cell:
    return cells.amount(arm[column], "tokens", "" if arm["calls_complete"] else "≥")


def _context(result: Tables) -> list[Block]:
    columns: list[Column] = [
        ARM,
        ("Cache hit rate", hit_rate),
        ("Cache misses cost", miss_cost),
        ("Peak context", peak_context),
        ("Median run's peak", partial(peak_context, column="median_peak_context_tokens")),
    ]
    rows = result.arms.filter(pl.coalesce("peak_context_tokens", "cache_hit_rate") > 0)
    return [Table.of("context", baseline_first(rows, result), columns)]


def uses(tool: Row) -> Cell:
    return cells.amount(tool["uses"], "calls", "" if tool["complete"] else "≥")


def tokens_added(tool: Row) -> Cell:
    return cells.amount(tool["tokens_estimate"] or None, "tokens", "≈")


def dollars_added(tool: Row) -> Cell:
    return cells.amount(tool["cost_estimate_usd"] or None, "usd", "≈")


def tools(result: Tables, most: int) -> Section:
    rows = baseline_first(result.tools.filter(pl.int_range(pl.len()).over("arm") < MOST_TOOLS), result)
    if not rows:
        return Section("tools", "Tools")
    own = result.tools.filter(arm=rows[0]["arm"]).to_dicts()
    used = [f"{row['tool']} {uses(row).text}" for row in own]
    used[0] += " time" if own[0]["uses"] == 1 else " times"
    columns = [
        ARM,
        ("Tool", text_of("tool")),
        ("Uses", uses),
        ("Tokens added", tokens_added),
        ("Dollars added", dollars_added),
    ]
    shown = rows[: most * MOST_TOOLS]
    blocks: list[Block] = [
        f"{rows[0]['arm']} used {listing(used)}. A tool's results add tokens to every later prompt of their agent.",
        Table.of("tools", shown, columns),
        *the_rest(result.tools.height, len(shown), "the tools table"),
    ]
    return Section("tools", "Tools", blocks)


def endings(result: Tables, most: int) -> Section:
    blocks: list[Block] = []
    if result.endings.filter(pl.col("ending").ne_missing("finished")).height:
        columns: list[Column] = [
            ARM,
            ("Ending", lambda row: Cell((row["ending"] or "not stated").replace("_", " "))),
            ("Runs", number_of("runs")),
            *([("Resolved", number_of("resolved_runs"))] if result.outcomes.height else []),
            *SPEND,
        ]
        blocks.append(Table.of("endings", baseline_first(result.endings, result), columns))
    elif result.endings.height:
        blocks.append("Every run finished: none timed out, hit a limit or crashed.")
    dominant = sorted(result.dominant_runs.partition_by("arm"), key=lambda runs: -runs["share_so_far"][-1])
    blocks += [Bullets([_dominant(result, runs) for runs in dominant[:most]]), _wins_and_losses(result)]
    return Section("endings", "How runs ended", [*blocks, *the_rest(len(dominant), most, "the dominant_runs table")])


def _dominant(result: Tables, runs: pl.DataFrame) -> str:
    hold = f"{plural(runs.height, 'run')} hold{'s' if runs.height == 1 else ''}"
    arm = result.arms.filter(arm=runs["arm"][0]).row(0, named=True)
    share = "about " * is_share_estimated(arm, runs["metric"][0]) + forms.share(runs["share_so_far"][-1])
    words = METRIC_NAMES[runs["metric"][0]]
    return f"{hold} {share} of {arm['arm']}'s known {words}: {listing(runs['run_id'].to_list())}."


def is_share_estimated(arm: Row, metric: str) -> bool:
    return bool(arm["missing"] if metric == "tokens" else arm["price_status"] != "priced")


def _wins_and_losses(result: Tables) -> Table:
    sums = {(row["arm"], row["resolved"]): row for row in result.outcomes.iter_rows(named=True)}
    wording = cells.tokens if has_tokens(result) else cells.dollars

    def figures(resolved: bool, arm: Row) -> tuple[Cell, Cell]:
        if not (row := sums.get((arm["arm"], resolved))):
            return cells.BLANK, cells.BLANK
        total = wording(row).bare
        if has_tokens(result):
            return total, each(row, "tokens_per_run", row["runs"])
        return total, cells.amount(total.value and total.value / row["runs"], "usd", total.sign)

    noun = "Tokens" if has_tokens(result) else "Dollars"
    columns: list[Column] = [
        ARM,
        (f"{noun} on wins", lambda arm: figures(True, arm)[0]),
        (f"{noun} on losses", lambda arm: figures(False, arm)[0]),
        (f"{noun} per win", lambda arm: figures(True, arm)[1]),
        (f"{noun} per loss", lambda arm: figures(False, arm)[1]),
    ]
    spent = result.outcomes.filter(pl.col("tokens_known") + pl.col("cost_known_usd") > 0, resolved=False)
    rows = result.arms.filter(pl.col("arm").is_in(result.outcomes["arm"].implode())) if spent.height else spent
    return Table.of("wins_and_losses", baseline_first(rows, result), columns)
