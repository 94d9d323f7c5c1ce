"""What each run is measured by: its outcome as a number, and its spend with the bounds on it."""

import polars as pl

from fullcount.compare.ratios import WALL_SOURCES
from fullcount.stages.joins import MATCH
from fullcount_schemas.metrics import METRICS

resolved, score = pl.col("resolved"), pl.col("score")


def arm_facts(runs: pl.LazyFrame, studies: pl.DataFrame) -> pl.DataFrame:
    """For each study and arm: how it is graded, what its counts mean, and the study's options."""
    by_arm = runs.group_by("study", "arm").agg(
        has_verdicts=resolved.is_not_null().any(),
        has_scores=score.is_not_null().any(),
        needs_scores=(pl.col("valid") & resolved.is_null()).any(),
        scores_add=(score != resolved.cast(pl.Float64)).any(),
        has_repeats=pl.col("instance").n_unique() < pl.len(),
        bottom=score.min(),
        top=score.max(),
        basis=pl.col("basis").min(),
        last_basis=pl.col("basis").max(),
        unlogged=pl.col("unlogged").drop_nulls().unique(),
    )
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
        by_arm.with_columns(
            pl.col("needs_scores", "scores_add", "has_repeats").any().over("study"),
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
        .collect(engine="in-memory")
    )


def measured(runs: pl.LazyFrame, arms: pl.DataFrame) -> pl.DataFrame:
    """The runs with `passed`, `points` and, whichever is the study's measure, `outcome`.

    A run with no grade earns nothing, unless its whole arm has none: that arm's outcomes are unknown.
    """
    passed = pl.when("has_verdicts").then(resolved.fill_null(False).cast(pl.Float64))
    points = pl.when(pl.col("has_scores") | (pl.col("graded") & (pl.col("measure") == "score"))).then(
        pl.coalesce(score, pl.when(resolved).then("top").otherwise("bottom"))
    )
    spend = {
        f"{name}{part}": figure.cast(pl.Float64)
        for name, metric in METRICS.items()
        for part, figure in (
            ("", metric.value),
            ("_known", metric.known),
            ("_upper", metric.upper),
            ("_estimate", metric.estimate),
        )
    }
    facts = arms.lazy().select(
        "study", "arm", "has_verdicts", "has_scores", "graded", "is_rate", "measure", "bottom", "top"
    )
    return (
        runs.join(facts, on=["study", "arm"], **MATCH)
        .select(
            *(
                "study",
                "arm",
                "instance",
                "attempt",
                "try_number",
                "valid",
                "may_hold_cache",
                "run_number",
                "unverified",
            ),
            verified=~pl.col("unverified") & (pl.col("tokens_known") > 0),
            passed=passed,
            points=points,
            outcome=pl.when("is_rate").then(passed).otherwise(points),
            ungraded=resolved.is_null() & score.is_null(),
            estimated=pl.col("price_status") == "estimated",
            **{f"wall_{source}": pl.col("wall_source").eq_missing(source) for source in WALL_SOURCES},
            **spend,
        )
        .collect(engine="in-memory")
    )
