"""Change files where there are no links or locks: on object stores, and on file systems such as FAT.

Each run writes a complete version in a hidden folder, then names it in the first folder's marker. That one write
decides which result stands, and `fullcount.load` follows it. The files under their usual names are copies: the old
ones all go before any new one comes.
"""

import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from fullcount.output.swap import Change
from fullcount.storage import content, files
from fullcount.storage.content import Content
from fullcount.storage.marker import MARKER, WORK, Marker, read_marker

ABANDONED_S = 24 * 3600  # a version this old that no marker names was left by a killed run
REQUESTS_AT_ONCE = 8


def apply(changes: list[Change], keep: Sequence[str]) -> None:
    lead = changes[0].folder
    version = f"{int(time.time())}x{uuid.uuid4().hex[:12]}"
    try:
        for change in filter(lambda change: change.new, changes):
            # Files that outlast a version need no copy in it.
            staged = {name: data for name, data in change.new.items() if name not in keep}
            staged[MARKER] = change.marker.encode()
            _each(write, [(f"{change.folder}/{WORK}/{version}/{name}", data) for name, data in staged.items()])
    except BaseException:
        _discard(changes, {version})
        raise

    superseded = {read_marker(change.folder).version for change in changes}
    for change in changes[1:]:
        _each(_remove, [(f"{change.folder}/{name}",) for name in change.old])
    _mark(lead, changes[0].marker, version, changes[0].old, changes[0].old_digests)
    write_kept(changes[0], keep)

    # Whoever finishes last leaves copies of the version that stands, even if it is another run's.
    placed = {change.folder: {*change.old, *change.new} - set(keep) for change in changes}
    shown = None
    while (committed := read_marker(lead).version) != shown and committed:
        try:
            _show(committed, placed, {change.folder: change.edited - change.old for change in changes}, keep)
        except FileNotFoundError:
            if read_marker(lead).version == committed:
                raise
        superseded.add(shown)
        shown = committed
    _discard(changes, {*superseded, version, *_abandoned(lead)} - {shown})


def _mark(folder: str, marker: Marker, version: str, names: Iterable[str] = (), digests: Iterable[str] = ()) -> None:
    """`names` and `digests` are of older copies that may still lie there."""
    both = Marker(sorted({*marker.files, *names}), version, marker.inputs, sorted({*marker.digests, *digests}))
    write(f"{folder}/{MARKER}", both.encode())


def write_kept(change: Change, keep: Sequence[str]) -> None:
    for name in set(keep) & set(change.new):
        write(f"{change.folder}/{name}", change.new[name])


def _show(version: str, placed: dict[str, set[str]], spared: dict[str, set[str]], keep: Sequence[str]) -> None:
    """Copy a version to the usual names. `placed` has, by folder, the names under which a copy of ours may lie."""
    markers = {folder: read_marker(f"{folder}/{WORK}/{version}") for folder in placed}
    wanted = {folder: set(markers[folder].files) - set(keep) for folder in placed}
    lead, *others = placed
    if not wanted[lead]:
        raise FileNotFoundError
    for folder in reversed(placed):
        placed[folder] |= wanted[folder] | (set(read_marker(folder).files) - set(keep))
        placed[folder] -= spared[folder] - wanted[folder]
        _each(_remove, [(f"{folder}/{name}",) for name in placed[folder]])
    for folder in placed:
        if folder in others and wanted[folder]:
            _mark(folder, markers[folder], version, placed[folder])
        _each(_copy, [(f"{folder}/{WORK}/{version}/{name}", f"{folder}/{name}") for name in wanted[folder]])
    for folder in filter(placed.get, others):
        _mark(folder, markers[folder], version)


def _abandoned(folder: str) -> list[str]:
    started = {name: name.partition("x")[0] for name, _ in files.entries(f"{folder}/{WORK}")}
    return [name for name, start in started.items() if start.isdigit() and int(start) < time.time() - ABANDONED_S]


def _discard(changes: list[Change], versions: Iterable[str | None]) -> None:
    for version in filter(None, versions):
        for change in changes:
            with suppress(OSError):
                _remove(f"{change.folder}/{WORK}/{version}", tree=True)


def _each(action: Callable[..., None], arguments: Sequence[tuple[object, ...]]) -> None:
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        list(pool.map(lambda given: action(*given), arguments))


def write(path: str, data: Content) -> None:
    """Whole or not at all."""
    if files.is_remote(path):
        from fullcount.storage import stores

        return stores.write(path, data)
    partial = Path(path).with_name(f"{WORK}-{uuid.uuid4().hex}")
    partial.parent.mkdir(parents=True, exist_ok=True)
    try:
        content.write(partial, data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return None


def _copy(path: str, target: str) -> None:
    if files.is_remote(path):
        from fullcount.storage import stores

        stores.copy(path, target)
    else:
        write(target, content.taken_from(files.open_bytes(path)))


def _remove(path: str, tree: bool = False) -> None:
    with suppress(FileNotFoundError):
        if files.is_remote(path):
            from fullcount.storage import stores

            stores.remove(path, tree=tree)
        else:
            (shutil.rmtree if tree else os.unlink)(path)
