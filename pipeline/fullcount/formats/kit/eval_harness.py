"""What the readers of OpenTelemetry, Inspect, Harbor and mini-swe-agent share."""

import math
import re
from typing import TypeVar

import msgspec

from fullcount.common.text import without_folders
from fullcount.formats.evidence import Ending
from fullcount.formats.kit.failures import TOO_LONG, ending_after, was_free
from fullcount.formats.source import decode

T = TypeVar("T")

# Python writes these for floats, and JSON has no such values. Changing one inside a text does no harm here.
NOT_FINITE = re.compile(rb"(?:NaN|-?Infinity)(?=\s*[,\]}])")
OWN_LIMIT = re.compile(r"Limits?Exceeded|MaxTurns|MaxIteration|MaxSteps|GraphRecursion|Output(?:Token|Length)Exceeded")
OUT_OF_TIME = re.compile(r"Timeout|TimeExceeded")
# The names that providers' clients give their errors.
CLIENT_ERROR = re.compile(r"(?i:^api)|\w*API\w*Error|^(?:litellm\.)?Timeout\b|MidStream")
# Local servers and mocks number their responses, so a short id may come round again.
UNIQUE_ID_LENGTH = 20


def parse(decoder: msgspec.json.Decoder[T], content: bytes | msgspec.Raw) -> T:
    """JSON as Python writes it. Raises one of UNDECODABLE."""
    try:
        return decoder.decode(content)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        return decode(decoder.decode, NOT_FINITE.sub(b"null", bytes(content)))


def variant(*parts: object) -> str:
    """An arm's set-up, for `Agent.variant`."""
    return "\n".join("" if part is None else str(part) for part in parts)


def ending_with(kind: str, message: str = "") -> Ending:
    """Of an agent that an exception of this kind stopped."""
    if OWN_LIMIT.search(kind) or TOO_LONG.search(kind):
        return "limit"
    if CLIENT_ERROR.search(kind) or was_free(kind):
        return ending_after(message)
    return "timeout" if OUT_OF_TIME.search(kind) else "crash"


def provider_and_model(name: str | None) -> tuple[str | None, str | None]:
    """Split `provider/model`."""
    provider, slash, model = (name or "").partition("/")
    return (provider or None, without_folders(model if provider else name)) if slash else (None, name or None)


def billing_mode(service_tier: object) -> str | None:
    return str(service_tier) if service_tier in ("priority", "flex") else None


def finite(value: object) -> float | None:
    """A score from a number, a boolean or a numeral."""
    try:
        number = float(value) if isinstance(value, str | int | float) else math.nan
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def verdict(score: float) -> bool | None:
    """On a scale from 0 to 1, only full marks resolve a task. Any other scale has no pass mark."""
    return score == 1 if 0 <= score <= 1 else None
