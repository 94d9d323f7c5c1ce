"""Each arm's runs by how they ended and by outcome, its tools, and the runs that dominate its spend."""

import polars as pl

from fullcount.stages.counts import dollars, nanodollars, stated_total, total_or_null
from fullcount.stages.joins import MATCH
from fullcount.stages.rollup.sums import ARM, add_up

DOMINANT_SHARE, DOMINANT_MULTIPLE = 0.1, 5  # of its arm's tokens, and of the arm's median run


def breakdowns(runs: pl.DataFrame, run_tools: pl.DataFrame) -> dict[str, pl.DataFrame]:
    runs = runs.filter(~pl.col("superseded"))
    return {
        "endings": _by(runs, "ending"),
        "outcomes": _by(runs, "resolved"),
        "tools": _tools(runs, run_tools),
        "dominant_runs": _dominant(runs),
    }


def _by(runs: pl.DataFrame, column: str) -> pl.DataFrame:
    """For the studies whose runs state it."""
    stating = runs.filter(pl.col("study").is_in(runs.drop_nulls(column)["study"].unique().implode()))
    sums = add_up(stating, [*ARM, column], runs=pl.len(), resolved_runs=pl.col("resolved").sum())
    return sums.with_columns(
        tokens_per_run=pl.col("tokens") / pl.col("runs"),
        tokens_per_run_estimate=pl.col("tokens_estimate") / pl.col("runs"),
    ).sort(*ARM, column, nulls_last=True)


def _tools(runs: pl.DataFrame, run_tools: pl.DataFrame) -> pl.DataFrame:
    runs = runs.select(*ARM, "run_id", complete=pl.col("calls_complete").all().over(ARM))
    counted = pl.col("tokens_estimate").is_not_null()
    return (
        run_tools.join(runs, on=["study", "run_id"], **MATCH)
        .with_columns(nanodollars("cost_estimate_usd"))
        .group_by(*ARM, "tool")
        .agg(
            pl.col("uses").sum(),
            stated_total("tokens_estimate"),
            dollars(pl.when(counted.any()).then(total_or_null("cost_estimate_usd", counted))).alias(
                "cost_estimate_usd"
            ),
            pl.col("complete").first(),
            runs=pl.len(),
        )
        .sort(*ARM, -pl.col("uses"), "tool")
    )


def _dominant(runs: pl.DataFrame) -> pl.DataFrame:
    """By tokens, or by dollars in an arm that has none."""
    tokens = pl.coalesce("tokens_estimate", "tokens_known")
    cost = pl.coalesce(nanodollars("cost_estimate_usd"), nanodollars("cost_known_usd"))
    has_tokens, spent = (tokens > 0).any().over(ARM), pl.col("spent")
    return (
        runs.select(
            *(*ARM, "run_id", "instance", "tokens", "tokens_known", "tokens_estimate", "resolved", "ending"),
            metric=pl.when(has_tokens).then(pl.lit("tokens")).otherwise(pl.lit("cost_usd")),
            spent=pl.when(has_tokens).then(tokens).otherwise(cost),
        )
        .filter(spent > 0)
        .with_columns(share=spent / spent.sum().over(ARM))
        .filter(pl.col("share") >= DOMINANT_SHARE, spent >= DOMINANT_MULTIPLE * spent.median().over(ARM))
        .drop("spent")
        .sort(*ARM, -pl.col("share"), "run_id")
        .with_columns(share_so_far=pl.col("share").cum_sum().over(ARM).clip(0, 1))
    )
