"""Sizes past which input is refused, set well above what harnesses write."""

from fullcount.common.errors import LimitError

LINE_BYTES = 128 * 2**20
DOCUMENT_BYTES = 2 * 2**30  # a file or archive member that must be held whole
DECOMPRESSED_BYTES = 64 * 2**30
COMPRESSION_RATIO = 500
ANY_RATIO_BYTES = 512 * 2**20  # up to this size, content may be compressed by any ratio
BROKEN_LINES = 250_000  # in one file; each becomes a row of `problems`
TABLE_CELLS = 100_000_000  # in one Parquet file
SETTINGS_BYTES = 16 * 2**20  # a study file
COUNT = 10**13  # tokens in one record; keeps every sum inside 64 bits


def decompressed_bytes(stored: int) -> int:
    """The most that so many stored bytes may decompress to."""
    return min(max(ANY_RATIO_BYTES, COMPRESSION_RATIO * stored), DECOMPRESSED_BYTES)


def check_archive(sizes: list[int], stored: int) -> None:
    """Refuse a zip file by the sizes that its members declare."""
    if sum(sizes) > decompressed_bytes(stored) or max(sizes, default=0) > DOCUMENT_BYTES:
        raise LimitError(f"it decompresses to {sum(sizes) // 2**20:,} MiB, past the limit")
