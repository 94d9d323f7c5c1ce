"""A result as a notebook or a Python prompt shows it."""

import textwrap

import polars as pl

from fullcount import summary
from fullcount.analysis.tables import Tables
from fullcount.report import page

OPEN = ("answer", "flips", "index", "errors")  # the other sections start folded


def as_text(result: Tables) -> str:
    tables = textwrap.fill(_tables(result), 100)
    return f"{summary.as_text(result, whole=False)}\n\n{tables}\nprint(result) gives the whole summary."


def as_html(result: Tables) -> str:
    template = page.templates().get_template("notebook.html")
    return template.render(
        document=summary.shortener(result).with_key(summary.describe(result)),
        unfolded=OPEN,
        tables=_tables(result),
        style=page.asset("blocks.css"),
    )


def _tables(result: Tables) -> str:
    heights = {name: result.scan(name).select(pl.len()).collect().item() for name in result.sources}
    return "Tables: " + ", ".join(f"{name} ({height:,})" for name, height in heights.items() if height)
