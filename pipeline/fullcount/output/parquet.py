"""Tables to version-stamped Parquet and back."""

import json
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, TypeVar

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.common.errors import InputError
from fullcount.output.migrations import TABLES_OF_VERSION_1, from_version_1
from fullcount.storage import content, files
from fullcount.storage.content import Content

T = TypeVar("T")
FORMAT_VERSION = 2
VERSION_KEY = "fullcount.format_version"
RESULT_KEY = "fullcount.result"
to_arrow = partial(pl.DataFrame.to_arrow, compat_level=pl.CompatLevel.newest())  # text then needs no copy
ROW_GROUP = 2**16  # converted one at a time, which bounds the memory that Arrow's copy takes
TABLES_KEY = "fullcount.tables"
FIRST = "studies.parquet"  # its stamp lists the others


class Writer:
    """One table's file, written piece by piece. A large one goes to a temporary file."""

    def __init__(self, empty: pl.DataFrame) -> None:
        import pyarrow.parquet as pq

        self.rows = 0
        self.file = content.scratch_file()
        repeating = [name for name, dtype in empty.schema.items() if dtype == pl.String and name != "call_id"]
        # With no Arrow schema in the file, readers see plain strings.
        self.parquet = pq.ParquetWriter(
            self.file, to_arrow(empty).schema, use_dictionary=repeating, write_statistics=False, store_schema=False
        )

    def add(self, table: pl.DataFrame) -> None:
        with content.in_scratch():
            for rows in table.iter_slices(ROW_GROUP):
                self.parquet.write_table(to_arrow(rows.rechunk()))
        self.rows += table.height

    def finish(self, stamp: dict[str, str]) -> Content:
        with content.in_scratch():
            self.parquet.add_key_value_metadata(stamp)
            self.parquet.close()
            return content.taken_from(self.file)

    def abandon(self) -> None:
        with suppress(OSError), self.file:
            self.parquet.close()


def encode(result: Tables, begun: Mapping[str, Writer] = {}) -> dict[str, Content]:
    """Each table's file. Those in `begun` have their rows already."""
    stamp = {VERSION_KEY: str(FORMAT_VERSION), RESULT_KEY: json.dumps({"name": result.name, "options": result.options})}
    stamp[TABLES_KEY] = " ".join(result.sources)

    def encoded(name: str) -> Content:
        if not (writer := begun.get(name)):
            table = result.scan(name).collect()
            writer = Writer(table.clear())
            writer.add(table)
        return writer.finish(stamp)

    with ThreadPoolExecutor(2) as pool:
        return dict(zip((f"{name}.parquet" for name in result.sources), pool.map(encoded, result.sources), strict=True))


def scan(data: Content) -> pl.LazyFrame:
    return _opened(data, pl.scan_parquet)


def _opened(data: Content, read: Callable[[bytes | IO[bytes]], T]) -> T:
    """Polars maps a plain file, but copies any other file object into memory, a temporary file too."""
    if not isinstance(data, content.OnDisk):
        return read(data)
    data.file.seek(0)
    with open(data.file.fileno(), "rb", closefd=False) as file:
        return read(file)


def read_files(folder: str, shown: str) -> dict[str, Content]:
    def read(name: str) -> Content:
        with _naming(f"{shown}: {name}"):
            if (data := content.read(f"{folder}/{name}")) is None:
                raise FileNotFoundError
            return data

    first = read(FIRST)
    with _naming(f"{shown}: {FIRST}"):
        names = _stamp(first, f"{shown}: {FIRST}").get(TABLES_KEY, TABLES_OF_VERSION_1).split()
    return {file: first if file == FIRST else read(file) for name in names if (file := f"{name}.parquet")}


@contextmanager
def _naming(file: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{file} cannot be read: {files.cause(error)}") from None


def decode(contents: Mapping[str, Content], shown: str, lazily: bool = False) -> Tables:
    """`lazily` puts off decoding, and with it any error, so it is for content that is known to be whole."""
    tables: dict[str, pl.DataFrame | pl.LazyFrame] = {}
    for name, data in contents.items():
        with _naming(f"{shown}: {name}"):
            stamp = _stamp(data, f"{shown}: {name}")
            tables[name.removesuffix(".parquet")] = scan(content.detached(data)) if lazily else scan(data).collect()
    if stamp[VERSION_KEY] == "1":
        tables = {**from_version_1({name: table.lazy().collect() for name, table in tables.items()})}
    if newer := Tables.__annotations__.keys() - tables.keys():  # added since this result was stored
        from fullcount_schemas import TABLES

        tables |= {name: pl.DataFrame(schema=model.dtypes()) for name, model in TABLES.items() if name in newer}
    described = json.loads(stamp[RESULT_KEY])
    return Tables(described["name"], tables, described["options"])


def _stamp(data: Content, shown: str) -> dict[str, str]:
    stamp = _opened(data, pl.read_parquet_metadata)
    if VERSION_KEY not in stamp:
        raise InputError(f"{shown} was not written by fullcount")
    if int(stamp[VERSION_KEY]) > FORMAT_VERSION:
        raise InputError(f"{shown} has format version {stamp[VERSION_KEY]}, which needs a newer fullcount")
    return stamp
