"""Matching and adding rows by key, where Polars' joins and groups are slow: on text, and with many small groups."""

from collections.abc import Callable, Sequence
from itertools import count

import numpy as np
import polars as pl
from numpy.typing import NDArray

Numbers = NDArray[np.uint32]


def first_alike(keys: pl.DataFrame) -> Numbers:
    """For each row, the first that has the same keys."""
    rows = np.arange(keys.height, dtype=np.uint32)
    if keys.dtypes == [pl.UInt32] and not keys.to_series().has_nulls():  # row numbers of another frame
        return _first_alike(keys.to_series().to_numpy(), rows)
    for seed in count():
        hashes = keys.hash_rows(seed).to_numpy()
        starts = rows[np.diff(hashes, prepend=hashes[:1] + 1) != 0]  # alike rows often adjoin
        first = _first_alike(np.unique(hashes[starts], return_inverse=True)[1], starts)
        first = first.repeat(np.diff(starts, append=len(rows)))
        if np.array_equal(first, rows) or keys[first].equals(keys):  # or else two keys share a hash
            break
    return first


def _first_alike(small_keys: NDArray[np.integer], rows: Numbers) -> Numbers:
    first = np.full(small_keys.max(initial=0) + 1, np.iinfo(np.uint32).max, np.uint32)
    np.minimum.at(first, small_keys, rows)
    return first.take(small_keys)


def numbered(keys: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
    """Each row's number among the distinct keys, in order of appearance, and the first row of each number."""
    first = first_alike(keys)
    is_first = first == np.arange(len(first))
    return pl.Series(is_first.cumsum(dtype=np.uint32)[first] - 1), pl.Series(is_first).arg_true()


def positions(rows: pl.DataFrame, table: pl.DataFrame, on: Sequence[str]) -> pl.Series:
    """Each row's row in `table`, whose keys are never null, or else null."""
    if table.is_empty() or any(rows[key].null_count() == rows.height for key in on):
        return pl.Series(dtype=pl.UInt32).extend_constant(None, rows.height)
    first = first_alike(pl.concat([table.select(on), rows.select(on)]))
    if (first[: table.height] != np.arange(table.height)).any():
        raise pl.exceptions.ComputeError(f"several rows have the same {', '.join(on)}, so a match would count twice")
    found = pl.Series(first[table.height :])
    return found.set(found >= table.height, None)


def look_up(rows: pl.DataFrame, table: pl.DataFrame, on: Sequence[str]) -> pl.DataFrame:
    """`rows` with the other columns of their match in `table`, or with nulls."""
    if table.is_empty():
        return rows.with_columns(pl.lit(None, dtype).alias(name) for name, dtype in table.drop(on).schema.items())
    return rows.hstack(table.drop(on)[positions(rows, table, on)])


def sums_at(rows: pl.DataFrame, at: pl.Series, height: int) -> pl.DataFrame:
    """Whole numbers and flags, each added to the row `at` of a new frame. Nulls add nothing."""
    places = at.fill_null(height).to_numpy().astype(np.intp)
    sums = {}
    for column in rows:
        total = np.zeros(height + 1, np.int64)
        np.add.at(total, places, column.cast(pl.Int64).fill_null(0).to_numpy())
        sums[column.name] = total[:-1]
    return pl.DataFrame(sums)


def sums_by(rows: pl.DataFrame, on: Sequence[str]) -> pl.DataFrame:
    number, first = numbered(rows.select(on))
    return rows.select(on)[first].hstack(sums_at(rows.drop(on), number, len(first)))


def merged(rows: pl.DataFrame, on: Sequence[str], merge: Callable[[pl.DataFrame], pl.DataFrame]) -> pl.DataFrame:
    """A row per key, in no order. `merge` gets only the rows that share their key; the others stand as they are."""
    first = first_alike(rows.select(on))
    shared = pl.Series(np.bincount(first)[first] > 1)
    together = merge(rows.filter(shared))
    return pl.concat([rows.select(together.columns).filter(~shared), together])
