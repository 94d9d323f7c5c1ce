"""Reports from the stored tables alone."""

import contextlib
from collections.abc import Iterable

from fullcount import output
from fullcount.common.errors import InputError, suggestion
from fullcount.output import Target, folders
from fullcount.report import bundle, manifest, render
from fullcount.storage import files
from fullcount.storage.files import PathLike


def write_report(
    path: PathLike, *, out: PathLike | None = None, studies: str | Iterable[str] = (), every_study: bool = False
) -> list[str]:
    """Rebuild the reports of the result at `path`, and return the pages to open.

    They go beside the tables, or with a copy of the tables under `out`. A large batch has an index, and full reports
    for `studies` (with any that it has already) or for `every_study`.
    """
    source = Target.around(path)
    result, tables = output.stored(path)
    target = source if out is None else Target.of(result.name, out)
    asked = [studies] if isinstance(studies, str) else list(studies)
    errors = dict(result.studies["study", "error"].iter_rows())
    for name in asked:
        if name not in errors:
            raise InputError(f"there is no study {name}; {suggestion(name, errors)}")
        if errors[name]:
            raise InputError(f"{name} has no report, since it could not be read: {errors[name]}")

    reports = render(result, tables, errors if every_study else {*asked, *_reported(target)})
    if files.real(target.derived) == files.real(source.derived):
        folders.replace({target.reports: reports}, made_from={source.derived: tables})
    else:
        origin = output.read_origin(source)
        output.write(result, target, origin, render=lambda *_: reports, tables=tables, copy_of=[source.derived])
    folder_of = bundle.folders(result)
    return [f"{target.reports}/{folder}report.html" for folder in [folder_of[name] for name in asked] or [""]]


def _reported(target: Target) -> list[str]:
    with contextlib.suppress(InputError, OSError):  # with no readable manifest, there is nothing to keep
        return manifest.decode(files.read(f"{target.reports}/{manifest.NAME}") or b"").reported
    return []
