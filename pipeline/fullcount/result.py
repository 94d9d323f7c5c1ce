"""A result: its tables as attributes, and what a notebook does with them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar

import polars as pl

from fullcount.analysis.tables import SOURCE, Tables
from fullcount.common.errors import InputError, suggestion
from fullcount.storage.files import PathLike
from fullcount_schemas.metrics import WHOLES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

T = TypeVar("T")


class Result(Tables):
    """The tables of one or more studies, each a `polars.DataFrame`. `docs/tables.md` lists their columns."""

    @classmethod
    def of(cls, tables: Tables) -> "Result":
        return cls(tables.name, tables.sources, tables.options)

    def __repr__(self) -> str:
        from fullcount.report import notebook

        return notebook.as_text(self)

    def __str__(self) -> str:
        from fullcount import summary

        return summary.as_text(self)

    def _repr_html_(self) -> str:
        from fullcount.report import notebook

        return notebook.as_html(self)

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
        from fullcount.study.options import check_detect

        check_detect(detect)
        given = {"baseline": baseline, "all_pairs": all_pairs, "detect": detect}
        changed = {name: value for name, value in given.items() if value is not None}
        return Result(self.name, compared(self.tables, **changed), self.options | changed)

    def write(self, out: PathLike, *, report: bool = True) -> None:
        """Store the tables in `out/derived` and the reports in `out/reports`."""
        from fullcount import output
        from fullcount.report import render

        output.write(self, output.Target.of(self.name, out), [], render=render if report else None)

    def plot_ranking(self, metric: str | None = None) -> "Figure":
        """The arms in order of resolve rate, with intervals, beside their mean spend."""
        return self._plot("ranking", "no arm has a grade or that kind of spend", _metric(metric))

    def plot_tokens(self) -> "Figure":
        """Tokens by role and arm, with the driver-only ratio beside the full one."""
        return self._plot("tokens", "no token count is known")

    def plot_cost(self, metric: str | None = None) -> "Figure":
        """Cost against resolve rate, with intervals, the frontier, retries and hand-overs."""
        return self._plot("cost", "no arm has both a grade and that kind of spend", _metric(metric))

    def plot_differences(self, metric: str | None = None, by: str | None = None) -> "Figure":
        """Each arm's difference from the baseline in `tokens` or `cost_usd`, by `role`, `agent`, `model` or `kind`."""
        metric = metric and _one_of("metric", metric, ("tokens", "cost_usd"))
        by = by and _one_of("split", by, ("role", "agent", "model", "kind"))
        return self._plot("differences", "no difference from the baseline has parts to show", metric, by)

    def plot_budgets(self, metric: str | None = None) -> "Figure":
        """The resolve rate against the budget of a run, with intervals, and where the curves cross."""
        return self._plot("budgets", "no resolved run has that kind of spend", _metric(metric))

    def plot_outcomes(self) -> "Figure":
        """The paired grid of instances and arms."""
        return self._plot("outcomes", "no run has a grade")

    def plot_ratios(self, metric: str = "tokens") -> "Figure":
        """Each instance's ratio to the baseline, beside the ratio of totals."""
        return self._plot("ratios", f"no instance has {metric} for both the baseline and another arm", _metric(metric))

    def plot_timeline(self, run_id: str | None = None) -> "Figure":
        """When each agent of a run was active. By default, of the run with the most agents."""
        if run_id is None:
            return self._plot("timeline", "no run has several agents with timestamps")
        return self._plot("timeline", "that run has no timestamps", _one_of("run_id", run_id, self.runs["run_id"]))

    def _plot(self, name: str, otherwise: str, *options: object) -> "Figure":
        from fullcount.report.figures import draw, prepare

        if self.studies.height > 1:
            raise InputError("a figure shows one study; choose it with .study(name)")
        if not (figure := getattr(prepare, name)(self, *options)):
            raise InputError(f"nothing to plot: {otherwise}")
        return draw.draw(figure.chart)


def _metric(name: str | None) -> str | None:
    return name and _one_of("metric", name, WHOLES)


def _one_of(name: str, value: T, allowed: Iterable[str]) -> T:
    choices = list(allowed)
    if value not in choices:
        raise InputError(f"there is no {name} {value!r}; {suggestion(str(value), choices)}")
    return value
