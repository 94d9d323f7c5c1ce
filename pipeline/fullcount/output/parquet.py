"""Tables to version-stamped Parquet and back."""

import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import polars as pl

from fullcount import files
from fullcount.errors import InputError
from fullcount.result import Result

FORMAT_VERSION = 1
VERSION_KEY = "fullcount.format_version"
RESULT_KEY = "fullcount.result"
ROW_GROUP = 2**16  # converted one at a time, which bounds the memory that Arrow's copy takes
FILES = [f"{name}.parquet" for name in Result.__annotations__]


def encode(result: Result) -> dict[str, bytes]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    stamp = {VERSION_KEY: str(FORMAT_VERSION), RESULT_KEY: json.dumps({"name": result.name, "options": result.options})}

    def one(frame: pl.DataFrame) -> bytes:
        sink = pa.BufferOutputStream()
        schema = frame.clear().to_arrow().schema.with_metadata(stamp)
        repeating = [name for name, dtype in frame.schema.items() if dtype == pl.String and name != "call_id"]
        with pq.ParquetWriter(sink, schema, use_dictionary=repeating, write_statistics=False) as writer:
            for rows in frame.iter_slices(ROW_GROUP):
                writer.write_table(rows.rechunk().to_arrow())
        return bytes(sink.getvalue())

    with ThreadPoolExecutor(2) as pool:
        return dict(
            zip((f"{name}.parquet" for name in result.tables), pool.map(one, result.tables.values()), strict=True)
        )


def read_files(folder: str, shown: str) -> dict[str, bytes]:
    contents = {}
    for name in FILES:
        try:
            with files.open_bytes(f"{folder}/{name}") as stream:
                contents[name] = stream.read()
        except OSError as error:
            raise InputError(f"{shown}: {name} cannot be read: {files.cause(error)}") from None
    return contents


def decode(contents: Mapping[str, bytes], shown: str, lazily: bool = False) -> Result:
    """`lazily` puts off decoding, and with it any error, so it is for content that is known to be whole."""
    tables, described = {}, {}
    for name, data in contents.items():
        try:
            stamp = pl.read_parquet_metadata(data)
            if VERSION_KEY not in stamp:
                raise InputError(f"{shown}: {name} was not written by fullcount")
            if int(stamp[VERSION_KEY]) > FORMAT_VERSION:
                raise InputError(
                    f"{shown}: {name} has format version {stamp[VERSION_KEY]}, which needs a newer fullcount"
                )
            tables[name.removesuffix(".parquet")], described = (
                (pl.scan_parquet if lazily else pl.read_parquet)(data),
                json.loads(stamp[RESULT_KEY]),
            )
        except (OSError, pl.exceptions.PolarsError) as error:
            raise InputError(f"{shown}: {name} cannot be read: {files.cause(error)}") from None
    return Result(described["name"], tables, described["options"])
