"""Sums over stretches of an array.

The stage adds floats here, in one fixed order, and not in a threaded group-by: the same input must give the same
digits on any number of cores. NaN stands for unknown, and spreads through a sum as null should.
"""

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]

ROUNDING = 1e-12  # relative differences this small come from float arithmetic, not from the data


class Segments:
    """Items that belong to owners 0, 1, 2 and so on, in owner order. An owner may have none."""

    def __init__(self, size: Ints) -> None:
        self.size = size
        self.start = np.cumsum(size) - size

    @classmethod
    def of(cls, owner: Ints, count: int) -> Self:
        return cls(np.bincount(owner, minlength=count))

    @cached_property
    def owner(self) -> Ints:
        return self.spread(np.arange(len(self.size)))

    @cached_property
    def _is_one_each(self) -> bool:
        return bool((self.size == 1).all())

    def spread(self, by_owner: NDArray[Any]) -> NDArray[Any]:
        """Each item gets its owner's value."""
        return np.repeat(by_owner, self.size)

    def counting_from(self, first: Ints | int) -> Ints:
        """Numbers each owner's items, from its `first`."""
        numbers = self.spread(first - self.start)
        numbers += np.arange(len(numbers))
        return numbers

    def _reduce(self, operation: np.ufunc, values: NDArray[Any], empty: float) -> Floats:
        if self._is_one_each:
            return values.astype(float)
        if self.size.all():
            return np.asarray(operation.reduceat(values, self.start, dtype=float))
        result, filled = np.full(len(self.size), empty), self.size > 0
        result[filled] = operation.reduceat(values, self.start[filled], dtype=float)
        return result

    def sum(self, values: NDArray[Any], among: Flags | None = None) -> Floats:
        """Flags are often all alike, and figures all unknown: then nothing needs adding."""
        if among is not None and not among.all():
            values = np.where(among, values, 0) if among.any() else among
        if values.dtype == bool and (values.all() or not values.any()):
            return self.size * float(values.any())
        if np.isnan(values[:1]).all() and np.isnan(values).all():
            return np.where(self.size > 0, np.nan, 0.0)
        return self._reduce(np.add, values, 0.0)

    def max(self, values: NDArray[Any]) -> Floats:
        return self._reduce(np.maximum, values, np.nan)

    def min(self, values: NDArray[Any]) -> Floats:
        return self._reduce(np.minimum, values, np.nan)

    def any(self, flags: Flags) -> Flags:
        return self.sum(flags) > 0

    def mean(self, values: NDArray[Any]) -> Floats:
        return divide(self.sum(values), self.size)

    def sd(self, values: Floats, scale: Floats | float = 1.0) -> Floats:
        """The sample standard deviation: unknown for one item, and exactly 0 if it is only rounding at `scale`."""
        deviations = values - self.spread(self.mean(values))
        sd = np.sqrt(divide(self.sum(deviations**2), self.size - 1))
        return np.where(sd <= ROUNDING * scale, 0.0, sd)

    def argmax(self, values: Floats) -> Floats:
        """The index of each owner's first largest item; unknown if any of its items is."""
        is_largest = values == self.spread(self.max(values))
        return self._reduce(np.fmin, known_if(is_largest, np.arange(len(values))), np.nan)


def known_if(condition: Flags, values: NDArray[Any] | float) -> Floats:
    return np.where(condition, values, np.nan)


def or_zero(values: Floats) -> Floats:
    return np.where(np.isnan(values), 0, values)


def divide(top: NDArray[Any], bottom: NDArray[Any]) -> Floats:
    """Unknown unless `bottom` is positive."""
    return np.asarray(top / known_if(bottom > 0, bottom))
