"""Evidence records as columns of JSON, the form that is cheapest to send, store and turn into frames."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, get_args

import msgspec
from msgspec import Struct

from fullcount.formats.evidence import Block, Evidence

RECORDS: dict[str, type[Struct]] = {item.name: get_args(item.type)[0] for item in msgspec.structs.fields(Evidence)}
RECORDS_AT_ONCE = 1000  # so many fit the processor's cache while they are turned into columns
# A few records: how many, and each field's values. A value that they all share stands once.
Slice = tuple[tuple[Any, ...], ...]

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(list[Slice]).decode


class Columns(Struct, array_like=True, gc=False):
    listed: int = 0  # how many records `slices` has
    slices: bytes = b""  # joined by commas
    blocks: Sequence[Block] = ()  # records that come before those

    @property
    def length(self) -> int:
        return self.listed + sum(block.length for block in self.blocks) if self.blocks else self.listed

    def field(self, kind: str, name: str) -> list[Any]:
        found: list[Any] = []
        for block in self.blocks:
            found += _of_block(block, name) or [defaults(kind)[name]] * block.length
        position = list(defaults(kind)).index(name)
        for (length,), *columns in slices_of([self]):
            found += columns[position] * (length // len(columns[position]))
        return found

    def records(self, kind: str) -> list[Any]:
        columns = {name: self.field(kind, name) for name in defaults(kind)}
        return [RECORDS[kind](**dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]


def _of_block(block: Block, name: str) -> list[Any] | None:
    from pyarrow import ipc

    if (position := ipc.open_stream(block.stream).schema.get_field_index(name)) < 0:
        return None
    only = ipc.IpcReadOptions(included_fields=[position], use_threads=False)
    return list(ipc.open_stream(block.stream, options=only).read_all()[name].to_pylist())


@cache
def defaults(kind: str) -> dict[str, Any]:
    fields = msgspec.structs.fields(RECORDS[kind])
    return {field.name: None if field.default is msgspec.NODEFAULT else field.default for field in fields}


def to_columns(records: Sequence[Struct]) -> Columns:
    starts = range(0, len(records), RECORDS_AT_ONCE)
    return Columns(len(records), b",".join([_slice(records[start : start + RECORDS_AT_ONCE]) for start in starts]))


def _slice(records: Sequence[Struct]) -> bytes:
    length = len(records)
    columns: Iterable[tuple[Any, ...]] = zip(*map(msgspec.structs.astuple, records), strict=True)
    if length > 1:
        columns = [each if each[0] != each[-1] or each.count(each[0]) < length else each[:1] for each in columns]
    return _encode(((length,), *columns))


def with_blocks(columns: Columns | None, blocks: list[Block]) -> Columns:
    return msgspec.structs.replace(columns or Columns(), blocks=blocks)


def slices_of(pieces: Iterable[Columns]) -> list[Slice]:
    return _decode(b"[%b]" % b",".join([piece.slices for piece in pieces if piece.listed]))
