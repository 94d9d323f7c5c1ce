"""The note in each output folder that says which files fullcount wrote: only those are replaced, and never read."""

import re

import msgspec

from fullcount.storage import files
from fullcount.storage.content import Content, sha256

MARKER = ".fullcount"
WORK = ".fullcount-work"  # new files wait here until they take the old ones' place
EARLIER = ".fullcount-earlier"  # under --out, the results of other inputs that were there before
EDITED = re.compile(r"paper\.tex|.+\.edited(-\d+)?\.\w+")  # what is kept of the files that people changed
DIGEST_LENGTH = 16


def digest(content: Content) -> str:
    return sha256(content)[:DIGEST_LENGTH]


class Marker(msgspec.Struct, omit_defaults=True):
    files: list[str] = []
    version: str | None = None  # the folder in WORK that holds them whole, where they cannot be swapped at once
    inputs: list[str] = []  # digests of the paths that they were made from
    digests: list[str] = []  # of the files as they were written; any other content is somebody's edit

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n"


def read_marker(folder: str) -> Marker:
    """A missing or damaged marker lists nothing, and none can list a file outside its folder."""
    try:
        marker = msgspec.json.decode(files.read(f"{folder}/{MARKER}") or b"{}", type=Marker)
    except ValueError:
        return Marker()
    inside = [name for name in marker.files if not {"", ".", ".."} & set(name.split("/"))]
    version = marker.version if marker.version and marker.version.isalnum() else None
    return msgspec.structs.replace(marker, files=inside, version=version)


def inputs_in(folder: str) -> list[files.Entry]:
    """A folder's contents, less fullcount's own output."""
    entries = files.entries(folder)
    if (MARKER, False) not in entries and (WORK, True) not in entries and (EARLIER, True) not in entries:
        return entries
    ours = {name.partition("/")[0] for name in read_marker(folder).files}
    ours |= {
        entry.name for entry in entries if entry.name.startswith(MARKER) or (ours and EDITED.fullmatch(entry.name))
    }
    return [entry for entry in entries if entry.name not in ours]
