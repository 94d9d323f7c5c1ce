"""A table under our column names, with each column read as its type."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from fullcount.common import limits
from fullcount.common.errors import InputError
from fullcount.formats.evidence import Evidence
from fullcount.formats.source import Source
from fullcount.formats.table import cells, columns, propose
from fullcount.formats.table.column import Column, Flags, Groups, Numbers, Positions, known, rows_with, unknown
from fullcount.formats.table.grid import Damage, Grid, LargeCells, having, types
from fullcount.study import Table

Made = TypeVar("Made")
Number = int | float | Decimal
RunKey = tuple[str | None, ...]  # arm, instance, attempt and try
UNIT = dict.fromkeys(columns.COUNTS, "tokens") | {"cost_usd": "usd", "wall_s": "s", "wait_s": "s"}
SECONDS = {"ms": 0.001, "millis": 0.001, "milliseconds": 0.001, "min": 60, "mins": 60, "minutes": 60, "hours": 3600}
SHOWN = ("arm", "instance", "role", "agent_id", "model")  # in published tables, which must hold no prompt
LONGEST_NAME = 250
LARGEST = 10**300  # of a float


class Doubt(NamedTuple):
    """A row that was set aside, and may show spend that the rows on `lines` lack."""

    line: int
    reason: str
    lines: list[int]


class Sheet:
    def __init__(self, source: Source, grid: Grid, evidence: Evidence) -> None:
        self.file = source.label
        self.options = source.options
        self.evidence = evidence
        self.grid = grid
        self.doubts: list[Doubt] = []
        self._made: dict[object, Any] = {}  # columns, until rows are dropped
        self.entry = source.options.table or Table(path=source.label)  # with no study file, the defaults
        self.found = columns.match(grid.header, source.options)
        columns.check(grid.header, self.found, source.options, self.place(grid.header_line))
        for ours, theirs in self.entry.columns.items():
            if ours not in self.found:
                evidence.problem("invalid_value", f"no column `{theirs}`, which the study file gives for {ours}")

    @property
    def lines(self) -> Sequence[int]:
        return self.grid.lines

    def drop(self, rows: Collection[int]) -> None:
        if rows:
            self.grid.drop(rows)
            self._made.clear()

    def _once(self, key: object, make: Callable[[], Made]) -> Made:
        if key not in self._made:
            self._made[key] = make()
        made: Made = self._made[key]
        return made

    def place(self, line: int | None) -> str:
        return f"{self.file}:{line}" if line else self.file

    def name(self, column: str) -> str:
        """As the table spells it."""
        return str(self.grid.header[self.found[column]]).strip()

    def stop(self, column: str, index: int, cause: str) -> NoReturn:
        text = cells.label(self.raw(column)[index])
        shown = "blank" if text is None else f"`{text}`" if cells.quotable([text]) else "free text"
        raise InputError(f"{self.place(self.lines[index])}: {self.name(column)} is {shown}, {cause}")

    def refuse_twins(self, first: int, index: int, differ: str) -> NoReturn:
        """For two rows of one run that can be neither added nor counted once."""
        run = ", ".join(f"{name} {value}" for name, value in zip(columns.RUN, self.run(index), strict=True) if value)
        fix = "tell them apart with an attempt, try, role, agent_id or call_id column"
        if repeat := self.differing(first, index, columns.repeat_columns(self.grid.header, self.found)):
            fix = f'if `{repeat}` numbers attempts, rename it `attempt` or write columns = {{ attempt = "{repeat}" }}'
        if "arm" not in self.found and "arm" not in self.options.placed:
            apart = (self.differing(first, index, [at]) for at in range(len(self.grid.header)))
            if propose.candidates(filter(None, apart), "arm"):
                fix = f"name the arm in the study file: {columns.mending(self.grid.header, self.found, self.options)}"
        places = " and ".join(self.place(self.lines[row]) for row in (first, index))
        raise InputError(f"{places} give {differ} for {run or 'one run'}. Remove one, or {fix}")

    def differing(self, first: int, index: int, positions: Iterable[int]) -> str | None:
        """The first of these columns in which two rows differ."""
        for position in positions:
            column = self.grid.columns[position]
            if cells.label(column[first]) != cells.label(column[index]):
                return str(self.grid.header[position]).strip()[:40] or f"column {position + 1}"
        return None

    def raw(self, column: str) -> Sequence[Any]:
        return self.grid.columns[self.found[column]]

    def filled(self, value: object) -> Column:
        return Column([value], np.zeros(len(self.lines), np.int8))

    def texts(self, position: int) -> Column:
        return self._once(position, lambda: _texts(self.grid.columns[position]))

    def labels(self, column: str, default: str | None = None) -> Column:
        if column not in self.found:
            return self.filled(default)
        return self._once((column, default), lambda: self._labels(column, default))

    def _labels(self, column: str, default: str | None) -> Column:
        texts = self.texts(self.found[column])
        names = cells.labels(texts.values)
        if column in SHOWN and max(map(len, filter(None, names)), default=0) > LONGEST_NAME:
            index = rows_with(texts.renamed(names).holds(lambda name: len(name or "") > LONGEST_NAME))[0]
            self.stop(column, index, "which is too long for a name; give the column that has the ids")
        return texts.renamed([name or default for name in names])

    def keywords(self, column: str, default: str | None = None) -> Column:
        return self.each(column, lambda text: cells.keyword(text) or default)

    def truths(self, column: str) -> Column:
        return self.each(column, cells.truth)

    def each(self, column: str, read: Callable[[str | None], object]) -> Column:
        """Read each distinct cell once. A ValueError gives the cause to stop with."""
        if column not in self.found:
            return self.filled(read(None))
        texts = self.texts(self.found[column])

        def checked(text: str | None) -> object:
            try:
                return read(text)
            except ValueError as error:
                self.stop(column, texts.index(text), str(error))

        return texts.mapped(checked)

    @cached_property
    def run_columns(self) -> list[Column]:
        attempts, tries = self.each("attempt", cells.ordinal), self.each("try", cells.ordinal)
        return [self.labels("arm"), self.labels("instance"), attempts, tries]

    @cached_property
    def line_numbers(self) -> Positions:
        lines = self.lines
        return np.arange(lines.start, lines.stop) if isinstance(lines, range) else np.array(lines, int)

    @property
    def run_fields(self) -> dict[str, Any]:
        """What places a record."""
        return dict(
            zip(("arm", "instance", "attempt", "try_label"), self.run_columns, strict=True), line=self.line_numbers
        )

    @cached_property
    def runs(self) -> Groups:
        return self.groups(self.run_columns)

    def groups(self, by: Iterable[Column], within: Groups | None = None) -> Groups:
        return Groups(len(self.lines), by, within)

    def run(self, index: int) -> RunKey:
        return tuple(column[index] for column in self.run_columns)

    def run_of(self, damage: Damage) -> RunKey | None:
        """The run of a damaged row, if its names come before the damage."""
        names = {
            column: cells.label(damage.cells[position]) if position < len(damage.cells) else None
            for column, position in self.found.items()
            if column in columns.RUN
        }
        if None in names.values():
            return None
        attempt, try_label = cells.ordinal(names.get("attempt")), cells.ordinal(names.get("try"))
        return names.get("arm"), names.get("instance"), attempt, try_label

    def counts(self, column: str) -> Numbers:
        if column not in self.found:
            return unknown(len(self.lines))
        values, odd = self.numbers(column)
        is_count = (values >= 0) & (values <= limits.COUNT) & (np.floor(values) == values)
        counts = self._only(is_count, column, "invalid_count", "not a count of tokens")
        for index in odd:
            if is_count[index] and cells.is_rounded(self.raw(column)[index]):
                self._list_invalid("invalid_count", column, index, "as a spreadsheet rounded it to fit its column")
                counts[index] = np.nan
        return counts

    def amounts(self, column: str) -> Numbers:
        if column not in self.found:
            return unknown(len(self.lines))
        values, odd = self.numbers(column)
        is_amount = (np.abs(values) < 1e15) & ((values >= 0) | (column == "score"))
        amounts = self._only(is_amount, column, "invalid_value", "not an amount that can be used")
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", self.name(column))
        if UNIT.get(column) == "s" and words and (scale := SECONDS.get(words[-1].lower())):
            is_bare = np.ones(len(values), bool)
            is_bare[[index for index in odd if isinstance(self.raw(column)[index], timedelta)]] = False
            amounts[is_bare] *= scale
        return amounts

    def _only(self, is_valid: Flags, column: str, kind: str, cause: str) -> Numbers:
        """The other cells are unknown, and listed unless they say so."""
        values, odd = self.numbers(column)
        is_filled = known(values)
        is_filled[odd] = True
        for index in rows_with(is_filled & ~is_valid):
            self._list_invalid(kind, column, index, cause)
        del self._made["numbers", column]  # the caller has it now
        values[~is_valid] = np.nan
        return values

    def _list_invalid(self, kind: str, column: str, index: int, cause: str) -> None:
        if cells.keyword(self.raw(column)[index]) is not None:
            value = self._number(column, index)
            shown = "no number" if value is None else f"{value if -LARGEST < value < LARGEST else Decimal(value):.15g}"
            self.evidence.problem(kind, f"{self.name(column)} is {shown}, {cause}", self.lines[index])

    @cached_property
    def decimal(self) -> str | None:
        """The decimal mark, if the study file states it or the numbers prove it."""
        if self.entry.decimal:
            return self.entry.decimal
        numeric = [column for column in (*columns.AMOUNTS, *columns.COUNTS) if column in self.found]
        proved = [
            mark
            for mark, sign in cells.SIGN_OF.items()
            if any(
                cells.proves(text, UNIT.get(name), mark) for name in numeric for text in having(self.raw(name), sign)
            )
        ]
        return proved[0] if len(proved) == 1 else None

    def numbers(self, column: str) -> tuple[Numbers, list[int]]:
        """Each cell's number, if it is one, and the rows that had to be read one by one."""

        def read() -> tuple[Numbers, list[int]]:
            raw = self.raw(column)
            values, odd = raw.numbers(self.decimal, UNIT.get(column)) if isinstance(raw, LargeCells) else _numbers(raw)
            for index in odd:
                if (number := self._number(column, index)) is not None:
                    values[index] = max(-LARGEST, min(number, LARGEST))
            values += 0  # -0 becomes 0
            return values, odd

        return self._once(("numbers", column), read)

    def _number(self, column: str, index: int) -> Number | None:
        cell = self.raw(column)[index]
        if isinstance(cell, timedelta) and UNIT.get(column) == "s":
            return cell.total_seconds()
        if type(cell) is int:
            return cell
        if isinstance(cell, float | Decimal):
            return cell if math.isfinite(cell) else None
        if not isinstance(cell, str):
            return None
        readings = cells.readings(cell, UNIT.get(column))
        if self.entry.decimal:
            return readings.get(self.entry.decimal)
        if len(set(readings.values())) < 2:
            return next(iter(readings.values()), None)
        mark = self.decimal or self._likely_mark(column, cell, readings)
        if mark is None:
            fix = 'say which mark is the decimal one with decimal = "." or decimal = "," in the study file'
            self.stop(column, index, f"which could be {readings['.']} or {readings[',']}; {fix}")
        return readings[mark]

    def _likely_mark(self, column: str, cell: str, readings: dict[str, Decimal]) -> str | None:
        """For 1,234 or 1.234. A count is whole; and only those who write decimal commas separate by semicolons."""
        has_semicolons = self.grid.separator == ";"
        if column not in columns.COUNTS:
            return None if "," in cell or has_semicolons else "."
        if "," in cell:
            return "."
        if has_semicolons:
            return ","
        return None if readings["."] % 1 == 0 else "."


def _texts(raw: Sequence[Any]) -> Column:
    if isinstance(raw, LargeCells):
        return raw.texts()
    held = types(raw)
    if held <= {str}:
        return Column.of(raw)
    if held in ({int}, {bool}):  # Python takes True and 1 for the same
        return Column.of(raw).mapped(cells.label)
    return Column.of([cell if type(cell) is str else cells.label(cell) for cell in raw])


def _numbers(raw: Sequence[Any]) -> tuple[Numbers, list[int]]:
    """As `LargeCells.numbers`, of the cells that are numbers already or a few digits."""
    numbers, odd = raw, []
    if not types(raw) <= {int, float}:
        numbers = list(map(_plain_number, raw))
        odd = [index for index, cell in enumerate(raw) if numbers[index] is None and cell is not None and cell != ""]
    try:
        return np.array(numbers, float), odd
    except OverflowError:
        return np.full(len(raw), np.nan), list(range(len(raw)))


def _plain_number(cell: Any) -> float | None:
    if type(cell) is str:
        return int(cell) if len(cell) < 15 and cell.isdecimal() else None
    return cell if type(cell) in (int, float) else None
