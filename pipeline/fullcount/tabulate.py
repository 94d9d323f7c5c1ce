"""The spine: evidence through each stage in turn, to checked tables."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from fullcount.compare import compare
from fullcount.discover import Study
from fullcount.read.frames import Frames, looked_up
from fullcount.stages import absence, exactness, publish
from fullcount.stages.accounts import Accounts
from fullcount.stages.clock import wall_times, with_start
from fullcount.stages.counts import known, on_basis
from fullcount.stages.estimate import with_estimates
from fullcount.stages.grade import grade
from fullcount.stages.identify import identify
from fullcount.stages.place import place
from fullcount.stages.price import price
from fullcount.stages.reconcile import reconcile
from fullcount.stages.refusal import refuse
from fullcount.stages.rollup import roll_up
from fullcount.stages.settings import study_settings, with_baseline, with_caps
from fullcount.stages.sums import above_runs
from fullcount_schemas import TABLES, check_subtotals

Tables = Mapping[str, pl.DataFrame]


def account(frames: Frames, studies: list[Study]) -> Accounts:
    """The ledger of all studies, in one pass. Raises StudyErrors if some of them cannot be used."""
    settings = study_settings(studies, frames)
    vouched = {study.name: study.settings.writers for study in studies}
    terms = {study.name: study.settings.prices for study in studies}
    calls, totals = (exactness.with_source(usage, vouched) for usage in (frames.calls, frames.totals))
    found = identify(replace(frames, calls=calls, totals=totals))
    placed = place(found.agents, found.outcomes, frames.places)
    refuse(
        settings.filter(pl.col("error").is_null()).join(placed.runs, on="study", how="anti"),
        pl.format("nothing usable in {}: its files name no run", "study"),
    )
    graded = grade(placed.runs, placed.outcomes)
    settings = with_baseline(settings, graded.runs)
    runs = graded.runs.join(settings.select("study", "basis"), on="study", maintain_order="left")
    run_of_session = pl.repeat(None, len(found.agent_ids), dtype=pl.UInt32, eager=True)
    run_of_session.scatter(placed.sessions["session"], placed.sessions["run"])

    def in_runs(rows: pl.DataFrame) -> pl.DataFrame:
        run = run_of_session.gather(rows["session"])
        return rows.with_columns(run=run, basis=looked_up(runs["basis"], run))

    agents = in_runs(found.agents)
    stated_gaps = [absence.as_gaps(in_runs(rows)) for rows in found.gaps]
    reconciled = reconcile(
        _flag_invalid(in_runs(found.calls), frames.problems),
        pl.concat([*stated_gaps, exactness.end_gaps(agents), absence.driver_gaps(agents)]),
        _flag_invalid(in_runs(found.totals), frames.problems),
    )
    gaps = pl.concat([reconciled.gaps, absence.empty_run_gaps(runs, reconciled.rows, reconciled.gaps, agents)])
    runs = with_start(wall_times(runs, agents, in_runs(found.spans), reconciled.used, gaps), agents, reconciled.rows)

    bases = settings["basis"].unique().sort().to_list()
    granted = exactness.grant(
        reconciled.rows.with_columns(run_start=runs["start"].gather(reconciled.rows["run"])), terms
    )
    rows = granted.rows.with_columns(tokens_known=on_basis(known, pl.col("basis"), bases))
    gaps = with_estimates(pl.concat([gaps, granted.gaps]), granted.estimates, terms)
    shared = publish.shared_usage(found.claims, run_of_session, runs, found.agent_ids)
    problems = [*found.problems, placed.problems, reconciled.problems, shared]
    return Accounts(
        settings=settings,
        runs=runs,
        agents=agents,
        agent_ids=found.agent_ids,
        rows=price(rows, terms),
        gaps=with_caps(gaps, settings),
        totals=reconciled.used,
        side_tables={
            "exclusions": graded.exclusions,
            "problems": pl.concat([table.select("study", "file", "line", "kind", "detail") for table in problems]),
            "instances": _instance_labels(frames.labels),
            "inputs": frames.inputs,
        },
    )


def tabulate(accounts: Accounts) -> dict[str, pl.DataFrame]:
    """Every table, checked."""
    rolled = roll_up(accounts.rows, accounts.gaps, accounts.agents, accounts.runs, accounts.totals)
    tables = _checked(publish.tables(accounts, rolled))
    return summed(tables | {"studies": accounts.settings})


def summed(tables: Tables) -> dict[str, pl.DataFrame]:
    """The tables with everything above the run made anew: roles, arms, each study's figures and the statistics."""
    tables = {**tables, **_checked(above_runs(tables))}
    check_subtotals(tables)
    return compared(tables)


def compared(tables: Tables, **settings: object) -> dict[str, pl.DataFrame]:
    """The tables with their statistics made anew, under other `baseline`, `all_pairs` or `detect` if given."""
    is_read = pl.col("error").is_null()
    changes = {name: pl.when(is_read).then(pl.lit(value)).otherwise(name) for name, value in settings.items()}
    studies = with_baseline(tables["studies"].with_columns(**changes), tables["runs"])
    fresh = _checked({"studies": studies, **compare(tables["runs"], studies.filter(is_read), tables["instances"])})
    return {name: fresh[name] if name in fresh else tables[name] for name in TABLES}


def _checked(tables: Tables) -> dict[str, pl.DataFrame]:
    return {name: TABLES[name].checked(table) for name, table in tables.items()}


def _flag_invalid(rows: pl.DataFrame, problems: pl.DataFrame) -> pl.DataFrame:
    bad = problems.filter(pl.col("kind") == "invalid_count").select("study", "file", "line").unique()
    if bad.is_empty():
        return rows.with_columns(invalid=False)
    flagged = rows.join(bad.with_columns(invalid=True), on=bad.columns, how="left", maintain_order="left")
    return flagged.with_columns(pl.col("invalid").fill_null(False))


def _instance_labels(labels: pl.DataFrame) -> pl.DataFrame:
    labels = labels.unique(["study", "instance", "name", "value"], keep="first", maintain_order=True)
    key = ["study", "instance", "name"]
    both = pl.format("{}:{}", "file", "line").str.join(" and ").over(key)
    refuse(
        labels.filter(pl.struct(key).is_duplicated()),
        pl.format("{} give instance `{}` different values of `{}`", both, "instance", "name"),
    )
    return labels
