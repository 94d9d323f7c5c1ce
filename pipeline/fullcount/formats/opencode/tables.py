"""The rows of OpenCode's database, as sessions that hold messages that hold parts."""

import sqlite3
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from fullcount.formats.kit.sqlite import columns
from fullcount.formats.opencode.steps import Counts, Part
from fullcount.formats.source import UNDECODABLE, decode, decode_cause

T = TypeVar("T")

COUNTER = tuple(f"tokens_{name}" for name in Counts._fields)
SESSION_COLUMNS = ("id", "parent_id", "directory", "version", "agent", "model", "time_created", "time_updated", "cost")


class Times(Struct, gc=False):
    created: float | None = None
    completed: float | None = None


class Message(Struct, gc=False):
    role: str | None = None
    time: Times = field(default_factory=Times)
    model: str | None = field(default=None, name="modelID")
    provider: str | None = field(default=None, name="providerID")
    summary: Any = None  # true for a compaction
    finish: str | None = None
    error: Any = None
    tokens: Any = None  # of the last step
    cost: Any = None
    id: str = ""
    parts: list[Part] = field(default_factory=list, name="$parts")


class Session(Struct, gc=False):
    id: str
    parent_id: Any = None
    directory: Any = None
    version: Any = None
    agent: Any = None
    model: Any = None  # JSON; the latest
    time_created: Any = None
    time_updated: Any = None
    cost: Any = None
    counter: tuple[Any, ...] = ()  # in the order of Counts; over this session's parts, a fork's copies included
    messages: dict[str, Message] = {}
    broken: list[str] = []  # why rows did not decode
    newer_responses: int = 0  # in `session_message`, where OpenCode's next runtime writes

    def message(self, message_id: str) -> Message:
        """Parts too can outlive their row."""
        return self.messages.get(message_id) or self.messages.setdefault(message_id, Message(id=message_id))


class Change(Struct, gc=False):
    """A row of the `event` table."""

    info: Message | None = None
    part: Part | None = None


class Model(Struct, gc=False):
    id: str | None = None
    provider: str | None = field(default=None, name="providerID")


MESSAGE = msgspec.json.Decoder(Message)
PART = msgspec.json.Decoder(Part)
CHANGE = msgspec.json.Decoder(Change)
CHANGES_BEFORE_REMOVALS = """
    SELECT aggregate_id, NULL, id, CAST(data AS BLOB) FROM event
    WHERE type LIKE 'message.%updated%'
        AND aggregate_id IN (SELECT aggregate_id FROM event WHERE type LIKE 'message.%removed%')
    ORDER BY aggregate_id, seq DESC
"""
NEWER_RESPONSES = "SELECT session_id, count(*) FROM session_message WHERE type = 'assistant' GROUP BY 1"


class Sessions(dict[str, Session]):
    def __missing__(self, session_id: str) -> Session:
        """Messages outlive their session's row where foreign keys are off."""
        return self.setdefault(session_id, Session(session_id))


def load(connection: sqlite3.Connection) -> list[Session]:
    """Every session, oldest first. The tables of accounts and credentials are never queried."""
    present = columns(connection, "session")
    if "id" not in present:
        raise OSError("the database has no table of OpenCode sessions")
    selected = ", ".join(name if name in present else "NULL" for name in (*SESSION_COLUMNS, *COUNTER))
    order = "time_created, id" if "time_created" in present else "id"
    sessions = Sessions()
    for session_id, *row in connection.execute(f"SELECT {selected} FROM session ORDER BY {order}"):
        session = sessions[str(session_id)] = Session(str(session_id), *row[: -len(COUNTER)])
        session.counter = tuple(row[-len(COUNTER) :])

    if columns(connection, "message"):
        rows = connection.execute("SELECT session_id, NULL, id, CAST(data AS BLOB) FROM message")
        for session, _, message_id, message in _decoded(rows, sessions, MESSAGE):
            message.id = message_id
            session.messages[message_id] = message
    if columns(connection, "part"):
        rows = connection.execute("SELECT session_id, message_id, id, CAST(data AS BLOB) FROM part")
        for session, message_id, part_id, part in _decoded(rows, sessions, PART):
            part.id = part_id
            session.message(message_id).parts.append(part)
    if columns(connection, "event") >= {"aggregate_id", "type", "seq"}:
        _restore_removed(connection, sessions)
    if columns(connection, "session_message") >= {"session_id", "type"}:
        for session_id, count in connection.execute(NEWER_RESPONSES):
            sessions[str(session_id)].newer_responses = count
    return list(sessions.values())


def _restore_removed(connection: sqlite3.Connection, sessions: Sessions) -> None:
    """An undo deletes messages that were paid for. Their last state is still among the events."""
    for session, _, _, change in _decoded(connection.execute(CHANGES_BEFORE_REMOVALS), sessions, CHANGE):
        if change.info and session.message(change.info.id).role is None:
            change.info.parts = session.messages[change.info.id].parts
            session.messages[change.info.id] = change.info
        elif change.part and change.part.message_id:
            parts = session.message(change.part.message_id).parts
            if all(part.id != change.part.id for part in parts):
                parts.append(change.part)


def model_of(session: Session) -> tuple[str | None, str | None]:
    """The provider and model that the session's row names."""
    try:
        model = msgspec.json.decode(str(session.model), type=Model)
    except UNDECODABLE:
        return None, None
    return model.provider, model.id


def _decoded(
    rows: sqlite3.Cursor, sessions: Sessions, decoder: msgspec.json.Decoder[T]
) -> Iterator[tuple[Session, str, str, T]]:
    for session_id, message_id, row_id, data in rows:
        session = sessions[str(session_id)]
        try:
            yield session, str(message_id), str(row_id), decode(decoder.decode, data or b"")
        except UNDECODABLE as error:
            session.broken.append(f"row {row_id}: {decode_cause(error)}")
