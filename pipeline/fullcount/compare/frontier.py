"""The arms that no other beats on both cost and quality."""

import numpy as np
import polars as pl

from fullcount.common import reasons
from fullcount.compare.cases import first_case
from fullcount.compare.layout import Sample, table
from fullcount.compare.segments import Floats
from fullcount.compare.spend import Spend
from fullcount.stages.joins import LOOK_UP

COSTS = ("tokens", "cost_usd")


def frontier(samples: list[Sample]) -> pl.DataFrame:
    """An arm's place is known only if it holds whatever the missing spend is, its own and its rivals'."""
    contest = ["study", "denominator", "metric"]
    points = (
        pl.concat(frame for sample in samples for frame in _points(sample))
        .lazy()
        .filter(pl.len().over(contest) > 1)
        .with_columns(pl.col("quality", "spend", "spend_estimate", "spend_known", "spend_upper").round_sig_figs(12))
        .with_columns(pl.col("spend_upper").fill_null(np.inf))
        .with_row_index("point")
    )
    rivals = points.select(
        *contest, pl.col("arm", "quality", "spend_known", "spend_upper", "spend_estimate").name.prefix("rival_")
    )

    def beaten(their_spend: str, own_spend: str) -> pl.Expr:
        saving, gain = pl.col(own_spend) - pl.col(their_spend), pl.col("rival_quality") - pl.col("quality")
        return (saving >= 0) & (gain >= 0) & ((saving > 0) | (gain > 0))

    threats = (
        points.select("point", *contest, "arm", "quality", "spend_known", "spend_upper")
        .join(rivals, on=contest, validate="m:m")
        .filter(pl.col("arm") != pl.col("rival_arm"), beaten("rival_spend_known", "spend_upper"))
        .sort("rival_spend_upper", -pl.col("rival_quality"), "rival_arm")
        .with_columns(beaten_by=pl.when(beaten("rival_spend_upper", "spend_known")).then("rival_arm"))
        .group_by("point")
        .agg(pl.col("beaten_by").first(ignore_nulls=True), threatened=pl.lit(True))
    )
    # Among the arms that have an estimate. The others have no place, and take none away.
    by_estimate = (
        points.select("point", *contest, "quality", "spend_estimate")
        .join(rivals, on=contest, validate="m:m")
        .group_by("point")
        .agg(on_frontier_estimate=~beaten("rival_spend_estimate", "spend_estimate").any())
    )
    has_estimate = pl.col("spend_estimate").is_not_null() & pl.col("quality").is_not_null()
    in_doubt = pl.col("threatened") & pl.col("beaten_by").is_null()
    return (
        points.join(threats, on="point", **LOOK_UP)
        .with_columns(reason=pl.coalesce("reason", pl.when(in_doubt).then(pl.lit(reasons.DEPENDS_ON_MISSING))))
        .with_columns(on_frontier=pl.when(pl.col("reason").is_null()).then(pl.col("beaten_by").is_null()))
        .join(by_estimate, on="point", **LOOK_UP)
        .with_columns(on_frontier_estimate=pl.when(has_estimate).then("on_frontier_estimate"))
        .collect(engine="in-memory")
    )


def _points(sample: Sample) -> list[pl.DataFrame]:
    """Each arm's quality and costs over the instances common to all arms of its study that have any."""
    arms, labels = sample.arms, sample.labels
    is_common, common = sample.common

    def mean(by_cell: Floats) -> Floats:
        return common.mean(by_cell[is_common])

    quality = mean(sample.per_attempt("outcome"))
    frames = []
    for metric in COSTS:
        spend = Spend(sample, metric)
        mixed = labels["mixed_bases"].to_numpy() & (metric == "tokens")
        frames.append(
            table(
                labels.with_columns(metric=pl.lit(metric)),
                n=common.size,
                quality=quality,
                spend=np.where(mixed, np.nan, mean(spend.exact)),
                spend_known=np.where(mixed, np.nan, mean(spend.known)),
                spend_estimate=np.where(mixed, np.nan, mean(spend.estimate)),
                spend_upper=mean(spend.upper),
                reason=first_case(
                    (~labels["graded"].to_numpy(), reasons.NO_GRADES),
                    (arms.size == 0, reasons.ALL_EXCLUDED),
                    (common.size == 0, reasons.NOTHING_COMMON),
                    (mixed, reasons.MIXED_BASES),
                ),
            )
        )
    return frames
