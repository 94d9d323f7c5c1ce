"""OpenCode's parts, which the database and the stdout share. A step is one model call."""

from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field

from fullcount.evidence import Call, Evidence, amount, iso_time
from fullcount.formats.kit.counts import TIMEOUTS, add_mismatch
from fullcount.formats.kit.fields import mapping

UNLOGGED = "OpenCode's session titles"


class TaskMetadata(Struct, gc=False):
    session_id: Any = field(default=None, name="sessionId")


class ToolState(Struct, gc=False):
    status: str | None = None
    error: Any = None
    metadata: TaskMetadata | None = None


class Part(Struct, gc=False):
    type: str | None = None
    id: str | None = None
    session_id: str | None = field(default=None, name="sessionID")
    message_id: str | None = field(default=None, name="messageID")
    reason: str | None = None
    tokens: Any = None
    cost: Any = None
    tool: str | None = None
    state: ToolState | None = None

    @property
    def ends_step(self) -> bool:
        return self.type == "step-finish" or self.tokens is not None

    @property
    def child_id(self) -> str | None:
        """The session that a `task` tool ran."""
        child = self.state.metadata.session_id if self.tool == "task" and self.state and self.state.metadata else None
        return child if isinstance(child, str) and child else None


class Counts(NamedTuple):
    """As stored: `input` leaves out both cache kinds, and whether `output` holds `reasoning` depends on the version."""

    input: int | None = None
    output: int | None = None
    reasoning: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None


def step_id(session_id: str, message_id: str, index: int) -> str:
    """The same in the database and on stdout, and known before the step ends."""
    return f"{session_id}/{message_id}" + (f"/{index}" if index else "")


def is_rejection(error: object) -> bool:
    """Whether an error shows that the provider refused the request, which then cost nothing."""
    name, status = mapping(error).get("name"), mapping(mapping(error).get("data")).get("statusCode")
    if type(status) is int and status >= 400:
        return status not in TIMEOUTS
    return name in ("ProviderAuthError", "ContextOverflowError")


def time_of(milliseconds: object) -> str | None:
    value = amount(milliseconds)
    return iso_time(value / 1000) if value else None


def add_usage(call: Call, finish: Part, evidence: Evidence, reasoning_in_output: bool = False) -> Counts:
    """Fill in a call from the part that ended it. `reasoning_in_output` applies where there is no total to tell by."""
    tokens = mapping(finish.tokens)
    cache = mapping(tokens.get("cache"))
    stored = (tokens.get("input"), tokens.get("output"), tokens.get("reasoning"), cache.get("read"), cache.get("write"))
    named = zip(stored, Counts._fields, strict=True)
    counts = Counts(*(evidence.count(value, f"tokens.{name}", call.line, call.file) for value, name in named))
    if not any(counts):  # usage that never came is stored as zeros
        call.cut = True
        return counts

    total = evidence.count(tokens.get("total"), "tokens.total", call.line, call.file)
    known = sum(count or 0 for count in counts)
    if total == known:  # proves that absent counts are zero
        counts = Counts(*(count or 0 for count in counts))
    output, reasoning = counts.output, counts.reasoning
    fits_in_output = output is not None and reasoning is not None and reasoning <= output
    if total:
        reasoning_in_output = total == known - (reasoning or 0)
    if not (reasoning_in_output and fits_in_output):
        output = None if output is None or reasoning is None else output + reasoning
        if total and total != known and None not in counts:
            add_mismatch(call, total, evidence)

    # One side of the usage may be missing too: no call has an empty prompt, and only a total vouches for no output.
    prompt = counts.input, counts.cache_read, counts.cache_write
    if prompt == (0, 0, 0):
        prompt, call.cut = (None, None, None), True
    if output == 0 and not total:
        output, call.cut = None, True
    call.input_tokens, call.cache_read_tokens, call.cache_write_tokens = prompt
    call.output_tokens = output
    call.output_floor = 0 if output is not None else max(counts.output or 0, reasoning or 0)
    call.reasoning_tokens = reasoning if output is not None else None
    call.cost_reported_usd = amount(finish.cost) or None
    kept = {name: count for name, count in zip(Counts._fields, counts, strict=True) if count is not None}
    call.provider_usage = msgspec.json.encode(kept | {"total": total}).decode()
    return counts
