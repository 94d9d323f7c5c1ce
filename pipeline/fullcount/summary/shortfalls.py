"""The sections on what a result lacks: gaps, exclusions and problems."""

import polars as pl

from fullcount.result import Result
from fullcount.summary import cells
from fullcount.summary.cells import plural, usd
from fullcount.summary.document import Block, Bullets, Cell, Section, Table

place = pl.concat_str("file", "line", separator=":", ignore_nulls=True)


def gaps_by_reason(result: Result) -> pl.DataFrame:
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


def _rest(total: int, most: int, where: str) -> list[Block]:
    return [f"{total - most:,} more are in {where}."] if total > most else []


def missing(result: Result, most: int) -> Section:
    gaps = gaps_by_reason(result)
    if gaps.is_empty():
        return Section(
            "missing", "What is missing", ["No usage is known to be missing: the arms' token counts are exact."]
        )
    table = [
        [
            Cell(row["arm"]),
            Cell(row["role"]),
            Cell(row["reason"]),
            cells.number(row["parts"]),
            cells.number(row["runs"]),
            Cell(row["first"] or row["first_run"]),
        ]
        for row in gaps.head(most).iter_rows(named=True)
    ]
    bounds = [
        f"Given the study's caps, {row['arm']} used from {row['tokens_known']:,} to {row['tokens_upper']:,} tokens"
        + (f" and {usd(row['cost_known_usd'])} to {usd(row['cost_upper_usd'])}" if row["cost_upper_usd"] else "")
        + ": bounds, not a statistical interval."
        for row in result.arms.filter(pl.col("missing") > 0, pl.col("tokens_upper").is_not_null()).iter_rows(named=True)
    ]
    blocks: list[Block] = [
        Table("missing", ["Arm", "Role", "Why", "Parts", "Runs", "First seen"], table),
        *_rest(gaps.height, most, "the ledger"),
        Bullets(bounds),
        "The command fullcount explain traces each gap to its file and line.",
    ]
    return Section("missing", "What is missing", blocks)


def exclusions(result: Result, most: int) -> Section:
    items = [
        f"{instance}{f' ({arm}, attempt {attempt})' if arm else ', in every arm'}: {reason}"
        for instance, arm, attempt, reason in result.exclusions["instance", "arm", "attempt", "reason"]
        .head(most)
        .iter_rows()
    ]
    blocks: list[Block] = [Bullets(items), *_rest(result.exclusions.height, most, "the exclusions table")]
    if rejudged := result.runs["rejudged"].count():
        blocks.append(f"Re-judged: {plural(rejudged, 'run')}; the runs table gives each reason.")
    return Section("exclusions", "Left out of the valid denominator" if items else "Grading", blocks)


def problems(result: Result, most: int) -> Section:
    """A few of each kind, so that a thousand skipped files never hide one disagreement."""
    kinds = result.problems.with_columns(place=place).partition_by("kind", maintain_order=True)
    each = most // 2 - 1
    items = []
    for rows in sorted(kinds, key=lambda rows: (rows["kind"][0] == "skipped", rows["kind"][0])):
        kind = rows["kind"][0].replace("_", " ")
        items += [f"{where} ({kind}): {detail}" for where, detail in rows["place", "detail"].head(each).iter_rows()]
        if rows.height > each:
            items.append(f"and {rows.height - each:,} more of this kind, in the problems table")
    return Section("problems", f"Problems in the input ({result.problems.height:,})", [Bullets(items)])
