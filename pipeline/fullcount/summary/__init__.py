"""A result in words: one document, shown in the terminal, as Markdown and as JSON. It computes nothing."""

import json
from dataclasses import replace

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.summary import batch, budgets, changes, findings, pricing, shortfalls, spending, why
from fullcount.summary.answer import answer
from fullcount.summary.cells import plural
from fullcount.summary.document import Block, Bullets, Document, Section, Table
from fullcount.summary.names import Shortener
from fullcount.summary.phrases import named
from fullcount.summary.render import markdown as as_markdown
from fullcount.summary.render import terminal

__all__ = ["as_json", "as_markdown", "as_text", "describe", "opening", "shortener"]

FEW, MANY = 8, 1000  # rows of a list, in the short form and in the full one
SCREEN, RANKED = 20, 10  # rows of the opening's table; and of arms, below all that is said of them
SHORTENED = "Long names are shortened here; the tables, the JSON and the report have them whole."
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
    "differences",
    "tools",
    "endings",
    "outcomes",
    "dominant_runs",
    "budgets",
    "budget_comparisons",
    "crossings",
    "strategies",
)


def describe(result: Tables, full: bool = False) -> Document:
    """`full` lists what the short form only counts, and puts every comparison into words."""
    most = MANY if full else FEW
    first = _first(result, MANY * MANY if full else SCREEN, MANY)
    if result.studies.height > 1:
        return _document(_title(result), first)
    sections = [
        *first,
        why.why(result),
        spending.roles(result),
        spending.arms(result),
        findings.outcomes(result, most),
        findings.comparisons(result, full),
        findings.ratios(result, full),
        budgets.budgets(result, FEW),
        budgets.strategies(result),
        why.tools(result, most),
        why.endings(result, most),
        findings.slices(result, most),
        shortfalls.incomplete(result, most),
        shortfalls.exclusions(result, most, full),
        pricing.dollars(result, most),
        shortfalls.problems(result, full),
    ]
    return _document(_title(result), sections)


def _first(result: Tables, most: int, arms: int) -> list[Section]:
    if changes.is_diff(result):
        return [changes.opening(result, most), changes.flips(result, FEW if most == SCREEN else MANY)]
    return batch.sections(result, most, FEW) if result.studies.height > 1 else [answer(result, arms)]


def _title(result: Tables) -> str:
    if changes.is_diff(result):
        return f"{named(result.studies['study'].to_list())}: new against old"
    if result.studies.height > 1:
        return f"{result.name}: {result.studies.height:,} studies"
    study = result.studies.row(0, named=True)
    return f"{study['study']}: " + ", ".join(plural(study[f"{noun}s"], noun) for noun in ("arm", "instance", "run"))


def _document(title: str, sections: list[Section]) -> Document:
    """Without what says nothing: empty lists, columns of unknowns, and tables that are left with only names."""

    def kept(block: Block) -> list[Block]:
        if isinstance(block, Table):
            table = block.informative()
            return [table] if len(table.headers) > 1 else []
        return [] if isinstance(block, Bullets) and not block.items else [block]

    trimmed = (replace(s, blocks=[part for block in s.blocks for part in kept(block)]) for s in sections)
    return Document(title, [section for section in trimmed if section.blocks])


def opening(result: Tables) -> Document:
    """About one screen."""
    return _document(_title(result), _first(result, SCREEN, RANKED))


def shortener(result: Tables) -> Shortener:
    """Of the arms' names. In a diff, those are the studies'."""
    return Shortener(result.studies["study"] if changes.is_diff(result) else result.arms["arm"])


def as_text(result: Tables, whole: bool = True) -> str:
    names = shortener(result)
    text = terminal(names.document(describe(result) if whole else opening(result)))
    return f"{text}\n\n{SHORTENED}" if names.used else text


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
    tables = {
        name: getattr(result, name) for name in (*SUMMARY_TABLES, "flips", "changes") if name in result.sources
    } | {
        "incomplete": shortfalls.incomplete_runs(result),
        "missing": shortfalls.gaps_by_reason(result),
        "problems": result.problems.group_by("study", "kind").agg(count=pl.len()).sort("study", "kind"),
    }
    rows = {name: table.to_dicts() for name, table in tables.items()}
    return json.dumps(
        {"title": document.title, "summary": sentences, **rows}, indent=1, default=lambda time: time.isoformat()
    )
