"""Every table by its name, and the rules that hold between tables."""

from collections.abc import Mapping

import polars as pl

from fullcount_schemas import records, spend, statistics
from fullcount_schemas.base import Model, key_hash

TABLES: dict[str, type[Model]] = {
    "studies": records.Studies,
    "calls": records.Calls,
    "agents": spend.Agents,
    "ledger": records.Ledger,
    "runs": spend.Runs,
    "run_roles": spend.RunRoles,
    "run_parts": spend.RunParts,
    "run_tools": spend.RunTools,
    "roles": spend.Roles,
    "arms": spend.Arms,
    "tools": spend.Tools,
    "endings": spend.Endings,
    "outcomes": spend.Outcomes,
    "dominant_runs": spend.DominantRuns,
    **statistics.TABLES,
    "exclusions": records.Exclusions,
    "problems": records.Problems,
    "instances": records.Instances,
    "inputs": records.Inputs,
}


class TablesDisagree(ValueError):
    pass


def check_ledger(tables: Mapping[str, pl.DataFrame]) -> None:
    """Known subtotals add up from the ledger to each run and its roles."""
    run, figures = ["study", "run_id"], pl.col("tokens_known", "cost_known_usd", "missing")
    ledger = tables["ledger"].select(*run, "role", figures)
    _add_up(ledger, tables["runs"], run, "ledger and runs", "missing")
    _add_up(ledger, tables["run_roles"], [*run, "role"], "ledger and run_roles")


def check_arms(tables: Mapping[str, pl.DataFrame]) -> None:
    """And on to each arm, by its runs and by its roles."""
    arm = ["study", "arm"]
    _add_up(tables["roles"], tables["arms"], arm, "roles and arms")
    _add_up(tables["runs"].filter(~pl.col("superseded")), tables["arms"], arm, "runs and arms", "missing")


def _add_up(parts: pl.DataFrame, wholes: pl.DataFrame, on: list[str], names: str, *counts: str) -> None:
    whole_numbers = ("tokens_known", *counts)
    columns = pl.col(*whole_numbers, "cost_known_usd")
    both = pl.concat([parts.select(*on, columns), wholes.select(*on, -columns)]).with_columns(key=key_hash(on))
    differences = both.drop(on).group_by("key").sum()
    wrong = differences.filter(pl.any_horizontal(pl.col(whole_numbers) != 0, pl.col("cost_known_usd").abs() > 1e-3))
    if wrong.height:
        named = both.select("key", *on).join(wrong, on="key", validate="m:1").drop("key")
        raise TablesDisagree(f"{names} do not add up: {named.row(0, named=True)}")
