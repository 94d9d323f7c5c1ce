"""The supervisor journals of Tangle's agent-runtime: `journal.jsonl` and `spawn-journal.jsonl`."""

import re
from itertools import product

from fullcount.formats.evidence import Evidence, Total
from fullcount.formats.journal.ending import Close, read_close
from fullcount.formats.journal.events import parse
from fullcount.formats.journal.members import WRITER, Accountant, Member
from fullcount.formats.source import Source

JOURNALS = ("spawn-journal.jsonl", "journal.jsonl")
KIND = re.compile(rb'"kind"\s*:\s*"(?:begin|spawned|metered)"')
PLACE = re.compile(rb'"(?:seq"\s*:\s*\d|root"\s*:\s*")')
# What the runtime keeps beside a journal. Their counts restate it.
SIDE_FILE = re.compile(
    r"/((?:result|failure|state)\.json|(?:observer|root-stream)\.jsonl|progress\.ndjson"
    r"|blobs/[^/]+|settles/\d+\.json|workers/[^/]+\.ndjson)$"
)


def recognises(source: Source) -> bool:
    return _journal_beside(source) is not None or _is_journal(source)


def find_journal(folder: Source) -> Source | None:
    return next(filter(None, map(folder.find, JOURNALS)), None)


def _is_journal(source: Source) -> bool:
    return bool(KIND.search(source.head) and (PLACE.search(source.head) or source.name.endswith("journal.jsonl")))


def _journal_beside(source: Source) -> Source | None:
    found = SIDE_FILE.search(source.path)
    journal = find_journal(source / ("../" * (found[1].count("/") + 1))) if found else None
    return journal if journal and _is_journal(journal) else None


def read(source: Source, evidence: Evidence) -> None:
    if journal := _journal_beside(source):
        evidence.follow.append(journal.path)
        return
    launches = parse(source, evidence)
    for events in launches:
        sessions = Accountant(events, source.label, evidence).sessions()
        if sessions and events is launches[-1] and source.name in JOURNALS:
            _apply_close(read_close(source.parent, evidence), sessions, events.counts_cache, evidence)
        for members in sessions:
            for member in members:
                member.add_to(evidence)
        owners: list[str | None] = [members[0].agent.agent_id for members in sessions]
        for owner, line in product(owners or [None], events.broken):
            evidence.gap(owner, "unreadable line", line, role="unattributed", closable=False)
        if not sessions and not events.broken:
            evidence.gap(None, "journal has no events", unit="run")


def _apply_close(close: Close, sessions: list[list[Member]], counts_cache: bool, evidence: Evidence) -> None:
    members = next((members for members in reversed(sessions) if close.root in (None, *members[0].names)), None)
    if members is None:
        evidence.problem("disagreement", "it closes a run that the journal beside it lacks", file=close.file)
        return
    driver, logged = members[0], sum(member.tokens for member in members)
    driver.close(close)
    if close.tokens and close.tokens != logged:  # a stated zero is how early runs wrote "no winner"
        detail = f"it states {close.tokens:,} tokens, but the journal adds up to {logged:,}"
        evidence.problem("disagreement", detail, file=close.file)
    if close.tokens and close.tokens > logged:
        total = Total(agent_id=driver.agent.agent_id, scope="session", role="unattributed", file=close.file)
        total.series, total.writer, total.may_hold_cache = total.agent_id, WRITER, not counts_cache
        total.unsplit_tokens, total.unsplit_basis = close.tokens, "total" if counts_cache else "io"
        driver.usage.append(total)
