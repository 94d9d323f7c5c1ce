"""Figures as cells. Unknown never looks like zero, an estimate like a count, or a lower bound like a total."""

import math

from fullcount.summary import forms
from fullcount.summary.document import ROUNDINGS, Cell, Sign, Wording
from fullcount.summary.document import Row as Row
from fullcount.summary.forms import Form as Form
from fullcount.summary.forms import format_p as format_p
from fullcount.summary.forms import format_ratio as format_ratio
from fullcount.summary.forms import format_seconds as format_seconds
from fullcount.summary.forms import usd as usd

UNKNOWN = Cell.of(None, "unknown")
BLANK = Cell("")
QUALITY_FORMS: dict[str, Form] = {"rate": forms.percent, "score": "{:.4g}".format}
KIND_HEADERS = {
    "input_tokens": "Input",
    "cache_write_tokens": "Cache write",
    "cache_read_tokens": "Cache read",
    "output_tokens": "Output",
}


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(names: list[str], most: int = 6) -> str:
    shown = names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def difference_form(comparison: Row) -> Form:
    """Rates differ in points, and scores in their own unit."""
    return (lambda value: f"{100 * value:+z.1f}") if comparison["measure"] == "resolved" else "{:+.3g}".format


def figure(value: float | None, form: Form, sign: Sign = "") -> Cell:
    return UNKNOWN if value is None else Cell.of(value, form(value), sign)


def number(value: float | None) -> Cell:
    return figure(value, "{:,.0f}".format)


def text_of(column: str) -> Wording:
    return lambda row: Cell(row[column])


def number_of(column: str) -> Wording:
    return lambda row: number(row[column])


def amount(value: float | None, unit: str, sign: Sign = "", note: str = "", least: float = 0) -> Cell:
    """Of spend, in a metric's unit. An estimate is never rounded to below `least`."""
    if value is None:
        return Cell.of(None, "unknown", note=note)
    if sign == "≈" and unit == "usd" and abs(value) < 1e-12:
        return Cell("none found", "estimate", 0)
    shown = forms.rough(value, least) if sign == "≈" and unit == "tokens" else value
    text = forms.UNIT_FORMS[unit](shown, ROUNDINGS[sign])
    return Cell.of(value, text, sign, note, unit == "usd")


def best(unit: str, total: float | None, estimate: float | None, known: float = 0, missing: int | None = None) -> Cell:
    """The total, or else its estimate, or else what is known of it."""
    if total is not None:
        return amount(total, unit)
    if estimate is not None:
        return amount(estimate, unit, "≈", least=known)
    return amount(known or None, unit, "≥", f"{missing:,} missing" if missing else "")


def tokens(row: Row, column: str = "tokens") -> Cell:
    """From any row with spend; `column` may also be `driver_tokens` or `superseded_tokens`."""
    missing = row["missing"] if column == "tokens" else None
    return best("tokens", row[column], row.get(f"{column}_estimate"), row[f"{column}_known"], missing)


def dollars(row: Row) -> Cell:
    certain = row["cost_usd"] if row["price_status"] == "priced" else None
    return best("usd", certain, row.get("cost_estimate_usd", row["cost_usd"]), row["cost_known_usd"])


def seconds(value: float | None) -> Cell:
    return amount(value, "s")


def wall(row: Row) -> Cell:
    """From a row of `arms`, `runs` or `by_instance`."""
    return best("s", row["wall_s"], None, row["wall_known_s"], row.get("wall_missing") if row["wall_known_s"] else 0)


def resolved(arm: Row, denominator: str) -> Cell:
    count, runs = arm[f"resolved_{denominator}"], arm[f"n_{denominator}"]
    if count is None:
        return Cell("no verdicts", "unknown")
    return Cell(f"{count:,}/{runs:,}", "figure", count / runs if runs else None)


def verdict(run: Row) -> Cell:
    """From a row of `runs`, or of `by_instance`."""
    passes, runs, score = run["resolved"], run.get("runs", 1), run["score"]
    if passes is None:
        return Cell("no grade", "unknown") if score is None else Cell(f"score {score:.4g}", "text", score)
    text = "resolved" if passes else "unresolved"
    if runs > 1:
        text = f"{passes} of {runs} resolved"
    return Cell(text if score in (None, passes / runs) else f"{text}, score {score:.4g}", "text", passes / runs)


def models(row: Row) -> Cell:
    return Cell(row["models"]) if row["models"] else UNKNOWN


def p_value(p: float) -> Cell:
    return Cell(format_p(p).removeprefix("p ").removeprefix("= "), "figure", p)


def ratio(row: Row | None) -> Cell:
    """From a row of `ratios`: its ratio, or else its estimate."""
    if row is None:
        return UNKNOWN
    if row["ratio"] is not None:
        return figure(row["ratio"], format_ratio, "≈" if row["estimated"] else "")
    if row["estimate"] is None or _is_refuted(row):
        return UNKNOWN
    note = f"without {plural(row['estimate_left_out'], 'run')}" if row["estimate_left_out"] else ""
    return Cell.of(row["estimate"], format_ratio(row["estimate"]), "≈", note)


def _is_refuted(row: Row) -> bool:
    """Whether what the left-out runs are known to hold puts the ratio past 1, or outside its estimate's interval."""
    if row["estimate"] is None or row["estimated"] or not row["estimate_left_out"]:
        return False
    estimate, least, most = row["estimate"], row["bound_low"] or 0, row["bound_high"] or math.inf
    is_outside = least > (row["estimate_high"] or estimate) or most < (row["estimate_low"] or estimate)
    return bool(is_outside or estimate < 1 <= least or most <= 1 < estimate)


def ratio_or_bound(row: Row | None) -> Cell:
    """From a row of `ratios`: its ratio, or else its estimate, or else a bound on it."""
    cell = ratio(row)
    if row and cell.value is None and not row["estimated"]:
        for column, side in (("bound_low", 1), ("bound_high", -1)):
            if row[column] is not None:
                return sided_ratio(row[column], side)
    return cell


def ratio_ends(row: Row) -> tuple[float | None, float | None]:
    """The 95% interval of the figure that `ratio` shows."""
    if row["ratio"] is None and not _is_refuted(row):
        return row["estimate_low"], row["estimate_high"]
    return row["low"], row["high"]


def ratio_with_interval(row: Row | None, noted: bool = True) -> Cell:
    cell = ratio_or_bound(row) if noted else ratio_or_bound(row).bare
    low, high = ratio_ends(row) if row else (None, None)
    if low is None:
        return cell
    note = "; ".join(filter(None, (interval(low, high, format_ratio).text, cell.note)))
    return Cell.of(cell.value, cell.figure, cell.sign, note)


def sided_ratio(value: float, side: int) -> Cell:
    """`side` is 1 for a lower bound, -1 for an upper one and 0 for the ratio itself."""
    sign: Sign = "≥" if side > 0 else "≤" if side else ""
    return Cell.of(value, format_ratio(value, ROUNDINGS[sign]), sign)


def interval(low: float | None, high: float | None, form: Form) -> Cell:
    if low is None or high is None:
        return Cell.of(None, "none")
    return Cell(f"{form(low)} to {form(high)}", "figure", low)
