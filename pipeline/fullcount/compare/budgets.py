"""Success against budget. A run counts if it resolved and spent at most the budget; no run is filtered out."""

import json

import numpy as np
import polars as pl

from fullcount.common import reasons
from fullcount.compare import methods
from fullcount.compare.layout import Layout, Pairing, Sample, table
from fullcount.compare.outcomes import comparisons
from fullcount.compare.segments import ROUNDING, Floats, Ints, Segments, divide, known_if, or_zero
from fullcount.stages.joins import LOOK_UP
from fullcount_schemas.metrics import WHOLES

STEPS = np.array([1, 1.5, 2, 3, 5, 7])  # our grid has these budgets in each power of ten
MOST_STEPS = 24


def budget_grid(layout: Layout) -> pl.DataFrame:
    """The budgets of each study and metric: round ones from its cheapest win to its dearest run, and its user's."""
    sample = layout.samples[0]
    scopes = layout.arms.unique("scope_id", maintain_order=True)
    runs = Segments.of(sample.arm_id, layout.arms.height)
    rungs = pl.Series([float(f"{step}e{power}") for power in range(-9, 16) for step in STEPS])
    parts = []
    for metric in WHOLES:
        estimates = sample[f"{metric}_estimate"]
        spent = np.where(np.isnan(estimates), sample[f"{metric}_known"], estimates)
        least = runs.min(np.where((spent > 0) & (sample.passed == 1), spent, np.inf))
        spans = (
            table(layout.arms, least=known_if(least < np.inf, least), most=runs.max(or_zero(spent)))
            .group_by("scope_id")
            .agg(pl.col("least").min(), pl.col("most").max())
            .drop_nulls()
        )
        first, last = (pl.lit(rungs.search_sorted(spans[end], "left")).cast(pl.Int64) for end in ("least", "most"))
        steps = spans.select(
            "scope_id", step=pl.int_ranges(pl.max_horizontal(first - 1, last - MOST_STEPS, 0), last + 1)
        )
        budget = pl.lit(rungs).gather(pl.col("step").clip(0, len(rungs) - 1))
        parts.append(
            steps.explode("step").drop_nulls().select("scope_id", metric=pl.lit(metric), budget=budget, named=False)
        )
    named = [
        (scope_id, metric, float(budget), True)
        for scope_id, text in scopes.select("scope_id", "budgets").drop_nulls().iter_rows()
        for metric, budgets in json.loads(text).items()
        for budget in budgets
    ]
    parts.append(pl.DataFrame(named, schema=parts[0].schema, orient="row"))
    return pl.concat(parts).group_by("scope_id", "metric", "budget").agg(pl.col("named").any()).sort(pl.all())


class Curve:
    """Each arm's row for each budget of one metric, and sums over its runs that fit within each."""

    def __init__(self, sample: Sample, grid: pl.DataFrame) -> None:
        self.sample = sample
        arms = sample.labels.filter("has_verdicts").select("arm_id", "scope_id")
        self.points = arms.join(grid, on="scope_id", validate="m:m").sort("arm_id", "budget")
        self.arm: Ints = self.points["arm_id"].to_numpy().astype(np.int64)
        self.rows = Segments.of(self.arm, sample.labels.height)

    def first_row(self, spent: Floats) -> Ints:
        """For each run, the row of its arm's least budget that holds it; past the last row if none does."""
        budgets = self.points["budget"].to_numpy() * (1 + ROUNDING)
        levels = np.unique(budgets)
        keys = self.arm * (len(levels) + 1) + np.searchsorted(levels, budgets)
        row = np.searchsorted(keys, self.sample.arm_id * (len(levels) + 1) + np.searchsorted(levels, spent))
        return np.where(np.append(self.arm, -1)[row] == self.sample.arm_id, row, len(keys))

    def within(self, row: Ints, values: Floats) -> Floats:
        """For each row, the sum of `values` over the runs that its budget holds."""
        sums = np.bincount(row, values, len(self.arm) + 1)[:-1].astype(float)
        position = self.rows.counting_from(0)
        for step in range(1, int(position.max(initial=0)) + 1):  # not one cumsum, which would mix studies' rounding
            at = np.flatnonzero(position == step)
            sums[at] += sums[at - 1]
        return sums


