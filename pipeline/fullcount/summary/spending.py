"""The sections on what was spent, by arm and by role."""

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.summary import cells
from fullcount.summary.cells import Row, listing, number_of, text_of
from fullcount.summary.document import Block, Bullets, Cell, Column, Section, Table

BASIS_MEANING = {
    "total": "uncached input + cache writes + cache reads + output",
    "io": "uncached input + output",
    "processed": "uncached input + cache writes + cache reads, without output",
}
ARM: Column = ("Arm", text_of("arm"))
SPEND: list[Column] = [("Tokens", cells.tokens), ("Dollars", cells.dollars)]
RESOLVED: list[Column] = [
    ("Resolved, raw", lambda arm: cells.resolved(arm, "raw")),
    ("Resolved, valid", lambda arm: cells.resolved(arm, "valid")),
]


def on_basis(basis: str) -> str:
    return f"on the {basis} basis ({BASIS_MEANING[basis]})"


def baseline_first(rows: pl.DataFrame, result: Tables) -> list[Row]:
    return rows.sort(pl.col("arm") != result.studies["baseline"][0], maintain_order=True).to_dicts()


def arm_rows(result: Tables) -> list[Row]:
    return baseline_first(result.arms, result)


def arms(result: Tables) -> Section:
    rows = arm_rows(result)
    columns = [ARM, ("Runs", number_of("n_raw")), *SPEND, ("Wall time", cells.wall)]
    notes = _boundary(result, rows)
    if any(row["resolved_raw"] is not None for row in rows):
        columns += RESOLVED
        notes.append("Raw counts every run, and is what spend covers; valid leaves out runs that could not be graded.")
    blocks: list[Block] = [Table.of("arms", rows, columns), Bullets(notes)]
    if any(row["resolved_raw"] for row in rows):
        blocks.append(_per_resolved(rows))
    if any(row["superseded_runs"] for row in rows):
        blocks += ["Earlier tries of re-done runs are outside the figures above:", _superseded(result, rows)]
    if any(row["rework_tokens"] is not None or row["wait_s"] is not None for row in rows):
        waiting: Column = ("Waiting for a person", lambda row: cells.seconds(row["wait_s"]))
        blocks.append(Table.of("tracked", rows, [ARM, ("Rework tokens", number_of("rework_tokens")), waiting]))
    return Section("arms", "Arms", blocks)


def _boundary(result: Tables, rows: list[Row]) -> list[str]:
    basis = rows[0]["basis"]
    notes = [f"Tokens are {on_basis(basis)} and cover every role, children included."]
    if basis == "io" and (caveats := _cache_caveats(result, rows)):
        notes.append(f"Mind the cache: {', while '.join(caveats)}.")
    by_unlogged = result.arms.drop_nulls("unlogged").group_by("unlogged").agg("arm").sort("unlogged")
    for unlogged, names in by_unlogged.iter_rows():
        notes.append(f"Outside the figures of {listing(names)}, because they are never logged: {unlogged}.")
    return notes


def _cache_caveats(result: Tables, rows: list[Row]) -> list[str]:
    outside = [
        f"{row['arm']}'s {row[f'cache_{kind}_tokens']:,} cache {kind}s"
        for row in rows
        for kind in ("read", "write")
        if row[f"cache_{kind}_tokens"]
    ]
    holders = [f"{arm}'s {role}" for arm, role in result.roles.filter("may_hold_cache")["arm", "role"].iter_rows()]
    caveats = []
    if outside:
        caveats.append(f"{listing(outside)} are outside this basis")
    if holders:
        caveats.append(f"the count for {listing(holders)} has no cache split and may hold some cache reads")
    return caveats


def _per_resolved(rows: list[Row]) -> Table:
    def unless_none(row: Row, cell: Cell) -> Cell:
        return Cell("none resolved", "unknown") if row["resolved_raw"] == 0 else cell

    def dollars(row: Row) -> Cell:
        cost = row["cost_per_resolved_usd"]
        return cells.UNKNOWN if cost is None else cells.dollars(row | {"cost_usd": cost, "cost_estimate_usd": cost})

    def valid_tokens(row: Row) -> Cell:
        return cells.best("tokens", row["tokens_valid"], row["tokens_estimate_valid"], row["tokens_known_valid"])

    columns: list[Column] = [
        ARM,
        ("Tokens per resolved", lambda row: unless_none(row, cells.number(row["tokens_per_resolved"]))),
        ("Dollars per resolved", lambda row: unless_none(row, dollars(row))),
        ("Tokens, valid runs", valid_tokens),
    ]
    return Table.of("per_resolved", rows, columns)


def _superseded(result: Tables, rows: list[Row]) -> Table:
    estimated = result.scan("runs").filter("superseded", price_status="estimated").select("arm").collect()["arm"]

    def dollars(row: Row) -> Cell:
        cost = row["superseded_cost_usd"]
        return cells.amount(cost, "usd", "≈" if row["arm"] in estimated else "")

    columns: list[Column] = [
        ARM,
        ("Superseded tries", number_of("superseded_runs")),
        ("Their tokens", lambda row: cells.tokens(row, "superseded_tokens")),
        ("Their dollars", dollars),
    ]
    return Table.of("superseded", rows, columns)


def roles(result: Tables) -> Section:
    calls: Column = ("Logged calls", lambda row: cells.number(row["calls"]) if row["calls"] else cells.BLANK)
    columns = [ARM, ("Role", text_of("role")), calls, *SPEND]
    blocks: list[Block] = [Table.of("roles", baseline_first(result.roles, result), columns)]
    open_roles = result.roles.filter(pl.col("missing") > 0).join(result.arms.filter(missing=0), on="arm", how="semi")
    if open_roles.height:
        names = listing(open_roles["arm"].unique().sort().to_list())
        blocks.append(
            f"The whole is exact for {names}, from a harness's total that does not say which role spent what."
        )
    return Section("roles", "Roles", blocks)
