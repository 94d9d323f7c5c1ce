"""A ratio that is known only from one side."""

import math

from fullcount.summary import cells
from fullcount.summary.cells import Row
from fullcount.summary.document import Cell
from fullcount.summary.verdicts import format_ratio


def ratio_cell(ratio: float, bound: int = 0) -> Cell:
    """`bound` is 1 for a lower bound and -1 for an upper one, which round in the direction that keeps them true."""
    if not bound:
        return Cell(format_ratio(ratio), "figure", ratio)
    scale = 100 if ratio >= 0.1 else 10 ** (1 - math.floor(math.log10(ratio or 1)))
    rounding, words = (math.floor, "at least") if bound > 0 else (math.ceil, "at most")
    return Cell(f"{words} {format_ratio(rounding(round(ratio * scale, 9)) / scale)}", "bound", ratio)


def bounded(row: Row | None) -> Cell:
    """From a row of `ratios`: its ratio, or else a bound on it."""
    if row and row["ratio"] is None and not row["estimated"]:
        for column, side in (("bound_low", 1), ("bound_high", -1)):
            if row[column] is not None:
                return ratio_cell(row[column], side)
    return cells.ratio(row)
