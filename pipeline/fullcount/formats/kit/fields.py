"""Values from fields that may hold anything, and ids made from them."""

import hashlib
from datetime import UTC, datetime
from typing import Any

import msgspec

from fullcount.formats.evidence import amount, iso_time

# Local servers and mocks number their responses, so a short id may come round again.
UNIQUE_ID_LENGTH = 20


def text(value: object) -> str | None:
    """A name or an id from a field that may hold anything."""
    return value if isinstance(value, str) and value else None


def mapping(value: object) -> dict[str, Any]:
    """An object from a field that may hold anything; empty if it is none."""
    return value if isinstance(value, dict) else {}


def objects(value: object) -> list[dict[str, Any]]:
    """The objects in a field that should hold a list of them."""
    return [part for part in value if isinstance(part, dict)] if isinstance(value, list) else []


def whole(value: object, below: int = 10**12) -> int | None:
    """Unlike `Evidence.count`, this lists no problem for a bad value."""
    return value if type(value) is int and 0 <= value < below else None


def unique_id(value: object) -> str | None:
    """A provider's id for a response, if it can name the call in any log."""
    return value if isinstance(value, str) and len(value) >= UNIQUE_ID_LENGTH else None


def digest(*parts: object) -> str:
    """An id made from content."""
    return hashlib.blake2b(msgspec.json.encode(parts, order="sorted"), digest_size=8).hexdigest()


def short_digest(*content: object) -> str:
    """For ids that people read. Too short to tell apart thousands of calls."""
    return hashlib.blake2b(msgspec.json.encode(content), digest_size=4).hexdigest()


def moment(timestamp: object) -> datetime | None:
    """An ISO 8601 time. One with no zone is taken as UTC."""
    try:
        time = datetime.fromisoformat(text(timestamp) or "")
    except ValueError:
        return None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def seconds(timestamp: object) -> float | None:
    """An ISO 8601 time as seconds since 1970."""
    return time.timestamp() if (time := moment(timestamp)) else None


def from_ms(milliseconds: object) -> str | None:
    """Milliseconds since 1970 as an evidence timestamp."""
    return iso_time(value / 1000) if (value := amount(milliseconds)) else None
