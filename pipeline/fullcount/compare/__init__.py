"""The compare stage: rates, sign tests, differences and ratios, for all studies in one pass."""

from collections.abc import Callable, Iterable
from functools import cached_property

import polars as pl

from fullcount.compare import budgets
from fullcount.compare.differences import differences
from fullcount.compare.frontier import frontier
from fullcount.compare.layout import Layout
from fullcount.compare.measures import arm_facts, measured
from fullcount.compare.outcomes import comparisons, score_comparisons
from fullcount.compare.rates import rates, repeats
from fullcount.compare.ratios import ratios
from fullcount.compare.slices import slices
from fullcount.compare.strategies import strategies
from fullcount.stages.joins import MATCH
from fullcount_schemas.metrics import METRICS
from fullcount_schemas.spend import RunParts
from fullcount_schemas.statistics import TABLES

KEY_ORDER = (
    *("study", "name", "value", "against_baseline", "baseline", "arm", "metric", "denominator"),
    *("k", "budget", "then", "tries", "by", "part"),
)


class Design:
    """The runs of some studies, arranged once for every table below."""

    def __init__(self, runs: pl.DataFrame, studies: pl.DataFrame, instances: pl.DataFrame, parts: pl.DataFrame) -> None:
        self.numbered = runs.with_row_index("run_number")
        counted = self.numbered.lazy().filter(~pl.col("superseded"))
        self.arms = arm_facts(counted, studies)
        self.runs = measured(counted, self.arms)
        self.layout = Layout(self.runs, self.arms, scope=["study"], family=["study"])
        self.samples = self.layout.samples
        self.pairings = self.layout.pairings if self.layout.pairs.height else []
        self.instances, self._parts = instances, parts

    @cached_property
    def grid(self) -> pl.DataFrame:
        return budgets.budget_grid(self.layout)

    @cached_property
    def parts(self) -> pl.DataFrame:
        return self._parts.join(self.numbered.select("study", "run_id", "run_number"), on=["study", "run_id"], **MATCH)


# Each table of `fullcount_schemas.statistics.TABLES`, as pieces to be stacked.
PRODUCERS: dict[str, Callable[[Design], Iterable[pl.DataFrame]]] = {
    "comparisons": lambda d: map(comparisons, d.pairings),
    "score_comparisons": lambda d: (part for pairing in d.pairings for part in score_comparisons(pairing)),
    "ratios": lambda d: (ratios(pairing, m, d.layout.instances) for pairing in d.pairings for m in METRICS.values()),
    "rates": lambda d: map(rates, d.samples),
    "repeats": lambda d: map(repeats, d.samples),
    "slices": lambda d: [slices(d.runs, d.arms, d.instances)] if d.instances.height else [],
    "frontier": lambda d: [frontier(d.samples)] if d.pairings else [],
    "differences": lambda d: (part for pairing in d.pairings for part in differences(pairing, d.parts)),
    "budgets": lambda d: (part for sample in d.samples for part in budgets.budgets(sample, d.grid)),
    "budget_comparisons": lambda d: (p for pairing in d.pairings for p in budgets.budget_comparisons(pairing, d.grid)),
    "crossings": lambda d: (part for pairing in d.pairings for part in budgets.crossings(pairing)),
    "strategies": lambda d: map(strategies, d.samples),
}


def compare(
    runs: pl.DataFrame, studies: pl.DataFrame, instances: pl.DataFrame, parts: pl.DataFrame | None = None
) -> dict[str, pl.DataFrame]:
    """Every statistics table. Studies are never pooled.

    `studies` gives each study's `baseline`, `all_pairs`, `detect` and `budgets`; `instances` has a `name` and `value`
    per row; `parts` is the `run_parts` table, without which `differences` is empty.
    """
    design = Design(runs, studies, instances, RunParts.padded(pl.DataFrame()) if parts is None else parts)
    tables = {}
    for name, model in TABLES.items():
        pieces = list(PRODUCERS[name](design))
        if len(design.samples) == 1:
            pieces += [piece.with_columns(denominator=pl.lit("valid")) for piece in pieces]
        tables[name] = _finished(pieces, model.dtypes())
    return tables


def _finished(parts: list[pl.DataFrame], dtypes: dict[str, pl.DataType]) -> pl.DataFrame:
    order = [name for name in KEY_ORDER if name in dtypes]
    typed = (part.lazy().select(pl.col(name).cast(dtype) for name, dtype in dtypes.items()) for part in parts)
    return (
        pl.concat([pl.LazyFrame(schema=dtypes), *typed])
        .sort(
            order,
            descending=[name == "against_baseline" for name in order],
            nulls_last=[name != "then" for name in order],
        )
        .collect(engine="in-memory")
    )
