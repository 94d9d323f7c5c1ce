"""A large table's columns, held by Arrow. Small tables stay lists, and never wait for this module's imports."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from fullcount.formats.table import grid
from fullcount.formats.table.cells import label
from fullcount.formats.table.column import Column

CELLS_AT_ONCE = 4096
ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


class Array(Column):
    """Of text, whole numbers, floats or booleans."""

    def __init__(self, array: pa.Array) -> None:
        self.array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        self.looks = 0

    @cached_property
    def cells(self) -> Sequence[Any]:  # type: ignore[override]
        return list(self.array.to_pylist())

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, index: Any) -> Any:
        self.looks += 1  # after many, it is quicker to convert them all
        return self.array[index].as_py() if self.looks < len(self) // 16 else self.cells[index]

    def __iter__(self) -> Iterator[Any]:
        starts = range(0, len(self), CELLS_AT_ONCE)
        return chain.from_iterable(self.array[start : start + CELLS_AT_ONCE].to_pylist() for start in starts)

    @cached_property
    def coded(self) -> tuple[list[Any], NDArray[np.int32]]:
        """The distinct cells, and each row's position among them."""
        coded = pc.dictionary_encode(self.array, null_encoding="encode")
        return coded.dictionary.to_pylist(), coded.indices.to_numpy()

    def distinct(self) -> list[Any]:
        return self.coded[0]

    def texts(self) -> Column:
        return self if self.array.type == pa.string() else self._texts

    @cached_property
    def _texts(self) -> Column:
        return self.mapped(label)

    def has_lists(self) -> bool:
        return False

    def holds(self, test: Callable[[Any], object]) -> NDArray[np.bool_]:
        values, codes = self.coded
        return np.array([bool(test(value)) for value in values], bool)[codes]

    def rows_with(self, test: Callable[[Any], object]) -> list[int]:
        return list(np.flatnonzero(self.holds(test)).tolist())

    def mapped(self, read: Callable[[Any], Any]) -> Column:
        values, codes = self.coded
        results = list(map(read, values))
        if all(result == value and type(result) is type(value) for result, value in zip(results, values, strict=True)):
            return self
        return Array(as_arrow(results).take(codes))

    def filled(self, value: object) -> Column:
        filled = Array(pa.repeat(pa.scalar(value, ARROW_TYPES.get(type(value), pa.string())), len(self)))
        filled.coded = [value], np.zeros(len(self), np.int32)
        return filled

    def kept(self, flags: Sequence[bool]) -> Column:
        return Array(self.array.filter(pa.array(flags, pa.bool_())))

    def marked_texts(self) -> list[str]:
        if self.array.type != pa.string():
            return []
        has_mark = pc.or_(pc.match_substring(self.array, "."), pc.match_substring(self.array, ","))
        return list(self.array.filter(has_mark).to_pylist())

    def numbers(self, kind: type, plain: str, read: Callable[[int], Any], scale: float = 1) -> Column:
        texts = self.array.cast(pa.string())
        is_plain = pc.and_(pc.ascii_is_decimal(texts), pc.less_equal(pc.binary_length(texts), 12)).fill_null(False)
        if is_plain.false_count:
            is_plain = pc.match_substring_regex(texts, f"^(?:{plain})$").fill_null(False)
            values = pc.if_else(is_plain, texts, None).cast(pa.float64())
        else:
            values = texts.cast(pa.int64())
        is_odd = pc.and_not(pc.not_equal(texts, "").fill_null(False), is_plain)
        odd = pa.array(map(read, pc.indices_nonzero(is_odd).to_pylist()), ARROW_TYPES[kind])
        return Array(pc.replace_with_mask(pc.multiply(values.cast(ARROW_TYPES[kind]), kind(scale)), is_odd, odd))


def as_arrow(cells: Sequence[Any]) -> pa.Array:
    """For cells of one type."""
    if isinstance(cells, Array):
        return cells.array
    array = pa.array(cells if isinstance(cells, list) else list(cells))
    return array.cast(pa.string()) if array.type == pa.null() else array


def compact(cells: Sequence[Any]) -> Column:
    """In Arrow, if that keeps each cell as it is."""
    if isinstance(cells, Array):
        return cells
    types = set(map(type, cells)) - {type(None)}
    try:
        return Array(as_arrow(cells)) if len(types) <= 1 and types <= ARROW_TYPES.keys() else Column(cells)
    except (OverflowError, UnicodeError):
        return Column(cells)


def from_parquet(column: pa.ChunkedArray) -> Sequence[Any]:
    if pa.types.is_large_string(column.type) or pa.types.is_string_view(column.type):
        column = column.cast(pa.string())
    return (
        Array(column)
        if len(column) >= grid.LARGE_ROWS and column.type in ARROW_TYPES.values()
        else list(column.to_pylist())
    )


def split(content: memoryview, separator: str, width: int) -> list[Array] | None:
    """The columns of delimited text, if each line is a whole row, with any quotes simply around its cells."""
    names = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=separator, quote_char=False, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    columns = []
    for name in names:
        texts, table = table[name].combine_chunks(), table.drop_columns(name)  # not held twice
        stored = np.frombuffer(texts.buffers()[2] or b"", np.uint8)
        texts = pc.ascii_ltrim(texts, " ") if (stored == ord(" ")).any() else texts
        if (stored == ord('"')).any():
            if pc.match_substring_regex(texts, '^(?:"[^"]*"|[^"]*)$').false_count:
                return None
            texts = pc.ascii_trim(texts, '"')
        columns.append(Array(texts))
    return columns
