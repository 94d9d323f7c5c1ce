"""Whole JSON documents, and the files that a reader consults beside its own."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from fullcount.formats.evidence import Evidence
from fullcount.formats.source import UNDECODABLE, UNREADABLE, Source, decode, decode_cause
from fullcount.storage import files

T = TypeVar("T")

ABSENT = msgspec.Raw()  # the default of a field that is left undecoded
ANYTHING = msgspec.json.Decoder()
OBJECT = msgspec.json.Decoder(dict[str, Any])
FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])  # an object, with its values left undecoded
# Python writes these for floats, and JSON has no such values. Changing one inside a text does no harm here.
NOT_FINITE = re.compile(rb"(?:NaN|-?Infinity)(?=\s*[,\]}])")
_extracts: dict[tuple[str, object], tuple[str, Any]] = {}


def parse(decoder: msgspec.json.Decoder[T], content: bytes | msgspec.Raw) -> T:
    """JSON as Python writes it. Raises one of UNDECODABLE."""
    try:
        return decoder.decode(content)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        return decode(decoder.decode, NOT_FINITE.sub(b"null", bytes(content)))


def load(file: Source | None, decoder: msgspec.json.Decoder[T], evidence: Evidence) -> T | None:
    """A file that a reader can do without. None if it is absent, or is damaged, which is listed."""
    if file is None:
        return None
    try:
        return file.document(decoder)
    except UNDECODABLE as error:
        evidence.problem("broken_line", decode_cause(error), 1, file.label)
        return None


def load_object(file: Source | None, evidence: Evidence) -> dict[str, Any]:
    """A JSON object; empty, and listed, if the file cannot be read."""
    try:
        return file.document(OBJECT) if file else {}
    except UNDECODABLE as error:
        cause = decode_cause(error)
    except UNREADABLE as error:
        cause = files.cause(error)
    evidence.problem("unreadable", cause, file=file.label if file else None)
    return {}


def extract_once(file: Source, extract: Callable[[Source], T]) -> T:
    """For a file that many others consult: each process reads it once, for as long as it stays the same."""
    file.status()
    key, version = (file.path, extract), file.seen[file.path]
    if key not in _extracts or _extracts[key][0] != version:
        _extracts[key] = version, extract(file)
    found: T = _extracts[key][1]
    return found


def beside_named(file: Source, word: str) -> list[Source]:
    """The files beside this one that have the word in their names. A folder may hold thousands that each ask."""
    folder = file.parent
    return [folder / name for name in extract_once(folder, stored_names) if word in name]


def stored_names(folder: Source) -> list[str]:
    """In order, and with any compression suffix."""
    return [child.path.rpartition("/")[2] for child in folder.children()]
