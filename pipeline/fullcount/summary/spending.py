"""The sections on what was spent: per resolved run, outside the arms' figures, and by role."""

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.summary import cells
from fullcount.summary.cells import Row, listing, number_of, plural, text_of
from fullcount.summary.document import Block, Cell, Column, Section, Table
from fullcount.summary.pairs import baseline_first, has_invalid_runs

BASIS_MEANING = {
    "total": "uncached input + cache writes + cache reads + output",
    "io": "uncached input + output",
    "processed": "uncached input + cache writes + cache reads, without output",
}
CROWDED = 8  # arms
ARM: Column = ("Arm", text_of("arm"))
SPEND: list[Column] = [("Tokens", cells.tokens), ("Dollars", cells.dollars)]


def on_basis(basis: str) -> str:
    return f"on the {basis} basis ({BASIS_MEANING[basis]})"


def has_tokens(result: Tables) -> bool:
    """False for a study that has only dollars, or only outcomes."""
    return bool(
        result.arms["tokens_known"].sum() or (result.arms["runs_without_estimate"] < result.arms["n_raw"]).any()
    )


def arm_rows(result: Tables) -> list[Row]:
    return baseline_first(result.arms, result)


def arms(result: Tables) -> Section:
    rows = arm_rows(result)
    blocks: list[Block] = [_per_resolved(result, rows)]
    if any(row["superseded_runs"] for row in rows):
        blocks += ["Earlier tries of re-done runs are outside the figures above:", _superseded(result, rows)]
    if any(row["rework_tokens"] is not None or row["wait_s"] is not None for row in rows):
        waiting: Column = ("Waiting for a person", lambda row: cells.seconds(row["wait_s"]))
        blocks.append(Table.of("tracked", rows, [ARM, ("Rework tokens", number_of("rework_tokens")), waiting]))
    return Section("arms", "Spend", blocks)


def arm_tokens(arm: Row) -> Cell:
    """Where most of an arm's tokens are estimates and some runs have none, its bound alone would hide them."""
    some, runs = arm["tokens_estimate_partial"], arm["n_raw"] - arm["runs_without_estimate"]
    if arm["tokens_estimate"] is None and some and some > 1.1 * arm["tokens_known"]:
        return cells.amount(some, "tokens", "≈", f"in {plural(runs, 'run')}")
    return cells.tokens(arm).bare


def totals(result: Tables) -> tuple[list[Column], list[Column]]:
    """The columns of totals for the opening, and those that it has no room for. Unequal runs make them rank nothing."""
    columns: list[Column] = [
        ("Tokens", arm_tokens),
        ("Dollars", cells.dollars),
        ("Wall time", lambda arm: cells.wall(arm).bare),
    ]
    is_ranked = result.arms["n_raw"].n_unique() > 1 and result.ratios["estimate"].count()
    room = len(columns) if result.arms.height <= CROWDED else 0 if is_ranked else len(columns) - 1
    return columns[:room], columns[room:]


def each(row: Row, column: str, runs: int | None) -> Cell:
    """A column that is the row's tokens over `runs`."""
    least = row["tokens_known"] / runs if runs and row[f"{column}_estimate"] else 0
    return cells.best("tokens", row[column], row[f"{column}_estimate"], least)


def per_resolved(arm: Row, unit: str) -> Cell:
    if arm["resolved_raw"] == 0:
        return Cell.of(None, "none resolved")
    if unit == "tokens":
        return each(arm, "tokens_per_resolved", arm["resolved_raw"])
    certain = arm["cost_per_resolved_usd"] if arm["price_status"] == "priced" else None
    return cells.best(unit, certain, arm["cost_per_resolved_estimate_usd"])


def _per_resolved(result: Tables, rows: list[Row]) -> Table:
    def valid_tokens(row: Row) -> Cell:
        return cells.best("tokens", row["tokens_valid"], row["tokens_estimate_valid"], row["tokens_known_valid"])

    columns: list[Column] = [
        ARM,
        ("Tokens per resolved", lambda row: per_resolved(row, "tokens")),
        ("Dollars per resolved", lambda row: per_resolved(row, "usd")),
        *([("Tokens, valid runs", valid_tokens)] if has_invalid_runs(result) else []),
        *totals(result)[1],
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
    if result.roles.filter(
        ~pl.col("role").is_in(["driver", "unattributed"]) | pl.col("arm").is_duplicated()
    ).is_empty():
        return Section("roles", "Roles")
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
