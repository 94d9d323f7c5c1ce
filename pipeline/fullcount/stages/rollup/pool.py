"""Make one study of several, on request. An instance that they share gains attempts; it is still one instance."""

from collections.abc import Mapping

import polars as pl

from fullcount.common.errors import InputError
from fullcount.stages.joins import LOOK_UP

ATTEMPT = ["study", "arm", "instance", "attempt"]


def pooled(tables: Mapping[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    """The tables up to the run, as those of one study. Ids and files keep their study's name in front."""
    usable = tables["studies"].filter(pl.col("error").is_null())
    _require_one(usable, "basis", "give one with --basis")
    _require_one(usable, "price_date", "give them the same [prices] date")
    if (shared := tables["calls"].filter(pl.col("call_id").is_duplicated())).height:
        first, second = shared.sort("call_id", "study")["study"][:2]
        raise InputError(f"{first} and {second} hold the same calls, which pooling would count twice")

    runs = tables["runs"].with_columns(number=pl.struct("study", "attempt").rank("dense").over("arm", "instance"))
    renumbered = pl.col("number").cast(pl.Int64)
    exclusions = tables["exclusions"].join(runs.select(*ATTEMPT, "number").unique(), on=ATTEMPT, **LOOK_UP)
    ungradeable = exclusions.filter(pl.col("arm").is_null())["instance"].implode()
    runs = runs.with_columns(attempt=renumbered, valid=pl.col("valid") & ~pl.col("instance").is_in(ungradeable))
    changed = {
        "runs": runs.drop("number").sort("arm", "instance", "attempt", "try_number"),
        "exclusions": _once(exclusions.with_columns(attempt=renumbered).drop("number"), "instance", "arm", "attempt"),
        "instances": _once(tables["instances"], "instance", "name"),
        "studies": usable.head(1),
    }
    result = {name: _renamed(table) for name, table in {**tables, **changed}.items()}
    return result | {"studies": pl.concat([result["studies"], tables["studies"].drop_nulls("error")])}


def _require_one(settings: pl.DataFrame, column: str, remedy: str) -> None:
    values = settings.group_by(column).agg(pl.col("study").min()).sort(column)
    if values.height > 1:
        found = " and ".join(f"{study} has {value or 'none'}" for value, study in values.iter_rows())
        raise InputError(f"studies that differ in {column} cannot be pooled: {found}; {remedy}")


def _once(table: pl.DataFrame, *key: str) -> pl.DataFrame:
    return table.unique(key, keep="first").sort(key)


def _renamed(table: pl.DataFrame) -> pl.DataFrame:
    prefixed = (pl.format("{}/{}", "study", name).alias(name) for name in ("run_id", "file") if name in table.columns)
    return table.with_columns(*prefixed, study=pl.lit("pooled"))
