"""The tables of a result, as everything below the public `Result` sees them."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Self

import polars as pl

from fullcount.common.errors import InputError

SOURCE = "source"  # the option that says, in words, what a result was made from if not from its input files


class Tables:
    studies: pl.DataFrame
    calls: pl.DataFrame
    agents: pl.DataFrame
    ledger: pl.DataFrame
    runs: pl.DataFrame
    run_roles: pl.DataFrame
    roles: pl.DataFrame
    arms: pl.DataFrame
    comparisons: pl.DataFrame
    score_comparisons: pl.DataFrame
    ratios: pl.DataFrame
    rates: pl.DataFrame
    repeats: pl.DataFrame
    slices: pl.DataFrame
    frontier: pl.DataFrame
    run_parts: pl.DataFrame
    run_tools: pl.DataFrame
    tools: pl.DataFrame
    endings: pl.DataFrame
    outcomes: pl.DataFrame
    dominant_runs: pl.DataFrame
    differences: pl.DataFrame
    budgets: pl.DataFrame
    budget_comparisons: pl.DataFrame
    crossings: pl.DataFrame
    strategies: pl.DataFrame
    exclusions: pl.DataFrame
    problems: pl.DataFrame
    instances: pl.DataFrame
    inputs: pl.DataFrame

    def __init__(
        self, name: str, tables: Mapping[str, pl.DataFrame | pl.LazyFrame], options: Mapping[str, object]
    ) -> None:
        self.name = name
        self.options = dict(options)  # those of `run` that decided the figures
        self.sources = dict(tables)
        vars(self).update({name: table for name, table in tables.items() if isinstance(table, pl.DataFrame)})

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> pl.DataFrame:
            """A stored table is decoded when it is first used."""
            if name not in vars(self).get("sources", ()):
                raise AttributeError(f"a result has no {name!r}")
            return vars(self).setdefault(name, self.scan(name).collect())

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        """A query over an open file cannot be pickled."""
        return type(self), (self.name, self.tables, self.options)

    def scan(self, name: str) -> pl.LazyFrame:
        """A table as a query, which decodes only the columns and rows that it needs."""
        table: pl.DataFrame | pl.LazyFrame = vars(self).get(name, self.sources[name])
        return table.lazy()

    def distinct(self, table: str, column: str) -> list[str]:
        return self.scan(table).select(column).unique().drop_nulls().sort(column).collect().to_series().to_list()

    @cached_property
    def tables(self) -> dict[str, pl.DataFrame]:
        return {name: getattr(self, name) for name in self.sources}

    @cached_property
    def by_instance(self) -> pl.DataFrame:
        """One row per instance and arm: its runs' spend and outcomes, and its ratios to the baseline."""
        from fullcount.analysis import views

        return views.by_instance(self.runs, self.studies)

    @cached_property
    def release(self) -> pl.DataFrame:
        """One row per run and role, with the nine fields that a release decision needs."""
        from fullcount.analysis import views

        return views.release(self.runs, self.run_roles, self.scan("ledger"))

    def study(self, name: str) -> Self:
        """One study of a batch."""
        if name not in self.studies["study"]:
            raise KeyError(name)
        if error := self.studies.filter(study=name)["error"].item():
            raise InputError(f"{name} could not be read: {error}")
        tables = {table: vars(self).get(table, rows).filter(study=name) for table, rows in self.sources.items()}
        return type(self)(name, tables, self.options)
