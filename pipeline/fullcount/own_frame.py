"""Any kind of frame as typed Polars columns. Libraries would cast a duration, a date or 2.5 to a count in silence."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any, cast
from uuid import UUID

import numpy as np
import polars as pl
import pyarrow

from fullcount.common import limits
from fullcount.common.errors import InputError
from fullcount.formats.table import cells

Cells = Any  # a list, or any library's column
MOST = 1e15  # dollars or seconds
PLAIN_TYPE = re.compile(r"u?int\d+|float|double|bool|(?:large_)?string(?:_view)?")  # of Arrow's
REFUSED = (TypeError, ValueError, OverflowError, NotImplementedError)


def columns_of(runs: Any) -> dict[str, Cells]:
    if isinstance(runs, pl.LazyFrame):
        runs = runs.collect()
    if isinstance(runs, pl.DataFrame):
        return runs.to_dict()
    if (pandas := sys.modules.get("pandas")) and isinstance(runs, pandas.DataFrame):
        index = [(name, runs.index.get_level_values(name)) for name in runs.index.names if name not in (None, *runs)]
        return _by_name([*index, *runs.items()])
    if hasattr(runs, "__arrow_c_stream__"):
        table = pyarrow.table(runs)
        return _by_name(zip(table.column_names, table.columns, strict=True))
    if isinstance(runs, Mapping):
        lengths = {len(values) for values in runs.values() if not _is_flat(values)}
        if len(lengths) > 1:
            raise InputError(f"the runs' columns differ in length: {' and '.join(map(str, sorted(lengths)))}")
        length = next(iter(lengths), 1)
        return _by_name((name, [values] * length if _is_flat(values) else values) for name, values in runs.items())
    given = runs if isinstance(runs, Iterable) and not isinstance(runs, str) else [None]
    rows: list[Any] = [row if isinstance(row, (dict, Mapping)) else _fields(row) for row in given]
    if not all(issubclass(kind, Mapping) for kind in set(map(type, rows))):
        raise InputError(f"runs must be a frame, a dict of lists or a list of dicts, not {type(runs).__name__}")
    return _by_name((name, [row.get(name) for row in rows]) for name in dict.fromkeys(chain.from_iterable(rows)))


def _fields(row: Any) -> object:
    """Of a named tuple, a dataclass or the like."""
    return row._asdict() if hasattr(row, "_asdict") else getattr(row, "__dict__", None)


def _is_flat(values: object) -> bool:
    return isinstance(values, str) or not hasattr(values, "__len__")


def _by_name(columns: Iterable[tuple[object, Cells]]) -> dict[str, Cells]:
    found: dict[str, Cells] = {}
    for name, values in columns:
        if found.setdefault(str(name), values) is not values:
            raise InputError(f"the runs have two columns called `{name}`")
    return found


def typed(name: str, column: Cells, kind: str) -> pl.Series:
    """`kind` is one of KINDS. A cell that is not of it is an error that names its row."""
    read, dtype, wanted = KINDS[kind]
    with suppress(*REFUSED):  # each cell is read below, which finds the row
        if (series := _as_series(column)) is not None:
            return _whole_column(series, kind).alias(name)
    as_list = getattr(column, "to_pylist", None) or getattr(column, "to_list", None)
    values = []
    for line, cell in enumerate(as_list() if as_list else column, 1):
        plain = cell if cell is None or type(cell) in (str, int, bool) else _plain(cell)
        try:
            values.append(None if plain is None else read(plain))
        except REFUSED:
            raise InputError(f"runs, row {line}: {name} is {cell!r:.60}, but must be {wanted}") from None
    return pl.Series(name, values, dtype)


def _as_series(column: Cells) -> pl.Series | None:
    """If all its cells are text, all numbers or all booleans."""
    if not isinstance(column, pl.Series | pyarrow.ChunkedArray):
        dtype: Any = getattr(column, "dtype", "object")
        if str(dtype.categories.dtype if str(dtype) == "category" else dtype) == "object":  # Arrow takes True for 1.0
            column = list(column)
            types = set(map(type, column)) - {type(None)}
            if types not in ({str}, {bool}, {int}, {float}):
                return None
        column = pyarrow.array(column, from_pandas=True)
    if not isinstance(column, pl.Series):
        kind = column.type.value_type if pyarrow.types.is_dictionary(column.type) else column.type
        if not PLAIN_TYPE.fullmatch(str(kind)):
            return None
        column = pl.Series(column.cast(kind))
    if column.dtype.is_float():
        return cast(pl.Series, column.cast(pl.Float64).fill_nan(None))
    is_plain = column.dtype.is_integer() or column.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Boolean, pl.Null)
    return column if is_plain else None


def _whole_column(series: pl.Series, kind: str) -> pl.Series:
    """Python reads only the least and greatest of numbers, and the distinct values of anything else."""
    read, dtype, _ = KINDS[kind]
    filled = series.drop_nulls()
    if filled.is_empty():
        return unknown("", len(series), kind)
    if series.dtype.is_numeric() and dtype.is_numeric():
        fractions = filled.filter(filled % 1 != 0).head(1)
        for number in (filled.min(), filled.max(), *fractions):
            read(number)
    elif not (dtype == pl.String and series.dtype in (pl.String, pl.Categorical, pl.Enum)):
        distinct = filled.unique()
        return series.replace_strict(distinct, pl.Series(list(map(read, distinct)), dtype=dtype), default=None)
    return series.cast(dtype)


def unknown(name: str, height: int, kind: str) -> pl.Series:
    return pl.repeat(None, height, dtype=KINDS[kind][1], eager=True).alias(name)


def _plain(cell: Any) -> object:
    """As one of Python's own types, with None for each library's way to say unknown."""
    if isinstance(cell, np.timedelta64) and not np.isnat(cell):
        return timedelta(seconds=float(cell / np.timedelta64(1, "s")))
    if isinstance(cell, pyarrow.MonthDayNano) and not cell.months:  # DuckDB's interval
        return timedelta(days=cell.days, microseconds=cell.nanoseconds / 1000)
    if isinstance(cell, np.datetime64):
        cell = cell.astype("datetime64[us]")
    if isinstance(cell, np.generic):
        cell = cell.item()
    is_unknown = type(cell).__name__ in ("NAType", "NaTType") or (isinstance(cell, float | Decimal) and cell != cell)
    return None if is_unknown else cell


def _name(cell: object) -> str | None:
    if isinstance(cell, bytes):
        return cell.decode()
    if isinstance(cell, bool):
        return str(cell).lower()
    if not isinstance(cell, str | int | float | Decimal | date | UUID):
        raise TypeError
    return cells.label(cell) if isinstance(cell, float) else str(cell)


def _number(cell: object, low: float = 0, high: float = MOST) -> float:
    if isinstance(cell, bool) or not isinstance(cell, int | float | Decimal | str) or not low <= float(cell) <= high:
        raise ValueError
    return float(cell)


def _count(cell: object) -> int:
    if (number := _number(cell, high=limits.COUNT)) % 1:
        raise ValueError
    return int(number)


def _seconds(cell: object) -> float:
    return _number(cell.total_seconds() if isinstance(cell, timedelta) else cell)


def _score(cell: object) -> float:
    return float(cell) if isinstance(cell, bool) else _number(cell, -sys.float_info.max, sys.float_info.max)


KINDS: dict[str, tuple[Callable[[Any], object], type[pl.DataType], str]] = {
    "name": (_name, pl.String, "a name"),
    "count": (_count, pl.Int64, "a whole number, 0 or more"),
    "amount": (_number, pl.Float64, "a number, 0 or more"),
    "seconds": (_seconds, pl.Float64, "a duration or a number of seconds, 0 or more"),
    "score": (_score, pl.Float64, "a finite number"),
    "flag": (lambda cell: cell if isinstance(cell, bool) else cells.truth(cell), pl.Boolean, "true or false"),
}
