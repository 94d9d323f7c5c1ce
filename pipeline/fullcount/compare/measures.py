"""What each arm and run is measured by: its outcome as a number, and its spend with the bounds on it."""

import polars as pl

from fullcount_schemas.metrics import METRICS

FIGURES = ("", "_known", "_upper", "_estimate")  # of each metric
WALL_SOURCES = ("stated", "harness", "timestamps")
resolved, score = pl.col("resolved"), pl.col("score")

# A run with no grade earns nothing, unless its whole arm has none: that arm's outcomes are unknown.
passed = pl.when("has_verdicts").then(resolved.fill_null(False).cast(pl.Float64))
points = pl.when(pl.col("has_scores") | (pl.col("graded") & ~pl.col("is_rate"))).then(
    pl.coalesce(score, pl.when(resolved).then("top").otherwise("bottom"))
)

# Each is over the columns of `runs` and of `arm_facts`.
MEASURES = {
    "passed": passed,
    "points": points,
    "outcome": pl.when("is_rate").then(passed).otherwise(points),
    "ungraded": resolved.is_null() & score.is_null(),
    "may_hold_cache": pl.col("may_hold_cache"),
    "unverified": pl.col("unverified"),
    "verified": ~pl.col("unverified") & (pl.col("tokens_known") > 0),
    "estimated": pl.col("price_status") == "estimated",
    **{f"wall_{source}": pl.col("wall_source").eq_missing(source) for source in WALL_SOURCES},
    **{
        f"{name}{part}": figure.cast(pl.Float64)
        for name, metric in METRICS.items()
        for part, figure in zip(FIGURES, (metric.value, metric.known, metric.upper, metric.estimate), strict=True)
    },
}


def arm_facts(runs: pl.LazyFrame, studies: pl.DataFrame) -> pl.DataFrame:
    """For each study and arm: how it is graded, what its counts mean, and the study's options."""
    by_arm = runs.group_by("study", "arm").agg(
        has_verdicts=resolved.is_not_null().any(),
        has_scores=score.is_not_null().any(),
        needs_scores=(pl.col("valid") & resolved.is_null()).any(),
        scores_add=(score != resolved.cast(pl.Float64)).any(),
        bottom=score.min(),
        top=score.max(),
        basis=pl.col("basis").min(),
        last_basis=pl.col("basis").max(),
    )
    unlogged = runs.select("study", "arm", "unlogged").unique().group_by("study", "arm").agg("unlogged")
    options = studies.lazy().select(
        "study",
        pl.col("baseline").cast(pl.String),
        pl.col("all_pairs").cast(pl.Boolean).fill_null(False),
        pl.col("detect").cast(pl.Float64),
        budgets=pl.col("budgets") if "budgets" in studies.columns else pl.lit(None, pl.String),
    )
    names = pl.col("unlogged").list.join("; ").str.split("; ").list.filter(pl.element() != "")
    # Verdicts are the measure unless that would turn a run which has only a score into a loss.
    is_rate = pl.col("has_verdicts").any().over("study") & ~pl.col("needs_scores")
    return (
        by_arm.join(unlogged, on=["study", "arm"], validate="1:1")
        .with_columns(
            pl.col("needs_scores", "scores_add").any().over("study"),
            # A run with only a score is no loss, so its arm has no resolve rate.
            has_verdicts=pl.col("has_verdicts") & ~pl.col("needs_scores"),
            graded=pl.col("has_verdicts") | pl.col("has_scores"),
            bottom=pl.min_horizontal(pl.col("bottom").min().over("study"), 0.0),
            top=pl.max_horizontal(pl.col("top").max().over("study"), 1.0),
            mixed_bases=pl.col("basis").min().over("study") != pl.col("last_basis").max().over("study"),
            unlogged=names,
        )
        .with_columns(
            is_rate=is_rate,
            measure=pl.when(is_rate)
            .then(pl.lit("resolved"))
            .when(pl.col("graded").any().over("study"))
            .then(pl.lit("score")),
            basis=pl.when(~pl.col("mixed_bases")).then("basis"),
        )
        .join(options, on="study", validate="m:1")
        .collect()
    )
