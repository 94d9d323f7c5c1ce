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
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, BinaryIO, TypeVar

import msgspec
import stringzilla

from fullcount.common import limits
from fullcount.common.compression import zstd
from fullcount.common.errors import LimitError
from fullcount.storage import files
from fullcount.storage.console import BOM, Piece, Unwrapper, as_lines, filled_lines, may_be_wrapped
from fullcount.storage.decoding import UNDECODABLE as UNDECODABLE
from fullcount.storage.decoding import OnBroken as OnBroken
from fullcount.storage.decoding import UntidyLines
from fullcount.storage.decoding import decode as decode
from fullcount.storage.decoding import decode_cause as decode_cause
from fullcount.storage.forms import COMPRESSED as COMPRESSED
from fullcount.storage.forms import SYSTEM_FILE, unread_form
from fullcount.storage.privacy import hide_path
from fullcount.study import ReadOptions

T = TypeVar("T")

UNREADABLE = (OSError, EOFError, zlib.error, zstd.ZstdError)
BLOCK_BYTES = 2**18  # fits the processor's cache
# Once glibc has seen this much freed at once, it reuses blocks instead of handing them back and faulting them in again.
bytes(32 * BLOCK_BYTES)
HEAD_BYTES = 2**16
LARGE_BYTES = 64 * 2**20  # a document is measured before more of it is held
# A record's first key and, if that is its type, the type and the next key: enough to tell harnesses apart.
OPENING = re.compile(rb'\[?\{\s*"(?:type": ?"[\w.-]{1,40}", ?")?[^"]{0,40}')
MOST_SAMPLES = 200
HARNESS_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f-]{22}|(?<=^agent-)a?[0-9a-f]{7,}")


def _cached(method: Callable[[Any], T]) -> cached_property[T]:
    """Python 3.11 has one lock for all instances, so threads would fetch their files one at a time."""
    cached = cached_property(method)
    vars(cached)["lock"] = nullcontext()
    return cached


