"""The compare stage: rates, sign tests, differences and ratios, for all studies in one pass."""

from collections.abc import Callable, Iterable
from functools import cached_property

import polars as pl

from fullcount.compare import budgets
from fullcount.compare.crossings import crossings
from fullcount.compare.differences import differences
from fullcount.compare.frontier import frontier
from fullcount.compare.layout import Layout
from fullcount.compare.measures import arm_facts
from fullcount.compare.outcomes import comparisons, score_comparisons
from fullcount.compare.rates import rates, repeats
from fullcount.compare.ratios import every_ratio
from fullcount.compare.slices import slices
from fullcount.compare.strategies import strategies
from fullcount_schemas.statistics import TABLES

KEY_ORDER = (
    *("study", "name", "value", "against_baseline", "baseline", "arm", "metric", "denominator"),
    *("k", "budget", "then", "tries", "by", "part"),
)


class Design:
    """The runs of some studies, arranged once for every table below."""

    def __init__(self, runs: pl.DataFrame, studies: pl.DataFrame, instances: pl.DataFrame, parts: pl.DataFrame) -> None:
        self.runs, self.instances, self.parts = runs, instances, parts
        self.counted = runs.with_row_index("row").lazy()
        if runs["superseded"].any():  # a filter copies even if it keeps all
            self.counted = self.counted.filter(~pl.col("superseded"))
        self.arms = arm_facts(self.counted, studies)
        self.layout = Layout(runs, self.counted, self.arms, scope=["study"], family=["study"])
        self.samples = self.layout.samples
        self.pairings = self.layout.pairings() if self.layout.pairs.height else []
        self.judged = self.samples if self.arms["has_verdicts"].any() else []

    @cached_property
    def grid(self) -> pl.DataFrame:
        return budgets.budget_grid(self.layout)


# Each table of `fullcount_schemas.statistics.TABLES`, as pieces to be stacked.
PRODUCERS: dict[str, Callable[[Design], Iterable[pl.DataFrame]]] = {
    "comparisons": lambda d: (comparisons(pairing, pairing.sample.outcome) for pairing in d.pairings),
    "score_comparisons": lambda d: (part for pairing in d.pairings for part in score_comparisons(pairing)),
    "ratios": lambda d: (part for pairing in d.pairings for part in every_ratio(pairing, d.layout.instances)),
    "rates": lambda d: map(rates, d.samples),
    "repeats": lambda d: (repeats(sample, d.samples[0]) for sample in d.judged),
    "slices": lambda d: [slices(d.runs, d.counted, d.arms, d.instances)] if d.instances.height else [],
    "frontier": lambda d: [frontier(d.samples)] if d.pairings else [],
    "differences": lambda d: differences(d.pairings, d.parts, d.runs),
    "budgets": lambda d: (part for sample in d.judged for part in budgets.budgets(sample, d.grid)),
    "budget_comparisons": lambda d: (p for pairing in d.pairings for p in budgets.budget_comparisons(pairing, d.grid)),
    "crossings": lambda d: (part for pairing in d.pairings for part in crossings(pairing)),
    "strategies": lambda d: map(strategies, d.judged),
}


def compare(
    runs: pl.DataFrame, studies: pl.DataFrame, instances: pl.DataFrame, parts: pl.DataFrame | None = None
) -> dict[str, pl.DataFrame]:
    """Every statistics table. Studies are never pooled.

    `studies` gives each study's `baseline`, `all_pairs`, `detect` and `budgets`; `instances` has a `name` and `value`
    per row; `parts` is the `run_parts` table, without which `differences` is empty.
    """
    design = Design(runs, studies, instances, pl.DataFrame() if parts is None else parts)
    return {name: _finished(design, name, model.dtypes()) for name, model in TABLES.items()}


def _finished(design: Design, name: str, dtypes: dict[str, pl.DataType]) -> pl.DataFrame:
    pieces = [piece[list(dtypes)].cast(pl.Schema(dtypes)) for piece in PRODUCERS[name](design)]
    if not pieces:
        return pl.DataFrame(schema=dtypes)
    table = pl.concat(pieces)
    if len(design.samples) == 1:
        table = pl.concat([table, table.with_columns(denominator=pl.lit("valid"))])
    order = [key for key in KEY_ORDER if key in dtypes]
    descending, nulls_last = [key == "against_baseline" for key in order], [key != "then" for key in order]
    return table.sort(order, descending=descending, nulls_last=nulls_last)
