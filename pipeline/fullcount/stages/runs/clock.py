"""A run's elapsed time: stated, else the harness's, else timestamps without pauses. Overlaps never add."""

import polars as pl

from fullcount.stages import frames
from fullcount.stages.counts import ALL_KINDS, total_or_null
from fullcount.stages.joins import LOOK_UP
from fullcount_schemas.base import Frame


def timed(
    runs: Frame[frames.GradedRuns],
    agents: Frame[frames.RunAgents],
    spans: Frame[frames.RunSpans],
    rows: Frame[frames.Rows],
    totals: Frame[frames.RunTotals],
    gaps: Frame[frames.Gaps],
) -> Frame[frames.TimedRuns]:
    """Timestamps that stop early give only a lower bound."""
    lost_time = pl.col("lost").eq_missing("end") | (
        (pl.col("unit") == "run") & (pl.col("unknown") == ALL_KINDS) & ~pl.col("closable")
    )
    cut_off = gaps.filter(pl.col("closed_for").is_null(), lost_time)["run"].implode()
    is_floor = (pl.col("wall_source") == "timestamps") & pl.col("run").is_in(cut_off)
    times = pl.concat([agents.select("run", "start"), rows.select("run", start="timestamp")])
    sources = {"stated": "stated_wall_s", "harness": "harness_s", "timestamps": "active_s"}
    source = pl.coalesce(pl.when(pl.col(column).is_not_null()).then(pl.lit(name)) for name, column in sources.items())
    return (
        runs.join(_harness_durations(agents, totals), on="run", **LOOK_UP)
        .join(_active_seconds(spans), on="run", **LOOK_UP)
        .with_columns(wall_known_s=pl.coalesce(*sources.values(), 0.0), wall_source=source)
        .with_columns(wall_s=pl.when(pl.col("wall_source").is_not_null() & ~is_floor).then("wall_known_s"))
        .drop("harness_s", "active_s")
        .join(times.group_by("run").agg(pl.col("start").min()), on="run", **LOOK_UP)
    )


def _harness_durations(agents: pl.DataFrame, totals: pl.DataFrame) -> pl.DataFrame:
    timed = (
        totals.filter(
            pl.col("duration_s").is_not_null(), pl.col("until").is_null(), pl.col("node") == pl.col("session")
        )
        .unique(["session", "scope", "series", "file", "line"])
        .group_by("session", "scope")
        .agg(pl.col("duration_s").sum().round(6))
        .group_by("session")
        .agg(counted_s=pl.col("duration_s").max())
    )
    # A row of a usage table is a session too, but it has no time of its own to add.
    drivers = agents.filter(pl.col("node") == pl.col("session"), pl.col("role") == "driver")
    drivers = drivers.join(timed, on="session", **LOOK_UP).with_columns(
        harness_s=pl.coalesce("duration_s", "counted_s")
    )
    drivers = drivers.filter(pl.col("harness_s").is_not_null() | pl.col("start").is_not_null()).sort(
        "run", "start", "node"
    )
    overlaps = pl.col("start") < pl.col("end").cum_max().shift().over("run")
    return (
        drivers.with_columns(harness_s=pl.when(~overlaps.fill_null(False)).then("harness_s"))
        .group_by("run")
        .agg(total_or_null("harness_s"))
    )


def _active_seconds(spans: pl.DataFrame) -> pl.DataFrame:
    """The length of the union of each run's spans."""
    spans = spans.filter(pl.col("ended") > pl.col("started")).select("run", "started", "ended").sort("run", "started")
    counted_until = pl.col("ended").cum_max().shift().over("run")
    new = (pl.col("ended") - pl.max_horizontal("started", counted_until)).dt.total_microseconds().clip(0)
    return spans.with_columns(new=new).group_by("run").agg(active_s=(pl.col("new").sum() / 1e6).round(6))
