"""Sizes past which input is refused, set well above what harnesses write."""

LINE_BYTES = 128 * 2**20
DOCUMENT_BYTES = 2 * 2**30  # a file or archive member that must be held whole
DECOMPRESSED_BYTES = 64 * 2**30
COMPRESSION_RATIO = 1000  # applies once a file has grown past DOCUMENT_BYTES
COUNT = 10**13  # tokens in one record; keeps every sum inside 64 bits
