"""A result: its tables as attributes."""

from collections.abc import Mapping

import polars as pl


class Result:
    """The tables of one or more studies, each a `polars.DataFrame`. `docs/tables.md` lists their columns."""

    studies: pl.DataFrame
    calls: pl.DataFrame
    agents: pl.DataFrame
    ledger: pl.DataFrame
    runs: pl.DataFrame
    roles: pl.DataFrame
    arms: pl.DataFrame
    comparisons: pl.DataFrame
    score_comparisons: pl.DataFrame
    ratios: pl.DataFrame
    rates: pl.DataFrame
    repeats: pl.DataFrame
    slices: pl.DataFrame
    frontier: pl.DataFrame
    exclusions: pl.DataFrame
    problems: pl.DataFrame
    instances: pl.DataFrame
    inputs: pl.DataFrame

    def __init__(self, name: str, tables: Mapping[str, pl.DataFrame], options: Mapping[str, object]) -> None:
        self.name = name
        self.options = dict(options)  # those of `run` that decided the figures
        self.tables = dict(tables)
        vars(self).update(self.tables)

    def study(self, name: str) -> "Result":
        """One study of a batch."""
        if name not in self.studies["study"]:
            raise KeyError(name)
        tables = {table: rows.filter(pl.col("study") == name) for table, rows in self.tables.items()}
        return Result(name, tables, self.options)
