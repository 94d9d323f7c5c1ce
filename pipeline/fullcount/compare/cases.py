"""Choose each row's text from conditions."""

import numpy as np
import polars as pl

from fullcount.compare.segments import Flags

Case = tuple[Flags, str]


def first_case(*cases: Case) -> pl.Series:
    """For each row, the text of the first case that holds, else null."""
    conditions, texts = zip(*cases, strict=True)
    return pl.Series([*texts, None], dtype=pl.String).gather(np.select(conditions, range(len(texts)), len(texts)))
