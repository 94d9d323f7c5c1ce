"""The few cells that reports need beyond the summary's own."""

import re

from fullcount.summary.cells import UNKNOWN, Row
from fullcount.summary.document import Cell

KIND_HEADERS = {
    "input_tokens": "Input",
    "cache_write_tokens": "Cache write",
    "cache_read_tokens": "Cache read",
    "output_tokens": "Output",
}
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


def models(row: Row) -> Cell:
    return Cell(row["models"]) if row["models"] else UNKNOWN


def verdict(run: Row) -> Cell:
    """From a row of `runs`, or of `by_instance`."""
    passes, runs, score = run["resolved"], run.get("runs", 1), run["score"]
    if passes is None:
        return Cell("no grade", "unknown") if score is None else Cell(f"score {score:.4g}", "text", score)
    text = "resolved" if passes else "unresolved"
    if runs > 1:
        text = f"{passes} of {runs} resolved"
    return Cell(text if score in (None, passes / runs) else f"{text}, score {score:.4g}", "text", passes / runs)
