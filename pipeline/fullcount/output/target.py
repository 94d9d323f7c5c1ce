"""Where a result goes, and which input the result that is there came from."""

import json
import os
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from fullcount.common.errors import InputError
from fullcount.read.discover import STUDY_FILE
from fullcount.storage import files, privacy
from fullcount.storage.files import PathLike
from fullcount.storage.marker import digest, read_marker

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
        example = f", such as data/derived/{name}" if os.path.isfile(f"data/derived/{name}/runs.parquet") else ""
        raise InputError(
            f"{os.fspath(path)}: no fullcount tables here; give a folder that `fullcount run` wrote{example}"
        )


def choose(name: str, out: PathLike | None, inputs: Sequence[PathLike]) -> Target:
    """With no `out`: `logs`, or if that holds the result of another input, `exp2-logs`, or else `logs-<digest>`."""
    usual = Target.of(name, out)
    if out is not None:
        return usual
    ours = identity(inputs, usual)
    parent = privacy.hide_path(files.join(_plain_path(inputs[0]), "..")).rpartition("/")[2].lstrip(".")
    names = (name, f"{parent or 'root'}-{name}", f"{name}-{digest(''.join(ours).encode())[:8]}")
    owners = {target: made_from(target) for target in (Target.of(name, None) for name in names)}
    same = (target for target, theirs in owners.items() if theirs and is_rerun(theirs, ours))
    free = (target for target, theirs in owners.items() if not theirs)
    return next(chain(same, free, reversed(owners)))


def _plain_path(path: PathLike) -> str:
    return files.real(files.absolute(path)).removesuffix(f"/{STUDY_FILE}")


def identity(inputs: Iterable[PathLike], target: Target) -> list[str]:
    """Digests of the paths as seen from the output, so that a project can move with its results."""
    base = files.real(files.join(target.derived, ".."))
    return sorted({digest(files.relative(_plain_path(path), base).encode(errors="replace"))[:8] for path in inputs})


def made_from(target: Target) -> list[str]:
    """Empty if there is no result, or it does not say."""
    with suppress(OSError):  # writing meets it again, and reports it
        for folder in (target.derived, target.reports):
            if inputs := read_marker(folder).inputs:
                return inputs
    return identity(read_origin(target), target)


def is_rerun(theirs: list[str], ours: list[str]) -> bool:
    """The same paths, or a list such as `logs/*.jsonl` that has only grown."""
    return theirs == ours or (len(theirs) > 1 and set(theirs) < set(ours))


def read_origin(target: Target) -> list[str]:
    """The paths that a result was made from, if this is the machine that made it."""
    stored = read_local(target, ORIGIN)
    try:
        return [privacy.unseal(files.join(target.derived, path)) for path in json.loads(zlib.decompress(stored))]
    except (zlib.error, ValueError):
        return []


def read_local(target: Target, name: str) -> bytes:
    try:
        return files.read(f"{target.derived}/{name}") or b""
    except OSError:
        return b""
