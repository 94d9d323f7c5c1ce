"""Which runs there were, which sessions belong to each, and how each was graded."""

from dataclasses import dataclass

import polars as pl

from fullcount.read.frames import Places
from fullcount.stages import frames
from fullcount.stages.identify.link import Linked
from fullcount.stages.keys import look_up
from fullcount.stages.refusal import refuse
from fullcount.stages.runs.grade import grade
from fullcount.stages.runs.place import place
from fullcount_schemas.base import Frame
from fullcount_schemas.records import Exclusions


@dataclass(frozen=True)
class Runs:
    runs: Frame[frames.GradedRuns]
    members: Frame[frames.Members]
    exclusions: Frame[Exclusions]
    problems: Frame[frames.Problems]


def find_runs(linked: Linked, places: Frame[Places], settings: Frame[frames.Settings]) -> Runs:
    placed = place(linked.nodes, linked.outcomes, places)
    refuse(
        settings.filter(pl.col("error").is_null()).join(placed.runs, on="study", how="anti"),
        pl.format("nothing usable in {}: its files name no run", "study"),
    )
    graded = grade(placed.runs, placed.outcomes, settings)
    members = frames.Members.stack(look_up(linked.nodes, placed.sessions, ["session"]))
    return Runs(graded.runs, members, graded.exclusions, placed.problems)
