"""Getting started: the example study, and a study file for a folder of one's own."""

import os
import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from fullcount.analysis import compute
from fullcount.common.errors import InputError
from fullcount.read.discover import STUDY_FILE, discover
from fullcount.read.schedule import Reading
from fullcount.storage import files
from fullcount.storage.files import PathLike
from fullcount.study.options import Options
from fullcount.tools.init.draft import draft
from fullcount.tools.init.survey import survey

EXAMPLE = "swe-replay"


def example(destination: PathLike = EXAMPLE) -> Path:
    """Copy the SWE replay study to a new folder."""
    source_root = Path(__file__).resolve().parents[3]
    packaged, in_checkout = source_root / "fullcount_example", source_root.parent / "data" / "raw" / EXAMPLE
    try:
        shutil.copytree(packaged if packaged.is_dir() else in_checkout, destination)
    except OSError as error:
        raise InputError(f"{os.fspath(destination)}: {files.cause(error)}") from None
    return Path(destination)


@dataclass(frozen=True)
class Started:
    path: Path
    formats: dict[str, int]  # files of each
    arms: dict[str, int]  # runs of each
    instances: list[str]
    unread: int


def init(path: PathLike, *, out: PathLike | None = None, force: bool = False) -> Started:
    """Write a commented study file for a folder, as `path/study.toml` or `out`, and check that it runs."""
    folder = Path(path)
    if not folder.is_dir():
        raise InputError(f"{folder}: not a folder")
    target = Path(out) if out else folder / STUDY_FILE
    target = target / STUDY_FILE if target.is_dir() else target
    if target.suffix != ".toml":
        raise InputError(f"{target}: the name of a study file ends in .toml")
    if target.exists() and not force:
        raise InputError(f"{target} exists; give --force to replace it, or --out for another file")
    found = survey(files.absolute(folder))
    prefix = Path(os.path.relpath(folder, target.parent)).as_posix()
    trial = target.with_name(f".{os.getpid()}-{target.name}")
    try:
        failure = None
        for guess_layout in (True, False):
            trial.write_text(draft(found, prefix, guess_layout), encoding="utf-8")
            try:
                with files.snapshot():
                    result = compute(folder.name, discover([trial]), Options(), Reading())
                break
            except InputError as error:
                failure = failure or str(error).replace(trial.name, target.name)
        else:
            raise InputError(f"no study file was written, since it would not run: {failure}")
        trial.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {target}: {files.cause(error)}; give --out") from None
    finally:
        if trial.exists():
            trial.unlink()
    return Started(
        path=target,
        formats=dict(Counter(item.format for item in found if item.format).most_common()),
        arms=dict(result.arms["arm", "n_raw"].iter_rows()),
        instances=result.runs["instance"].unique().sort().to_list(),
        unread=sum(item.format is None for item in found),
    )
