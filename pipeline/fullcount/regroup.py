"""Some of a result's runs as a result of their own: every sum and comparison is made again."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from fullcount.analysis.count import ByName, summed
from fullcount.stages.joins import LOOK_UP
from fullcount.stages.rollup.sums import add_up

__all__ = ["add_up", "matching", "only", "summed"]

ATTEMPT = ["study", "arm", "instance", "attempt"]


def matching(tables: ByName, conditions: Sequence[pl.Expr | pl.Series], equal: Mapping[str, Any]) -> pl.DataFrame:
    """The last tries that meet the conditions, which also see each instance's labels as columns."""
    runs = tables["runs"]
    labels = tables["instances"].filter(~pl.col("name").is_in(runs.columns))
    if labels.height:
        wide = labels.pivot("name", index=["study", "instance"], values="value")
        runs = runs.join(wide, on=["study", "instance"], **LOOK_UP)
    return runs.filter(~pl.col("superseded"), *conditions, **equal)


def only(tables: ByName, attempts: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Every table, for these attempts and their earlier tries. `problems` and `inputs` are about files, and stay."""
    runs = _within(tables["runs"], attempts, ATTEMPT)
    kept = {name: _within(table, runs, ["study"]) for name, table in tables.items()}
    kept |= {name: _within(table, runs, ["study", "run_id"]) for name, table in tables.items() if "run_id" in table}
    kept["instances"] = _within(tables["instances"], runs, ["study", "instance"])
    exclusions = _within(tables["exclusions"], runs, ["study", "instance"])
    of_kept_run = pl.struct(ATTEMPT).is_in(runs.select(pl.struct(ATTEMPT)).to_series().implode())
    kept["exclusions"] = exclusions.filter(pl.col("arm").is_null() | of_kept_run)
    remaining = kept["studies"].join(runs, left_on=["study", "baseline"], right_on=["study", "arm"], how="semi")
    has_baseline = pl.col("study").is_in(remaining["study"].implode())
    kept["studies"] = kept["studies"].with_columns(baseline=pl.when(has_baseline).then("baseline"))
    return summed(kept)


def _within(rows: pl.DataFrame, chosen: pl.DataFrame, on: list[str]) -> pl.DataFrame:
    return rows.join(chosen.select(on), on=on, how="semi", maintain_order="left")
