"""A document as one HTML file that needs nothing else."""

import base64
import dataclasses
import hashlib
import re
import zlib
from collections.abc import Mapping
from functools import cache
from importlib import resources
from itertools import groupby, pairwise
from urllib.parse import quote

import jinja2
import msgspec
from markupsafe import Markup

from fullcount import __version__, summary
from fullcount.analysis.tables import Tables
from fullcount.common.text import printable
from fullcount.report import trees
from fullcount.report.contents import MOST_INSTANCES, figure_places
from fullcount.report.figures.charts import Captioned
from fullcount.summary.cells import number_of, plural, text_of
from fullcount.summary.document import Block, Bullets, Cell, Column, Document, Section, Table

MOST_INPUTS = 500
LONG_TEXT = 36  # characters, past which a column wraps
COMPRESSION = 4  # the higher levels take three times as long, for a tenth less


def of_study(result: Tables, document: Document, figures: list[Captioned], in_batch: bool) -> str:
    """The page, with places for `with_pictures` to fill."""
    runs = _packed(trees.for_page(result, result.by_instance.head(MOST_INSTANCES)))
    names = summary.shortener(result)
    figures = [dataclasses.replace(figure, caption=names.text(figure.caption)) for figure in figures]
    whole = Document(document.title, [*names.with_key(document).sections, *_inputs(result)])
    return _page(whole, figures=figure_places(document, figures), links={}, runs=runs, is_study=True, in_batch=in_batch)


def of_batch(document: Document, links: Mapping[str, str]) -> str:
    """`links` has the address of each study's own page."""
    return _page(document, figures={}, links=links, runs="", is_study=False, in_batch=False)


def with_pictures(page: str, svgs: Mapping[str, bytes]) -> str:
    def embedded(place: re.Match[str]) -> str:
        return f'<img src="data:image/svg+xml;base64,{_base64(svgs[place[1]])}"'

    return re.sub(r'<img src="(\w+)"', embedded, page)


def _page(document: Document, **parts: object) -> str:
    script, style = asset("page.js"), asset("blocks.css") + asset("page.css")
    script_hash = _base64(hashlib.sha256(script.encode()).digest())
    template = templates().get_template("page.html")
    return template.render(
        parts, document=document, style=style, script=script, script_hash=script_hash, version=__version__
    )


def _inputs(result: Tables) -> list[Section]:
    inputs = result.inputs
    if inputs.is_empty():
        return []
    columns: list[Column] = [
        ("File", text_of("file")),
        ("Format", text_of("format")),
        ("Bytes", number_of("bytes")),
        ("SHA-256 begins", lambda row: Cell(row["sha256"][:16] if row["sha256"] else "not taken")),
    ]
    note = f"{plural(inputs.height, 'file')}: manifest.json lists them all, and fullcount verify checks them."
    return [Section("inputs", "Inputs", [note, Table.of("inputs", inputs.head(MOST_INPUTS).to_dicts(), columns)])]


@cache
def asset(name: str) -> Markup:
    return Markup((resources.files("fullcount.report") / "templates" / name).read_text("utf-8"))


@cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fullcount.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {"column_classes": _column_classes, "links": _links, "packed": _packed_table}
    environment.filters["grouped"] = _grouped
    return environment


def _base64(data: bytes) -> Markup:
    return Markup(base64.b64encode(data).decode())


def _packed(data: object) -> Markup:
    """For `unpack` in the page's script."""
    return _base64(zlib.compress(msgspec.json.encode(data), COMPRESSION))


def _packed_table(table: Table, classes: list[str], links: list[str | None]) -> Markup:
    columns = [
        [(printable(cell.text), cell.state, cell.value) for cell in column] for column in zip(*table.rows, strict=True)
    ]
    return _packed({"columns": columns, "classes": classes, "links": links})


def _links(table: Table, studies: Mapping[str, str], has_trees: bool) -> list[str | None]:
    """Where each row's first cell leads: to its run's tree, or to its study's page."""
    if has_trees and table.run_ids:
        return [run and f"#run={quote(printable(run), safe='')}" for run in table.run_ids]
    return [studies.get(row[0].text) for row in table.rows]


def _grouped(blocks: list[Block]) -> list[tuple[str, Block | list[str]]]:
    """Blocks by kind. Many lists in a row say a table's rows again, a list for each: they are folded."""
    grouped: list[tuple[str, Block | list[str]]] = []
    for kind, run in groupby(blocks, type):
        same = list(run)
        lists = [" ".join(block.items) for block in same if isinstance(block, Bullets)]
        grouped += [("pairs", lists)] if len(lists) > 2 else [(kind.__name__.lower(), block) for block in same]
    for at, ((name, block), (following, _)) in enumerate(pairwise(grouped)):
        if name == "str" and following == "table" and str(block).endswith(":"):
            grouped[at] = ("lead", block)  # stays with its table, wherever a figure pushes that
    return grouped


def _column_classes(table: Table) -> list[str]:
    def of(column: tuple[Cell, ...]) -> str:
        states = {cell.state for cell in column}
        if states == {"unknown"} or states - {"text", "unknown"}:
            return "n"
        return "long" if any(len(cell.text) > LONG_TEXT for cell in column) else ""

    return list(map(of, zip(*table.rows, strict=True)))
