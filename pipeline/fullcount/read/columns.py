"""Evidence records as columns of JSON, the form that is cheapest to send, store and turn into frames."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct

from fullcount.formats.evidence import Block

encode = msgspec.json.Encoder().encode
RECORDS_AT_ONCE = 1000  # so many fit the processor's cache while they are turned into columns


class Columns(Struct, array_like=True, gc=False):
    """Each field's values, joined by commas. A field that has its default in every record is left out."""

    listed: int  # how many records `values` has
    values: dict[str, bytes]
    blocks: Sequence[Block] = ()  # records that come before those

    @property
    def length(self) -> int:
        return self.listed + sum(block.length for block in self.blocks) if self.blocks else self.listed

    def field(self, name: str) -> list[Any]:
        """None where the field has its default."""
        found: list[Any] = []
        for block in self.blocks:
            import pyarrow

            table = pyarrow.ipc.open_stream(block.stream).read_all()
            found += table[name].to_pylist() if name in table.column_names else [None] * len(table)
        return found + joined([self], name, None)


@cache
def defaults(record: type[Struct]) -> list[tuple[str, Any]]:
    fields = msgspec.structs.fields(record)
    return [(field.name, None if field.default is msgspec.NODEFAULT else field.default) for field in fields]


def to_columns(records: Sequence[Struct]) -> Columns:
    length = len(records)
    if length > RECORDS_AT_ONCE:
        pieces = [to_columns(records[start : start + RECORDS_AT_ONCE]) for start in range(0, length, RECORDS_AT_ONCE)]
        present = {name for piece in pieces for name in piece.values}
        fields = [field for field in defaults(type(records[0])) if field[0] in present]
        return Columns(length, {name: _text(pieces, name, default) for name, default in fields})
    columns = zip(defaults(type(records[0])), zip(*map(msgspec.structs.astuple, records), strict=True), strict=True)
    return Columns(
        length,
        {
            name: encode(column)[1:-1]
            for (name, default), column in columns
            if column[0] is not default or column.count(default) != length
        },
    )


def with_blocks(columns: Columns | None, blocks: list[Block]) -> Columns:
    columns = columns or Columns(0, {})
    return Columns(columns.listed, columns.values, blocks)


def joined(pieces: Sequence[Columns], name: str, default: object) -> list[Any]:
    """One field's values through all the pieces, but for their blocks."""
    decoded: list[Any] = msgspec.json.decode(b"[%b]" % _text(pieces, name, default))
    return decoded


def _text(pieces: Sequence[Columns], name: str, default: object) -> bytes:
    filler = encode(default) + b","
    return b",".join([piece.values.get(name) or (filler * piece.listed)[:-1] for piece in pieces if piece.listed])
