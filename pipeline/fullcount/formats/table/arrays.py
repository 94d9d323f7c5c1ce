"""What Arrow does for a large table: split it, parse it and pack it. Small tables never wait for these imports."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import stringzilla

from fullcount.formats.evidence import Block
from fullcount.formats.source import BLOCK_BYTES
from fullcount.formats.table import cells, columns
from fullcount.formats.table.column import Column, Flags, Joined, Numbers, Positions, rows_with
from fullcount.formats.table.grid import LargeCells

CELLS_AT_ONCE = 4096
DIGITS = b"0123456789"
PACKING = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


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
        return b"".join(bytes(_text(chunk)).translate(None, DIGITS) for chunk in chunks)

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


def _text(texts: pa.Array) -> memoryview:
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


class Lines(Sequence[str]):
    """The lines of delimited text. A plain one is a whole row that any reader of CSV splits in the same way."""

    def __init__(self, content: bytes) -> None:
        self.content, codes = content, np.frombuffer(content, np.uint8)
        blocks = range(0, len(content), BLOCK_BYTES)
        later = (np.flatnonzero(codes[:-1][at : at + BLOCK_BYTES] == ord("\n")) + (at + 1) for at in blocks)
        self.starts = np.concatenate([[0], *later, [len(content)]])
        firsts = codes[self.starts[:-1]]
        self.is_empty = (firsts == ord("\n")) | (firsts == ord("\r"))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, index: Any) -> Any:
        return self.content[self.starts[index] : self.starts[index + 1]].decode()

    def split(self, start: int, separator: str, width: int, remarks: Sequence[str]) -> list[int]:
        """Split the plain lines from `start` on, and give the positions of the others."""
        content, self.is_plain = self.content, ~self.is_empty
        self.is_plain[:start] = False
        rest = memoryview(content)[self.starts[start] :]
        if not any(stringzilla.contains(rest, sign) for sign in ('"', "\ufeff", *remarks)):
            with suppress(pa.ArrowInvalid):
                self.table = _read_csv(rest, separator, width)
                return []
        lines = pa.Array.from_buffers(pa.large_binary(), len(self), [None, *map(pa.py_buffer, (self.starts, content))])
        cell = rf'(?:"(?:(?:[^" \r\n]|"")(?:[^"\r\n]|"")*)?"|[^"{separator}\r\n]*)'
        is_row = pc.match_substring_regex(lines, rf"^{f'[{separator}]'.join([cell] * width)}\r?\n?$")
        is_remark = pc.match_substring_regex(lines, f'^ *"?(?:{"|".join(remarks)})')
        self.is_plain &= pc.and_not(is_row, is_remark).to_numpy(zero_copy_only=False)
        plain = lines.filter(self.is_plain)
        # An empty line comes first, since Arrow wants some text and drops a byte-order mark.
        text = b"\n" + _text(plain)[: pc.sum(pc.binary_length(plain)).as_py() or 0]
        try:
            self.table = _read_csv(memoryview(text), separator, width)
        except pa.ArrowInvalid:  # not UTF-8, or a line longer than Arrow's block
            self.is_plain[:], self.table = False, _read_csv(memoryview(b"\n"), separator, width)
        return [index for index in rows_with(~self.is_plain) if index >= start]

    def merged(
        self, odd: Sequence[Sequence[str]], lines: Sequence[int], taken: Sequence[int]
    ) -> tuple[list[Array], Sequence[int]]:
        """The plain rows and the `odd` columns' rows, with their line numbers. The lines at `taken` are in quotes."""
        numbers, order = np.flatnonzero(self.is_plain) + 1, None
        if lines or taken:
            kept = np.append(np.flatnonzero(~np.isin(numbers - 1, taken)), np.arange(len(lines)) + len(numbers))
            numbers = np.append(numbers, np.array(lines, int))
            order = kept[np.argsort(numbers[kept], kind="stable")]
            numbers = numbers[order]
        merged, parts = [], self.table.columns
        del self.table  # so that only one column at a time is held twice
        for others in odd:
            texts = pa.chunked_array([*parts.pop(0).chunks, pa.array(others, pa.string())])
            if any(stringzilla.contains(_text(chunk), " ") for chunk in texts.chunks):
                texts = pc.ascii_ltrim(texts, " ")
            merged.append(Array(texts if order is None else texts.take(order)))
        is_unbroken = len(numbers) and numbers[-1] - numbers[0] == len(numbers) - 1
        return merged, range(numbers[0], numbers[-1] + 1) if is_unbroken else numbers.tolist()


def _read_csv(content: memoryview, separator: str, width: int) -> pa.Table:
    names = list(map(str, range(width)))
    return pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=separator),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )


class Packer:
    """Columns to blocks of evidence."""

    def __init__(self) -> None:
        self.values: dict[int, pa.Array] = {}  # of each Column, by its id
        self.joined: dict[int, pa.Array] = {}  # for the rows at hand, since several fields hold an agent's id

    def blocks(self, kinds: Mapping[str, Mapping[str, Any]], rows: Positions) -> Iterator[tuple[str, Block]]:
        """One of each kind of record."""
        self.joined.clear()
        at = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] == len(rows) - 1 else rows
        for kind, fields in kinds.items():
            made = {name: self._cells(field, at, columns.is_count(name)) for name, field in fields.items()}
            made = {name: pa.repeat(c, len(rows)) if _is_scalar(c) else c for name, c in made.items() if _any(c)}
            table, sink = pa.table(made), pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, table.schema, options=PACKING) as stream:
                stream.write_table(table)
            yield kind, Block(len(rows), sink.getvalue().to_pybytes())

    def _join(self, field: Joined, at: slice | Positions) -> pa.Array | pa.Scalar:
        parts: list[Any] = []
        for is_fixed, run in groupby((self._cells(part, at) for part in field.parts), _is_scalar):
            some = list(run)
            parts += ["".join(part.as_py() or "" for part in some)] if is_fixed else some
        joined = pc.binary_join_element_wise(*parts, "", null_handling="replace")
        return pc.ascii_rtrim(joined, field.trailing) if field.trailing else joined

    def _cells(self, field: Any, at: slice | Positions, is_whole: bool = False) -> pa.Array | pa.Scalar:
        if isinstance(field, Joined):
            if id(field) not in self.joined:
                self.joined[id(field)] = self._join(field, at)
            return self.joined[id(field)]
        if isinstance(field, Column) and len(field.values) > 1:
            if id(field) not in self.values:
                self.values[id(field)] = pa.array(field.values)
            return self.values[id(field)].take(field.codes[at])
        if not isinstance(field, np.ndarray):
            return pa.scalar(field.values[0] if isinstance(field, Column) else field)
        numbers = field[at]
        unknown: Flags | None = np.isnan(numbers) if numbers.dtype == float else None
        if unknown is None or not unknown.any():
            return pa.array(numbers.astype(np.int64) if is_whole else numbers)
        if unknown.all():
            return pa.scalar(None)
        return pa.array(np.where(unknown, 0, numbers).astype(np.int64) if is_whole else numbers, mask=unknown)


def _is_scalar(cells: object) -> bool:
    return isinstance(cells, pa.Scalar)


def _any(cells: pa.Array | pa.Scalar) -> bool:
    return bool(cells.is_valid if _is_scalar(cells) else cells.null_count < len(cells))
