"""Keep one total per counter: its latest, less what a fork inherited, and in one run only."""

from dataclasses import dataclass

import polars as pl

from fullcount import formats
from fullcount.stages import frames
from fullcount.stages.counts import KINDS, STATED_SCOPES
from fullcount.stages.joins import LOOK_UP
from fullcount.stages.refusal import refuse, where
from fullcount_schemas.base import Frame

TOKENS = pl.sum_horizontal(*KINDS, "unsplit_tokens")
SERIES = ["place", "series", "scope"]
SNAPSHOT = [*SERIES, "file", "line"]
COUNTERS = (*KINDS, "cache_write_1h_tokens", "reasoning_tokens", "unsplit_tokens", "web_searches", "cost_reported_usd")


@dataclass(frozen=True)
class Counted:
    totals: Frame[frames.LinkedTotals]
    problems: Frame[frames.Problems]
    gaps: Frame[frames.LinkedGaps]  # for totals that leave their run's share unknown


def latest_totals(
    totals: Frame[frames.LinkedTotals], duplicates: Frame[frames.Duplicates], nodes: Frame[frames.Nodes]
) -> Counted:
    ids = nodes["agent_id"]
    # The same session under two runs: its calls went to one, so its totals must not bring them back in the other.
    twins = duplicates.filter(ids.gather(duplicates["session"]) == ids.gather(duplicates["owner"]))["session"]
    totals = totals.filter(~pl.col("session").is_in(twins.implode()))
    totals, shared = _once_if_shared(totals, ids)
    single, counters = totals.filter(pl.col("series").is_null()), totals.filter(pl.col("series").is_not_null())
    if _stated_once(counters):
        return Counted(pl.concat([single, counters]), _problems(counters.clear(), ""), shared)

    baselines, counters = counters.filter("baseline"), counters.filter(~pl.col("baseline"))
    counters = counters.unique([*SNAPSHOT, "model"], keep="last", maintain_order=True)  # as in a JSON array
    snapshots = counters.group_by("study", *SNAPSHOT, maintain_order=True).agg(
        pl.col("session", "mark", "inherits", "duration_s", "until", "harness").first(), size=TOKENS.sum()
    )
    _refuse_conflicts(snapshots)
    latest = snapshots.sort(
        "size", pl.col("until").is_null(), pl.col("duration_s").fill_null(0), descending=True, maintain_order=True
    ).unique(SERIES, keep="first", maintain_order=True)
    # Equal rows in the tables of two runs are each run's own. Only a log's ids can show that one is a copy.
    logged = latest.filter(~pl.col("harness").is_in(formats.by_hand(*latest["harness"].drop_nulls().unique())))
    repeated = logged.sort("place").filter(~pl.struct("study", "series", "scope", "size").is_first_distinct())
    latest = latest.join(repeated, on=SERIES, how="anti")

    origins = _origins(snapshots, latest)
    forks = snapshots.filter(pl.col("inherits").is_not_null()).join(origins, on=SERIES, how="anti")
    # Part of such a total is counted in another session, and nothing says how much.
    unclear = forks.join(duplicates, on="session", how="semi")
    latest = latest.join(unclear, on=SERIES, how="anti")

    inherited = origins.join(counters, left_on=[f"{key}_origin" for key in SNAPSHOT], right_on=SNAPSHOT, validate="m:m")
    opening = pl.concat(
        [rows.select(*SERIES, "model", *COUNTERS, "duration_s") for rows in (baselines, inherited)]
    ).unique([*SERIES, "model"], keep="first", maintain_order=True)
    kept = counters.join(latest, on=SNAPSHOT, how="semi", nulls_equal=True, maintain_order="left")
    return Counted(
        pl.concat([single, _less(kept, opening)]),
        pl.concat(
            [
                _problems(repeated, "two runs both claim this total, which counts once, in the other"),
                _problems(unclear, "this total includes an unknown part of another session's, so it is not used"),
            ]
        ),
        shared,
    )


def _stated_once(counters: pl.DataFrame) -> bool:
    """Each counter is stated once and began at zero, as in most tables."""
    once = counters["series"].hash().n_unique() == counters.height
    return once and not (counters["inherits"].count() or counters["baseline"].any())


def _once_if_shared(totals: pl.DataFrame, ids: pl.Series) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Of a counter that several runs claim, only the largest state is kept, and nothing says whose it is."""
    shared = totals.filter("sharable")
    if shared.height:
        counter = ["study", "series"]
        shared = shared.with_columns(holder=ids.gather(shared["session"]))
        shared = shared.filter(pl.col("holder").n_unique().over(counter) > 1)
        smaller = shared.sort(TOKENS, descending=True, maintain_order=True)
        smaller = smaller.filter(~pl.struct(counter).is_first_distinct())
        totals = totals.join(smaller, on=["node", "series", "file"], how="anti", maintain_order="left")
    reason = pl.lit("another run shares this total, which counts once")
    return totals, frames.LinkedGaps.padded(shared, reason=reason, closable=pl.lit(False), unit=pl.lit("run"))


def _refuse_conflicts(snapshots: pl.DataFrame) -> None:
    """A harness's counter grows, but what a user states for a role or a run has one value."""
    stated = snapshots.filter(pl.col("scope").is_in(STATED_SCOPES))
    first_size, first_place = pl.col("size").first().over(SERIES), where.first().over(SERIES)
    refuse(
        stated.with_columns(first_size=first_size, first_place=first_place).filter(pl.col("size") != first_size),
        pl.format(
            "{} and {} conflict over one run's usage: {} and {} tokens", "first_place", where, "first_size", "size"
        ),
    )


def _origins(snapshots: pl.DataFrame, latest: pl.DataFrame) -> pl.DataFrame:
    """For each series that began as a fork, the snapshot of another series that it began from."""
    forks = snapshots.drop_nulls("inherits").select("study", *SERIES, "inherits", "size")
    marked = snapshots.filter(pl.col("mark").ne_missing(pl.col("inherits"))).select("study", *SNAPSHOT, "mark", "size")
    marked = marked.rename({key: f"{key}_origin" for key in (*SNAPSHOT, "size")})
    return (
        forks.join(latest, on=SERIES, how="semi")
        .join(marked, left_on=["study", "inherits"], right_on=["study", "mark"], validate="m:m")
        .filter(pl.col("series") != pl.col("series_origin"), pl.col("size_origin") <= pl.col("size"))
        .sort("size_origin", "file_origin", "line_origin")
        .unique(SERIES, keep="last")
        .select(*SERIES, *(f"{key}_origin" for key in SNAPSHOT))
    )


def _less(totals: pl.DataFrame, opening: pl.DataFrame) -> pl.DataFrame:
    def less(column: str) -> pl.Expr:
        return (pl.col(column) - pl.col(f"{column}_opening").fill_null(0)).clip(0).alias(column)

    durations = opening.group_by(SERIES).agg(duration_s_opening=pl.col("duration_s").max())
    return (
        totals.join(opening.drop("duration_s"), on=[*SERIES, "model"], suffix="_opening", nulls_equal=True, **LOOK_UP)
        .join(durations, on=SERIES, **LOOK_UP)
        .with_columns(map(less, (*COUNTERS, "duration_s")))
        .select(totals.columns)
    )


def _problems(rows: pl.DataFrame, detail: str) -> pl.DataFrame:
    return rows.select("study", "file", "line").with_columns(kind=pl.lit("disagreement"), detail=pl.lit(detail))
