"""Figures as words. Unknown never looks like zero, and a lower bound never looks like a total."""

import math
from typing import Any

from fullcount.summary.document import Cell
from fullcount.summary.verdicts import format_ratio

Row = dict[str, Any]
UNKNOWN = Cell("unknown", "unknown")
BLANK = Cell("")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(names: list[str], most: int = 6) -> str:
    shown = names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def usd(amount: float, rounding: Any = round) -> str:
    """Cents for sums, and more digits where cents would hide the figure."""
    digits = 2 if amount >= 1 or amount == 0 else 6
    text = f"{rounding(round(amount * 10**digits, 3)) / 10**digits:,.{digits}f}"
    return "$" + (text[:4] + text[4:].rstrip("0") if digits == 6 else text)


def number(value: float | None) -> Cell:
    return UNKNOWN if value is None else Cell(f"{value:,.0f}", "figure", value)


def partial(total: float | None, known: float, shown: str, missing: int | None = None) -> Cell:
    if total is not None:
        return Cell(shown, "figure", total)
    parts = f" ({missing:,} missing)" if missing else ""
    return Cell(f"at least {shown}{parts}", "bound", known) if known else Cell(f"unknown{parts}", "unknown")


def tokens(row: Row, column: str = "tokens") -> Cell:
    """From any row with spend; `column` may also be `driver_tokens` or `superseded_tokens`."""
    known = row[f"{column}_known"]
    return partial(row[column], known, f"{known:,}", row["missing"] if column == "tokens" else None)


def dollars(row: Row) -> Cell:
    known = row["cost_known_usd"]
    if row["price_status"] == "estimated":
        return Cell(f"about {usd(known)}", "estimate", known)
    if row["cost_usd"] is None and known:
        return Cell(f"unknown, at least {usd(known, math.floor)}", "bound", known)
    return money(row["cost_usd"])


def money(amount: float | None) -> Cell:
    return UNKNOWN if amount is None else Cell(usd(amount), "figure", amount)


def seconds(value: float | None, known: float = 0, missing: int | None = None) -> Cell:
    shown = known if value is None else value
    return partial(value, known, f"{shown:,.0f} s" if shown >= 100 else f"{shown:.1f} s", missing)


def wall(arm: Row) -> Cell:
    return seconds(arm["wall_s"], arm["wall_known_s"], arm["wall_missing"] if arm["wall_known_s"] else None)


def resolved(arm: Row, denominator: str) -> Cell:
    count, runs = arm[f"resolved_{denominator}"], arm[f"n_{denominator}"]
    if count is None:
        return Cell("no verdicts", "unknown")
    return Cell(f"{count:,}/{runs:,}", "figure", count / runs if runs else None)


def ratio(row: Row | None) -> Cell:
    """From a row of `ratios`."""
    if row is not None and row["ratio"] is not None:
        text = format_ratio(row["ratio"])
        return (
            Cell(f"about {text}", "estimate", row["ratio"]) if row["estimated"] else Cell(text, "figure", row["ratio"])
        )
    return UNKNOWN


def interval(low: float | None, high: float | None, form: Any) -> Cell:
    return (
        Cell("none", "unknown") if low is None or high is None else Cell(f"{form(low)} to {form(high)}", "figure", low)
    )
