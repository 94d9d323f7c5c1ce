"""A run that the provider refused to serve at all is not the agent's loss."""

import polars as pl

REASON = "the provider refused the run"
never_served = pl.col("ending").eq_missing("provider_error") & (
    pl.coalesce("tokens_estimate", "tokens_known") + pl.col("cost_known_usd") == 0
)


def without_refused(runs: pl.DataFrame, exclusions: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Such a run loses its grade, like one whose grading failed, unless the user re-judged it."""
    refused = never_served & pl.col("valid") & pl.col("resolved").ne_missing(True) & pl.col("rejudged").is_null()
    listed = pl.concat([exclusions, runs.filter(refused).with_columns(reason=pl.lit(REASON))[exclusions.columns]])
    return {
        "runs": runs.with_columns(
            pl.when(~refused).then(pl.col("resolved", "score")), valid=pl.col("valid") & ~refused
        ),
        "exclusions": listed.sort("study", "instance", "arm", "attempt"),
    }
