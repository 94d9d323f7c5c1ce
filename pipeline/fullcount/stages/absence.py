"""Absence is evidence: the gaps that follow from what the logs do not hold."""

from dataclasses import replace

import polars as pl

from fullcount.read.frames import Frames
from fullcount.stages.counts import (
    ALL_KINDS,
    OUTPUT,
    all_it_can_give,
    complete,
    fold,
    has_counts,
    on_basis,
    unknown_kinds,
)

GAP: dict[str, pl.DataType | type[pl.DataType]] = {
    "study": pl.String,
    "run": pl.UInt32,
    "session": pl.UInt32,
    "node": pl.UInt32,
    "role": pl.String,
    "call_id": pl.String,
    "model": pl.String,
    "reason": pl.String,
    "unit": pl.String,
    "closable": pl.Boolean,
    "in_basis": pl.Boolean,  # False: it leaves only dollars, or kinds outside the basis, unknown
    "in_cost": pl.Boolean,  # False: the source gave the dollars, and only the tokens are unknown
    "at_end": pl.Boolean,  # its agent's log stops before the work is seen to end
    "of_row": pl.UInt32,  # the row whose counts were in doubt
    "unknown": pl.UInt8,  # which kinds, as `counts.unknown_kinds` gives them
    "closed_for": pl.String,  # the narrowest of agent, role and run whose figure a total has made whole
    "timestamp": pl.Datetime("us", "UTC"),
    "file": pl.String,
    "line": pl.Int64,
}
DEFAULTS = {"unit": "call", "closable": True, "in_basis": True, "in_cost": True, "at_end": False, "unknown": ALL_KINDS}
unit_of_row = (
    pl.when(pl.col("kind") == "call")
    .then(pl.lit("call"))
    .when(pl.col("role") == "worker")
    .then(pl.lit("worker"))
    .otherwise(pl.lit("run"))
)


def as_gaps(rows: pl.DataFrame, **values: pl.Expr) -> pl.DataFrame:
    """`rows` in the shape of a gap, with defaults for the columns that they and `values` lack."""
    rows = rows.with_columns(**values)
    absent = (pl.lit(DEFAULTS.get(name)).alias(name) for name in GAP if name not in rows.columns)
    return rows.with_columns(absent).select(pl.col(name).cast(dtype) for name, dtype in GAP.items())


def without_copied_history(frames: Frames, calls: pl.DataFrame, claims: pl.DataFrame) -> Frames:
    """Drop what a session says on the strength of another session's calls, and the gaps that a call fills."""
    copied = claims.select("session", via_call="call_id")
    gaps = frames.gaps.join(copied, on=["session", "via_call"], how="anti", maintain_order="left")
    if gaps["unless_call"].count():
        filled = calls.filter(pl.col("call_id").is_in(gaps["unless_call"].drop_nulls().implode()))
        gaps = gaps.join(
            filled.select("study", unless_call="call_id"),
            on=["study", "unless_call"],
            how="anti",
            maintain_order="left",
        )
    # A copied file repeats its gaps.
    same = ["node", "reason", "line", "timestamp"]
    gaps = gaps.filter(pl.col("file") == pl.col("file").min().over(same))
    agents = frames.agents.join(copied, on=["session", "via_call"], how="anti", maintain_order="left")
    return replace(frames, agents=agents, gaps=gaps)


def present_agents(nodes: pl.DataFrame, frames: Frames, calls: pl.DataFrame) -> pl.DataFrame:
    """The nodes that still have evidence, with what their rows say together."""
    finished, logged = pl.col("finished"), pl.col("logged")
    described = (
        frames.agents.with_columns(own=pl.when(logged).then(finished))
        .group_by("node")
        .agg(
            pl.col("rework", "duration_s").max(),
            pl.col("unlogged", "line").min(),
            logged=logged.any(),
            finished=pl.coalesce(pl.col("own").min(), finished.min()),
            start=pl.col("started").min(),
            end=pl.max_horizontal(pl.col("ended").max(), pl.col("started").max()),
        )
    )
    active = pl.concat([rows["node"] for rows in (described, calls, frames.totals, frames.gaps)]).unique()
    parents = nodes[active].select("place", agent_id="parent_id").join(nodes, on=["place", "agent_id"])["node"]
    present = pl.concat([active, parents, nodes["session"].gather(active)])
    return (
        nodes.filter(pl.col("node").is_in(present.implode()))
        .join(described, on="node", how="left", maintain_order="left")
        .with_columns(logged.fill_null(False))
    )


def driver_gaps(agents: pl.DataFrame) -> pl.DataFrame:
    """Workers and judges serve a driver, so a run that shows only them has lost its log."""
    driven = agents.filter(pl.col("role").is_in(["driver", "unattributed"]))["run"].implode()
    return as_gaps(
        agents.filter(~pl.col("run").is_in(driven)).unique("run", keep="first").select("study", "run", "file"),
        role=pl.lit("driver"),
        unit=pl.lit("run"),
        reason=pl.lit("run has no driver's log or usage"),
    )


def usage_gaps(rows: pl.DataFrame) -> pl.DataFrame:
    """A gap for each call or aggregate that lacks a count."""
    rows = rows.filter(~complete("total") | fold.is_not_null())  # one count for all kinds serves no narrower basis
    rows = rows.with_columns(in_basis=~on_basis(complete, pl.col("basis")))
    by_design = pl.col("may_hold_cache") | pl.col("unsplit_tokens").is_not_null()
    is_call = pl.col("kind") == "call"
    reason = (
        pl.when("invalid")
        .then(pl.lit("a count is negative or not a number"))
        .when(pl.col("cut") & ~has_counts & pl.col("model").is_null())
        .then(pl.lit("request was never answered"))
        .when(pl.col("cut") & has_counts)
        .then(pl.lit("response was cut off, so its output is unknown"))
        .when(~has_counts)
        .then(pl.when(is_call).then(pl.lit("call has no usage")).otherwise(pl.lit("no count is given")))
        .when(complete("processed") & pl.col(OUTPUT).is_null())
        .then(pl.lit("output count is a placeholder or absent"))
        .when(by_design)
        .then(pl.format("source does not give the counts of the {} basis", "basis"))
        .otherwise(pl.lit("a count is absent"))
    )
    return as_gaps(
        rows.filter(pl.col("in_basis") | ~all_it_can_give()),
        reason=reason,
        closable=~pl.col("cut"),
        unknown=unknown_kinds(),
        unit=unit_of_row,
        in_cost=has_counts | pl.col("cut") | (pl.col("cost_reported_usd").fill_null(0) == 0),
    )


def empty_run_gaps(runs: pl.DataFrame, rows: pl.DataFrame, gaps: pl.DataFrame, agents: pl.DataFrame) -> pl.DataFrame:
    accounted = pl.concat([rows["run"].unique(), gaps.filter(pl.col("closed_for").is_null(), "in_basis")["run"]])
    has_log = pl.col("run").is_in(agents["run"].implode())
    return as_gaps(
        runs.filter(~pl.col("run").is_in(accounted.implode())),
        role=pl.lit("unattributed"),
        unit=pl.lit("run"),
        reason=pl.when(has_log)
        .then(pl.lit("run's logs hold no usage of its own"))
        .otherwise(pl.lit("run has no transcript or usage")),
    )
