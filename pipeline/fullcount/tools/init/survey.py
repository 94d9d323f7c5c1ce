"""What each file in a folder is, and what it knows about its own run."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from fullcount import formats
from fullcount.common.errors import InputError
from fullcount.formats.described import records
from fullcount.formats.kit.clearing import TEST_DATA
from fullcount.formats.source import UNDECODABLE, UNREADABLE, Source
from fullcount.formats.table import SUFFIXES
from fullcount.formats.table.propose import candidates
from fullcount.read.discover import STUDY_FILE, Job, files_below
from fullcount.read.one_file import Part
from fullcount.read.workers import reading
from fullcount.storage import files
from fullcount.study import ReadOptions
from fullcount.tools.init.families import Document

NO_RESULTS = re.compile(r"(?:^|/)(?:package(?:-lock)?|tsconfig.*|\.(?!.*result).*|.*\.schema)\.json$|(?:^|/)schemas?/")
LONGEST_TEXT = 400  # more of a string tells nothing of a file's shape


@dataclass(eq=False)
class Log:
    label: str
    sessions: frozenset[str]
    # What each session says of its run: arm, set-up, instance, attempt and batch.
    runs: set[tuple[str | None, ...]]


@dataclass
class Survey:
    labels: list[str]
    logs: list[Log] = field(default_factory=list)
    reports: dict[str, set[tuple[str | None, ...]]] = field(default_factory=dict)  # the runs that each grades
    documents: list[Document] = field(default_factory=list)
    fixtures: list[str] = field(default_factory=list)  # folders of a project's own test data


def survey(folder: str) -> Survey:
    options = ReadOptions()
    jobs = [Job(*item, options) for item in files_below(folder, "", options) if item[1] != STUDY_FILE]
    with reading(jobs, False, None, None) as batches:
        reads = list(zip(jobs, (part for batch in batches for part in batch), strict=True))
    found = _sort([read for read in reads if not TEST_DATA.search(f"/{read[0].label}")])
    if found.logs or found.reports or any(document.level for document in found.documents):
        fixtures = (re.match(rf".*?{TEST_DATA.pattern}", f"/{job.label}") for job, part in reads if part.usable)
        found.fixtures = sorted({fit[0].strip("/") for fit in fixtures if fit})
        return found
    return _sort(reads)


def _sort(reads: list[tuple[Job, Part]]) -> Survey:
    found = Survey([job.label for job, _ in reads])
    taken = {files.join(job.path, path) for job, part in reads for path in part.taken}
    for job, part in reads:
        if part.format is None or part.format in formats.by_hand() or _borrows_fields(job, part):
            if job.path not in taken:
                found.documents += _document(job)
        elif part.rows.keys() & {"calls", "totals", "gaps", "agents"}:
            names = ("parent_id", "agent_id", "arm", "variant", "instance", "attempt", "batch")
            rows = list(zip(*(part.column("agents", name) for name in names), strict=True))
            children = {row[1] for row in rows if row[0]}
            tops = [row for row in rows if row[1] not in children]
            found.logs.append(Log(job.label, frozenset(row[1] for row in tops), {row[2:] for row in tops if row[4]}))
        elif "outcomes" in part.rows:
            found.reports[job.label] = set(zip(*(part.column("outcomes", k) for k in ("arm", "instance")), strict=True))
    return found


def _borrows_fields(job: Job, part: Part) -> bool:
    """A record of one's own may copy fields from Claude Code's result. It has no `type`, and names its task."""
    if part.format == "claude_code":
        with suppress(*UNREADABLE, *UNDECODABLE, ValueError):
            head = Source(job.path, job.label, job.options).head.decode(errors="replace").lstrip("[ \t\r\n")
            first = json.JSONDecoder().raw_decode(head)[0]
            return isinstance(first, dict) and "type" not in first and bool(candidates(first, "instance"))
    return False


def _document(job: Job) -> list[Document]:
    source = Source(job.path, job.label, job.options)
    with suppress(*UNREADABLE, *UNDECODABLE, InputError):
        is_data = source.name.lower().endswith(SUFFIXES) or records.is_one_word(source)
        if is_data and not NO_RESULTS.search(job.label) and b"tokens_known" not in source.start:  # not our own output
            return [Document(job.label, [_short(record) for _, record in records.load(source).numbered])]
    return []


def _short(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _short(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_short, value))
    return f"{value[:LONGEST_TEXT]}{hash(value)}" if isinstance(value, str) and len(value) > LONGEST_TEXT else value
