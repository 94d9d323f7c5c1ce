"""A large table's columns, packed as blocks of evidence."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fullcount.formats.evidence import Block
from fullcount.formats.table import columns
from fullcount.formats.table.column import Column, Flags, Joined, Positions

PACKING = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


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
