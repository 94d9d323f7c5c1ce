"""A result in words: one document, shown in the terminal, as Markdown and as JSON. It computes nothing."""

import json

import polars as pl

from fullcount.result import Result
from fullcount.summary import cells, findings, shortfalls, spending
from fullcount.summary.cells import plural
from fullcount.summary.document import Block, Bullets, Cell, Document, Section, Table
from fullcount.summary.render import markdown as as_markdown
from fullcount.summary.render import terminal

__all__ = ["as_json", "as_markdown", "as_text", "describe"]

FEW, MANY = 8, 1000
JSON_TABLES = (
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


def describe(result: Result, full: bool = False) -> Document:
    """`full` lists what the short form only counts, and puts every comparison into words."""
    most = MANY if full else FEW
    if result.studies.height > 1:
        return _index(result, full)
    study = result.studies.row(0, named=True)
    sections = [
        findings.answer(result, FEW),
        spending.arms(result),
        spending.roles(result),
        findings.outcomes(result, most),
        findings.comparisons(result, full),
        findings.ratios(result, full),
        findings.slices(result, most),
        shortfalls.missing(result, most),
        shortfalls.exclusions(result, most),
        spending.dollars(result, most),
        shortfalls.problems(result, most),
    ]
    size = ", ".join(plural(study[f"{noun}s"], noun) for noun in ("arm", "instance", "run"))
    return _document(f"{study['study']}: {size}", sections)


def _document(title: str, sections: list[Section]) -> Document:
    def says_something(block: Block) -> bool:
        return bool(block.items if isinstance(block, Bullets) else block.rows if isinstance(block, Table) else block)

    kept = (Section(s.name, s.title, list(filter(says_something, s.blocks))) for s in sections)
    return Document(title, [section for section in kept if section.blocks])


def _index(result: Result, full: bool) -> Document:
    read = result.studies.filter(pl.col("error").is_null())
    shown = read if full else read.head(5 * FEW)
    table = [
        [
            *(Cell(row["study"]), cells.number(row["arms"]), cells.number(row["runs"]), Cell(row["basis"])),
            *(cells.tokens(row), cells.dollars(row), cells.number(row["problems"])),
        ]
        for row in shown.iter_rows(named=True)
    ]
    blocks: list[Block] = [Table("studies", ["Study", "Arms", "Runs", "Basis", "Tokens", "Dollars", "Problems"], table)]
    if shown.height < read.height:
        blocks.append(f"{read.height - shown.height:,} more are in the studies table.")
    blocks.append("Studies are separate measurements, and are not added together.")
    errors = [f"{study}: {error}" for study, error in result.studies.drop_nulls("error")["study", "error"].iter_rows()]
    sections = [Section("index", "Studies", blocks), Section("errors", "Could not be read", [Bullets(errors)])]
    if read.height <= FEW:
        answers = ((name, findings.answer(result.study(name), FEW)) for name in read["study"])
        sections += [Section("answer", name, answer.blocks) for name, answer in answers]
    return _document(f"{result.name}: {result.studies.height:,} studies", sections)


def as_text(result: Result) -> str:
    return terminal(describe(result))


def as_json(result: Result) -> str:
    """The summary's sentences, and the rows behind its tables."""
    document = describe(result)
    sentences: dict[str, list[str]] = {}
    for section in document.sections:
        for block in section.blocks:
            said = block.items if isinstance(block, Bullets) else [block] if isinstance(block, str) else []
            sentences.setdefault(section.name, []).extend(said)
    tables = {name: getattr(result, name) for name in JSON_TABLES} | {
        "missing": shortfalls.gaps_by_reason(result),
        "problems": result.problems.group_by("study", "kind").agg(count=pl.len()).sort("study", "kind"),
    }
    rows = {name: table.to_dicts() for name, table in tables.items()}
    return json.dumps(
        {"title": document.title, "summary": sentences, **rows}, indent=1, default=lambda time: time.isoformat()
    )
