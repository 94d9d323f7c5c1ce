"""Bring the tables that an earlier release stored up to today's format. Their figures stay as they were."""

from collections.abc import Mapping

import polars as pl

from fullcount_schemas import TABLES

# What stands in for a column that version 1 lacked, where that is not null.
FROM_VERSION_1 = {
    "tokens_estimate": pl.col("tokens"),
    "cost_estimate_usd": pl.col("cost_usd"),
    "wall_known_s": pl.col("wall_s").fill_null(0),
    "unplaced": pl.when(pl.col("error").is_null()).then(0),
}


def from_version_1(tables: Mapping[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    return {
        name: table.select(
            (pl.col(column) if column in table.columns else FROM_VERSION_1.get(column, pl.lit(None)))
            .cast(dtype)
            .alias(column)
            for column, dtype in TABLES[name].dtypes().items()
        )
        for name, table in tables.items()
    }
