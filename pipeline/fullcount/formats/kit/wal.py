"""SQLite's write-ahead log: a header, then frames of one page each. https://www.sqlite.org/fileformat2.html#walformat"""

import struct
from typing import NamedTuple

HEADER = struct.Struct(">4s4xI4x8sII")  # magic, page size, salt, checksum
FRAME = struct.Struct(">II8sII")  # page number, pages in the database if this frame commits, salt, checksum
INDEX = struct.Struct("<16xI12x8s56xI")  # the last commit's frame, salt, frames copied into the database
INDEX_VERSION = (3007000).to_bytes(4, "little")
# By magic: how the checksum reads two words.
WORD_PAIRS = {b"\x37\x7f\x06\x82": struct.Struct("<II"), b"\x37\x7f\x06\x83": struct.Struct(">II")}
PAGE_SIZES = frozenset(2**power for power in range(9, 17))
SUMMED_HEADER_BYTES, SUMMED_FRAME_BYTES = 24, 8


class Log(NamedTuple):
    pages: dict[int, memoryview]  # as last committed, by their place in the database in bytes
    database_bytes: int | None  # after the last commit
    is_damaged: bool  # commits may be lost, which SQLite would pass over in silence


def parse(content: bytes, index: bytes) -> Log:
    """`index` is the start of the -shm file, if there is one. It shows commits that the log no longer has."""
    last_commit, index_salt, copied = INDEX.unpack_from(index) if _is_index(index) else (0, b"", 0)
    if len(content) < HEADER.size:
        return Log({}, None, is_damaged=bool(content) or last_commit > copied)
    view = memoryview(content)
    magic, page_size, salt, *stated = HEADER.unpack_from(view)
    words = WORD_PAIRS.get(magic)
    if words is None or page_size not in PAGE_SIZES or _checksum(view[:SUMMED_HEADER_BYTES], words, [0, 0]) != stated:
        return Log({}, None, is_damaged=True)

    frame_size = FRAME.size + page_size
    frames, rest = divmod(len(view) - HEADER.size, frame_size)
    is_damaged = rest != 0 or (salt == index_salt and last_commit > max(frames, copied))
    committed: dict[int, memoryview] = {}
    pending: dict[int, memoryview] = {}
    database_bytes, checksum, is_valid = None, stated, True
    for start in range(HEADER.size, len(view) - frame_size + 1, frame_size):
        number, page_count, frame_salt, *stated = FRAME.unpack_from(view, start)
        page = view[start + FRAME.size : start + frame_size]
        if is_valid:
            checksum = _checksum(page, words, _checksum(view[start : start + SUMMED_FRAME_BYTES], words, checksum))
            is_valid = number > 0 and frame_salt == salt and checksum == stated
        if not is_valid:
            # What may follow the valid frames is a rollback's, or has the salt of an earlier use of the file.
            is_damaged |= number == 0 or (frame_salt == salt and page_count > 0)
            continue
        pending[(number - 1) * page_size] = page
        if page_count:
            committed |= pending
            pending, database_bytes = {}, page_count * page_size
    return Log(committed, database_bytes, is_damaged)


def _is_index(index: bytes) -> bool:
    return len(index) >= INDEX.size and index.startswith(INDEX_VERSION)


def _checksum(content: memoryview, words: struct.Struct, so_far: list[int]) -> list[int]:
    low, high = so_far
    for first, second in words.iter_unpack(content):
        low = (low + first + high) & 0xFFFFFFFF
        high = (high + second + low) & 0xFFFFFFFF
    return [low, high]
