"""Whole columns, on which the rules for tables are written. A column of numbers is an array, with NaN for unknown."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]
Numbers = NDArray[np.float64]
Positions = NDArray[np.integer[Any]]


class Column(Sequence[Any]):
    """Names or words: the distinct values, and each row's position among them. Python sees each value only once."""

    def __init__(self, values: list[Any], codes: Positions) -> None:
        self.values, self.codes = values, codes

    @classmethod
    def of(cls, cells: Sequence[Any]) -> "Column":
        positions = {cell: position for position, cell in enumerate(dict.fromkeys(cells))}
        return cls(list(positions), np.fromiter(map(positions.__getitem__, cells), np.int32, len(cells)))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, index: Any) -> Any:
        return self.values[self.codes[index]]

    def __iter__(self) -> Iterator[Any]:
        return map(self.values.__getitem__, self.codes.tolist())

    def at(self, rows: list[int]) -> list[Any]:
        if len(self.values) == 1:
            return self.values * len(rows)
        return list(map(self.values.__getitem__, self.codes.take(rows).tolist()))

    def mapped(self, read: Callable[[Any], Any]) -> "Column":
        return self.renamed(list(map(read, self.values)))

    def renamed(self, results: list[Any]) -> "Column":
        """With one of these in place of each value. Some may be equal."""
        if results == self.values or len(set(results)) == len(results):
            return Column(results, self.codes)
        merged = Column.of(results)
        return Column(merged.values, merged.codes[self.codes])

    def holds(self, test: Callable[[Any], object]) -> Flags:
        if len(self.values) == 1:
            return np.ones(len(self), bool) if test(self.values[0]) else np.zeros(len(self), bool)
        return np.fromiter(map(bool, map(test, self.values)), bool, len(self.values)).take(self.codes)

    def among(self, *values: object) -> Flags:
        return self.holds(set(values).__contains__)

    def replaced(self, rows: Flags, value: object) -> "Column":
        if not np.count_nonzero(rows):
            return self
        values = self.values if value in self.values else [*self.values, value]
        return Column(values, np.where(rows, np.int32(values.index(value)), self.codes))


class Joined:
    """Texts that are made of other columns' and fixed ones, only when they are needed. None adds nothing."""

    def __init__(self, *parts: "Column | Joined | str | None", trailing: str = "") -> None:
        self.parts, self.trailing = parts, trailing  # the characters that are cut from the end
        self._rows: list[int] = []
        self._texts: list[str] = []

    def __getitem__(self, index: int) -> str:
        return self.at([index])[0]

    def at(self, rows: list[int]) -> list[str]:
        if rows is not self._rows:  # several fields hold an agent's id
            parts: list[list[Any]] = [
                p.at(rows) if isinstance(p, Column | Joined) else [p] * len(rows) for p in self.parts
            ]
            texts = ["".join(filter(None, row)).rstrip(self.trailing) for row in zip(*parts, strict=True)]
            self._rows, self._texts = rows, texts
        return self._texts


class Groups:
    """The rows that are equal in some columns, and in one group of `within`."""

    def __init__(self, length: int, columns: Iterable[Column], within: "Groups | None" = None) -> None:
        keys, size = (within.keys, within.size) if within else (np.zeros(length, np.int64), 1)
        for column in columns:
            if len(column.values) > 1:
                keys, size = keys * len(column.values), size * len(column.values)
                keys += column.codes
            if size > 4 * length:
                distinct, keys = np.unique(keys, return_inverse=True)
                size = len(distinct)
        self.keys: Positions = keys
        self.size: int = size

    @cached_property
    def first(self) -> Positions:
        """For each row, the first of its group."""
        firsts = np.full(self.size, len(self.keys))
        np.minimum.at(firsts, self.keys, np.arange(len(self.keys)))
        return firsts[self.keys]

    @cached_property
    def is_first(self) -> Flags:
        return np.equal(self.first, np.arange(len(self.keys)))

    def count(self, flags: Flags | None = None) -> Positions:
        """For each row, how many of its group there are, or how many are flagged."""
        return np.bincount(self.keys if flags is None else self.keys[flags], minlength=self.size)[self.keys]

    def rows(self, index: int) -> list[int]:
        """This row's group, in order."""
        order, starts = self._sorted
        key = self.keys[index]
        return list(order[starts[key] : starts[key + 1]].tolist())

    @cached_property
    def _sorted(self) -> tuple[Positions, Positions]:
        return np.argsort(self.keys, kind="stable"), np.bincount(self.keys + 1, minlength=self.size + 1).cumsum()


def rows_with(flags: Flags) -> list[int]:
    return list(flags.nonzero()[0].tolist())


def known(numbers: Numbers) -> Flags:
    return ~np.isnan(numbers)


@lru_cache(maxsize=64)
def unknown(length: int) -> Numbers:
    """Takes no memory, and cannot be written to."""
    return np.broadcast_to(np.nan, length)
