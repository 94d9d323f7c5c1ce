"""A result as a notebook or a Python prompt shows it."""

import textwrap

from fullcount import summary
from fullcount.analysis.tables import Tables
from fullcount.report import page
from fullcount.summary.document import Document
from fullcount.summary.render import terminal

OPEN = ("answer", "arms", "index", "errors")  # the other sections start folded


def as_text(result: Tables) -> str:
    document = summary.describe(result)
    short = Document(document.title, [section for section in document.sections if section.name in OPEN])
    return f"{terminal(short)}\n\n{textwrap.fill(_tables(result), 100)}\nprint(result) gives the whole summary."


def as_html(result: Tables) -> str:
    template = page.templates().get_template("notebook.html")
    return template.render(
        document=summary.describe(result), unfolded=OPEN, tables=_tables(result), style=page.asset("blocks.css")
    )


def _tables(result: Tables) -> str:
    return "Tables: " + ", ".join(f"{name} ({table.height:,})" for name, table in result.tables.items() if table.height)
