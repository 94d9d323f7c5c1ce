"""What readers share for logs of JSON lines: recognising them, broken lines, and fields that may hold anything."""

import hashlib
import re
from datetime import datetime
from itertools import islice
from typing import Any

import msgspec
import stringzilla

from fullcount.evidence import Call, Evidence, Gap
from fullcount.source import Source

# Harnesses print warnings between their JSON lines. Only a piece of JSON, or a zeroed block, can have held usage.
JSON_PIECE = re.compile(rb'^\s*\{|":|[\]}"]\}\s*$|\0')
STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')


class Sign:
    """A field that marks a format. Each match holds one of the words, which are much quicker to look for."""

    def __init__(self, pattern: bytes, *words: bytes) -> None:
        self.pattern = re.compile(pattern)
        self.words = words

    def is_in(self, source: Source) -> bool:
        """Whether an outermost object in the file's head has the field. Other formats embed these harnesses' events."""
        head = source.head
        if not any(stringzilla.contains(head, word) for word in self.words):
            return False
        for found in islice(self.pattern.finditer(head), 8):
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


def without_folders(name: str | None) -> str | None:
    """A local model is named by its path, which tables must not hold."""
    if name and (name[0] in "/\\" or "//" in name or name[1:3] in (":\\", ":/")):
        return name.replace("\\", "/").rstrip("/").rpartition("/")[2]
    return name


def mapping(value: object) -> dict[str, Any]:
    """An object from a field that may hold anything; empty if it is none."""
    return value if isinstance(value, dict) else {}


def digest(*parts: object) -> str:
    """An id made from content."""
    return hashlib.blake2b(msgspec.json.encode(parts, order="sorted"), digest_size=8).hexdigest()


def seconds(timestamp: object) -> float | None:
    """An ISO 8601 time as seconds since 1970."""
    try:
        return datetime.fromisoformat(str(timestamp)).timestamp()
    except (ValueError, OverflowError):
        return None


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
