"""Tables to version-stamped Parquet and back."""

import json
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.common.errors import InputError
from fullcount.output.migrations import TABLES_OF_VERSION_1, from_version_1
from fullcount.storage import files

FORMAT_VERSION = 2
VERSION_KEY = "fullcount.format_version"
RESULT_KEY = "fullcount.result"
ROW_GROUP = 2**16  # converted one at a time, which bounds the memory that Arrow's copy takes
TABLES_KEY = "fullcount.tables"
FIRST = "studies.parquet"  # its stamp lists the others


def encode(result: Tables) -> dict[str, bytes]:
    stamp = {VERSION_KEY: str(FORMAT_VERSION), RESULT_KEY: json.dumps({"name": result.name, "options": result.options})}
    stamp[TABLES_KEY] = " ".join(result.tables)
    with ThreadPoolExecutor(2) as pool:  # one each for the calls and the ledger, which dwarf the rest
        encoded = pool.map(partial(_encode_table, stamp=stamp), result.tables.values())
        return {f"{name}.parquet": data for name, data in zip(result.tables, encoded, strict=True)}


def _encode_table(table: pl.DataFrame, stamp: dict[str, str]) -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    # Polars' own layout for text needs no copy. With no Arrow schema in the file, readers see plain strings.
    to_arrow = partial(pl.DataFrame.to_arrow, compat_level=pl.CompatLevel.newest())
    repeating = [name for name, dtype in table.schema.items() if dtype == pl.String and name != "call_id"]
    sink, schema = pa.BufferOutputStream(), to_arrow(table.clear()).schema
    with pq.ParquetWriter(sink, schema, use_dictionary=repeating, write_statistics=False, store_schema=False) as writer:
        writer.add_key_value_metadata(stamp)
        for rows in table.iter_slices(ROW_GROUP):
            writer.write_table(to_arrow(rows.rechunk()))
    return bytes(sink.getvalue())


def read_files(folder: str, shown: str) -> dict[str, bytes]:
    def read(name: str) -> bytes:
        with _naming(f"{shown}: {name}"), files.open_bytes(f"{folder}/{name}") as stream:
            return stream.read()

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


def decode(contents: Mapping[str, bytes], shown: str, lazily: bool = False) -> Tables:
    """`lazily` puts off decoding, and with it any error, so it is for content that is known to be whole."""
    tables: dict[str, pl.DataFrame | pl.LazyFrame] = {}
    for name, data in contents.items():
        with _naming(f"{shown}: {name}"):
            stamp = _stamp(data, f"{shown}: {name}")
            tables[name.removesuffix(".parquet")] = pl.scan_parquet(data) if lazily else pl.read_parquet(data)
    if stamp[VERSION_KEY] == "1":
        tables = {**from_version_1({name: table.lazy().collect() for name, table in tables.items()})}
    described = json.loads(stamp[RESULT_KEY])
    return Tables(described["name"], tables, described["options"])


def _stamp(data: bytes, shown: str) -> dict[str, str]:
    stamp = pl.read_parquet_metadata(data)
    if VERSION_KEY not in stamp:
        raise InputError(f"{shown} was not written by fullcount")
    if int(stamp[VERSION_KEY]) > FORMAT_VERSION:
        raise InputError(f"{shown} has format version {stamp[VERSION_KEY]}, which needs a newer fullcount")
    return stamp
