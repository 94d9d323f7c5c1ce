"""Where a result goes, and how it is read back."""

import json
import os
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fullcount import files, privacy
from fullcount.errors import InputError
from fullcount.files import PathLike
from fullcount.marker import read_marker
from fullcount.output import folders
from fullcount.output.reuse import RECEIPT, receipt

if TYPE_CHECKING:
    from fullcount.result import Result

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
            try:
                if (
                    files.status(f"{target.derived}/runs.parquet")
                    or "runs.parquet" in read_marker(target.derived).files
                ):
                    return target
            except OSError as error:
                raise InputError(f"{os.fspath(path)}: {files.cause(error)}") from None
        raise InputError(f"{os.fspath(path)}: no fullcount tables here; give a folder that `fullcount run` wrote")


def check(target: Target, inputs: Iterable[str]) -> None:
    """Refuse, before any work, a target that is out of reach or whose files are among the inputs."""
    ours = set()
    for folder in (target.derived, target.reports):
        try:
            ours |= {f"{files.real(folder)}/{name}" for name in read_marker(folder).files}
        except OSError as error:
            raise InputError(f"cannot write to {folder}: {files.cause(error)}") from None
    names = {path.rpartition("/")[2] for path in ours}
    for path in inputs if names else ():
        if (path.rpartition("/")[2] in names or files.is_link(path)) and files.real(path) in ours:
            raise InputError(f"{path} is an input, and this run would replace it; copy it or use another --out")


def has_reports(target: Target) -> bool:
    return bool(read_marker(target.reports).files)


def write(
    result: "Result",
    target: Target,
    inputs: Iterable[PathLike],
    *,
    render: Callable[["Result", dict[str, bytes]], dict[str, bytes]] | None,
    cache: files.Content | None = None,
    fingerprint: str | None = None,
    tables: dict[str, bytes] | None = None,
) -> None:
    """`render` makes the reports, `tables` is the Parquet if it is at hand, and `fingerprint` lets it be reused."""
    from fullcount.output import parquet

    tables = tables or parquet.encode(result)
    reports = render(result, tables) if render else {}
    origin = [files.relative(files.absolute(path), target.derived) for path in inputs]
    if any(path.startswith("/") for path in origin):  # the output is on a store, where this machine's paths do not go
        origin = []
    derived: dict[str, files.Content] = {
        **tables,
        ORIGIN: zlib.compress(json.dumps([*map(privacy.seal, origin)]).encode()),
    }
    if cache:
        derived[CACHE] = cache
    if fingerprint:
        derived[RECEIPT] = receipt(fingerprint, tables)
    folders.replace({target.derived: derived, target.reports: reports}, keep=[CACHE, ORIGIN, RECEIPT])


def read(path: PathLike) -> "Result":
    from fullcount.output import parquet

    shown = os.fspath(path)
    contents = folders.read_whole(Target.around(path).derived, lambda folder: parquet.read_files(folder, shown))
    return parquet.decode(contents, shown)


def read_cache(target: Target) -> bytes:
    return _read_local(target, CACHE)


def read_origin(target: Target) -> list[str]:
    """The paths that a result was made from, if this is the machine that made it."""
    stored = _read_local(target, ORIGIN)
    try:
        return [privacy.unseal(files.join(target.derived, path)) for path in json.loads(zlib.decompress(stored))]
    except (zlib.error, ValueError):
        return []


def _read_local(target: Target, name: str) -> bytes:
    try:
        return files.read(f"{target.derived}/{name}") or b""
    except OSError:
        return b""
