"""A summary as plain data, for the terminal, Markdown, HTML and LaTeX to render. No text here is escaped."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Cell:
    text: str
    # figure: complete. estimate: complete but estimated. bound: "at least". unknown: nothing is known.
    state: Literal["text", "figure", "estimate", "bound", "unknown"] = "text"
    value: float | None = None  # to sort by


@dataclass(frozen=True)
class Table:
    name: str  # a stable identifier, such as "arms"
    headers: list[str]
    rows: list[list[Cell]]


@dataclass(frozen=True)
class Bullets:
    items: list[str]


@dataclass(frozen=True)
class Code:
    lines: list[str]


Block = str | Table | Bullets | Code  # a string is a paragraph


@dataclass(frozen=True)
class Section:
    name: str  # a stable identifier
    title: str
    blocks: list[Block] = field(default_factory=list)


@dataclass(frozen=True)
class Document:
    title: str
    sections: list[Section]
