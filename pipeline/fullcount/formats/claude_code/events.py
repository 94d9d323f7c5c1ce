"""The few fields of the client's stdout that accounting needs."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw, Struct

from fullcount.formats.claude_code.records import AnyToolResult, Message
from fullcount.formats.kit.documents import ABSENT
from fullcount.formats.source import UNDECODABLE, OnBroken, Source


class ApiEvent(Struct):
    type: str | None = None
    message: Message | None = None
    usage: Raw = ABSENT


class ChildCounts(Struct):
    killed: dict[str, int] = {}


class Event(Struct, gc=False):
    type: str | None = None
    subtype: str | None = None
    message: Message | str | None = None
    parent_tool_use_id: str | None = None
    session_id: str | None = None
    uuid: str | None = None
    timestamp: str | None = None
    request_id: str | None = None
    tool_use_result: AnyToolResult = None
    event: ApiEvent | None = None
    claude_code_version: Any = None
    task_id: str | None = None
    tool_use_id: str | None = None
    task_type: str | None = None
    workflow_progress: Raw = ABSENT
    status: Any = None
    error: Any = None
    error_status: Any = None
    api_error_status: Any = None
    result: Any = None
    num_turns: Any = None
    usage: Raw = ABSENT
    modelUsage: Raw = ABSENT
    total_cost_usd: Any = None
    duration_ms: Any = None
    is_error: bool | None = None
    result_index: int | None = None
    terminal_reason: str | None = None
    subagent_stats: ChildCounts | None = None


EVENTS = msgspec.json.Decoder(list[Event] | Event)  # `json --verbose` prints a run as one array


def events(source: Source, on_broken: OnBroken) -> Iterator[tuple[int, Event]]:
    values: Iterator[tuple[int, list[Event] | Event]] = source.records(EVENTS, on_broken)
    if source.head.lstrip().startswith((b"[\n", b"[\r", b"{\n", b"{\r")):
        with suppress(*UNDECODABLE):
            values = iter([(1, source.document(EVENTS))])
    for number, value in values:
        for event in value if isinstance(value, list) else (value,):
            yield number, event