def budgets(sample: Sample, grid: pl.DataFrame) -> list[pl.DataFrame]:
    curves = {metric: Curve(sample, grid.filter(metric=metric)) for metric in WHOLES}
    return [_curve(curve, metric) for metric, curve in curves.items() if curve.points.height]


def _curve(curve: Curve, metric: str) -> pl.DataFrame:
    sample, cells = curve.sample, curve.sample.cells
    n, attempts = sample.arms.size[curve.arm], cells.spread(cells.size)
    runs = sample.arms.sum(cells.size)[curve.arm]
    passed = or_zero(sample.passed)
    spent, estimates = sample[metric], sample[f"{metric}_estimate"]
    is_complete = ~np.isnan(spent)

    def share(row: Ints) -> Floats:
        return np.clip(divide(curve.within(row, passed / attempts), n).round(12), 0, 1)

    # A resolved run whose floor passes the budget is a known loss, and one whose cap is within it a known win.
    may_fit = curve.first_row(np.where(is_complete, spent, sample[f"{metric}_known"]))
    must_fit = best = may_fit
    if not is_complete.all():
        must_fit = curve.first_row(np.where(is_complete, spent, sample[f"{metric}_upper"]))
        best = np.where(np.isnan(estimates), must_fit, curve.first_row(estimates))
    at_most, at_least, estimate = share(may_fit), share(must_fit), share(best)
    in_doubt = curve.within(may_fit, passed) - curve.within(must_fit, passed)
    lacking = passed * np.isnan(estimates)
    estimate = known_if(curve.within(may_fit, lacking) == curve.within(must_fit, lacking), estimate)

    # A cell's j-th win, of m attempts, raises the square of its mean by (2j - 1) / m².
    won = passed > 0
    wins = Segments(cells.sum(won).astype(np.int64))
    offset = wins.owner * (len(curve.arm) + 1)
    squares = curve.within(np.sort(offset + best[won]) - offset, (2 * wins.counting_from(1) - 1) / attempts[won] ** 2)
    low, high = methods.rate_interval(estimate, squares, n, runs)

    budget = curve.points["budget"].to_numpy()
    spend = curve.within(may_fit, or_zero(spent) / attempts) + budget * (n - curve.within(may_fit, 1 / attempts))
    return table(
        sample.labels[curve.arm].hstack(curve.points.select("metric", "budget", "named")),
        n=n,
        rate=known_if(in_doubt == 0, at_least),
        rate_estimate=estimate,
        rate_low=low,
        rate_high=high,
        rate_at_least=at_least,
        rate_at_most=at_most,
        runs_in_doubt=in_doubt,
        spend=known_if(curve.within(may_fit, ~is_complete * 1.0) == 0, divide(np.maximum(spend, 0), n)),
    ).filter(pl.col("n") > 0)


def budget_comparisons(pairing: Pairing, grid: pl.DataFrame) -> list[pl.DataFrame]:
    """The paired test at each budget that a user named. It is withheld where missing spend could change a run."""
    sample, parts = pairing.sample, []
    named = grid.filter("named").with_columns(turn=pl.int_range(pl.len()).over("scope_id", "metric"))
    for (metric, _), chosen in named.group_by("metric", "turn", maintain_order=True):
        limits = sample.labels.select("scope_id").join(chosen, on="scope_id", **LOOK_UP)["budget"]
        limit = limits.to_numpy()[sample.arm_id] * (1 + ROUNDING)
        fits = np.fmin(sample[metric], sample[f"{metric}_upper"]) <= limit
        exceeds = np.fmax(sample[metric], sample[f"{metric}_known"]) > limit
        within = np.where(fits, sample.passed, np.where(exceeds | (sample.passed == 0), sample.passed * 0, np.nan))
        tests = comparisons(pairing, within, if_unknown=reasons.DEPENDS_ON_MISSING)
        parts.append(tests.with_columns(metric=pl.lit(metric), budget=limits.gather(tests["arm_id"])))
    return [part.filter("is_rate", pl.col("budget").is_not_null()) for part in parts]
