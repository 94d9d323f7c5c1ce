"""`run`, `analyse` and `load`."""

import importlib
import os
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, get_args

import msgspec

from fullcount import files
from fullcount.discover import Job, Study, discover
from fullcount.errors import InputError, StudyErrors
from fullcount.evidence import Basis
from fullcount.progress import Progress
from fullcount.read.cache import Cache
from fullcount.read.one_file import Part
from fullcount.read.schedule import Read, Reading, read_studies

if TYPE_CHECKING:
    from fullcount.result import Result
    from fullcount.stages.accounts import Accounts

PathLike = str | os.PathLike[str]


class Options(msgspec.Struct, kw_only=True, frozen=True):
    """Everything besides the input that decides a result."""

    basis: Basis | None = None
    baseline: str | None = None
    all_pairs: bool = False
    detect: float | None = None
    pool: bool = False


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
        return compute(_name(given, studies), studies, options, Reading(workers=workers, cluster=cluster))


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
    `basis`, `baseline`, `all_pairs` and `detect` override the study file, and `pool` makes one study of several.
    `cluster` is the address of a Dask scheduler to read on. Raises InputError if nothing is usable.
    """
    from fullcount import output
    from fullcount.output import reuse

    options = Options(basis=basis, baseline=baseline, all_pairs=all_pairs, detect=detect, pool=pool)
    given = _flatten(paths)
    how = Reading(workers=workers, cluster=cluster, progress=Progress(progress))
    try:
        with files.snapshot():
            studies = discover(given)
            name = _name(given, studies)
            target = output.Target.of(name, out)
            output.check(target, (job.path for study in studies for job in study.jobs))
            how.hashed = report or output.has_reports(target)  # reports stay only beside the very same tables
            how.cache = Cache(output.read_cache(target) if cache else b"")
            studies, reads = _read(studies, options, how)
        evidence, how.cache = how.cache.dump() if cache else None, Cache()
        inputs = reuse.fingerprint(name, options, studies, reads) if cache else None
        tables = reuse.stored_tables(target.derived, inputs)

        from fullcount.output import parquet

        result = (
            parquet.decode(tables, target.derived, lazily=True)
            if tables
            else _count(name, studies, reads, options, how)
        )
        how.progress.update("writing")
        output.write(result, target, given, report=report, cache=evidence, fingerprint=inputs, tables=tables)
    finally:
        how.progress.clear()
    return result


def load(path: PathLike) -> "Result":
    """Reopen the tables in a `derived` folder, or under the folder that was given as `out`."""
    from fullcount import output

    return output.read(path)


def compute(name: str, studies: list[Study], options: Options, how: Reading) -> "Result":
    return _count(name, *_read(studies, options, how), options, how)


def _read(studies: list[Study], options: Options, how: Reading) -> tuple[list[Study], list[Read]]:
    for study in studies:
        _override(study, options)
    how.meanwhile = _load_later_stages
    reads = read_studies(studies, how)
    studies = _usable(studies, reads)
    _require_one_study(studies)
    return studies, reads


def _load_later_stages() -> None:
    """While workers read, this process is idle. Afterwards, it would load these with the other cores idle."""
    for module in ("fullcount.tabulate", "genai_prices.data", "pyarrow.parquet"):
        importlib.import_module(module)
    for model in importlib.import_module("fullcount_schemas").TABLES.values():
        model.dtypes()


def _count(name: str, studies: list[Study], reads: list[Read], options: Options, how: Reading) -> "Result":
    """Empties `reads`, to free their memory."""
    from fullcount.result import Result
    from fullcount.stages.pool import pool
    from fullcount.tabulate import tabulate

    how.progress.update("counting")
    accounts = _account(studies, reads)
    return Result(name, tabulate(pool(accounts) if options.pool else accounts), msgspec.structs.asdict(options))


def _account(studies: list[Study], reads: list[Read]) -> "Accounts":
    """Of the studies that can be used; the others get their error."""
    from fullcount.read.frames import to_frames
    from fullcount.tabulate import account

    frames = to_frames(studies, reads)
    reads.clear()
    while True:
        try:
            return account(frames, studies)
        except StudyErrors as errors:
            for study in studies:
                study.error = study.error or errors.by_study.get(study.name)
            _require_one_study(studies)
            frames = frames.without(list(errors.by_study))


def _flatten(paths: Iterable[PathLike | Iterable[PathLike]]) -> list[PathLike]:
    return [path for item in paths for path in ([item] if isinstance(item, str | os.PathLike) else item)]


def _name(paths: list[PathLike], studies: list[Study]) -> str:
    declared = [study for study in studies if not study.loose]
    if len(studies) == 1 or (len(paths) == 1 and len(declared) == 1):
        return (declared or studies)[0].name.rpartition("/")[2]
    return files.absolute(paths[0]).rpartition("/")[2] if len(paths) == 1 else "batch"


def _override(study: Study, options: Options) -> None:
    if options.basis not in (None, *get_args(Basis)):
        raise InputError(f"basis must be total, io or processed, not {options.basis!r}")
    if options.detect is not None and not 0 < options.detect < float("inf"):
        raise InputError(f"the difference to detect must be above 0, not {options.detect}")
    settings, statistics = study.settings, study.settings.statistics
    statistics = msgspec.structs.replace(
        statistics, all_pairs=options.all_pairs or statistics.all_pairs, detect=options.detect or statistics.detect
    )
    study.settings = msgspec.structs.replace(
        settings,
        basis=options.basis or settings.basis,
        baseline=options.baseline or settings.baseline,
        statistics=statistics,
    )


def _usable(studies: list[Study], reads: list[Read]) -> list[Study]:
    """Give an error to each study with nothing to count. Stray files beside real studies are no study."""
    usable = {id(study) for study, job, part in reads if part.usable}
    kept = []
    for study in studies:
        if id(study) not in usable and not study.error:
            own = [read for read in reads if read[0] is study]
            if study.loose and len(studies) > 1 and not any(_seems_a_log(job, part) for _, job, part in own):
                study.error = "stray"  # which keeps its files out of the frames
                continue
            study.error = _nothing_usable(study, own)
        kept.append(study)
    return kept


def _seems_a_log(job: Job, part: Part) -> bool:
    return job.named or "gaps" in part.rows or ".jsonl" in job.label or ("/" in job.label and part.format is not None)


def _nothing_usable(study: Study, reads: list[Read]) -> str:
    causes = []
    for _, job, part in reads:
        problems = zip(part.column("problems", "line"), part.column("problems", "detail"), strict=True)
        line, cause = next(problems, (None, "it holds no usage or outcome"))
        if part.format != "study":
            causes.append((f"{job.label}:{line}" if line else job.label, cause))
    counts = Counter(cause for _, cause in causes)
    examples = dict(reversed([(cause, place) for place, cause in causes]))
    listed = [
        f"{examples[cause]}: {cause}" + (f" (and {n - 1:,} more)" if n > 1 else "")
        for cause, n in counts.most_common(4)
    ]
    return f"nothing usable in {study.name}: " + ("; ".join(listed) or "it holds no files")


def _require_one_study(studies: list[Study]) -> None:
    if all(study.error for study in studies):
        errors = [study.error if len(studies) == 1 else f"{study.name}: {study.error}" for study in studies[:20]]
        raise InputError("\n".join(filter(None, errors)))
