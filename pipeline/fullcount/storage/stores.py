"""Object stores and other fsspec file systems, with few requests and every failure as an OSError."""

import io
import posixpath
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, BinaryIO

from fsspec.core import url_to_fs

from fullcount.storage.content import Content
from fullcount.storage.files import SNAPSHOT, Entry, Status

REQUEST_BYTES = 8 * 2**20  # an object up to this size is fetched once, whole
VERSION_KEYS = ("ETag", "etag", "mtime", "LastModified", "last_modified", "created")
FOLDER = Status(True, 0, "")


class Snapshot:
    """What a store has said so far. A listing answers for everything in its folder, absent names included."""

    def __init__(self) -> None:
        self.folders: dict[str, dict[str, Status]] = {}
        self.asked: dict[str, Status | None] = {}
        self.content = lru_cache(maxsize=32)(_content)

    def status(self, url: str) -> Status | None:
        """Raises KeyError if only the store can tell."""
        above, _, name = url.rpartition("/")
        if above in self.folders:
            return self.folders[above].get(name)
        if url in self.folders:
            return FOLDER
        if url not in self.asked and "://" in above and self.status(above) is None:
            return None
        return self.asked[url]


def _known() -> Snapshot:
    """Outside `files.snapshot()`, nothing is remembered."""
    held = SNAPSHOT.get({})
    known: Snapshot = held.get("stores") or held.setdefault("stores", Snapshot())
    return known


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Each store's client has exceptions of its own, and callers know only OSError."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise
    except PermissionError as error:
        raise PermissionError(0, "the store refused access; check the credentials and their permissions") from error
    except Exception as error:
        # Messages quote the request's address, which tables must not hold.
        words = " ".join(word for word in str(error).split() if "/" not in word).rstrip(":")
        raise OSError(0, f"the store failed: {words or type(error).__name__}") from error


@contextmanager
def _store(url: str) -> Iterator[tuple[Any, str]]:
    scheme = url.partition("://")[0]
    try:
        found = url_to_fs(url, use_listings_cache=False)
    except ImportError as error:
        fix = "pip install s3fs" if scheme in ("s3", "s3a") else error
        raise OSError(0, f"{scheme} addresses need another package: {fix}") from None
    except Exception as error:
        raise OSError(0, f"cannot open a store of kind `{scheme}` ({type(error).__name__})") from error
    with _plain_errors():
        yield found


def _status_of(info: dict[str, Any]) -> Status:
    if info["type"] == "directory":
        return FOLDER
    # A store that gives no sign of change gets a new version each time, so its files are never cached.
    version = next((info[key] for key in VERSION_KEYS if info.get(key)), None) or uuid.uuid4()
    return Status(False, info["size"] or 0, str(version))


def status(url: str) -> Status | None:
    known = _known()
    try:
        return known.status(url)
    except KeyError:
        pass
    try:
        with _store(url) as (store, key):
            known.asked[url] = _status_of(store.info(key))
    except (FileNotFoundError, NotADirectoryError) as error:
        if "bucket does not exist" in str(error):
            raise OSError(0, "the bucket does not exist") from None
        known.asked[url] = None
    return known.asked[url]


def entries(url: str) -> list[Entry]:
    known = _known()
    if url not in known.folders:
        with _store(url) as (store, key):
            listed = {info["name"].strip("/"): info for info in store.ls(key, detail=True)}
        listed.pop(key.strip("/"), None)
        known.folders[url] = {posixpath.basename(name): _status_of(info) for name, info in listed.items()}
    return sorted(Entry(name, found.is_folder) for name, found in known.folders[url].items())


def list_tree(url: str) -> None:
    known = _known()
    if url in known.folders:
        return
    with _store(url) as (store, key):
        listed = store.find(key, detail=True)
    tree: dict[str, dict[str, Status]] = {}
    for name, info in listed.items():
        *above, last = name.lstrip("/").removeprefix(key.strip("/")).removeprefix("/").split("/")
        folder = url
        for part in above:
            tree.setdefault(folder, {})[part] = FOLDER
            folder = f"{folder}/{part}"
        names = tree.setdefault(folder, {})
        if last:  # consoles stand for an empty folder with a key that ends in a slash
            names.setdefault(last, _status_of(info))
    known.folders |= tree
    if not tree:
        known.asked.setdefault(url, None)


def _content(url: str, is_empty: bool) -> bytes:
    with _store(url) as (store, key):
        # Given no range, s3fs first asks for the size. An empty object has no range.
        data = store.cat_file(key) if is_empty else store.cat_file(key, start=0, end=2 * REQUEST_BYTES)
    if len(data) == 2 * REQUEST_BYTES:
        raise OSError("it was replaced while it was read")
    return bytes(data)


class _Stream(io.RawIOBase):
    """A large object, read by ranges."""

    def __init__(self, file: Any) -> None:
        self.file = file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return int(self.file.seek(offset, whence))

    def readinto(self, buffer: Any) -> int:
        with _plain_errors():
            return int(self.file.readinto(buffer))

    def close(self) -> None:
        self.file.close()
        super().close()


def open_bytes(url: str) -> BinaryIO:
    found = status(url)
    if found is None:
        raise FileNotFoundError(2, "No such file or directory")
    if found.is_folder:
        raise OSError("not a regular file")
    if found.size <= REQUEST_BYTES:
        return io.BytesIO(_known().content(url, not found.size))
    with _store(url) as (store, key):
        return io.BufferedReader(_Stream(store.open(key, "rb", block_size=REQUEST_BYTES)))


def write(url: str, data: Content) -> None:
    with _store(url) as (store, key):
        if not store.async_impl:  # object stores have no folders, and would make the bucket
            store.makedirs(posixpath.dirname(key), exist_ok=True)
        store.pipe_file(key, bytes(data))


def copy(url: str, target: str) -> None:
    with _store(url) as (store, key), _store(target) as (_, target_key):
        store.cp_file(key, target_key)


def remove(url: str, *, tree: bool) -> None:
    with _store(url) as (store, key):
        for name in store.find(key) if tree else [key]:
            store.rm_file(name)
