"""The supervisor journals of Tangle's agent-runtime: `journal.jsonl` and `spawn-journal.jsonl`."""

import re

from fullcount.evidence import Evidence, Gap
from fullcount.formats.journal.events import parse
from fullcount.formats.journal.members import Accountant
from fullcount.source import Source

KIND = re.compile(rb'"kind"\s*:\s*"(?:begin|spawned|metered)"')
PLACE = re.compile(rb'"(?:seq"\s*:\s*\d|root"\s*:\s*")')


TRUSTING = True


def recognises(source: Source) -> bool:
    return bool(KIND.search(source.head) and (PLACE.search(source.head) or source.name.endswith("journal.jsonl")))


def read(source: Source, evidence: Evidence) -> None:
    events = parse(source, evidence)
    sessions = Accountant(events, source.label, evidence).sessions()
    for members in sessions:
        for member in members:
            member.add_to(evidence)
    for line in events.broken:
        evidence.gaps.append(Gap(reason="unreadable line", role="unattributed", closable=False, line=line))
    if not sessions and not events.broken:
        evidence.gaps.append(Gap(reason="journal has no events", unit="run"))
