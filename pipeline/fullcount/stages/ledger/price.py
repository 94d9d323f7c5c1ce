"""Price each ledger row by its own model, mode, date and prompt size, before any sum."""

import datetime
from collections.abc import Mapping

import polars as pl

from fullcount.stages import frames
from fullcount.stages.counts import (
    BASES,
    FRESH,
    OUTPUT,
    READ,
    WRITTEN,
    all_it_can_give,
    has_counts,
    known,
    known_part,
    on_basis,
    unsplit_basis,
)
from fullcount.stages.joins import LOOK_UP
from fullcount.stages.ledger.price_list import Tariff, Tier, find_tariff, varies_within_a_day
from fullcount.study import Prices
from fullcount_schemas.base import Frame

MODEL = ["terms", "provider", "model"]
BY_KIND = ("input_usd", "cache_write_usd", "cache_read_usd", "output_usd")
RATE_NAMES = Tier._fields[1:]


def price(rows: Frame[frames.DatedRows], terms: Mapping[str, Prices]) -> Frame[frames.PricedRows]:
    """`terms` is by study.

    `cost_estimate_usd` is the best figure for the counts that the row has, and `cost_known_usd` the least they cost.
    """
    tiers = _tiers_by_row(rows, terms)
    rate = {name: pl.lit(tiers[name]) for name in RATE_NAMES}
    hour = pl.col("cache_write_1h_tokens").fill_null(0).clip(upper_bound=known_part(WRITTEN))
    reasoning = pl.col("reasoning_tokens").fill_null(0).clip(upper_bound=known_part(OUTPUT))
    unsplit_input = pl.when(unsplit_basis.is_in(["processed", "uncached"])).then("unsplit_tokens").fill_null(0)
    is_call = pl.col("kind") == "call"
    amounts = {
        "input": known_part(FRESH) + unsplit_input,
        "cache_write": known_part(WRITTEN) - hour,
        "cache_write_1h": hour,
        "cache_read": known_part(READ),
        "output": known_part(OUTPUT) - reasoning,
        "reasoning": reasoning,
        "web_search": pl.col("web_searches"),
    }
    cost = {name: amount * rate[name] for name, amount in amounts.items()}
    by_rate = pl.sum_horizontal(*cost.values(), rate["request"] * has_counts)
    lacks_rate = pl.coalesce(
        pl.when((amount > 0) & rate[name].is_null()).then(pl.lit(f"no {name} rate")) for name, amount in amounts.items()
    )

    def differs(name: str, other: str) -> pl.Expr:
        return (rate[name] != rate[other]).fill_null(False)

    unknown_split = (pl.col("may_hold_cache") & pl.col(READ).is_null()) | (unsplit_basis == "processed")
    guess = pl.lit(tiers["guess"])
    doubt = (
        pl.when(guess.is_not_null())
        .then(guess)
        .when(~is_call & (pl.col("largest_prompt") > pl.lit(tiers["first_threshold"])))
        .then(pl.lit("an aggregate cannot be tiered, and a long-context tier could apply"))
        .when(pl.col("mixed_modes") | (~is_call & (rate["request"] > 0)))
        .then(pl.lit("an aggregate hides how its calls were billed"))
        .when(
            (pl.col(WRITTEN) > 0) & pl.col("cache_write_1h_tokens").is_null() & differs("cache_write_1h", "cache_write")
        )
        .then(pl.lit("cache writes of unknown lifetime are priced at the 5-minute rate"))
        .when(
            (unknown_split & differs("cache_read", "input"))
            | ((unsplit_basis == "uncached") & differs("cache_write", "input"))
        )
        .then(pl.lit("input with no cache split is priced as uncached"))
    )
    # Each other assumption takes the lower of two rates, but unsplit input may all have been read from the cache.
    saving = pl.when(unknown_split).then(amounts["input"] * (rate["input"] - rate["cache_read"].fill_null(0)).clip(0))
    least = pl.when(guess.is_null() & ~pl.col("mixed_modes")).then(by_rate - saving.fill_null(0)).otherwise(0.0)
    rows = rows.with_columns(
        by_rate=by_rate,
        input_usd=known_part(FRESH) * rate["input"],
        cache_write_usd=pl.sum_horizontal(cost["cache_write"], cost["cache_write_1h"]),
        cache_read_usd=cost["cache_read"],
        output_usd=pl.sum_horizontal(cost["output"], cost["reasoning"]),
        input_rate=rate["input"],
        read_rate=rate["cache_read"],
        least=least,
        assumed=doubt,
        provider=pl.coalesce("provider", pl.lit(tiers["seller"])),
        hour_premium_usd=(hour * (rate["cache_write_1h"] - rate["cache_write"])).fill_null(0),
        rate_source=pl.when(~unsplit_basis.is_in(["io", "total"]).fill_null(False)).then(pl.lit(tiers["source"])),
        lacks_rate=lacks_rate,
        is_free=(known("total") == 0) & (pl.col("web_searches") == 0) & pl.col("cost_reported_usd").fill_null(0).eq(0),
        has_usage=all_it_can_give(),
    )

    reported = pl.col("cost_reported_usd") > 0
    rated = pl.col("rate_source").is_not_null() & has_counts
    by_source = ~rated & reported.fill_null(False)
    why_unrated = pl.coalesce(pl.lit(tiers["note"]), pl.lit("input and output are not given apart"))
    whole = by_source | pl.col("is_free") | (rated & pl.col("lacks_rate").is_null())
    recorded = pl.min_horizontal(pl.col("cost_reported_usd").fill_null(0), "by_rate")

    def by_rate_or_source(figure: pl.Expr) -> pl.Expr:
        return pl.when(rated).then(figure.round(12)).when(by_source).then("cost_reported_usd").otherwise(0.0)

    rows = rows.with_columns(
        best_usd=by_rate_or_source(pl.col("by_rate")),
        cost_known_usd=by_rate_or_source(pl.max_horizontal("least", recorded)),
        has_usage=pl.col("has_usage") | (by_source & ~has_counts & ~pl.col("cut")),
        price_source=pl.when(rated).then("rate_source").when(by_source).then(pl.lit("reported")),
        price_note=pl.when(rated).then(pl.coalesce("lacks_rate", "assumed")).when(~pl.col("is_free")).then(why_unrated),
        has_rate=whole,
        estimated=by_source | (rated & pl.col("assumed").is_not_null()),
    )
    costed = pl.col("has_rate") & pl.col("has_usage")
    return rows.with_columns(
        tokens_known=on_basis(known, pl.col("basis"), rows["basis"].unique().sort().to_list() or BASES),
        **{name: pl.when(rated).then(name).fill_null(0) for name in BY_KIND},
        cost_usd=pl.when(costed).then("best_usd"),
        cost_estimate_usd=pl.when("has_rate").then("best_usd"),
        price_status=price_status(costed, pl.col("estimated"), pl.col("price_source").is_not_null()),
    ).drop("by_rate", "least", "best_usd", "assumed", "rate_source", "lacks_rate", "is_free", "has_usage")


