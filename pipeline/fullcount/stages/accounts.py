"""What the stages have made of the evidence, before any sum."""

from dataclasses import dataclass

import polars as pl


@dataclass(frozen=True)
class Accounts:
    settings: pl.DataFrame  # one row per study
    runs: pl.DataFrame  # graded and timed; row number = run
    agents: pl.DataFrame
    agent_ids: pl.Series  # by node
    rows: pl.DataFrame  # priced calls and aggregates
    gaps: pl.DataFrame  # closed ones too
    totals: pl.DataFrame  # those that agree with their calls
    side_tables: dict[str, pl.DataFrame]  # exclusions, problems, instances and inputs
