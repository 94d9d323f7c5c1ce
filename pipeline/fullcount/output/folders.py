"""Replace fullcount's files in some folders as one, and touch nobody else's."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import PurePosixPath
from typing import TypeVar

from fullcount import files
from fullcount.errors import InputError
from fullcount.marker import MARKER, WORK, read_marker
from fullcount.output import swap, versions
from fullcount.output.swap import Change

T = TypeVar("T")
Contents = Mapping[str, Mapping[str, files.Content]]  # by folder, then by name


def replace(contents: Contents, keep: Sequence[str] = (), made_from: Contents | None = None) -> None:
    """Give each folder its new files in place of those that fullcount last wrote there.

    Later folders describe the first. With no new files they are emptied, unless the first stays as it was.
    `keep` names files of the first folder that are no part of the result, and stay unless given anew.
    `made_from` has the files of other folders that the contents describe, and that must still be there.
    """
    first = next(iter(contents))
    try:
        with ExitStack() as locks:
            for folder, described in (made_from or {}).items():
                swap.lock(folder, locks, shared=True)
                if not _holds(_current(folder), described, ()):
                    raise InputError(f"another run replaced {folder} meanwhile; try again")
            locked = _enter(first, locks)
            # Only now can we tell which folders are in use: another run may have been making them.
            folders = [first, *(name for name in list(contents)[1:] if contents[name] or _in_use(name))]
            if len(set(map(files.real, folders))) < len(folders):
                raise InputError(f"{' and '.join(folders)} are one folder, and must be two")
            swappable = all([locked, *(_enter(folder, locks) for folder in folders[1:])])
            if swappable:
                swap.settle(folders)
            unchanged = not all(map(contents.get, folders)) and _holds(first, contents[first], keep)
            lead = _change(first, contents[first], keep)
            if swappable:
                swap.apply([lead, *(_change(name, contents[name]) for name in folders[1:] if not unchanged)])
            elif unchanged:
                versions.write_kept(lead, keep)
            else:
                versions.apply([lead, *(_change(name, contents[name]) for name in list(contents)[1:])], keep)
    except OSError as error:
        at = next((name for name in contents if str(error.filename).startswith(name)), first)
        raise InputError(f"cannot write to {at}: {files.cause(error)}") from None


def read_whole(folder: str, read: Callable[[str], T]) -> T:
    """Call `read` with a folder that holds the files of one result, whatever other runs do meanwhile."""
    with ExitStack() as locks:
        swap.lock(folder, locks, shared=True)
        while True:
            place = _current(folder)
            try:
                with files.snapshot():
                    files.list_tree(place)
                    return read(place)
            except (InputError, OSError):
                if _current(folder) == place:
                    raise


def _current(folder: str) -> str:
    version = read_marker(folder).version
    return f"{folder}/{WORK}/{version}" if version and files.status(f"{folder}/{WORK}/{version}") else folder


def _enter(folder: str, locks: ExitStack) -> bool:
    """Make and lock a local folder. True if its files can be swapped at once."""
    if files.is_remote(folder):
        return False
    os.makedirs(folder, exist_ok=True)
    return swap.lock(folder, locks) and swap.has_links(folder)


def _in_use(folder: str) -> bool:
    return bool(read_marker(folder).files) or os.path.isdir(f"{folder}/{swap.SWAP}")


def _holds(folder: str, new: Mapping[str, files.Content], keep: Sequence[str]) -> bool:
    """Whether these are the files already there, those in `keep` aside."""
    places = {folder, _current(folder)}
    return all(files.read(f"{place}/{name}") == new[name] for name in new if name not in keep for place in places)


def _change(folder: str, new: Mapping[str, files.Content], keep: Sequence[str] = ()) -> Change:
    names = sorted({*new, *keep})
    # Look before reading the marker, which another run writes before the files that it names.
    with files.snapshot():
        files.list_tree(folder)
        taken = [name for name in names if files.is_link(f"{folder}/{name}") or files.status(f"{folder}/{name}")]
    old = set(read_marker(folder).files)
    above = {str(parent) for name in (*names, *old) for parent in PurePosixPath(name).parents[:-1]}
    in_the_way = [name for name in taken if name not in old]
    # We write only plain files, so a link or a folder under one of our names is somebody's own.
    in_the_way += [name for name in sorted({*above, *old, MARKER}) if files.is_link(f"{folder}/{name}")]
    in_the_way += [name for name in sorted(old) if os.path.isdir(f"{folder}/{name}")]
    in_the_way += [name for name in sorted(above) if os.path.isfile(f"{folder}/{name}")]
    if in_the_way:
        raise InputError(
            f"{folder}/{in_the_way[0]} was not written by fullcount, so it is not replaced; move it or use --out"
        )
    return Change(folder, new, old - (set(keep) - set(new)), names)
