"""Take a source's own dollars in place of list prices, in the studies that prefer them."""

from collections.abc import Mapping

import polars as pl

from fullcount.stages import frames
from fullcount.stages.counts import known
from fullcount.stages.joins import LOOK_UP
from fullcount.stages.ledger.price import BY_KIND
from fullcount.study import Prices
from fullcount_schemas.base import Frame

OWN, SHARED = "the source's own figure", "a share of the source's own total"


def without_billed(
    gaps: Frame[frames.Gaps], rows: Frame[frames.PricedRows], terms: Mapping[str, Prices]
) -> Frame[frames.Gaps]:
    """A row that takes its source's dollars is whole in dollars, whatever counts it lacks."""
    studies = [name for name, prices in terms.items() if prices.prefer == "reported"]
    if not studies:
        return gaps
    billed = rows.filter(pl.col("study").is_in(studies), price_source="reported")["session"].implode()
    return gaps.with_columns(
        in_cost=pl.col("in_cost") & ~(pl.col("has_bill") & pl.col("session").is_in(billed)).fill_null(False)
    )


def with_billed(
    rows: Frame[frames.PricedRows], totals: Frame[frames.RunTotals], terms: Mapping[str, Prices]
) -> Frame[frames.PricedRows]:
    """A session's total is shared among its rows by their list prices, or by their tokens if some have none."""
    studies = [name for name, prices in terms.items() if prices.prefer == "reported"]
    if not studies:
        return rows
    whole = totals.filter(pl.col("cost_reported_usd") > 0, pl.col("until").is_null(), pl.col("scope") == "session")
    bills = whole.group_by("session").agg(bill=pl.col("cost_reported_usd").sum())
    listed = pl.col("cost_estimate_usd")
    weight = pl.when((listed > 0).any() & ~listed.has_nulls()).then(listed).otherwise(known("total"))
    share = (pl.col("bill") * weight / weight.sum()).over("session").fill_nan(None)
    billed = pl.coalesce(share, pl.when(pl.col("cost_reported_usd") > 0).then("cost_reported_usd")).round(12)
    by_user = pl.col("price_source").eq_missing("user").any().over("session")
    rows = rows.join(bills, on="session", **LOOK_UP).with_columns(
        billed=pl.when(pl.col("study").is_in(studies), ~by_user).then(billed)
    )
    changes = {
        **dict.fromkeys(("cost_usd", "cost_known_usd", "cost_estimate_usd"), pl.col("billed")),
        **{kind: (pl.col(kind) * pl.col("billed") / listed).fill_nan(0).fill_null(0) for kind in BY_KIND},
        **dict.fromkeys(("has_rate", "estimated"), pl.lit(True)),
        "hour_premium_usd": pl.lit(0.0),
        "price_source": pl.lit("reported"),
        "price_status": pl.lit("estimated"),
        "price_note": pl.when(pl.col("bill").is_null()).then(pl.lit(OWN)).otherwise(pl.lit(SHARED)),
    }
    is_billed = pl.col("billed").is_not_null()
    changed = (pl.when(is_billed).then(value).otherwise(name).alias(name) for name, value in changes.items())
    return rows.with_columns(changed).drop("bill", "billed")
