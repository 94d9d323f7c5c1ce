"""A document as terminal text or Markdown."""

import re
import shutil
import textwrap
import unicodedata
from collections.abc import Mapping
from itertools import accumulate, zip_longest
from operator import attrgetter

from fullcount.common.text import printable
from fullcount.summary.document import Block, Bullets, Code, Document, Table

MARKDOWN_SPECIAL = re.compile(
    r"[\\`*\[\]|~#]|(?<![^\W_])_|_(?![^\W_])|\$(?!\d[\d,.]*(?:\s|$|[;:)]))|^[-+=]|(?<=:)/(?=/)|(?<=www)\.|@"
)
NARROWEST = 30  # to which a column of prose is wrapped
ENTITIES = str.maketrans({"<": "&lt;", ">": "&gt;", "&": "&amp;"})


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def _text_table(table: Table, room: int) -> list[str]:
    """One that is too wide wraps its headers, then has signs for words such as "at least", then wraps its prose.

    If that is not enough, it continues below, with its first column again.
    """
    for wording, split in (("text", str.splitlines), ("text", str.split), ("signed", str.split)):
        texts = [table.headers, *(map(attrgetter(wording), row) for row in table.rows)]
        rows = [list(map(printable, row)) for row in texts]
        widths = [max(map(_width, (*split(header), *column)), default=0) for header, *column in zip(*rows, strict=True)]
        if sum(widths) + 2 * len(widths) <= room:
            break
    right = table.numeric()
    prose = [at for at in range(1, len(widths)) if not right[at]]
    while (
        prose
        and sum(widths) + 2 * len(widths) > room
        and widths[widest := max(prose, key=widths.__getitem__)] > NARROWEST
    ):
        widths[widest] -= 1
    if sum(widths) + 2 * len(widths) > room and len(widths) > 2:
        fitting = max(2, sum(end <= room for end in accumulate(width + 2 for width in widths)))
        left, rest = range(fitting), [0, *range(fitting, len(widths))]
        return [*_text_table(table.only(left), room), "", *_text_table(table.only(rest), room)]

    def padded(text: str, width: int, to_right: bool) -> str:
        gap = " " * (width - _width(text))
        return gap + text if to_right else text + gap

    def lines(row: list[str]) -> list[str]:
        pieces = (
            [text] if _width(text) <= width else _wrap(text, width) for text, width in zip(row, widths, strict=True)
        )
        return ["  ".join(map(padded, line, widths, right)).rstrip() for line in zip_longest(*pieces, fillvalue="")]

    return [line for row in (rows[0], ["-" * width for width in widths], *rows[1:]) for line in lines(row)]


def _wrap(text: str, width: int, first: str = "") -> list[str]:
    indent = " " * len(first)
    return textwrap.wrap(
        text, width, initial_indent=first, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def terminal(document: Document) -> str:
    width = min(shutil.get_terminal_size((120, 24)).columns, 120) - 2

    def lines(block: Block) -> list[str]:
        if isinstance(block, Table):
            return _text_table(block, width + 2)
        if isinstance(block, Code):
            return [f"  {printable(line)}" for line in block.lines]
        if isinstance(block, Bullets):
            return [line for item in block.items for line in _wrap(printable(item), width, "- ")]
        return _wrap(printable(block), width)

    parts = [printable(document.title)]
    for section in document.sections:
        body = "\n\n".join("\n".join(f"  {line}".rstrip() for line in lines(block)) for block in section.blocks)
        parts.append(f"{printable(section.title)}\n{body}")
    return "\n\n".join(parts)


def markdown_text(text: str) -> str:
    return MARKDOWN_SPECIAL.sub(r"\\\g<0>", printable(text)).translate(ENTITIES)


def markdown_table(table: Table) -> str:
    rules = ["---:" if right else "---" for right in table.numeric()]
    rows = [
        list(map(markdown_text, table.headers)),
        rules,
        *([markdown_text(c.text) for c in row] for row in table.rows),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _markdown_block(block: Block) -> str:
    if isinstance(block, Table):
        return markdown_table(block)
    if isinstance(block, Code):
        return "\n".join(("```toml", *map(printable, block.lines), "```"))
    if isinstance(block, Bullets):
        return "\n".join(f"- {markdown_text(item)}" for item in block.items)
    return markdown_text(block)


def markdown(document: Document, after: Mapping[str, list[str]] | None = None) -> str:
    """`after` has paragraphs that are Markdown already, by the name of the section that they end."""
    parts = [f"# {markdown_text(document.title)}"]
    for section in document.sections:
        parts += [f"## {markdown_text(section.title)}", *map(_markdown_block, section.blocks)]
        parts += (after or {}).get(section.name, [])
    return "\n\n".join(parts) + "\n"
