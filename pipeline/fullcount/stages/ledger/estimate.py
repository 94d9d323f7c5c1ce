"""Put an estimate beside each gap whose run gives something to go on. It never enters a count or a bound."""

from collections.abc import Mapping

import polars as pl

from fullcount.stages import frames
from fullcount.stages.counts import nanodollars
from fullcount.stages.joins import LOOK_UP
from fullcount.stages.ledger.price import price
from fullcount.study import Prices
from fullcount_schemas.base import Frame


def with_estimates(
    gaps: Frame[frames.Gaps], stated: Frame[frames.Estimates], terms: Mapping[str, Prices]
) -> Frame[frames.EstimatedGaps]:
    """`gaps` with `estimate_method`, and what each is estimated to add in tokens and dollars."""
    priced = price(frames.DatedRows.stack(stated), terms)
    estimates = stated.select("of_row", "estimate_method").hstack(
        priced.select(estimate_tokens="tokens_known", estimate_nanodollars=nanodollars("cost_estimate_usd"))
    )
    return gaps.join(estimates, on="of_row", **LOOK_UP).with_columns(
        estimate_tokens=pl.when("in_basis").then("estimate_tokens").otherwise(0),
        estimate_nanodollars=pl.when("in_cost").then("estimate_nanodollars").otherwise(0),
    )
