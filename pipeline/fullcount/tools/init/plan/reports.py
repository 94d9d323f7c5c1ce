"""Choose the entries that read a grader's own reports, such as SWE-bench's."""

import posixpath
from collections import defaultdict
from dataclasses import replace

from fullcount.tools.init.draft import Entry
from fullcount.tools.init.names.layout import covering
from fullcount.tools.init.plan import Plan


def add_reports(plan: Plan) -> None:
    if not plan.found.reports or any(entry.path == "." for entry in plan.entries):
        return
    alike = defaultdict(list)
    for label in plan.found.reports:
        alike[label.count("/"), posixpath.basename(label)].append(label)
    entries = [
        plan.ready(
            plan.in_run_folders(labels)
            or Entry("outcomes", "/".join(covering([label.split("/") for label in labels])), wanted=labels)
        )
        for labels in alike.values()
    ]
    arms = {run.arm for run in plan.runs}
    by_folder = [_with_arm(entry, arms) for entry in entries]
    for chosen in (entries, by_folder):
        if plan.keep(plan.entries + chosen, lambda trial: not arms or {run.arm for run in trial.runs} <= arms):
            return
    for named, own in zip(by_folder, entries, strict=True):  # a report may be of an arm that has nothing else
        if not plan.join(named) and (plan.found.logs or not plan.keep([*plan.entries, own])):
            plan.leave(own.wanted, plan.failure or "its arm is none of the logs'")


def _with_arm(entry: Entry, arms: set[str]) -> Entry:
    """A report names its arm after a model. Its path may have the name that the logs use."""
    named = [arm for arm in arms if len(arms) == 1 or all(arm in label for label in entry.wanted)]
    return replace(entry, keys=entry.keys | {"arm": max(named, key=len)}) if named else entry
