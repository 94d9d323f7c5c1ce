"""Replace fullcount's files in a folder all at once, and touch nobody else's."""

import contextlib
import ctypes
import fcntl
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from fullcount import files
from fullcount.discover import OUTPUT_MARKER
from fullcount.errors import InputError

AT_FDCWD, RENAME_EXCHANGE = -100, 2


def replace(contents: Mapping[str, Mapping[str, bytes]], keep: Sequence[str] = ()) -> None:
    """Give each folder its new files in place of those that fullcount last wrote there, except those in `keep`."""
    folders = {Path(folder).resolve(): new for folder, new in contents.items() if new or os.path.exists(folder)}
    try:
        with contextlib.ExitStack() as stack:
            for parent in sorted({folder.parent for folder in folders}):
                parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(_locked(parent, fcntl.LOCK_EX))
            staged = {}
            for folder, new in folders.items():
                if new or _owned(folder):
                    staged[folder] = folder.with_name(f".{folder.name}.fullcount-staging")
                    stack.callback(shutil.rmtree, staged[folder], ignore_errors=True)
                    _stage(folder, staged[folder], new, keep)
            for folder, staging in staged.items():
                _exchange(staging, folder)
    except OSError as error:
        raise InputError(f"cannot write to {next(iter(contents))}: {files.cause(error)}") from None


@contextlib.contextmanager
def steady(folder: str) -> Iterator[None]:
    """No run replaces the folder meanwhile."""
    with contextlib.nullcontext() if files.is_remote(folder) else _locked(Path(folder).resolve().parent, fcntl.LOCK_SH):
        yield


@contextlib.contextmanager
def _locked(folder: Path, mode: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


def _owned(folder: Path) -> set[str]:
    marker = folder / OUTPUT_MARKER
    return {OUTPUT_MARKER, *json.loads(marker.read_text())["files"]} if marker.exists() else set()


def _stage(folder: Path, staging: Path, new: Mapping[str, bytes], keep: Sequence[str]) -> None:
    owned = _owned(folder)
    for name in new:
        if name not in owned and os.path.lexists(folder / name):
            raise InputError(
                f"{folder / name} was not written by fullcount, so it is not replaced; move it or use --out"
            )
    kept = {name for name in keep if name in owned and name not in new}
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    (staging / OUTPUT_MARKER).write_text(json.dumps({"files": sorted({*new, *kept})}, indent=1) + "\n")

    def replaced(directory: str, names: list[str]) -> list[str]:
        return [name for name in names if os.path.relpath(f"{directory}/{name}", folder) in owned - kept]

    if folder.exists():
        shutil.copytree(folder, staging, symlinks=True, ignore=replaced, copy_function=os.link, dirs_exist_ok=True)
    for name, data in new.items():
        (staging / name).parent.mkdir(parents=True, exist_ok=True)
        (staging / name).write_bytes(data)


def _exchange(staging: Path, folder: Path) -> None:
    if not folder.exists():
        staging.rename(folder)
    elif ctypes.CDLL(None, use_errno=True).renameat2(
        AT_FDCWD, bytes(staging), AT_FDCWD, bytes(folder), RENAME_EXCHANGE
    ):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
