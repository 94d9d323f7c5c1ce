"""Getting started: the example study, and a study file for a folder of one's own."""

import os
import re
import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fullcount.analysis import compute
from fullcount.common.errors import InputError
from fullcount.read.cache import Cache
from fullcount.read.discover import STUDY_FILE, discover
from fullcount.read.schedule import Reading
from fullcount.storage import files
from fullcount.storage.files import PathLike
from fullcount.study.options import Options
from fullcount.summary.cells import listing
from fullcount.tools.init.draft import CLOSING, NO_OUTCOMES, Entry, draft, shared_scorer, vouch
from fullcount.tools.init.logs import arm_folders
from fullcount.tools.init.plan import Plan
from fullcount.tools.init.survey import survey

if TYPE_CHECKING:
    from fullcount.analysis.tables import Tables

EXAMPLE = "swe-replay"
MOST_ARMS = 100  # more names than these are ids
MOST_PATHS = 1000  # are enough to show a layout
UNVERIFIED = re.compile("the counts are from (.+), which is not verified")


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
    graded: int  # runs
    questions: list[str]  # they stand in the file as comments


def init(path: PathLike, *, out: PathLike | None = None, force: bool = False) -> Started:
    """Write a commented study file for a folder, as `path/study.toml` or `out`, once it is seen to give the runs."""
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
    cache = Cache()

    def count(entries: list[Entry]) -> "Tables":
        trial.write_text(draft(entries, prefix), encoding="utf-8")
        cache.parts |= cache.used
        try:
            with files.snapshot():
                return compute(folder.name, discover([trial]), Options(), Reading(cache=cache))
        except InputError as error:
            raise InputError(str(error).replace(trial.name, target.name)) from None

    try:
        plan = Plan(files.absolute(folder), found, count)
        if (result := plan.result) is None:
            nothing = f"none of its {len(found.labels):,} files is a log, or has records with usage or grades"
            raise InputError(f"{folder}: no study file was written: {plan.failure or ' '.join(plan.notes) or nothing}")
        graded = sum(run.is_graded for run in plan.runs)
        unverified = sorted(
            {fit[1] for reason in result.distinct("ledger", "reason") if (fit := UNVERIFIED.search(reason))}
        )
        closing = (
            shared_scorer(result.problems["detail"].unique().sort())
            + vouch(unverified)
            + ("" if graded else NO_OUTCOMES + "\n")
            + CLOSING
        )
        trial.write_text(draft(plan.entries, prefix, plan.notes, closing), encoding="utf-8")
        trial.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {target}: {files.cause(error)}; give --out") from None
    finally:
        if trial.exists():
            trial.unlink()
    inputs = result.inputs.filter(result.inputs["format"] != "study")
    return Started(
        path=target,
        formats=dict(Counter(inputs["format"]).most_common()),
        arms=dict(result.arms["arm", "n_raw"].iter_rows()),
        instances=result.runs["instance"].unique().sort().to_list(),
        unread=max(len(found.labels) - inputs.height, 0),
        graded=graded,
        questions=[*dict.fromkeys(comment for entry in plan.entries for comment in entry.comments), *plan.notes],
    )


def advice(result: "Tables") -> str | None:
    """What a study file would add to a result that was made without one."""
    if result.studies.height > 1 or result.arms["arm"].to_list() != ["default"]:
        return None
    sessions = result.agents.filter(result.agents["parent_id"].is_null())
    paths = sessions["file"].drop_nulls().unique(maintain_order=True).head(MOST_PATHS).to_list()
    if 0 < len(arms := arm_folders(paths)) <= MOST_ARMS:
        return f"These paths look like arms ({listing(arms)}), but with no study file all runs are in one."
    if (result.problems["kind"] == "unplaced").any():
        return "Some files hold counts that were not read, and a study file can describe them."
    return None
