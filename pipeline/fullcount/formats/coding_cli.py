"""What the readers of OpenCode, Codex and Gemini CLI share."""

import re
from datetime import datetime
from itertools import islice

from fullcount.evidence import Call, Evidence, Gap, Total
from fullcount.source import Source

# Harnesses print warnings between their JSON lines. Only a piece of JSON, or a zeroed block, can have held usage.
JSON_PIECE = re.compile(rb'^\s*\{|":|[\]}"]\}\s*$|\0')
STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')


def has_field(source: Source, pattern: re.Pattern[bytes]) -> bool:
    """Whether the pattern is a field of an outermost object in the file's head, and not of one that is quoted.

    Other formats embed these harnesses' events. Patterns begin with a literal, which keeps the search quick.
    """
    head = source.head
    for found in islice(pattern.finditer(head), 8):
        start = head.rfind(b"\n{", 0, found.start()) + 1
        before = STRING.sub(b"", head[start : found.start()])
        if before.lstrip().startswith(b"{") and before.count(b"{") - before.count(b"}") == 1:
            return True
    return False


def broken_line(evidence: Evidence, number: int, text: bytes, cause: str, agent_id: str | None = None) -> None:
    evidence.problem("broken_line", cause, number)
    if JSON_PIECE.search(text):
        evidence.gaps.append(Gap(agent_id=agent_id, reason="unreadable line", line=number))


def text(value: object) -> str | None:
    """A name or an id from a field that may hold anything."""
    return value if isinstance(value, str) and value else None


def zero_total(agent_id: str) -> Total:
    """For an agent whose log proves that it spent nothing."""
    return Total(
        agent_id=agent_id, fallback=True, input_tokens=0, cache_write_tokens=0, cache_read_tokens=0, output_tokens=0
    )


def seconds(timestamp: object) -> float | None:
    """An ISO 8601 time as seconds since 1970."""
    try:
        return datetime.fromisoformat(str(timestamp)).timestamp()
    except (ValueError, OverflowError):
        return None


def add_mismatch(row: Call | Total, added: int, stated: int, evidence: Evidence) -> None:
    """A record's counts do not add up to its own total, so one of them is wrong."""
    evidence.problem("disagreement", f"counts add up to {added:,}, but their total is {stated:,}", row.line, row.file)
    reason = "counts disagree with their total"
    evidence.gaps.append(Gap(agent_id=row.agent_id, reason=reason, closable=False, line=row.line, file=row.file))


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
