"""What only the whole study can tell of a file that no reader took: whether another did, or a pattern should have."""

import html
import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

import msgspec

from fullcount import formats
from fullcount.formats.evidence import Evidence
from fullcount.formats.kit import dispatch
from fullcount.formats.kit.clearing import UNKNOWN_LOG
from fullcount.formats.source import Source
from fullcount.read.discover import Job, Study
from fullcount.read.one_file import Part, pack
from fullcount.read.unread import FAILED
from fullcount.storage import files

Reads = Sequence[tuple[Study, Job, Part]]
MISSED = "a log that no pattern matches; change the pattern, or move the log"
COPY = "a log that no pattern matches, of a session that the study has from another file"
PAGE = "a page that quotes a log, whose calls the study has from another file"
# The counts too, since an id may be used again, or stand for a reply's first piece.
CALL = ("call_id", "input_tokens", "cache_write_tokens", "cache_read_tokens", "output_tokens")


def taken(reads: Reads) -> set[tuple[str, str]]:
    """By study, the files that were read together with another."""
    return {(study.name, files.join(job.path, path)) for study, job, part in reads for path in part.taken}


def without_companions(reads: Reads) -> list[tuple[Study, Job, Part]]:
    """A file that its harness's reader read beside another is in no doubt, though nothing recognises it alone."""
    known = taken(reads) if any(part.format is None for _, _, part in reads) else set()
    return [
        (
            study,
            job,
            Part(None, {}, seen=part.seen) if part.format is None and (study.name, job.path) in known else part,
        )
        for study, job, part in _without_exports(_without_other_errors(reads))
    ]


def _without_other_errors(reads: Reads) -> Reads:
    """A file of errors shows a lost call only beside saved responses. Harnesses log their own, and tests fail too."""

    def home(study: Study, job: Job) -> tuple[object, ...]:
        return study.name, posixpath.dirname(job.path) if job.place.instance is None else job.place

    def is_other(study: Study, job: Job, part: Part) -> bool:
        details = part.column("problems", "detail") if part.format is None else []
        return any(detail.startswith(FAILED.detail) for detail in details) and home(study, job) not in homes

    homes = {home(study, job) for study, job, part in reads if "responses" in (part.format, *part.shares)}
    return [
        (study, job, _skipped(job, part, "not a log") if is_other(study, job, part) else part)
        for study, job, part in reads
    ]


def _skipped(job: Job, part: Part, detail: str) -> Part:
    evidence = Evidence()
    evidence.problem("skipped", detail)
    return msgspec.structs.replace(pack(None, job.label, evidence), seen=part.seen)


def _without_exports(reads: Reads) -> Reads:
    """An HTML page that quotes a log is no gap if each of its calls is counted from another file."""
    pages = {
        job.path
        for _, job, part in reads
        if job.path.endswith((".html", ".htm"))
        and ("gaps" in part.rows or "unplaced" in part.column("problems", "kind"))
    }
    counted: dict[str, set[object]] = defaultdict(set)
    for study, job, part in reads if pages else ():
        if job.path not in pages:
            calls = zip(*(part.column("calls", name) for name in CALL), strict=True)
            counted[study.name].update(calls, part.column("totals", "agent_id"))

    def note(study: Study, job: Job, part: Part) -> Part:
        quoted = _quoted(job)
        return _skipped(job, part, PAGE) if quoted and quoted <= counted[study.name] else part

    return [(study, job, note(study, job, part) if job.path in pages else part) for study, job, part in reads]


def _quoted(job: Job) -> set[object]:
    """Its calls, and the ids of its totals' sessions. None at all, unless its whole text is one readable log."""
    page, found = Source(job.path, job.label, job.options), Evidence()
    try:
        text = html.unescape(re.sub(r"<[^<>{}]*>", "", page.read().decode()))
        log = page.holding(text.strip().encode())
        shares = dispatch.read_as(log, dispatch.format_of(log), found)
    except Exception:  # the page stays the gap that it was
        return set()
    if shares or found.gaps or not found.calls or any(problem.kind != "skipped" for problem in found.problems):
        return set()
    return {*map(attrgetter(*CALL), found.calls), *(total.agent_id for total in found.totals)}


def with_skipped_logs(before: Reads, after: Reads) -> list[tuple[Study, Job, Part]]:
    """A log in an unknown format may pass for a table. If it was then skipped as a summary, its spend is unplaced."""
    logs = {job.path for _, job, part in before if part.has_turns}

    def note(job: Job) -> Part:
        evidence = Evidence()
        evidence.problem("unplaced", UNKNOWN_LOG.detail)
        return pack(None, job.label, evidence)

    return [(study, job, note(job) if job.path in logs and part.format is None else part) for study, job, part in after]


def missed_logs(near: Reads, reads: Reads) -> list[tuple[Study, Job, Part]]:
    """A problem for each log among the files that a pattern nearly matched. None of them is counted."""
    logs = [
        (study, job, part)
        for study, job, part in near
        if part.format not in formats.by_hand() and part.rows.keys() & {"calls", "totals", "gaps"}
    ]
    ids: dict[tuple[str, str], set[str]] = defaultdict(set)
    for study, _, part in reads if logs else ():
        for kind, name in (("calls", "call_id"), ("agents", "agent_id"), ("totals", "agent_id")):
            ids[study.name, kind].update(part.column(kind, name))

    parents = {
        agent: parent
        for _, _, part in logs
        for agent, parent in zip(part.column("agents", "agent_id"), part.column("agents", "parent_id"), strict=True)
        if parent
    }

    def session_of(agent: str) -> str:
        seen = set()
        while agent in parents and agent not in seen:
            seen.add(agent)
            agent = parents[agent]
        return agent

    def note(study: Study, job: Job, part: Part) -> Part:
        sessions = set(map(session_of, part.column("agents", "agent_id")))
        calls = ids[study.name, "calls"]
        repeats = sessions <= ids[study.name, "agents"] and calls.issuperset(part.column("calls", "call_id"))
        evidence = Evidence()
        if sessions and (repeats or sessions <= ids[study.name, "totals"]):
            evidence.problem("skipped", COPY)
        else:
            evidence.problem("unplaced", MISSED)
        return msgspec.structs.replace(pack(None, job.label, evidence), seen=part.seen, lasting=part.lasting)

    return [(study, job, note(study, job, part)) for study, job, part in logs]
