"""Open a SQLite database so that nothing beside it is made or changed."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from fullcount import files
from fullcount.source import COMPRESSED, Source

MAGIC = b"SQLite format 3\0"
LOG_HEADER_BYTES = 32
FRAME_HEADER_BYTES = 24


@contextmanager
def connect(source: Source) -> Iterator[sqlite3.Connection]:
    """The database with its write-ahead log applied.

    Even read-only, SQLite makes -shm and -wal files unless told that the database is immutable, and then it ignores
    the log. So a database with a log is read from a private copy, as is one that is compressed or remote.
    """
    before = source.status()
    log = write_ahead_log(source)
    with ExitStack() as stack:
        if log or files.is_remote(source.path) or source.path.endswith(COMPRESSED):
            copy = Path(stack.enter_context(TemporaryDirectory(prefix="fullcount-")), "copy.db")
            _copy(source, copy)
            if log:
                _copy(log, copy.with_name("copy.db-wal"))
            address = copy.as_uri() + "?mode=ro"
        else:
            source.open_raw().close()  # lists it as an input, and fails with a cause where SQLite would give none
            address = Path(source.path).as_uri() + "?immutable=1"
        connection = stack.enter_context(closing(sqlite3.connect(address, uri=True)))
        yield connection
    if files.status(source.path) != before:
        raise OSError("the database changed while it was read; run again")


def write_ahead_log(source: Source) -> Source | None:
    """The log, if it holds anything. SQLite keeps it beside the file that a link points to."""
    if os.path.islink(source.path):
        source = source / os.path.realpath(source.path)
    log = source.parent.find(source.name + "-wal")
    return log if log and log.head else None


def log_is_damaged(source: Source) -> bool:
    """Whether the log is not a header and whole frames. SQLite would drop the rest in silence."""
    log = write_ahead_log(source)
    if log is None:
        return False
    frame_bytes = FRAME_HEADER_BYTES + int.from_bytes(log.head[8:12], "big")
    size = sum(map(len, log.chunks()))
    return not log.head.startswith(b"\x37\x7f\x06") or (size - LOG_HEADER_BYTES) % frame_bytes != 0


def columns(connection: sqlite3.Connection, table: str) -> set[str]:
    """A table's column names; none if there is no such table."""
    found = connection.execute("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?", (table,)).fetchone()
    return {name for (name,) in connection.execute("SELECT name FROM pragma_table_info(?)", (table,)) if found}


def _copy(source: Source, target: Path) -> None:
    with target.open("wb") as file:
        file.writelines(source.chunks())
