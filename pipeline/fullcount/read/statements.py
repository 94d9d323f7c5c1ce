"""The study file's re-judgements and exclusions, as evidence like any other."""

from fullcount.formats.evidence import Evidence, Outcome
from fullcount.read.discover import Job
from fullcount.read.one_file import Part, pack, sha256
from fullcount.storage import files
from fullcount.study import Exclusion, ReadOptions, Rejudgement, StudyFile


def statements(path: str, settings: StudyFile, hashed: bool) -> tuple[Job, Part]:
    label = path.rpartition("/")[2]
    outcomes = [*map(_outcome, settings.rejudgements), *map(_outcome, settings.exclusions)]
    part = pack("study", label, Evidence(outcomes=outcomes))
    size = status.size if (status := files.status(path)) else 0
    part.opened = [(label, size, sha256(path, size) if hashed else None)]
    return Job(path, label, ReadOptions()), part


def _outcome(item: Rejudgement | Exclusion) -> Outcome:
    attempt = None if item.attempt is None else str(item.attempt)
    outcome = Outcome(arm=item.arm, instance=str(item.instance), attempt=attempt, reason=item.reason)
    if isinstance(item, Rejudgement):
        outcome.kind, outcome.resolved, outcome.score = "rejudge", item.resolved, item.score
    else:
        outcome.kind = "exclude_instance" if item.arm is None and attempt is None else "exclude_run"
    return outcome
