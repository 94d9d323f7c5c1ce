"""Evidence records as columns of JSON, the form that is cheapest to send, store and turn into frames."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct

encode = msgspec.json.Encoder().encode


class Columns(Struct, array_like=True, gc=False):
    """Each field's values, joined by commas. A field that has its default in every record is left out."""

    length: int
    values: dict[str, bytes]


@cache
def defaults(record: type[Struct]) -> list[tuple[str, Any]]:
    return [(field.name, field.default) for field in msgspec.structs.fields(record)]


def to_columns(records: Sequence[Struct]) -> Columns:
    length = len(records)
    fields = zip(defaults(type(records[0])), zip(*map(msgspec.structs.astuple, records), strict=True), strict=True)
    return Columns(
        length,
        {
            name: encode(column)[1:-1]
            for (name, default), column in fields
            if column[0] is not default or column.count(default) != length
        },
    )


def joined(pieces: Sequence[Columns], name: str, default: object) -> list[Any]:
    """One field's values through all the pieces."""
    filler = encode(default) + b","
    values = b",".join([piece.values.get(name) or (filler * piece.length)[:-1] for piece in pieces])
    decoded: list[Any] = msgspec.json.decode(b"[" + values + b"]")
    return decoded
