"""A reader's only way to the disk. It decompresses, enforces limits and remembers what was looked at."""

import gzip
import hashlib
import io
import math
import os
import posixpath
import re
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain, count
from typing import Any, BinaryIO, TypeVar

import msgspec
import stringzilla
from backports import zstd

from fullcount import files, limits
from fullcount.errors import LimitError
from fullcount.privacy import hide_path
from fullcount.study import ReadOptions

T = TypeVar("T")
OnBroken = Callable[[int, bytes, str], None]

COMPRESSED = (".gz", ".zst", ".zstd")
UNREADABLE = (OSError, EOFError, zlib.error, zstd.ZstdError)
UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
BLOCK_BYTES = 2**18  # fits the processor's cache, and is reused by the allocator without page faults
HEAD_BYTES = 2**16
LARGE_BYTES = 64 * 2**20  # a document is measured before more of it is held
FILLED_LINE = re.compile(rb"[^ \t\r\n].*")
BOM = b"\xef\xbb\xbf"
# JavaScript cuts strings between the halves of a pair, and strict JSON parsers refuse the half that is left.
SURROGATE = re.compile(rb"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)


class Source:
    """A file or folder. `label` is the relative path that tables show."""

    def __init__(self, path: str, label: str, options: ReadOptions, seen: dict[str, str] | None = None) -> None:
        self.path = path
        self.label = label
        name = path.rpartition("/")[2]
        self.name = name.rpartition(".")[0] if name.endswith(COMPRESSED) else name  # without a compression suffix
        self.options = options
        # The state of everything that the evidence depends on, absent files included, for the cache.
        self.seen = {} if seen is None else seen
        self.opened: dict[str, str] = {}  # path to label, for the manifest
        self.digests: dict[tuple[str, int], str] | None = None  # if wanted: by path and size, of what was read whole
        self._whole: bytes | None = None  # of a small file, which then needs no second opening

    def __truediv__(self, relative: str) -> "Source":
        """`folder / "name"`, or `file / "../sibling"`. It need not exist."""
        label = outside_label(relative) if relative.startswith("/") else posixpath.join(self.label, relative)
        other = Source(files.join(self.path, relative), hide_path(posixpath.normpath(label)), self.options, self.seen)
        other.opened, other.digests = self.opened, self.digests
        return other

    @property
    def parent(self) -> "Source":
        return self / ".."

    def status(self) -> files.Status | None:
        with self:
            found = files.status(self.path)
            if self.path not in self.seen:
                self.seen[self.path] = state(self.path, found)
        return found

    def __enter__(self) -> None:
        """`with self:` goes around each use of the disk."""

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        # A failure may pass, so evidence that met one is never reused, even if the reader carried on.
        if isinstance(error, OSError):
            self.seen[self.path] = self.seen.get(self.path, "0") + ":failed"

    def find(self, relative: str) -> "Source | None":
        """`self / relative` or a compressed form of it, if one exists."""
        candidates = (self / (relative + suffix) for suffix in ("", *COMPRESSED))
        return next((candidate for candidate in candidates if candidate.status()), None)

    def children(self) -> list["Source"]:
        """What a folder holds, by name; nothing if it is not a folder."""
        found = self.status()
        return [self / entry.name for entry in files.entries(self.path)] if found and found.is_folder else []

    def open_raw(self) -> BinaryIO:
        """The bytes as stored, seekable."""
        if self.path not in self.seen:
            self.status()
        with self:
            stream = files.open_bytes(self.path)
        self.opened[self.path] = self.label
        return stream

    def chunks(self) -> Iterator[bytes]:
        """The decompressed content. A cut archive gives what it has, then raises."""
        if self.digests is None or self.path.endswith(COMPRESSED):
            yield from self._chunks()
            return
        digest, size = hashlib.sha256(), 0
        for chunk in self._chunks():
            digest.update(chunk)
            size += len(chunk)
            yield chunk
        self.digests[self.path, size] = digest.hexdigest()

    def _chunks(self) -> Iterator[bytes]:
        if self._whole is not None:
            yield from filter(None, [self._whole])
            return
        with self.open_raw() as raw, self:
            if self.path.endswith(COMPRESSED):
                yield from self._decompressed(raw)
                return
            # A log that is being written is read as far as it had got, or a fast writer would keep us for ever.
            stored = raw.seek(0, os.SEEK_END)
            raw.seek(0)
            while stored > 0 and (chunk := raw.read(min(BLOCK_BYTES, stored))):
                stored -= len(chunk)
                yield chunk
            if stored > 0:
                raise OSError("it shrank while it was read")

    def _decompressed(self, raw: BinaryIO, measuring: bool = False) -> Iterator[bytes]:
        size = 0
        with gzip.GzipFile(fileobj=raw) if self.path.endswith(".gz") else zstd.ZstdFile(raw) as stream:
            while chunk := stream.read1(BLOCK_BYTES):
                size += len(chunk)
                if size > (limit := limits.decompressed_bytes(raw.tell())):
                    raise LimitError(f"it decompresses to over {limit // 2**20:,} MiB, past the limit for its size")
                if not measuring and size > max(2 * BLOCK_BYTES, limits.COMPRESSION_RATIO * raw.tell() // 10):
                    measuring = True
                    self._measure()  # it may be a bomb: find out before its content costs time and memory
                yield chunk

    def _measure(self, most: float = math.inf) -> int:
        """The content's size, as far as it can be read, or a size above `most`."""
        with self.open_raw() as raw:
            if not self.path.endswith(COMPRESSED):
                return raw.seek(0, os.SEEK_END)
            size = 0
            with suppress(EOFError, zlib.error, zstd.ZstdError, gzip.BadGzipFile):  # reading reports these in place
                for chunk in self._decompressed(raw, measuring=True):
                    if (size := size + len(chunk)) > most:
                        break
            return size

    @cached_property
    def head(self) -> bytes:
        """The first 64 KiB, to recognise a format by."""
        start = b""
        try:
            for chunk in self._chunks():
                start += chunk
                if len(start) >= BLOCK_BYTES:
                    break
            else:
                self._whole = start
        except UNREADABLE:  # reading meets it again, in its place
            if not start:
                raise
        return start[:HEAD_BYTES].removeprefix(BOM)

    def read(self) -> bytes:
        """The whole content, without a byte-order mark."""
        content = io.BytesIO()
        for chunk in self.chunks():
            grows_large = content.tell() <= LARGE_BYTES < content.tell() + len(chunk)
            if grows_large and self._measure(limits.DOCUMENT_BYTES) > limits.DOCUMENT_BYTES:
                raise LimitError(f"a single document is over the limit of {limits.DOCUMENT_BYTES // 2**20:,} MiB")
            content.write(chunk)
        return content.getvalue().removeprefix(BOM)

    def document(self, decoder: msgspec.json.Decoder[T]) -> T:
        """The file as one JSON value. Raises one of UNDECODABLE."""
        return decode(decoder.decode, self.read())

    def records(self, decoder: msgspec.json.Decoder[T], on_broken: OnBroken) -> Iterator[tuple[int, T]]:
        """Each JSON line with its number. `on_broken(number, text, cause)` hears, in turn, of those that fail."""
        return chain.from_iterable(self._record_blocks(decoder, on_broken))

    def _record_blocks(self, decoder: msgspec.json.Decoder[T], on_broken: OnBroken) -> Iterator[Any]:
        number, broken = 1, count(1)

        def counted(line: int, text: bytes, cause: str) -> None:
            if next(broken) > limits.BROKEN_LINES:
                raise LimitError(f"over {limits.BROKEN_LINES:,} lines are not JSON, past the limit")
            on_broken(line, text, cause)

        for block in self._line_blocks():
            lines = stringzilla.count(block, b"\n") + (block[-1] != ord("\n"))
            try:
                decoded = decoder.decode_lines(block)
            except UNDECODABLE:
                decoded = []
            if len(decoded) == lines:
                yield enumerate(decoded, number)
            elif not (text := bytes(block)).isspace():
                yield _line_by_line(text, number, decoder, counted)
            number += lines

    def _line_blocks(self) -> Iterator[bytes | memoryview]:
        """The content in pieces that end with a line, copying only the lines that straddle two chunks."""
        pending: list[bytes] = []
        held = 0
        for chunk in self.chunks():
            start, end = chunk.find(b"\n") + 1, chunk.rfind(b"\n") + 1
            held += start - 1 if end else len(chunk)
            if held > limits.LINE_BYTES:
                raise LimitError(f"a line is over the limit of {limits.LINE_BYTES // 2**20} MiB")
            if not end:
                pending.append(chunk)
                continue
            yield b"".join((*pending, chunk[:start]))
            if end > start:
                yield memoryview(chunk)[start:end]
            pending, held = [chunk[end:]], len(chunk) - end
        if rest := b"".join(pending):
            yield rest


def _line_by_line(
    block: bytes, first: int, decoder: msgspec.json.Decoder[T], on_broken: OnBroken
) -> Iterator[tuple[int, T]]:
    number, position = first, 0
    for found in FILLED_LINE.finditer(block):
        number += block.count(b"\n", position, found.start())
        line, position = found[0], found.end()
        try:
            records = decode(decoder.decode_lines, line.removeprefix(BOM))
        except UNDECODABLE as error:
            on_broken(number, line, decode_cause(error))
        else:
            yield from ((number, record) for record in records)


def decode(parse: Callable[[bytes], T], text: bytes) -> T:
    try:
        return parse(text)
    except msgspec.DecodeError:
        mended = SURROGATE.sub(lambda match: rb"\ufffd" if match[1] else match[0], text)
        if mended == text:
            raise
        return parse(mended)


def decode_cause(error: BaseException) -> str:
    """Why JSON did not decode, with none of its text."""
    if isinstance(error, RecursionError):
        return "JSON is nested past the limit of about 1,000 levels"
    return "text is not UTF-8" if isinstance(error, UnicodeDecodeError) else str(error)


def state(path: str, found: files.Status | None) -> str:
    """A string that changes when the file, or the folder's list of names, does."""
    if found is None:
        return "absent"
    if found.is_folder:
        return f"folder:{zlib.crc32(repr(files.entries(path)).encode())}"
    # File times move in ticks, so a file that has only just changed can change again unseen.
    tick_ns = 20 * 10**6 if found.changed_ns % 10**9 else 2 * 10**9
    now = time.time_ns()
    return f"{found.size}:{found.version}" + (f":{now}" if abs(now - found.changed_ns) < tick_ns else "")


def outside_label(path: str) -> str:
    """A label for a file named by an absolute path, which tables must not hold."""
    return "external/" + hide_path(path.rstrip("/")).rpartition("/")[2]
