"""What one arm spent against another, and what can still be said when part of the spend is unknown."""

from typing import Any

import numpy as np
import polars as pl

from fullcount import reasons
from fullcount.compare import methods
from fullcount.compare.cases import first_case
from fullcount.compare.layout import Pairing, Sample, table
from fullcount.compare.segments import ROUNDING, Flags, Floats, divide, known_if
from fullcount_schemas.metrics import METRICS

RATIO_COVERS_FROM = 500  # instances; see benchmarks/coverage.py
WALL_SOURCES = ("stated", "harness", "timestamps")


class Spend:
    """One metric per attempt in each cell: its figure if complete, and the least and the most that it can be."""

    def __init__(self, sample: Sample, metric: str) -> None:
        self.exact = sample.per_attempt(metric)
        self.known = sample.per_attempt(f"{metric}_known")
        self.upper = sample.per_attempt(f"{metric}_upper")
        self.incomplete_runs = sample.cells.sum(np.isnan(sample[metric]))


def ratios(pairing: Pairing, metric: str, instances: pl.Series) -> pl.DataFrame:
    shared, n, unit = pairing.shared, pairing.n, METRICS[metric].unit
    spend = Spend(pairing.sample, metric)
    arm, baseline = spend.exact[pairing.arm], spend.exact[pairing.baseline]
    arm_known, baseline_known = pairing.sides(spend.known)
    arm_incomplete, baseline_incomplete = pairing.sides(spend.incomplete_runs)
    incomplete = arm_incomplete + baseline_incomplete > 0
    comparable = ~(pairing["mixed_bases"] & (unit == "tokens"))

    in_both = ~np.isnan(arm + baseline)
    complete_ratio = known_if(comparable, divide(*(shared.sum(np.where(in_both, side, 0)) for side in (arm, baseline))))
    ratio = known_if(~incomplete, complete_ratio)
    unknown = [
        *pairing.empty,
        (~comparable, reasons.MIXED_BASES),
        (incomplete & (arm_known + baseline_known == 0), reasons.NOT_RECORDED),
        (incomplete, reasons.INCOMPLETE),
        (shared.sum(baseline) == 0, reasons.ZERO_BASELINE),
    ]

    # The delta method on the log scale, from each instance's share of either side's total.
    arm_share, baseline_share = (divide(side, shared.sum(side)[shared.owner]) for side in (arm, baseline))
    sd = known_if(comparable, shared.sd((arm_share - baseline_share) * n[shared.owner]))
    low, high = ratio * np.exp(methods.t_interval(np.zeros(len(n)), sd, n))
    with np.errstate(divide="ignore", invalid="ignore"):  # an instance that is all of a side moves it without limit
        shift = np.log1p(-np.minimum(arm_share, 1)) - np.log1p(-np.minimum(baseline_share, 1))
    mover = pl.Series(known_if(sd > 0, shared.argmax(np.abs(shift).round(12))), nan_to_null=True).cast(pl.Int64)
    factor = pl.Series(known_if(shift < np.inf, np.exp(shift))).gather(mover).to_numpy()

    tested = comparable & ~incomplete & (n > 0)
    more, less = (known_if(tested, count) for count in pairing.signs(metric))
    p = methods.sign_test(more, less)
    holm = methods.holm(np.where(more + less == 0, 1.0, p), pairing.family)

    return table(
        pairing.labels.with_columns(
            metric=pl.lit(metric),
            basis=pl.when(unit == "tokens").then("basis"),
            unlogged=pl.when(unit != "s").then("unlogged"),
        ),
        ratio=ratio,
        low=low,
        high=high,
        reason=first_case(*unknown),
        interval_reason=first_case(
            *unknown,
            (shared.sum(arm) == 0, reasons.ZERO_ARM),
            (n == 1, reasons.ONE_INSTANCE),
            (sd == 0, reasons.NO_SPREAD),
        ),
        short_coverage=~np.isnan(low) & (n < RATIO_COVERS_FROM),
        arm_known=arm_known,
        baseline_known=baseline_known,
        arm_incomplete_runs=arm_incomplete,
        baseline_incomplete_runs=baseline_incomplete,
        complete_n=shared.sum(in_both),
        complete_ratio=complete_ratio,
        less=less,
        more=more,
        p_value=p,
        mid_p=methods.mid_p(more, less),
        p_holm=known_if(more + less > 0, holm.p),
        family=holm.size,
        influential_instance=instances.gather(pl.Series(pairing.sample.cell_instance[pairing.arm]).gather(mover)),
        ratio_without=ratio * factor,
        **_bounds(pairing, spend, comparable, incomplete),
        **_caveats(pairing, unit),
    )


def _bounds(pairing: Pairing, spend: Spend, comparable: Flags, incomplete: Flags) -> dict[str, Any]:
    """What holds whatever the missing parts are, within the user's caps."""
    arm, baseline = (known_if(comparable, side) for side in pairing.sides(spend.known))
    arm_upper, baseline_upper = pairing.sides(spend.upper)
    # A whole figure may rest on an estimated price, and so be above what is known for certain.
    arm_best, baseline_best = (
        np.where(incomplete, known, known_if(comparable, whole))
        for known, whole in zip((arm, baseline), pairing.sides(spend.exact), strict=True)
    )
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
        "bound_high": known_if(incomplete, divide(arm_upper, baseline)),
        "cheaper": first_case((differ & arm_is_cheaper, "arm"), (differ, "baseline")),
        "cheaper_is_certain": known_if(differ, certain),
        "break_even": gap * known_if(differ & np.isfinite(fewest), fewest),
    }


def _caveats(pairing: Pairing, unit: str) -> dict[str, Any]:
    def flagged(flag: str, applies: bool) -> Flags:
        return pairing.runs_with(flag) > 0 if applies else np.zeros(len(pairing.n), bool)

    clocks = np.sum([flagged(f"wall_{source}", unit == "s") for source in WALL_SOURCES], axis=0)
    return {
        "may_hold_cache": flagged("may_hold_cache", (unit == "tokens")),
        "estimated": flagged("estimated", unit == "usd"),
        "mixed_wall_sources": clocks > 1,
    }
