"""Zstandard, and zip files that hold it: in the standard library from Python 3.14, and backported before."""

import sys

if sys.version_info >= (3, 14):
    import zipfile as zipfile

    from compression import zstd as zstd
else:
    from backports import zstd as zstd
    from backports.zstd import zipfile as zipfile
