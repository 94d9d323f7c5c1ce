"""SWE-bench's run reports and per-instance reports. A bad patch is a loss; only a failure of the grading excludes."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from fullcount.common.errors import InputError
from fullcount.formats.evidence import Evidence, Outcome
from fullcount.formats.kit.documents import OBJECT
from fullcount.formats.kit.fields import mapping, text
from fullcount.formats.kit.runs import arm_of
from fullcount.formats.source import Source

Kind = Literal["grade", "default", "exclude_run"]
RUN_REPORT = re.compile(rb'\A\s*\{[^{]*"(?:(?:resolved|submitted|completed)_ids"\s*:\s*\[|submitted_instances"\s*:)')
INSTANCE_REPORT = re.compile(rb'\A\s*\{\s*"[^"]+"\s*:\s*\{[^{]*"patch_(?:is_None|exists|successfully_applied)"\s*:')
# An instance's report without its id around it. The id is then its folder's name, or the file's.
FLAT_REPORT = re.compile(rb'\A\s*\{(?=[^{]*"resolved"\s*:)[^{]*"patch_(?:is_None|exists)"\s*:')
LEADERBOARD = re.compile(rb'\A\s*\{\s*"no_generation"\s*:\s*\[')
UNNAMED = re.compile(r"(?:(?:output|eval|final|swebench)[._])?(?:report|results?)\.json")
INSTANCE_PATH = re.compile(r"/run_evaluation/([^/]+)/([^/]+)/[^/]+/[^/]+$")
DIGITS = re.compile(r"\d+")
REASON = re.compile(r"\w{1,40}")
# Of the lists that name an instance, the first gives the reason.
LOSSES = {"error": "the patch could not be evaluated", "empty_patch": "empty patch", "unresolved": None}


def recognises(source: Source) -> bool:
    is_flat = FLAT_REPORT.match(source.head) and source.name.endswith(".json")
    return bool(is_flat or any(sign.match(source.head) for sign in (RUN_REPORT, INSTANCE_REPORT, LEADERBOARD)))


def read(source: Source, evidence: Evidence) -> None:
    report = source.document(OBJECT)
    if INSTANCE_REPORT.match(source.head):
        _read_instances(source, report, evidence)
    elif FLAT_REPORT.match(source.head):
        named = source.parent.name if UNNAMED.fullmatch(source.name) else source.name.removesuffix(".json")
        _read_instances(source, {text(report.get("instance_id")) or named.removesuffix(".report"): report}, evidence)
    elif LEADERBOARD.match(source.head):
        _read_leaderboard(source, report, evidence)
    else:
        _read_run(source, report, evidence)


class Grader:
    """Writes the outcomes of one model's predictions under one run id. `home` is where the harness was run."""

    def __init__(self, source: Source, evidence: Evidence, home: Source, model: str, run_id: str | None) -> None:
        self.evidence = evidence
        self.marked = set(source.options.table.infrastructure) if source.options.table else set()
        if model.startswith("OpenHands") and home.find("output.jsonl"):  # it gives every arm's predictions this name
            model, run_id = arm_of(home), None
        self.arm, self.attempt = (model, None) if run_id is None else _arm_and_attempt(home, model, run_id)

    def add(
        self, instances: Iterable[str], resolved: bool | None = None, reason: str | None = None, kind: Kind = "grade"
    ) -> None:
        arm, attempt = self.arm, self.attempt
        self.evidence.outcomes += [
            Outcome(kind=kind, arm=arm, attempt=attempt, instance=instance, resolved=resolved, reason=reason)
            for instance in sorted(instances)
        ]

    def add_losses(self, instances: set[str], reason: str | None, failures: Mapping[str, object]) -> None:
        """`failures` has the cause for each instance whose grading failed. Those runs are excluded, and not lost."""
        causes: dict[str, object] = dict.fromkeys(instances & self.marked, "marked_in_the_study_file")
        causes |= {instance: failures[instance] for instance in instances.intersection(failures)}
        self.add(instances - causes.keys(), False, reason)
        for instance, cause in sorted(causes.items()):
            detail = f" ({cause.replace('_', ' ')})" if isinstance(cause, str) and REASON.fullmatch(cause) else ""
            failure = f"the grading infrastructure failed{detail}"
            self.add([instance], reason=failure)
            self.add([instance], reason=failure, kind="exclude_run")


def _read_run(source: Source, report: dict[str, Any], evidence: Evidence) -> None:
    names = (
        "resolved",
        *reversed(LOSSES),
        "submitted",
        "completed",
        "incomplete",
        "infra_failure",
        "pending",
        "failed",
    )
    ids = {name: _ids(report, name, evidence) for name in names}
    if not isinstance(report.get("resolved_ids"), list):
        raise InputError(f"{source.label}: this SWE-bench report has no list of resolved_ids, so it names no verdicts")
    if both := sorted(ids["resolved"] & set().union(*(ids[name] for name in LOSSES))):
        raise InputError(f"{source.label}: {both[0]} is listed both as resolved and as not resolved")
    if "unresolved_ids" not in report:
        ids["unresolved"] = ids["completed"] - ids["resolved"]

    grader = Grader(source, evidence, source.parent, *_names(source))
    causes = mapping(report.get("failure_reasons"))
    failures = {instance: causes.get(instance) for instance in ids["infra_failure"]}
    grader.marked -= ids["empty_patch"]  # no grading could have passed it
    grader.add(ids["resolved"], resolved=True)
    graded = set(ids["resolved"])
    for name, reason in LOSSES.items():
        grader.add_losses(ids[name] - graded, reason, failures)
        graded |= ids[name]
    ungraded = (ids["pending"] | ids["failed"]) - graded
    grader.add(ungraded, reason="the evaluation did not finish")
    grader.add(ids["completed"] - graded - ungraded, reason="its report has no verdict")
    named = graded | ungraded | ids["completed"]
    grader.add(ids["incomplete"] - named - ids["submitted"], False, "no prediction was submitted", kind="default")
    if outside := ids["submitted"] - named:
        evidence.problem("skipped", f"{len(outside)} submitted instances were not evaluated, such as {min(outside)}")


