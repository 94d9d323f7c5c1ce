"""Bring the tables that an earlier release stored up to today's format. Their figures stay as they were."""

from collections.abc import Mapping

import polars as pl

TABLES_OF_VERSION_1 = (
    "studies calls agents ledger runs run_roles roles arms comparisons score_comparisons ratios rates repeats slices"
    " frontier exclusions problems instances inputs"
)

# What stands in for a column that version 1 lacked, where that is not null.
FROM_VERSION_1 = {
    "tokens_estimate": pl.col("tokens"),
    "cost_estimate_usd": pl.col("cost_usd"),
    "wall_known_s": pl.col("wall_s").fill_null(0),
    "unplaced": pl.when(pl.col("error").is_null()).then(0),
}


def from_version_1(tables: Mapping[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    from fullcount_schemas import TABLES  # Pandera is slow to load, and today's format needs none of it

    return {
        name: model.padded(tables[name], **FROM_VERSION_1) if name in tables else pl.DataFrame(schema=model.dtypes())
        for name, model in TABLES.items()
    }
