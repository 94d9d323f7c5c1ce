"""A result: its tables as attributes, and what a notebook does with them."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import polars as pl

from fullcount.errors import InputError, suggestion
from fullcount.files import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SOURCE = "source"  # the option that says, in words, what a result was made from if not from its input files
T = TypeVar("T")


class Result:
    """The tables of one or more studies, each a `polars.DataFrame`. `docs/tables.md` lists their columns."""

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
    exclusions: pl.DataFrame
    problems: pl.DataFrame
    instances: pl.DataFrame
    inputs: pl.DataFrame

    def __init__(
        self, name: str, tables: Mapping[str, pl.DataFrame | pl.LazyFrame], options: Mapping[str, object]
    ) -> None:
        self.name = name
        self.options = dict(options)  # those of `run` that decided the figures
        self._sources = dict(tables)
        vars(self).update({name: table for name, table in tables.items() if isinstance(table, pl.DataFrame)})

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> pl.DataFrame:
            """A stored table is decoded when it is first used."""
            if name not in Result.__annotations__:
                raise AttributeError(f"a result has no {name!r}")
            return vars(self).setdefault(name, self.scan(name).collect())

    def scan(self, name: str) -> pl.LazyFrame:
        """A table as a query, which decodes only the columns and rows that it needs."""
        table: pl.DataFrame | pl.LazyFrame = vars(self).get(name, self._sources[name])
        return table.lazy()

    @cached_property
    def tables(self) -> dict[str, pl.DataFrame]:
        return {name: getattr(self, name) for name in self._sources}

    def __repr__(self) -> str:
        from fullcount.report import notebook

        return notebook.as_text(self)

    def __str__(self) -> str:
        from fullcount import summary

        return summary.as_text(self)

    def _repr_html_(self) -> str:
        from fullcount.report import notebook

        return notebook.as_html(self)

    @cached_property
    def by_instance(self) -> pl.DataFrame:
        """One row per instance and arm: its runs' spend and outcomes, and its ratios to the baseline."""
        from fullcount import views

        return views.by_instance(self)

    @cached_property
    def release(self) -> pl.DataFrame:
        """One row per run and role, with the nine fields that a release decision needs."""
        from fullcount import views

        return views.release(self)

    def study(self, name: str) -> "Result":
        """One study of a batch."""
        if name not in self.studies["study"]:
            raise KeyError(name)
        if error := self.studies.filter(study=name)["error"].item():
            raise InputError(f"{name} could not be read: {error}")
        tables = {table: rows.filter(pl.col("study") == name) for table, rows in self.tables.items()}
        return Result(name, tables, self.options)

    def filter(self, *conditions: pl.Expr | pl.Series, **equal: Any) -> "Result":
        """The runs that match, as `polars.DataFrame.filter` takes it, with every sum and comparison made again.

        Conditions see the columns of `runs` and the instances' own, such as `repo="django"`.
        """
        from fullcount import regroup

        kept = regroup.matching(self.tables, conditions, equal)
        total = self.runs.filter(~pl.col("superseded")).height
        if kept.is_empty():
            raise InputError(f"none of the {total:,} runs matches the filter")
        within = f" in {self.options[SOURCE]}" if SOURCE in self.options else ""
        source = (
            {SOURCE: f"a selection of {kept.height:,} of the {total:,} runs{within}"} if kept.height < total else {}
        )
        return Result(self.name, regroup.only(self.tables, kept), self.options | source)

    def compare(
        self, *, baseline: str | None = None, all_pairs: bool | None = None, detect: float | None = None
    ) -> "Result":
        """The same runs compared again, with these options of `run` changed."""
        from fullcount.analysis.count import compared
        from fullcount.options import check_detect

        check_detect(detect)
        given = {"baseline": baseline, "all_pairs": all_pairs, "detect": detect}
        changed = {name: value for name, value in given.items() if value is not None}
        return Result(self.name, compared(self.tables, **changed), self.options | changed)

    def write(self, out: PathLike, *, report: bool = True) -> None:
        """Store the tables in `out/derived` and the reports in `out/reports`."""
        from fullcount import output
        from fullcount.report import render

        output.write(self, output.Target.of(self.name, out), [], render=render if report else None)

    def plot_tokens(self) -> "Figure":
        """Tokens by role and arm, with the driver-only ratio beside the full one."""
        return self._plot("tokens", "no token count is known")

    def plot_cost(self, metric: Literal["cost_usd", "tokens"] | None = None) -> "Figure":
        """Cost against resolve rate, with intervals. By default in dollars, if they are as complete as the tokens."""
        metric = metric and _one_of("metric", metric, ("cost_usd", "tokens"))
        return self._plot("cost", "no arm has both a grade and that kind of spend", metric)

    def plot_outcomes(self) -> "Figure":
        """The paired grid of instances and arms."""
        return self._plot("outcomes", "no run has a grade")

    def plot_ratios(self, metric: Literal["tokens", "cost_usd", "wall_s"] = "tokens") -> "Figure":
        """Each instance's ratio to the baseline, beside the ratio of totals."""
        _one_of("metric", metric, ("tokens", "cost_usd", "wall_s"))
        return self._plot("ratios", f"no instance has {metric} for both the baseline and another arm", metric)

    def plot_timeline(self, run_id: str | None = None) -> "Figure":
        """When each agent of a run was active. By default, of the run with the most agents."""
        if run_id is None:
            return self._plot("timeline", "no run has several agents with timestamps")
        return self._plot("timeline", "that run has no timestamps", _one_of("run_id", run_id, self.runs["run_id"]))

    def _plot(self, name: str, otherwise: str, *options: object) -> "Figure":
        from fullcount.report.figures import draw, prepare

        if self.studies.height > 1:
            raise InputError("a figure shows one study; choose it with .study(name)")
        if not (plate := getattr(prepare, name)(self, *options)):
            raise InputError(f"nothing to plot: {otherwise}")
        return draw.draw(plate.chart)


def _one_of(name: str, value: T, allowed: Iterable[str]) -> T:
    choices = list(allowed)
    if value not in choices:
        raise InputError(f"there is no {name} {value!r}; {suggestion(str(value), choices)}")
    return value
