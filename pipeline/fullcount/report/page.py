"""A document as one HTML file that needs nothing else."""

import base64
import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping
from functools import cache
from importlib import resources
from itertools import groupby
from typing import Any

import jinja2
from markupsafe import Markup

from fullcount import __version__
from fullcount.report import trees
from fullcount.report.contents import MOST_INSTANCES, figure_places
from fullcount.report.figures.charts import Plate
from fullcount.result import Result
from fullcount.summary import cells
from fullcount.summary.document import Block, Bullets, Cell, Document, Section, Table
from fullcount.text import printable

MOST_INPUTS = 500
LONG_TEXT = 36  # characters, past which a column wraps


def of_study(result: Result, document: Document, plates: list[Plate], in_batch: bool) -> str:
    """The page, with places for `with_pictures` to fill."""
    runs = {"headers": trees.HEADERS, "rows": trees.for_page(result, result.by_instance.head(MOST_INSTANCES))}
    # Within a script element, only "<" could end the data early.
    data = Markup(json.dumps(runs, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c"))
    whole = dataclasses.replace(document, sections=[*document.sections, *_inputs(result)])
    return _page(whole, plates=figure_places(document, plates), links={}, runs=data, is_study=True, in_batch=in_batch)


def of_batch(document: Document, links: Mapping[str, str]) -> str:
    """`links` has the address of each study's own page."""
    return _page(document, plates={}, links=links, runs="null", is_study=False, in_batch=False)


def with_pictures(page: str, svgs: Mapping[str, bytes]) -> str:
    def embedded(place: re.Match[str]) -> str:
        return f'<img src="data:image/svg+xml;base64,{base64.b64encode(svgs[place[1]]).decode()}"'

    return re.sub(r'<img src="(\w+)"', embedded, page)


def _page(document: Document, **parts: object) -> str:
    script = asset("page.js")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    style = asset("blocks.css") + asset("page.css")
    template = templates().get_template("page.html")
    return template.render(
        parts, document=document, style=style, script=script, script_hash=script_hash, version=__version__
    )


def _inputs(result: Result) -> list[Section]:
    inputs = result.inputs
    rows = [
        [Cell(file), Cell(kind), cells.number(size), Cell(digest[:16] if digest else "not taken")]
        for file, kind, size, digest in inputs.head(MOST_INPUTS)["file", "format", "bytes", "sha256"].iter_rows()
    ]
    note = f"{cells.plural(inputs.height, 'file')}: manifest.json lists them all, and fullcount verify checks them."
    return [
        Section("inputs", "Inputs", [note, Table("inputs", ["File", "Format", "Bytes", "SHA-256 begins"], rows)])
    ] * bool(rows)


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
    environment.filters |= {"grouped": _grouped, "column_classes": _column_classes}
    return environment


def _grouped(blocks: list[Block]) -> list[tuple[str, Any]]:
    """Blocks by kind. Lists that follow one another are `notes`: each shows its first item and opens to the rest."""
    grouped: list[tuple[str, Any]] = []
    for kind, run in groupby(blocks, type):
        same = list(run)
        grouped += [("notes", same)] if kind is Bullets and same[1:] else [(kind.__name__.lower(), b) for b in same]
    return grouped


def _column_classes(table: Table) -> list[str]:
    def of(column: tuple[Cell, ...]) -> str:
        if any(cell.state in ("figure", "bound", "estimate") for cell in column) or all(
            cell.state == "unknown" for cell in column
        ):
            return "n"
        return "long" if any(len(cell.text) > LONG_TEXT for cell in column) else ""

    return list(map(of, zip(*table.rows, strict=True)))
