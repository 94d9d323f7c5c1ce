"""`manifest.json`: what a report was made from and with, and the hash of every file written."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import msgspec
from msgspec import Struct

from fullcount import __version__
from fullcount.analysis.tables import Tables
from fullcount.common.errors import InputError
from fullcount.output.parquet import FORMAT_VERSION
from fullcount.storage.content import Content, sha256

NAME = "manifest.json"
LIBRARIES = ("fonttools", "genai-prices", "jinja2", "matplotlib", "numpy", "polars", "pyarrow", "scipy")


class Input(Struct):
    study: str
    file: str
    format: str
    bytes: int
    sha256: str | None  # None if the tables were made with --no-report


class Manifest(Struct):
    format_version: int
    name: str
    versions: dict[str, str]
    options: dict[str, Any]
    reported: list[str]  # the studies that have a full report
    inputs: list[Input]
    tables: dict[str, str]
    outputs: dict[str, str]

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n"


def of(result: Tables, tables: Mapping[str, Content], outputs: Mapping[str, bytes], reported: list[str]) -> Manifest:
    return Manifest(
        FORMAT_VERSION,
        result.name,
        versions(),
        result.options,
        reported,
        inputs(result),
        hashes(tables),
        hashes(outputs),
    )


def decode(data: bytes) -> Manifest:
    try:
        manifest = msgspec.json.decode(data, type=Manifest)
    except ValueError as error:
        raise InputError(f"{NAME} is damaged: {error}") from None
    if manifest.format_version > FORMAT_VERSION:
        raise InputError(f"{NAME} has format version {manifest.format_version}, which needs a newer fullcount")
    if outside := [name for name in (*manifest.tables, *manifest.outputs) if {"", ".."} & set(name.split("/"))]:
        raise InputError(f"{NAME} is damaged: {outside[0]} is outside its folder")
    return manifest


def versions() -> dict[str, str]:
    return {"fullcount": __version__} | {name: version(name) for name in LIBRARIES}


def inputs(result: Tables) -> list[Input]:
    return [Input(*row) for row in result.inputs.select(Input.__struct_fields__).iter_rows()]


def hashes(files: Mapping[str, Content]) -> dict[str, str]:
    return {name: sha256(files[name]) for name in sorted(files)}
