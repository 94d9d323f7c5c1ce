"""The logs inside a run folder: those that another reader knows, and those that nobody does."""

import re
from collections.abc import Callable
from typing import TypeVar

from fullcount.formats.evidence import Evidence, Gap
from fullcount.formats.source import UNREADABLE, Source
from fullcount.storage import files

T = TypeVar("T")
DATABASE = "xdg/data/opencode/opencode.db"
# The arena's own files. Where they hold counts, these are read or restate the journal's.
OWN_FILE = re.compile(
    r"(?:result|judge|params|run-report)\.json|(?:oc|brain|runtime-events)\.jsonl|(?:driver|verify)\.log"
    r"|oc\.err|prompt\.txt|.*\.(?:md|patch|diff)"
)
COUNT = re.compile(rb'"(?![A-Za-z_]*(?i:max|limit|budget))[A-Za-z_]*[tT]okens(?:In|Out)?"\s*:\s*[1-9{]')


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


def holds_counts(source: Source) -> bool:
    try:
        status = source.status()
        return status is not None and not status.is_folder and any(map(COUNT.search, source.chunks()))
    except UNREADABLE:
        return True


def add_strays(folder: Source | None, agent_id: str, evidence: Evidence) -> None:
    """A gap for each other file with counts, such as an earlier try's stream. Nothing else will open the folder."""
    for file in folder.children() if folder else ():
        if not OWN_FILE.fullmatch(file.name) and holds_counts(file):
            evidence.problem("unrecognised", "it holds counts, and is no file of the arena's", file=file.label)
            reason = "a log in the run's folder was not read"
            evidence.gaps.append(
                Gap(agent_id=agent_id, reason=reason, role="unattributed", unit="run", closable=False, file=file.label)
            )
