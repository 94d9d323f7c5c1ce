"""Where a difference in spend comes from: by role, named worker, model and kind of token. The parts add up."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import polars as pl

from fullcount.compare.layout import Pairing
from fullcount.compare.numbering import Keys
from fullcount.compare.segments import Ints, Segments
from fullcount.stages.joins import MATCH
from fullcount_schemas.spend import PART_KINDS

SPLIT = {"tokens": "tokens", "cost_usd": "usd"}  # each metric, and how its columns of `run_parts` end
BY = {
    "role": pl.col("role"),
    "agent": pl.when(pl.col("role") == "worker").then(pl.coalesce("name", "role")).otherwise("role"),
    "model": pl.col("model"),
}


class Parts:
    """The rows of `run_parts`, each with its row in `runs` and the `name_id` of its role, name and model."""

    def __init__(self, parts: pl.DataFrame, runs: pl.DataFrame) -> None:
        names = Keys(parts["role", "name", "model"])
        self.names = names.distinct().with_row_index("name_id")
        self.name_id, self.run = names.rows_in(self.names), Keys(parts["study", "run_id"]).rows_in(runs)
        self.rows, self.runs = parts, runs.height


def differences(pairings: list[Pairing], run_parts: pl.DataFrame, runs: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Over the runs of the estimated ratio, for one attempt at each instance."""
    if pairings and run_parts.height:
        parts = Parts(run_parts, runs)
        for pairing, (metric, unit) in product(pairings, SPLIT.items()):
            yield from _split(pairing, parts, metric, unit)


def _split(pairing: Pairing, parts: Parts, metric: str, unit: str) -> Iterator[pl.DataFrame]:
    sample, cells = pairing.sample, pairing.sample.cells
    has_estimate = ~np.isnan(sample[f"{metric}_estimate"])
    kept_runs = cells.sum(has_estimate)
    in_both = (kept_runs[pairing.arm] > 0) & (kept_runs[pairing.baseline] > 0)
    if not in_both.any():
        return

    cell_of_run = np.full(parts.runs + 1, -1)  # the last is for parts of no run
    cell_of_run[sample.rows.to_numpy()] = np.where(has_estimate, cells.owner, -1)
    cell = cell_of_run[parts.run]
    order = np.argsort(cell, kind="stable")[np.count_nonzero(cell < 0) :]
    of_cell = Segments.of(cell[order], len(kept_runs))
    runs = of_cell.spread(kept_runs)

    # A whole number of small units for each run, so that the sums do not depend on the order of adding.
    scale = 1e9 if unit == "usd" else 1e3
    by_cell = pl.DataFrame({"name_id": parts.name_id[order]})
    kinds = [kind for kind in PART_KINDS if parts.rows[f"{kind}_{unit}_estimate"].max()]
    if not kinds:
        return
    for kind in kinds:
        amounts = parts.rows[f"{kind}_{unit}_estimate"].fill_null(0).to_numpy()[order] * scale
        amounts /= runs
        by_cell.hstack([pl.Series(kind, np.rint(amounts, out=amounts).astype(np.int64))], in_place=True)

    def side(name: str, chosen: Ints) -> pl.DataFrame:
        taken = Segments(of_cell.size[chosen])
        rows = by_cell[taken.counting_from(of_cell.start[chosen])]
        key = taken.spread(pairing.shared.owner[in_both]) * parts.names.height + rows["name_id"].to_numpy()
        sums = rows.with_columns(key=key).group_by("key").agg(pl.col(kinds).sum(), pl.col("name_id").first())
        return sums.with_columns(pair=pl.col("key") // parts.names.height, side=pl.lit(name))

    sums = pl.concat([side("arm", pairing.arm[in_both]), side("baseline", pairing.baseline[in_both])])
    sums = sums.join(parts.names, on="name_id", **MATCH)
    long = [sums.select("pair", "side", by=pl.lit(by), part=BY[by], spent=pl.sum_horizontal(kinds)) for by in BY]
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
    yield (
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
