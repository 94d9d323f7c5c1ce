"""What each file in a folder is, and what it knows about its own run."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, compress
from typing import Any

from fullcount import formats
from fullcount.common.errors import InputError
from fullcount.formats.described import records
from fullcount.formats.kit.clearing import TEST_DATA
from fullcount.formats.source import UNDECODABLE, UNREADABLE, Source
from fullcount.formats.table import SUFFIXES
from fullcount.formats.table.propose import candidates
from fullcount.read.discover import STUDY_FILE, Job, jobs_below
from fullcount.read.one_file import Part
from fullcount.read.workers import reading
from fullcount.storage import files
from fullcount.storage.privacy import hide_path
from fullcount.study import ReadOptions
from fullcount.tools.init.records.documents import Document

NO_RESULTS = re.compile(r"(?:^|/)(?:package(?:-lock)?|tsconfig.*|\.(?!.*result).*|.*\.schema)\.json$|(?:^|/)schemas?/")
LONGEST_TEXT = 400  # more of a string tells nothing of a file's shape


@dataclass(eq=False)
class Log:
    label: str
    sessions: frozenset[str]
    # What each session says of its run: arm, set-up, instance, attempt and batch.
    runs: set[tuple[str | None, ...]]
    job: Job
    part: Part


@dataclass
class Survey:
    """A label is a file's true path within the folder."""

    folder: str
    labels: list[str]
    logs: list[Log] = field(default_factory=list)
    reports: dict[str, set[tuple[str | None, ...]]] = field(default_factory=dict)  # the runs that each grades
    documents: list[Document] = field(default_factory=list)
    fixtures: list[str] = field(default_factory=list)  # folders of a project's own test data

    @property
    def logs_name_runs(self) -> bool:
        return any(log.runs for log in self.logs)


def survey(folder: str, home: str) -> Survey:
    """`home` is the study file's folder. Files are read under the names that they have from there."""
    shown = files.relative(hide_path(folder), hide_path(home))
    jobs = jobs_below(Job(folder, "" if shown == "." else shown, ReadOptions()))
    with reading(jobs, False, None, None) as batches:
        parts = zip(jobs, chain.from_iterable(batches), strict=True)
        reads = {job.path[len(folder) :].lstrip("/"): (job, part) for job, part in parts}
    reads.pop(STUDY_FILE, None)
    found = _sort(folder, {label: read for label, read in reads.items() if not TEST_DATA.search(f"/{label}")})
    if not (found.logs or found.reports or any(document.level for document in found.documents)):
        return _sort(folder, reads)
    fixtures = (f"/{label}" for label in reads.keys() - found.labels if reads[label][1].usable)
    found.fixtures = sorted({path[: fit.end()].strip("/") for path in fixtures if (fit := TEST_DATA.search(path))})
    return found


def _sort(folder: str, reads: dict[str, tuple[Job, Part]]) -> Survey:
    found = Survey(folder, list(reads))
    taken = {files.join(job.path, path) for job, part in reads.values() for path in part.taken}
    for label, (job, part) in reads.items():
        if part.format is None or part.format in formats.by_hand() or _borrows_fields(job, part):
            if job.path not in taken:
                found.documents += _document(label, job)
        elif part.rows.keys() & {"calls", "totals", "gaps", "agents"}:
            found.logs.append(_log(label, job, part))
        elif "outcomes" in part.rows:
            found.reports[label] = set(zip(*(part.column("outcomes", k) for k in ("arm", "instance")), strict=True))
    return found


def _log(label: str, job: Job, part: Part) -> Log:
    column = partial(part.column, "agents")
    ids = column("agent_id")
    sessions = frozenset(ids) - set(compress(ids, column("parent_id")))
    names = map(column, ("arm", "variant", "instance", "attempt", "batch"))
    runs = zip(ids, zip(*names, strict=True), strict=True) if any(column("instance")) else ()
    return Log(label, sessions, {run for agent, run in runs if agent in sessions and run[2]}, job, part)


def _borrows_fields(job: Job, part: Part) -> bool:
    """A record of one's own may copy fields from Claude Code's result. It has no `type`, and names its task."""
    if part.format == "claude_code" and "calls" not in part.rows:
        with suppress(*UNREADABLE, *UNDECODABLE, ValueError):
            head = Source(job.path, job.label, job.options).head.decode(errors="replace").lstrip("[ \t\r\n")
            first = json.JSONDecoder().raw_decode(head)[0]
            return isinstance(first, dict) and "type" not in first and bool(candidates(first, "instance"))
    return False


def _document(label: str, job: Job) -> list[Document]:
    source = Source(job.path, job.label, job.options)
    with suppress(*UNREADABLE, *UNDECODABLE, InputError):
        is_data = source.name.lower().endswith(SUFFIXES) or records.is_one_word(source)
        if is_data and not NO_RESULTS.search(label) and b"tokens_known" not in source.start:  # not our own output
            return [Document(label, [_short(record) for _, record in records.load(source).numbered])]
    return []


def _short(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _short(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_short, value))
    return f"{value[:LONGEST_TEXT]}{hash(value)}" if isinstance(value, str) and len(value) > LONGEST_TEXT else value
