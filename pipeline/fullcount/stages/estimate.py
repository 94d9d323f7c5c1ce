"""Put an estimate beside each gap whose run gives something to go on. It never enters a count or a bound."""

from collections.abc import Mapping

import polars as pl

from fullcount.stages.counts import known, nanodollars, on_basis
from fullcount.stages.price import price
from fullcount.study import Prices


def with_estimates(gaps: pl.DataFrame, stated: pl.DataFrame, terms: Mapping[str, Prices]) -> pl.DataFrame:
    """`gaps` with `estimate_method`, and what each is estimated to add in tokens and dollars."""
    estimates = price(stated, terms).select(
        "estimate_method",
        of_row="row",
        estimate_tokens=on_basis(known, pl.col("basis")),
        estimate_nanodollars=nanodollars("cost_estimate_usd"),
    )
    return gaps.join(estimates, on="of_row", how="left", maintain_order="left").with_columns(
        estimate_tokens=pl.when("in_basis").then("estimate_tokens").otherwise(0),
        estimate_nanodollars=pl.when("in_cost").then("estimate_nanodollars").otherwise(0),
    )
