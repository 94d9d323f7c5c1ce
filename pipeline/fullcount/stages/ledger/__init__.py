"""The ledger: every call, aggregate and gap of each run, judged and priced."""

from dataclasses import dataclass

import polars as pl

from fullcount.read.frames import looked_up
from fullcount.stages import frames
from fullcount.stages.identify import Identified
from fullcount.stages.joins import LOOK_UP
from fullcount.stages.keys import positions
from fullcount.stages.ledger.billed import with_billed, without_billed
from fullcount.stages.ledger.caps import with_caps
from fullcount.stages.ledger.estimate import estimate
from fullcount.stages.ledger.exactness import Granted, end_gaps, grant
from fullcount.stages.ledger.gaps import as_gaps, driver_gaps, empty_run_gaps
from fullcount.stages.ledger.price import price
from fullcount.stages.ledger.reconcile import Reconciled, reconcile
from fullcount.stages.partition import Group
from fullcount.stages.runs.clock import timed
from fullcount_schemas.base import Frame


@dataclass(frozen=True)
class Ledger:
    runs: Frame[frames.TimedRuns]
    agents: Frame[frames.RunAgents]
    agent_ids: pl.Series  # by node
    rows: Frame[frames.PricedRows]
    estimates: Frame[frames.PricedRows]
    gaps: Frame[frames.CappedGaps]
    totals: Frame[frames.RunTotals]  # those that agree with their calls
    problems: Frame[frames.Problems]


@dataclass(frozen=True)
class Unpriced:
    runs: Frame[frames.TimedRuns]
    agents: Frame[frames.RunAgents]
    reconciled: Reconciled
    rows: Frame[frames.DatedRows]  # still with the counts that are in doubt
    granted: Granted
    gaps: Frame[frames.Gaps]
    problems: Frame[frames.Problems]


def count_tokens(found: Identified, group: Group) -> Unpriced:
    """Which tokens are known and which are missing. A live run stops here, since its hook has no time to price."""
    runs, run_of_session = _with_sessions(group.runs, found, group.members)

    def placed(rows: pl.DataFrame) -> pl.DataFrame:
        run = run_of_session.gather(rows["session"])
        return rows.with_columns(run=run, basis=looked_up(runs["basis"], run))

    agents = placed(found.agents)
    calls, totals = (_with_invalid(placed(usage), found.problems) for usage in (found.calls, found.totals))
    gaps = pl.concat([as_gaps(placed(found.gaps)), end_gaps(agents), driver_gaps(agents)])
    reconciled = reconcile(calls, gaps, totals)
    gaps = pl.concat([reconciled.gaps, empty_run_gaps(runs, reconciled.rows, reconciled.gaps, agents)])
    timed_runs = timed(runs, agents, placed(found.spans), reconciled.rows, reconciled.totals, gaps)
    rows = reconciled.rows.with_columns(run_start=timed_runs["start"].gather(reconciled.rows["run"]))
    granted = grant(rows, group.prices)
    problems = frames.Problems.stack(found.problems, reconciled.problems, _shared_usage(found, runs, run_of_session))
    return Unpriced(timed_runs, agents, reconciled, rows, granted, pl.concat([gaps, granted.gaps]), problems)


def make_ledger(found: Identified, group: Group) -> Ledger:
    tokens, prices = count_tokens(found, group), group.prices
    reconciled, granted = tokens.reconciled, tokens.granted
    rows = with_billed(price(granted.rows, prices), reconciled.totals, prices)
    estimated = estimate(without_billed(tokens.gaps, rows, prices), tokens.rows, granted.estimates, prices)
    return Ledger(
        runs=tokens.runs,
        agents=tokens.agents,
        agent_ids=found.agent_ids,
        rows=rows,
        estimates=estimated.rows,
        gaps=with_caps(estimated.gaps, {name: study.caps for name, study in group.studies.items()}),
        totals=reconciled.totals,
        problems=tokens.problems,
    )


def _with_sessions(runs: pl.DataFrame, found: Identified, members: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """The runs that are more than copies of others' calls, numbered anew, and the run of each session."""
    run = members["run"].gather(positions(found.nodes, members, ["place", "agent_id"]))
    is_real = runs["promised"] | runs["run"].is_in(run.gather(found.agents["session"]).implode())
    number = (is_real.cum_sum() - 1).set(~is_real, None)
    return runs.with_columns(run=number).filter(is_real), number.gather(run)


def _with_invalid(rows: pl.DataFrame, problems: pl.DataFrame) -> pl.DataFrame:
    bad = problems.filter(pl.col("kind") == "invalid_count").select("study", "file", "line").unique()
    if bad.is_empty():
        return rows.with_columns(invalid=False)
    flagged = rows.join(bad.with_columns(invalid=True), on=bad.columns, **LOOK_UP)
    return flagged.with_columns(pl.col("invalid").fill_null(False))


def _shared_usage(found: Identified, runs: pl.DataFrame, run_of_session: pl.Series) -> pl.DataFrame:
    """A problem for each file with calls that count in another run, unless the log itself calls them copies."""
    duplicates, ids = found.duplicates, found.agent_ids
    duplicates = duplicates.with_columns(
        run=run_of_session.gather(duplicates["session"]),
        owner_run=run_of_session.gather(duplicates["owner"]),
        twin=ids.gather(duplicates["session"]) == ids.gather(duplicates["owner"]),
    )
    # Between the runs of an experiment, even an honest copy makes one of them look cheaper than it was.
    in_experiment = ids.gather(duplicates["session"]) != runs["instance"].gather(duplicates["run"])
    shared = (
        duplicates.filter(pl.col("run") != pl.col("owner_run"), ~pl.col("copy") | pl.col("twin") | in_experiment)
        .group_by("study", "file", "owner_run")
        .agg(pl.col("line").min(), calls=pl.col("call_id").n_unique())
    )
    owner = pl.lit(runs["run_id"].gather(shared["owner_run"]))
    detail = pl.format("{} of its calls are also claimed by run {}, and count once, there", "calls", owner)
    return shared.with_columns(kind=pl.lit("shared_usage"), detail=detail)
