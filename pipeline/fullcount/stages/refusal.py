"""How a stage ends the studies whose evidence contradicts itself."""

import polars as pl

from fullcount.common.errors import StudyErrors

where = pl.concat_str("file", "line", separator=":", ignore_nulls=True)


def refuse(faults: pl.DataFrame, message: pl.Expr) -> None:
    """End each study that has a row in `faults`, with its first message."""
    if faults.height:
        first = faults.select("study", message.alias("message")).unique("study", keep="first", maintain_order=True)
        raise StudyErrors(dict(first.iter_rows()))
