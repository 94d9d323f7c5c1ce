"""How a result is stored and read back."""

import json
import os
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING

from fullcount.common.errors import InputError
from fullcount.output import folders
from fullcount.output.reuse import RECEIPT
from fullcount.output.target import ORIGIN, identity, is_rerun, made_from, read_local
from fullcount.output.target import Target as Target
from fullcount.output.target import choose as choose
from fullcount.output.target import read_origin as read_origin
from fullcount.storage import files, privacy
from fullcount.storage.content import Content
from fullcount.storage.content import read as read_content
from fullcount.storage.files import PathLike
from fullcount.storage.marker import EARLIER, digest, read_marker

if TYPE_CHECKING:
    from fullcount.analysis.tables import Tables

CACHE = ".cache/evidence"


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
    result: "Tables",
    target: Target,
    inputs: Sequence[PathLike],
    render: Callable[["Tables", Mapping[str, Content]], dict[str, bytes]] | None,
    tables: dict[str, Content] | None = None,
    kept: Mapping[str, Content] = {},
    elsewhere: Callable[[], Target] | None = None,
    copy_of: Sequence[PathLike] = (),
) -> None:
    """`render` makes the reports, `tables` is the Parquet if it is at hand, and `kept` is for the next run.

    Another input's result is never lost: `elsewhere` gives a free target, and without it that result moves aside.
    `copy_of` names the folder of stored tables, which tells results apart where their inputs are not known.
    """
    from fullcount.output import parquet

    tables = tables or parquet.encode(result)
    reports = render(result, tables) if render else {}
    origin = [files.relative(files.absolute(path), target.derived) for path in inputs]
    if any(path.startswith("/") for path in origin):  # the output is on a store, where this machine's paths do not go
        origin = []
    derived: dict[str, Content] = {
        **tables,
        **kept,
        ORIGIN: zlib.compress(json.dumps([*map(privacy.seal, origin)]).encode()),
    }
    while True:
        target = elsewhere() if elsewhere else target
        ours, theirs = identity(inputs or copy_of, target), made_from(target)
        is_another = bool(theirs) and not is_rerun(theirs, ours)
        if is_another and elsewhere and target != elsewhere():
            continue
        contents: folders.Contents = {target.derived: derived, target.reports: reports}
        with suppress(folders.Overtaken), _kept_aside(target, theirs, tables) if is_another else nullcontext() as moved:
            marked = ours if ours or moved else theirs  # the same tables, stored again, are still that input's
            # Under the default names, reports are often kept without their tables. Elsewhere they depend on no path.
            by_folder = dict.fromkeys(contents if elsewhere else [target.derived], marked)
            folders.replace(contents, keep=[CACHE, ORIGIN, RECEIPT], inputs=by_folder, displacing=theirs)
            return


@contextmanager
def _kept_aside(target: Target, inputs: list[str], tables: dict[str, Content]) -> Iterator[bool]:
    """Copy the target's result to a folder of its own before it is replaced. False if it has these very tables."""

    def read_files(folder: str) -> dict[str, Content]:
        names = (name for name in read_marker(folder).files if not name.startswith(".cache/"))
        return {name: content for name in names if (content := read_content(f"{folder}/{name}")) is not None}

    out = files.join(target.derived, "..")
    place = f"{out}/{EARLIER}/{digest(''.join(inputs).encode())[:8]}"
    try:
        derived, reports = (folders.read_whole(folder, read_files) for folder in (target.derived, target.reports))
    except OSError as error:
        raise InputError(f"cannot keep the earlier result in {out}: {files.cause(error)}") from None
    if made_from(target) != inputs:
        raise folders.Overtaken
    if not derived or derived == tables:
        yield False
        return
    is_new = not files.is_remote(place) and not os.path.exists(place)
    try:
        folders.replace({f"{place}/derived": derived, f"{place}/reports": reports})
        yield True
    except InputError:
        if is_new and made_from(target) == inputs:  # nothing was replaced, so nothing is left behind
            shutil.rmtree(place, ignore_errors=True)
            with suppress(OSError):
                os.rmdir(f"{out}/{EARLIER}")
        raise
    folders.tell("%s held the result of another input, which is kept in %s", out, place)


def stored(path: PathLike) -> "tuple[Tables, dict[str, Content]]":
    """A result and its Parquet files, from one moment. A changed file is decoded at once, to name any damage."""
    from fullcount.output import parquet

    derived, shown = Target.around(path).derived, os.fspath(path)
    contents = folders.read_whole(derived, lambda folder: parquet.read_files(folder, shown))
    is_whole = set(read_marker(derived).digests).issuperset(map(digest, contents.values()))
    return parquet.decode(contents, shown, lazily=is_whole), contents


def read_cache(target: Target) -> bytes:
    return read_local(target, CACHE)
