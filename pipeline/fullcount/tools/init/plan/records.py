"""Choose what is read of a family of home-made files: new runs, what the runs so far lack, or nothing.

Each step gives the reason why the files are not read, or None if they are.
"""

import posixpath
import re
from dataclasses import replace

from fullcount.study import patterns
from fullcount.tools.init.draft import Entry
from fullcount.tools.init.names.layout import SUFFIX
from fullcount.tools.init.names.naming import Known, Naming
from fullcount.tools.init.plan import ABOVE_LOGS, Plan, some
from fullcount.tools.init.records.describe import describe, entry_for, outcomes_only
from fullcount.tools.init.records.families import Family

GRADING = re.compile("judg|grad|verdict")
SEED = re.compile(r"seed[-_]?\{attempt\}", re.IGNORECASE)
SAME_RUNS = "it tells of runs that are read from other files"
UNMATCHED = "its runs could not be matched with the others by name"


def add_family(plan: Plan, family: Family) -> None:
    beside = plan.in_run_folders(family.labels) if family.is_one_run_a_file else None
    plan.failure = None
    if reason := _add_beside(plan, family, beside) if beside else _add_by_name(plan, family):
        plan.leave(family.labels, plan.failure or reason)
    else:
        plan.read.append(family)


def _add_beside(plan: Plan, family: Family, place: Entry) -> str | None:
    """Files in the runs' own folders."""
    assert plan.kept
    entry, kept = plan.ready(entry_for(family, place.path, place.keys), family), plan.kept
    logs = [other for other in plan.entries if other.section == "transcripts"]
    lacks_usage = family.has_usage and len(kept.with_usage) <= kept.counted.height - len(family.labels) / 2
    if family.has_tokens and not lacks_usage:
        is_summary = kept.accounts_for(family.sizes)
        if not is_summary and GRADING.search(posixpath.basename(place.path)):
            entry.keys |= {"role": "judge", "columns": entry.keys["columns"] | {"wall_s": ""}}
            entry.doubt(f"The counts in {some(family.labels)} are read as the judge's. Are they?")
            return None if plan.join(entry) else UNMATCHED
        if is_summary and logs and not family.has_grades:
            for other in logs:
                other.skip = [*other.skip, patterns.TOKEN.sub(lambda token: token[2] or "*", place.path)]
            return None if plan.keep(plan.entries) else SAME_RUNS
    return _add_what_is_lacking(plan, entry, family, lacks_usage, grades=bool(logs))


def _add_by_name(plan: Plan, family: Family) -> str | None:
    before, kept, known = plan.runs, plan.kept, Known()
    sessions = {session for log in plan.found.logs if not log.runs for session in log.sessions}
    known.add((run.arm, None if run.instance in sessions else run.instance, str(run.attempt)) for run in before)
    entry, naming = describe(family, known)
    plan.ready(entry, family)
    if not naming.instance and len(known.instances) > 1:
        return "no task is named there, so it seems to be a summary"
    only_arm = before[0].arm if len(known.arms) == 1 else "default"
    is_grades = not (family.has_usage or family.side)
    if len(known.arms) == 1 and is_grades and [len(arm.distinct) for arm in naming.arm] == [1]:
        entry.keys["arm"], naming.arm = only_arm, []  # two names for the one arm
    _number_alike(entry, naming, known, by_seed=any(SEED.search(other.path) for other in plan.entries))
    only_task = entry.keys.get("instance", "")
    runs = {((arm or only_arm).casefold(), (task or only_task).casefold(), n) for arm, task, n in naming.runs()}
    if kept is None:
        return _add_runs(plan, [entry], len(runs))

    have = {(run.arm.casefold(), run.instance.casefold()): run[:3] for run in before}
    shared = [have[arm, task] for arm, task, _ in runs if (arm, task) in have]
    others = [other for other in plan.read if other.documents != family.documents]
    is_like = any((other.usage.columns, other.way) == (family.usage.columns, family.way) for other in others)
    if shared and not (is_like and family.has_usage and not family.is_copy_of(others)):
        spent = set(kept.with_usage if family.has_usage else ())
        is_spent = 2 * sum(run in spent for run in shared) >= len(shared) and 2 * len(before) >= len(runs)
        if (new := len(runs) - len(shared)) and is_spent:
            entry.comments.append(f"{new:,} of its runs have no log, so their usage is unknown.")
        more = new + max(len(shared) - len(before), 0)
        return _add_what_is_lacking(plan, entry, family, family.has_usage and not is_spent, more=more)
    has_logs = any(other.section == "transcripts" or "transcripts" in other.keys for other in plan.entries)
    if has_logs and not plan.read and family.has_tokens and len(runs) >= kept.counted.height:
        return _replace_logs(plan, entry, len(runs), kept.spent)
    if is_grades or family.is_copy_of(others) or (has_logs and known.instances.isdisjoint(run[1] for run in runs)):
        return "it may tell of the same runs under other names"
    earlier = plan.entries
    if shared or not (naming.arm or len(known.arms) == 1):
        entry = _apart(entry, family, is_batch=bool(naming.arm))
        earlier = [replace(e, keys=e.keys | {"attempt": 1}) if _attempt(e) == "1" else e for e in earlier]
    return _add_runs(plan, [*earlier, entry], kept.counted.height + len(runs))


