"""Figures as words. Unknown never looks like zero, and a lower bound never looks like a total."""

import math
from collections.abc import Callable

from fullcount.summary.document import Cell, Wording
from fullcount.summary.document import Row as Row

Form = Callable[[float], str]
Rounding = Callable[[float], int]  # round; or, to keep a bound true, math.floor or math.ceil

UNKNOWN = Cell("unknown", "unknown")
BLANK = Cell("")
QUALITY_FORMS: dict[str, Form] = {"rate": "{:.1%}".format, "score": "{:.4g}".format}


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(names: list[str], most: int = 6) -> str:
    shown = names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def _rounded(value: float, digits: int, rounding: Rounding) -> float:
    scale = 10.0**digits
    return rounding(round(value * scale, 6)) / scale  # the inner round removes floating-point noise


def _first_digit(value: float) -> int:
    """The decimal place at which a value below 1 begins."""
    return -math.floor(math.log10(value))


def usd(amount: float, rounding: Rounding = round) -> str:
    """Cents for sums, and more digits where cents would hide the figure."""
    if amount >= 1 or amount == 0:
        return f"${_rounded(amount, 2, rounding):,.2f}"
    digits = max(6, _first_digit(amount))
    text = f"{_rounded(amount, digits, rounding):.{digits}f}"
    return f"${text[:4]}{text[4:].rstrip('0')}"


def format_seconds(value: float, rounding: Rounding = round) -> str:
    digits = 0 if value >= 100 else 1
    return f"{_rounded(value, digits, rounding):,.{digits}f} s"


def format_ratio(ratio: float) -> str:
    return f"{ratio:,.2f}x" if ratio >= 0.1 else f"{ratio:.2g}x"


def format_p(p: float, alpha: float = 0.05) -> str:
    """`p = 0.25`, with enough digits that rounding never carries it across `alpha`."""
    if p < 0.0001:
        return "p < 0.0001"
    digits = next((digits for digits in range(3, 8) if float(f"{p:.{digits}g}") != alpha), 8)
    return f"p = {p:.{digits}g}"


def difference_form(comparison: Row) -> Form:
    """Rates differ in points, and scores in their own unit."""
    return (lambda value: f"{100 * value:+.1f}") if comparison["measure"] == "resolved" else "{:+.3g}".format


def figure(value: float | None, form: Form) -> Cell:
    return UNKNOWN if value is None else Cell(form(value), "figure", value)


def number(value: float | None) -> Cell:
    return figure(value, "{:,.0f}".format)


def text_of(column: str) -> Wording:
    return lambda row: Cell(row[column])


def number_of(column: str) -> Wording:
    return lambda row: number(row[column])


def partial(total: float | None, known: float, shown: str, missing: int | None = None) -> Cell:
    if total is not None:
        return Cell(shown, "figure", total)
    parts = f" ({missing:,} missing)" if missing else ""
    return Cell(f"at least {shown}{parts}", "bound", known) if known else Cell(f"unknown{parts}", "unknown")


def tokens(row: Row, column: str = "tokens") -> Cell:
    """From any row with spend; `column` may also be `driver_tokens` or `superseded_tokens`."""
    known = row[f"{column}_known"]
    return partial(row[column], known, f"{known:,}", row["missing"] if column == "tokens" else None)


def estimate(amount: float) -> Cell:
    return Cell(f"about {usd(amount)}", "estimate", amount)


def dollars(row: Row) -> Cell:
    known = row["cost_known_usd"]
    if row["price_status"] == "estimated":
        return estimate(row["cost_usd"])
    if row["cost_usd"] is None and known:
        return Cell(f"unknown, at least {usd(known, math.floor)}", "bound", known)
    return figure(row["cost_usd"], usd)


def seconds(value: float | None) -> Cell:
    return figure(value, format_seconds)


def wall(row: Row) -> Cell:
    """From a row of `arms` or `by_instance`."""
    known = row["wall_known_s"]
    if row["wall_s"] is None and known:
        return partial(None, known, format_seconds(known, math.floor), row.get("wall_missing"))
    return seconds(row["wall_s"])


def resolved(arm: Row, denominator: str) -> Cell:
    count, runs = arm[f"resolved_{denominator}"], arm[f"n_{denominator}"]
    if count is None:
        return Cell("no verdicts", "unknown")
    return Cell(f"{count:,}/{runs:,}", "figure", count / runs if runs else None)


def p_value(p: float) -> Cell:
    return Cell(format_p(p).removeprefix("p ").removeprefix("= "), "figure", p)


def ratio(row: Row | None) -> Cell:
    """From a row of `ratios`."""
    if row is None or row["ratio"] is None:
        return UNKNOWN
    if row["estimated"]:
        return Cell(f"about {format_ratio(row['ratio'])}", "estimate", row["ratio"])
    return figure(row["ratio"], format_ratio)


def ratio_or_bound(row: Row | None) -> Cell:
    """From a row of `ratios`: its ratio, or else a bound on it."""
    if row and row["ratio"] is None and not row["estimated"]:
        for column, side in (("bound_low", 1), ("bound_high", -1)):
            if row[column] is not None:
                return sided_ratio(row[column], side)
    return ratio(row)


def sided_ratio(value: float, side: int) -> Cell:
    """`side` is 1 for a lower bound, -1 for an upper one and 0 for the ratio itself."""
    if not side:
        return figure(value, format_ratio)
    digits = _first_digit(value) + 1 if 0 < value < 0.1 else 2
    rounding, words = (math.floor, "at least") if side > 0 else (math.ceil, "at most")
    return Cell(f"{words} {format_ratio(_rounded(value, digits, rounding))}", "bound", value)


def interval(low: float | None, high: float | None, form: Form) -> Cell:
    if low is None or high is None:
        return Cell("none", "unknown")
    return Cell(f"{form(low)} to {form(high)}", "figure", low)
