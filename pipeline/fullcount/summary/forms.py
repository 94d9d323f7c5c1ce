"""Numbers as people write them."""

import math
from collections.abc import Callable

Form = Callable[[float], str]
Rounding = Callable[[float], int]  # round; or, to keep a bound true, math.floor or math.ceil


def rounded(value: float, digits: int, rounding: Rounding = round) -> float:
    scale = 10.0**digits
    return rounding(round(value * scale, 6)) / scale  # the inner round removes floating-point noise


def decimals(value: float) -> int:
    """Two, or as many as it takes to show two digits of a small value."""
    return 1 - math.floor(math.log10(value)) if 0 < value < 0.0995 else 2


def usd(amount: float, rounding: Rounding = round, digits: int | None = None) -> str:
    if digits is None:
        digits = decimals(abs(amount))
        while digits > 2 and rounded(amount, digits - 1) == rounded(amount, digits, rounding):
            digits -= 1
    shown = rounded(amount, digits, rounding)
    return f"{'-' if shown < 0 else ''}${abs(shown):,.{digits}f}"


def count(value: float, rounding: Rounding = round) -> str:
    return f"{rounded(value, 0, rounding):,.0f}"


def rough(value: float, least: float = 0) -> float:
    """Three digits, so that an estimate does not look like a count; four, upwards, to stay above what is certain."""
    shown = float(f"{value:.3g}")
    return rounded(value, 3 - math.floor(math.log10(value)), math.ceil) if shown < least <= value and least else shown


def format_seconds(value: float, rounding: Rounding = round) -> str:
    digits = 0 if value >= 100 else 1
    return f"{rounded(value, digits, rounding):,.{digits}f} s"


def format_ratio(ratio: float, rounding: Rounding = round) -> str:
    digits = decimals(ratio)
    return f"{rounded(ratio, digits, rounding):,.{digits}f}x"


def format_p(p: float, alpha: float = 0.05) -> str:
    """`p = 0.25`, with enough digits that rounding never carries it across `alpha`."""
    if p < 0.0001:
        return "p < 0.0001"
    digits = next((digits for digits in range(3, 8) if float(f"{p:.{digits}g}") != alpha), 8)
    return f"p = {p:.{digits}g}"


def percent(value: float) -> str:
    """One decimal, or as many as keep a part from reading as none or as all."""
    nearest = 100 * round(min(abs(value), abs(1 - value)), 9)
    return f"{value:.{decimals(nearest) - 1 if 0 < nearest <= 0.05 else 1}%}"


def share(value: float) -> str:
    """A part never reads as none or as all."""
    return "under 1%" if 0 < value < 0.01 else "over 99%" if 0.99 < value < 1 else f"{value:.0%}"


UNIT_FORMS: dict[str, Callable[[float, Rounding], str]] = {
    "tokens": count,
    "calls": count,
    "usd": usd,
    "s": format_seconds,
}
