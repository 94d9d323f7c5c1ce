"""Give the stages' frames their public shape and order: names in place of row numbers."""

from collections.abc import Mapping

import polars as pl

from fullcount.read.frames import Stated, looked_up
from fullcount.stages import frames
from fullcount.stages.counts import all_it_can_give, complete, dollars, has_counts, known, on_basis
from fullcount.stages.ledger import Ledger
from fullcount.stages.order import ordered
from fullcount.stages.refusal import refuse
from fullcount.stages.rollup.by_run import Rolled, role_order
from fullcount.stages.rollup.parts import run_parts
from fullcount.stages.runs import Runs
from fullcount_schemas import records

ORDER = {
    "exclusions": ["instance", "arm", "attempt"],
    "problems": ["file", "line", "kind", "detail"],
    "instances": ["instance", "name"],
    "inputs": ["file"],
}


def publish(ledger: Ledger, rolled: Rolled) -> dict[str, pl.DataFrame]:
    runs, gaps = rolled.runs, ledger.gaps

    def of_runs(frame: pl.DataFrame) -> pl.DataFrame:
        return frame.with_columns(runs["run_id"].gather(frame["run"]), study=looked_up(runs["study"], frame["run"]))

    def named(frame: pl.DataFrame) -> pl.DataFrame:
        return frame.with_columns(
            run_id=runs["run_id"].gather(frame["run"]),
            basis=looked_up(runs["basis"], frame["run"]),
            agent_id=ledger.agent_ids.gather(frame["node"]),
        )

    is_call = pl.col("kind") == "call"
    shown = {*records.Calls.dtypes(), *records.Ledger.dtypes(), "run", "node", "invalid", "doubt", "may_hold_cache"} - {
        "agent_id"
    }
    rows = ledger.rows.select(column for column in ledger.rows.columns if column in shown)
    rows = named(ordered(rows, "run", ~is_call, "timestamp", "node", "line", "call_id", "model", nulls_last=True))
    return {
        "calls": _calls(rows.filter(is_call)),
        "agents": named(ordered(rolled.agents, "run", "node")),
        "ledger": _ledger(rows, named(gaps.filter(pl.col("closed_for").is_null(), "in_basis"))),
        "runs": runs,
        "run_roles": rolled.run_roles,
        "run_parts": of_runs(ordered(run_parts(ledger), "run", role_order, "name", "model")),
        "run_tools": of_runs(rolled.run_tools.sort("run", "tool")),
    }


def side_tables(stated: Stated, runs: Runs, counted: Mapping[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    """The tables that are about files and instances. `counted` has the groups' runs and problems."""
    exclusions = runs.exclusions
    if counted["runs"].height < runs.runs.height:
        gone = runs.runs.join(counted["runs"], on=["study", "run_id"], how="anti")
        exclusions = exclusions.join(gone, on=["study", *ORDER["exclusions"]], how="anti")
    tables = {
        "exclusions": exclusions,
        "problems": frames.Problems.stack(stated.problems, runs.problems, counted["problems"]),
        "instances": _instance_labels(stated.labels),
        "inputs": stated.inputs,
    }
    return {name: tables[name].unique(["study", *key], keep="first").sort("study", *key) for name, key in ORDER.items()}


def _instance_labels(labels: pl.DataFrame) -> pl.DataFrame:
    labels = labels.unique(["study", "instance", "name", "value"], keep="first", maintain_order=True)
    key = ["study", "instance", "name"]
    both = pl.format("{}:{}", "file", "line").str.join(" and ").over(key)
    refuse(
        labels.filter(pl.struct(key).is_duplicated()),
        pl.format("{} give instance `{}` different values of `{}`", both, "instance", "name"),
    )
    return labels


def _calls(calls: pl.DataFrame) -> pl.DataFrame:
    status = (
        pl.when(all_it_can_give())
        .then(pl.lit("known"))
        .when(pl.col("doubt").is_not_null())
        .then(pl.lit("unverified"))
        .when("invalid")
        .then(pl.lit("invalid"))
        .when(has_counts)
        .then(pl.lit("partial"))
        .otherwise(pl.lit("missing"))
    )
    return calls.with_columns(usage_status=status, total_tokens=pl.when(complete("total")).then(known("total")))


def _ledger(rows: pl.DataFrame, gaps: pl.DataFrame) -> pl.DataFrame:
    """Each run's calls, aggregates and gaps. A call with no count at all appears only as its gap."""
    bases = rows["basis"].unique().sort().to_list() or ["total"]
    counted = rows.filter(has_counts | (pl.col("cost_known_usd") > 0)).with_columns(
        tokens=pl.when(on_basis(complete, pl.col("basis"), bases)).then("tokens_known"),
        tokens_estimate="tokens_known",
        missing=0,
    )
    gaps = gaps.sort("run", "timestamp", "node", "line", "reason", "call_id", nulls_last=True).with_columns(
        kind=pl.lit("gap"),
        missing=1,
        tokens_known=0,
        cost_known_usd=0.0,
        price_status=pl.lit("unpriced"),
        tokens_estimate="estimate_tokens",
        cost_estimate_usd=dollars(pl.col("estimate_nanodollars")),
    )
    entries = pl.concat([records.Ledger.padded(counted), records.Ledger.padded(gaps)])
    if gaps.height:
        entries = entries[pl.concat([counted["run"], gaps["run"]]).to_numpy().argsort(kind="stable")]
    return entries.with_columns(entry=pl.int_range(1, pl.len() + 1))
