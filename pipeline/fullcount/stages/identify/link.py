"""Join what the files say about agents into one tree: a `node` per agent, with its session and role."""

from dataclasses import dataclass

import polars as pl

from fullcount.read.frames import PLACE_KEYS, Stated
from fullcount.stages import frames
from fullcount.stages.joins import LOOK_UP
from fullcount.stages.keys import look_up, merged, positions
from fullcount.stages.order import ordered
from fullcount_schemas.base import Frame

IDENTITY = ["place", "agent_id"]
ORIGIN = ["study", "harness", "entry_role", "file"]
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
        joined = look_up(rows, lookup, IDENTITY)
        # A reader calls its own top agent the driver, not knowing that it worked for another.
        own = pl.when(pl.col("role") != "driver").then("role")
        role = _under_entry(pl.coalesce(own, "agent_role"), pl.col("session_role"))
        return joined.with_columns(role=role).drop("agent_role", "session_role", "entry_role")

    outcomes = look_up(stated.outcomes, lookup.select(*IDENTITY, "session"), IDENTITY)
    calls, agents, totals, gaps = map(attach, (stated.calls, agents, stated.totals, stated.gaps))
    return Linked(nodes.drop("entry_role"), calls, agents, totals, gaps, outcomes.drop("entry_role"))


def _under_entry(role: pl.Expr, entry_role: pl.Expr) -> pl.Expr:
    """A study file that gives a session another role gives it to the session's children too."""
    return pl.when((entry_role != "driver") & role.is_in(["driver", "worker"])).then(entry_role).otherwise(role)


def _one_id_per_spawn(agents: pl.DataFrame) -> pl.DataFrame:
    """A parent may know a child only by the tool call that spawned it."""
    if not agents["spawn_id"].count():
        return agents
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


def _described(agents: pl.DataFrame) -> pl.DataFrame:
    """What the rows of each agent say together."""
    return (
        # A parent's word comes first. A forked child replays its parent's spawns; the real parent has the shorter id.
        agents.sort("has_log", pl.col("parent_id").str.len_bytes(), "file", nulls_last=True, maintain_order=True)
        .group_by(IDENTITY)
        .agg(
            pl.col("parent_id", "role", "name", *PLACE_KEYS, "variant", "suite", "batch").first(ignore_nulls=True),
            pl.col(ORIGIN).last(),
            pl.col("opened").first(ignore_nulls=True),
            pl.col("has_log").any(),
        )
    )


def _tree(agents: pl.DataFrame, stated: Stated) -> pl.DataFrame:
    agents = agents.with_columns(parent_id=pl.when(pl.col("parent_id") != pl.col("agent_id")).then("parent_id"))
    described = merged(agents.rename({"started": "opened", "logged": "has_log"}), IDENTITY, _described)

    def parents_of(children: pl.DataFrame) -> pl.DataFrame:
        return children.select("place", pl.col("parent_id").alias("agent_id"), *ORIGIN)

    parents = parents_of(described.drop_nulls("parent_id").sort("has_log", "file"))
    mentions = pl.concat(rows.select(parents.columns) for rows in (stated.calls, stated.totals, stated.gaps, parents))
    undescribed = mentions.filter(positions(mentions, described, IDENTITY).is_null()).unique(IDENTITY, keep="first")
    nodes = ordered(pl.concat([described, undescribed], how="diagonal"), *IDENTITY).with_row_index("node")
    nodes = nodes.with_columns(parent=positions(parents_of(nodes), nodes, IDENTITY))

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
