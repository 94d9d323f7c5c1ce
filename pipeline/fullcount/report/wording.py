"""The few cells that reports need beyond the summary's own."""

import math
import re

from fullcount.summary import cells
from fullcount.summary.cells import Row
from fullcount.summary.document import Cell
from fullcount.summary.verdicts import format_ratio

SIGNS = {"unknown, at least ": "≥ ", "at least ": "≥ ", "at most ": "≤ ", "about ": "≈ "}
MISSING_PARTS = re.compile(r" \([\d,]+ missing\)$")


def signed(cell: Cell) -> str:
    """With a sign in place of "at least", where room is short."""
    if cell.state in ("bound", "estimate"):
        for words, sign in SIGNS.items():
            if cell.text.startswith(words):
                return sign + cell.text.removeprefix(words)
    return cell.text


def brief(cell: Cell) -> str:
    return MISSING_PARTS.sub("", signed(cell))


def bare(cell: Cell) -> Cell:
    """For a table that has its own column of missing parts."""
    return Cell(MISSING_PARTS.sub("", cell.text), cell.state, cell.value)


def ratio_cell(ratio: float, bound: int = 0) -> Cell:
    """`bound` is 1 for a lower bound and -1 for an upper one, which round in the direction that keeps them true."""
    if not bound:
        return Cell(format_ratio(ratio), "figure", ratio)
    scale = 100 if ratio >= 0.1 else 10 ** (1 - math.floor(math.log10(ratio or 1)))
    rounding, words = (math.floor, "at least") if bound > 0 else (math.ceil, "at most")
    return Cell(f"{words} {format_ratio(rounding(round(ratio * scale, 9)) / scale)}", "bound", ratio)


def bounded(row: Row | None) -> Cell:
    """From a row of `ratios`: its ratio, or else a bound on it."""
    if row and row["ratio"] is None:
        for column, side in (("bound_low", 1), ("bound_high", -1)):
            if row[column] is not None:
                return ratio_cell(row[column], side)
    return cells.ratio(row)


def verdict(run: Row) -> Cell:
    """From a row of `runs`, or of `by_instance`."""
    passes, runs, score = run["resolved"], run.get("runs", 1), run["score"]
    if passes is None:
        return Cell("no grade", "unknown") if score is None else Cell(f"score {score:.4g}", "text", score)
    text = f"{passes} of {runs} resolved" if runs > 1 else "resolved" if passes else "unresolved"
    return Cell(text if score in (None, passes / runs) else f"{text}, score {score:.4g}", "text", passes / runs)
