"""OpenCode's parts, which the database and the stdout share. A step is one model call."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct, field

from fullcount.formats.evidence import Call, Ending, Evidence, amount
from fullcount.formats.kit import counts as kit
from fullcount.formats.kit import failures, writers
from fullcount.formats.kit.documents import ABSENT
from fullcount.formats.kit.fields import mapping
from fullcount.formats.kit.tools import add_tool
from fullcount.formats.source import Source
from fullcount.study import Writer

UNLOGGED = "OpenCode's session titles"
# How a tool's error begins when the user's refusal ends the turn.
DENIED = ("The user rejected permission", "The user dismissed")
ENDINGS: dict[str, Ending | None] = {"MessageAbortedError": None, "MessageOutputLengthError": "limit"}
FindWriter = Callable[[str | None, str | None], Writer]  # by version and provider


class Present(Struct, gc=False):
    """An object whose fields do not matter."""


class ProviderMetadata(Struct, gc=False):
    openai: Present | None = None
    google: Present | None = None
    provider_executed: Any = field(default=None, name="providerExecuted")


class TaskMetadata(Struct, gc=False):
    session_id: Any = field(default=None, name="sessionId")


class ToolState(Struct, gc=False):
    status: str | None = None
    input: Raw = ABSENT
    output: Raw = ABSENT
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
    metadata: ProviderMetadata | None = None
    text: Raw = ABSENT
    reply_bytes: int = field(default=0, name="$reply")
    result_bytes: int | None = field(default=None, name="$result")

    def __post_init__(self) -> None:
        """Keep only the sizes of the text, which would hold a whole database in memory."""
        self.reply_bytes, self.text = len(self.text), ABSENT
        if state := self.state:
            self.reply_bytes += len(state.input)
            self.result_bytes = len(state.output) or len(self.error) or None
            state.input = state.output = ABSENT

    @property
    def ends_step(self) -> bool:
        return self.type == "step-finish" or self.tokens is not None

    @property
    def is_local_tool(self) -> bool:
        """Its result needs another call. That of a tool which the provider ran does not."""
        return self.type == "tool" and not (self.metadata and self.metadata.provider_executed)

    @property
    def error(self) -> str:
        return self.state.error if self.state and isinstance(self.state.error, str) else ""

    def child_id(self, writer: Writer) -> str | None:
        """The session that a spawning tool ran."""
        metadata = self.state.metadata if self.tool in writer.spawning_tools and self.state else None
        return metadata.session_id if metadata and isinstance(metadata.session_id, str) else None

    def ends_turn(self, writer: Writer) -> bool:
        """Whether this is a tool whose result goes to no model."""
        is_done = self.state is not None and self.state.status == "completed"
        return self.error.startswith(DENIED) or (is_done and self.tool in writer.finishing_tools)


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


def writers_of(source: Source) -> FindWriter:
    return cache(partial(writers.find, "OpenCode", vouched=source.options.writers))


def was_free(error: object) -> bool:
    return failures.was_free(mapping(error).get("name"), mapping(mapping(error).get("data")).get("statusCode"))


def ending_after(error: object) -> Ending | None:
    """Of a session that stops on this error, or on none."""
    name = str(mapping(error).get("name"))
    if name in ("APIError", "ProviderAuthError", "ContextOverflowError"):
        return failures.ending_after(error)
    return ENDINGS.get(name, "crash") if error else "finished"


def add_part(call: Call, part: Part) -> None:
    """Of what the model wrote in this call."""
    call.reply_bytes = (call.reply_bytes or 0) + part.reply_bytes
    if part.type == "tool" and part.tool:
        add_tool(call, part.tool, part.result_bytes)


def add_usage(call: Call, finish: Part, writer: Writer, old: Writer | None, evidence: Evidence) -> Counts:
    """Fill in a call from the part that ended it.

    `writer` is today's OpenCode. A step with no total was written by `old`; None if the log does not show which.
    """
    tokens = mapping(finish.tokens)
    cache = mapping(tokens.get("cache"))
    stored = (tokens.get("input"), tokens.get("output"), tokens.get("reasoning"), cache.get("read"), cache.get("write"))
    named = zip(stored, Counts._fields, strict=True)
    counts = Counts(*(evidence.count(value, f"tokens.{name}", call.line, call.file) for value, name in named))
    if not any(counts):  # usage that never came is stored as zeros
        call.cut = True
        return counts

    total = evidence.count(tokens.get("total"), "tokens.total", call.line, call.file)
    if None in counts and total == sum(filter(None, counts)):  # proves that absent counts are zero
        counts = Counts(*(count or 0 for count in counts))
    fresh, output, reasoning, read, write = counts
    if not total and reasoning and reasoning <= (output or 0):  # it may be inside the output, or beside it
        writer, reasoning = (old, reasoning) if old else (writer, None)
    kit.convert(call, kit.Counts(fresh, output, read, write, reasoning, total), writer, evidence)
    if counts.reasoning is None:  # the total may have shown it
        counts = counts._replace(reasoning=call.reasoning_tokens)
    # One side of the usage may be missing too: no call has an empty prompt, and only a total vouches for no output.
    if call.output_tokens == 0 and not total:
        call.output_tokens = call.reasoning_tokens = None
        call.cut = True
    call.cut |= (fresh, read, write) == (0, 0, 0)
    if call.output_tokens is None:
        call.output_floor = max(output or 0, counts.reasoning or 0)
    call.cost_reported_usd = amount(finish.cost) or None
    kept = {name: count for name, count in zip(Counts._fields, counts, strict=True) if count is not None}
    call.provider_usage = msgspec.json.encode(kept | {"total": total}).decode()
    return counts
