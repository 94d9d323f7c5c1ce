"""Is one arm better, by how much, what could the study have shown, and how easily would the answer change?"""

from typing import Any

import numpy as np
import polars as pl

from fullcount.common import reasons
from fullcount.compare import methods
from fullcount.compare.cases import Case, first_case
from fullcount.compare.layout import Pairing, table
from fullcount.compare.segments import Flags, Floats, divide, known_if

# Below these counts a t interval covers too seldom; see benchmarks/coverage.py.
T_COVERS_FROM = 100  # instances
T_DIFFERING_FROM = 10  # instances on which the arms differ


def score_comparisons(pairing: Pairing) -> list[pl.DataFrame]:
    """For studies that have scores beside their verdicts."""
    if not (also_scored := pairing["is_rate"] & pairing["scores_add"]).any():
        return []
    return [comparisons(pairing, pairing.sample["points"], on_scores=True).filter(also_scored)]


def comparisons(
    pairing: Pairing, by_run: Floats, on_scores: bool = False, if_unknown: str = reasons.NO_SCORES
) -> pl.DataFrame:
    """Each pair on a figure of its runs. That is in its study's own measure, unless `on_scores`."""
    shared, n = pairing.shared, pairing.n
    is_rate = pairing["is_rate"] & (not on_scores)
    span = np.where(is_rate, 1.0, pairing["top"] - pairing["bottom"])
    by_cell = pairing.sample.cells.mean(by_run)
    differences = by_cell[pairing.arm] - by_cell[pairing.baseline]
    diff, sd = shared.mean(differences), shared.sd(differences, span)
    arm_total, baseline_total = pairing.sides(by_cell)
    compared = ~np.isnan(diff)
    impossible = [
        (~pairing["graded"] & ~pairing["baseline_graded"], reasons.NO_GRADES),
        (~pairing["graded"] | ~pairing["baseline_graded"], reasons.UNGRADED_ARM),
        *pairing.empty,
        (~compared, if_unknown),
    ]
    no_spread = [*impossible, (n == 1, reasons.ONE_INSTANCE)]

    wins, losses = (known_if(compared, count) for count in pairing.signs(by_run))
    discordant = wins + losses
    p = methods.sign_test(wins, losses)
    holm = methods.holm(np.where(discordant == 0, 1.0, p), pairing.family)

    # No grade, no verdict: it must hold without the runs that are losses only for want of a grade.
    graded_wins, graded_losses = wins, losses
    if (ungraded_runs := pairing.runs_with("ungraded")).any():
        graded_wins, graded_losses = pairing.signs(by_run, without=pairing.sample["ungraded"])
    holds = (methods.sign_test(graded_wins, graded_losses) <= holm.alpha) & (
        (graded_wins > graded_losses) == (wins > losses)
    )

    pass_or_fail = is_rate & ~pairing.repeated
    by_tango = methods.tango(wins, losses, known_if(compared & pass_or_fail & (n > 1), n))
    by_t = methods.t_interval(diff, known_if(~pass_or_fail, sd), n)
    most = np.where(span == 1, 1.0, np.inf)  # other scales have no known ends
    low, high = np.clip(np.where(pass_or_fail, by_tango, by_t), -most, most)
    has_interval = ~np.isnan(low)

    attempts, _, _ = pairing.matched
    labels = pairing.labels.with_columns(measure=pl.lit("score")) if on_scores else pairing.labels
    return table(
        labels,
        wins=wins,
        losses=losses,
        ties=n - discordant,
        discordant=discordant,
        p_value=p,
        mid_p=methods.mid_p(wins, losses),
        p_holm=known_if(discordant > 0, holm.p),
        family=holm.size,
        alpha=holm.alpha,
        verdict=_verdict(wins, losses, known_if(holds, p), holm.alpha),
        reason=first_case(*impossible, (discordant == 0, reasons.NO_DISCORDANT)),
        arm_mean=divide(arm_total, n),
        baseline_mean=divide(baseline_total, n),
        diff=diff,
        diff_low=low,
        diff_high=high,
        method=first_case((has_interval & pass_or_fail, "tango"), (has_interval, "paired_t")),
        interval_reason=first_case(*no_spread, (~has_interval, reasons.NO_SPREAD)),
        short_coverage=has_interval & ~pass_or_fail & ((n < T_COVERS_FROM) | (discordant < T_DIFFERING_FROM)),
        unpaired_runs=pairing.total(pairing.sample.cells.size) - 2 * shared.sum(attempts.size),
        ungraded_runs=ungraded_runs,
        smallest_p=known_if(discordant > 0, 0.5 ** (discordant - 1)),
        flips=methods.flips_to_change(wins, losses, n, holm.alpha),
        **_power(pairing, sd, holm.alpha, is_rate, no_spread),
        **_extremes(pairing, wins, losses, diff, span, holm.alpha),
    )


def _verdict(wins: Floats, losses: Floats, p: Floats, alpha: Floats) -> pl.Series:
    decided = p <= alpha
    return first_case((decided & (wins > losses), "better"), (decided, "worse"), (~np.isnan(wins), "undecided"))


def _power(pairing: Pairing, sd: Floats, alpha: Floats, is_rate: Flags, impossible: list[Case]) -> dict[str, Any]:
    n, detect = pairing.n, pairing["detect"]
    needed = np.ceil(1 - np.log2(alpha))
    beyond = is_rate & (detect > 1)
    # Pass-or-fail arms that differ by d disagree on at least d of the instances, however alike they looked here.
    variance = np.maximum(sd**2, np.where(is_rate & ~pairing.repeated, detect * (1 - detect), 0))
    instances = np.clip(np.ceil(methods.POWER_FACTOR**2 * variance / np.maximum(detect, 1e-100) ** 2), needed, 1e18)
    return {
        "discordant_needed": needed,
        "detectable": known_if((sd > 0) & (n >= needed), methods.POWER_FACTOR * divide(sd, np.sqrt(n))),
        "n_needed": known_if((sd > 0) & ~beyond, instances),
        "power_reason": first_case(
            *impossible, (sd == 0, reasons.NO_SPREAD), (beyond, reasons.BEYOND_A_RATE), (n < needed, reasons.TOO_FEW)
        ),
    }


def _extremes(
    pairing: Pairing, wins: Floats, losses: Floats, diff: Floats, span: Floats, alpha: Floats
) -> dict[str, Any]:
    """The result had every excluded instance gone wholly to the arm (best), or to the baseline (worst)."""
    n, excluded = pairing.n, known_if(pairing.excluded > 0, pairing.excluded)
    columns: dict[str, Any] = {}
    for case, to_arm in (("best", 1), ("worst", 0)):
        won, lost = wins + excluded * to_arm, losses + excluded * (1 - to_arm)
        p = columns[f"{case}_p"] = methods.sign_test(won, lost)
        columns[f"{case}_diff"] = (diff * n + (2 * to_arm - 1) * excluded * span) / (n + excluded)
        columns[f"{case}_verdict"] = _verdict(won, lost, p, alpha)
    return columns
