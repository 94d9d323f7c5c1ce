"""Success against budget. A run counts if it resolved and spent at most the budget; no run is filtered out."""

import json
from functools import cached_property

import numpy as np
import polars as pl

from fullcount.common import reasons
from fullcount.compare import methods
from fullcount.compare.cases import first_case
from fullcount.compare.layout import Layout, Pairing, Sample, table
from fullcount.compare.outcomes import comparisons
from fullcount.compare.segments import ROUNDING, Floats, Ints, Segments, divide, known_if
from fullcount.stages.joins import LOOK_UP
from fullcount_schemas.metrics import WHOLES

STEPS = np.array([1, 1.5, 2, 3, 5, 7])  # our grid has these budgets in each power of ten
MOST_STEPS = 24


def budget_grid(layout: Layout) -> pl.DataFrame:
    """The budgets of each study and metric: round ones from its cheapest win to its dearest run, and its user's."""
    runs, resolved = layout.runs, pl.col("passed") == 1
    scopes = layout.arms.unique("scope_id", maintain_order=True)
    scope = layout.arms["scope_id"].gather(runs["arm_id"])
    rungs = pl.Series([float(f"{step}e{power}") for power in range(-9, 16) for step in STEPS])
    parts = []
    for metric in WHOLES:
        spent = pl.coalesce(f"{metric}_estimate", f"{metric}_known")
        spans = (
            runs.select(spent=spent, won=pl.when(resolved).then(spent), scope_id=scope)
            .filter(pl.col("spent") > 0)
            .group_by("scope_id")
            .agg(least=pl.col("won").min(), most=pl.col("spent").max())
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
        self.rows = Segments(self.arm, sample.labels.height)

    @cached_property
    def run_arm(self) -> Ints:
        return self.sample["arm_id"].astype(np.int64)

    def first_row(self, spent: Floats) -> Ints:
        """For each run, the row of its arm's least budget that holds it; past the last row if none does."""
        budgets = self.points["budget"].to_numpy() * (1 + ROUNDING)
        levels = np.unique(budgets)
        keys = self.arm * (len(levels) + 1) + np.searchsorted(levels, budgets)
        row = np.searchsorted(keys, self.run_arm * (len(levels) + 1) + np.searchsorted(levels, spent))
        return np.where(np.append(self.arm, -1)[row] == self.run_arm, row, len(keys))

    def within(self, row: Ints, values: Floats) -> Floats:
        """For each row, the sum of `values` over the runs that its budget holds."""
        sums = np.bincount(row, values, len(self.arm) + 1)[:-1].astype(float)
        position = self.rows.position()
        for step in range(1, int(position.max(initial=0)) + 1):  # not one cumsum, which would mix studies' rounding
            at = np.flatnonzero(position == step)
            sums[at] += sums[at - 1]
        return sums


def budgets(sample: Sample, grid: pl.DataFrame) -> list[pl.DataFrame]:
    return [_curve(Curve(sample, grid.filter(metric=metric)), metric) for metric in WHOLES]


def _curve(curve: Curve, metric: str) -> pl.DataFrame:
    sample, cells = curve.sample, curve.sample.cells
    n, attempts = sample.arms.size[curve.arm], cells.size[cells.owner]
    runs = sample.arms.sum(cells.size)[curve.arm]
    passed = np.nan_to_num(sample["passed"])
    spent, estimates = sample[metric], sample[f"{metric}_estimate"]
    is_complete = ~np.isnan(spent)

    def share(row: Ints, counted: Floats) -> Floats:
        return np.clip(divide(curve.within(row, counted / attempts), n).round(12), 0, 1)

    # A resolved run whose floor passes the budget is a known loss, and one whose cap is within it a known win.
    may_fit = curve.first_row(np.where(is_complete, spent, sample[f"{metric}_known"]))
    must_fit = best = may_fit
    if not is_complete.all():
        must_fit = curve.first_row(np.where(is_complete, spent, sample[f"{metric}_upper"]))
        best = np.where(np.isnan(estimates), must_fit, curve.first_row(estimates))
    at_most, at_least, estimate = share(may_fit, passed), share(must_fit, passed), share(best, passed)
    in_doubt = curve.within(may_fit, passed) - curve.within(must_fit, passed)
    lacking = passed * np.isnan(estimates)
    estimate = known_if(curve.within(may_fit, lacking) == curve.within(must_fit, lacking), estimate)

    # A cell's j-th win, of m attempts, raises the square of its mean by (2j - 1) / m².
    order = np.argsort(
        cells.owner * (len(curve.arm) + 2) + np.where(passed > 0, best, len(curve.arm) + 1), kind="stable"
    )
    squares = curve.within(best[order], passed[order] * (2 * cells.position() + 1) / attempts**2)
    low, high = methods.rate_interval(estimate, squares, n, runs)

    budget = curve.points["budget"].to_numpy()
    spend = curve.within(may_fit, np.nan_to_num(spent) / attempts) + budget * (n - curve.within(may_fit, 1 / attempts))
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
        limit = limits.to_numpy()[sample["arm_id"]] * (1 + ROUNDING)
        fits = np.fmin(sample[metric], sample[f"{metric}_upper"]) <= limit
        exceeds = np.fmax(sample[metric], sample[f"{metric}_known"]) > limit
        within = np.where(
            fits, sample["passed"], np.where(exceeds | (sample["passed"] == 0), sample["passed"] * 0, np.nan)
        )
        column = f"within_{metric}"
        sample.add(column, within)
        tests = comparisons(pairing, column, reasons.DEPENDS_ON_MISSING)
        parts.append(tests.with_columns(metric=pl.lit(metric), budget=limits.gather(tests["arm_id"])))
    return [part.filter("is_rate", pl.col("budget").is_not_null()) for part in parts]


def crossings(pairing: Pairing) -> list[pl.DataFrame]:
    return [_crossings(pairing, metric).filter("is_rate", pl.col("n") > 0) for metric in WHOLES]


def _crossings(pairing: Pairing, metric: str) -> pl.DataFrame:
    """Where each of a pair's curves is above the other, exactly and over the instances that they share."""
    sample, cells = pairing.sample, pairing.sample.cells
    sides = np.r_[pairing.arm, pairing.baseline]
    attempts = Segments.of_sizes(cells.size[sides])
    run = cells.start[sides][attempts.owner] + attempts.position()
    won = sample["passed"][run] == 1
    run, side = run[won], attempts.owner[won]
    pair, spent = np.tile(pairing.shared.owner, 2)[side], sample[f"{metric}_estimate"][run]
    # Whole numbers, so that a tie is exactly one.
    step = np.where(side < len(pairing.arm), 1, -1) * np.round(2**40 / cells.size[sides][side]).astype(np.int64)
    lead = pl.col("step").cum_sum().over("pair")
    ahead = pl.col("lead").sign()
    found = (
        pl.LazyFrame(
            {
                "pair": pair,
                "spent": pl.Series(spent, nan_to_null=True),
                "step": step,
                "guessed": np.isnan(sample[metric][run]),
            }
        )
        .with_columns(pl.col("guessed").any().over("pair"), lacking=pl.col("spent").has_nulls().over("pair"))
        .sort("pair", "spent")
        .with_columns(
            lead=(lead / 2**40).round(6),
            until=pl.when(pl.col("pair") == pl.col("pair").shift(-1)).then(pl.col("spent").shift(-1)),
        )
        .filter(pl.col("until").ne_missing(pl.col("spent")) | pl.col("lacking"))
        .with_columns(lead=pl.when(~pl.col("lacking") & (pl.col("lead") != 0)).then("lead"))
        .group_by("pair")
        .agg(
            pl.col("guessed", "lacking").first(),
            crossings=(ahead.drop_nulls().diff() != 0).sum(),
            last_crossing=pl.col("spent").filter(ahead != ahead.forward_fill().shift()).last(),
            **{
                f"{name}_{figure}": expression
                for name, sign in (("arm", 1), ("baseline", -1))
                for figure, expression in (
                    ("leads_from", pl.col("spent").filter(ahead == sign).first()),
                    ("leads_until", pl.col("until").filter(ahead == sign).last()),
                    ("lead", (sign * pl.col("lead")).max().clip(0).fill_null(0)),
                    (
                        "lead_at",
                        pl.col("spent")
                        .filter(ahead == sign, pl.col("lead") == sign * (sign * pl.col("lead")).max())
                        .first(),
                    ),
                )
            },
        )
        .collect(engine="in-memory")
    )
    unknown = first_case(
        (~pairing["graded"] | ~pairing["baseline_graded"], reasons.UNGRADED_ARM),
        (pairing["mixed_bases"] & (metric == "tokens"), reasons.MIXED_BASES),
    )
    rows = pairing.labels.with_columns(pair=pl.int_range(pl.len()), metric=pl.lit(metric), reason=unknown)
    rows = rows.join(found, on="pair", **LOOK_UP).with_columns(
        pl.col("crossings").fill_null(0),
        pl.col("arm_lead", "baseline_lead").fill_null(0) / pl.col("n"),
        estimated=pl.col("guessed").fill_null(False),
        reason=pl.coalesce("reason", pl.when("lacking").then(pl.lit(reasons.DEPENDS_ON_MISSING))),
    )
    return rows.with_columns(pl.when(pl.col("reason").is_null()).then(pl.col(found.columns[3:])))
