"""Open a stored result, decoding no more of it than a tool asks for."""

import os

from fullcount.analysis.tables import Tables
from fullcount.output import Target, folders, parquet
from fullcount.storage.content import Content
from fullcount.storage.files import PathLike
from fullcount.storage.marker import digest, read_marker


def stored(path: PathLike) -> tuple[Tables, dict[str, Content]]:
    """A result and its Parquet files, from one moment. A changed file is decoded at once, to name any damage."""
    derived, shown = Target.around(path).derived, os.fspath(path)
    contents = folders.read_whole(derived, lambda folder: parquet.read_files(folder, shown))
    is_whole = set(read_marker(derived).digests).issuperset(map(digest, contents.values()))
    return parquet.decode(contents, shown, lazily=is_whole), contents
