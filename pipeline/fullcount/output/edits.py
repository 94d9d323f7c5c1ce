"""What people have changed in the files that we wrote. It is never written over or removed."""

import posixpath
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count

import msgspec

from fullcount.storage import files
from fullcount.storage.content import Content, read
from fullcount.storage.marker import DIGEST_LENGTH, WORK, Marker, digest, read_marker

# The one file that is meant to be edited stays. Any other would show old figures beside new ones, so it moves.
DRAFT, FRESH_DRAFT = "paper.tex", "paper.new.tex"
MANIFEST = "manifest.json"


class Manifest(msgspec.Struct):
    outputs: dict[str, str]


def find(folder: str, marker: Marker, names: set[str], new: Mapping[str, Content]) -> tuple[set[str], set[str]]:
    """Which of these files of ours were edited, and the digests of those that were not."""
    known = set(marker.digests) or _from_manifest(folder, marker)
    if not known and MANIFEST not in marker.files:
        return set(), set()
    found = {name: digest(content) for name in names if (content := read(f"{folder}/{name}")) is not None}
    edited = {name for name, now in found.items() if now not in known and now != digest(new.get(name, b""))}
    if edited and marker.version:  # with no locks, another run may be placing its files
        known = {written for other in _versions(folder) for written in read_marker(other).digests}
        edited = {name for name in edited if found[name] not in known}
    return edited, {now for name, now in found.items() if name not in edited}


def _from_manifest(folder: str, marker: Marker) -> set[str]:
    """A marker of 0.2.0 has no digests, but its reports have a manifest."""
    if MANIFEST in marker.files:
        with suppress(ValueError):
            content = files.read(f"{folder}/{MANIFEST}") or b""
            hashes = msgspec.json.decode(content, type=Manifest).outputs.values()
            return {digest(content), *(written[:DIGEST_LENGTH] for written in hashes)}
    return set()


def _versions(folder: str) -> Iterator[str]:
    yield folder
    with suppress(OSError):
        yield from (f"{folder}/{WORK}/{entry.name}" for entry in files.entries(f"{folder}/{WORK}") if entry.is_folder)


def name_for_copy(folder: str, name: str, content: bytes) -> str:
    """`numbers.edited.tex`, or `numbers.edited-2.tex` if that holds other edits."""
    stem, suffix = posixpath.splitext(name)
    names = (f"{stem}.edited{f'-{number}' if number > 1 else ''}{suffix}" for number in count(1))
    return next(name for name in names if files.read(f"{folder}/{name}") in (None, content))
