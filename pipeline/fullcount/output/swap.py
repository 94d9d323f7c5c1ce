"""Change the files of several local folders in one atomic step.

For a moment each name is a symbolic link that leads through one switch, so a single rename takes every reader from
the old files to the new. Then the links become plain files again. The folders themselves never move, so one may be a
mount point or somebody's current folder, and other people's files in them are left alone.
"""

import json
import os
import shutil
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from fullcount.storage.content import Content, write
from fullcount.storage.marker import MARKER, WORK, Marker

SWAP = f"{WORK}/swap"


class Change(NamedTuple):
    folder: str
    new: Mapping[str, Content]
    old: set[str]  # the files that go
    marker: Marker  # for the folder afterwards
    old_digests: set[str]
    edited: set[str]  # changed by somebody; those in `old` are copied before they go, and the others stay


def lock(folder: str, until: ExitStack, *, shared: bool = False) -> bool:
    """Wait for the folder. The system frees it when this process ends, however it ends. False if it has no locks."""
    try:
        import fcntl

        descriptor = os.open(folder, os.O_RDONLY)
        until.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
    except (ImportError, OSError):
        return False
    return True


def has_links(folder: str) -> bool:
    probe = Path(folder, WORK, "probe")
    probe.parent.mkdir(exist_ok=True)
    probe.unlink(missing_ok=True)
    try:
        probe.symlink_to("probe")
    except OSError:
        return False
    probe.unlink()
    return True


def apply(changes: list[Change]) -> None:
    folders = [Path(change.folder).resolve() for change in changes]
    lead = folders[0] / SWAP
    try:
        for index, (folder, change) in enumerate(zip(folders, changes, strict=True)):
            _stage(folder, change)
            for side in ("old", "new"):
                _point(lead / "sides" / side / str(index), folder / SWAP / side, lead)
        _point(lead / "switch", lead / "sides/old", lead)
        for index, (folder, change) in enumerate(zip(folders, changes, strict=True)):
            for name in (MARKER, *sorted({*change.new, *change.old})):
                _point(folder / name, lead / "switch" / str(index) / name, folder / SWAP)
        _point(lead / "switch", lead / "sides/new", lead)
    finally:
        settle([change.folder for change in changes])
    for folder in folders:
        shutil.rmtree(folder / WORK, ignore_errors=True)


def _stage(folder: Path, change: Change) -> None:
    marker = {MARKER: change.marker.encode()} if change.marker.files else {}
    for name, data in {**change.new, **marker}.items():
        write(_with_parent(folder / SWAP / "new" / name), data)
    for name in (MARKER, *change.old):
        if (folder / name).is_file():
            saved = _with_parent(folder / SWAP / "old" / name)
            try:
                os.link(folder / name, saved)
            except OSError:  # no hard links here
                shutil.copy2(folder / name, saved)
    # Written whole or not at all, since it tells `settle` where to look after a kill.
    _with_parent(folder / SWAP / "next").write_text(json.dumps([*sorted({*change.new, *change.old}), MARKER]))
    (folder / SWAP / "next").rename(folder / SWAP / "names")


def settle(folders: list[str]) -> None:
    """Turn a swap's links into the files that they lead to, whichever side it had reached."""
    for folder in map(Path, folders):
        listed = folder / SWAP / "names"
        for name in json.loads(listed.read_text()) if listed.exists() else ():
            path = folder / name
            if path.is_symlink() and f"{SWAP}/switch/" in os.readlink(path):
                if path.exists():
                    path.resolve().replace(path)
                else:
                    path.unlink()
                    with suppress(OSError):
                        for emptied in Path(name).parents[:-1]:
                            (folder / emptied).rmdir()
    for folder in map(Path, folders):
        shutil.rmtree(folder / SWAP, ignore_errors=True)
        with suppress(OSError):
            (folder / WORK).rmdir()


def _point(link: Path, target: Path, scratch: Path) -> None:
    (scratch / "next").symlink_to(os.path.relpath(target, link.parent))
    (scratch / "next").replace(_with_parent(link))


def _with_parent(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
