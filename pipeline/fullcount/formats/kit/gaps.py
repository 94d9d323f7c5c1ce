"""Gaps that several readers find in the same way."""

from fullcount.formats.evidence import Call, Evidence, Gap
from fullcount.storage.console import JSON_PIECE as JSON_PIECE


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
