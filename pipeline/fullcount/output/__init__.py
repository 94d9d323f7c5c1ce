"""Where a result goes, and how it is read back."""

import json
import os
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fullcount import files
from fullcount.errors import InputError
from fullcount.output import folders

if TYPE_CHECKING:
    from fullcount.result import Result

PathLike = str | os.PathLike[str]
CACHE = ".cache/evidence"
ORIGIN = ".cache/origin"  # where the inputs were; local knowledge, so no table or report has it


@dataclass(frozen=True)
class Target:
    derived: str
    reports: str

    @classmethod
    def of(cls, name: str, out: PathLike | None) -> "Target":
        if out is None:
            return cls(files.absolute(f"data/derived/{name}"), files.absolute(f"reports/{name}"))
        return cls(f"{files.absolute(out)}/derived", f"{files.absolute(out)}/reports")

    @classmethod
    def around(cls, path: PathLike) -> "Target":
        """The target that an existing result belongs to, from its derived, reports or `out` folder."""
        folder = files.absolute(path)
        above, _, name = folder.rpartition("/")
        candidates = [
            cls(f"{folder}/derived", f"{folder}/reports"),
            cls(
                folder,
                files.join(above, f"../../reports/{name}") if above.endswith("/data/derived") else f"{above}/reports",
            ),
            cls(f"{above}/derived", folder),
            cls(files.join(above, f"../data/derived/{name}"), folder),
        ]
        for target in candidates[: 4 if "reports" in (name, above.rpartition("/")[2]) else 2]:
            if files.status(f"{target.derived}/runs.parquet"):
                return target
        raise InputError(f"{os.fspath(path)}: no fullcount tables here; give a folder that `fullcount run` wrote")


def write(result: "Result", target: Target, inputs: Iterable[PathLike], *, report: bool, cache: bytes | None) -> None:
    from fullcount.output import parquet

    tables = parquet.encode(result)
    reports = {}
    if report:
        from fullcount.report import render

        reports = render(result, tables)
    origin = [files.relative(files.absolute(path), target.derived) for path in inputs]
    local = {ORIGIN: zlib.compress(json.dumps(origin).encode())} | ({CACHE: cache} if cache else {})
    folders.replace({target.derived: tables | local, target.reports: reports}, keep=[CACHE])


def read(path: PathLike) -> "Result":
    from fullcount.output import parquet

    folder = Target.around(path).derived
    with folders.steady(folder):
        return parquet.decode(folder, os.fspath(path))


def read_cache(target: Target) -> bytes:
    return _read_local(target, CACHE)


def read_origin(target: Target) -> list[str]:
    """The paths that a result was made from, if this is the machine that made it."""
    stored = _read_local(target, ORIGIN)
    return [files.join(target.derived, path) for path in json.loads(zlib.decompress(stored))] if stored else []


def _read_local(target: Target, name: str) -> bytes:
    try:
        with files.open_bytes(f"{target.derived}/{name}") as stream:
            return stream.read()
    except OSError:
        return b""
