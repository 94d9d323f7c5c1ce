"""Whether a result still follows from its inputs: inputs to tables, and tables to reports."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
import polars as pl

from fullcount import analysis
from fullcount.analysis.tables import SOURCE, Tables
from fullcount.common.collector import rare_collections
from fullcount.common.errors import InputError
from fullcount.common.text import printable
from fullcount.output import Target, read_origin, stored
from fullcount.output.edits import DRAFT, FRESH_DRAFT
from fullcount.output.stream import streamed
from fullcount.read.discover import Study, discover
from fullcount.read.one_file import sha256
from fullcount.read.schedule import Reading
from fullcount.report import manifest, render
from fullcount.report.manifest import Input, Manifest
from fullcount.storage import files
from fullcount.storage.content import Content
from fullcount.storage.files import PathLike
from fullcount.study.options import Options
from fullcount.summary.cells import listing, plural

Status = Literal["verified", "differs", "unchecked"]
HEADLINES = {
    "verified": "Verified: the result follows from its inputs.",
    "differs": "Not verified: the result does not follow from its inputs as they are now.",
    "unchecked": "Not verified: nothing differs in what could be checked, but the inputs could not be.",
}
MADE_WITH = ("fullcount_version", "price_data")  # columns that may change while every figure stays
MOST_LISTED = 20


@dataclass(frozen=True)
class Difference:
    what: Literal["input", "table", "report"]
    name: str
    change: str


@dataclass
class Verification:
    """True if the result follows from its inputs."""

    differences: list[Difference] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    recomputed: bool = False

    @property
    def status(self) -> Status:
        if self.differences:
            return "differs"
        return "verified" if self.recomputed else "unchecked"

    def __bool__(self) -> bool:
        return self.status == "verified"

    def __repr__(self) -> str:
        lines = []
        for what in ("input", "table", "report"):
            found = [f"{what} {item.name}: {item.change}" for item in self.differences if item.what == what]
            lines += found[:MOST_LISTED]
            if len(found) > MOST_LISTED:
                lines.append(f"and {len(found) - MOST_LISTED:,} more")
        if self.checked:
            lines.append(f"Checked {listing(self.checked)}.")
        return "\n  ".join(map(printable, (HEADLINES[self.status], *lines, *self.notes)))


def verify(path: PathLike, *inputs: PathLike) -> Verification:
    """Hash the inputs and outputs of the result at `path`, and make its tables and reports again. Nothing is written.

    `inputs` are the paths that were given to `run`, if they have moved since.
    """
    found = Verification()
    target, has_tables = _locate(path)
    try:
        listed = files.read(f"{target.reports}/{manifest.NAME}")
        promised = None if listed is None else manifest.decode(listed)
        if promised:
            _hold_files(found, "report", target.reports, _as_stored(found, target.reports, promised.outputs))
            if has_tables:
                _hold_files(found, "table", target.derived, promised.tables)
        elif files.status(f"{target.reports}/report.html"):
            found.differences.append(Difference("report", manifest.NAME, "missing"))
    except OSError as error:
        raise InputError(f"{os.fspath(path)}: {files.cause(error)}") from None

    result = None
    before: dict[str, Content] = {}
    if has_tables:
        try:
            result, before = stored(path)
        except InputError:
            if not any(item.what == "table" for item in found.differences):
                raise
    described = result or promised
    assert described is not None
    recorded = manifest.inputs(described) if isinstance(described, Tables) else described.inputs
    if result and promised and (promised.inputs, promised.options) != (recorded, result.options):
        found.differences.append(Difference("report", manifest.NAME, "names other inputs or options than the tables"))

    with files.snapshot():
        fresh, now = _recompute(
            found, described.name, described.options, recorded, inputs or _origin(target, has_tables), result
        )
    if result and fresh:
        _hold_tables(found, result, fresh, [name for name, content in now.items() if content == before.get(name)])
    basis = result or fresh
    if promised and basis and not found.differences:
        _hold_reports(found, promised, basis)
    return found


def _locate(path: PathLike) -> tuple[Target, bool]:
    """Reports that were published without their tables can still be held against the inputs."""
    try:
        return Target.around(path), True
    except InputError:
        for folder in (files.absolute(path), f"{files.absolute(path)}/reports"):
            if files.status(f"{folder}/{manifest.NAME}"):
                return Target(folder, folder), False
        raise


def _origin(target: Target, has_tables: bool) -> list[str]:
    """The remembered inputs. Those that are gone are left out, so that their files show as missing."""
    return [path for path in read_origin(target) if files.status(path)] if has_tables else []


def _sha256(path: str) -> str | None:
    status = files.status(path)
    return sha256(path, status.size) if status else None


def _as_stored(found: Verification, folder: str, hashes: Mapping[str, str]) -> dict[str, str]:
    """Once the user has made the sample paper their own, ours is stored under another name."""
    if DRAFT not in hashes or _sha256(f"{folder}/{DRAFT}") in (None, hashes[DRAFT]):
        return dict(hashes)
    if not files.status(f"{folder}/{FRESH_DRAFT}"):
        found.notes.append(f"To keep your {DRAFT}, run fullcount report: it writes {FRESH_DRAFT}, which is checked.")
        return dict(hashes)
    found.notes.append(f"{DRAFT} is your own and was not checked; {FRESH_DRAFT} was.")
    return {FRESH_DRAFT if name == DRAFT else name: digest for name, digest in hashes.items()}


def _hold_files(found: Verification, what: Literal["table", "report"], folder: str, hashes: Mapping[str, str]) -> None:
    for name, expected in hashes.items():
        if (actual := _sha256(f"{folder}/{name}")) != expected:
            found.differences.append(Difference(what, name, "changed since it was written" if actual else "missing"))
    found.checked.append(f"the hashes of {plural(len(hashes), f'{what} file')}")


def _recompute(
    found: Verification,
    name: str,
    options: Mapping[str, Any],
    recorded: list[Input],
    paths: Iterable[PathLike],
    result: Tables | None,
) -> tuple[Tables | None, dict[str, Content]]:
    """The tables made again, if they can be, and their files."""
    if SOURCE in options:
        found.notes.append(f"The tables were made in Python from {options[SOURCE]}, which cannot be repeated here.")
        return None, {}
    if not (given := list(paths)):
        found.notes.append("The inputs are not where they were. Name them: fullcount verify RESULT PATH...")
        return None, {}
    try:
        settings = msgspec.convert(options, Options)
    except ValueError as error:
        raise InputError(f"the result's options are damaged: {error}") from None
    studies = discover(given)
    # A study takes its name from its folder, which may have another where it was copied to.
    before = result.studies["study"].to_list() if result else sorted({item.study for item in recorded})
    if len(studies) == len(before) == 1 and not settings.pool:
        studies[0].name = before[0]
    fresh, places = None, _places(studies)
    contents: dict[str, Content] = {}
    try:
        fresh, contents = _streamed(name, studies, settings)
        now = manifest.inputs(fresh)
    except InputError as error:
        found.differences.append(Difference("table", "all", f"cannot be made again: {error}"))
        now = []
    _hold_inputs(found, recorded, now, places, {study.name: study.root for study in studies})
    found.recomputed = fresh is not None
    if fresh and any(item.sha256 is None for item in recorded):
        fresh = Tables(
            name, fresh.sources | {"inputs": fresh.inputs.with_columns(sha256=pl.lit(None, pl.String))}, fresh.options
        )
        found.notes.append(
            "The run stored no input hashes (--no-report), so inputs were held to their sizes and figures."
        )
    return fresh, contents


@rare_collections()
def _streamed(name: str, studies: list[Study], options: Options) -> tuple[Tables, dict[str, Content]]:
    """As `run` makes them, with the large tables kept out of memory."""
    how = Reading(hashed=True)
    studies, reads = analysis.read(studies, options, how)
    return streamed(name, studies, reads, options, how)[:2]


def _places(studies: list[Study]) -> dict[tuple[str, str], str]:
    return {(study.name, job.label): job.path for study in studies for job in study.jobs}


def _hold_inputs(
    found: Verification,
    recorded: list[Input],
    now: list[Input],
    places: Mapping[tuple[str, str], str],
    roots: Mapping[str, str],
) -> None:
    read = {(item.study, item.file): item for item in now}
    in_batch = len({item.study for item in (*recorded, *now)}) > 1

    def differs(item: Input, change: str) -> None:
        found.differences.append(Difference("input", f"{item.study}/{item.file}" if in_batch else item.file, change))

    for item in recorded:
        if twin := read.pop((item.study, item.file), None):
            size, digest = twin.bytes, twin.sha256
        else:  # not read this time, though it may still be there
            path = places.get((item.study, item.file)) or files.join(roots.get(item.study, ""), item.file)
            status = files.status(path) if item.study in roots else None
            if status is None:
                differs(item, "missing")
                continue
            size, digest = status.size, _sha256(path)
        if size != item.bytes or item.sha256 not in (None, digest):
            differs(item, "changed")
    for item in read.values():
        differs(item, "added")
    found.checked.append(plural(len(recorded), "input"))


def _hold_tables(found: Verification, result: Tables, fresh: Tables, identical: Collection[str]) -> None:
    for name in result.sources:
        ours, theirs = (side.scan(name).drop(MADE_WITH, strict=False) for side in (result, fresh))
        if name != "inputs" and f"{name}.parquet" not in identical and (change := _change(ours, theirs)):
            found.differences.append(Difference("table", name, f"made again, it {change}"))
    found.checked.append(f"{plural(len(result.sources), 'table')} made again")
    for column in MADE_WITH:
        if (then := result.studies[column][0]) != (now := fresh.studies[column][0]):
            found.notes.append(f"The tables have {column} {then}; this check used {now}.")


def _change(old: pl.LazyFrame, new: pl.LazyFrame) -> str | None:
    """A column at a time, since a table may not fit in memory."""
    then, now = (table.select(pl.len()).collect().item() for table in (old, new))
    if then != now:
        return f"has {plural(now, 'row')} and not {then:,}"
    old_types, new_types = old.collect_schema(), new.collect_schema()

    def same(name: str) -> bool:
        if old_types.get(name) != new_types.get(name):
            return False
        first, second = (table.select(name).collect().to_series() for table in (old, new))
        equal = first.eq_missing(second)
        if first.dtype.is_float() and not equal.all():  # the last digits depend on the processor
            equal |= first.is_close(second, rel_tol=1e-9, abs_tol=1e-12).fill_null(False)
        return equal.all()

    columns = [name for name in dict.fromkeys([*old_types, *new_types]) if not same(name)]
    return f"differs in {listing(columns, 4)}" if columns else None


def _hold_reports(found: Verification, promised: Manifest, result: Tables) -> None:
    """Hashes alone would pass a report that was edited together with its manifest."""
    rebuilt = manifest.hashes(render(result, {}, promised.reported))
    del rebuilt[manifest.NAME]
    names = sorted({*rebuilt, *promised.outputs})
    if other := [name for name, now in manifest.versions().items() if promised.versions.get(name) != now]:
        # Layout may change between versions; the figures in the data tables may not.
        names = [name for name in promised.outputs if name.endswith(".csv") and not name.endswith("studies.csv")]
        found.notes.append(
            f"The reports were made with another version of {listing(other)}, so only the CSV files were made again."
        )
    for name in names:
        if rebuilt.get(name) != promised.outputs.get(name):
            found.differences.append(Difference("report", name, "is not what the tables give"))
    found.checked.append(f"{plural(len(names), 'report file')} made again")
