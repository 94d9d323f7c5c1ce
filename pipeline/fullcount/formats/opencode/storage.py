"""The `storage` folder of versions before 1.2: one JSON file for each session, message and part."""

from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from fullcount.formats.opencode.tables import MESSAGE, PART, Session, Sessions
from fullcount.formats.source import UNDECODABLE, Source, decode_cause

T = TypeVar("T")


class Times(Struct, gc=False):
    created: Any = None
    updated: Any = None


class Info(Struct, gc=False):
    parent_id: Any = field(default=None, name="parentID")
    directory: Any = None
    version: Any = None
    time: Times = field(default_factory=Times)


INFO = msgspec.json.Decoder(Info)


def load(storage: Source) -> list[Session]:
    """Every session, oldest first, as `tables.load` gives them."""
    sessions = Sessions()
    for file in (file for project in (storage / "session").children() for file in _json_files(project)):
        session = sessions[file.name.removesuffix(".json")]
        if info := _decoded(file, INFO, session):
            session.parent_id, session.directory, session.version = info.parent_id, info.directory, info.version
            session.time_created, session.time_updated = info.time.created, info.time.updated
    owners: dict[str, Session] = {}
    for folder in (storage / "message").children():
        for file in _json_files(folder):
            message_id = file.name.removesuffix(".json")
            session = owners[message_id] = sessions[folder.name]
            if message := _decoded(file, MESSAGE, session):
                message.id, session.messages[message_id] = message_id, message
    for folder in (storage / "part").children():
        for file in _json_files(folder):
            # An undo deletes a message and leaves its parts, which name their session.
            if part := _decoded(file, PART, owners.get(folder.name) or Session("")):
                (owners.get(folder.name) or sessions[str(part.session_id)]).message(folder.name).parts.append(part)
    for session in sessions.values():
        if session.time_created is None:
            session.broken.append(f"session {session.id} has no file of its own")
    return sorted(sessions.values(), key=lambda session: session.id, reverse=True)  # ids count down


def _json_files(folder: Source) -> Iterator[Source]:
    return (file for file in folder.children() if file.name.endswith(".json"))


def _decoded(file: Source, decoder: msgspec.json.Decoder[T], session: Session) -> T | None:
    try:
        return file.document(decoder)
    except UNDECODABLE as error:
        session.broken.append(f"{file.name}: {decode_cause(error)}")
        return None
