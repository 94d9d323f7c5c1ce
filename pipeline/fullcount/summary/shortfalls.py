"""The sections on what a result lacks: gaps, exclusions and problems."""

import math

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.summary import cells
from fullcount.summary.cells import Row, number_of, plural, text_of, usd
from fullcount.summary.document import Block, Bullets, Cell, Column, Section, Table
from fullcount.summary.phrases import the_rest

EXAMPLES = 3  # of each kind of problem, in the short summary
place = pl.concat_str("file", "line", separator=":", ignore_nulls=True)


def gaps_by_reason(result: Tables) -> pl.DataFrame:
    """The missing parts of the runs that the arms' figures cover, commonest first."""
    runs = result.scan("runs").filter(~pl.col("superseded")).select("study", "run_id", "arm")
    return (
        result.scan("ledger")
        .filter(kind="gap")
        .join(runs, on=["study", "run_id"], maintain_order="left")
        .group_by("study", "arm", "role", "reason")
        .agg(parts=pl.len(), runs=pl.col("run_id").n_unique(), first_run=pl.col("run_id").first(), first=place.first())
        .sort("study", "parts", "arm", "role", "reason", descending=[False, True, False, False, False])
        .collect(engine="in-memory")
    )


def missing(result: Tables, most: int) -> Section:
    gaps = gaps_by_reason(result)
    unplaced = result.problems.filter(kind="unplaced").select(pl.format("{}: {}", place, "detail")).to_series()
    outside: list[Block] = [
        "These may hold spend that is in no run's figures:",
        Bullets(unplaced.head(most).to_list()),
        *the_rest(len(unplaced), most, "the problems table"),
    ]
    if gaps.is_empty() and len(unplaced):
        return Section("missing", "What is missing", outside)
    if gaps.is_empty():
        nothing = "No usage is known to be missing: the arms' token counts are exact."
        return Section("missing", "What is missing", [nothing])
    columns: list[Column] = [
        ("Arm", text_of("arm")),
        ("Role", text_of("role")),
        ("Why", text_of("reason")),
        ("Parts", number_of("parts")),
        ("Runs", number_of("runs")),
        ("First seen", lambda row: Cell(row["first"] or row["first_run"])),
    ]
    capped = result.arms.filter(pl.col("missing") > 0, pl.col("tokens_upper").is_not_null())
    blocks: list[Block] = [
        Table.of("missing", gaps.head(most).to_dicts(), columns),
        *the_rest(gaps.height, most, "the ledger"),
        Bullets([_within_caps(arm) for arm in capped.to_dicts()]),
        "The command fullcount explain traces each gap to its file and line.",
        *(outside if len(unplaced) else ()),
    ]
    return Section("missing", "What is missing", blocks)


def _within_caps(arm: Row) -> str:
    text = f"Given the study's caps, {arm['arm']} used from {arm['tokens_known']:,} to {arm['tokens_upper']:,} tokens"
    if arm["cost_upper_usd"]:
        text += f" and {usd(arm['cost_known_usd'], math.floor)} to {usd(arm['cost_upper_usd'], math.ceil)}"
    return f"{text}: bounds, not a statistical interval."


def exclusions(result: Tables, most: int, full: bool) -> Section:
    rows = result.exclusions.head(most).to_dicts()
    columns: list[Column] = [
        ("Instance", text_of("instance")),
        ("Arm", lambda row: Cell(row["arm"] or "every arm")),
        ("Attempt", lambda row: cells.number(row["attempt"]) if row["arm"] else cells.BLANK),
        ("Reason", text_of("reason")),
    ]
    blocks: list[Block] = [
        Table.of("exclusions", rows, columns) if full else Bullets(list(map(_exclusion, rows))),
        *the_rest(result.exclusions.height, most, "the exclusions table"),
    ]
    if rejudged := result.scan("runs").select(pl.col("rejudged").count()).collect().item():
        blocks.append(f"Re-judged: {plural(rejudged, 'run')}; the runs table gives each reason.")
    return Section("exclusions", "Left out of the valid denominator" if rows else "Grading", blocks)


def _exclusion(row: Row) -> str:
    where = f" ({row['arm']}, attempt {row['attempt']})" if row["arm"] else ", in every arm"
    return f"{row['instance']}{where}: {row['reason']}"


def problems(result: Tables, most: int, full: bool) -> Section:
    """Rare kinds first, so that a thousand skipped files never hide one disagreement."""
    kind = pl.col("kind")
    rows = result.problems.select(kind.str.replace_all("_", " "), "detail", place=place, count=pl.len().over(kind))
    rows = rows.sort(kind == "skipped", "count", kind, maintain_order=True)
    title = f"Problems in the input ({rows.height:,})"
    if full:
        columns = [("Where", text_of("place")), ("Kind", text_of("kind")), ("Detail", text_of("detail"))]
        table = Table.of("problems", rows.head(most).to_dicts(), columns)
        return Section("problems", title, [table, *the_rest(rows.height, most, "the problems table")])
    items = []
    for alike in rows.partition_by("kind", maintain_order=True):
        items += [f"{row['place']} ({row['kind']}): {row['detail']}" for row in alike.head(EXAMPLES).to_dicts()]
        if alike.height > EXAMPLES:
            items.append(f"and {alike.height - EXAMPLES:,} more of this kind, in the problems table")
    return Section("problems", title, [Bullets(items)])
