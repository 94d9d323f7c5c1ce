"""What one arm spent against another, and what can still be said when part of the spend is unknown."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from fullcount.common import reasons
from fullcount.compare import methods
from fullcount.compare.cases import first_case
from fullcount.compare.layout import Pairing, table
from fullcount.compare.measures import FIGURES, WALL_SOURCES
from fullcount.compare.segments import ROUNDING, Flags, Floats, Segments, divide, known_if, or_zero
from fullcount.compare.spend import Spend
from fullcount_schemas.metrics import METRICS, Metric

RATIO_COVERS_FROM = 30  # instances; on real costs, the interval covers too seldom below this
ESTIMATE_MARGIN = 0.25  # how far off we allow an estimated part to be; a tokenizer was seen to be 21% low


class RatioOfTotals:
    """For each pair, over the shared instances that have a figure on both sides.

    With `per`, each side's total is first divided by its total of that, as in tokens per call.
    """

    def __init__(self, pairing: Pairing, by_cell: Floats, per: Floats | None = None) -> None:
        factors = [(by_cell, 1)] if per is None else [(by_cell, 1), (per, -1)]
        self.kept = ~np.isnan(sum(values[pairing.arm] + values[pairing.baseline] for values, _ in factors))
        self.instances = instances = Segments.of(pairing.shared.owner[self.kept], len(pairing.n))
        self.cells = pairing.arm[self.kept], pairing.baseline[self.kept]
        self.totals = [instances.sum(by_cell[side]) for side in self.cells]
        arm, baseline = self.totals
        if per is not None:
            arm, baseline = (divide(*map(instances.sum, (by_cell[side], per[side]))) for side in self.cells)
        self.ratio = divide(arm, baseline)

        def shares(values: Floats, side: Any) -> Floats:
            return np.minimum(divide(values[side], instances.spread(instances.sum(values[side]))), 1)

        with np.errstate(divide="ignore", invalid="ignore"):  # an instance that is all of a side moves it without limit
            self.shift: Floats = np.sum(
                [  # of the ratio's logarithm, were each instance left out
                    power * (np.log1p(-shares(values, self.cells[0])) - np.log1p(-shares(values, self.cells[1])))
                    for values, power in factors
                ],
                axis=0,
            )
            weights = (shares(by_cell, self.cells[0]) + shares(by_cell, self.cells[1])) / 2
            self.margin = methods.jackknife_margin(self.shift, weights, instances)

    def interval(self, allowance: Floats | float = 0.0) -> Floats:
        """Its two ends. `allowance` is a further, independent margin on the log scale."""
        margin = np.minimum(np.hypot(self.margin, allowance), 200)
        return np.asarray(self.ratio * np.exp([-margin, margin]))


def every_ratio(pairing: Pairing, instances: pl.Series) -> Iterator[pl.DataFrame]:
    """A part that is all of its whole in every run, as the driver is with no workers, has the whole's ratios."""
    found: dict[str, pl.DataFrame] = {}
    for name, metric in METRICS.items():
        whole, column = metric.part_of or name, pairing.sample.column
        is_alike = whole in found and not metric.per and METRICS[whole].unit == metric.unit
        if is_alike and all(column(f"{name}{part}").equals(column(f"{whole}{part}")) for part in FIGURES):
            found[name] = found[whole].with_columns(metric=pl.lit(name))
        else:
            found[name] = ratios(pairing, metric, instances)
        yield found[name]


