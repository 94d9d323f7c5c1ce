"""A column that is checked whole gives what reading each of its cells gives."""

import random
from contextlib import suppress

import numpy as np
import pandas as pd
import polars as pl
import pyarrow
import pytest

from fullcount import from_runs, own_frame
from fullcount.common.errors import InputError

CELLS = [
    [0, 1],
    [0, 1, 7, -1, 10**15, 2**62],
    [0.0, 1.0, 7.0, float("nan")],
    [0.0, 1.0, 2.5, -3.0, 1e16, float("nan"), float("inf")],
    [True, False],
    ["1", "0", "2.5", "yes", "n/a", "", "x", "nan"],
    [1, 2.5, True, "1"],
]
FORMS = [
    list,
    np.array,
    pd.Series,
    pd.Index,
    pd.array,
    lambda cells: pd.Series(cells, dtype="category"),
    lambda cells: pd.Series(cells, dtype=object),
    lambda cells: pyarrow.chunked_array([cells]),
    lambda cells: pyarrow.chunked_array([cells]).dictionary_encode(),
    pl.Series,
    lambda cells: pl.Series(cells).shrink_dtype(),
    lambda cells: pl.Series(cells, dtype=pl.Categorical),
]


def read(column, kind):
    try:
        series = own_frame.typed("c", column, kind)
    except InputError as error:
        return str(error)
    return series.name, series.dtype, series.to_list()


@pytest.mark.parametrize("kind", own_frame.KINDS)
def test_a_whole_column_gives_what_its_cells_give(monkeypatch, kind):
    draw, columns = random.Random(kind), []
    for cells in CELLS * 4:
        some = draw.choices([*cells, None], k=3)
        for form in FORMS:
            with suppress(TypeError, ValueError, pl.exceptions.PolarsError):  # not every library holds every mix
                columns.append(form(some))
    whole = [read(column, kind) for column in columns]
    monkeypatch.setattr(own_frame, "_as_series", lambda _: None)
    assert whole == [read(column, kind) for column in columns]
    assert sum(isinstance(result, tuple) for result in whole) > 30


def test_counts_that_would_go_unread_are_refused():
    run = {"arm": "a", "instance": "t", "resolved": True, "input_tokens": 10, "output_tokens": 5}
    with pytest.raises(InputError, match="does not read input_tokens, output_tokens: give each run's sum as `tokens`"):
        from_runs([run])
    assert from_runs([run | {"tokens": 15}]).runs["tokens"].item() == 15
