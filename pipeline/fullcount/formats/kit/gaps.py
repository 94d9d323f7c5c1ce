"""Gaps that several readers find in the same way."""

import re

from fullcount.formats.evidence import Call, Evidence, Gap
from fullcount.formats.kit.fields import seconds
from fullcount.formats.source import UNREADABLE, Source
from fullcount.storage.console import JSON_PIECE as JSON_PIECE

TIMESTAMP = re.compile(rb'"timestamp": ?"([-+:.0-9TZ]+)"')


def broken_line(evidence: Evidence, number: int, text: bytes, cause: str, agent_id: str | None = None) -> None:
    """Harnesses print warnings between their JSON lines. Only what is left of a record can have held usage."""
    evidence.problem("broken_line", cause, number)
    if JSON_PIECE.search(text):
        evidence.gaps.append(Gap(agent_id=agent_id, reason="unreadable line", lost="line", line=number))


def lost_child(call: Call) -> Gap:
    """For a child that this call started and that no log describes. It goes with the call, to whoever owns that."""
    return Gap(
        agent_id=call.agent_id,
        reason="child has no log",
        role="worker",
        unit="worker",
        via_call=call.call_id,
        timestamp=call.timestamp,
        line=call.line,
        file=call.file,
    )


def stops_before(log: Source, time: object, slack_s: float = 0) -> bool:
    """Whether a log's latest `timestamp` is older than work that another file shows."""
    times = (found.decode() for chunk in log.chunks() for found in TIMESTAMP.findall(chunk))
    try:
        return (seconds(time) or 0) - (seconds(max(times, default="")) or 0) > slack_s
    except UNREADABLE:
        return False  # reading it leaves a gap
