"""Sums over stretches of an array.

The stage adds floats here, in one fixed order, and not in a threaded group-by: the same input must give the same
digits on any number of cores. NaN stands for unknown, and spreads through a sum as null should.
"""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]

ROUNDING = 1e-12  # relative differences this small come from float arithmetic, not from the data


class Segments:
    """Items that belong to owners 0 to `count` - 1, in owner order. An owner may have none."""

    def __init__(self, owner: Ints, count: int) -> None:
        self.owner = owner
        self.size = np.bincount(owner, minlength=count)
        self.start = np.cumsum(self.size) - self.size
        self._filled = self.size > 0

    @classmethod
    def of_sizes(cls, sizes: Ints) -> Self:
        return cls(np.repeat(np.arange(len(sizes)), sizes), len(sizes))

    def position(self) -> Ints:
        """Each item's place within its owner, from 0."""
        return np.arange(len(self.owner)) - self.start[self.owner]

    def _reduce(self, operation: np.ufunc, values: NDArray[Any], empty: float) -> Floats:
        result = np.full(len(self.size), empty)
        result[self._filled] = operation.reduceat(values, self.start[self._filled], dtype=float)
        return result

    def sum(self, values: NDArray[Any]) -> Floats:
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
        deviations = values - self.mean(values)[self.owner]
        sd = np.sqrt(divide(self.sum(deviations**2), self.size - 1))
        return np.where(sd <= ROUNDING * scale, 0.0, sd)

    def argmax(self, values: Floats) -> Floats:
        """The index of each owner's first largest item; unknown if any of its items is."""
        is_largest = values == self.max(values)[self.owner]
        return self._reduce(np.fmin, known_if(is_largest, np.arange(len(values))), np.nan)


def known_if(condition: Flags, values: NDArray[Any] | float) -> Floats:
    return np.where(condition, values, np.nan)


def divide(top: NDArray[Any], bottom: NDArray[Any]) -> Floats:
    """Unknown unless `bottom` is positive."""
    return np.asarray(top / known_if(bottom > 0, bottom))
