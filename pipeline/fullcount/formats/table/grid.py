"""A table as a header and columns of cells, whatever file it came from."""

import re
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress, islice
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
    def having(self, pattern: re.Pattern[str]) -> Iterator[str]:
        """The texts that hold the pattern, which must need more than digits."""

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
            flags = [True] * len(self.lines)
            for index in rows:
                flags[index] = False
            self.columns, self.lines = [kept(column, flags) for column in self.columns], kept(self.lines, flags)


def kept(column: Sequence[Any], flags: Sequence[bool]) -> Sequence[Any]:
    return column.kept(flags) if isinstance(column, LargeCells) else list(compress(column, flags))


def having(column: Sequence[Any], pattern: re.Pattern[str]) -> Iterable[str]:
    if isinstance(column, LargeCells):
        return column.having(pattern)
    return (cell for cell in column if type(cell) is str and pattern.search(cell)) if str in types(column) else ()


def types(column: Sequence[Any]) -> set[type]:
    """Of the filled cells that Python holds."""
    return set() if isinstance(column, LargeCells) else set(map(type, column)) - {type(None)}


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
