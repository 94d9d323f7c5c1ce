"""Choose the entries that read a folder's logs: by a table's ids, by their paths, or else all as they are."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from fullcount.tools.init.draft import Entry
from fullcount.tools.init.names.layout import literal
from fullcount.tools.init.names.logs import doubts_about_all, logs_named_in, placing
from fullcount.tools.init.names.naming import Known
from fullcount.tools.init.plan import ABOVE_LOGS, Plan
from fullcount.tools.init.records.describe import describe, outcomes_only
from fullcount.tools.init.records.families import Family, listings
from fullcount.tools.init.trial import Trial


def add_logs(plan: Plan, families: list[Family]) -> None:
    found = plan.found
    everything = Entry("transcripts", ".", skip=list(map(literal, found.fixtures)))
    whole = cache(partial(plan.trial, [everything]))  # it fails where only their folders tell the logs' runs apart

    def holds(runs: int, trial: Trial, is_all: bool = False) -> bool:
        """A folder that has lost its log is one more run. With 0 `runs`, as many as the logs give by themselves."""
        least = runs or (len(other.runs) if (other := whole()) else 1)
        if len(trial.runs) < least or (is_all and len(trial.runs) > least):
            return False
        if not found.logs_name_runs and all(log.job.path in trial.paths for log in found.logs):
            return True
        return (other := whole()) is None or trial.spent >= other.spent

    tables = (*families, *listings(found.documents))
    by_id = [(family, pattern) for family in tables if (pattern := logs_named_in(family, found.logs))]
    if any(_add_by_id(plan, *pair, partial(holds, is_all=True)) for pair in by_id):
        return
    others = [label for f in families if f.is_one_run_a_file and f.has_tokens for label in f.labels]
    by_path = placing(found.logs, _named_in_records(plan, families), found.documents, others)
    if by_path and plan.keep(list(map(plan.ready, by_path.entries)), partial(holds, by_path.runs)):
        return
    # Logs that no row points to may now be left as runs of their own.
    if not any(_add_by_id(plan, *pair, holds) for pair in by_id) and whole():
        plan.entries, plan.kept = [replace(everything, comments=doubts_about_all(found.logs))], whole()


def _add_by_id(plan: Plan, family: Family, pattern: str, holds: Callable[[int, Trial], bool]) -> bool:
    entry, naming = describe(family, Known())
    entry.keys["transcripts"] = pattern
    plan.ready(entry, family)
    if not (naming.instance and plan.keep([outcomes_only(entry, family)], partial(holds, len(naming.groups())))):
        return False
    if family.has_tokens and (logs := plan.kept):
        are_lost = len(logs.with_usage) < logs.counted.height
        is_read = are_lost and plan.keep([entry], partial(_agrees, logs))
        if not is_read and not logs.accounts_for(family.sizes):
            entry.doubt(ABOVE_LOGS)
            plan.keep([entry], partial(_adds_to, logs))
    plan.read.append(family)
    return True


def _adds_to(logs: Trial, both: Trial) -> bool:
    return any(own.tokens > logs.sizes[run].tokens for run, own in both.sizes.items() if run in logs.sizes)


def _agrees(logs: Trial, records: Trial) -> bool:
    """Whether records give each logged run the tokens that its log does, and so can stand in for lost logs."""
    logged, both = (dict(trial.counted["run_id", "tokens_known"].rows()) for trial in (logs, records))
    is_same = logged.keys() == both.keys() and all(both[run] == tokens for run, tokens in logged.items() if tokens)
    before, after = (trial.tables["problems"].filter(kind="disagreement").height for trial in (logs, records))
    return is_same and after <= before


def _named_in_records(plan: Plan, families: list[Family]) -> Known:
    known = Known()
    names = {"arm": known.arms, "instance": known.instances, "attempt": known.attempts}
    for runs in plan.found.reports.values():
        known.add((None, instance) for _, instance in runs)
    for family in families:
        for factor in family.factors:
            if factor.hint in names and not (factor.hint == "attempt" and len(factor.distinct) == len(family.rows)):
                names[factor.hint].update(factor.folded)
        if not family.is_one_run_a_file and not family.are_calls:
            naming = describe(family, Known())[1]
            known.add(run[: 3 if len(naming.attempt) == 1 else 2] for run in naming.runs())
    return known