@dataclass
class Taken:
    """What was noticed about a file while it was read."""

    label: str
    form: str | None = None  # one that we do not read
    preamble: bool = False  # text before the first record was passed over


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
        self.taken: dict[str, Taken] = {}  # by path: the files that a reader read, and did not merely look into
        self.is_log = False  # `read` then gives the records alone, if the file is console output
        self.samples: dict[bytes, bytes] = {}  # a record for each opening that `records` met
        self.passed_over: set[int] = set()  # the lines on which `records` met JSON with none of the decoder's fields
        self._whole: bytes | None = None  # of a small file, which then needs no second opening

    def __truediv__(self, relative: str) -> "Source":
        """`folder / "name"`, or `file / "../sibling"`. It need not exist."""
        label = outside_label(relative) if relative.startswith("/") else posixpath.join(self.label, relative)
        other = Source(files.join(self.path, relative), hide_path(posixpath.normpath(label)), self.options, self.seen)
        other.opened, other.digests, other.taken = self.opened, self.digests, self.taken
        return other

    def holding(self, content: bytes) -> "Source":
        """This file, as if that were all of its content."""
        other = self / "."
        other.digests, other._whole = None, content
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
        entries = _listing(self.path, found)[0] if found and found.is_folder else []
        return [self / entry.name for entry in entries if not SYSTEM_FILE.fullmatch(entry.name)]

    def names(self) -> set[str]:
        return {child.name for child in self.children()}

    def open_raw(self) -> BinaryIO:
        """The bytes as stored, seekable."""
        self._take().form = unread_form(self.start)
        return self._open()

    def _take(self) -> Taken:
        return self.taken.get(self.path) or self.taken.setdefault(self.path, Taken(self.label))

    def _open(self) -> BinaryIO:
        if self.path not in self.seen:
            self.status()
        with self:
            stream = files.open_bytes(self.path)
        self.opened[self.path] = self.label
        return stream

    def chunks(self) -> Iterator[bytes]:
        """The decompressed content. A cut archive gives what it has, then raises."""
        taken, size = self._take(), 0
        digest = None if self.digests is None or self.path.endswith(COMPRESSED) else hashlib.sha256()
        for chunk in self._chunks():
            if not size:
                taken.form = unread_form(chunk)
            if digest:
                digest.update(chunk)
            size += len(chunk)
            yield chunk
        if digest and self.digests is not None:
            self.digests[self.path, size] = digest.hexdigest()

    def _chunks(self) -> Iterator[bytes]:
        if self._whole is not None:
            yield from filter(None, [self._whole])
            return
        with self._open() as raw, self:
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
        with self._open() as raw:
            if not self.path.endswith(COMPRESSED):
                return raw.seek(0, os.SEEK_END)
            size = 0
            with suppress(EOFError, zlib.error, zstd.ZstdError, gzip.BadGzipFile):  # reading reports these in place
                for chunk in self._decompressed(raw, measuring=True):
                    if (size := size + len(chunk)) > most:
                        break
            return size

    @_cached
    def start(self) -> bytes:
        """The first block, as saved."""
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
        return start.removeprefix(BOM)

    @_cached
    def head(self) -> bytes:
        """The first 64 KiB, to recognise a format by. Of console output, its first records, one to a line."""
        return self.unwrapped_head or self.start[:HEAD_BYTES]

    @_cached
    def unwrapped_head(self) -> bytes:
        """Empty unless the file is console output with records, however far down."""
        head = bytearray()
        if may_be_wrapped(self.start, self.name):
            with suppress(*UNREADABLE):
                for piece in self.pieces(messages=False):
                    if piece.is_record:
                        head += piece.text[:HEAD_BYTES] + b"\n"
                        if len(head) >= HEAD_BYTES:
                            break
        return bytes(head[:HEAD_BYTES])

    def pieces(self, *, messages: bool = True) -> Iterator[Piece]:
        """The content as records, damaged records and messages. Without `messages`, only lines with a brace."""
        unwrapper, number = Unwrapper(), 1
        for block in map(bytes, self.line_blocks(self._chunks())):
            if messages or unwrapper.held or b"{" in block:
                for line, text in filled_lines(block, number):
                    if messages or unwrapper.held or b"{" in text:
                        yield from unwrapper.feed(line, text)
            number += block.count(b"\n")
        yield from unwrapper.close()

    def read(self) -> bytes:
        """The whole content, without a byte-order mark."""
        if self.is_log and self.unwrapped_head:
            self._take()
            return as_lines(self.pieces())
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
        untidy = UntidyLines(decoder, on_broken, self.sample, has_preamble=self.options.table is None)
        harness_id = HARNESS_ID.search(self.name)
        number, block = 1, memoryview(b"")
        for piece in self.line_blocks(self.chunks()):
            block = memoryview(piece)
            lines = stringzilla.count(block, b"\n") + (block[-1] != ord("\n"))
            try:
                decoded = [] if untidy.unwrapper.held else decoder.decode_lines(block)
            except UNDECODABLE:
                decoded = []
            if len(decoded) == lines:
                untidy.has_begun = True
                if not harness_id:
                    self._sample_lines(block)
                yield enumerate(decoded, number)
            elif not (text := bytes(block)).isspace():
                yield untidy.records(text, number)
            number += lines
        yield untidy.close()
        self.passed_over = untidy.passed_over
        self._take().preamble = untidy.first_message is not None
        # A harness's own file is large and seldom appended to, so only its last line is looked at.
        if harness_id and block:
            last = bytes(block[stringzilla.rfind(block[:-1], b"\n") + 1 :])
            if harness_id[0].encode() not in last:
                self.sample(last)

    def _sample_lines(self, block: memoryview) -> None:
        start, samples, size = 0, self.samples, len(block)
        while start < size:
            end = stringzilla.find(block, b"\n", start) + 1 or size
            if (opening := OPENING.match(block, start)) and opening[0] not in samples:
                self.sample(bytes(block[start:end]))
            start = end

    def sample(self, record: bytes) -> None:
        if (opening := OPENING.match(record)) and len(self.samples) < MOST_SAMPLES:
            self.samples.setdefault(opening[0], record)

    @staticmethod
    def line_blocks(chunks: Iterator[bytes]) -> Iterator[bytes | memoryview]:
        """The content in pieces that end with a line, copying only the lines that straddle two chunks."""
        pending: list[bytes | memoryview] = []
        held = 0
        for chunk in chunks:
            start, end = chunk.find(b"\n") + 1, chunk.rfind(b"\n") + 1
            held += start - 1 if end else len(chunk)
            if held > limits.LINE_BYTES:
                raise LimitError(f"a line is over the limit of {limits.LINE_BYTES // 2**20} MiB")
            if not end:
                pending.append(chunk)
                continue
            view = memoryview(chunk)
            if pending:
                yield b"".join((*pending, view[:start]))
            if rest := view[start if pending else 0 : end]:
                yield rest
            held = len(chunk) - end
            pending = [view[end:]] if held else []
        if pending:
            yield b"".join(pending)


def state(path: str, found: files.Status | None) -> str:
    """A string that changes when the file, or the folder's list of names, does."""
    if found is None:
        return "absent"
    return _listing(path, found)[1] if found.is_folder else _version(found)


def _version(found: files.Status) -> str:
    # File times move in ticks, so a file that has only just changed can change again unseen.
    tick_ns = 20 * 10**6 if found.changed_ns % 10**9 else 2 * 10**9
    now = time.time_ns()
    return f"{found.size}:{found.version}" + (f":{now}" if abs(now - found.changed_ns) < tick_ns else "")


def _listing(folder: str, found: files.Status) -> tuple[list[files.Entry], str]:
    """Its entries and its state. Each of thousands of files may look at its folder, so a run lists it only once."""
    known: dict[str, tuple[list[files.Entry], str]] = files.SNAPSHOT.get({})
    if (key := f"listing {folder} {_version(found)}") not in known:
        entries = files.entries(folder)
        known[key] = entries, f"folder:{zlib.crc32(repr(entries).encode())}"
    return known[key]


def outside_label(path: str) -> str:
    """A label for a file named by an absolute path, which tables must not hold."""
    return "external/" + hide_path(path.rstrip("/")).rpartition("/")[2]
