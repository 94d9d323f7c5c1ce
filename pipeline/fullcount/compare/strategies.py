"""Simple uses of the same spend: retry an arm until it passes, then perhaps hand over to another.

Both assume that failure can be checked, perfectly and for nothing. They are averaged over the orders of the attempts.
"""

import numpy as np
import polars as pl

from fullcount.compare import methods
from fullcount.compare.layout import Sample, table
from fullcount.compare.segments import Floats, Ints, Segments, known_if
from fullcount.stages.joins import LOOK_UP

MOST_TRIES = 10
EVERY_PAIR_UP_TO = 8  # arms; with more, a hand-over is to or from the baseline
COSTS = {"tokens": "tokens_estimate", "cost_usd": "cost_estimate_usd"}


def strategies(sample: Sample) -> pl.DataFrame:
    """Over the instances common to all arms, as the frontier is."""
    cells, (is_common, common) = sample.cells, sample.common
    first, then = _plans(sample.labels.filter("has_verdicts", common.size > 0))
    instances = Segments(common.size[first])
    own, other = (
        np.flatnonzero(is_common)[instances.counting_from(common.start[arm])]
        for arm in (first, np.where(then < 0, first, then))
    )
    hands_over = instances.spread(then >= 0)

    failed = sample.passed != 1
    failures = cells.sum(failed)
    columns = {
        name: column
        for metric, estimate in COSTS.items()
        for name, column in ((metric, metric), (estimate, f"{metric}_estimate"))
    }
    on_all, on_failures = {}, {}
    for name, column in columns.items():
        by_run = sample[column]
        on_all[name], on_failures[name] = cells.sum(by_run), cells.sum(by_run * failed)
    their_attempts = cells.size[other]
    their_rate = 1 - failures[other] / their_attempts
    their_spend = {name: on_all[name][other] / their_attempts for name in columns}
    runs = instances.sum(cells.size[own] + hands_over * (their_attempts - 1))
    spent = {name: np.zeros(len(cells.size)) for name in columns}
    unsolved = np.ones(len(cells.size))  # the chance that every try so far has failed
    most_attempts = instances.max(cells.size[own])
    parts = []
    for done in range(int(min(most_attempts.max(initial=1), MOST_TRIES))):
        left = cells.size - done
        tries_again = unsolved * (left > 0) / np.maximum(left, 1)
        for name in columns:  # of the attempts that are left, `done` failures are gone
            spent[name] += tries_again * (on_all[name] - on_failures[name] * done / np.maximum(failures, 1))
        unsolved = np.where(left > 0, tries_again * np.maximum(failures - done, 0), unsolved)

        handed = np.where(hands_over, unsolved[own], 0)
        solved = 1 - unsolved[own] + handed * their_rate
        rate = np.clip(instances.mean(solved).round(12), 0, 1)
        low, high = methods.rate_interval(rate, instances.sum(solved**2), instances.size, runs)

        def mean_spend(name: str, handed: Floats = handed) -> Floats:
            theirs = np.where(handed > 0, handed * their_spend[name], 0)
            comparable = ~sample.labels["mixed_bases"].to_numpy()[first] | name.startswith("cost")
            return known_if(comparable, instances.mean(spent[name][own] + theirs))

        rows = table(
            sample.labels[first].with_columns(tries=done + 1),
            then=sample.labels["arm"].gather(pl.Series(then).replace(-1, None)),
            n=instances.size,
            rate=rate,
            rate_low=low,
            rate_high=high,
            short_instances=instances.sum(cells.size[own] <= done),
            **{name: mean_spend(name) for name in columns},
        )
        parts.append(rows.filter(most_attempts > done))
    return _with_rivals(pl.concat(parts))


def _plans(arms: pl.DataFrame) -> tuple[Ints, Ints]:
    """Each arm alone (`then` is -1), and each hand-over."""
    arms = arms.select(
        "scope_id",
        arm_id=pl.col("arm_id").cast(pl.Int64),
        to_all=pl.col("all_pairs")
        | (pl.col("arm") == pl.col("baseline"))
        | (pl.len().over("scope_id") <= EVERY_PAIR_UP_TO),
    )
    pairs = arms.join(arms, on="scope_id", suffix="_then", validate="m:m").filter(
        pl.col("arm_id") != pl.col("arm_id_then"), pl.col("to_all") | pl.col("to_all_then")
    )
    plans = pl.concat([arms.select("arm_id", arm_id_then=pl.lit(-1, pl.Int64)), pairs.select("arm_id", "arm_id_then")])
    return plans["arm_id"].to_numpy(), plans["arm_id_then"].to_numpy()


def _with_rivals(plans: pl.DataFrame) -> pl.DataFrame:
    """For each cost, the best arm that the plan does as well as for less, and that does better than the plan's own."""
    plans = plans.with_row_index("plan")
    is_plain = (pl.col("tries") == 1) & pl.col("then").is_null()
    plain = plans.filter(is_plain).select("scope_id", "arm", "rate", *COSTS.values())
    contests = (
        plans.filter(~is_plain)
        .select("plan", *plain.columns)
        .join(plain.select("scope_id", "arm", alone="rate"), on=["scope_id", "arm"], **LOOK_UP)
        .join(plain, on="scope_id", suffix="_rival", validate="m:m")
        .filter(pl.col("rate") >= pl.col("rate_rival"), pl.col("rate_rival") > pl.col("alone"))
        .sort("rate_rival", "arm_rival", descending=[True, False])
    )
    rivals = contests.group_by("plan").agg(
        pl.col("arm_rival")
        .filter(pl.col(cost) < pl.col(f"{cost}_rival"))
        .first()
        .alias(f"matches_on_{metric.removesuffix('_usd')}")
        for metric, cost in COSTS.items()
    )
    return plans.join(rivals, on="plan", **LOOK_UP)
