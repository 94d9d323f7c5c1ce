"""Make one study of several, on request. An instance that they share gains attempts; it is still one instance."""

from dataclasses import replace

import polars as pl

from fullcount.errors import InputError
from fullcount.stages.accounts import Accounts

POOLED = pl.lit("pooled")


def pool(accounts: Accounts) -> Accounts:
    settings, rows = accounts.settings, accounts.rows
    usable = settings.filter(pl.col("error").is_null())
    _require_one(usable, "basis", "give one with --basis")
    _require_one(usable, "price_date", "give them the same [prices] date")
    if (shared := rows.drop_nulls("call_id").filter(pl.col("call_id").is_duplicated())).height:
        first, second = shared.sort("call_id", "study")["study"][:2]
        raise InputError(f"{first} and {second} hold the same calls, which pooling would count twice")

    side_tables = {name: _relabel(table) for name, table in accounts.side_tables.items()}
    renumbered = accounts.runs.with_columns(
        pooled_attempt=pl.struct("study", "attempt").rank("dense").over("arm", "instance")
    )
    exclusions = side_tables["exclusions"].rename({"origin": "source_study"})
    numbers = renumbered.select("arm", "instance", "attempt", "pooled_attempt", source_study="study").unique()
    side_tables["exclusions"] = (
        exclusions.join(numbers, on=["source_study", "arm", "instance", "attempt"], how="left", maintain_order="left")
        .with_columns(attempt="pooled_attempt")
        .sort("source_study")
        .unique(["instance", "arm", "attempt"], keep="first")
    )
    side_tables["instances"] = side_tables["instances"].unique(["instance", "name"], keep="first", maintain_order=True)
    ungradeable = exclusions.filter(pl.col("arm").is_null())["instance"].implode()
    runs = renumbered.with_columns(
        run_id=pl.format("{}/{}", "study", "run_id"),
        attempt="pooled_attempt",
        study=POOLED,
        valid=pl.col("valid") & ~pl.col("instance").is_in(ungradeable),
    )
    settings = pl.concat([usable.head(1).with_columns(study=POOLED), settings.drop_nulls("error")])
    rows, gaps, agents = map(_relabel, (rows, accounts.gaps, accounts.agents))
    return replace(accounts, settings=settings, runs=runs, rows=rows, gaps=gaps, agents=agents, side_tables=side_tables)


def _require_one(settings: pl.DataFrame, column: str, remedy: str) -> None:
    values = settings.group_by(column).agg(pl.col("study").min()).sort(column)
    if values.height > 1:
        found = " and ".join(f"{study} has {value or 'none'}" for value, study in values.iter_rows())
        raise InputError(f"studies that differ in {column} cannot be pooled: {found}; {remedy}")


def _relabel(frame: pl.DataFrame) -> pl.DataFrame:
    if "file" in frame.columns:
        frame = frame.with_columns(file=pl.format("{}/{}", "study", "file"))
    return frame.with_columns(origin="study", study=POOLED)
