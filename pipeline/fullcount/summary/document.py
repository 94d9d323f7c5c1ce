"""A summary as plain data, for the terminal, Markdown, HTML and LaTeX to render. No text here is escaped."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from msgspec import Struct

Row = dict[str, Any]


class Cell(Struct, frozen=True, array_like=True, gc=False):
    text: str
    # figure: complete. estimate: complete but estimated. bound: "at least". unknown: nothing is known.
    state: Literal["text", "figure", "estimate", "bound", "unknown"] = "text"
    value: float | None = None  # to sort by


Wording = Callable[[Row], Cell]
Column = tuple[str, Wording]  # with its header


@dataclass(frozen=True)
class Table:
    name: str  # a stable identifier, such as "arms"
    headers: list[str]
    rows: list[list[Cell]]

    @classmethod
    def of(cls, name: str, rows: Iterable[Row], columns: Sequence[Column]) -> Self:
        return cls(name, [header for header, _ in columns], [[word(row) for _, word in columns] for row in rows])

    def numeric(self) -> list[bool]:
        """For each column, whether it holds figures."""
        return [any(row[column].state != "text" for row in self.rows) for column in range(len(self.headers))]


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
