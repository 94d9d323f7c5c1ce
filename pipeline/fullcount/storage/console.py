"""Find the JSON records in console output: behind prefixes and colour codes, between text, or spread over lines."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec

from fullcount.common import limits
from fullcount.common.errors import LimitError

BOM = b"\xef\xbb\xbf"
COLOUR = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[(-+].|[=>78])")
# What is left of a record, or bytes that are no text. Any other line is a message, and cannot have held usage.
JSON_PIECE = re.compile(
    rb"""^\s*\{(?!')|\{\s*"|":\s?(?:["\d\[{-]|true|false|null|$)|^[^{]*\}[\s,]*$|"\]?\}+\s*$"""
    rb"|[\x00-\x06\x0e-\x1a\x1c-\x1f\xfe\xff]"
)
VALUE_START = re.compile(rb'\[?\{\s*"|[\[{]$')
FIRST_MEMBER = {b"{": re.compile(rb'([^"{]*)"[^"]*"\s*:'), b"[": re.compile(rb'([^"{]*)\{')}
PATCH_LINE = re.compile(rb"[+-]\s*")
PRETTY_START = re.compile(rb"\s*[\[{]")
RAW = msgspec.json.Decoder(msgspec.Raw)
RAW_LIST = msgspec.json.Decoder(list[msgspec.Raw])


class Piece(NamedTuple):
    line: int
    text: bytes
    is_record: bool = False  # else it is a message or, if JSON_PIECE finds it, a damaged record
    amid_text: bool = False


def may_be_wrapped(start: bytes, name: str) -> bool:
    """False if a file that starts so is binary, plain JSON lines, or one JSON document."""
    if start.startswith(b'{"') or b"\0" in start[:512] or name.endswith((".csv", ".tsv", ".tab")):
        return False
    if not (PRETTY_START.match(start) and start.lstrip(b"[{ \t\r\n").startswith(b'"')):
        return True
    if name.endswith((".jsonl", ".ndjson")):
        return True
    first = start.lstrip()
    if first.startswith((b'[{"', b'{"')):
        return first.partition(b"\n")[2].lstrip().startswith((b'[{"', b'{"'))
    end = start.find(b"\n}" if first.startswith(b"{") else b"\n]")
    return end > 0 and start[end + 2 : end + 200].lstrip()[:1] not in (b"", b",", b"}", b"]")


class Unwrapper:
    """Takes lines in turn. A record that is spread over lines gets the number of its first."""

    def __init__(self) -> None:
        self.held: list[bytes] = []  # the lines of an open value
        self.opening = b""  # the first of them, with any text before the bracket
        self.first = self.size = self.indent = 0
        self.margin = re.compile(b"")

    def feed(self, number: int, line: bytes) -> Iterator[Piece]:
        line = (COLOUR.sub(b"", line) if b"\x1b" in line else line).removeprefix(BOM).rstrip()
        if not line:
            return
        if len(self.held) == 1 and not self._learn_margin(line):
            yield from self.close()
        if not self.held:
            yield from self._single(number, line)
            return
        margin = self.margin.match(line)
        body = line[margin.end() :] if margin else line
        if margin and len(margin[1]) >= self.indent:
            self.held.append(body)
            self.size += len(body)
            if self.size > limits.LINE_BYTES:
                raise LimitError(f"a record is over the limit of {limits.LINE_BYTES // 2**20} MiB")
        elif body.startswith((b"}", b"]")):
            text, self.held = b"".join((*self.held, body[:1])), []
            yield from _whole(self.first, text)
            if JSON_PIECE.search(body[1:]):
                yield from self._single(number, body[1:])
        elif VALUE_START.search(body) or JSON_PIECE.search(body):
            yield from self.close()
            yield from self._single(number, line)

    def close(self) -> Iterator[Piece]:
        """An open value that will not be finished, or a message that merely ended in a bracket."""
        if held := self.held:
            self.held = []
            yield Piece(self.first, b"".join(held) if len(held) > 1 else self.opening)

    def _learn_margin(self, line: bytes) -> bool:
        """A value's second line shows what stands before each of the others. Times and numbers in it may change."""
        member = FIRST_MEMBER[self.held[0]].match(line)
        if member is None or not member[1][-1:].isspace():
            return False
        prefix = member[1].rstrip()
        self.indent = len(member[1]) - len(prefix)
        shape = rb"\s*".join(rb"\w+".join(map(re.escape, re.split(rb"\w+", word))) for word in prefix.split())
        self.margin = re.compile((rb"\s*" + shape if shape else b"") + rb"(\s*)")
        return True

    def _single(self, number: int, line: bytes) -> Iterator[Piece]:
        """All of the line's records, or none: a torn line may hold an inner object that is whole."""
        values: list[bytes] = []
        rest, texts = line, False
        while (found := VALUE_START.search(rest)) and _is_prefix(before := rest[: found.start()]):
            rest, texts = rest[found.start() :], texts or bool(before.strip())
            if len(rest) == 1:
                self.held, self.first, self.size, self.opening = [rest], number, 0, line
                rest = b""
            elif end := _end_of_value(rest):
                values.append(rest[:end])
                rest = rest[end:]
            else:
                break
        if rest and (JSON_PIECE.search(rest) or not values):
            yield Piece(number, line if values else rest)
            return
        for value in values:
            yield from _records(number, value, texts)


def _is_prefix(text: bytes) -> bool:
    return not (JSON_PIECE.search(text) or PATCH_LINE.fullmatch(text))


def _end_of_value(text: bytes) -> int:
    """0 if the text does not start with a whole value."""
    try:
        RAW.decode(text)
    except (ValueError, RecursionError):
        try:
            return json.JSONDecoder().raw_decode(text.decode("latin-1"))[1]
        except (ValueError, RecursionError):
            return 0
    return len(text)


def _whole(number: int, text: bytes) -> Iterator[Piece]:
    if _end_of_value(text) != len(text):
        yield Piece(number, text)
        return
    with suppress(ValueError):  # only Python reads NaN
        text = msgspec.json.format(text, indent=-1)
    yield from _records(number, text, False)


def _records(number: int, value: bytes, amid_text: bool) -> Iterator[Piece]:
    items = [value]
    if value.startswith(b"["):
        with suppress(ValueError):
            items = [bytes(item) for item in RAW_LIST.decode(value)]
    return (Piece(number, item, True, amid_text) for item in items)


def filled_lines(block: bytes, first: int) -> Iterator[tuple[int, bytes]]:
    return ((number, line) for number, line in enumerate(block.split(b"\n"), first) if line and not line.isspace())


def as_lines(pieces: Iterable[Piece], *, messages: bool = False) -> bytes:
    """Records and damaged records as JSON lines, each on the line that it came from."""
    content, line = io.BytesIO(), 1
    for piece in pieces:
        if messages or piece.is_record or JSON_PIECE.search(piece.text):
            content.write(b"\n" * (piece.line - line) + piece.text)
            line = piece.line
            if content.tell() > limits.DOCUMENT_BYTES:
                raise LimitError(f"a single document is over the limit of {limits.DOCUMENT_BYTES // 2**20:,} MiB")
    return content.getvalue()
