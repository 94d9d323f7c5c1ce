"""A table as a header and columns of cells, whatever file it came from."""

import re
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, compress, islice, repeat
from typing import TYPE_CHECKING, Any, NamedTuple

from fullcount.formats.table import cells, columns
from fullcount.study import ReadOptions

if TYPE_CHECKING:
    from fullcount.formats.table.column import Column, Numbers

Row = Sequence[Any]
LARGE_ROWS = 5000  # below this, importing Arrow takes longer than it saves
ABOVE_HEADER = 30  # rows of titles and notes


@dataclass
class Damage:
    """A line that is no whole row. `cells` are those before the damage."""

    line: int
    cause: str
    cells: Row = ()
    is_note: bool = False


class LargeCells(Sequence[Any]):
    """A column that Arrow holds, and that gives what is asked of it without making an object of each cell."""

    @abstractmethod
    def kept(self, flags: Sequence[bool]) -> "LargeCells": ...

    @abstractmethod
    def texts(self) -> "Column": ...

    @abstractmethod
    def having(self, pattern: re.Pattern[str]) -> Iterator[str]: ...

    @abstractmethod
    def numbers(self, mark: str | None, unit: str | None) -> tuple["Numbers", list[int]]:
        """Of the cells that are plainly numbers under this decimal mark, and the rows that need a closer look."""


@dataclass
class Grid:
    header: Row = ()
    header_line: int | None = None
    columns: Sequence[Sequence[Any]] = ()  # one for each name in the header
    lines: Sequence[int] = ()  # of each row
    damage: list[Damage] = field(default_factory=list)
    separator: str | None = None  # of delimited text

    def row(self, index: int) -> Row:
        return [column[index] for column in self.columns]

    def drop(self, rows: Collection[int]) -> None:
        if rows:
            kept = [True] * len(self.lines)
            for index in rows:
                kept[index] = False
            self.columns = [
                c.kept(kept) if isinstance(c, LargeCells) else list(compress(c, kept)) for c in self.columns
            ]
            self.lines = list(compress(self.lines, kept))


def is_blank(row: Iterable[Any]) -> bool:
    return all(cell is None or (isinstance(cell, str) and not cell.strip()) for cell in row)


class Merit(NamedTuple):
    """How like a header a row is."""

    suffices: bool = False
    known_columns: int = 0
    width: int = 0


def find_header(rows: Iterable[Row], options: ReadOptions) -> tuple[Merit, int]:
    """The best header among the first rows, and its position. With no known column, it is the first filled row."""
    best, position = Merit(), 0
    for index, row in enumerate(islice(rows, ABOVE_HEADER)):
        found = columns.match(row, options)
        width = sum(not is_blank([cell]) for cell in row)
        merit = Merit(columns.suffices(found, options), len(found), width)
        if merit > best and (found or not best.width):
            best, position = merit, index
        elif best.suffices and best.known_columns > 1 and width > 1:
            break  # the data has begun, and a later header must not hide it
    return best, position


def has_figures(row: Row, found: dict[str, int]) -> bool:
    """Whether the cells under the columns of figures are numbers, verdicts or blank, and not all blank."""
    filled = [row[at] for name, at in found.items() if name in columns.FIGURES and at < len(row)]
    filled = [cell for cell in filled if cells.keyword(cell)]
    return bool(filled) and all(map(cells.is_value, filled))


def above_header(rows: Iterable[tuple[int, Row]], found: dict[str, int]) -> list[Damage]:
    """Sorting a file moves its header down among the rows. A title has no figures under our columns."""
    names = [found[name] for name in ("arm", "instance") if name in found]
    return [
        Damage(line, "a row lies above the header")
        for line, row in rows
        if has_figures(row, found) and all(at < len(row) and cells.label(row[at]) for at in names)
    ]


def flatten(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested fields get dotted names, as in `usage.input_tokens`."""
    flat: dict[str, Any] = {}
    for name, value in record.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, dict) and value else {prefix + name: value}
    return flat


def flat_columns(records: Sequence[dict[str, Any]], prefix: str = "") -> dict[str, list[Any]]:
    """The columns of the records, named as `flatten` names their fields."""
    flat: dict[str, list[Any]] = {}
    for name in dict.fromkeys(chain.from_iterable(records)):
        values = list(map(dict.get, records, repeat(name)))
        found = {prefix + name: values}
        if dict in map(type, values):
            inner = [value if type(value) is dict else {} for value in values]
            found = flat_columns(inner, f"{prefix}{name}.")
            if any(name in record for record, nested in zip(records, inner, strict=True) if not nested):
                found[prefix + name] = [None if nested else value for value, nested in zip(values, inner, strict=True)]
        for dotted, new in found.items():  # one record may have `a.b` where another has `b` in `a`
            old = flat.get(dotted)
            flat[dotted] = [b if b is not None else a for a, b in zip(old, new, strict=True)] if old else new
    return flat
