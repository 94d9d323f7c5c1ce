"""Numbers for keys of text. Rows come in stretches with one key, and only the first of each is looked up."""

import numpy as np
import polars as pl

from fullcount.compare.segments import Ints, Segments
from fullcount.stages.joins import LOOK_UP


class Keys:
    def __init__(self, keys: pl.DataFrame) -> None:
        is_new = pl.any_horizontal(pl.int_range(pl.len()) == 0, pl.all().ne_missing(pl.all().shift()))
        opens = keys.select(is_new).to_series()
        self._firsts = keys.filter(opens)
        self._stretches = Segments(np.diff(np.flatnonzero(opens.to_numpy()), append=keys.height))

    def distinct(self) -> pl.DataFrame:
        return self._firsts.unique().sort(pl.all())

    def rows_in(self, table: pl.DataFrame) -> Ints:
        """For each key, the row of `table` that has it, or -1."""
        table = table[self._firsts.columns]
        if table.equals(self._firsts):
            return self._stretches.spread(np.arange(table.height))
        found = self._firsts.join(table.with_row_index("row"), on=table.columns, nulls_equal=True, **LOOK_UP)
        return self._stretches.spread(found["row"].cast(pl.Int64).fill_null(-1).to_numpy())
