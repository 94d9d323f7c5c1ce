"""Join what the files say about agents into one tree: a `node` per agent, with its session and role."""

from dataclasses import dataclass

import polars as pl

from fullcount.read.frames import PLACE_KEYS, Stated
from fullcount.stages import frames
from fullcount.stages.joins import LOOK_UP
from fullcount.stages.order import ordered
from fullcount_schemas.base import Frame

IDENTITY = ["place", "agent_id"]
MAX_DEPTH_DOUBLINGS = 20


@dataclass(frozen=True)
class Linked:
    nodes: Frame[frames.Nodes]
    calls: Frame[frames.LinkedCalls]
    agents: Frame[frames.LinkedAgents]
    totals: Frame[frames.LinkedTotals]
    gaps: Frame[frames.LinkedGaps]
    outcomes: Frame[frames.LinkedOutcomes]


def link(stated: Stated) -> Linked:
    agents = _one_id_per_spawn(stated.agents)
    nodes = _tree(agents, stated)
    lookup = nodes.select(*IDENTITY, "node", "session", agent_role="role", session_role="entry_role")

    def attach(rows: pl.DataFrame) -> pl.DataFrame:
        joined = rows.join(lookup if rows.height else lookup.clear(), on=IDENTITY, **LOOK_UP)
        # A reader calls its own top agent the driver, not knowing that it worked for another.
        own = pl.when(pl.col("role") != "driver").then("role")
        role = _under_entry(pl.coalesce(own, "agent_role"), pl.col("session_role"))
        return joined.with_columns(role=role).drop("agent_role", "session_role", "entry_role")

    outcomes = stated.outcomes.join(lookup.select(*IDENTITY, "session"), on=IDENTITY, **LOOK_UP)
    calls, agents, totals, gaps = map(attach, (stated.calls, agents, stated.totals, stated.gaps))
    return Linked(nodes.drop("entry_role"), calls, agents, totals, gaps, outcomes.drop("entry_role"))


def _under_entry(role: pl.Expr, entry_role: pl.Expr) -> pl.Expr:
    """A study file that gives a session another role gives it to the session's children too."""
    return pl.when((entry_role != "driver") & role.is_in(["driver", "worker"])).then(entry_role).otherwise(role)


def _one_id_per_spawn(agents: pl.DataFrame) -> pl.DataFrame:
    """A parent may know a child only by the tool call that spawned it."""
    spawn = ["place", "spawn_id"]
    best = (
        agents.drop_nulls("spawn_id")
        .sort("logged", pl.col("agent_id") != pl.col("spawn_id"), descending=True, maintain_order=True)
        .unique(spawn, keep="first")
        .select(*spawn, best_id="agent_id")
    )
    mentioned_id = pl.when(~pl.col("logged")).then("best_id")
    renamed = agents.join(best, on=spawn, **LOOK_UP)
    renamed = renamed.with_columns(agent_id=pl.coalesce(mentioned_id, "agent_id")).drop("best_id")
    return (
        renamed.join(best, left_on=["place", "parent_id"], right_on=spawn, **LOOK_UP)
        .with_columns(parent_id=pl.coalesce("best_id", "parent_id"))
        .drop("best_id")
    )


def _tree(agents: pl.DataFrame, stated: Stated) -> pl.DataFrame:
    origin = ["study", "harness", "entry_role", "file"]
    described = (
        # A parent's word comes first. A forked child replays its parent's spawns; the real parent has the shorter id.
        agents.with_columns(parent_id=pl.when(pl.col("parent_id") != pl.col("agent_id")).then("parent_id"))
        .sort("logged", pl.col("parent_id").str.len_bytes(), "file", nulls_last=True, maintain_order=True)
        .group_by(IDENTITY, maintain_order=True)
        .agg(
            pl.col("parent_id", "role", "name", *PLACE_KEYS, "variant", "suite", "batch").first(ignore_nulls=True),
            pl.col(origin).last(),
            opened=pl.col("started").first(ignore_nulls=True),
            has_log=pl.col("logged").any(),
        )
    )
    mentions = [rows.select(*IDENTITY, *origin) for rows in (stated.calls, stated.totals, stated.gaps)]
    mentions.append(described.select("place", pl.col("parent_id").alias("agent_id"), *origin).drop_nulls("agent_id"))
    undescribed = pl.concat(mentions).join(described, on=IDENTITY, how="anti", maintain_order="left")
    nodes = pl.concat([described, undescribed.unique(IDENTITY, keep="first", maintain_order=True)], how="diagonal")
    nodes = ordered(nodes, *IDENTITY).with_row_index("node")
    parents = nodes.select("place", parent_id="agent_id", parent="node")
    parents = parents.filter(pl.col("parent_id").is_in(nodes["parent_id"].drop_nulls().implode()))
    nodes = nodes.join(parents, on=["place", "parent_id"], **LOOK_UP)

    parent = nodes.select(pl.coalesce("parent", "node")).to_series()
    top = parent
    for _ in range(MAX_DEPTH_DOUBLINGS):
        top, below = top.gather(top), top
        if top.equals(below):
            break
    in_a_loop = parent.gather(top) != top  # only damage can make an agent its own ancestor
    nodes = nodes.with_columns(session=pl.when(in_a_loop).then("node").otherwise(top))
    is_session = pl.col("node") == pl.col("session")
    session_role = pl.coalesce("role", pl.lit("driver")).gather("session")
    child_role = pl.when(session_role.is_in(["judge", "side"])).then(session_role).otherwise(pl.lit("worker"))
    entry_role = pl.col("entry_role").gather("session")
    role = pl.coalesce("role", pl.when(is_session).then(pl.lit("driver")).otherwise(child_role))
    return nodes.with_columns(
        role=_under_entry(role, entry_role),
        entry_role=entry_role,
        parent_id=pl.when(~is_session).then("parent_id"),
        has_log=pl.col("has_log").fill_null(False),
    ).drop("parent")
