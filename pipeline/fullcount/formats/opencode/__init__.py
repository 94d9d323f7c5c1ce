"""OpenCode: its SQLite database, and the output of `opencode run --format json`."""

import re

from fullcount.evidence import Evidence, Gap
from fullcount.formats.opencode import sqlite
from fullcount.formats.opencode.database import holds_sessions, read_database
from fullcount.formats.opencode.stdout import read_stdout
from fullcount.source import Source

__all__ = ["read", "read_database", "recognises"]

EVENT = re.compile(rb'^\s*\{.*?(?<!\\)"(?:sessionID"\s*:\s*"ses|type"\s*:\s*"step_(?:start|finish)")', re.MULTILINE)
USAGE = re.compile(rb'"part"\s*:\s*\{[^{}]*"tokens"\s*:')
COMPANION = re.compile(r"(.+\.db)-(wal|shm)")


def recognises(source: Source) -> bool:
    if source.head.startswith(sqlite.MAGIC):
        return source.name.startswith("opencode") or holds_sessions(source)
    if companion := COMPANION.fullmatch(source.name):
        database = source.parent.find(companion[1])
        return source.name.startswith("opencode") or (database is not None and recognises(database))
    return bool(EVENT.search(source.head) or USAGE.search(source.head)) or source.name == "opencode.db"


def read(source: Source, evidence: Evidence) -> None:
    if companion := COMPANION.fullmatch(source.name):
        if database := source.parent.find(companion[1]):
            evidence.follow.append(database.path)
        elif companion[2] == "wal":
            evidence.problem("unreadable", f"a write-ahead log cannot be read without {companion[1]}")
            evidence.gaps.append(Gap(reason="database is missing", unit="run"))
    elif source.head.startswith(sqlite.MAGIC) or source.name.endswith(".db"):
        read_database(source, evidence)
    else:
        read_stdout(source, evidence)
