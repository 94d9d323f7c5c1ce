"""Survey a folder, plan the entries of its study file, and write it."""

import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from fullcount.common.collector import rare_collections
from fullcount.common.errors import InputError
from fullcount.read.discover import STUDY_FILE
from fullcount.storage import files
from fullcount.storage.files import PathLike
from fullcount.tools.init.draft import CLOSING, NO_OUTCOMES, draft, shared_scorer, vouch
from fullcount.tools.init.plan import Plan
from fullcount.tools.init.plan.logs import add_logs
from fullcount.tools.init.plan.records import add_family
from fullcount.tools.init.plan.reports import add_reports
from fullcount.tools.init.records.families import families
from fullcount.tools.init.survey import Survey, survey
from fullcount.tools.init.trial import Trial, Trials, is_graded

UNVERIFIED = re.compile("the counts are from (.+), which is not verified")


@dataclass(frozen=True)
class Started:
    path: Path
    formats: dict[str, int]  # files of each
    arms: dict[str, int]  # runs of each
    instances: list[str]
    unread: int
    graded: int  # runs
    questions: list[str]  # they stand in the file as comments


@rare_collections()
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
    found = survey(files.absolute(folder), files.absolute(target.parent))
    trials = Trials(found, target, Path(os.path.relpath(folder, target.parent)).as_posix())
    try:
        plan = _planned(found, trials)
        if (kept := plan.kept) is None:
            nothing = f"none of its {len(found.labels):,} files is a log, or has records with usage or grades"
            raise InputError(f"{folder}: no study file was written: {plan.failure or ' '.join(plan.notes) or nothing}")
        trials.file.write_text(draft(plan.entries, trials.prefix, plan.notes, _closing(kept)), encoding="utf-8")
        trials.file.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {target}: {files.cause(error)}; give --out") from None
    finally:
        if trials.file.exists():
            trials.file.unlink()
    runs, inputs = kept.counted, kept.tables["inputs"].filter(pl.col("format") != "study")
    return Started(
        path=target,
        formats=dict(Counter(inputs["format"]).most_common()),
        arms=dict(Counter(runs.filter(~pl.col("superseded"))["arm"])),
        instances=runs["instance"].unique().sort().to_list(),
        unread=max(len(found.labels) - inputs.height, 0),
        graded=runs.filter(is_graded).height,
        questions=[*dict.fromkeys(comment for entry in plan.entries for comment in entry.comments), *plan.notes],
    )


def _planned(found: Survey, trials: Trials) -> Plan:
    """Usage comes first, since it says which runs there are, and summaries last."""
    plan, every = Plan(found, trials), families(found.documents)
    of_runs = [family for family in every if not family.summary]
    if found.logs:
        add_logs(plan, of_runs)
    first = [] if found.logs else [family for family in of_runs if family.has_usage]
    for family in first:
        add_family(plan, family)
    add_reports(plan)
    for family in of_runs:
        if family not in (*first, *plan.read):
            add_family(plan, family)
    summaries = [family for family in every if family.summary]
    has_runs = summaries and plan.kept and plan.kept.with_usage
    for family in summaries:
        if has_runs or (plan.entries and not family.level.names_instance):
            plan.leave(family.labels, f"going by {family.summary}, its rows sum up several runs")
        else:
            add_family(plan, family)
    return plan


def _closing(kept: Trial) -> str:
    reasons = kept.tables["ledger"]["reason"].drop_nulls().unique()
    return (
        shared_scorer(kept.tables["problems"]["detail"].unique().sort())
        + vouch(sorted({fit[1] for fit in map(UNVERIFIED.search, reasons) if fit}))
        + ("" if kept.counted.filter(is_graded).height else NO_OUTCOMES + "\n")
        + CLOSING
    )
