"""From what the files say to what happened: each agent, call and total once."""

from dataclasses import dataclass

import polars as pl

from fullcount.read.frames import Frames
from fullcount.stages import absence
from fullcount.stages.copies import without_earlier_copies
from fullcount.stages.dedupe import dedupe
from fullcount.stages.link import link
from fullcount.stages.totals import standing


@dataclass(frozen=True)
class Identified:
    """Every row names its `node` and `session`, which are row numbers of `agent_ids`."""

    agent_ids: pl.Series
    agents: pl.DataFrame
    spans: pl.DataFrame
    calls: pl.DataFrame
    claims: pl.DataFrame
    totals: pl.DataFrame
    gaps: list[pl.DataFrame]
    outcomes: pl.DataFrame
    problems: list[pl.DataFrame]


def identify(frames: Frames) -> Identified:
    linked = link(without_earlier_copies(frames))
    deduped = dedupe(linked.frames.calls, linked.nodes)
    own = absence.without_copied_history(linked.frames, deduped.calls, deduped.claims)
    totals = standing(own.totals, deduped.claims, linked.nodes)
    return Identified(
        agent_ids=linked.nodes["agent_id"],
        agents=absence.present_agents(linked.nodes, own, deduped.calls),
        spans=own.agents,
        calls=deduped.calls,
        claims=deduped.claims,
        totals=totals.totals,
        gaps=[own.gaps, totals.gaps],
        outcomes=own.outcomes,
        problems=[own.problems, deduped.problems, totals.problems],
    )
