"""The stored tables, when everything that they follow from is as it was."""

import hashlib
import zlib
from collections.abc import Mapping
from importlib.metadata import version

import msgspec

from fullcount.read.cache import code_version
from fullcount.read.discover import Study
from fullcount.read.schedule import Read
from fullcount.storage import files

RECEIPT = ".cache/receipt"
LIBRARIES = ("genai-prices", "polars", "pyarrow", "scipy")


def fingerprint(name: str, options: object, studies: list[Study], reads: list[Read]) -> str | None:
    """Of all that decides the tables. None if a file could not be read, since next time it may be."""
    if not all(part.lasting for _, _, part in reads):
        return None
    settled = [(study.name, study.settings, study.error, study.places) for study in studies]
    read = [(study.name, job, part.seen, part.opened) for study, job, part in reads]
    facts = (code_version(), [version(library) for library in LIBRARIES], name, options, settled, read)
    return hashlib.sha256(msgspec.msgpack.encode(facts)).hexdigest()


def receipt(inputs: str | None, tables: Mapping[str, bytes]) -> bytes:
    return msgspec.json.encode((inputs, {name: zlib.crc32(data) for name, data in tables.items()}))


def stored_tables(folder: str, inputs: str | None) -> dict[str, bytes] | None:
    try:
        stored = files.read(f"{folder}/{RECEIPT}") or b""
        earlier, checksums = msgspec.json.decode(stored, type=tuple[str, dict[str, int]])
        if earlier != inputs:
            return None
        tables = {name: files.read(f"{folder}/{name}") or b"" for name in checksums}
    except (OSError, msgspec.DecodeError):
        return None
    return tables if receipt(inputs, tables) == stored else None
