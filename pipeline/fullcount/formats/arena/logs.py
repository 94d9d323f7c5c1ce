"""The files of a run folder: the arena's own, and any others."""

import re

from fullcount.formats.evidence import Evidence, Gap
from fullcount.formats.kit.nested import doubt_unread
from fullcount.formats.source import Source

DATABASE = "xdg/data/opencode/opencode.db"
# The arena's own files. Where they hold counts, these are read or restate the journal's.
OWN_FILE = re.compile(
    r"(?:result|judge|params|run-report)\.json|(?:oc|brain|runtime-events)\.jsonl|(?:driver|verify)\.log"
    r"|oc\.err|prompt\.txt|.*\.(?:md|patch|diff)"
)


def may_hold_usage(file: Source) -> bool:
    found = Evidence()
    if (status := file.status()) and not status.is_folder:
        doubt_unread(file, found)
    return bool(found.gaps)


def add_strays(folder: Source | None, agent_id: str, evidence: Evidence) -> None:
    """A gap for each other file with usage, such as an earlier try's stream. Nothing else will open the folder."""
    for file in folder.children() if folder else ():
        if not OWN_FILE.fullmatch(file.name) and may_hold_usage(file):
            evidence.problem("unrecognised", "it may hold usage, and is no file of the arena's", file=file.label)
            reason = "a log in the run's folder was not read"
            evidence.gaps.append(
                Gap(agent_id=agent_id, reason=reason, role="unattributed", unit="run", closable=False, file=file.label)
            )
