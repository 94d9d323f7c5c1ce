"""The note in each output folder that says which files fullcount wrote: only those are replaced, and never read."""

import msgspec

from fullcount import files

MARKER = ".fullcount"
WORK = ".fullcount-work"  # new files wait here until they take the old ones' place


class Marker(msgspec.Struct, omit_defaults=True):
    files: list[str] = []
    version: str | None = None  # the folder in WORK that holds them whole, where they cannot be swapped at once

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n"


def read_marker(folder: str) -> Marker:
    """A missing or damaged marker claims nothing, and none can claim a file outside its folder."""
    try:
        marker = msgspec.json.decode(files.read(f"{folder}/{MARKER}") or b"{}", type=Marker)
    except ValueError:
        return Marker()
    inside = [name for name in marker.files if not {"", ".", ".."} & set(name.split("/"))]
    return Marker(inside, marker.version if marker.version and marker.version.isalnum() else None)


def inputs_in(folder: str) -> list[files.Entry]:
    """A folder's contents, less fullcount's own output."""
    entries = files.entries(folder)
    if (MARKER, False) not in entries and (WORK, True) not in entries:
        return entries
    ours = {MARKER, *(name.partition("/")[0] for name in read_marker(folder).files)}
    return [entry for entry in entries if entry.name not in ours and not entry.name.startswith(WORK)]
