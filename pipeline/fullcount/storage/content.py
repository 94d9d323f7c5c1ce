"""The content of an output file: bytes, or an open file where those would take too much memory."""

import hashlib
import io
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from tempfile import SpooledTemporaryFile, gettempdir
from typing import IO

from fullcount.common.errors import InputError
from fullcount.storage import files

MOST_IN_MEMORY = 2**25
BLOCK = 2**20


class OnDisk:
    """It stays readable when its name is removed or given to another file."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self._turn = file, threading.Lock()
        weakref.finalize(self, file.close)

    def blocks(self) -> Iterator[bytes]:
        for start in range(0, os.fstat(self.file.fileno()).st_size, BLOCK):
            with self._turn:
                self.file.seek(start)
                block = self.file.read(BLOCK)
            yield block

    @cached_property
    def sha256(self) -> str:
        digest = hashlib.sha256()
        for block in self.blocks():
            digest.update(block)
        return digest.hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Content) and sha256(other) == self.sha256

    def __bytes__(self) -> bytes:
        return b"".join(self.blocks())


Content = bytes | OnDisk


def sha256(content: Content) -> str:
    return content.sha256 if isinstance(content, OnDisk) else hashlib.sha256(content).hexdigest()


def scratch_file() -> IO[bytes]:
    return SpooledTemporaryFile(MOST_IN_MEMORY)


@contextmanager
def in_scratch() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write a large file to {gettempdir()}: {files.cause(error)}; set TMPDIR") from None


def taken_from(stream: IO[bytes]) -> Content:
    """All that a file holds. It is closed, at once or with the content."""
    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    if size > MOST_IN_MEMORY:
        return OnDisk(stream)
    with stream:
        return stream.read()


def detached(content: Content) -> Content:
    """A copy of its own, for content that is read later: its file may be overwritten in place by then, as by `cp`."""
    if not isinstance(content, OnDisk):
        return content
    with in_scratch():
        file = scratch_file()
        for block in content.blocks():
            file.write(block)
        return taken_from(file)


def read(path: str) -> Content | None:
    """None if nothing is there."""
    return taken_from(files.open_bytes(path)) if os.path.isfile(path) else files.read(path)


def write(path: files.PathLike, content: Content) -> None:
    with open(path, "wb") as file:
        file.writelines(content.blocks() if isinstance(content, OnDisk) else [content])
