"""A table's data rows under our column names, with each column read as its type."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property
from operator import itemgetter
from typing import Any, NoReturn

from fullcount import limits
from fullcount.errors import InputError
from fullcount.evidence import Evidence
from fullcount.formats.table import cells, columns
from fullcount.formats.table.grid import Damage, Grid, Row, is_blank
from fullcount.source import Source

RunKey = tuple[str | None, ...]  # arm, instance, attempt and try
UNIT = dict.fromkeys(columns.COUNTS, "tokens") | {"cost_usd": "usd", "wall_s": "s", "wait_s": "s"}
SECONDS = {"ms": 0.001, "millis": 0.001, "milliseconds": 0.001, "min": 60, "mins": 60, "minutes": 60, "hours": 3600}
TOTALS = {"total", "totals", "grand total", "subtotal"}
SUMMARIES = TOTALS | {"sum", "mean", "average", "avg", "median", "overall", "all"}
PLAIN_COUNTS = re.compile(r"(?:[0-9]{0,12}\n)*+")
PLAIN_AMOUNTS = re.compile(r"(?:(?:[0-9]{1,14}(?:\.[0-9]+)?(?:[eE]-[0-9]+)?)?\n)*+")
SHOWN = ("arm", "instance", "role", "agent_id", "model")  # in published tables, which must hold no prompt
LONGEST_NAME = 250


class Sheet:
    def __init__(self, source: Source, grid: Grid, evidence: Evidence) -> None:
        self.file = source.label
        self.options = source.options
        self.evidence = evidence
        self.header = grid.header
        self.separator = grid.separator
        self.found = columns.match(grid.header, source.options)
        columns.check(grid.header, self.found, source.options, self.place(grid.header_line))
        for ours, theirs in self.options.table.columns.items() if self.options.table else ():
            if ours not in self.found:
                evidence.problem("invalid_value", f"no column `{theirs}`, which the study file gives for {ours}")
        self.keys = [name for name in ("arm", "instance") if name in self.found and name not in self.options.placed]
        self.rows, self.lines = grid.rows, grid.lines
        self._keep_data_rows()
        self.damage = [damage for damage in grid.damage if self._may_be_data(damage)]

    def place(self, line: int | None) -> str:
        return f"{self.file}:{line}" if line else self.file

    def name(self, column: str) -> str:
        """As the table spells it."""
        return str(self.header[self.found[column]]).strip()

    def stop(self, column: str, index: int, cause: str) -> NoReturn:
        shown = str(self.rows[index][self.found[column]]).strip()[:40]
        raise InputError(f"{self.place(self.lines[index])}: {self.name(column)} is `{shown}`, {cause}")

    def raw(self, column: str) -> Sequence[Any]:
        return list(map(itemgetter(self.found[column]), self.rows))

    def _all_match(self, pattern: re.Pattern[str], raw: Sequence[Any]) -> bool:
        """Most columns are clean, and one match over the whole of one saves a look at each cell."""
        if self.separator is None:
            return False
        text = "\n".join(raw) + "\n"
        return text.count("\n") == len(raw) and pattern.fullmatch(text) is not None

    def labels(self, column: str, default: str | None = None) -> list[str | None]:
        if column not in self.found:
            return [default] * len(self.rows)
        texts = self.raw(column)
        if self.separator is None:
            texts = [cell if type(cell) is str else cells.label(cell) for cell in texts]
        read = {text: cells.label(text) or default for text in dict.fromkeys(texts)}
        for text, name in read.items() if column in SHOWN else ():
            if name and len(name) > LONGEST_NAME:
                self.stop(column, texts.index(text), "which is too long for a name; give the column that has the ids")
        return list(map(read.__getitem__, texts))

    def keywords(self, column: str, default: str | None = None) -> list[str | None]:
        texts = self.labels(column)
        read = {text: cells.keyword(text) or default for text in set(texts)}
        return [read[text] for text in texts]

    def truths(self, column: str) -> list[bool | None]:
        texts = self.labels(column)
        read = {}
        for text in dict.fromkeys(texts):
            try:
                read[text] = cells.truth(text)
            except ValueError:
                self.stop(column, texts.index(text), "which is neither true nor false; leave it blank if it is unknown")
        return [read[text] for text in texts]

    @cached_property
    def runs(self) -> list[RunKey]:
        arms, instances, attempts, tries = map(self.labels, columns.RUN)
        return list(zip(arms, instances, _ordinals(attempts), _ordinals(tries), strict=True))

    def run_of(self, damage: Damage) -> RunKey | None:
        """The run of a damaged row, if its names come before the damage."""
        names = {
            column: cells.label(damage.cells[position]) if position < len(damage.cells) else None
            for column, position in self.found.items()
            if column in columns.RUN
        }
        if None in names.values():
            return None
        return (names.get("arm"), names.get("instance"), *_ordinals([names.get("attempt"), names.get("try")]))

    def counts(self, column: str) -> list[int | None]:
        if column not in self.found:
            return [None] * len(self.rows)
        raw = self.raw(column)
        if set(map(type, raw)) == {int} and min(raw) >= 0 and max(raw) <= limits.COUNT:
            return list(raw)
        if self._all_match(PLAIN_COUNTS, raw):
            return [int(cell) if cell else None for cell in raw]
        return [self._count(column, index, cell) for index, cell in enumerate(raw)]

    def _count(self, column: str, index: int, cell: object) -> int | None:
        if cell is None or cell == "":
            return None
        value = self._number(column, index, cell)
        if value is not None and 0 <= value <= limits.COUNT and value == int(value):
            return int(value)
        self._list_invalid("invalid_count", column, index, value, "a count of tokens")
        return None

    def amounts(self, column: str) -> list[float | None]:
        if column not in self.found:
            return [None] * len(self.rows)
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", self.name(column))
        scale = SECONDS.get(words[-1].lower(), 1) if words and UNIT.get(column) == "s" else 1
        raw = self.raw(column)
        if self._all_match(PLAIN_AMOUNTS, raw) and self.decimal == ".":
            return [float(cell) * scale if cell else None for cell in raw]
        found: list[float | None] = []
        for index, cell in enumerate(raw):
            value = self._number(column, index, cell)
            is_valid = value is not None and -1e15 < value < 1e15 and (value >= 0 or column == "score")
            found.append(float(value) * scale if value is not None and is_valid else None)
            if not is_valid:
                self._list_invalid("invalid_value", column, index, value, "an amount that can be used")
        return found

    def _list_invalid(self, kind: str, column: str, index: int, value: object, wanted: str) -> None:
        if cells.keyword(self.rows[index][self.found[column]]) is not None:
            shown = "no number" if value is None else f"{value:.15g}"
            self.evidence.problem(kind, f"{self.name(column)} is {shown}, not {wanted}", self.lines[index])

    @cached_property
    def decimal(self) -> str | None:
        if self.options.table and self.options.table.decimal:
            return self.options.table.decimal
        numeric = [column for column in (*columns.AMOUNTS, *columns.COUNTS) if column in self.found]
        texts = (([cell for cell in self.raw(name) if type(cell) is str], UNIT.get(name)) for name in numeric)
        return cells.decimal_mark(texts)

    def _number(self, column: str, index: int, cell: object) -> int | float | Decimal | None:
        if isinstance(cell, int | float | Decimal):
            return None if isinstance(cell, bool) or not (isinstance(cell, int) or math.isfinite(cell)) else cell
        if not isinstance(cell, str):
            return None
        if len(cell) < 15 and cell.isdecimal():
            return int(cell)
        found = cells.readings(cell, UNIT.get(column))
        stated = self.options.table.decimal if self.options.table else None
        if stated or len(set(found.values())) < 2:
            return found.get(stated) if stated else next(iter(found.values()), None)
        # 1,234 or 1.234. A count is whole; and only those who write decimal commas separate by semicolons.
        mark = self.decimal
        if mark is None and column in columns.COUNTS:
            mark = "." if "," in cell else "," if self.separator == ";" else None if found["."] % 1 == 0 else "."
        elif mark is None and "," not in cell and self.separator != ";":
            mark = "."
        if mark is None:
            fix = 'say which mark is the decimal one with decimal = "." or decimal = "," in the study file'
            self.stop(column, index, f"which could be {found['.']} or {found[',']}; {fix}")
        return found[mark]

    def _keep_data_rows(self) -> None:
        """Leave out empty rows, repeated headers, totals and notes."""
        suspects: set[int] = set()
        for column in self.keys:
            names = self.labels(column)
            odd = {name for name in set(names) if not name or name == self.name(column) or _word(name) in SUMMARIES}
            suspects.update(index for index, name in enumerate(names) if name in odd)
        if not self.keys:
            suspects.update(range(len(self.rows)))
        dropped = {index for index in sorted(suspects) if not self._is_data(self.rows[index], self.lines[index])}
        if dropped:
            self.rows = [row for index, row in enumerate(self.rows) if index not in dropped]
            self.lines = [line for index, line in enumerate(self.lines) if index not in dropped]

    def _is_data(self, row: Row, line: int) -> bool:
        if is_blank(row) or list(map(columns.plain, row)) == list(map(columns.plain, self.header)):
            return False
        names = {column: cells.label(row[self.found[column]]) for column in self.keys}
        blank = [column for column, name in names.items() if not name]
        words = {_word(cell) for cell in (*names.values(), row[0])}
        if _word(names.get("instance")) in TOTALS or (blank and words & SUMMARIES):
            self.evidence.problem("skipped", "a row of totals; the rows above are added up instead", line)
            return False
        values = (row[self.found[name]] for name in columns.SPEND + columns.RESULTS if name in self.found)
        if blank and not any(map(_is_value, values)):
            self.evidence.problem("skipped", "a row with no run and no figures", line)
            return False
        if blank:
            raise InputError(f"{self.place(line)}: {self.name(blank[0])} is blank; fill it in on every row")
        return True

    def _may_be_data(self, damage: Damage) -> bool:
        if damage.is_note:
            self.evidence.problem("skipped", "a line of text that is no row", damage.line)
        else:
            self.evidence.problem("broken_line", damage.cause, damage.line)
        return not damage.is_note


def _word(cell: object) -> str:
    return (cells.keyword(cell) or "").rstrip(":")


def _is_value(cell: object) -> bool:
    word = _word(cell)
    return word in cells.YES or word in cells.NO or any(map(str.isdigit, word))


def _ordinals(labels: list[str | None]) -> list[str | None]:
    """1, 01 and 1.0 are one attempt."""
    read = {text: text and re.sub(r"^0*(\d+?)(?:[.,]0+)?$", r"\1", text) for text in set(labels)}
    return [read[text] for text in labels]
