"""From what the files say to what happened: each agent, call and total once."""

from dataclasses import dataclass

import polars as pl

from fullcount.read.frames import Stated
from fullcount.stages import frames
from fullcount.stages.identify.agents import present_agents, without_copied_history
from fullcount.stages.identify.copies import without_earlier_copies
from fullcount.stages.identify.counters import latest_totals
from fullcount.stages.identify.dedupe import dedupe
from fullcount.stages.identify.link import link
from fullcount.stages.identify.relayed import join_relayed
from fullcount.stages.identify.tables import with_one_name
from fullcount_schemas.base import Frame


@dataclass(frozen=True)
class Identified:
    nodes: Frame[frames.Nodes]
    agents: Frame[frames.Agents]
    spans: Frame[frames.LinkedAgents]
    calls: Frame[frames.Calls]
    duplicates: Frame[frames.Duplicates]
    totals: Frame[frames.LinkedTotals]
    gaps: Frame[frames.LinkedGaps]
    problems: Frame[frames.Problems]

    @property
    def agent_ids(self) -> pl.Series:
        return self.nodes["agent_id"]


def identify(stated: Stated, members: Frame[frames.Members]) -> Identified:
    stated = join_relayed(without_earlier_copies(with_one_name(stated, members)), members)
    linked = link(stated)
    deduped = dedupe(linked.calls, linked.nodes)
    own = without_copied_history(linked, deduped)
    counted = latest_totals(own.totals, deduped.duplicates, linked.nodes)
    return Identified(
        nodes=linked.nodes,
        agents=present_agents(own, deduped.calls),
        spans=own.agents,
        calls=deduped.calls,
        duplicates=deduped.duplicates,
        totals=counted.totals,
        gaps=frames.LinkedGaps.stack(own.gaps, counted.gaps),
        problems=frames.Problems.stack(stated.problems, deduped.problems, counted.problems),
    )
