"""What a study's report says: the summary, with its limits, its instances, the release record and the methods."""

import dataclasses
from itertools import compress

from fullcount import summary
from fullcount.analysis.tables import Tables
from fullcount.report.figures.charts import Captioned
from fullcount.report.methods import limits, methods
from fullcount.summary import cells
from fullcount.summary.cells import Row, number_of, text_of
from fullcount.summary.document import Block, Bullets, Cell, Column, Document, Section, Table
from fullcount.summary.findings import AGAINST
from fullcount.summary.phrases import the_rest
from fullcount.summary.spending import ARM

MOST_INSTANCES = 50_000  # rows of the page; the CSV file has them all
FIGURE_AFTER = {
    "ranking": "answer",
    "differences": "why",
    "budgets": "budgets",
    "tokens": "roles",
    "cost": "outcomes",
    "outcomes": "comparisons",
    "ratios": "ratios",
    "timeline": "instances",
}


def contents(result: Tables) -> Document:
    document = summary.describe(result, full=True)
    sections = [_naming_baseline_once(section, result.studies["baseline"][0]) for section in document.sections]
    sections.insert(1, Section("limits", "What the data cannot show", [Bullets(limits(result))]))
    sections += [_instances(result), _release(result), Section("methods", "Methods", [methods(result)])]
    return Document(document.title, list(map(without_blank_columns, sections)))


def figure_places(document: Document, figures: list[Captioned]) -> dict[str, list[Captioned]]:
    """The figures that belong to each section."""
    names = {section.name for section in document.sections}
    places: dict[str, list[Captioned]] = {}
    for figure in figures:
        section = FIGURE_AFTER[figure.name] if FIGURE_AFTER[figure.name] in names else "instances"
        places.setdefault(section, []).append(figure)
    return places


def without_blank_columns(section: Section) -> Section:
    def trimmed(table: Table) -> Table:
        return _with_columns(table, [any(row[at].text for row in table.rows) for at in range(len(table.headers))])

    blocks = [trimmed(block) if isinstance(block, Table) else block for block in section.blocks]
    return dataclasses.replace(section, blocks=blocks)


def _naming_baseline_once(section: Section, baseline: str) -> Section:
    """A column that names the baseline throughout becomes a sentence."""
    against, _ = AGAINST
    blocks: list[Block] = []
    for block in section.blocks:
        if isinstance(block, Table) and against in block.headers:
            at = block.headers.index(against)
            if all(row[at].text == baseline for row in block.rows):
                block = _with_columns(block, [header != against for header in block.headers])
        blocks.append(block)
    if blocks != section.blocks:
        lead = f"Each arm is held against {baseline}."
        blocks = [f"{lead} {blocks[0]}", *blocks[1:]] if isinstance(blocks[0], str) else [lead, *blocks]
    return dataclasses.replace(section, blocks=blocks)


def _with_columns(table: Table, kept: list[bool]) -> Table:
    if all(kept):
        return table
    return Table(table.name, list(compress(table.headers, kept)), [list(compress(row, kept)) for row in table.rows])


def _instances(result: Tables) -> Section:
    rows = result.by_instance
    repeated, paired = (rows["runs"] > 1).any(), rows["paired"].any()
    columns = [("Instance", text_of("instance")), ARM]
    if repeated:
        columns.append(("Runs", number_of("runs")))
    if rows["resolved"].count() or rows["score"].count():
        columns.append(("Outcome", cells.verdict))
        if (rows["valid_runs"] < rows["runs"]).any():
            columns.append(("Valid", _validity))
    columns.append(("Tokens", cells.tokens))
    if paired:
        columns.append(("Token ratio", _token_ratio))
    columns += [("Dollars", cells.dollars), ("Wall time", cells.wall)]
    blocks: list[Block] = [
        Table.of("by_instance", rows.head(MOST_INSTANCES).iter_rows(named=True), columns),
        *the_rest(rows.height, MOST_INSTANCES, "tables/by_instance.csv"),
    ]
    if repeated:
        blocks.append(f"Spend is the sum over an instance's runs{', and the ratio is per run' if paired else ''}.")
    return Section("instances", "Instances", blocks)


def _validity(row: Row) -> Cell:
    valid, runs = row["valid_runs"], row["runs"]
    return Cell({runs: "yes", 0: "excluded"}.get(valid, f"{valid} of {runs}"), "text", valid / runs)


def _token_ratio(row: Row) -> Cell:
    for column, side in (("tokens_ratio", 0), ("tokens_ratio_at_least", 1), ("tokens_ratio_at_most", -1)):
        if row[column] is not None:
            return cells.sided_ratio(row[column], side)
    return cells.UNKNOWN if row["paired"] else cells.BLANK


def _release(result: Tables) -> Section:
    rows = result.release
    kinds = [kind for kind in cells.KIND_HEADERS if "cache" not in kind or (rows[kind] > 0).any()]
    columns: list[Column] = [
        ("Run", text_of("run_id")),
        ("Role", text_of("role")),
        ("Model (provider)", cells.models),
        *((cells.KIND_HEADERS[kind], number_of(kind)) for kind in kinds),
        ("Tokens", lambda row: cells.tokens(row).bare),
        ("Missing", number_of("missing")),
        ("Price status", text_of("price_status")),
        ("Wall time", lambda row: cells.seconds(row["wall_s"])),
        ("Denominator", text_of("denominator")),
    ]
    blocks: list[Block] = [
        "One row per run and role, with what a release decision needs. Input is uncached. Input and output are unknown"
        " where the source gives only their sum. Wall time and the denominator are the whole run's.",
        Table.of("release", rows.head(summary.MANY).to_dicts(), columns),
        *the_rest(rows.height, summary.MANY, "tables/release.csv"),
    ]
    return Section("release", "Release record", blocks)
