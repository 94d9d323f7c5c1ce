"""The section on where the dollars come from, and how to price what has no rate."""

import json

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.summary import cells
from fullcount.summary.cells import listing
from fullcount.summary.document import Block, Bullets, Code, Column, Section, Table
from fullcount.summary.pairs import baseline_first
from fullcount.summary.phrases import named, price_sources
from fullcount.summary.spending import ARM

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

    blocks: list[Block] = [Bullets(notes), *_against_the_harness(result)]
    fixable = lacking.drop_nulls("model").filter(~pl.col("price_note").str.starts_with("input and output"))
    if fixable.height:
        blocks.append("To price them, add these lines to study.toml and fill in dollars per million tokens:")
        blocks.append(_rates_to_add(fixable, most))
    return Section("dollars", "Dollars", blocks)


def caveat(result: Tables) -> list[str]:
    """Why some arms' dollars are less than certain, where missing tokens are not the cause."""
    arms = result.arms.filter(pl.col("price_status") != "priced")
    if arms.is_empty():
        return []
    rows = result.scan("ledger").filter(pl.col("kind") != "gap", pl.col("price_status") != "priced")
    cases = rows.select("price_status", "price_source", "model", "price_note").unique().sort(pl.all()).collect()
    sentences = []
    unrated = cases.filter(pl.col("price_status") != "estimated", pl.col("price_source").is_null())
    if unrated.height and (names := arms.filter(pl.col("cost_estimate_usd").is_null())["arm"].to_list()):
        models = listing(unrated["model"].drop_nulls().unique(maintain_order=True).to_list(), 3)
        why = f"no rate applies to {models}" if models else "some usage names no model"
        whose = "" if len(names) == result.arms.height else f" for {named(names)}"
        sentences.append(f"Dollars are {'incomplete' if arms['cost_known_usd'].sum() else 'unknown'}{whose}: {why}.")
    if "estimated" in arms["price_status"]:
        doubts = cases.filter(price_status="estimated").select(
            pl.when(price_source="reported").then(pl.lit("they are the sources' own figures")).otherwise("price_note")
        )
        which = "Dollars" if (result.arms["price_status"] == "estimated").all() else "Some dollars"
        why, *more = doubts.to_series().fill_null("a price is not certain").unique(maintain_order=True)
        sentences.append(f"{which} are estimates: {why}{', among other doubts' * bool(more)}.")
    return sentences


def _sources(result: Tables, cases: pl.DataFrame) -> list[str]:
    study, notes = result.studies.row(0, named=True), []
    if sources := price_sources(cases["price_source"]):
        when = f"as of {study['price_date']}" if study["price_date"] else "each call at its own date"
        listed = f" ({study['price_data']}, {when})" if "list" in cases["price_source"] else ""
        notes.append(f"Dollars come from {sources}{listed}.")
    if unknown := result.arms.filter(pl.col("cost_usd").is_null(), missing=0)["arm"].to_list():
        notes.append(f"The tokens of {listing(unknown)} are known, but not the whole cost.")
        if study["basis"] != "total" and not cases["price_note"].count():
            notes.append(f"Counts outside the {study['basis']} basis are missing; --basis total lists them.")
    return notes


def _against_the_harness(result: Tables) -> list[Block]:
    """For the arms in which the harness gave dollars for every run, and they are not ours."""
    unreported = result.scan("runs").filter(~pl.col("superseded"), pl.col("cost_reported_usd").is_null())
    incomplete = unreported.select(pl.col("arm").unique()).collect()["arm"].implode()
    ours, theirs = pl.coalesce("cost_usd", "cost_known_usd"), pl.col("cost_reported_usd")
    arms = result.arms.filter(~pl.col("arm").is_in(incomplete), (ours - theirs).abs() > WORTH_MENTIONING * ours)
    premium = pl.col("cost_1h_premium_usd")
    arms = arms.with_columns(
        premium=pl.when((ours - premium - theirs).abs() < 0.25 * (ours - theirs).abs()).then(premium)
    )
    lead = "The harness gives other dollars."
    if arms["premium"].count():
        lead += " It priced 1-hour cache writes at the 5-minute rate."
    columns: list[Column] = [
        ARM,
        ("Here", cells.dollars),
        ("The harness's own", lambda arm: cells.amount(arm["cost_reported_usd"], "usd")),
        ("Due to 1-hour writes", lambda arm: cells.amount(arm["premium"], "usd") if arm["premium"] else cells.BLANK),
    ]
    return [lead, Table.of("reported_dollars", baseline_first(arms, result), columns)] if arms.height else []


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
