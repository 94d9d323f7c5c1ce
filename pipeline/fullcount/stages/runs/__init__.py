"""Which runs there were, which sessions belong to each, and how each was graded."""

from dataclasses import dataclass

import polars as pl

from fullcount.read.frames import Places, looked_up
from fullcount.stages import frames
from fullcount.stages.identify import Identified
from fullcount.stages.refusal import refuse
from fullcount.stages.runs.grade import grade
from fullcount.stages.runs.place import place
from fullcount_schemas.base import Frame
from fullcount_schemas.records import Exclusions


@dataclass(frozen=True)
class Runs:
    runs: Frame[frames.GradedRuns]
    run_of_session: pl.Series
    exclusions: Frame[Exclusions]
    problems: Frame[frames.Problems]

    def placed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """`rows` with the `run` and `basis` of their sessions."""
        run = self.run_of_session.gather(rows["session"])
        return rows.with_columns(run=run, basis=looked_up(self.runs["basis"], run))


def find_runs(found: Identified, places: Frame[Places], settings: Frame[frames.Settings]) -> Runs:
    placed = place(found.agents, found.outcomes, places)
    refuse(
        settings.filter(pl.col("error").is_null()).join(placed.runs, on="study", how="anti"),
        pl.format("nothing usable in {}: its files name no run", "study"),
    )
    graded = grade(placed.runs, placed.outcomes, settings)
    run_of_session = pl.repeat(None, len(found.agent_ids), dtype=pl.UInt32, eager=True)
    run_of_session.scatter(placed.sessions["session"], placed.sessions["run"])
    return Runs(graded.runs, run_of_session, graded.exclusions, placed.problems)
