"""A file's calls, which are most of all evidence, kept compressed until their group of runs is counted."""

from array import array
from collections.abc import Sequence

import stringzilla
from msgspec import Struct

from fullcount.common.compression import zstd
from fullcount.formats.evidence import Call
from fullcount.read.columns import Columns, to_columns


class Packed(Struct, array_like=True, gc=False):
    keys: bytes  # `key` of each call's id, which is enough to find the files that may share a call
    data: bytes


KEY_BYTES = 8
key = stringzilla.hash  # unlike `hash`, the same in every process


def pack_calls(calls: Sequence[Call]) -> Packed:
    keys = array("Q", map(key, [call.call_id for call in calls]))
    return Packed(keys.tobytes(), zstd.compress(to_columns(calls).slices, level=1))


def unpack_calls(keys: bytes, data: bytes) -> Columns:
    return Columns(len(keys) // KEY_BYTES, zstd.decompress(data))


def outline(calls: Sequence[Call]) -> list[Call]:
    """One call for each agent and way of counting the cache: all that placing runs and choosing a basis look at."""
    shapes = [
        (c.agent_id, c.origin, c.unsplit_basis, c.may_hold_cache, c.cache_read_tokens is None, not c.cache_write_tokens)
        for c in calls
    ]
    return list(dict(zip(shapes, calls, strict=True)).values())
