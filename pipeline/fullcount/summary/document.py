"""A summary as plain data, for the terminal, Markdown, HTML and LaTeX to render. No text here is escaped."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import median_high
from typing import Any, Literal, Self

from msgspec import Struct

from fullcount.summary import forms

Row = dict[str, Any]
Sign = Literal["", "≈", "≥", "≤"]
WORDS = {"": "", "≈": "about ", "≥": "at least ", "≤": "at most "}
STATES: dict[Sign, Literal["figure", "estimate", "bound"]] = {"": "figure", "≈": "estimate", "≥": "bound", "≤": "bound"}
ROUNDINGS: dict[Sign, forms.Rounding] = {"": round, "≈": round, "≥": math.floor, "≤": math.ceil}


class Cell(Struct, frozen=True, array_like=True, gc=False):
    text: str
    # figure: complete. estimate: "about". bound: "at least" or "at most". unknown: nothing is known.
    state: Literal["text", "figure", "estimate", "bound", "unknown"] = "text"
    value: float | None = None  # to sort by
    # The parts of a figure's text. "at least 1,234 (2 missing)" has "≥", "1,234" and "2 missing".
    sign: Sign = ""
    figure: str = ""
    note: str = ""
    is_money: bool = False

    @classmethod
    def of(cls, value: float | None, figure: str, sign: Sign = "", note: str = "", is_money: bool = False) -> "Cell":
        text = f"{WORDS[sign]}{figure} ({note})" if note else WORDS[sign] + figure
        return cls(text, "unknown" if value is None else STATES[sign], value, sign, figure, note, is_money)

    @property
    def brief(self) -> str:
        """With a sign in place of its words, and no note."""
        return f"{self.sign} {self.figure}" if self.sign else self.figure or self.text

    @property
    def signed(self) -> str:
        return f"{self.brief} ({self.note})" if self.note else self.brief

    @property
    def bare(self) -> "Cell":
        """Without its note."""
        return self.of(self.value, self.figure, self.sign, "", self.is_money) if self.note else self


Wording = Callable[[Row], Cell]
Column = tuple[str, Wording]  # with its header


@dataclass(frozen=True)
class Table:
    name: str  # a stable identifier, such as "arms"
    headers: list[str]
    rows: list[list[Cell]]
    run_ids: list[str] = field(default_factory=list)  # of each row, where rows are runs

    @classmethod
    def of(cls, name: str, rows: Iterable[Row], columns: Sequence[Column]) -> Self:
        given = list(rows)
        worded = rounded_alike([[word(row) for _, word in columns] for row in given])
        run_ids = [row["run_id"] for row in given] if given and "run_id" in given[0] else []
        return cls(name, [header for header, _ in columns], worded, run_ids)

    def informative(self) -> "Table":
        """Without the columns that are blank or unknown throughout."""
        return self.only([
            at for at in range(len(self.headers))
            if any(row[at].text and (row[at].state != "unknown" or not row[at].figure) for row in self.rows)
        ])  # fmt: skip

    def only(self, columns: Sequence[int]) -> "Table":
        headers, rows = [self.headers[at] for at in columns], [[row[at] for at in columns] for row in self.rows]
        return Table(self.name, headers, rows, self.run_ids)

    def numeric(self) -> list[bool]:
        """For each column, whether it holds figures."""
        return [any(row[column].state != "text" for row in self.rows) for column in range(len(self.headers))]


def rounded_alike(rows: list[list[Cell]]) -> list[list[Cell]]:
    """A table's dollars all have the decimals that their median needs, and none that was spent reads as zero."""
    amounts = [abs(cell.value) for row in rows for cell in row if cell.is_money and cell.value]
    if not amounts or min(amounts) >= 0.1:
        return rows
    digits = forms.decimals(median_high(amounts))
    least = 10.0**-digits

    def again(cell: Cell) -> Cell:
        if not cell.is_money or cell.value is None or (cell.sign == "≥" and cell.value < least):
            return cell
        if 0 < abs(cell.value) <= least / 2:
            return Cell(f"under {forms.usd(least, round, digits)}", cell.state, cell.value)
        return Cell.of(cell.value, forms.usd(cell.value, ROUNDINGS[cell.sign], digits), cell.sign, cell.note, True)

    return [list(map(again, row)) for row in rows]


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
