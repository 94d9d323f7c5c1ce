"""The sections on what was spent: arms, roles, and where the dollars come from."""

import json

import polars as pl

from fullcount.result import Result
from fullcount.summary import cells
from fullcount.summary.cells import Row, listing, usd
from fullcount.summary.document import Block, Bullets, Cell, Code, Section, Table

BASIS_MEANING = {
    "total": "uncached input + cache writes + cache reads + output",
    "io": "uncached input + output",
    "processed": "uncached input + cache writes + cache reads, without output",
}
PRICE_SOURCES = {"user": "the study file's rates", "list": "list prices", "reported": "the sources' own figures"}
WORTH_MENTIONING = 0.01  # the share by which a harness's dollars must differ from ours


def arm_rows(result: Result) -> list[Row]:
    """The baseline first."""
    baseline = result.studies["baseline"][0]
    return result.arms.sort(pl.col("arm") != baseline, maintain_order=True).to_dicts()


def arms(result: Result) -> Section:
    rows = arm_rows(result)
    graded = any(row["resolved_raw"] is not None for row in rows)
    headers = ["Arm", "Runs", "Tokens", "Dollars", "Wall time", *(["Resolved, raw", "Resolved, valid"] * graded)]
    table = [
        [
            *(Cell(row["arm"]), cells.number(row["n_raw"]), cells.tokens(row), cells.dollars(row), cells.wall(row)),
            *(cells.resolved(row, denominator) for denominator in ("raw", "valid") if graded),
        ]
        for row in rows
    ]
    blocks: list[Block] = [Table("arms", headers, table), Bullets(_boundary(result, rows, graded))]
    if any(row["resolved_raw"] for row in rows):
        blocks.append(_per_resolved(rows))
    if any(row["superseded_runs"] for row in rows):
        blocks += ["Earlier tries of re-done runs are outside the figures above:", _superseded(rows)]
    if any(row["rework_tokens"] is not None or row["wait_s"] is not None for row in rows):
        tracked = [[Cell(r["arm"]), cells.number(r["rework_tokens"]), cells.seconds(r["wait_s"])] for r in rows]
        blocks.append(Table("tracked", ["Arm", "Rework tokens", "Waiting for a person"], tracked))
    return Section("arms", "Arms", blocks)


def _boundary(result: Result, rows: list[Row], graded: bool) -> list[str]:
    basis = rows[0]["basis"]
    notes = [f"Tokens are on the {basis} basis ({BASIS_MEANING[basis]}) and cover every role, children included."]
    if basis == "io":
        outside = [
            f"{row['arm']}'s {row[f'cache_{kind}_tokens']:,} cache {kind}s"
            for row in rows
            for kind in ("read", "write")
            if row[f"cache_{kind}_tokens"]
        ]
        holders = [f"{arm}'s {role}" for arm, role in result.roles.filter("may_hold_cache")["arm", "role"].iter_rows()]
        parts = [f"{listing(outside)} are outside this basis"] * bool(outside)
        parts += [f"the count for {listing(holders)} has no cache split and may hold some cache reads"] * bool(holders)
        if parts:
            notes.append(f"Mind the cache: {', while '.join(parts)}.")
    for unlogged, names in (
        result.arms.drop_nulls("unlogged").group_by("unlogged").agg("arm").sort("unlogged").iter_rows()
    ):
        notes.append(f"Outside the figures of {listing(names)}, because they are never logged: {unlogged}.")
    if graded:
        notes.append("Raw counts every run, and is what spend covers; valid leaves out runs that could not be graded.")
    return notes


def _per_resolved(rows: list[Row]) -> Table:
    def each(row: Row, cell: Cell) -> Cell:
        return cell if row["resolved_raw"] else Cell("none resolved", "unknown")

    table = [
        [
            Cell(row["arm"]),
            each(row, cells.number(row["tokens_per_resolved"])),
            each(row, cells.dollars(row | {"cost_usd": cost, "cost_known_usd": cost or 0})),
            cells.partial(row["tokens_valid"], row["tokens_known_valid"], f"{row['tokens_known_valid']:,}"),
        ]
        for row in rows
        for cost in [row["cost_per_resolved_usd"]]
    ]
    return Table("per_resolved", ["Arm", "Tokens per resolved", "Dollars per resolved", "Tokens, valid runs"], table)


def _superseded(rows: list[Row]) -> Table:
    table = [
        [
            Cell(r["arm"]),
            cells.number(r["superseded_runs"]),
            cells.tokens(r, "superseded_tokens"),
            cells.money(r["superseded_cost_usd"]),
        ]
        for r in rows
    ]
    return Table("superseded", ["Arm", "Superseded tries", "Their tokens", "Their dollars"], table)


