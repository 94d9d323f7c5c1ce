"""The stored tables, and a receipt that says what they follow from, as a whole and group by group."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import version

import msgspec

from fullcount.read.cache import code_version
from fullcount.read.discover import Study
from fullcount.read.schedule import Read
from fullcount.storage import files
from fullcount.storage.content import Content, read, sha256

RECEIPT = ".cache/receipt"
LIBRARIES = ("genai-prices", "numpy", "polars", "pyarrow", "scipy")


class StoredGroup(msgspec.Struct):
    rows: dict[str, tuple[int, int]]  # where it is in each of the large tables: the first row, and how many
    tables: dict[str, bytes]  # its other tables, in Arrow's format


class Receipt(msgspec.Struct):
    inputs: str | None = None
    tables: dict[str, str] = {}
    groups: dict[str, StoredGroup] = {}  # by the digest of the group's evidence


def fingerprint(name: str, options: object, studies: list[Study], reads: list[Read]) -> str | None:
    """Of all that decides the tables. None if a file could not be read, since next time it may be."""
    if not all(part.lasting for _, _, part in reads):
        return None
    settled = [(study.name, study.settings, study.error, study.places) for study in studies]
    seen = [(study.name, job, part.seen, part.opened) for study, job, part in reads]
    return digest(name, options, settled, seen)


def digest(*facts: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode((_software(), facts))).hexdigest()


@cache
def _software() -> list[str]:
    return [code_version(), *map(version, LIBRARIES)]


def receipt(inputs: str | None, tables: Mapping[str, Content], groups: dict[str, StoredGroup]) -> bytes:
    body = msgspec.msgpack.encode(Receipt(inputs, {name: sha256(data) for name, data in tables.items()}, groups))
    return body + hashlib.sha256(body).digest()


def stored(folder: str, inputs: str | None) -> tuple[Receipt, dict[str, Content]]:
    """The receipt and the tables, if they are as they were written and some of them may serve again."""
    with suppress(OSError, msgspec.DecodeError):
        data = files.read(f"{folder}/{RECEIPT}") or b""
        found = msgspec.msgpack.decode(data[:-32], type=Receipt)
        if inputs and (found.inputs == inputs or found.groups):
            tables = {name: read(f"{folder}/{name}") or b"" for name in found.tables}
            if receipt(found.inputs, tables, found.groups) == data:
                return found, tables
    return Receipt(), {}
