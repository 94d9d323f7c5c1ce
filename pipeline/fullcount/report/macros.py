"""`numbers.tex`: a macro for each headline figure, so that a paper's prose follows its data."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import count

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.report import latex
from fullcount.summary import budgets, cells, changes, why
from fullcount.summary.cells import QUALITY_FORMS, Row
from fullcount.summary.document import Cell, Sign
from fullcount.summary.spending import arm_rows, each, per_resolved
from fullcount_schemas.metrics import METRICS

DIGITS = ("Zero", "One", "Two", "Three", "Four", "Five", "Six", "Seven", "Eight", "Nine")
Figures = dict[str, Cell]
ByArm = Iterator[tuple[str, Figures]]
PERCENT = QUALITY_FORMS["rate"]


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
    if changes.is_diff(result):
        general["Flips"] = cells.number(result.scan("flips").collect().height)
        general["Regressions"] = cells.number(result.scan("changes").filter(kind="regression").collect().height)
    lines = [
        latex.GENERATED,
        "% An incomplete figure prints as an estimate, a bound or `unknown', never as a bare number.",
        "",
    ]
    lines += _definitions(prefix, general)
    taken = set(general)
    figures = _by_arm(result)
    for arm in figures:
        stem = next(stem for stem in _stems(arm) if taken.isdisjoint(stem + name for name in figures[arm]))
        taken |= {stem + name for name in figures[arm]}
        lines += ["", *_definitions(prefix + stem, figures[arm])]
    return "\n".join(lines) + "\n"


def _by_arm(result: Tables) -> dict[str, Figures]:
    figures: dict[str, Figures] = {}
    for source in (_spend, _outcomes, _ratios, _differences, _tools, _endings, _budgets, _strategies):
        for arm, more in source(result):
            figures[arm] = figures.get(arm, {}) | more
    return figures


def _spend(result: Tables) -> ByArm:
    for arm in arm_rows(result):
        figures = {
            "Name": Cell(arm["arm"]),
            "Tokens": cells.tokens(arm).bare,
            "DriverTokens": cells.tokens(arm, "driver_tokens"),
            "Missing": cells.number(arm["missing"]),
            "IncompleteRuns": cells.number(arm["runs_incomplete"]),
            "Cost": cells.dollars(arm),
            "Wall": cells.wall(arm).bare,
            "TokensPerResolved": per_resolved(arm, "tokens"),
            "CostPerResolved": per_resolved(arm, "usd"),
            "CacheHitRate": why.hit_rate(arm),
            "CacheMissCost": why.miss_cost(arm),
            "PeakContext": why.peak_context(arm),
        }
        for denominator in ("raw", "valid"):
            figures[f"Runs{denominator.capitalize()}"] = cells.number(arm[f"n_{denominator}"])
            figures[f"Resolved{denominator.capitalize()}"] = cells.resolved(arm, denominator)
        yield arm["arm"], figures
    for row in result.roles.filter(pl.col("role") != "driver").iter_rows(named=True):
        yield row["arm"], {f"{row['role'].capitalize()}Tokens": cells.tokens(row).bare}


def _outcomes(result: Tables) -> ByArm:
    for row in result.rates.iter_rows(named=True):
        for column, form in QUALITY_FORMS.items():
            if result.rates[column].count():
                name = f"{column.capitalize()}{row['denominator'].capitalize()}"
                yield row["arm"], _with_interval(name, row, column, form)
    for row in result.comparisons.filter("against_baseline").drop_nulls("verdict").iter_rows(named=True):
        yield row["arm"], _comparison(row)


def _ratios(result: Tables) -> ByArm:
    for row in result.ratios.filter("against_baseline").iter_rows(named=True):
        name = METRICS[row["metric"]].macro + "Ratio" + ("Valid" if row["denominator"] == "valid" else "")
        low, high = (cells.figure(end, cells.format_ratio) for end in cells.ratio_ends(row))
        figures = {"": cells.ratio_or_bound(row).bare, "Low": low, "High": high}
        figures |= {
            "Estimated": cells.figure(row["estimated_share"], PERCENT),
            "LeftOut": cells.number(row["estimate_left_out"]),
        }
        yield row["arm"], _prefixed(name, figures)


def _differences(result: Tables) -> ByArm:
    names = _distinct(result.differences["part"].fill_null("unnamed"))
    for row in result.differences.filter("against_baseline", denominator="raw").iter_rows(named=True):
        metric = METRICS[row["metric"]]
        sign: Sign = "≈" if row["estimated"] else ""
        figures = {
            "Diff": cells.amount(row["difference_estimate"], metric.unit, sign),
            "Share": cells.figure(row["share"], PERCENT, sign),
        }
        name = f"{metric.macro}From{row['by'].capitalize()}{names['unnamed' if row['part'] is None else row['part']]}"
        yield row["arm"], _prefixed(name, figures)


def _tools(result: Tables) -> ByArm:
    names = _distinct(result.tools["tool"])
    for row in result.tools.iter_rows(named=True):
        figures = {"Uses": why.uses(row), "Tokens": why.tokens_added(row), "Cost": why.dollars_added(row)}
        yield row["arm"], _prefixed(f"Tool{names[row['tool']]}", figures)


def _endings(result: Tables) -> ByArm:
    for row in result.endings.drop_nulls("ending").iter_rows(named=True):
        figures = {"Runs": cells.number(row["runs"]), "Tokens": cells.tokens(row).bare, "Cost": cells.dollars(row)}
        yield row["arm"], _prefixed(_letters(row["ending"]), figures)
    for row in result.outcomes.drop_nulls("resolved").iter_rows(named=True):
        yield row["arm"], {f"TokensPer{'Win' if row['resolved'] else 'Loss'}": each(row, "tokens_per_run", row["runs"])}
    for (arm,), runs in result.dominant_runs.group_by("arm", maintain_order=True):
        is_estimate = why.is_share_estimated(result.arms.filter(arm=arm).row(0, named=True), runs["metric"][0])
        share = cells.figure(runs["share_so_far"][-1], PERCENT, "≈" if is_estimate else "")
        yield str(arm), {"DominantRuns": cells.number(runs.height), "DominantShare": share}


def _budgets(result: Tables) -> ByArm:
    """The budgets that the study names are numbered from the least, for each metric."""
    named = result.budgets.filter("named", denominator="raw").with_columns(
        turn=pl.col("budget").rank("dense").over("metric")
    )
    tests = result.budget_comparisons.filter("against_baseline", denominator="raw")
    p_values = {
        (arm, metric, budget): p for arm, metric, budget, p in tests["arm", "metric", "budget", "p_value"].rows()
    }
    for row in named.iter_rows(named=True):
        metric, p = METRICS[row["metric"]], p_values.get((row["arm"], row["metric"], row["budget"]))
        figures = {"": cells.amount(row["budget"], metric.unit), "Rate": budgets.rate_within(row), "P": _p(p)}
        yield row["arm"], _prefixed(f"{metric.macro}Budget{_letters(str(row['turn']))}", figures)
    for row in result.crossings.filter("against_baseline", denominator="raw").iter_rows(named=True):
        metric = METRICS[row["metric"]]
        sign: Sign = "≈" if row["estimated"] else ""
        lead = cells.figure(row["arm_lead"], lambda lead: f"{100 * lead:.1f}", sign)
        last = cells.amount(row["last_crossing"], metric.unit, sign) if row["crossings"] != 0 else Cell("none")
        yield row["arm"], _prefixed(f"{metric.macro}Budget", {"Lead": lead, "Crossing": last})


def _strategies(result: Tables) -> ByArm:
    names = _distinct(result.arms["arm"])
    is_simple = (pl.col("tries") > 1) ^ pl.col("then").is_not_null()
    for row in result.strategies.filter(is_simple, denominator="raw").iter_rows(named=True):
        name = f"Tries{_letters(str(row['tries']))}" if row["then"] is None else f"Then{names[row['then']]}"
        spend = {
            end: budgets.plan_spend(result, row, metric) for end, metric in (("Tokens", "tokens"), ("Cost", "cost_usd"))
        }
        yield row["arm"], _prefixed(name, {"Rate": cells.figure(row["rate"], PERCENT), **spend})


def _comparison(row: Row) -> Figures:
    over = row["denominator"].capitalize()
    figures = {
        f"{name}{over}": cells.number(row[column])
        for name, column in (("Pairs", "n"), ("Wins", "wins"), ("Losses", "losses"))
    }
    figures |= {f"P{over}": _p(row["p_value"]), f"PHolm{over}": _p(row["p_holm"])}
    return figures | _with_interval(f"Diff{over}", row, "diff", cells.difference_form(row))


def _p(value: float | None) -> Cell:
    return Cell("undefined") if value is None else cells.p_value(value)


def _with_interval(name: str, row: Row, column: str, form: cells.Form) -> Figures:
    ends = {"": column, "Low": f"{column}_low", "High": f"{column}_high"}
    return {name + end: cells.figure(row[column], form) for end, column in ends.items()}


def _prefixed(name: str, figures: Figures) -> Figures:
    return {name + end: cell for end, cell in figures.items()}


def _distinct(names: Iterable[str]) -> dict[str, str]:
    """Each name in letters, numbered where two would be the same."""
    found: dict[str, str] = {}
    for name in sorted(set(names)):
        found[name] = next(stem for stem in _stems(name) if stem not in found.values())
    return found


def _stems(name: str) -> Iterator[str]:
    """A macro's name has only letters, so names such as a-1 and a_1 need telling apart."""
    wanted = _letters(name) or "Arm"
    yield wanted
    yield from (f"{wanted}No{_letters(str(number))}" for number in count(2))


def _definitions(stem: str, figures: Figures) -> list[str]:
    def text(cell: Cell) -> str:
        if cell.state == "text":
            return latex.escape(cell.text)
        return re.sub(r"(?<=\d),(?=\d)", "{,}", latex.figure(cell))  # in mathematics, a bare comma gains a space

    return [rf"\newcommand{{\{stem}{name}}}{{{text(cell)}}}" for name, cell in figures.items()]


def _letters(name: str) -> str:
    words = re.findall(r"[A-Za-z]+|[0-9]", unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode())
    return "".join(DIGITS[int(word)] if word.isdigit() else word[0].upper() + word[1:] for word in words)
