"""The same figures within each value of a column that the user gives for instances."""

import polars as pl

from fullcount.common import reasons
from fullcount.compare.layout import Layout
from fullcount.compare.outcomes import comparisons
from fullcount.compare.rates import rates
from fullcount.compare.ratios import ratios
from fullcount.stages.joins import LOOK_UP
from fullcount_schemas.metrics import METRICS

SCOPE = ["study", "name", "value"]
KEY = [*SCOPE, "arm", "denominator"]
RATIOS = {"tokens": "tokens_ratio", "cost_usd": "cost_ratio", "wall_s": "wall_ratio"}


def slices(runs: pl.DataFrame, members: pl.LazyFrame, arms: pl.DataFrame, instances: pl.DataFrame) -> pl.DataFrame:
    """Holm's family is every slice and arm of one column, since a reader looks across them all."""
    values = instances.lazy().select(pl.col("study", "instance", "name", "value").cast(pl.String)).unique()
    sliced = (
        members.select("study", "arm", "instance", "attempt", "try_number", "valid", "row")
        .join(values.select("study", "name").unique(), on="study", validate="m:m")
        .join(values, on=["study", "instance", "name"], **LOOK_UP)
        .collect(engine="in-memory")
    )
    layout = Layout(runs, sliced.lazy(), arms.with_columns(all_pairs=False), SCOPE, family=["study", "name"])

    compared = []
    for pairing in layout.pairings():
        tests = comparisons(pairing, pairing.sample.outcome).select(
            *KEY,
            *("wins", "losses", "p_value", "p_holm", "diff", "diff_low", "diff_high"),
            shared="n",
            comparison_reason=pl.coalesce("reason", "interval_reason"),
        )
        for metric, name in RATIOS.items():
            found = ratios(pairing, METRICS[metric], layout.instances)
            tests = tests.hstack(
                found.select(pl.col("ratio").alias(name), pl.col("estimate").alias(f"{name}_estimate"))
            )
        compared.append(tests)
    own = pl.concat(rates(sample) for sample in layout.samples)
    no_baseline = pl.col("shared").is_null() & (pl.col("arm") != pl.col("baseline"))
    return own.join(pl.concat(compared), on=KEY, how="left", nulls_equal=True, validate="1:1").with_columns(
        comparison_reason=pl.when(no_baseline).then(pl.lit(reasons.NOTHING_SHARED)).otherwise("comparison_reason")
    )
