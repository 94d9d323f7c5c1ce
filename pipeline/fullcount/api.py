"""`run`, `analyse` and `load`. Polars and all that needs it is imported late, while workers already read."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

from fullcount import analysis, output
from fullcount.common.collector import rare_collections
from fullcount.common.progress import Progress
from fullcount.formats.evidence import Basis
from fullcount.output import reuse
from fullcount.read.cache import Cache
from fullcount.read.discover import Study, discover
from fullcount.read.schedule import Read, Reading
from fullcount.storage import files, privacy
from fullcount.storage.content import Content
from fullcount.storage.files import PathLike
from fullcount.study.options import Options

if TYPE_CHECKING:
    from fullcount.analysis.tables import Tables
    from fullcount.result import Result


def analyse(
    *paths: PathLike | Iterable[PathLike],
    basis: Basis | None = None,
    baseline: str | None = None,
    all_pairs: bool = False,
    detect: float | None = None,
    pool: bool = False,
    workers: int | None = None,
    cluster: str | None = None,
) -> "Result":
    """The tables for some studies or logs, with nothing written. The options are those of `run`."""
    options = Options(basis=basis, baseline=baseline, all_pairs=all_pairs, detect=detect, pool=pool)
    given = _flatten(paths)
    with files.snapshot():
        studies = discover(given)
        how = Reading(workers=workers, cluster=cluster)
        return _result(analysis.compute(_name(given, studies), studies, options, how))


@rare_collections()
def run(
    *paths: PathLike | Iterable[PathLike],
    out: PathLike | None = None,
    basis: Basis | None = None,
    baseline: str | None = None,
    all_pairs: bool = False,
    detect: float | None = None,
    pool: bool = False,
    report: bool = True,
    cache: bool = True,
    workers: int | None = None,
    cluster: str | None = None,
    progress: bool = False,
) -> "Result":
    """Analyse studies, arena folders or logs, and write their tables and reports.

    Output goes to `data/derived/<study>` and `reports/<study>`, or to `derived` and `reports` under `out`.
    The result of another input, and edits to the files, are kept; `docs/operations.md` says where.
    `basis`, `baseline`, `all_pairs` and `detect` override the study file, and `pool` makes one study of several.
    `cluster` is the address of a Dask scheduler to work on. Raises InputError if nothing is usable.
    """
    options = Options(basis=basis, baseline=baseline, all_pairs=all_pairs, detect=detect, pool=pool)
    given = _flatten(paths)
    how = Reading(workers=workers, cluster=cluster, progress=Progress(progress))
    with ExitStack() as stack:
        stack.callback(how.progress.clear)
        with files.snapshot():
            studies = discover(given)
            name = _name(given, studies)
            choose = partial(output.choose, name, out, given)
            target = choose()
            output.check(target, (job.path for study in studies for job in study.jobs))
            render = None
            if report:
                from fullcount.report import renderer

                render = stack.enter_context(renderer(len(studies)))
            how.hashed = report or output.has_reports(target)  # reports stay only beside the very same tables
            how.cache = Cache(output.read_cache(target) if cache else b"")
            studies, reads = analysis.read(studies, options, how)
        evidence = how.cache.dump() if cache else None
        how.cache.clear()
        result, tables, receipt = _counted(name, studies, reads, options, how, target.derived if cache else None)
        how.progress.update("writing")
        kept = {file: data for file, data in ((output.CACHE, evidence), (reuse.RECEIPT, receipt)) if data}
        output.write(result, target, given, render, tables, kept, elsewhere=choose if out is None else None)
        if (target := choose()) != (usual := output.Target.of(name, out)):
            output.folders.tell("%s is for another input, so this result is in %s", usual.derived, target.derived)
    return _result(result)


def _counted(
    name: str, studies: list[Study], reads: list[Read], options: Options, how: Reading, earlier: str | None
) -> "tuple[Tables, dict[str, Content], bytes | None]":
    """The tables, their files and their receipt. What the folder `earlier` holds is reused where it still follows."""
    inputs = reuse.fingerprint(name, options, studies, reads) if earlier else None
    receipt, tables = reuse.stored(earlier, inputs) if earlier else (reuse.Receipt(), {})
    if earlier and tables and receipt.inputs == inputs:
        from fullcount.output import parquet

        return parquet.decode(tables, earlier, lazily=True), tables, None
    from fullcount.output.stream import streamed

    result, tables, groups = streamed(name, studies, reads, options, how, receipt.groups if earlier else None, tables)
    return result, tables, reuse.receipt(inputs, tables, groups) if inputs else None


def load(path: PathLike) -> "Result":
    """Reopen the tables in a `derived` folder, or under the folder that was given as `out`."""
    return _result(output.stored(path)[0])


def _result(tables: "Tables") -> "Result":
    from fullcount.result import Result

    return Result.of(tables)


def _flatten(paths: Iterable[PathLike | Iterable[PathLike]]) -> list[PathLike]:
    return [path for item in paths for path in ([item] if isinstance(item, str | os.PathLike) else item)]


def _name(paths: list[PathLike], studies: list[Study]) -> str:
    declared = [study for study in studies if not study.loose]
    if len(studies) == 1 or (len(paths) == 1 and len(declared) == 1):
        return (declared or studies)[0].name.rpartition("/")[2]
    return privacy.hide_path(files.absolute(paths[0])).rpartition("/")[2] if len(paths) == 1 else "batch"
