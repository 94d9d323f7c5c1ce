"""Large delimited text, split by Arrow."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import stringzilla

from fullcount.formats.source import BLOCK_BYTES
from fullcount.formats.table.arrays import Array, text_of
from fullcount.formats.table.column import rows_with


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
        text = b"\n" + text_of(plain)[: pc.sum(pc.binary_length(plain)).as_py() or 0]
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
            if any(stringzilla.contains(text_of(chunk), " ") for chunk in texts.chunks):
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