def price_status(costed: pl.Expr, estimated: pl.Expr, any_priced: pl.Expr) -> pl.Expr:
    return (
        pl.when(costed & estimated)
        .then(pl.lit("estimated"))
        .when(costed)
        .then(pl.lit("priced"))
        .when(any_priced)
        .then(pl.lit("partial"))
        .otherwise(pl.lit("unpriced"))
    )


def _tiers_by_row(rows: pl.DataFrame, terms: Mapping[str, Prices]) -> pl.DataFrame:
    """Each row's tier of rates. Python looks up only each distinct model and day."""
    distinct = {repr(settings): settings for settings in terms.values()}
    numbers = {text: number for number, text in enumerate(distinct)}
    settings = list(distinct.values())
    number = pl.col("study").replace_strict({s: numbers[repr(t)] for s, t in terms.items()}) if len(settings) > 1 else 0
    keys = rows.select(
        "provider", "model", "mode", "modifier", terms=number, when=pl.coalesce("timestamp", "run_start")
    )
    timed = [m for t, p, m in keys.select(MODEL).unique().iter_rows() if varies_within_a_day(settings[t], p, m)]
    when = pl.col("when").dt.truncate("1d")
    if timed:
        when = pl.when(pl.col("model").is_in(timed)).then(pl.col("when").dt.truncate("15m")).otherwise(when)
    keys = keys.with_columns(pl.when(pl.col("model").is_not_null()).then(when).alias("when"))
    cases = keys.unique()

    offsets: dict[Tariff, int] = {}
    table: list[tuple[object, ...]] = []
    case_offsets = []
    for provider, model, mode, modifier, index, time in cases.iter_rows():
        if (day := settings[index].date) is not None:
            time = datetime.datetime.combine(day, datetime.time(12), datetime.UTC)
        found = find_tariff(settings[index], provider, model, mode, modifier, time)
        if found not in offsets:
            offsets[found] = len(table)
            ends = [tier.above for tier in found.tiers[1:]]
            table += [
                (found.source, found.seller, found.note, found.guess, next(iter(ends), None), end, *tier[1:])
                for tier, end in zip(found.tiers, [*ends, None], strict=True)
            ]
        case_offsets.append(offsets[found])
    schema = {
        "source": pl.String,
        "seller": pl.String,
        "note": pl.String,
        "guess": pl.String,
        "first_threshold": pl.Int64,
        "up_to": pl.Int64,
    }
    tiers = pl.DataFrame(table, schema=schema | dict.fromkeys(RATE_NAMES, pl.Float64), orient="row")

    cases = cases.with_columns(tier=pl.Series(case_offsets, dtype=pl.UInt32))
    tier = keys.join(cases, on=keys.columns, nulls_equal=True, **LOOK_UP)["tier"]
    prompt = rows.select(pl.when(pl.col("kind") == "call").then("largest_prompt").otherwise(0)).to_series()
    for _ in range(max((len(found.tiers) for found in offsets), default=1) - 1):
        tier += (prompt > tiers["up_to"].gather(tier)).fill_null(False).cast(pl.UInt32)
    return tiers[tier]
