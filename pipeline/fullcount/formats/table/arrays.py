"""A large table's cells, held and parsed by Arrow. Small tables never wait for its import."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fullcount.formats.table import cells
from fullcount.formats.table.column import Column, Numbers, rows_with
from fullcount.formats.table.grid import LargeCells

CELLS_AT_ONCE = 4096
DIGITS = b"0123456789"


class Array(LargeCells):
    """Of text, numbers or booleans."""

    def __init__(self, array: pa.ChunkedArray) -> None:
        self.array = array
        self.is_text = self.array.type == pa.string()
        self.looks = 0

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, index: Any) -> Any:
        self.looks += 1  # after many, it is quicker to convert them all
        return self.array[index].as_py() if self.looks < len(self) // 16 else self._list[index]

    def __iter__(self) -> Iterator[Any]:
        starts = range(0, len(self), CELLS_AT_ONCE)
        return chain.from_iterable(self.array[start : start + CELLS_AT_ONCE].to_pylist() for start in starts)

    @cached_property
    def _list(self) -> list[Any]:
        return list(self)

    @cached_property
    def _others(self) -> bytes:
        """Its text without the digits."""
        chunks = self.array.chunks if self.is_text else ()
        return b"".join(bytes(text_of(chunk)).translate(None, DIGITS) for chunk in chunks)

    def kept(self, flags: Sequence[bool]) -> "Array":
        return Array(self.array.filter(np.asarray(flags)))

    def texts(self) -> Column:
        coded = pc.dictionary_encode(self.array, null_encoding="encode").combine_chunks()
        column = Column(coded.dictionary.to_pylist(), coded.indices.to_numpy())
        return column if self.is_text else column.mapped(cells.label)

    def having(self, pattern: re.Pattern[str]) -> Iterator[str]:
        for start in range(0, len(self), CELLS_AT_ONCE) if self._others else ():
            some = self.array[start : start + CELLS_AT_ONCE]
            yield from some.filter(pc.match_substring_regex(some, pattern.pattern)).to_pylist()

    def numbers(self, mark: str | None, unit: str | None) -> tuple[Numbers, list[int]]:
        if pa.types.is_boolean(self.array.type):
            return np.full(len(self), np.nan), rows_with(self.array.is_valid().to_numpy())
        if not self._others.strip(b"." if mark == "." else b""):
            with suppress(pa.ArrowInvalid):  # a blank cell, or two points
                return _floats(self.array), []
        texts = self.array
        if unit and self._others.translate(None, b".,-e"):
            texts = pc.replace_substring_regex(texts, f"(?i){cells.UNITS[unit].pattern}", "")
        is_plain = pc.ascii_is_decimal(texts)
        if mark and self._others:  # with a plus sign, a spreadsheet may have rounded it
            is_number = pc.match_substring_regex(texts, f"^(?:{cells.NUMBER[mark].pattern})$")
            is_plain = pc.and_not(is_number, pc.match_substring(texts, "+"))
            for old, new in sorted(cells.BARE[mark].items(), key=lambda pair: pair[1] is not None):  # removals first
                if old != new and chr(old).encode() in self._others:
                    texts = pc.replace_substring(texts, chr(old), chr(new) if new else "")
        is_unknown = pc.is_in(pc.ascii_lower(self.array), pa.array(cells.UNKNOWN))
        is_read = pc.or_(is_plain, is_unknown).fill_null(True).to_numpy()
        return _floats(pc.if_else(is_plain, texts, None)), rows_with(~is_read)


def text_of(texts: pa.Array) -> memoryview:
    """Of all the cells, end to end."""
    return memoryview(texts.buffers()[2] or b"").cast("B")


def _floats(array: pa.ChunkedArray) -> Numbers:
    floats, start = np.empty(len(array)), 0
    for chunk in array.chunks:
        floats[start : start + len(chunk)] = chunk.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        start += len(chunk)
    return floats


def from_parquet(column: pa.ChunkedArray, is_large: bool) -> Sequence[Any]:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if pa.types.is_duration(kind):  # Python has no type for nanoseconds
        return list(column.cast(pa.duration("us"), safe=False).to_pylist())
    if pa.types.is_timestamp(kind) or kind in (pa.string(), pa.large_string(), pa.string_view()):
        kind = pa.string()
    elif not (pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64(), pa.bool_())):
        return list(column.to_pylist())
    return Array(column.cast(kind)) if is_large else list(column.cast(kind).to_pylist())
