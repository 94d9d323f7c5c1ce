"""OpenCode: its SQLite database, the JSON files that came before it, and the output of `opencode run --format json`."""

import re

from fullcount.formats.evidence import Evidence
from fullcount.formats.kit import sqlite
from fullcount.formats.kit.signs import SideFiles, Sign
from fullcount.formats.opencode import storage
from fullcount.formats.opencode.database import add_sessions, holds_sessions, read_database
from fullcount.formats.opencode.stdout import read_stdout
from fullcount.formats.source import Source

__all__ = ["entry", "read", "read_database", "recognises"]

EVENT = Sign(
    rb'"(?:sessionID": ?"ses|type": ?"step_(?:start|finish)"|part": ?\{[^{}]*"tokens":)',
    b'"sessionID"',
    b'"step_start"',
    b'"step_finish"',
    b'"part"',
)
# Keys, diagnostics, file snapshots and long tool outputs, in the folder that holds the database; then its settings.
DATA_FILES = SideFiles(
    r"(?:mcp-)?auth\.json|log/(?:opencode|dev|[\dT-]+)\.log|snapshot/(?:global|[0-9a-f]{40})/.+|tool-output/tool_\w+"
    r"|storage/(?:(?:session_diff|session_share|project|todo)/\w+\.json|migration)",
    "opencode.db",
    "storage/migration",
)
OTHER_FILES = re.compile(
    r"/(?:\.?cache|\.?config|state|xdg-\w+)/opencode/(?:locks/.+|bin/.+|(?:prompt-\w+|frecency)\.jsonl"
    r"|(?:opencode|tui|models?[\w-]*|kv|package(?:-lock)?)\.jsonc?|version|bun\.lock|\.gitignore)$"
)
COMPANION = re.compile(r"(.+\.db)-(wal|shm)")
STORAGE_ENTRY = "migration"


def entry(folder: Source, names: set[str]) -> str | None:
    is_storage = STORAGE_ENTRY in names and not names.isdisjoint(("session", "message", "part"))
    return STORAGE_ENTRY if is_storage and folder.name == "storage" else None


def recognises(source: Source) -> bool:
    if source.head.startswith(sqlite.MAGIC):
        return source.name.startswith("opencode") or holds_sessions(source)
    if companion := COMPANION.fullmatch(source.name):
        database = source.parent.find(companion[1])
        return source.name.startswith("opencode") or (database is not None and recognises(database))
    return source.name == "opencode.db" or EVENT.is_in(source) or _is_side_file(source)


def read(source: Source, evidence: Evidence) -> None:
    if companion := COMPANION.fullmatch(source.name):
        if database := source.parent.find(companion[1]):
            evidence.follow.append(database.path)
        elif companion[2] == "wal" or not source.parent.find(f"{companion[1]}-wal"):
            evidence.problem("unreadable", f"a write-ahead log cannot be read without {companion[1]}")
            evidence.gap(None, "database is missing", unit="run")
    elif source.head.startswith(sqlite.MAGIC) or source.name.endswith(".db"):
        read_database(source, evidence)
    elif not _is_side_file(source):
        read_stdout(source, evidence)
    elif source.name == STORAGE_ENTRY:
        add_sessions(storage.load(source.parent), source, evidence)


def _is_side_file(source: Source) -> bool:
    return DATA_FILES.include(source) or OTHER_FILES.search(source.path) is not None
