"""Evidence records as columns of JSON values, the form that is cheapest to send, store and turn into frames."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct

encode_lines = msgspec.json.Encoder().encode_lines


class Columns(Struct, array_like=True, gc=False):
    """Each field's values, one to a line. A field that has its default in every record is left out."""

    length: int
    values: dict[str, bytes]

    def lines(self, name: str, default: object) -> bytes:
        return self.values.get(name) or (encode_lines([default]) * self.length)[:-1]


@cache
def defaults(record: type[Struct]) -> list[tuple[str, Any]]:
    return [(field.name, field.default) for field in msgspec.structs.fields(record)]


def to_columns(records: Sequence[Struct]) -> Columns:
    length = len(records)
    fields = zip(defaults(type(records[0])), zip(*map(msgspec.structs.astuple, records), strict=True), strict=True)
    return Columns(
        length,
        {
            name: encode_lines(column)[:-1]
            for (name, default), column in fields
            if column[0] is not default or column.count(default) != length
        },
    )
