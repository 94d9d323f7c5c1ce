"""Markdown and CSV."""

import dataclasses
import io
from itertools import pairwise

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.report.contents import figure_places
from fullcount.report.figures.charts import Captioned
from fullcount.report.paper import PaperTable
from fullcount.summary import SUMMARY_TABLES, as_markdown, shortfalls
from fullcount.summary.document import Block, Bullets, Document, Table
from fullcount.summary.render import markdown_table, markdown_text

MOST_ROWS = 100
FORMULA = r"^(\s*[-=+@＝＋－＠]|[\t\r\n])"  # noqa: RUF001  what a spreadsheet would run


def report(document: Document, figures: list[Captioned]) -> str:
    sections = [dataclasses.replace(section, blocks=_shortened(section.blocks)) for section in document.sections]
    after = {name: list(map(_figure, placed)) for name, placed in figure_places(document, figures).items()}
    return as_markdown(Document(document.title, sections), after)


def _figure(figure: Captioned) -> str:
    title = markdown_text(figure.title)
    return f"![{title}](figures/{figure.name}.svg)\n\n**{title}.** {markdown_text(figure.caption)}"


def _shortened(blocks: list[Block]) -> list[Block]:
    """Long tables end early. Lists that follow one another become paragraphs, since Markdown would merge them."""
    several = any(isinstance(first, Bullets) and isinstance(second, Bullets) for first, second in pairwise(blocks))
    kept: list[Block] = []
    for block in blocks:
        if isinstance(block, Table) and len(block.rows) > MOST_ROWS:
            kept += [
                dataclasses.replace(block, rows=block.rows[:MOST_ROWS]),
                f"The first {MOST_ROWS} rows; report.html has more.",
            ]
        else:
            kept.append(" ".join(block.items) if several and isinstance(block, Bullets) else block)
    return kept


def captioned(table: PaperTable) -> str:
    return f"{markdown_table(table.table)}\n\n{markdown_text(table.caption)}\n"


def csv_files(result: Tables) -> dict[str, bytes]:
    """The data behind the report's tables, at full precision. An empty field is unknown."""
    names = [*SUMMARY_TABLES, "slices"]
    if result.studies.height == 1:
        names += ["problems", "runs", "by_instance", "release"]
    frames = {name: getattr(result, name) for name in names} | {
        "missing": shortfalls.gaps_by_reason(result),
        "incomplete": shortfalls.incomplete_runs(result),
    }
    return {f"tables/{name}.csv": _csv(frame) for name, frame in frames.items() if frame.height}


def _csv(frame: pl.DataFrame) -> bytes:
    file = io.BytesIO()
    frame.with_columns(pl.col(pl.String).str.replace(FORMULA, "'${1}")).write_csv(file)
    return file.getvalue()
