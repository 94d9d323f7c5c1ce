"""Open a SQLite database so that no file is made or changed, beside it or anywhere else."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fullcount.common import limits
from fullcount.common.errors import LimitError
from fullcount.formats.kit import wal
from fullcount.formats.source import COMPRESSED, Source
from fullcount.storage import files

MAGIC = b"SQLite format 3\0"
LARGE_BYTES = 512 * 2**20
JOURNAL_MODE, NO_LOG = slice(18, 20), b"\1\1"  # in the database's header


class Unreadable(OSError):
    """The file is damaged, or is no database."""


@contextmanager
def connect(source: Source) -> Iterator[tuple[sqlite3.Connection, wal.Log]]:
    """The database with its write-ahead log applied, and that log.

    Even read-only, SQLite makes -shm and -wal files unless told that the database is immutable, and then it ignores
    the log. So the log is applied here, to a copy in memory. Only a large database that has both files already is left
    to SQLite, which is told not to write to them.
    """
    before = source.status()
    index_file, log_file = _beside(source, "-shm"), _beside(source, "-wal")
    index = index_file.read() if index_file else b""  # first, so that a live log is at least as far on
    log = wal.parse(log_file.read() if log_file else b"", index)
    is_large = before is not None and before.size > LARGE_BYTES
    if _is_plain(source) and not log.pages:
        connection = _in_place(source, "immutable=1")
    elif is_large and all(map(_is_plain, (source, log_file, index_file))):
        connection = _in_place(source, "mode=ro&readonly_shm=1")
    else:
        connection = _in_memory(source, log)
    try:
        with closing(connection):
            connection.execute("PRAGMA temp_store = MEMORY")  # or a large sort spills prompts into a temporary file
            connection.execute("BEGIN")  # every query sees the same commits
            yield connection, log
    except sqlite3.DatabaseError as error:
        # A text column that is not UTF-8 is quoted in the message.
        raise Unreadable(f"SQLite cannot read it: {str(error).partition(' with text')[0]}") from None
    if files.status(source.path) != before:
        raise OSError("the database changed while it was read; run again")


def columns(connection: sqlite3.Connection, table: str) -> set[str]:
    """A table's column names; none if there is no such table."""
    found = connection.execute("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?", (table,)).fetchone()
    return {name for (name,) in connection.execute("SELECT name FROM pragma_table_info(?)", (table,)) if found}


def _beside(source: Source, suffix: str) -> Source | None:
    """SQLite keeps its other files beside the one that a link points to."""
    if files.is_link(source.path):
        source = source / files.real(source.path)
    return source.parent.find(source.name + suffix)


def _is_plain(file: Source | None) -> bool:
    return file is not None and not files.is_remote(file.path) and not file.path.endswith(COMPRESSED)


def _in_place(source: Source, options: str) -> sqlite3.Connection:
    source.open_raw().close()  # lists it as an input, and fails with a cause where SQLite would give none
    return sqlite3.connect(f"{Path(source.path).as_uri()}?{options}", uri=True)


def _in_memory(source: Source, log: wal.Log) -> sqlite3.Connection:
    image = bytearray(source.read())
    size = log.database_bytes or len(image)
    if size > limits.DOCUMENT_BYTES:
        raise LimitError(f"with its write-ahead log it is over the limit of {limits.DOCUMENT_BYTES // 2**20:,} MiB")
    image += bytes(max(size - len(image), 0))
    for start, page in log.pages.items():
        image[start : start + len(page)] = page
    image[JOURNAL_MODE] = NO_LOG
    connection = sqlite3.connect(":memory:")
    connection.deserialize(memoryview(image)[:size])
    return connection
