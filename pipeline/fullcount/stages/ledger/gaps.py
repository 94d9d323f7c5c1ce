"""Absence is evidence: the gaps that follow from what the logs do not hold."""

import polars as pl

from fullcount.stages import frames
from fullcount.stages.counts import (
    ALL_KINDS,
    OUTPUT,
    all_it_can_give,
    complete,
    has_counts,
    on_basis,
    unknown_kinds,
    unsplit_basis,
)
from fullcount_schemas.base import Frame

at_end = pl.col("lost").eq_missing("end")
DEFAULTS = {"unit": "call", "closable": True, "in_basis": True, "in_cost": True, "unknown": ALL_KINDS}
unit_of_row = (
    pl.when(pl.col("kind") == "call")
    .then(pl.lit("call"))
    .when(pl.col("role") == "worker")
    .then(pl.lit("worker"))
    .otherwise(pl.lit("run"))
)


def as_gaps(rows: pl.DataFrame, **values: pl.Expr) -> Frame[frames.Gaps]:
    """`rows` in the shape of a gap, with defaults for the columns that they and `values` lack."""
    return frames.Gaps.padded(rows.with_columns(**values), **{name: pl.lit(value) for name, value in DEFAULTS.items()})


def driver_gaps(agents: Frame[frames.RunAgents]) -> Frame[frames.Gaps]:
    """Workers and judges serve a driver, so a run that shows only them has lost its log."""
    driven = agents.filter(pl.col("role").is_in(["driver", "unattributed"]))["run"].implode()
    return as_gaps(
        agents.filter(~pl.col("run").is_in(driven)).unique("run", keep="first").select("study", "run", "file"),
        role=pl.lit("driver"),
        unit=pl.lit("run"),
        reason=pl.lit("run has no driver's log or usage"),
    )


def usage_gaps(rows: Frame[frames.Rows]) -> Frame[frames.Gaps]:
    """A gap for each call or aggregate that lacks a count."""
    # One count for all kinds is complete, yet serves no narrower basis.
    rows = rows.filter(~complete("total") | unsplit_basis.is_not_null())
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
        lost=pl.when(is_call, ~has_counts, pl.col("role") != "side").then(pl.lit("reply")),
        has_bill=~pl.col("cut") & (pl.col("cost_reported_usd") > 0),
        in_cost=has_counts | pl.col("cut") | (pl.col("cost_reported_usd").fill_null(0) == 0),
    )


def empty_run_gaps(
    runs: Frame[frames.GradedRuns], rows: Frame[frames.Rows], gaps: Frame[frames.Gaps], agents: Frame[frames.RunAgents]
) -> Frame[frames.Gaps]:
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