def ratios(pairing: Pairing, metric: Metric, instances: pl.Series) -> pl.DataFrame:
    n = pairing.n
    spend = Spend(pairing.sample, metric.spent)
    per = Spend(pairing.sample, metric.per) if metric.per else None
    comparable = ~(pairing["mixed_bases"] & (metric.unit == "tokens"))
    by_run = pairing.sample[metric.name]
    arm_incomplete, baseline_incomplete = pairing.sides(pairing.sample.cells.sum(np.isnan(by_run)))
    incomplete = arm_incomplete + baseline_incomplete > 0
    arm_known, baseline_known = pairing.sides(spend.known)

    complete = RatioOfTotals(pairing, spend.exact, per.exact if per else None)
    ratio = known_if(comparable & ~incomplete, complete.ratio)
    low, high = known_if(comparable & ~incomplete, complete.interval())
    unknown = [
        *pairing.empty,
        (~comparable, reasons.MIXED_BASES),
        (incomplete & (arm_known + baseline_known == 0), reasons.NOT_RECORDED),
        (incomplete, reasons.INCOMPLETE),
        (np.isnan(ratio), reasons.ZERO_BASELINE),
    ]
    is_lopsided = complete.instances.any(~np.isfinite(complete.shift))
    moves: Flags = (ratio > 0) & (n > 1) & (is_lopsided | ~np.isnan(low))
    mover = known_if(moves, complete.instances.argmax(np.abs(complete.shift).round(12)))
    mover_at = pl.Series(mover, nan_to_null=True).cast(pl.Int64)
    factor = pl.Series(known_if(complete.shift < np.inf, np.exp(complete.shift))).gather(mover_at).to_numpy()

    tested = comparable & ~incomplete & (n > 0)
    more, less = known_if(tested, np.array(pairing.signs(by_run)) if tested.any() else np.zeros((2, len(n))))
    p = methods.sign_test(more, less)
    holm = methods.holm(np.where(more + less == 0, 1.0, p), pairing.family)

    # Totals bound nothing that is divided by another total.
    bounds = _bounds(pairing, spend, comparable & (per is None), incomplete)
    estimated = RatioOfTotals(pairing, spend.estimate, per.estimate if per else None) if incomplete.any() else complete
    return table(
        pairing.labels.with_columns(
            metric=pl.lit(metric.name),
            basis=pl.when(metric.unit == "tokens").then("basis"),
            unlogged=pl.when(metric.unit != "s").then("unlogged"),
        ),
        ratio=ratio,
        low=low,
        high=high,
        reason=first_case(*unknown),
        interval_reason=first_case(
            *unknown,
            (ratio == 0, reasons.ZERO_ARM),
            (n == 1, reasons.ONE_INSTANCE),
            (is_lopsided, reasons.ONE_INSTANCE_HOLDS_ALL),
            (np.isnan(low), reasons.NO_SPREAD),
        ),
        short_coverage=comparable & ~np.isnan(estimated.margin) & (estimated.instances.size < RATIO_COVERS_FROM),
        arm_known=arm_known,
        baseline_known=baseline_known,
        arm_incomplete_runs=arm_incomplete,
        baseline_incomplete_runs=baseline_incomplete,
        complete_n=complete.instances.size,
        complete_ratio=known_if(comparable, complete.ratio),
        less=less,
        more=more,
        p_value=p,
        mid_p=methods.mid_p(more, less),
        p_holm=known_if(more + less > 0, holm.p),
        family=holm.size,
        influential_instance=instances.gather(
            pl.Series(pairing.sample.cell_instance[complete.cells[0]]).gather(mover_at)
        ),
        ratio_without=ratio * factor,
        **bounds,
        **_estimate(pairing, spend, estimated, comparable),
        **_left_out(pairing, spend, per, known_if(comparable, estimated.ratio)),
        **_caveats(pairing, metric),
    )


def _estimate(pairing: Pairing, spend: Spend, estimated: RatioOfTotals, comparable: Flags) -> dict[str, Any]:
    instances = estimated.instances
    guessed = [instances.sum(spend.guessed[side]) for side in estimated.cells]
    shares = [or_zero(divide(part, total)) for part, total in zip(guessed, estimated.totals, strict=True)]
    ratio = known_if(comparable, estimated.ratio)
    low, high = known_if(comparable, estimated.interval(ESTIMATE_MARGIN * np.hypot(*shares)))
    return {
        "estimate": ratio,
        "estimate_low": low,
        "estimate_high": high,
        "estimate_n": instances.size,
        "estimated_share": known_if(
            ~np.isnan(ratio), np.minimum(divide(np.add(*guessed), np.add(*estimated.totals)), 1)
        ),
    }


