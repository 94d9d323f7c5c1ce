"""SWE-bench's run reports and per-instance reports. A bad patch is a loss; only a failure of the grading excludes."""

import re
from typing import Any

import msgspec

from fullcount.errors import InputError
from fullcount.evidence import Evidence, Outcome
from fullcount.source import Source

RUN_REPORT = re.compile(rb'\A\s*\{[^{]*"(?:(?:resolved|submitted|completed)_ids"\s*:\s*\[|submitted_instances"\s*:)')
INSTANCE_REPORT = re.compile(rb'\A\s*\{\s*"[^"]+"\s*:\s*\{[^{]*"patch_(?:is_None|exists|successfully_applied)"\s*:')
INSTANCE_PATH = re.compile(r"/run_evaluation/([^/]+)/([^/]+)/[^/]+/[^/]+$")
REASON = re.compile(r"\w{1,40}")
DECODER = msgspec.json.Decoder(dict[str, Any])
LOSSES = {"unresolved": None, "empty_patch": "empty patch", "error": "the patch could not be evaluated"}


def recognises(source: Source) -> bool:
    return bool(RUN_REPORT.match(source.head) or INSTANCE_REPORT.match(source.head))


def read(source: Source, evidence: Evidence) -> None:
    report = source.document(DECODER)
    if INSTANCE_REPORT.match(source.head):
        _read_instances(source, report, evidence)
    else:
        _read_run(source, report, evidence)


class Grader:
    """Writes the outcomes of one model's predictions under one run id."""

    def __init__(self, source: Source, evidence: Evidence, model: str | None, run_id: str | None) -> None:
        self.evidence = evidence
        self.marked = set(source.options.table.infrastructure) if source.options.table else set()
        self.arm = model
        self.run_id = run_id

    def add(self, instance: str, **fields: Any) -> None:
        self.evidence.outcomes.append(Outcome(arm=self.arm, attempt=self.run_id, instance=instance, **fields))

    def exclude(self, instance: str, cause: object) -> None:
        detail = f" ({cause.replace('_', ' ')})" if isinstance(cause, str) and REASON.fullmatch(cause) else ""
        reason = f"the grading infrastructure failed{detail}"
        self.add(instance, reason=reason)
        self.add(instance, kind="exclude_run", reason=reason)


def _read_run(source: Source, report: dict[str, Any], evidence: Evidence) -> None:
    names = ("resolved", *LOSSES, "submitted", "incomplete", "infra_failure", "pending", "failed")
    ids = {name: _ids(report, name, evidence) for name in names}
    if not isinstance(report.get("resolved_ids"), list):
        raise InputError(f"{source.label}: this SWE-bench report has no list of resolved_ids, so it names no verdicts")
    if both := sorted(ids["resolved"] & set().union(*(ids[name] for name in LOSSES))):
        raise InputError(f"{source.label}: {both[0]} is listed both as resolved and as not resolved")

    grader = Grader(source, evidence, *_names(source))
    reasons = report.get("failure_reasons")
    reasons = reasons if isinstance(reasons, dict) else {}
    for instance in sorted(ids["resolved"]):
        grader.add(instance, resolved=True)
    losses = {instance: reason for name, reason in LOSSES.items() for instance in ids[name]}
    for instance, reason in sorted(losses.items()):
        if instance in ids["infra_failure"]:
            grader.exclude(instance, reasons.get(instance))
        elif instance in grader.marked and instance not in ids["empty_patch"]:
            grader.exclude(instance, "marked_in_the_study_file")
        else:
            grader.add(instance, resolved=False, reason=reason)
    graded = ids["resolved"] | losses.keys()
    ungraded = (ids["pending"] | ids["failed"]) - graded
    for instance in sorted(ungraded):
        grader.add(instance, reason="the evaluation did not finish")
    for instance in sorted(ids["incomplete"] - graded - ungraded - ids["submitted"]):
        grader.add(instance, kind="default", resolved=False, reason="no prediction was submitted")
    if outside := ids["submitted"] - graded - ungraded:
        evidence.problem("skipped", f"{len(outside)} submitted instances were not evaluated, such as {min(outside)}")


def _ids(report: dict[str, Any], name: str, evidence: Evidence) -> set[str]:
    listed = report.get(f"{name}_ids")
    ids = {item for item in listed if isinstance(item, str) and item} if isinstance(listed, list) else set()
    stated = report.get(f"{name}_instances")
    if type(stated) is int and stated != len(ids):
        evidence.problem("disagreement", f"{name}_instances is {stated}, but {name}_ids lists {len(ids)}")
    return ids


def _names(source: Source) -> tuple[str | None, str | None]:
    """Model and run id from `<model>.<run_id>.json`. Either may hold dots."""
    stem = source.name.removesuffix(".json")
    splits = [(stem[: dot.start()], stem[dot.end() :]) for dot in re.finditer(r"\.", stem)]
    for model, run_id in splits:
        if (source.parent / f"logs/run_evaluation/{run_id}/{model}").status():
            return model, run_id
    # A dot between digits is more likely a version's.
    likely = [split for split in splits if not (split[0][-1:].isdigit() and split[1][:1].isdigit())]
    return (likely or splits)[-1] if splits else (stem, None)


def _read_instances(source: Source, report: dict[str, Any], evidence: Evidence) -> None:
    found = INSTANCE_PATH.search(source.path)
    run_id, model = found.groups() if found else (None, source.parent.parent.name)
    grader = Grader(source, evidence, model, run_id)
    for instance, result in report.items():
        resolved = result.get("resolved") if isinstance(result, dict) else None
        if not isinstance(resolved, bool):
            evidence.problem("invalid_value", "`resolved` is neither true nor false")
            grader.add(instance, reason="its report has no verdict")
        elif not resolved and result.get("infra_failure") is True:
            grader.exclude(instance, result.get("infra_failure_reason"))
        elif not resolved and instance in grader.marked:
            grader.exclude(instance, "marked_in_the_study_file")
        else:
            grader.add(instance, resolved=resolved)
