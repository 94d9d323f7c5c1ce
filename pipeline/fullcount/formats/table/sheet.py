"""A table under our column names, with each column read as its type."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from decimal import Decimal
from functools import cached_property, partial
from typing import NamedTuple, NoReturn

from fullcount.common import limits
from fullcount.common.errors import InputError
from fullcount.formats.evidence import Evidence
from fullcount.formats.source import Source
from fullcount.formats.table import cells, columns, propose
from fullcount.formats.table.column import Column
from fullcount.formats.table.grid import Damage, Grid
from fullcount.study import Table

Number = int | float | Decimal
RunKey = tuple[str | None, ...]  # arm, instance, attempt and try
UNIT = dict.fromkeys(columns.COUNTS, "tokens") | {"cost_usd": "usd", "wall_s": "s", "wait_s": "s"}
SECONDS = {"ms": 0.001, "millis": 0.001, "milliseconds": 0.001, "min": 60, "mins": 60, "minutes": 60, "hours": 3600}
WHOLE, POINTED = "[0-9]{1,12}", r"[0-9]{1,14}(?:\.[0-9]+)?(?:[eE]-[0-9]+)?"
SHOWN = ("arm", "instance", "role", "agent_id", "model")  # in published tables, which must hold no prompt
LONGEST_NAME = 250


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
        self.entry = source.options.table or Table(path=source.label)  # with no study file, the defaults
        self.found = columns.match(grid.header, source.options)
        columns.check(grid.header, self.found, source.options, self.place(grid.header_line))
        for ours, theirs in self.entry.columns.items():
            if ours not in self.found:
                evidence.problem("invalid_value", f"no column `{theirs}`, which the study file gives for {ours}")

    @property
    def lines(self) -> Sequence[int]:
        return self.grid.lines

    def place(self, line: int | None) -> str:
        return f"{self.file}:{line}" if line else self.file

    def name(self, column: str) -> str:
        """As the table spells it."""
        return str(self.grid.header[self.found[column]]).strip()

    def stop(self, column: str, index: int, cause: str) -> NoReturn:
        shown = str(self.raw(column)[index]).strip()[:40]
        raise InputError(f"{self.place(self.lines[index])}: {self.name(column)} is `{shown}`, {cause}")

    def refuse_twins(self, first: int, index: int, differ: str) -> NoReturn:
        """For two rows of one run that can be neither added nor counted once."""
        run = ", ".join(f"{name} {value}" for name, value in zip(columns.RUN, self.runs[index], strict=True) if value)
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

    def raw(self, column: str) -> Column:
        return self.grid.column(self.found[column])

    def filled(self, value: object) -> Column:
        return self.grid.column(next(iter(self.found.values()))).filled(value)

    def texts(self, position: int) -> Column:
        raw = self.grid.column(position)
        return raw if self.grid.separator else raw.texts()

    def labels(self, column: str, default: str | None = None) -> Column:
        def read(text: str | None) -> str | None:
            name = cells.label(text) or default
            if name and len(name) > LONGEST_NAME and column in SHOWN:
                raise ValueError("which is too long for a name; give the column that has the ids")
            return name

        return self.each(column, read)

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
    def runs(self) -> list[RunKey]:
        return list(zip(*self.run_columns, strict=True))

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

    def counts(self, column: str) -> Column:
        if column not in self.found:
            return self.filled(None)
        plain = WHOLE if self.entry.decimal == "," else rf"{WHOLE}(?:\.0)?"  # pandas, where a column has blanks
        return self.raw(column).numbers(int, plain, partial(self._count, column))

    def _count(self, column: str, index: int) -> int | None:
        cell = self.raw(column)[index]
        if cell is None or cell == "":
            return None
        if type(cell) is str and len(cell) <= 12 and cell.isdecimal():
            return int(cell)
        value = self.number(column, index)
        if value is None or not 0 <= value <= limits.COUNT or value != int(value):
            self._list_invalid("invalid_count", column, index, value, "not a count of tokens")
        elif cells.is_rounded(cell):
            self._list_invalid("invalid_count", column, index, value, "as a spreadsheet rounded it to fit its column")
        else:
            return int(value)
        return None

    def amounts(self, column: str) -> Column:
        if column not in self.found:
            return self.filled(None)
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", self.name(column))
        scale = SECONDS.get(words[-1].lower(), 1) if words and UNIT.get(column) == "s" else 1
        raw = self.raw(column)
        plain = POINTED if self.decimal == "." or type(raw[0] if raw else None) is float else WHOLE
        return raw.numbers(float, plain, partial(self._amount, column, scale), scale)

    def _amount(self, column: str, scale: float, index: int) -> float | None:
        value, cell = self.number(column, index), self.raw(column)[index]
        if isinstance(cell, timedelta) and UNIT.get(column) == "s":
            value, scale = cell.total_seconds(), 1
        if value is not None and -1e15 < value < 1e15 and (value >= 0 or column == "score"):
            return float(value) * scale
        self._list_invalid("invalid_value", column, index, value, "not an amount that can be used")
        return None

    def _list_invalid(self, kind: str, column: str, index: int, value: Number | None, cause: str) -> None:
        if cells.keyword(self.raw(column)[index]) is not None:
            shown = "no number" if value is None else f"{value:.15g}"
            self.evidence.problem(kind, f"{self.name(column)} is {shown}, {cause}", self.lines[index])

    @cached_property
    def decimal(self) -> str | None:
        """The decimal mark, if the study file states it or the numbers prove it."""
        numeric = [column for column in (*columns.AMOUNTS, *columns.COUNTS) if column in self.found]
        texts = ((self.raw(name).marked_texts(), UNIT.get(name)) for name in numeric)
        return self.entry.decimal or cells.decimal_mark(texts)

    def number(self, column: str, index: int) -> Number | None:
        cell = self.raw(column)[index]
        if type(cell) is int:
            return cell
        if isinstance(cell, float | Decimal):
            return cell if math.isfinite(cell) else None
        if not isinstance(cell, str):
            return None
        if len(cell) < 15 and cell.isdecimal():
            return int(cell)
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
