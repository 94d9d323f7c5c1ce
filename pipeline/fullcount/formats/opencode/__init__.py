"""OpenCode: its SQLite database, and the output of `opencode run --format json`."""

import re

from fullcount.evidence import Evidence, Gap
from fullcount.formats.kit.signs import Sign
from fullcount.formats.opencode import sqlite
from fullcount.formats.opencode.database import holds_sessions, read_database
from fullcount.formats.opencode.stdout import read_stdout
from fullcount.source import Source

__all__ = ["read", "read_database", "recognises"]

EVENT = Sign(
    rb'"(?:sessionID": ?"ses|type": ?"step_(?:start|finish)"|part": ?\{[^{}]*"tokens":)',
    b'"sessionID"',
    b'"step_start"',
    b'"step_finish"',
    b'"part"',
)
# Keys, diagnostics, file snapshots and long tool outputs, in the folder that holds the database.
SIDE_FILE = re.compile(
    r"/((?:mcp-)?auth\.json|log/(?:opencode|[\dT-]+)\.log|snapshot/(?:global|[0-9a-f]{40})/.+"
    r"|tool-output/tool_\w+|storage/(?:session_diff/\w+\.json|migration))$"
)
COMPANION = re.compile(r"(.+\.db)-(wal|shm)")


TRUSTING = True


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
        elif companion[2] == "wal":
            evidence.problem("unreadable", f"a write-ahead log cannot be read without {companion[1]}")
            evidence.gaps.append(Gap(reason="database is missing", unit="run"))
    elif source.head.startswith(sqlite.MAGIC) or source.name.endswith(".db"):
        read_database(source, evidence)
    elif not _is_side_file(source):
        read_stdout(source, evidence)


def _is_side_file(source: Source) -> bool:
    found = SIDE_FILE.search(source.path)
    return bool(found and (source / ("../" * (found[1].count("/") + 1))).find("opencode.db"))