def roles(result: Result) -> Section:
    order = {row["arm"]: position for position, row in enumerate(arm_rows(result))}
    rows = sorted(result.roles.to_dicts(), key=lambda row: order[row["arm"]])
    table = [
        [
            Cell(row["arm"]),
            Cell(row["role"]),
            cells.number(row["calls"]) if row["calls"] else cells.BLANK,
            cells.tokens(row),
            cells.dollars(row),
        ]
        for row in rows
    ]
    blocks: list[Block] = [Table("roles", ["Arm", "Role", "Logged calls", "Tokens", "Dollars"], table)]
    open_roles = result.roles.filter(pl.col("missing") > 0).join(result.arms.filter(missing=0), on="arm", how="semi")
    if open_roles.height:
        names = listing(open_roles["arm"].unique(maintain_order=True).to_list())
        blocks.append(
            f"The whole is exact for {names}, from a harness's total that does not say which role spent what."
        )
    return Section("roles", "Roles", blocks)


def dollars(result: Result, most: int) -> Section:
    study = result.studies.row(0, named=True)
    cases = (
        result.scan("ledger")
        .filter(pl.col("kind") != "gap")
        .group_by("price_source", "price_note", "model", "mode")
        .agg(pl.col("tokens_known").sum())
        .sort("tokens_known", "model", "mode", "price_note", descending=[True, False, False, False])
        .collect()
    )
    notes = []
    if sources := [text for name, text in PRICE_SOURCES.items() if name in cases["price_source"]]:
        when = f"as of {study['price_date']}" if study["price_date"] else "each call at its own date"
        listed = f" ({study['price_data']}, {when})" if "list" in cases["price_source"] else ""
        notes.append(f"Dollars come from {listing(sources)}{listed}.")
    if unknown := result.arms.filter(pl.col("cost_usd").is_null(), missing=0)["arm"].to_list():
        notes.append(f"{listing(unknown)}: tokens known, cost unknown.")
    if unknown and cases["price_note"].count() == 0:
        notes.append(f"Counts outside the {study['basis']} basis are missing; --basis total lists them.")
    noted = cases.drop_nulls("price_note")
    doubts = noted.filter(pl.col("price_source").is_in(["user", "list"]) & ~pl.col("price_note").str.starts_with("no "))
    notes += [f"Estimated: {note}." for note in doubts["price_note"].unique(maintain_order=True)]
    lacking = (
        noted.filter(pl.col("price_source").ne_missing("reported"))
        .join(doubts, on="price_note", how="anti")
        .group_by("model", "mode", "price_note", maintain_order=True)
        .agg(pl.col("tokens_known").sum())
    )
    for model, _, note, count in lacking.head(most).iter_rows():
        notes.append(f"No rate applies to {count:,} tokens{f' of {model}' if model else ''}: {note}.")
    blocks: list[Block] = [Bullets([*notes, *_differences(result)[:most]])]
    fixable = lacking.drop_nulls("model").filter(~pl.col("price_note").str.starts_with("input and output"))
    if fixable.height:
        blocks += [
            "To price them, add these lines to study.toml and fill in dollars per million tokens:",
            _fix(fixable, most),
        ]
    return Section("dollars", "Dollars", blocks if notes else [])


def _differences(result: Result) -> list[str]:
    unreported = result.runs.filter(~pl.col("superseded"), pl.col("cost_reported_usd").is_null())["arm"]
    notes = []
    for row in arm_rows(result):
        ours, theirs = row["cost_usd"], row["cost_reported_usd"]
        if theirs is None or row["arm"] in unreported:
            continue
        if ours is None:
            if abs(theirs - row["cost_known_usd"]) > 1e-9:
                notes.append(f"{row['arm']}: the harness's own figure is {usd(theirs)}, which cannot be checked.")
        elif abs(ours - theirs) > WORTH_MENTIONING * ours:
            note = f"{row['arm']}: the harness's own figure is {usd(theirs)}, which differs from {usd(ours)} here"
            premium = row["cost_1h_premium_usd"]
            if premium and abs(ours - premium - theirs) < 0.25 * abs(ours - theirs):
                note += f"; {usd(premium)} of that is 1-hour cache writes, which it priced at the 5-minute rate"
            notes.append(note + ".")
    return notes


def _fix(fixable: pl.DataFrame, most: int) -> Code:
    lines = []
    kinds = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
    for model, mode, notes in (
        fixable.group_by("model", "mode", maintain_order=True).agg("price_note").head(most).iter_rows()
    ):
        lines += ["[[prices.rates]]", f"model = {json.dumps(model, ensure_ascii=False)}"]
        lines += [f"mode = {json.dumps(mode)}"] if mode else []
        lines += [f"{kind}_mtok = ..." for kind in kinds]
        lines += ["web_searches_kcount = ...  # per thousand"] if any("web_search" in note for note in notes) else []
    first = json.dumps(fixable["model"][0], ensure_ascii=False)
    return Code([*lines, "# Or name a listed model that costs the same:", "# [prices.aliases]", f'# {first} = "..."'])
