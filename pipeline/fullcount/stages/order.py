"""Sorting, for wide frames that are often in order already."""

import polars as pl


def ordered(frame: pl.DataFrame, *by: str | pl.Expr, nulls_last: bool = False) -> pl.DataFrame:
    keys = frame.select(**{str(number): key for number, key in enumerate(by)})
    varying = [key.name for key in keys if key.ne_missing(key.head(1)).any()]  # each key slows the sort
    if not varying:
        return frame
    order = keys.select(pl.arg_sort_by(varying, nulls_last=nulls_last, maintain_order=True)).to_series()
    return frame if order.is_sorted() else frame[order]


def ranked(names: pl.Series) -> pl.Expr:
    """Numbers in the order of names that repeat, which are far quicker to sort."""
    return pl.lit(names.cast(pl.Enum(names.unique().sort())).to_physical())
