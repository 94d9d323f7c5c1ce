"""The compare stage: rates, sign tests, differences and ratios, for all studies in one pass."""

import polars as pl

from fullcount.compare.frontier import frontier
from fullcount.compare.layout import Layout
from fullcount.compare.measures import arm_facts, measured
from fullcount.compare.outcomes import comparisons
from fullcount.compare.rates import rates, repeats
from fullcount.compare.ratios import ratios
from fullcount.compare.slices import slices
from fullcount_schemas.metrics import METRICS
from fullcount_schemas.statistics import TABLES

KEY_ORDER = ("study", "name", "value", "against_baseline", "baseline", "arm", "metric", "denominator", "k")


def compare(runs: pl.DataFrame, studies: pl.DataFrame, instances: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Every table of `fullcount_schemas.statistics.TABLES`. Studies are never pooled.

    `studies` gives each study's `baseline`, `all_pairs` and `detect`; `instances` has a `name` and `value` per row.
    """
    counted = runs.lazy().filter(~pl.col("superseded"))
    arms = arm_facts(counted, studies)
    runs = measured(counted, arms)
    layout = Layout(runs, arms, scope=["study"], family=["study"])
    samples = layout.samples
    pairings = layout.pairings if layout.pairs.height else []
    also_scored = pl.col("is_rate") & pl.col("scores_add")
    scored_pairings = pairings if arms.select(also_scored.any()).item() else []

    parts = {
        "comparisons": [comparisons(pairing) for pairing in pairings],
        "score_comparisons": [comparisons(pairing, on_scores=True).filter(also_scored) for pairing in scored_pairings],
        "ratios": [ratios(pairing, metric, layout.instances) for pairing in pairings for metric in METRICS],
        "rates": [rates(sample) for sample in samples],
        "repeats": [repeats(sample) for sample in samples],
        "slices": [slices(runs, arms, instances)] if instances.height else [],
        "frontier": [frontier(samples)] if pairings else [],
    }
    return {name: _finished(parts[name], model.dtypes()) for name, model in TABLES.items()}


def _finished(parts: list[pl.DataFrame], dtypes: dict[str, pl.DataType]) -> pl.DataFrame:
    if not parts:
        return pl.DataFrame(schema=dtypes)
    order = [name for name in KEY_ORDER if name in dtypes]
    return (
        pl.concat(parts)
        .lazy()
        .select(pl.col(name).cast(dtype) for name, dtype in dtypes.items())
        .sort(order, descending=[name == "against_baseline" for name in order], nulls_last=True)
        .collect(engine="in-memory")
    )
