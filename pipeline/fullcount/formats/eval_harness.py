"""What the readers of OpenTelemetry, Inspect, Harbor and mini-swe-agent share."""

import hashlib
import math
import re
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

import msgspec

from fullcount.evidence import Call, Evidence, Gap, Usage
from fullcount.source import decode

T = TypeVar("T")

# Python writes these for floats, and JSON has no such values. Changing one inside a text does no harm here.
NOT_FINITE = re.compile(rb"(?:NaN|-?Infinity)(?=\s*[,\]}])")
# A gateway's timeout (408, 499, 504, 524) says nothing of what the model went on to do.
REJECTED = re.compile(
    r"(?:error.code|status(?:.code)?|http)\W{0,3}(?!408|499|504|524)[45]\d\d\b"
    r"|(?:Authentication|PermissionDenied|RateLimit|BadRequest|NotFound|UnprocessableEntity|UnsupportedParams"
    r"|Context(?:Window|Length)Exceeded|InternalServer|ServiceUnavailable)Error"
    r"|ThrottlingException|ValidationException|AccessDeniedException",
    re.IGNORECASE,
)
# Local servers and mocks number their responses, so a short id may come round again.
UNIQUE_ID_LENGTH = 20


class Counts(NamedTuple):
    """A provider's figures as written, before it is settled which of them hold which."""

    prompt: int | None = None
    output: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None
    total: int | None = None


def parse(decoder: msgspec.json.Decoder[T], content: bytes | msgspec.Raw) -> T:
    """JSON as Python writes it. Raises one of UNDECODABLE."""
    try:
        return decoder.decode(content)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        return decode(decoder.decode, NOT_FINITE.sub(b"null", bytes(content)))


def digest(*parts: object) -> str:
    return hashlib.blake2b(msgspec.json.encode(parts, order="sorted"), digest_size=8).hexdigest()


def variant(*parts: object) -> str:
    """An arm's set-up, for `Agent.variant`."""
    return "\n".join("" if part is None else str(part) for part in parts)


def rejected(error: str) -> bool:
    """Whether an error shows that the provider refused the request, which then cost nothing."""
    return bool(REJECTED.search(error[-1000:]) or REJECTED.search(error[:300]))


def provider_and_model(name: str | None) -> tuple[str | None, str | None]:
    """Split `provider/model`."""
    provider, slash, model = (name or "").partition("/")
    return (provider or None, without_folders(model if provider else name)) if slash else (None, name or None)


def without_folders(name: str | None) -> str | None:
    """A local model is named by its path, which tables must not hold."""
    return name.rstrip("/").rpartition("/")[2] if name and (name[0] == "/" or "//" in name) else name


def zero_if_absent(evidence: Evidence, value: object, field: str, file: str | None = None) -> int | None:
    """A counter that its writer leaves out when it is zero."""
    return 0 if value is None else evidence.count(value, field, file=file)


def settle(usage: Usage, counts: Counts, *, inclusive: bool) -> bool:
    """Give `usage` disjoint kinds. False if no reading of the counts adds up to their own total.

    `inclusive` says whether the format's prompt count holds the cache. Writers break their format's rule on that,
    and on whether output holds reasoning, so arithmetic that proves otherwise wins.
    """
    prompt, output, read, write, reasoning, total = counts
    cached = (read or 0) + (write or 0)
    if not prompt and not cached:  # no call has an empty prompt: these zeros stand for "not reported"
        usage.output_tokens = output or None
        return True
    may_include = prompt is None or prompt >= cached
    inclusive = inclusive and may_include
    agrees = True
    if total and prompt is not None and output is not None:
        surplus = total - prompt - output
        beyond_prompt = (0, reasoning or 0)
        fits = {True: surplus in beyond_prompt, False: surplus - cached in beyond_prompt}
        agrees = fits[True] or fits[False]
        if not fits[inclusive] and fits[not inclusive]:
            inclusive = not inclusive and may_include
        if agrees and reasoning and surplus - (0 if inclusive else cached) == reasoning:
            output += reasoning
    usage.output_tokens = output
    usage.reasoning_tokens = reasoning if output is not None and (reasoning or 0) <= output else None
    if not inclusive or prompt is None:
        usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens = prompt, read, write
    elif read is None:
        usage.unsplit_tokens, usage.unsplit_basis = prompt, "processed"
    elif write is None:
        usage.unsplit_tokens, usage.unsplit_basis, usage.cache_read_tokens = prompt - read, "uncached", read
    else:
        usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens = prompt - cached, read, write
    return agrees


def add_call(evidence: Evidence, call: Call, counts: Counts, *, inclusive: bool) -> None:
    if not settle(call, counts, inclusive=inclusive):
        reason = "a call's counts do not add up to its own total"
        evidence.problem("disagreement", f"{reason} of {counts.total:,}", call.line, call.file)
        evidence.gaps.append(
            Gap(agent_id=call.agent_id, role=call.role, reason=reason, closable=False, file=call.file, line=call.line)
        )
    if any(counts):
        figures = {name: count for name, count in zip(Counts._fields, counts, strict=True) if count is not None}
        call.provider_usage = msgspec.json.encode(figures).decode()
    evidence.calls.append(call)


def keep_open(calls: Iterable[Call]) -> None:
    """A total that is a sum of calls leaves out those with no usage, so it must not be taken to cover them."""
    for call in calls:
        call.cut |= not known_tokens(call)


def known_tokens(usage: Usage) -> int:
    return (
        (usage.input_tokens or 0)
        + (usage.cache_write_tokens or 0)
        + (usage.cache_read_tokens or 0)
        + (usage.output_tokens or 0)
        + (usage.unsplit_tokens or 0)
    )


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
