"""The section on where the dollars come from, and how to price what has no rate."""

import json

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.summary.cells import Row, listing, usd
from fullcount.summary.document import Block, Bullets, Code, Section
from fullcount.summary.phrases import price_sources
from fullcount.summary.spending import arm_rows

RATE_KINDS = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
WORTH_MENTIONING = 0.01  # the share by which a harness's dollars must differ from ours


def dollars(result: Tables, most: int) -> Section:
    cases = (
        result.scan("ledger")
        .filter(pl.col("kind") != "gap")
        .group_by("price_source", "price_note", "model", "mode")
        .agg(pl.col("tokens_known").sum())
        .sort("tokens_known", "model", "mode", "price_note", descending=[True, False, False, False])
        .collect()
    )
    noted = cases.drop_nulls("price_note")
    doubts = noted.filter(pl.col("price_source").is_in(["user", "list"]), ~pl.col("price_note").str.starts_with("no "))
    lacking = (
        noted.filter(pl.col("price_source").ne_missing("reported"))
        .join(doubts, on="price_note", how="anti", maintain_order="left")
        .group_by("model", "mode", "price_note", maintain_order=True)
        .agg(pl.col("tokens_known").sum())
    )
    notes = _sources(result, cases)
    notes += [f"Estimated: {note}." for note in doubts["price_note"].unique(maintain_order=True)]
    for model, _, note, count in lacking.head(most).iter_rows():
        notes.append(f"No rate applies to {count:,} tokens{f' of {model}' if model else ''}: {note}.")
    if not notes:
        return Section("dollars", "Dollars")

    blocks: list[Block] = [Bullets([*notes, *_differences(result)[:most]])]
    fixable = lacking.drop_nulls("model").filter(~pl.col("price_note").str.starts_with("input and output"))
    if fixable.height:
        blocks.append("To price them, add these lines to study.toml and fill in dollars per million tokens:")
        blocks.append(_rates_to_add(fixable, most))
    return Section("dollars", "Dollars", blocks)


def _sources(result: Tables, cases: pl.DataFrame) -> list[str]:
    study, notes = result.studies.row(0, named=True), []
    if sources := price_sources(cases["price_source"]):
        when = f"as of {study['price_date']}" if study["price_date"] else "each call at its own date"
        listed = f" ({study['price_data']}, {when})" if "list" in cases["price_source"] else ""
        notes.append(f"Dollars come from {sources}{listed}.")
    if unknown := result.arms.filter(pl.col("cost_usd").is_null(), missing=0)["arm"].to_list():
        notes.append(f"{listing(unknown)}: tokens known, cost unknown.")
        if study["basis"] != "total" and not cases["price_note"].count():
            notes.append(f"Counts outside the {study['basis']} basis are missing; --basis total lists them.")
    return notes


def _differences(result: Tables) -> list[str]:
    """For the arms in which the harness gave dollars for every run."""
    unreported = result.scan("runs").filter(~pl.col("superseded"), pl.col("cost_reported_usd").is_null())
    incomplete = set(unreported.select(pl.col("arm").unique()).collect()["arm"])
    arms = [arm for arm in arm_rows(result) if arm["cost_reported_usd"] is not None and arm["arm"] not in incomplete]
    return list(filter(None, map(_difference, arms)))


def _difference(arm: Row) -> str | None:
    ours, theirs, premium = arm["cost_usd"], arm["cost_reported_usd"], arm["cost_1h_premium_usd"]
    note = f"{arm['arm']}: the harness's own figure is {usd(theirs)}"
    if ours is None:
        return f"{note}, which cannot be checked." if abs(theirs - arm["cost_known_usd"]) > 1e-9 else None
    if abs(ours - theirs) <= WORTH_MENTIONING * ours:
        return None
    note += f", which differs from {usd(ours)} here"
    if premium and abs(ours - premium - theirs) < 0.25 * abs(ours - theirs):
        note += f"; {usd(premium)} of that is 1-hour cache writes, which it priced at the 5-minute rate"
    return f"{note}."


def _rates_to_add(fixable: pl.DataFrame, most: int) -> Code:
    lines = []
    models = fixable.group_by("model", "mode", maintain_order=True).agg("price_note")
    for model, mode, notes in models.head(most).iter_rows():
        lines += ["[[prices.rates]]", f"model = {json.dumps(model, ensure_ascii=False)}"]
        if mode:
            lines.append(f"mode = {json.dumps(mode)}")
        lines += [f"{kind}_mtok = ..." for kind in RATE_KINDS]
        if any("web_search" in note for note in notes):
            lines.append("web_searches_kcount = ...  # per thousand")
    first = json.dumps(fixable["model"][0], ensure_ascii=False)
    return Code([*lines, "# Or name a listed model that costs the same:", "# [prices.aliases]", f'# {first} = "..."'])
