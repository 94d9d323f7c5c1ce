"""Where a difference in spend comes from: by role, named worker, model and kind of token. The parts add up."""

import numpy as np
import polars as pl

from fullcount.compare.layout import Pairing
from fullcount.compare.segments import Segments
from fullcount.stages.joins import MATCH
from fullcount_schemas.spend import PART_KINDS

SPLIT = {"tokens": "tokens", "cost_usd": "usd"}  # each metric, and how its columns of `run_parts` end
BY = {
    "role": pl.col("role"),
    "agent": pl.when(pl.col("role") == "worker").then(pl.coalesce("name", "role")).otherwise("role"),
    "model": pl.col("model"),
}


def differences(pairing: Pairing, parts: pl.DataFrame) -> list[pl.DataFrame]:
    """Over the runs of the estimated ratio, for one attempt at each instance. `parts` has each run's `run_number`."""
    return [_split(pairing, parts, metric, unit) for metric, unit in SPLIT.items()]


def _split(pairing: Pairing, parts: pl.DataFrame, metric: str, unit: str) -> pl.DataFrame:
    sample, cells = pairing.sample, pairing.sample.cells
    has_estimate = ~np.isnan(sample[f"{metric}_estimate"])
    kept_runs = cells.sum(has_estimate)
    in_both = (kept_runs[pairing.arm] > 0) & (kept_runs[pairing.baseline] > 0)
    kinds = {kind: f"{kind}_{unit}_estimate" for kind in PART_KINDS}

    # A whole number of millionths per run, so that the sums do not depend on the order of adding.
    scale = 1e9 if unit == "usd" else 1e3
    row_of_run = np.full(int(max(parts["run_number"].max() or 0, sample["run_number"].max(initial=0))) + 1, -1)  # type: ignore[arg-type]
    row_of_run[sample["run_number"][has_estimate]] = np.flatnonzero(has_estimate)
    row = row_of_run[parts["run_number"].to_numpy()]
    cell = cells.owner[row[row >= 0]]
    by_cell = (
        parts.filter(row >= 0)
        .select(
            *(part.alias(by) for by, part in BY.items()),
            *(
                (pl.col(column).fill_null(0) * scale / pl.Series(kept_runs[cell])).round().cast(pl.Int64).alias(kind)
                for kind, column in kinds.items()
            ),
            cell=cell,
        )
        .sort("cell")
    )
    of_cell = Segments(by_cell["cell"].to_numpy(), len(kept_runs))

    def side(name: str, chosen: np.ndarray) -> pl.DataFrame:
        taken = Segments.of_sizes(of_cell.size[chosen])
        rows: pl.DataFrame = by_cell.drop("cell")[of_cell.start[chosen][taken.owner] + taken.position()]
        sums = rows.with_columns(pair=pairing.shared.owner[in_both][taken.owner]).group_by("pair", *BY).sum()
        return sums.with_columns(side=pl.lit(name))

    sums = pl.concat([side("arm", pairing.arm[in_both]), side("baseline", pairing.baseline[in_both])])
    long = [sums.select("pair", "side", by=pl.lit(by), part=by, spent=pl.sum_horizontal(*kinds)) for by in BY]
    long += [sums.select("pair", "side", by=pl.lit("kind"), part=pl.lit(kind), spent=kind) for kind in kinds]
    spent = {name: pl.col("spent").filter(pl.col("side") == name).sum() for name in ("arm", "baseline")}
    difference = pl.col("arm_spent") - pl.col("baseline_spent")
    whole = difference.sum().over("pair", "by")
    incomplete = pairing.total(cells.sum(np.isnan(sample[metric]))) > 0
    labels = pairing.labels.with_columns(
        pair=pl.int_range(pl.len()),
        n=pairing.shared.sum(in_both),
        incomplete=incomplete,
        estimated=incomplete | ((pairing.runs_with("estimated") > 0) & (unit == "usd")),
    )
    return (
        pl.concat(long)
        .group_by("pair", "by", "part")
        .agg(arm_spent=spent["arm"], baseline_spent=spent["baseline"])
        .filter(pl.col("arm_spent") + pl.col("baseline_spent") > 0)
        .join(labels, on="pair", **MATCH)
        .filter(~pl.col("mixed_bases") | (unit == "usd"))
        .with_columns(
            metric=pl.lit(metric),
            arm_estimate=pl.col("arm_spent") / scale,
            baseline_estimate=pl.col("baseline_spent") / scale,
            difference=pl.when(~pl.col("incomplete")).then(difference / scale),
            difference_estimate=difference / scale,
            share=pl.when(whole != 0).then(difference / whole),
        )
    )
