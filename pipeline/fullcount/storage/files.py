"""Local paths and fsspec URLs behind one small set of functions. Local paths never import fsspec."""

import io
import os
import posixpath
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, BinaryIO, NamedTuple

PathLike = str | os.PathLike[str]
SNAPSHOT: ContextVar[dict[str, Any]] = ContextVar("snapshot")


class Entry(NamedTuple):
    name: str
    is_folder: bool


class Status(NamedTuple):
    is_folder: bool
    size: int
    version: str  # changes whenever the content does
    changed_ns: int = 0  # of a local file


def is_remote(path: str) -> bool:
    return "://" in path


@contextmanager
def snapshot() -> Iterator[None]:
    """Inside it, a store is asked each thing only once. For reading: it hides later changes, even our own."""
    token = SNAPSHOT.set({})
    try:
        yield
    finally:
        SNAPSHOT.reset(token)


def absolute(path: PathLike) -> str:
    text = _as_text(os.fspath(path)).removeprefix("file://")
    return text.rstrip("/") if is_remote(text) else os.path.abspath(os.path.expanduser(text))


def join(base: str, relative: str) -> str:
    """`relative` from the folder `base`; an absolute path or a URL stands as it is."""
    if is_remote(relative):
        return relative
    if not is_remote(base):
        return posixpath.normpath(relative if relative.startswith("/") else f"{base.rstrip('/')}/{relative}")
    scheme, separator, rest = base.rpartition("://")
    joined = posixpath.normpath(posixpath.join(rest, relative))
    if relative.startswith("/") or (joined + "/").split("/")[0] != rest.split("/")[0]:
        # A path in a stored log leads neither to this machine's disk nor to another bucket.
        bucket, _, key = rest.partition("/")
        joined = bucket + posixpath.normpath(posixpath.join("/", key, relative)).rstrip("/")
    return scheme + separator + joined


def relative(path: str, start: str) -> str:
    """`path` as seen from the folder `start`; it stays whole when `start` is on another store or bucket."""
    if path.startswith(start + "/"):
        return path[len(start) + 1 :]
    (scheme, _, key), (start_scheme, _, start_key) = path.rpartition("://"), start.rpartition("://")
    together = (scheme, key.partition("/")[0]) == (start_scheme, start_key.partition("/")[0])
    return posixpath.relpath("/" + key, "/" + start_key) if together else path


def holds(folder: str, path: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")


def open_bytes(path: str) -> BinaryIO:
    if is_remote(path):
        from fullcount.storage import stores

        return stores.open_bytes(path)
    if stat.S_IFMT(os.stat(path).st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
        raise OSError("not a regular file")  # opening a pipe would wait for ever
    return open(path, "rb", io.DEFAULT_BUFFER_SIZE)  # a stated size saves asking whether it is a terminal


def read(path: str) -> bytes | None:
    """None if nothing is there."""
    try:
        with snapshot(), open_bytes(path) as stream:
            return stream.read()
    except (FileNotFoundError, NotADirectoryError):
        return None


def status(path: str) -> Status | None:
    """None if nothing is there."""
    if is_remote(path):
        from fullcount.storage import stores

        return stores.status(path)
    try:
        found = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    # ctime, unlike mtime, cannot be set back after a rewrite in place.
    version = f"{found.st_mtime_ns}:{found.st_ctime_ns}:{found.st_ino}"
    return Status(stat.S_ISDIR(found.st_mode), found.st_size, version, found.st_ctime_ns)


def entries(folder: str) -> list[Entry]:
    """A folder's contents, sorted by name."""
    if is_remote(folder):
        from fullcount.storage import stores

        return stores.entries(folder)
    with os.scandir(folder) as scan:
        return sorted(Entry(_as_text(e.name), os.path.isdir(e.path) if e.is_symlink() else e.is_dir()) for e in scan)


def _as_text(name: str) -> str:
    """A name that is not UTF-8 fits in no table. Escaped, it cannot be opened, and is reported as unreadable."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


def list_tree(folder: str) -> None:
    """Before walking a folder on a store: learn all that is below it, a thousand files to a request."""
    if is_remote(folder):
        from fullcount.storage import stores

        with suppress(OSError):  # the walk meets the failure again, and reports it
            stores.list_tree(folder)


def real(path: str) -> str:
    return path if is_remote(path) else os.path.realpath(path)


def is_link(path: str) -> bool:
    return not is_remote(path) and os.path.islink(path)


def cause(error: BaseException) -> str:
    """Why a file operation failed, without the absolute path that `str(error)` would add."""
    if isinstance(error, FileNotFoundError):
        return "its name is not UTF-8" if "\\x" in str(error.filename) else "No such file or directory"
    return getattr(error, "strerror", None) or (str(error) if "/" not in str(error) else type(error).__name__)
