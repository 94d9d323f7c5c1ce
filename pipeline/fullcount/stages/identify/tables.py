"""Tables that name one run in different ways, such as `007` and `7`, or by a column and by the study file.

`read.table_overlap` compares the tables that name it alike. That these are one run is known only once runs are placed.
"""

from dataclasses import replace

import polars as pl

from fullcount import formats
from fullcount.formats.table.columns import SERIES_MARK
from fullcount.read.frames import PLACE_KEYS, Stated
from fullcount.stages import frames
from fullcount.stages.identify.link import IDENTITY
from fullcount.stages.keys import look_up
from fullcount.stages.refusal import refuse, where
from fullcount_schemas.base import Frame

ROLE = ["run", "scope", "role"]


def with_one_name(stated: Stated, members: Frame[frames.Members]) -> Stated:
    """Give a copy's rows the ids of the original's, so that they count once, or conflict, as any copy's do."""
    totals = stated.totals.drop_nulls("series")
    rows = totals.filter(pl.col("harness").is_in(formats.by_hand(*totals["harness"].drop_nulls().unique())))
    if rows["place"].n_unique() < 2 and rows["file"].n_unique() < 2:
        return stated
    source, identity = pl.struct("place", "file").hash(), pl.struct(IDENTITY).hash()
    rows = look_up(rows, members.select(*IDENTITY, "run"), IDENTITY).filter(_varies(source, *ROLE))
    names = stated.agents.select(*IDENTITY, spelling=pl.struct("place", *PLACE_KEYS).hash()).unique(IDENTITY)
    detail = pl.col("series").str.split(SERIES_MARK).list.tail(4)  # the agent, call, provider and model
    rows = look_up(rows, names, IDENTITY).with_columns(
        agent=detail.list.first(), detail=detail.list.join(SERIES_MARK), shape=detail.list.eval(pl.element() != "")
    )
    rows = rows.filter((_varies(pl.col("spelling"), *ROLE) | _varies(identity, *ROLE, "agent")).any().over(ROLE))
    if rows.is_empty():
        return stated

    same, cost = [*ROLE, "detail"], pl.col("cost_reported_usd")
    in_every_table = source.n_unique().over(same) == source.n_unique().over(ROLE)
    may_sum_up = _varies(pl.col("shape").hash(), *ROLE) & ~in_every_table
    differs = ((cost.max() - cost.min() > 0.005) | (pl.col("mark").min() != pl.col("mark").max())).over(same)
    is_unclear = may_sum_up | differs | _varies(identity, *ROLE, "agent", "place", "file")
    rows = rows.with_columns(first=where.first().over(ROLE), is_first=source == source.first().over(ROLE))
    refuse(
        rows.filter(is_unclear.any().over(ROLE), ~pl.col("is_first")),
        pl.format(
            "{} and {} give usage for one run under different names, and neither is a copy of the other;"
            " read only one, or name the run and its roles alike in both",
            "first",
            where,
        ),
    )
    originals = rows.select(*IDENTITY, pl.col(IDENTITY).first().over(*ROLE, "agent").name.prefix("original_"))
    originals = originals.unique(IDENTITY, keep="first")

    def renamed(frame: pl.DataFrame) -> pl.DataFrame:
        found = look_up(frame, originals, IDENTITY)
        ids = {name: pl.coalesce(f"original_{name}", name) for name in IDENTITY}
        if "series" in frame.columns:  # it begins with the agent's id
            ids["series"] = ids["agent_id"] + pl.col("series").str.strip_prefix(pl.col("agent_id"))
            ids["series"] = pl.when(pl.col("original_place").is_null()).then("series").otherwise(ids["series"])
        return found.with_columns(**ids).select(frame.columns)

    return replace(stated, agents=renamed(stated.agents), totals=renamed(stated.totals), gaps=renamed(stated.gaps))


def _varies(value: pl.Expr, *within: str) -> pl.Expr:
    return (value.min() != value.max()).over(within)
