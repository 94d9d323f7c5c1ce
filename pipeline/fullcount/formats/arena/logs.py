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
    result, own = None, Evidence()
    try:
        result = read(source, own)
    except UNREADABLE as error:
        own.problem("unreadable", files.cause(error))
        own.gaps.append(Gap(reason="unreadable file", role="unattributed", unit="run"))
    found.merge(own, source.label)
    return result
