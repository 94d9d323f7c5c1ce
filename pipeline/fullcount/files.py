"""Local paths and fsspec URLs behind one small set of functions. Local paths never import fsspec."""

import os
import posixpath
import stat
from typing import Any, BinaryIO, NamedTuple, cast


class Entry(NamedTuple):
    name: str
    is_folder: bool


def is_remote(path: str) -> bool:
    return "://" in path


def filesystem(url: str) -> tuple[Any, str]:
    from fsspec.core import url_to_fs

    return cast(tuple[Any, str], url_to_fs(url, use_listings_cache=False))


def absolute(path: str | os.PathLike[str]) -> str:
    text = os.fspath(path)
    return text.rstrip("/") if is_remote(text) else os.path.abspath(os.path.expanduser(text))


def join(base: str, relative: str) -> str:
    """`relative` from the folder `base`; an absolute path or a URL stands as it is."""
    if is_remote(relative):
        return relative
    scheme, separator, rest = base.rpartition("://")
    return scheme + separator + posixpath.normpath(posixpath.join(rest, relative))


def open_bytes(path: str) -> BinaryIO:
    if is_remote(path):
        store, key = filesystem(path)
        return cast(BinaryIO, store.open(key, "rb"))
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError("not a regular file")  # opening a pipe would wait for ever
    return open(path, "rb")


class Status(NamedTuple):
    is_folder: bool
    size: int
    version: str  # changes whenever the content does


def status(path: str) -> Status | None:
    """None if nothing is there."""
    try:
        if is_remote(path):
            store, key = filesystem(path)
            info = store.info(key)
            is_folder = info["type"] == "directory"
            return Status(is_folder, info["size"], "" if is_folder else store.ukey(key))
        found = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    # ctime, unlike mtime, cannot be set back after a rewrite in place.
    version = f"{found.st_mtime_ns}:{found.st_ctime_ns}:{found.st_ino}"
    return Status(stat.S_ISDIR(found.st_mode), found.st_size, version)


def entries(folder: str) -> list[Entry]:
    """A folder's contents, sorted by name."""
    if is_remote(folder):
        store, key = filesystem(folder)
        listed = (item for item in store.ls(key, detail=True) if item["name"].rstrip("/") != key)
        return sorted(Entry(posixpath.basename(i["name"].rstrip("/")), i["type"] == "directory") for i in listed)
    with os.scandir(folder) as scan:
        return sorted(Entry(e.name, os.path.isdir(e.path) if e.is_symlink() else e.is_dir()) for e in scan)


def is_link(path: str) -> bool:
    return not is_remote(path) and os.path.islink(path)


def relative(path: str, start: str) -> str:
    """`path` as seen from the folder `start`; a URL stays whole when `start` is not on its store."""
    if path.startswith(start + "/"):
        return path[len(start) + 1 :]
    (scheme, _, key), (start_scheme, _, start_key) = path.rpartition("://"), start.rpartition("://")
    return posixpath.relpath("/" + key, "/" + start_key) if scheme == start_scheme else path


def cause(error: BaseException) -> str:
    """Why a file operation failed, without the absolute path that `str(error)` would add."""
    return getattr(error, "strerror", None) or (str(error) if "/" not in str(error) else type(error).__name__)