def _left_out(pairing: Pairing, spend: Spend, per: Spend | None, estimate: Floats) -> dict[str, Any]:
    """The runs that have no estimate: how many, how they fared, and what they must hold to make the ratio 1."""
    sample, cells = pairing.sample, pairing.sample.cells
    kept = spend.has_estimate & (per is None or per.has_estimate)
    left_out = cells.sum(~kept)
    count = pairing.total(left_out)

    def mean_outcome(among: Flags) -> Floats:
        if not count.any():
            return np.full(len(count), np.nan)
        outcomes = pairing.total(cells.sum(sample.outcome, among))
        return known_if(count > 0, divide(outcomes, pairing.total(cells.sum(among))))

    def needed(own: Any, other: Any) -> Floats:
        """The mean of `own`'s left-out runs at which the two totals meet, the other's being like its kept ones."""
        if not count.any():
            return np.full(len(count), np.nan)
        met = ~np.isnan(spend.estimate[other])
        held = or_zero(spend.estimate[own]) * spend.kept_runs[own] / cells.size[own]
        shortfall = pairing.shared.sum(spend.estimate[other] - held, met)
        return divide(shortfall, pairing.shared.sum(left_out[own] / cells.size[own], met))

    of_arm, of_baseline = needed(pairing.arm, pairing.baseline), needed(pairing.baseline, pairing.arm)
    # The cheaper side's runs would have to be dear. Only if it has none left out do the dearer's matter.
    by_arm = np.where(estimate < 1, ~np.isnan(of_arm), np.isnan(of_baseline))
    break_even = np.where(by_arm, of_arm, of_baseline)
    has_side = ~np.isnan(break_even) & ~np.isnan(estimate) & (per is None)
    return {
        "estimate_left_out": count,
        "left_out_outcome": mean_outcome(~kept),
        "kept_outcome": mean_outcome(kept),
        "left_out_break_even": known_if(has_side & (break_even >= 0), break_even),
        "left_out_side": first_case((has_side & by_arm, "arm"), (has_side, "baseline")),
    }


def _bounds(pairing: Pairing, spend: Spend, comparable: Flags, incomplete: Flags) -> dict[str, Any]:
    """What holds whatever the missing parts are, within the user's caps."""
    arm, baseline = (known_if(comparable, side) for side in pairing.sides(spend.known))
    arm_upper, baseline_upper = pairing.sides(spend.upper)
    # A whole figure may rest on an estimated price, and so be above what is known for certain.
    arm_best, baseline_best = known_if(comparable, np.where(incomplete, (arm, baseline), pairing.sides(spend.exact)))
    gap = np.abs(arm_best - baseline_best)
    differ, arm_is_cheaper = gap > ROUNDING * np.maximum(arm_best, baseline_best), arm_best < baseline_best
    certain = np.where(arm_is_cheaper, arm_upper < baseline, baseline_upper < arm)

    # A token in one of m attempts adds 1/m to the total, so the gap closes soonest where the attempts are fewest.
    attempts = np.where(spend.incomplete_runs > 0, pairing.sample.cells.size, np.inf)
    fewest: Floats = np.where(
        arm_is_cheaper, *(pairing.shared.min(attempts[side]) for side in (pairing.arm, pairing.baseline))
    )
    return {
        "bound_low": known_if(incomplete & (arm > 0), divide(arm, baseline_upper)),
        "bound_high": known_if(incomplete & comparable, divide(arm_upper, baseline)),
        "cheaper": first_case((differ & arm_is_cheaper, "arm"), (differ, "baseline")),
        "cheaper_is_certain": known_if(differ, certain),
        "break_even": gap * known_if(differ & np.isfinite(fewest), fewest),
    }


def _caveats(pairing: Pairing, metric: Metric) -> dict[str, Any]:
    def flagged(flag: str, unit: str) -> Flags:
        return pairing.runs_with(flag) > 0 if metric.unit == unit else np.zeros(len(pairing.n), bool)

    clocks = np.sum([flagged(f"wall_{source}", "s") for source in WALL_SOURCES], axis=0)
    return {
        "may_hold_cache": flagged("may_hold_cache", "tokens"),
        "mixed_counts": flagged("unverified", "tokens") & flagged("verified", "tokens"),
        "estimated": flagged("estimated", "usd"),
        "mixed_wall_sources": clocks > 1,
    }
