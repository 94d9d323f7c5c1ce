"""OpenCode's own files inside a run folder, read by OpenCode's reader."""

from collections.abc import Callable
from typing import TypeVar

from fullcount import files
from fullcount.evidence import Evidence, Gap
from fullcount.source import UNREADABLE, Source

T = TypeVar("T")
DATABASE = "xdg/data/opencode/opencode.db"


def read_beside(read: Callable[[Source, Evidence], T], source: Source | None, found: Evidence) -> T | None:
    """Run another format's reader on a file of this run, with that file's name on all that it finds."""
    if source is None:
        return None
    result = None
    try:
        result = read(source, found)
    except UNREADABLE as error:
        found.problem("unreadable", files.cause(error))
        found.gaps.append(Gap(reason="unreadable file", role="unattributed", unit="run"))
    for record in (*found.calls, *found.agents, *found.totals, *found.gaps, *found.problems):
        record.file = record.file or source.label
    return result


def merge(found: Evidence, evidence: Evidence) -> None:
    for name in Evidence.__struct_fields__:
        getattr(evidence, name).extend(getattr(found, name))
