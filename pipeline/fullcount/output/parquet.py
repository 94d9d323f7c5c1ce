"""Tables to version-stamped Parquet and back."""

import json
from concurrent.futures import ThreadPoolExecutor

import polars as pl

from fullcount import files
from fullcount.errors import InputError
from fullcount.result import Result

VERSION_KEY = "fullcount.format_version"
RESULT_KEY = "fullcount.result"
UNIQUE_VALUES = ("call_id", "timestamp", "entry", "provider_usage")


def encode(result: Result) -> dict[str, bytes]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from fullcount_schemas.base import FORMAT_VERSION

    stamp = {VERSION_KEY: str(FORMAT_VERSION), RESULT_KEY: json.dumps({"name": result.name, "options": result.options})}

    def one(frame: pl.DataFrame) -> bytes:
        table = frame.to_arrow().replace_schema_metadata(stamp)
        sink = pa.BufferOutputStream()
        repeating = [name for name in frame.columns if name not in UNIQUE_VALUES]
        pq.write_table(table, sink, use_dictionary=repeating, write_statistics=["study"])
        return bytes(sink.getvalue())

    with ThreadPoolExecutor(2) as pool:
        return {
            f"{name}.parquet": data
            for name, data in zip(result.tables, pool.map(one, result.tables.values()), strict=True)
        }


def decode(folder: str, shown: str) -> Result:
    from fullcount_schemas.base import FORMAT_VERSION

    tables, described = {}, {}
    for name in Result.__annotations__:
        place = f"{shown}: {name}.parquet"
        try:
            with files.open_bytes(f"{folder}/{name}.parquet") as stream:
                data = stream.read()
            stamp = pl.read_parquet_metadata(data)
            if VERSION_KEY not in stamp:
                raise InputError(f"{place} was not written by fullcount")
            if int(stamp[VERSION_KEY]) > FORMAT_VERSION:
                raise InputError(f"{place} has format version {stamp[VERSION_KEY]}, which needs a newer fullcount")
            tables[name], described = pl.read_parquet(data), json.loads(stamp[RESULT_KEY])
        except (OSError, pl.exceptions.PolarsError) as error:
            raise InputError(f"{place} cannot be read: {files.cause(error)}") from None
    return Result(described["name"], tables, described["options"])
