"""Gaps that several readers find in the same way."""

import re
from collections.abc import Iterator

from fullcount.formats.evidence import Call, Evidence, Gap, Role, Unit
from fullcount.formats.kit.fields import seconds
from fullcount.formats.source import UNREADABLE, Source
from fullcount.storage.console import JSON_PIECE as JSON_PIECE

LATE_START = "the log begins in mid-work, so its first calls are missing"
TIMESTAMP = re.compile(rb'"timestamp": ?"([-+:.0-9TZ]+)"')


def broken_line(evidence: Evidence, number: int, text: bytes, cause: str, agent_id: str | None = None) -> None:
    """Harnesses print warnings between their JSON lines. Only what is left of a record can have held usage."""
    evidence.problem("broken_line", cause, number)
    if JSON_PIECE.search(text):
        evidence.gap(agent_id, "unreadable line", number, lost="line")


def gap_from(call: Call, reason: str, role: Role | None, unit: Unit = "call") -> Gap:
    """For spend that this call caused. If the call turns out to be another session's, the gap is void here."""
    gap = Gap(agent_id=call.agent_id, reason=reason, role=role, unit=unit, via_call=call.call_id)
    gap.timestamp, gap.file, gap.line = call.timestamp, call.file, call.line
    return gap


def lost_child(call: Call) -> Gap:
    return gap_from(call, "child has no log", "worker", "worker")


def lines_matching(pattern: re.Pattern[bytes], text: bytes) -> Iterator[tuple[int, re.Match[bytes]]]:
    """Each match with the number of its line. The pattern may open with a line break, even for the first line."""
    text, number, position = b"\n" + text, 0, 0
    for found in pattern.finditer(text):
        number += text.count(b"\n", position, found.end())
        position = found.end()
        yield number, found


def stops_before(log: Source, time: object, slack_s: float = 0) -> bool:
    """Whether a log's latest `timestamp` is older than work that another file shows."""
    times = (found.decode() for chunk in log.chunks() for found in TIMESTAMP.findall(chunk))
    try:
        return (seconds(time) or 0) - (seconds(max(times, default="")) or 0) > slack_s
    except UNREADABLE:
        return False  # reading it leaves a gap
