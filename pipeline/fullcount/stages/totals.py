"""Decide which of a harness's totals stand: one per counter, less what it inherited, and none counted twice."""

from dataclasses import dataclass

import polars as pl

from fullcount.stages.counts import KINDS, known
from fullcount.stages.reconcile import STATED_SCOPES
from fullcount.stages.refusal import refuse, where

SERIES = ["place", "series", "scope"]
SNAPSHOT = [*SERIES, "file", "line"]
COUNTERS = (*KINDS, "cache_write_1h_tokens", "reasoning_tokens", "unsplit_tokens", "web_searches", "cost_reported_usd")


@dataclass(frozen=True)
class Standing:
    totals: pl.DataFrame
    problems: pl.DataFrame
    gaps: pl.DataFrame  # totals that leave their run's share unknown, each with its `reason`


def standing(totals: pl.DataFrame, claims: pl.DataFrame, nodes: pl.DataFrame) -> Standing:
    totals = totals.with_columns(output_floor=pl.lit(0, pl.Int64))
    ids = nodes["agent_id"]
    # The same session under two runs: its calls went to one, so its totals must not bring them back in the other.
    twins = claims.filter(ids.gather(claims["session"]) == ids.gather(claims["owner"]))["session"]
    totals = totals.filter(~pl.col("session").is_in(twins.implode()))
    totals, shared = _once_if_shared(totals, ids)
    single, counters = totals.filter(pl.col("series").is_null()), totals.filter(pl.col("series").is_not_null())
    if _stand_as_they_are(counters):
        return Standing(pl.concat([single, counters]), _problems(counters.clear(), ""), shared)

    baselines, counters = counters.filter("baseline"), counters.filter(~pl.col("baseline"))
    counters = counters.unique([*SNAPSHOT, "model"], keep="first", maintain_order=True)
    snapshots = counters.group_by("study", *SNAPSHOT, maintain_order=True).agg(
        pl.col("session", "mark", "inherits", "duration_s", "until").first(), size=known("total").sum()
    )
    _refuse_conflicts(snapshots)
    latest = snapshots.sort(
        "size", pl.col("until").is_null(), pl.col("duration_s").fill_null(0), descending=True, maintain_order=True
    ).unique(SERIES, keep="first", maintain_order=True)
    repeated = latest.sort("place").filter(~pl.struct("study", "series", "scope", "size").is_first_distinct())
    latest = latest.join(repeated, on=SERIES, how="anti")

    origins = _origins(snapshots, latest)
    heirs = snapshots.filter(pl.col("inherits").is_not_null()).join(origins, on=SERIES, how="anti")
    # Part of such a total is counted in another session, and nothing says how much.
    unclear = heirs.join(claims, on="session", how="semi")
    latest = latest.join(unclear, on=SERIES, how="anti")

    inherited = origins.join(counters, left_on=[f"{key}_origin" for key in SNAPSHOT], right_on=SNAPSHOT)
    opening = pl.concat(
        [rows.select(*SERIES, "model", *COUNTERS, "duration_s") for rows in (baselines, inherited)]
    ).unique([*SERIES, "model"], keep="first", maintain_order=True)
    kept = counters.join(latest, on=SNAPSHOT, how="semi", nulls_equal=True, maintain_order="left")
    return Standing(
        pl.concat([single, _less(kept, opening)]),
        pl.concat(
            [
                _problems(repeated, "two runs both claim this total, which counts once, in the other"),
                _problems(unclear, "this total includes an unknown part of another session's, so it is not used"),
            ]
        ),
        shared,
    )


def _stand_as_they_are(counters: pl.DataFrame) -> bool:
    """Each counter is stated once and began at zero, as in most tables."""
    once = counters["series"].hash().n_unique() == counters.height
    return once and not (counters["inherits"].count() or counters["baseline"].any())


def _once_if_shared(totals: pl.DataFrame, ids: pl.Series) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Of a counter that several runs claim, only the largest state stands, and nothing says whose it is."""
    shared = totals.filter("sharable")
    if shared.height:
        counter = ["study", "series"]
        shared = shared.with_columns(claimant=ids.gather(shared["session"]))
        shared = shared.filter(pl.col("claimant").n_unique().over(counter) > 1)
        smaller = shared.sort(known("total"), descending=True, maintain_order=True)
        smaller = smaller.filter(~pl.struct(counter).is_first_distinct())
        totals = totals.join(smaller, on=["node", "series", "file"], how="anti", maintain_order="left")
    reason = pl.lit("another run shares this total, which counts once")
    return totals, shared.with_columns(reason=reason, closable=False, unit=pl.lit("run"))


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
    heirs = snapshots.drop_nulls("inherits").select("study", *SERIES, "inherits", "size")
    marked = snapshots.filter(pl.col("mark").ne_missing(pl.col("inherits"))).select("study", *SNAPSHOT, "mark", "size")
    marked = marked.rename({key: f"{key}_origin" for key in (*SNAPSHOT, "size")})
    return (
        heirs.join(latest, on=SERIES, how="semi")
        .join(marked, left_on=["study", "inherits"], right_on=["study", "mark"])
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
        totals.join(
            opening.drop("duration_s"),
            on=[*SERIES, "model"],
            how="left",
            suffix="_opening",
            nulls_equal=True,
            maintain_order="left",
        )
        .join(durations, on=SERIES, how="left", maintain_order="left")
        .with_columns(map(less, (*COUNTERS, "duration_s")))
        .select(totals.columns)
    )


def _problems(rows: pl.DataFrame, detail: str) -> pl.DataFrame:
    return rows.select("study", "file", "line").with_columns(kind=pl.lit("disagreement"), detail=pl.lit(detail))
