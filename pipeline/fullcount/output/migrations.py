"""Bring the tables that an earlier release stored up to today's format. Their figures stay as they were."""

from collections.abc import Mapping

import polars as pl

from fullcount.stages.joins import LOOK_UP

TABLES_OF_VERSION_1 = (
    "studies calls agents ledger runs run_roles roles arms comparisons score_comparisons ratios rates repeats slices"
    " frontier exclusions problems instances inputs"
)

# What stands in for a column that version 1 lacked, where that is not null. An exact figure is its own estimate.
SAME_AS = {
    "tokens_estimate": "tokens",
    "cost_estimate_usd": "cost_usd",
    "driver_tokens_estimate": "driver_tokens",
    "agent_tokens_estimate": "agent_tokens",
    "agent_cost_estimate_usd": "agent_cost_usd",
    "tokens_estimate_partial": "tokens",
    "tokens_estimate_valid": "tokens_valid",
    "tokens_per_resolved_estimate": "tokens_per_resolved",
    "cost_per_resolved_estimate_usd": "cost_per_resolved_usd",
    "runs_without_estimate": "runs_incomplete",
    "spend_estimate": "spend",
    "on_frontier_estimate": "on_frontier",
    "estimate": "ratio",
    "estimate_low": "low",
    "estimate_high": "high",
    "estimate_n": "complete_n",
    **{f"{name}_ratio_estimate": f"{name}_ratio" for name in ("tokens", "cost", "wall")},
}
FROM_VERSION_1 = {
    **{new: pl.col(old) for new, old in SAME_AS.items()},
    **dict.fromkeys(("unverified", "calls_complete", "mixed_counts"), pl.lit(False)),
    "cache_runs": pl.lit(0),
    "estimate_left_out": pl.col("arm_incomplete_runs") + pl.col("baseline_incomplete_runs"),
    "estimated_share": pl.col("ratio") * 0,
    "wall_known_s": pl.col("wall_s").fill_null(0),
    "unplaced": pl.when(pl.col("error").is_null()).then(0),
}


def from_version_1(tables: Mapping[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    """The tables that version 1 lacked are empty. `Result.compare` makes those that follow from the runs."""
    from fullcount_schemas import TABLES  # Pandera is slow to load, and today's format needs none of it

    arm = ["study", "arm"]
    incomplete = tables["runs"].filter(~pl.col("superseded")).group_by(arm).agg(pl.col("tokens").null_count())
    arms = tables["arms"].join(incomplete.rename({"tokens": "runs_incomplete"}), on=arm, **LOOK_UP)
    widened = {
        **tables,
        "runs": _without_judges(tables["runs"], tables["run_roles"], ["study", "run_id"]),
        "arms": _without_judges(arms, tables["roles"], arm),
    }
    return {
        name: model.padded(widened[name], **FROM_VERSION_1) if name in tables else pl.DataFrame(schema=model.dtypes())
        for name, model in TABLES.items()
    }


def _without_judges(wholes: pl.DataFrame, by_role: pl.DataFrame, key: list[str]) -> pl.DataFrame:
    names = ("tokens", "tokens_known", "cost_usd", "cost_known_usd")
    judges = by_role.filter(role="judge").select(*key, pl.col(names).name.prefix("judge_"), judged=True)
    return wholes.join(judges, on=key, **LOOK_UP).with_columns(
        (pl.col(name) - pl.when("judged").then(f"judge_{name}").otherwise(0)).round(9).alias(f"agent_{name}")
        for name in names
    )
