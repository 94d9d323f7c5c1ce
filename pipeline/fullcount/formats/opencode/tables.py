"""The rows of OpenCode's database, as sessions that hold messages that hold parts."""

import sqlite3
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from fullcount.formats.opencode.sqlite import columns
from fullcount.formats.opencode.steps import Counts, Part
from fullcount.source import UNDECODABLE, decode, decode_cause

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


class Model(Struct, gc=False):
    id: str | None = None
    provider: str | None = field(default=None, name="providerID")


MESSAGE = msgspec.json.Decoder(Message)
PART = msgspec.json.Decoder(Part)


class Sessions(dict[str, Session]):
    def __missing__(self, session_id: str) -> Session:
        """Messages outlive their session's row where foreign keys are off."""
        return self.setdefault(session_id, Session(session_id))


def load(connection: sqlite3.Connection) -> list[Session]:
    """Every session, oldest first. No other table is touched: some hold credentials."""
    present = columns(connection, "session")
    if "id" not in present:
        raise OSError("the database has no table of OpenCode sessions")
    selected = ", ".join(name if name in present else "NULL" for name in (*SESSION_COLUMNS, *COUNTER))
    order = "time_created, id" if "time_created" in present else "id"
    sessions = Sessions()
    for session_id, *row in connection.execute(f"SELECT {selected} FROM session ORDER BY {order}"):
        session = sessions[str(session_id)] = Session(str(session_id), *row[: -len(COUNTER)])
        session.counter = tuple(row[-len(COUNTER) :])

    for session, message_id, _, message in _rows(connection, sessions, "message", "id", MESSAGE):
        message.id = message_id
        session.messages[message_id] = message
    for session, message_id, part_id, part in _rows(connection, sessions, "part", "message_id", PART):
        part.id = part_id
        if message_id not in session.messages:
            session.messages[message_id] = Message(id=message_id)
        session.messages[message_id].parts.append(part)
    return list(sessions.values())


def model_of(session: Session) -> tuple[str | None, str | None]:
    """The provider and model that the session's row names."""
    try:
        model = msgspec.json.decode(str(session.model), type=Model)
    except UNDECODABLE:
        return None, None
    return model.provider, model.id


def _rows(
    connection: sqlite3.Connection, sessions: Sessions, table: str, message: str, decoder: msgspec.json.Decoder[T]
) -> Iterator[tuple[Session, str, str, T]]:
    if not columns(connection, table):
        return
    query = f"SELECT session_id, {message}, id, CAST(data AS BLOB) FROM {table}"
    for session_id, message_id, row_id, data in connection.execute(query):
        session = sessions[str(session_id)]
        try:
            yield session, str(message_id), str(row_id), decode(decoder.decode, data or b"")
        except UNDECODABLE as error:
            session.broken.append(f"{table} {row_id}: {decode_cause(error)}")
