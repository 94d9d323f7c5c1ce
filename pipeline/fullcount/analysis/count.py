"""Evidence through each stage in turn, to checked tables."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import polars as pl

from fullcount.analysis.placed import identified, in_runs
from fullcount.compare import compare
from fullcount.read.discover import Study
from fullcount.read.frames import Stated
from fullcount.stages.ledger import Ledger, make_ledger
from fullcount.stages.order import ordered
from fullcount.stages.partition import Group
from fullcount.stages.rollup.breakdowns import breakdowns
from fullcount.stages.rollup.by_run import roll_up
from fullcount.stages.rollup.publish import publish, side_tables
from fullcount.stages.rollup.refused import without_refused
from fullcount.stages.rollup.sums import above_runs, call_dates, of_roles_in_use
from fullcount.stages.settings import with_baseline
from fullcount_schemas.tables import TABLES, check_arms, check_ledger

RUN_ORDER = ("study", "arm", "instance", "attempt", "try_number")
ByName = Mapping[str, pl.DataFrame]
CountGroups = Callable[[Iterator[Group]], Iterable[ByName]]


def run_tables(stated: Stated, studies: list[Study], count_groups: CountGroups) -> dict[str, pl.DataFrame]:
    """The tables of runs and of all below them. Raises StudyErrors if some of the studies cannot be used.

    `count_groups` gives `count_group` of each group, in order.
    """
    settings, runs, groups = in_runs(stated, studies)
    counted = _stacked(count_groups(groups))
    tables = counted | _checked(side_tables(stated, runs, counted))
    tables |= without_refused(ordered(tables["runs"], *RUN_ORDER), tables["exclusions"])
    tables["run_roles"] = of_roles_in_use(tables["run_roles"], tables["runs"])
    return tables | {"studies": with_baseline(settings, tables["runs"])}


def count_group(group: Group) -> dict[str, pl.DataFrame]:
    """All that a thread or a cluster's worker runs."""
    return tables_of(ledger_of(group))


def ledger_of(group: Group) -> Ledger:
    return make_ledger(identified(group), group)


def tables_of(ledger: Ledger) -> dict[str, pl.DataFrame]:
    published = publish(ledger, roll_up(ledger))
    tables = _checked(published)
    check_ledger(tables)
    tables["run_roles"] = tables["run_roles"].with_columns(published["run_roles"]["shown"])
    return tables | {"problems": ledger.problems, "dates": call_dates(tables["ledger"])}


def summed(tables: ByName) -> dict[str, pl.DataFrame]:
    """The tables with everything above the run made anew: roles, arms, each study's figures and the statistics."""
    dates = tables["dates"] if "dates" in tables else call_dates(tables["ledger"])
    tables = {**tables, **_checked(above_runs(tables, dates) | breakdowns(tables["runs"], tables["run_tools"]))}
    check_arms(tables)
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


def _stacked(groups: Iterable[ByName]) -> dict[str, pl.DataFrame]:
    pieces = list(groups)
    tables = {name: pl.concat([piece[name] for piece in pieces]) for name in pieces[0]}
    return tables | {"ledger": tables["ledger"].with_columns(entry=pl.int_range(1, pl.len() + 1))}
