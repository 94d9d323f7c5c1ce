"""What a row of usage counts for, on each basis. Unknown stays null here; only `known` reads it as nothing yet."""

from collections.abc import Callable, Sequence
from functools import cache

import polars as pl

KINDS = ("input_tokens", "cache_write_tokens", "cache_read_tokens", "output_tokens")
FRESH, WRITTEN, READ, OUTPUT = KINDS
KINDS_IN = {
    "total": KINDS,
    "io": (FRESH, OUTPUT),
    "processed": (FRESH, WRITTEN, READ),
    "uncached": (FRESH, WRITTEN),
}
# The unsplit counts that each basis can use. On `io`, an input count with no cache split stands in for input.
USABLE_UNSPLIT = {
    "total": ["total", "io", "processed", "uncached"],
    "io": ["io", "processed", "uncached"],
    "processed": ["processed", "uncached"],
}
STATED_SCOPES = ("role", "run")  # of totals that users state; a harness counts for an agent or a session
BASES = tuple(USABLE_UNSPLIT)
OUTPUT_ONLY, ALL_KINDS = 0b1000, 0b1111  # as `unknown_kinds` gives them
NANODOLLARS = 10**9  # whole numbers add up to the same in any order
unsplit_basis = pl.col("unsplit_basis")
has_counts = pl.any_horizontal(pl.col(*KINDS, "unsplit_tokens").is_not_null(), pl.col("output_floor") > 0)


def known_part(kind: str) -> pl.Expr:
    """One kind's count so far: a placeholder output is a floor."""
    return pl.coalesce(kind, "output_floor") if kind == OUTPUT else pl.col(kind).fill_null(0)


@cache
def known(basis: str) -> pl.Expr:
    unsplit = pl.when(unsplit_basis.is_in(USABLE_UNSPLIT[basis])).then("unsplit_tokens").fill_null(0)
    return pl.sum_horizontal(unsplit, *map(known_part, KINDS_IN[basis]))


@cache
def complete(basis: str) -> pl.Expr:
    def has(kind: str) -> pl.Expr:
        usable = [name for name in USABLE_UNSPLIT[basis] if kind in KINDS_IN[name]]
        folded = unsplit_basis.is_in(usable) & pl.col("unsplit_tokens").is_not_null()
        return pl.col(kind).is_not_null() | folded.fill_null(False)

    return pl.all_horizontal(map(has, KINDS_IN[basis]))


def all_it_can_give() -> pl.Expr:
    """The row lacks no count that its format records."""
    return complete("total") | ((pl.col("may_hold_cache") | unsplit_basis.is_not_null()) & complete("io"))


def unknown_kinds() -> pl.Expr:
    """A bit for each of KINDS that is null."""
    bits = (pl.col(kind).is_null().cast(pl.UInt8) * 2**position for position, kind in enumerate(KINDS))
    return pl.sum_horizontal(bits).cast(pl.UInt8)


def on_basis(measure: Callable[[str], pl.Expr], basis: pl.Expr, among: Sequence[str] = BASES) -> pl.Expr:
    """`known` or `complete`, each row on its own basis."""
    result = measure(among[0])
    for name in among[1:]:
        result = pl.when(basis == name).then(measure(name)).otherwise(result)
    return result


def total_or_null(column: str, among: pl.Expr | None = None) -> pl.Expr:
    """The one sum for figures that may be unknown: Polars' own would skip the nulls."""
    parts = pl.col(column) if among is None else pl.col(column).filter(among)
    return pl.when(parts.null_count() == 0).then(parts.sum()).alias(column)


def stated_total(column: str) -> pl.Expr:
    """The sum of what was stated, and null where nothing was."""
    return pl.when(pl.col(column).count() > 0).then(pl.col(column).sum()).alias(column)


def only(column: str) -> pl.Expr:
    """The group's single value, or null if it has several."""
    return pl.when(pl.col(column).min() == pl.col(column).max()).then(pl.col(column).min()).alias(column)


def nanodollars(column: str) -> pl.Expr:
    return (pl.col(column) * NANODOLLARS).round().cast(pl.Int64, strict=False)


def dollars(nano: pl.Expr) -> pl.Expr:
    return (nano / NANODOLLARS).round(9)
