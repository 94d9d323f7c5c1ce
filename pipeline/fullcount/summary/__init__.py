"""A result in words: one document, shown in the terminal, as Markdown and as JSON. It computes nothing."""

import json

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.summary import findings, pricing, shortfalls, spending
from fullcount.summary.answer import answer
from fullcount.summary.cells import number_of, plural, text_of
from fullcount.summary.document import Block, Bullets, Document, Section, Table
from fullcount.summary.phrases import the_rest
from fullcount.summary.render import markdown as as_markdown
from fullcount.summary.render import terminal

__all__ = ["as_json", "as_markdown", "as_text", "describe"]

FEW, MANY = 8, 1000  # rows of a list, in the short form and in the full one
FEW_STUDIES = 40
SUMMARY_TABLES = (
    "studies",
    "arms",
    "roles",
    "rates",
    "comparisons",
    "score_comparisons",
    "ratios",
    "repeats",
    "frontier",
    "exclusions",
)


def describe(result: Tables, full: bool = False) -> Document:
    """`full` lists what the short form only counts, and puts every comparison into words."""
    most = MANY if full else FEW
    if result.studies.height > 1:
        return _index(result, full)
    study = result.studies.row(0, named=True)
    sections = [
        answer(result, FEW),
        spending.arms(result),
        spending.roles(result),
        findings.outcomes(result, most),
        findings.comparisons(result, full),
        findings.ratios(result, full),
        findings.slices(result, most),
        shortfalls.missing(result, most),
        shortfalls.exclusions(result, most, full),
        pricing.dollars(result, most),
        shortfalls.problems(result, most, full),
    ]
    size = ", ".join(plural(study[f"{noun}s"], noun) for noun in ("arm", "instance", "run"))
    return _document(f"{study['study']}: {size}", sections)


def _document(title: str, sections: list[Section]) -> Document:
    def says_something(block: Block) -> bool:
        if isinstance(block, Table):
            return bool(block.rows)
        return not isinstance(block, Bullets) or bool(block.items)

    kept = (Section(s.name, s.title, list(filter(says_something, s.blocks))) for s in sections)
    return Document(title, [section for section in kept if section.blocks])


def _index(result: Tables, full: bool) -> Document:
    read = result.studies.filter(pl.col("error").is_null())
    most = read.height if full else FEW_STUDIES
    columns = [
        ("Study", text_of("study")),
        ("Arms", number_of("arms")),
        ("Runs", number_of("runs")),
        ("Basis", text_of("basis")),
        *spending.SPEND,
        ("Problems", number_of("problems")),
    ]
    blocks: list[Block] = [
        Table.of("studies", read.head(most).iter_rows(named=True), columns),
        *the_rest(read.height, most, "the studies table"),
        "Studies are separate measurements, and are not added together.",
    ]
    errors = [f"{study}: {error}" for study, error in result.studies.drop_nulls("error")["study", "error"].iter_rows()]
    sections = [Section("index", "Studies", blocks), Section("errors", "Could not be read", [Bullets(errors)])]
    if read.height <= FEW:
        sections += [Section("answer", name, answer(result.study(name), FEW).blocks) for name in read["study"]]
    return _document(f"{result.name}: {result.studies.height:,} studies", sections)


def as_text(result: Tables) -> str:
    return terminal(describe(result))


def as_json(result: Tables) -> str:
    """The summary's sentences, and the rows behind its tables."""
    document = describe(result)
    sentences: dict[str, list[str]] = {}
    for section in document.sections:
        said = sentences.setdefault(section.name, [])
        for block in section.blocks:
            if isinstance(block, Bullets):
                said += block.items
            elif isinstance(block, str):
                said.append(block)
    tables = {name: getattr(result, name) for name in SUMMARY_TABLES} | {
        "missing": shortfalls.gaps_by_reason(result),
        "problems": result.problems.group_by("study", "kind").agg(count=pl.len()).sort("study", "kind"),
    }
    rows = {name: table.to_dicts() for name, table in tables.items()}
    return json.dumps(
        {"title": document.title, "summary": sentences, **rows}, indent=1, default=lambda time: time.isoformat()
    )
