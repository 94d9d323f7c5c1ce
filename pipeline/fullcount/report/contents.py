"""What a study's report says: the summary, with its limits, its instances, the release record and the methods."""

import dataclasses
from itertools import compress

import polars as pl

from fullcount import summary
from fullcount.report.figures.charts import Plate
from fullcount.report.methods import limits, methods
from fullcount.report.wording import bare, verdict
from fullcount.result import Result
from fullcount.summary import cells, shortfalls, verdicts
from fullcount.summary.bounds import ratio_cell
from fullcount.summary.cells import Row
from fullcount.summary.document import Block, Bullets, Cell, Document, Section, Table

MOST_INSTANCES, MOST_RECORDS = 20_000, 1_000  # rows of a page; the CSV files have them all
KIND_HEADERS = {
    "input_tokens": "Input",
    "cache_write_tokens": "Cache write",
    "cache_read_tokens": "Cache read",
    "output_tokens": "Output",
}
FIGURE_AFTER = {
    "tokens": "roles",
    "cost": "outcomes",
    "outcomes": "comparisons",
    "ratios": "ratios",
    "timeline": "instances",
}


def contents(result: Result) -> Document:
    document = summary.describe(result, full=True)
    baseline = result.studies["baseline"][0]
    sections = [_naming_baseline_once(_revised(section, result), baseline) for section in document.sections]
    sections.insert(1, Section("limits", "What the data cannot show", [Bullets(limits(result))]))
    sections += [_instances(result), _release(result), Section("methods", "Methods", [methods(result)])]
    return Document(document.title, list(map(without_blank_columns, sections)))


def without_blank_columns(section: Section) -> Section:
    def trimmed(table: Table) -> Table:
        return _with_columns(table, [any(row[at].text for row in table.rows) for at in range(len(table.headers))])

    blocks = [trimmed(block) if isinstance(block, Table) else block for block in section.blocks]
    return dataclasses.replace(section, blocks=blocks)


def _naming_baseline_once(section: Section, baseline: str) -> Section:
    """A column that names the baseline throughout becomes a sentence."""
    blocks: list[Block] = []
    for block in section.blocks:
        if isinstance(block, Table) and "Against" in block.headers:
            at = block.headers.index("Against")
            if all(row[at].text == baseline for row in block.rows):
                block = _with_columns(block, [header != "Against" for header in block.headers])
        blocks.append(block)
    if blocks != section.blocks:
        lead = f"Each arm is held against {baseline}."
        blocks = [f"{lead} {blocks[0]}", *blocks[1:]] if isinstance(blocks[0], str) else [lead, *blocks]
    return dataclasses.replace(section, blocks=blocks)


def _with_columns(table: Table, kept: list[bool]) -> Table:
    return Table(table.name, list(compress(table.headers, kept)), [list(compress(row, kept)) for row in table.rows])


def figure_places(document: Document, plates: list[Plate]) -> dict[str, list[Plate]]:
    """The figures that belong to each section."""
    names = {section.name for section in document.sections}
    places: dict[str, list[Plate]] = {}
    for plate in plates:
        section = FIGURE_AFTER[plate.name] if FIGURE_AFTER[plate.name] in names else "instances"
        places.setdefault(section, []).append(plate)
    return places


def _revised(section: Section, result: Result) -> Section:
    """A report has room to keep each ratio's sentences together, and for tables of the exclusions and problems."""
    others: list[Block] = [block for block in section.blocks if not isinstance(block, Bullets)]
    if section.name == "ratios" and any(isinstance(block, Table) for block in others):
        rows = result.ratios.filter(pl.col("n") > 0, denominator="raw")
        order = pl.col("metric").cast(pl.Enum(list(verdicts.METRIC_NAMES)))
        rows = rows.sort(~pl.col("against_baseline"), "baseline", "arm", order)
        notes = [Bullets(verdicts.ratio_sentences(row)) for row in rows.iter_rows(named=True)]
        return dataclasses.replace(section, blocks=[*others, *notes])
    if section.name == "exclusions" and result.exclusions.height:
        table = [
            [
                Cell(row["instance"]),
                Cell(row["arm"] or "every arm"),
                cells.number(row["attempt"]) if row["arm"] else cells.BLANK,
                Cell(row["reason"]),
            ]
            for row in result.exclusions.head(summary.MANY).iter_rows(named=True)
        ]
        return dataclasses.replace(
            section, blocks=[Table("exclusions", ["Instance", "Arm", "Attempt", "Reason"], table), *others]
        )
    if section.name == "problems":
        return dataclasses.replace(section, blocks=_problems(result))
    return section