def _read_leaderboard(source: Source, report: dict[str, Any], evidence: Evidence) -> None:
    """A leaderboard entry lists the resolved instances, and only some of the others."""
    ids = {name: _ids({f"{name}_ids": listed}, name, evidence) for name, listed in report.items()}
    if not isinstance(report.get("resolved"), list):
        raise InputError(f"{source.label}: this SWE-bench result has no list of resolved instances")
    grader = Grader(source, evidence, source.parent, arm_of(source.parent), None)
    grader.add(ids["resolved"], resolved=True)
    grader.add(ids.get("generated", set()) - ids["resolved"], resolved=False)
    tried = {file.name.partition(".")[0] for file in (source / "../../trajs").children()}
    grader.add(tried.union(*ids.values()) - ids["resolved"] - {""}, resolved=False, kind="default")


def _ids(report: dict[str, Any], name: str, evidence: Evidence) -> set[str]:
    listed = report.get(f"{name}_ids")
    ids = {item for item in listed if type(item) is str} - {""} if isinstance(listed, list) else set()
    stated = report.get(f"{name}_instances")
    if type(stated) is int and stated != len(ids):
        evidence.problem("disagreement", f"{name}_instances is {stated}, but {name}_ids lists {len(ids)}")
    return ids


def _names(source: Source) -> tuple[str, str | None]:
    """Model and run id from `<model>.<run_id>.json`. Either may hold dots."""
    if UNNAMED.fullmatch(source.name):  # it lies among one arm's files
        return arm_of(source.parent), None
    stem = source.name.removesuffix(".json")
    splits = [(stem[: dot.start()], stem[dot.end() :]) for dot in re.finditer(r"\.", stem)]
    for model, run_id in splits:
        if (source.parent / f"logs/run_evaluation/{run_id}/{model}").status():
            return model, run_id
    # A dot between digits is more likely a version's.
    likely = [split for split in splits if not (split[0][-1:].isdigit() and split[1][:1].isdigit())]
    return (likely or splits)[-1] if splits else (stem, None)


def _arm_and_attempt(home: Source, model: str, run_id: str) -> tuple[str, str | None]:
    """Run ids that differ only in their numbers are attempts. Any other difference is another design."""
    run_ids = _run_ids(home, model) | {run_id}
    design = DIGITS.sub("", run_id)
    alike = [other for other in run_ids if DIGITS.sub("", other) == design]
    if len(alike) == 1:
        arm = model if len(run_ids) == 1 else f"{model}.{run_id}"
        return arm, None if home.options.section else run_id  # a study's logs may number it themselves
    arm = model if len(alike) == len(run_ids) else f"{model}.{design.strip('-_.')}"
    numbers = {other: DIGITS.findall(other)[-1] for other in alike if DIGITS.search(other)}
    is_numbered = len(set(numbers.values())) == len(alike) and all(len(number) < 4 for number in numbers.values())
    return arm, numbers[run_id] if is_numbered else run_id


def _run_ids(home: Source, model: str) -> set[str]:
    logged = {run.name for run in (home / "logs/run_evaluation").children() if (run / model).status()}
    reports = (file for file in home.children() if file.name.startswith(f"{model}.") and file.name.endswith(".json"))
    named = (_names(file) for file in reports if RUN_REPORT.match(file.head))
    return logged | {run_id for other, run_id in named if other == model and run_id}


def _read_instances(source: Source, report: dict[str, Any], evidence: Evidence) -> None:
    found = INSTANCE_PATH.search(source.path)
    has_own_folder = source.parent.name in report or UNNAMED.fullmatch(source.name)
    folder = source.parent.parent if has_own_folder else source.parent
    run_id, model = found.groups() if found else (None, arm_of(folder))
    grader = Grader(source, evidence, source / "../../../../../..", model, run_id)
    verdicts = {instance: mapping(result).get("resolved") for instance, result in report.items()}
    resolved, lost = ({name for name, verdict in verdicts.items() if verdict is wanted} for wanted in (True, False))
    failed = (instance for instance in lost if report[instance].get("infra_failure") is True)
    grader.add(resolved, resolved=True)
    grader.add_losses(lost, None, {instance: report[instance].get("infra_failure_reason") for instance in failed})
    for instance in sorted(report.keys() - resolved - lost):
        evidence.problem("invalid_value", "`resolved` is neither true nor false")
        grader.add([instance], reason="its report has no verdict")
