"""What stands for a file, or a part of one, that no reader takes."""

import re

from fullcount import formats
from fullcount.common.errors import InputError
from fullcount.formats.evidence import Evidence, Gap, Problem
from fullcount.formats.kit import clearing
from fullcount.formats.kit.failures import CUT_OFF, MAY_BE_BILLED
from fullcount.formats.kit.signs import has_any
from fullcount.formats.source import Source
from fullcount.read.discover import Job
from fullcount.storage import forms

CHILD_LOG = re.compile(r"/(?:subagents/agent-[^/]+|agent-a?[0-9a-f]{7,})\.jsonl$")
# `leftovers` clears it again unless it lies beside saved responses.
FAILED = clearing.Doubt(MAY_BE_BILLED, "it holds the error of a request that may have been billed", False)


def add_noticed(job: Job, source: Source, evidence: Evidence) -> None:
    """What `Source` saw in the files that a reader read, and the reader did not."""
    for path, taken in source.taken.items():
        file = None if path == job.path else taken.label
        if taken.form:
            found = clearing.in_unread_form(taken.form, "")
            evidence.problems.insert(0, Problem(kind="unreadable", detail=found.detail, file=file))
            evidence.gaps.append(Gap(reason=found.reason, role="unattributed", unit="run", closable=False, file=file))
        elif taken.preamble:
            evidence.problem("skipped", "text before the first record", 1, file)


def without_a_run(found: Evidence) -> Evidence:
    """For a report or an index that lies beside the runs' folders, and so fits their pattern."""
    evidence = Evidence()
    if found.gaps or found.agents:
        evidence.problem("unplaced", "it lies beside the runs' folders, and tells of work whose usage it does not give")
    else:
        evidence.problem("skipped", "it lies beside the runs' folders, and is no run")
    return evidence


def add_unknown(job: Job, source: Source, evidence: Evidence) -> None:
    """For a file that no reader recognises: a note if it is cleared, else a gap or unplaced spend."""
    empty = not source.start.strip()
    if job.named and job.options.table is not None:
        cause = "empty" if empty else forms.unread_form(source.start) or "not a table or report that fullcount can read"
        raise InputError(f"{job.label}: the file is {cause}")
    doubt = None if job.options.section in ("outcomes", "instances") else clearing.doubt(source, job.in_checkout)
    in_run = job.place.instance is not None and job.fit != "beside"
    if doubt is None and in_run and job.fit == "outright" and job.options.table is None:
        doubt = clearing.EMPTY if empty else clearing.UNKNOWN_LOG
    if doubt is None and job.options.section in (None, "transcripts") and not job.in_checkout and _has_failure(source):
        doubt = FAILED
    if doubt and job.fit == "missed":
        doubt = doubt._replace(is_log=True) if doubt.is_sure else None
    if empty and CHILD_LOG.search(source.path) and not job.named:
        doubt = None  # an empty child's log is a gap already, through its parent

    kind, detail = "empty_file" if empty else "unrecognised", (doubt or clearing.UNKNOWN_LOG).detail
    if job.named and not empty:
        hints = (formats.modules()[name].near_miss(source) for name in formats.by_hand())
        detail = "; ".join(filter(None, (detail, *hints)))
    if doubt is None:
        if empty or job.named or source.name.endswith(clearing.LOGS):
            evidence.problem(kind, clearing.EMPTY.detail if empty else detail)
        else:
            evidence.problem("skipped", "not a log")
    elif in_run or (doubt.is_log and job.fit != "beside"):
        evidence.problem(kind, detail)
        evidence.gaps.append(Gap(reason=doubt.reason, role="unattributed", unit="run"))
    else:
        evidence.problem("unplaced", detail)


def _has_failure(source: Source) -> bool:
    name = source.name.lower()
    if not name.endswith((".json", *clearing.LINES, *clearing.CONSOLE)):
        return False
    chunks = (chunk for chunk in source.chunks() if "err" in name or has_any(chunk, (b'"error"', b'"code"')))
    return any(map(CUT_OFF.search, chunks))