def _problems(result: Result) -> list[Block]:
    """Rare kinds first, so that a thousand broken lines never hide one disagreement."""
    rows = result.problems.sort(pl.col("kind") == "skipped", pl.len().over("kind"), "kind", maintain_order=True)
    table = [
        [Cell(place), Cell(kind.replace("_", " ")), Cell(detail)]
        for place, kind, detail in rows.head(MOST_RECORDS).select(shortfalls.place, "kind", "detail").iter_rows()
    ]
    return [Table("problems", ["Where", "Kind", "Detail"], table), *_rest(rows.height, MOST_RECORDS, "problems")]


def _instances(result: Result) -> Section:
    rows = result.by_instance
    graded = rows["resolved"].count() + rows["score"].count() > 0
    repeated, paired = bool((rows["runs"] > 1).any()), bool(rows["paired"].any())
    excludes = graded and bool((rows["valid_runs"] < rows["runs"]).any())
    headers = [
        "Instance",
        "Arm",
        *["Runs"] * repeated,
        *["Outcome"] * graded,
        *["Valid"] * excludes,
        "Tokens",
        *["Token ratio"] * paired,
        "Dollars",
        "Wall time",
    ]
    table = [
        [
            *(Cell(row["instance"]), Cell(row["arm"])),
            *([cells.number(row["runs"])] if repeated else ()),
            *([verdict(row)] if graded else ()),
            *([_validity(row)] if excludes else ()),
            cells.tokens(row),
            *([_token_ratio(row)] if paired else ()),
            *(cells.dollars(row), cells.seconds(row["wall_s"], row["wall_known_s"])),
        ]
        for row in rows.head(MOST_INSTANCES).iter_rows(named=True)
    ]
    blocks: list[Block] = [Table("by_instance", headers, table), *_rest(rows.height, MOST_INSTANCES, "by_instance")]
    if repeated:
        blocks.append("Spend is the sum over an instance's runs" + ", and the ratio is per run" * paired + ".")
    return Section("instances", "Instances", blocks)


def _validity(row: Row) -> Cell:
    valid, runs = row["valid_runs"], row["runs"]
    return Cell("yes" if valid == runs else f"{valid} of {runs}" if valid else "excluded", "text", valid / runs)


def _token_ratio(row: Row) -> Cell:
    for suffix, bound in (("", 0), ("_at_least", 1), ("_at_most", -1)):
        if (ratio := row[f"tokens_ratio{suffix}"]) is not None:
            return ratio_cell(ratio, bound)
    return cells.UNKNOWN if row["paired"] else cells.BLANK


def _release(result: Result) -> Section:
    rows = result.release
    kinds = [kind for kind in KIND_HEADERS if "cache" not in kind or (rows[kind] > 0).any()]
    headers = [
        "Run",
        "Role",
        "Model (provider)",
        *map(KIND_HEADERS.__getitem__, kinds),
        "Tokens",
        "Missing",
        "Price status",
        "Wall time",
        "Denominator",
    ]
    table = [
        [
            *(Cell(row["run_id"]), Cell(row["role"]), Cell(row["models"]) if row["models"] else cells.UNKNOWN),
            *(cells.number(row[kind]) for kind in kinds),
            *(bare(cells.tokens(row)), cells.number(row["missing"]), Cell(row["price_status"])),
            *(cells.seconds(row["wall_s"]), Cell(row["denominator"])),
        ]
        for row in rows.head(MOST_RECORDS).iter_rows(named=True)
    ]
    note = (
        "One row per run and role, with what a release decision needs. Input is uncached. Input and output are unknown"
        " where the source gives only their sum. Wall time and the denominator are the whole run's."
    )
    return Section(
        "release",
        "Release record",
        [note, Table("release", headers, table), *_rest(rows.height, MOST_RECORDS, "release")],
    )


def _rest(total: int, most: int, table: str) -> list[Block]:
    return [f"These are the first {most:,} rows; tables/{table}.csv has all {total:,}."] if total > most else []
