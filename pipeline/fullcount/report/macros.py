"""`numbers.tex`: a macro for each headline figure, so that a paper's prose follows its data."""

import re
import unicodedata

from fullcount.analysis.tables import Tables
from fullcount.report import latex
from fullcount.summary import cells
from fullcount.summary.cells import QUALITY_FORMS, Row
from fullcount.summary.document import Cell
from fullcount.summary.spending import arm_rows
from fullcount_schemas.metrics import METRICS

DIGITS = ("Zero", "One", "Two", "Three", "Four", "Five", "Six", "Seven", "Eight", "Nine")
Figures = dict[str, Cell]


def numbers(result: Tables, label: str = "") -> str:
    study = result.studies.row(0, named=True)
    prefix = "fc" + _letters(label)
    general = {
        "Basis": Cell(study["basis"]),
        "Baseline": Cell(study["baseline"]),
        **{noun.capitalize(): cells.number(study[noun]) for noun in ("arms", "instances", "runs")},
        "Exclusions": cells.number(result.exclusions.height),
        "PriceData": Cell(study["price_data"]),
    }
    lines = [latex.GENERATED, "% An incomplete figure prints as a bound or as `unknown', never as a bare number.", ""]
    lines += _definitions(prefix, general)
    taken = set(general)
    figures = _by_arm(result)
    for arm in figures:
        # A macro's name has only letters, so arms such as a-1 and a_1 need telling apart.
        stem = wanted = _letters(arm) or "Arm"
        number = 1
        while taken & {stem + name for name in figures[arm]}:
            number += 1
            stem = f"{wanted}No{_letters(str(number))}"
        taken |= {stem + name for name in figures[arm]}
        lines += ["", *_definitions(prefix + stem, figures[arm])]
    return "\n".join(lines) + "\n"


def _by_arm(result: Tables) -> dict[str, Figures]:
    figures = {arm["arm"]: _spend(arm) for arm in arm_rows(result)}
    for row in result.roles.iter_rows(named=True):
        figures[row["arm"]].setdefault(f"{row['role'].capitalize()}Tokens", cells.tokens(row).bare)
    for row in result.rates.iter_rows(named=True):
        for column, form in QUALITY_FORMS.items():
            if result.rates[column].count():
                name = f"{column.capitalize()}{row['denominator'].capitalize()}"
                figures[row["arm"]] |= _estimate(name, row, column, f"{column}_low", f"{column}_high", form)
    for row in result.ratios.filter("against_baseline").iter_rows(named=True):
        name = METRICS[row["metric"]].macro + "Ratio" + ("Valid" if row["denominator"] == "valid" else "")
        figures[row["arm"]] |= _estimate(name, row, "ratio", "low", "high", cells.format_ratio)
        figures[row["arm"]][name] = cells.ratio_or_bound(row)
    for row in result.comparisons.filter("against_baseline").drop_nulls("verdict").iter_rows(named=True):
        figures[row["arm"]] |= _comparison(row)
    return figures


def _spend(arm: Row) -> Figures:
    figures = {
        "Name": Cell(arm["arm"]),
        "Tokens": cells.tokens(arm).bare,
        "DriverTokens": cells.tokens(arm, "driver_tokens"),
        "Missing": cells.number(arm["missing"]),
        "Cost": cells.dollars(arm),
        "Wall": cells.wall(arm).bare,
    }
    for denominator in ("raw", "valid"):
        figures[f"Runs{denominator.capitalize()}"] = cells.number(arm[f"n_{denominator}"])
        figures[f"Resolved{denominator.capitalize()}"] = cells.resolved(arm, denominator)
    return figures


def _comparison(row: Row) -> Figures:
    over = row["denominator"].capitalize()
    figures = {
        f"{name}{over}": cells.number(row[column])
        for name, column in (("Pairs", "n"), ("Wins", "wins"), ("Losses", "losses"))
    }
    for name, column in (("P", "p_value"), ("PHolm", "p_holm")):
        figures[f"{name}{over}"] = Cell("undefined") if row[column] is None else cells.p_value(row[column])
    return figures | _estimate(f"Diff{over}", row, "diff", "diff_low", "diff_high", cells.difference_form(row))


def _estimate(name: str, row: Row, value: str, low: str, high: str, form: cells.Form) -> Figures:
    columns = {name: value, f"{name}Low": low, f"{name}High": high}
    return {name: cells.figure(row[column], form) for name, column in columns.items()}


def _definitions(stem: str, figures: Figures) -> list[str]:
    def text(cell: Cell) -> str:
        if cell.state == "text":
            return latex.escape(cell.text)
        return re.sub(r"(?<=\d),(?=\d)", "{,}", latex.figure(cell))  # in mathematics, a bare comma gains a space

    return [rf"\newcommand{{\{stem}{name}}}{{{text(cell)}}}" for name, cell in figures.items()]


def _letters(name: str) -> str:
    words = re.findall(r"[A-Za-z]+|[0-9]", unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode())
    return "".join(DIGITS[int(word)] if word.isdigit() else word[0].upper() + word[1:] for word in words)
