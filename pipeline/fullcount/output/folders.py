"""Replace fullcount's files in some folders as one, and touch nobody else's."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import PurePosixPath
from typing import TypeVar

from fullcount.common.errors import InputError
from fullcount.common.text import printable
from fullcount.output import edits, swap, versions
from fullcount.output.swap import Change
from fullcount.storage import files
from fullcount.storage.content import Content
from fullcount.storage.content import read as read_content
from fullcount.storage.marker import MARKER, WORK, Marker, digest, read_marker

T = TypeVar("T")
Contents = Mapping[str, Mapping[str, Content]]  # by folder, then by name


class Overtaken(Exception):
    """The result of another input came into the folder after it was chosen."""


def replace(
    contents: Contents,
    keep: Sequence[str] = (),
    made_from: Contents | None = None,
    inputs: Mapping[str, list[str]] | None = None,
    displacing: list[str] | None = None,
) -> None:
    """Give each folder its new files in place of those that fullcount last wrote there.

    Later folders describe the first. With no new files they are emptied, unless the first stays as it was.
    `keep` names files of the first folder that are no part of the result, and stay unless given anew.
    `made_from` has the files of other folders that the contents describe, and that must still be there.
    `inputs` has, by folder, what its marker is to name.
    With `displacing`, the first folder must be from those inputs or these, or be new.
    """
    first, inputs = next(iter(contents)), inputs or {}
    try:
        with ExitStack() as locks:
            for folder, described in (made_from or {}).items():
                swap.lock(folder, locks, shared=True)
                if not _holds(_current(folder), described, ()):
                    raise InputError(f"another run replaced {folder} meanwhile; try again")
                inputs = {name: read_marker(name).inputs for name in contents}
            locked = _enter(first, locks)
            # Only now can we tell which folders are in use: another run may have been making them.
            folders = [first, *(name for name in list(contents)[1:] if contents[name] or _in_use(name))]
            if len(set(map(files.real, folders))) < len(folders):
                raise InputError(f"{' and '.join(folders)} are one folder, and must be two")
            swappable = all([locked, *(_enter(folder, locks) for folder in folders[1:])])
            if swappable:
                swap.settle(folders)
            if displacing is not None and read_marker(first).inputs not in ([], inputs.get(first), displacing):
                raise Overtaken
            unchanged = not all(map(contents.get, folders)) and _holds(first, contents[first], keep)
            others = [] if unchanged else folders[1:] if swappable else list(contents)[1:]
            changes = [_change(first, contents[first], inputs.get(first, []), keep)]
            changes += [_change(name, contents[name], inputs.get(name, [])) for name in others]
            for change in changes:
                _keep_edits(change)
            if swappable:
                swap.apply(changes)
            elif unchanged:
                versions.write_kept(changes[0], keep)
            else:
                versions.apply(changes, keep)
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


def _holds(folder: str, new: Mapping[str, Content], keep: Sequence[str]) -> bool:
    """Whether these are the files already there, those in `keep` aside."""
    places = {folder, _current(folder)}
    return all(read_content(f"{place}/{name}") == new[name] for name in new if name not in keep for place in places)


def tell(message: str, *paths: str) -> None:
    """On stderr, unless the caller's logging says otherwise."""
    logging.getLogger("fullcount").warning(message, *map(shown, paths))


def shown(path: str) -> str:
    return printable(path.removeprefix(os.getcwd() + "/"))


def _keep_edits(change: Change) -> None:
    for name in sorted(change.edited):
        path = f"{change.folder}/{name}"
        if name in change.old and (content := files.read(path)) is not None:
            copy = f"{change.folder}/{edits.name_for_copy(change.folder, name, content)}"
            versions.write(copy, content)
            tell("%s was edited; your version is kept as %s", path, copy)
        elif edits.FRESH_DRAFT in change.new:
            tell("%s was edited and is left as it is; the new one is %s", path, f"{change.folder}/{edits.FRESH_DRAFT}")


def _change(folder: str, new: Mapping[str, Content], inputs: Sequence[str], keep: Sequence[str] = ()) -> Change:
    # Look before reading the marker, which another run writes before the files that it names.
    with files.snapshot():
        files.list_tree(folder)
        wanted = sorted({*new, *keep, *([edits.FRESH_DRAFT] if edits.DRAFT in new else [])})
        taken = [name for name in wanted if files.is_link(f"{folder}/{name}") or files.status(f"{folder}/{name}")]
    marker = read_marker(folder)
    old = set(marker.files)
    plain = {name for name in old - set(keep) if not os.path.isdir(f"{folder}/{name}")}
    edited, old_digests = edits.find(folder, marker, plain, new)
    if edits.DRAFT in taken and edits.DRAFT not in old:  # the user's own from an earlier edit, unless it is ours again
        path = f"{folder}/{edits.DRAFT}"
        is_ours = not (files.is_link(path) or os.path.isdir(path)) and files.read(path) == new[edits.DRAFT]
        (old if is_ours else edited).add(edits.DRAFT)
    if edits.DRAFT in edited:
        old.discard(edits.DRAFT)
        new = {edits.FRESH_DRAFT if name == edits.DRAFT else name: content for name, content in new.items()}
    names = sorted({*new, *keep})
    above = {str(parent) for name in (*names, *old) for parent in PurePosixPath(name).parents[:-1]}
    in_the_way = [name for name in taken if name in names and name not in old]
    # We write only plain files, so a link or a folder under one of our names is somebody's own.
    in_the_way += [name for name in sorted({*above, *old, MARKER}) if files.is_link(f"{folder}/{name}")]
    in_the_way += [name for name in sorted(old) if os.path.isdir(f"{folder}/{name}")]
    in_the_way += [name for name in sorted(above) if os.path.isfile(f"{folder}/{name}")]
    if in_the_way:
        raise InputError(
            f"{folder}/{in_the_way[0]} was not written by fullcount, so it is not replaced; move it or use --out"
        )
    digests = sorted({digest(content) for name, content in new.items() if name not in keep})
    after = Marker(names, inputs=list(inputs), digests=digests)
    return Change(folder, new, old - (set(keep) - set(new)), after, old_digests, edited)
