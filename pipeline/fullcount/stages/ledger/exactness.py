"""Exact is earned. This stage alone grants it: whatever fails to show its source, end or possibility becomes a gap.

Readers report the fourth condition, wholeness, as gaps of their own.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl

from fullcount.formats.kit import writers
from fullcount.read.frames import Stated
from fullcount.stages import frames
from fullcount.stages.counts import FRESH, KINDS, OUTPUT, READ, WRITTEN, complete, has_counts, known, known_part
from fullcount.stages.joins import LOOK_UP
from fullcount.stages.ledger.gaps import as_gaps, unit_of_row
from fullcount.stages.ledger.price import price
from fullcount.study import Prices, StudyFile
from fullcount_schemas.base import Frame

COUNTS = (*KINDS, "cache_write_1h_tokens", "reasoning_tokens", "unsplit_tokens", "unsplit_basis")
AS_STATED = "as stated"
ZERO = "work is booked as zero tokens"
DOUBLED = "the input count seems to hold the cached tokens too"
NEARLY_ALL_CACHED = 16  # a client that caches its whole prompt leaves at most so many tokens outside
cached = known_part(READ) + known_part(WRITTEN)


@dataclass(frozen=True)
class Granted:
    rows: Frame[frames.DatedRows]  # a row that is in doubt stays, without its counts
    gaps: Frame[frames.Gaps]  # one for each such row
    estimates: Frame[frames.StatedEstimates]  # what those rows stated


def with_sources(stated: Stated, studies: Mapping[str, StudyFile]) -> Stated:
    """Source: counts are in `doubt` unless their writer is verified, or vouched for in their study."""
    return replace(stated, calls=_with_doubts(stated.calls, studies), totals=_with_doubts(stated.totals, studies))


def _with_doubts(usage: pl.DataFrame, studies: Mapping[str, StudyFile]) -> pl.DataFrame:
    used = usage.select("study", "writer").unique()
    doubts = [writers.doubt(writer, studies[study].writers) for study, writer in used.iter_rows()]
    if not any(doubts):
        return usage
    used = used.with_columns(unverified=pl.Series(doubts, dtype=pl.String))
    joined = usage.join(used, on=["study", "writer"], nulls_equal=True, **LOOK_UP)
    return joined.with_columns(doubt=pl.coalesce("doubt", "unverified")).drop("unverified")


def end_gaps(agents: Frame[frames.RunAgents]) -> Frame[frames.Gaps]:
    """End: a gap for each agent that has no log, or that nothing shows to have finished."""
    who = pl.when(pl.col("node") == pl.col("session")).then(pl.lit("session")).otherwise(pl.lit("child"))
    unfinished = pl.col("finished").eq_missing(False)
    what = (
        pl.when(unfinished)
        .then(pl.lit("did not finish"))
        .when("logged")
        .then(pl.lit("shows no end"))
        .otherwise(pl.lit("has no log of its own"))
    )
    return as_gaps(
        agents.filter(~pl.col("finished").fill_null(False) | ~pl.col("logged")),
        reason=pl.format("{} {}", who, what),
        closable=~unfinished,
        lost=pl.when("logged").then(pl.lit("end")),
        unit=pl.when(pl.col("role") == "driver").then(pl.lit("run")).otherwise(pl.lit("worker")),
        timestamp=pl.when(pl.col("logged") & ~unfinished).then("end").otherwise("start"),
    )


def grant(rows: Frame[frames.DatedRows], terms: Mapping[str, Prices]) -> Granted:
    """Possible: counts that cannot be true are in doubt too. Each row in doubt gives its counts up to a gap."""
    rows = rows.with_columns(doubled=_counts_show_doubling(rows) | _dollars_show_doubling(rows, terms))
    no_prompt = (pl.col("kind") == "call") & complete("processed") & (known("processed") == 0)
    idle = (pl.col("kind") != "call") & ~pl.col("true_zero") & (known("total") == 0)
    if rows.select(idle.any()).item():
        idle &= known("total").sum().over("node", "role") == 0
    rows = rows.with_columns(
        doubt=pl.when(~has_counts)
        .then(None)
        .when(no_prompt | idle)
        .then(pl.lit(ZERO))
        .when("doubled")
        .then(pl.lit(DOUBLED))
        .otherwise("doubt")
    ).with_row_index("of_row")
    in_doubt = pl.col("doubt").is_not_null()
    doubted = rows.filter(in_doubt)
    stated = doubted.filter(pl.col("doubt") != ZERO).with_columns(
        pl.when("doubled").then((pl.col(FRESH) - cached).clip(0)).otherwise(FRESH).alias(FRESH),
        estimate_method=pl.when("doubled").then(pl.lit("cache counted once")).otherwise(pl.lit(AS_STATED)),
    )
    gaps = as_gaps(
        doubted,
        reason=pl.col("doubt"),
        closable=pl.lit(False),
        unit=unit_of_row,
        in_cost=pl.col("cost_reported_usd").fill_null(0) == 0,
    )
    if doubted.height:
        rows = rows.with_columns(
            pl.when(~in_doubt).then(pl.col(COUNTS)),
            pl.when(in_doubt).then(0).otherwise(pl.col("output_floor", "web_searches")).name.keep(),
        )
    return Granted(rows.drop("of_row", "doubled"), gaps, stated.drop("doubled"))


def _counts_show_doubling(rows: pl.DataFrame) -> pl.Expr:
    """A gateway may put the whole prompt where uncached input belongs. It does so for a whole session and model."""
    with_cache = rows.filter(pl.col("kind") == "call", cached > 0)
    excess = pl.col(FRESH) - cached
    if not with_cache.select((excess >= 0).any()).item():
        return pl.lit(False)
    # Where each call reads back the last one's prompt, the read matches that call's input alone.
    before = pl.col(FRESH).shift().over("node", "model")
    reads_last_input = pl.col(READ).is_between(0.9 * before, before) & (
        pl.col(READ) > pl.col(READ).shift().over("node", "model")
    )
    doubled = (
        with_cache.sort("timestamp", "line")
        .with_columns(echo=reads_last_input, equal=(excess <= NEARLY_ALL_CACHED) & (cached > 1000))
        .group_by("session", "model")
        .agg(((excess >= 0).all() & ((pl.col("equal").mean() > 0.5) | _mostly("echo"))).alias("doubled"))
        .filter("doubled")
    )
    in_session = pl.col("session").is_in(doubled["session"].implode())
    same_model = pl.struct("session", "model").is_in(
        doubled.select(pl.struct("session", "model")).to_series().implode()
    )
    return (in_session & (same_model | (pl.col("kind") != "call")) & (cached > 0) & (excess >= 0)).fill_null(False)


def _mostly(flag: str) -> pl.Expr:
    return (pl.col(flag).sum() >= 2) & (pl.col(flag).mean() > 0.6)


def _dollars_show_doubling(rows: pl.DataFrame, terms: Mapping[str, Prices]) -> pl.Expr:
    """The source's own dollars fit its counts only if the input holds the cache."""
    suspects = rows.with_row_index("row").filter(
        pl.col("cost_reported_usd") > 0, cached > 0, pl.col(FRESH) >= cached, pl.col(OUTPUT).is_not_null()
    )
    if suspects.is_empty():
        return pl.lit(False)

    def misfit(counts: pl.DataFrame) -> pl.Series:
        return (price(counts.drop("row"), terms)["cost_estimate_usd"] / suspects["cost_reported_usd"] - 1).abs()

    fits_net = misfit(suspects.with_columns(pl.col(FRESH) - cached)) < 0.02
    doubled = suspects.filter(fits_net & (misfit(suspects) > 0.1))
    return pl.int_range(pl.len(), dtype=pl.UInt32).is_in(doubled["row"].implode())
