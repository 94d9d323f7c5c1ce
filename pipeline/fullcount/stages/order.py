"""Sorting, for wide frames that are often in order already."""

import polars as pl


def ordered(frame: pl.DataFrame, *by: str | pl.Expr, nulls_last: bool = False) -> pl.DataFrame:
    order = frame.select(pl.arg_sort_by(*by, nulls_last=nulls_last, maintain_order=True)).to_series()
    return frame if order.is_sorted() else frame[order]
