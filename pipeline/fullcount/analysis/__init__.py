"""The spine: find the files, read them, and count."""

import importlib
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from fullcount.common.collector import rare_collections
from fullcount.common.errors import StudyErrors
from fullcount.read.discover import Study
from fullcount.read.schedule import Read, Reading, read_studies
from fullcount.read.usable import require_one, usable
from fullcount.read.workers import computing
from fullcount.study.options import Options

if TYPE_CHECKING:
    from fullcount.analysis.count import ByName, CountGroups
    from fullcount.analysis.tables import Tables
    from fullcount.stages.partition import Group


@rare_collections()
def compute(name: str, studies: list[Study], options: Options, how: Reading) -> "Tables":
    return tabulate(name, *read(studies, options, how), options, how)


def read(studies: list[Study], options: Options, how: Reading) -> tuple[list[Study], list[Read]]:
    for study in studies:
        study.settings = options.over(study.settings)
    how.while_busy = _load_later_stages
    reads = read_studies(studies, how)
    return usable(studies, reads), reads


def _load_later_stages() -> None:
    """While workers read, this process is idle. Afterwards, it would load these with the other cores idle."""
    for module in ("fullcount.analysis.count", "genai_prices.data", "pyarrow.parquet"):
        importlib.import_module(module)
    schemas = importlib.import_module("fullcount_schemas")
    for model in schemas.TABLES.values():
        schemas.base.screens_of(model)


def tabulate(
    name: str,
    studies: list[Study],
    reads: list[Read],
    options: Options,
    how: Reading,
    around: "Callable[[CountGroups, Iterator[Group]], Iterable[ByName]]" = operator.call,
) -> "Tables":
    """Empties `reads`, to free their memory. `around` is given the counting of groups to do, as by `output.stream`."""
    from fullcount.analysis.count import count_group, summed
    from fullcount.analysis.tables import Tables
    from fullcount.stages.rollup.pool import pooled

    how.progress.update("counting")
    count_groups = partial(around, partial(computing, count_group, workers=how.workers, cluster=how.cluster))
    tables = _up_to_runs(studies, reads, count_groups)
    return Tables(name, summed(pooled(tables) if options.pool else tables), msgspec.structs.asdict(options))


def _up_to_runs(studies: list[Study], reads: list[Read], count_groups: "CountGroups") -> "ByName":
    from fullcount.analysis.count import run_tables
    from fullcount.read.frames import to_frames

    stated = to_frames(studies, reads)
    reads.clear()
    while True:
        try:
            return run_tables(stated, studies, count_groups)
        except StudyErrors as errors:  # those studies get their error, and the others go on
            for study in studies:
                study.error = study.error or errors.by_study.get(study.name)
            require_one(studies)
            stated = stated.without(list(errors.by_study))
