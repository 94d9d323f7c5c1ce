"""The few fields of Claude Code's JSON that accounting needs. Everything else is checked as JSON and skipped."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from fullcount.formats.kit.documents import ABSENT

CUT_OFF_NOTE = "cut off mid-stream"
INTERRUPTION_NOTE = "[Request interrupted by user"


class Block(Struct, gc=False):
    id: str | None = None
    name: str | None = None
    input: Raw = ABSENT
    to: Any = None  # of a fallback block: the model that takes over
    tool_use_id: str | None = None
    is_error: bool | None = None
    text: Raw = ABSENT
    content: Raw = ABSENT
    thinking: Raw = ABSENT
    signature: Raw = ABSENT


class Message(Struct, gc=False):
    model: str | None = None
    id: str | None = None
    content: list[Block] | str | None = None
    stop_reason: str | None = None
    usage: Raw = ABSENT

    @property
    def blocks(self) -> list[Block]:
        return self.content if isinstance(self.content, list) else []

    def whole_text(self) -> str:
        """Of a user message, or of its first block."""
        if isinstance(self.content, list):
            return str(value(self.content[0].text)) if self.content else ""
        return self.content or ""

    def opening(self) -> str:
        """The start of a user message's text."""
        if isinstance(self.content, list):
            return bytes(memoryview(self.content[0].text)[1:200]).decode(errors="ignore") if self.content else ""
        return (self.content or "")[:200]


class ToolResult(Struct, gc=False):
    agentId: Any = None
    status: Any = None
    runId: Any = None
    taskId: Any = None
    resumedAgentId: Any = None
    name: Raw = ABSENT  # of a teammate
    routing: Any = None  # of a message to one


AnyToolResult = ToolResult | str | list[Raw] | bool | float | None


class Line(Struct, gc=False):
    """In the client's order, since each key is looked for from the last one found."""

    parentUuid: str | None = None
    isSidechain: bool | None = None
    agentId: str | None = None
    attachment: Raw = ABSENT
    message: Message | str | None = None
    requestId: str | None = None
    requestRef: str | None = None
    requestedModel: Raw = ABSENT
    type: str | None = None
    uuid: str | None = None
    timestamp: str | None = None
    toolUseResult: AnyToolResult = None
    sessionId: str | None = None
    requestSessionId: str | None = None
    toolEndsTurn: Any = None
    isMeta: bool | None = None
    isCompactSummary: bool | None = None
    apiErrorStatus: Any = None
    subtype: str | None = None
    id: Any = None
    content: Raw = ABSENT
    data: "Progress | str | list[Raw] | float | bool | None" = None
    error: Raw = ABSENT
    modelUsage: Raw = ABSENT
    totalDuration: Any = None
    provider: Any = None
    retractedMessageUuids: Any = None
    operation: Any = None  # on the queue of prompts

    @property
    def blocks(self) -> list[Block]:
        return self.message.blocks if isinstance(self.message, Message) else []


class Progress(Struct, gc=False):
    agentId: Any = None
    message: Line | str | list[Raw] | None = None


LINE = msgspec.json.Decoder(Line)


def child_id(session: str, child: str) -> str:
    return f"{session}/{child}"  # a child's own id is only unique within its session


def value(raw: Raw) -> Any:
    return msgspec.json.decode(raw) if len(raw) else None
