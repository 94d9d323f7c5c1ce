"""JSON text to a reader's records, where it is less than tidy."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Generic, TypeVar

import msgspec

from fullcount.common import limits
from fullcount.common.errors import LimitError
from fullcount.storage.console import JSON_PIECE, Piece, Unwrapper, filled_lines

T = TypeVar("T")
OnBroken = Callable[[int, bytes, str], None]

UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
# JavaScript cuts strings between the halves of a pair, and strict JSON parsers refuse the half that is left.
SURROGATE = re.compile(rb"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)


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


class UntidyLines(Generic[T]):
    """The slow way through the blocks that are not one record to a line."""

    def __init__(
        self,
        decoder: msgspec.json.Decoder[T],
        on_broken: OnBroken,
        sample: Callable[[bytes], None],
        *,
        has_preamble: bool,
    ) -> None:
        self.decoder, self.on_broken, self.sample = decoder, on_broken, sample
        self.unwrapper = Unwrapper()
        self.has_begun = not has_preamble  # text above a table's rows may be a lost row
        self.first_message: Piece | None = None
        self.broken = 0
        self.passed_over: set[int] = set()  # the lines of quoted JSON that `records` left out

    def records(self, block: bytes, first: int) -> Iterator[tuple[int, T]]:
        for number, line in filled_lines(block, first):
            if line.startswith(b'{"') and not self.unwrapper.held:
                try:
                    records = self.decoder.decode_lines(line)
                except UNDECODABLE:
                    pass
                else:
                    self.has_begun = True
                    self.sample(line)
                    yield from ((number, record) for record in records)
                    continue
            yield from self._decoded(self.unwrapper.feed(number, line))

    def close(self) -> Iterator[tuple[int, T]]:
        yield from self._decoded(self.unwrapper.close())
        if self.first_message and not self.has_begun:  # it was no preamble, but all that there is
            message, self.first_message, self.has_begun = self.first_message, None, True
            yield from self._decoded([message])

    def _decoded(self, pieces: Iterable[Piece]) -> Iterator[tuple[int, T]]:
        for piece in pieces:
            if piece.is_record:
                self.sample(piece.text)
            elif not (self.has_begun or JSON_PIECE.search(piece.text)):
                self.first_message = self.first_message or piece
                continue
            try:
                record = decode(self.decoder.decode, piece.text)
            except UNDECODABLE as error:
                self.broken += 1
                if self.broken > limits.BROKEN_LINES:
                    raise LimitError(f"over {limits.BROKEN_LINES:,} lines are not JSON, past the limit") from None
                self.on_broken(piece.line, piece.text, decode_cause(error))
                continue
            # A message may quote JSON that has none of the format's fields.
            if piece.amid_text and record == self.blank:
                self.passed_over.add(piece.line)
            else:
                self.has_begun = True
                yield piece.line, record

    @cached_property
    def blank(self) -> T | None:
        try:
            return self.decoder.decode(b"{}")
        except UNDECODABLE:
            return None