def _add_runs(plan: Plan, entries: list[Entry], runs: int) -> str | None:
    return (
        None if plan.keep(entries, lambda trial: trial.counted.height == runs) else "its runs could not be told apart"
    )


def _replace_logs(plan: Plan, entry: Entry, runs: int, logged: int) -> str | None:
    if reason := _add_runs(plan, [entry], runs):
        return reason
    plan.leave([log.label for log in plan.found.logs], "their paths name no run, and records do")
    if plan.kept and plan.kept.spent < logged:
        entry.doubt(f"The logs hold {logged:,} tokens, which is more. Do these leave some out?")
    return None


def _add_what_is_lacking(
    plan: Plan, entry: Entry, family: Family, usage: bool, grades: bool = False, more: int = 0
) -> str | None:
    grades = family.has_grades and (grades or sum(run.is_graded for run in plan.runs) < 0.9 * len(plan.runs))
    if usage and family.has_grades and not grades:
        entry.section = "usage"
    if family.has_tokens and not usage and _may_be_more_spend(plan, entry, family, grades, more):
        return None
    if not (usage or grades):
        return SAME_RUNS
    return None if plan.join(entry if usage else outcomes_only(entry, family), more) else UNMATCHED


def _may_be_more_spend(plan: Plan, entry: Entry, family: Family, grades: bool, more: int) -> bool:
    """Counts that differ from those read may be a worker's or a judge's. True if they were added to the logs'."""
    assert plan.kept
    ours, alone = plan.kept.sizes, plan.trial([entry])
    pairs = [(own, ours[run]) for run, own in (alone.sizes if alone else {}).items() if run in ours]
    if not (unlike := [(theirs, own) for theirs, own in pairs if not theirs.is_like(own)]):
        return False
    if records := [other for other in plan.entries if other.section in ("runs", "usage")]:
        for other in records:
            other.doubt(f"{some(family.labels)} gives these runs other counts. Are those within these?")
        plan.keep(plan.entries)
        return False
    is_fuller = any(theirs.tokens > own.tokens for theirs, own in unlike)
    doubted = replace(entry, section="runs" if grades else "usage")
    if is_fuller:
        doubted.doubt(ABOVE_LOGS)
    return is_fuller and plan.join(doubted, more)


def _number_alike(entry: Entry, naming: Naming, known: Known, *, by_seed: bool) -> None:
    """One source may count attempts from 0, and another from 1. A lone attempt may be named by its seed."""
    if len(naming.attempt) != 1 or not known.attempts or not all(map(str.isdecimal, naming.attempt[0].distinct)):
        return
    field = naming.attempt[0].template[1:-1]
    own, others = (set(map(int, numbers)) for numbers in (naming.attempt[0].distinct, known.attempts))
    shift = min(others) - min(own)
    is_first = {min(own), min(others)} == {0, 1} or (by_seed and own in ({0}, {1}) and shift)
    if field not in ("", "nth") and is_first and {n + shift for n in own} == others:
        entry.keys["attempt"] = f"{{{field} {'+' if shift > 0 else '-'} {abs(shift)}}}"
        entry.keys["columns"].pop("attempt", None)
        entry.comments.append(
            f"{field} starts at {min(own)} here and at {min(others)} elsewhere. Are those the same run?"
        )


def _apart(entry: Entry, family: Family, is_batch: bool) -> Entry:
    """For runs that are new, yet named like earlier ones: more attempts, or with no arm, an arm of their own."""
    name = SUFFIX.sub("", posixpath.commonpath(family.labels)).replace("{", "").replace("}", "") or "more"
    if not is_batch:
        return replace(entry, keys=entry.keys | {"arm": name})
    comment = "These runs are named like others, and are read as more attempts. Are they of the same experiment?"
    return replace(
        entry, keys=entry.keys | {"attempt": f"{name}/{_attempt(entry)}"}, comments=[*entry.comments, comment]
    )


def _attempt(entry: Entry) -> str:
    """As a template."""
    column = entry.keys.get("columns", {}).get("attempt")
    own = "{attempt}" if "{attempt}" in entry.path + entry.keys.get("rows", "") else "1"
    return str(entry.keys.get("attempt") or (f"{{{column}}}" if column else own))
