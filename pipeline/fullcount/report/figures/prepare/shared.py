"""What several figures read from the tables."""

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.report.figures.charts import Amount, Interval
from fullcount.stages.rollup.refused import never_served
from fullcount.summary import cells
from fullcount.summary.cells import Row
from fullcount.summary.names import short_names
from fullcount.summary.pairs import fair_denominator, refused_runs, spend_denominator
from fullcount.summary.ranking import Ranking
from fullcount_schemas.metrics import METRICS

MOST_ARMS = 24
RUNS = {"raw": "all its runs (raw)", "valid": "its valid runs"}


def is_rated(result: Tables) -> bool:
    """Whether quality is a resolve rate, and not a mean score."""
    return result.rates["rate"].count() > 0 and "score" not in result.comparisons["measure"]


def shown_arms(result: Tables, most: int = MOST_ARMS) -> tuple[list[Row], str]:
    """The baseline, then the best of the others that fit, and a sentence on the rest.

    Each row of `arms` gains its `rank` and a `label`; and over the fair denominator, its `quality`, `quality_low`,
    `quality_high` and `n`.
    """
    measure = "rate" if is_rated(result) else "score"
    quality = {f"quality{end}": f"{measure}{end}" for end in ("", "_low", "_high")}
    order = Ranking(result).order
    rates = result.rates.filter(denominator=fair_denominator(result)).select("arm", "n", **quality)
    arms = (
        result.arms.join(rates, on="arm", how="left", validate="m:1")
        .with_columns(
            rank=pl.col("arm").replace_strict(order, range(len(order))),
            label=pl.col("arm").replace_strict(short_names(order)),
        )
        .sort(pl.col("arm") != result.studies["baseline"][0], "rank")
        .to_dicts()
    )
    rest = f" Of {len(arms):,} arms, the baseline and the {most - 1} others that rank highest are shown."
    return arms[:most], rest if len(arms) > most else ""


def headline_ratios(result: Tables, metric: str) -> dict[str, Row]:
    rows = result.ratios.filter(
        "against_baseline", pl.col("n") > 0, denominator=spend_denominator(result), metric=metric
    )
    return {row["arm"]: row for row in rows.iter_rows(named=True)}


def without_refusals(result: Tables) -> str:
    """For the caption of a figure that follows `spend_denominator`."""
    if not (count := refused_runs(result).total()):
        return ""
    effect = "so arms are compared over valid runs" if spend_denominator(result) == "valid" else "which count as zero"
    return f" The provider refused {cells.plural(count, 'run')}, {effect}."


def interval(row: Row, low: str, high: str) -> Interval:
    return None if row[low] is None else (row[low], row[high])


def amount(value: float | None, estimate: float | None, known: float | None = None) -> Amount | None:
    """The best of the three that there is."""
    if value is not None:
        return Amount(value, "figure")
    if estimate is not None:
        return Amount(estimate, "estimate")
    return Amount(known, "bound") if known else None


def per_run(result: Tables, name: str) -> tuple[dict[str, Amount], str]:
    """The mean spend of each arm that has one, and sentences on the runs that it leaves out."""
    metric = METRICS[name]
    value = pl.when(pl.col("price_status") == "priced").then(metric.value) if metric.unit == "usd" else metric.value
    means = (
        result.scan("runs")
        .filter(~pl.col("superseded"), ~never_served)
        .group_by("arm")
        .agg(
            value=pl.when(~value.has_nulls()).then(value.mean()),
            estimate=metric.estimate.mean(),
            known=metric.known.mean(),
            lacking=metric.estimate.null_count(),
            runs=pl.len(),
        )
        .collect()
    )
    amounts, left_out = {}, 0
    for arm, mean, estimate, known, lacking, runs in means.iter_rows():
        # The bound says more where few runs have an estimate, or theirs is below it.
        if lacking and (not estimate or estimate < known or (known and 2 * lacking > runs)):
            estimate = None
        else:
            left_out += lacking
        if found := amount(mean, estimate, known):
            amounts[arm] = found
    notes = f" Estimates leave out {cells.plural(left_out, 'run')} with none." * bool(left_out)
    refused = refused_runs(result).total()
    return amounts, notes + f" Spend leaves out {cells.plural(refused, 'run')} that the provider refused." * bool(
        refused
    )


def best_known_metric(result: Tables) -> str:
    """Dollars if they are known for as many arms as tokens are. Wall time if there is nothing else."""

    def coverage(name: str) -> tuple[int, int]:
        amounts = per_run(result, name)[0].values()
        return sum(found.state != "bound" for found in amounts), len(amounts)

    covered = {name: coverage(name) for name in ("cost_usd", "tokens")}
    best = max(covered, key=covered.__getitem__)
    return best if any(covered[best]) else "wall_s"


def leading_metric(result: Tables) -> str:
    """The one that the opening ranks by."""
    metric = Ranking(result).metric
    return metric if per_run(result, metric)[0] else best_known_metric(result)


def axis_title(result: Tables, name: str, rest: str = "") -> str:
    """Such as "Tokens per run (total basis)"."""
    basis = f" ({result.studies['basis'][0]} basis)" if METRICS[name].unit == "tokens" else ""
    return f"{METRICS[name].words.capitalize()}{rest}{basis}"
