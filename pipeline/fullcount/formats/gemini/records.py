"""A session file's records. The old single document is a header that holds its messages."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec
from msgspec import UNSET, Raw, Struct, field

from fullcount.formats.evidence import Evidence
from fullcount.formats.kit.documents import ABSENT
from fullcount.formats.kit.gaps import broken_line
from fullcount.formats.source import UNDECODABLE, Source, decode_cause

SPREAD_OVER_LINES = re.compile(rb"\s*\{\s*\n")
OPENING_BYTES = 80
RESULT_ID = re.compile(rb'\[\s*\{\s*"functionResponse":\s*\{\s*"id":\s*"([\w.:-]+)"')


class ToolCall(Struct, gc=False, rename="camel"):
    id: str | None = None
    name: str | None = None
    args: Raw = ABSENT
    result: Raw = ABSENT
    status: str | None = None
    agent_id: str | None = None
    timestamp: str | None = None


class Patch(Struct, gc=False, rename="camel"):
    remove_ids: list[str] = []


class Record(Struct, gc=False, rename="camel"):
    # A header, or the fields of a `$set`
    session_id: str | None = None
    start_time: str | None = None
    last_updated: str | None = None
    kind: str | None = None
    messages: "list[Record] | None" = None
    # A message
    id: str | None = None
    type: str | None = None
    timestamp: str | None = None
    content: Raw = ABSENT
    tokens: Any = UNSET
    model: str | None = None
    tool_calls: list[ToolCall] | None = None
    # An edit
    set: "Record | None" = field(default=None, name="$set")
    patch: Patch | None = field(default=None, name="$patch")
    rewind_to: str | None = field(default=None, name="$rewindTo")

    @property
    def is_response(self) -> bool:
        """The client makes up model turns of its own, which have neither a model nor a place for usage."""
        if self.type == "gemini":
            return self.model is not None or self.tokens is not UNSET
        return self.tokens not in (UNSET, None) or bool(self.tool_calls)

    @property
    def opening(self) -> bytes:
        """The start of the content, as JSON without white space."""
        return b"".join(bytes(memoryview(self.content)[:OPENING_BYTES]).split())

    @property
    def result_id(self) -> str | None:
        """The tool call that this message is the result of; the first, if there are several."""
        found = RESULT_ID.match(memoryview(self.content))
        return found[1].decode() if found else None


DECODER = msgspec.json.Decoder(Record)


def records(source: Source, evidence: Evidence) -> Iterator[tuple[int | None, Record]]:
    if not SPREAD_OVER_LINES.match(source.head):
        yield from source.records(DECODER, partial(broken_line, evidence))
        return
    try:
        yield None, source.document(DECODER)
    except UNDECODABLE as error:
        evidence.problem("unreadable", decode_cause(error))
        evidence.gap(None, "unreadable session", unit="run")
