"""What each file in a folder is, and what it knows about its own run."""

from dataclasses import dataclass, field

from fullcount.common.errors import InputError
from fullcount.formats.source import UNDECODABLE, UNREADABLE, Source
from fullcount.formats.table import columns, grid
from fullcount.read.discover import STUDY_FILE, Job, files_below
from fullcount.read.one_file import Part
from fullcount.read.workers import reading
from fullcount.study import ReadOptions

ATTEMPT_HEADINGS = ("run", "seed", "runindex", "runnumber")


@dataclass
class Found:
    label: str
    format: str | None
    has_session: bool = False
    places_itself: bool = False
    has_usage: bool = False
    has_outcomes: bool = False
    arms: set[str] = field(default_factory=set)
    instances: set[str] = field(default_factory=set)
    columns: dict[str, str] = field(default_factory=dict)


def survey(folder: str) -> list[Found]:
    options = ReadOptions()
    jobs = [Job(*item, options) for item in files_below(folder, "", options) if item[1] != STUDY_FILE]
    with reading(jobs, False, None, None) as batches:
        parts = [part for batch in batches for part in batch]
    found = [_describe(job, part) for job, part in zip(jobs, parts, strict=True)]
    if not any(item.has_usage or item.has_outcomes for item in found):
        raise InputError(f"{folder}: none of its {len(found):,} files is a log, report or table that fullcount reads")
    return found


def _describe(job: Job, part: Part) -> Found:
    arms, instances = (
        {*part.column("agents", key), *part.column("outcomes", key)} - {None} for key in ("arm", "instance")
    )
    found = Found(
        job.label,
        part.format,
        has_session=None in part.column("agents", "parent_id"),
        places_itself=bool(instances),
        has_usage=bool(part.rows.keys() & {"calls", "totals", "gaps"}),
        has_outcomes="outcomes" in part.rows,
        arms=arms,
        instances=instances,
    )
    if part.format == "table":
        _read_header(job, found)
    return found


def _read_header(job: Job, found: Found) -> None:
    """A table may not read whole until the study file names its attempt column."""
    try:
        header = grid.load(Source(job.path, job.label, job.options), head_only=True).header
    except (*UNREADABLE, *UNDECODABLE, InputError):
        return
    matched = columns.match(header, job.options)
    found.has_usage = any(name in matched for name in columns.SPEND)
    found.has_outcomes = any(name in matched for name in columns.RESULTS)
    attempt = next((str(name) for name in header if columns.plain(name) in ATTEMPT_HEADINGS), None)
    if attempt and "attempt" not in matched:
        found.columns["attempt"] = attempt
