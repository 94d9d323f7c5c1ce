"""What a study's report says: the summary, its instances, the release record, its limits and the methods."""

import polars as pl

from fullcount import summary
from fullcount.analysis.tables import Tables
from fullcount.report import trees
from fullcount.report.figures.charts import Captioned
from fullcount.report.figures.prepare.instances import instance_ratio
from fullcount.report.methods import limits, methods
from fullcount.summary import cells
from fullcount.summary.cells import Row, number_of, text_of
from fullcount.summary.document import Block, Bullets, Cell, Column, Document, Section, Table
from fullcount.summary.phrases import the_rest
from fullcount.summary.spending import ARM
from fullcount_schemas.metrics import METRICS, WHOLES

MOST_INSTANCES = 50_000  # rows of the page; the CSV file has them all
CAVEAT: Column = ("Caveat", lambda row: Cell(row["caveat"] or ""))
# The sections that a figure may follow, by preference. The first figure opens the report; any other is on instances.
FIGURE_AFTER = {
    "tokens": ("roles", "arms"),
    "cost": ("strategies", "outcomes"),
    "differences": ("why",),
    "budgets": ("budgets",),
}


def contents(result: Tables) -> Document:
    document = summary.describe(result, full=True)
    sections = list(document.sections)
    sections += [
        _instances(result),
        _release(result),
        Section("limits", "What the data cannot show", [Bullets(limits(result))]),
        Section("methods", "Methods", [methods(result)]),
    ]
    return Document(document.title, [section for section in sections if section.blocks != [Bullets([])]])


def figure_places(document: Document, figures: list[Captioned]) -> dict[str, list[Captioned]]:
    """The figures that belong to each section."""
    names = {section.name for section in document.sections}
    places = {"answer": figures[:1]} if figures else {}
    for figure in figures[1:]:
        section = next((name for name in FIGURE_AFTER.get(figure.name, ()) if name in names), "instances")
        places.setdefault(section, []).append(figure)
    return places


def _instances(result: Tables) -> Section:
    rows = trees.with_caveats(result, result.by_instance, ["instance", "arm"])
    repeated = (rows["runs"] > 1).any()
    metric = next((name for name in WHOLES if rows[f"{name}_ratio_estimate"].count()), "tokens")
    columns = [("Instance", text_of("instance")), ARM]
    if repeated:
        columns.append(("Runs", number_of("runs")))
    if rows["resolved"].count() or rows["score"].count():
        columns.append(("Outcome", _outcome))
        if (rows["valid_runs"] < rows["runs"]).any():
            columns.append(("Valid", _validity))
    columns += [
        ("Tokens", cells.tokens),
        ("Dollars", cells.dollars),
        ("Wall time", cells.wall),
        (f"Ratio of {METRICS[metric].words}", lambda row: instance_ratio(row, metric)),
        CAVEAT,
    ]
    blocks: list[Block] = [
        Table.of("by_instance", rows.head(MOST_INSTANCES).iter_rows(named=True), columns).informative(),
        *the_rest(rows.height, MOST_INSTANCES, "tables/by_instance.csv"),
    ]
    if repeated:
        per_run = ", and the ratio is per run" if rows["paired"].any() else ""
        blocks.append(f"Spend is the sum over an instance's runs{per_run}.")
    return Section("instances", "Instances", blocks)


def _outcome(row: Row) -> Cell:
    """Never "0 of 5 resolved", which a search for the resolved would find."""
    if row["resolved"] == 0 and row["runs"] > 1 and not row["score"]:
        return Cell(f"all {row['runs']} unresolved", "text", 0)
    return cells.verdict(row)


def _validity(row: Row) -> Cell:
    valid, runs = row["valid_runs"], row["runs"]
    return Cell({runs: "yes", 0: "excluded"}.get(valid, f"{valid} of {runs}"), "text", valid / runs)


def _release(result: Tables) -> Section:
    rows = trees.with_caveats(result, result.release.head(summary.MANY), ["run_id"])
    exact = result.runs.filter(pl.col("run_id").is_in(rows["run_id"].implode()), missing=0)["run_id"]
    rows = rows.with_columns(is_exact=pl.col("run_id").is_in(exact.implode()))
    kinds = [kind for kind in cells.KIND_HEADERS if "cache" not in kind or (result.release[kind] > 0).any()]

    def missing(row: Row) -> Cell:
        note = "the run's total has them" if row["missing"] and row["is_exact"] else ""
        return Cell.of(row["missing"], f"{row['missing']:,}", note=note)

    columns: list[Column] = [
        ("Run", text_of("run_id")),
        ("Role", text_of("role")),
        ("Model (provider)", cells.models),
        *((cells.KIND_HEADERS[kind], number_of(kind)) for kind in kinds),
        ("Tokens", lambda row: cells.tokens(row).bare),
        ("Missing", missing),
        ("Price status", text_of("price_status")),
        ("Wall time", lambda row: cells.seconds(row["wall_s"])),
        ("Denominator", text_of("denominator")),
        CAVEAT,
    ]
    blocks: list[Block] = [
        "One row per run and role, with what a release decision needs. Input is uncached. Input and output are unknown"
        " where the source gives only their sum. Wall time and the denominator are the whole run's.",
        Table.of("release", rows.to_dicts(), columns).informative(),
        *the_rest(result.release.height, summary.MANY, "tables/release.csv"),
    ]
    return Section("release", "Release record", blocks)
