"""Evidence through each stage in turn, to checked tables."""

from collections.abc import Mapping

import polars as pl

from fullcount.analysis.placed import InRuns, in_runs
from fullcount.compare import compare
from fullcount.read.discover import Study
from fullcount.read.frames import Stated
from fullcount.stages.ledger import Ledger, make_ledger
from fullcount.stages.rollup.breakdowns import breakdowns
from fullcount.stages.rollup.by_run import roll_up
from fullcount.stages.rollup.pool import pooled
from fullcount.stages.rollup.publish import publish, side_tables
from fullcount.stages.rollup.refused import without_refused
from fullcount.stages.rollup.sums import above_runs
from fullcount.stages.settings import with_baseline
from fullcount_schemas import TABLES, check_subtotals

ByName = Mapping[str, pl.DataFrame]


def count(stated: Stated, studies: list[Study], pool: bool = False) -> dict[str, pl.DataFrame]:
    """Every table, for all studies in one pass. Raises StudyErrors if some of them cannot be used."""
    placed = in_runs(stated, studies)
    ledger = make_ledger(placed.found, placed.runs, {study.name: study.settings for study in studies})
    tables = run_tables(placed, ledger)
    return summed(pooled(tables) if pool else tables)


def run_tables(placed: InRuns, ledger: Ledger) -> dict[str, pl.DataFrame]:
    """The tables of runs and of all below them."""
    stated, settings, _, runs = placed
    tables = _checked(publish(ledger, roll_up(ledger)) | side_tables(stated, runs, ledger))
    tables |= without_refused(tables["runs"], tables["exclusions"])
    return tables | {"studies": with_baseline(settings, runs.runs)}


def summed(tables: ByName) -> dict[str, pl.DataFrame]:
    """The tables with everything above the run made anew: roles, arms, each study's figures and the statistics."""
    tables = {**tables, **_checked(above_runs(tables) | breakdowns(tables["runs"], tables["run_tools"]))}
    check_subtotals(tables)
    return compared(tables)


def compared(tables: ByName, **settings: object) -> dict[str, pl.DataFrame]:
    """The tables with their statistics made anew, under other `baseline`, `all_pairs` or `detect` if given."""
    is_read = pl.col("error").is_null()
    changes = {name: pl.when(is_read).then(pl.lit(value)).otherwise(name) for name, value in settings.items()}
    studies = with_baseline(tables["studies"].with_columns(**changes), tables["runs"])
    fresh = _checked(
        {
            "studies": studies,
            **compare(tables["runs"], studies.filter(is_read), tables["instances"], tables["run_parts"]),
        }
    )
    return {name: fresh[name] if name in fresh else tables[name] for name in TABLES}


def _checked(tables: ByName) -> dict[str, pl.DataFrame]:
    return {name: TABLES[name].checked(table) for name, table in tables.items()}
