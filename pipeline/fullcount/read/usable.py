"""Which studies have something to count, and what to tell the user about those that do not."""

from collections import Counter, defaultdict

from fullcount.common.errors import InputError
from fullcount.read.discover import Study
from fullcount.read.schedule import Read

MOST_CAUSES, MOST_STUDIES = 4, 20


def usable(studies: list[Study], reads: list[Read]) -> list[Study]:
    """Give an error to each study with nothing to count. Stray files beside real studies are no study."""
    by_study = defaultdict(list)
    for read in reads:
        by_study[read.study.name].append(read)
    kept = []
    for study in studies:
        own = by_study[study.name]
        if not study.error and not any(read.part.usable for read in own):
            study.error = _nothing_usable(study, own)
            if study.loose and len(studies) > 1 and not any(map(_seems_a_log, own)):
                continue
        kept.append(study)
    require_one(kept)
    return kept


def require_one(studies: list[Study]) -> None:
    if all(study.error for study in studies):
        shown = studies[:MOST_STUDIES]
        errors = [str(study.error) if len(studies) == 1 else f"{study.name}: {study.error}" for study in shown]
        raise InputError("\n".join(errors))


def _seems_a_log(read: Read) -> bool:
    _, job, part = read
    return job.named or "gaps" in part.rows or ".jsonl" in job.label or ("/" in job.label and part.format is not None)


def _nothing_usable(study: Study, reads: list[Read]) -> str:
    counts: Counter[str] = Counter()
    first_place: dict[str, str] = {}
    for _, job, part in reads:
        if job.path != study.study_file:
            problems = zip(part.column("problems", "line"), part.column("problems", "detail"), strict=True)
            line, cause = next(problems, (None, "it holds no usage or outcome"))
            counts[cause] += 1
            first_place.setdefault(cause, f"{job.label}:{line}" if line else job.label)
    listed = [
        f"{first_place[cause]}: {cause}" + (f" (and {count - 1:,} more)" if count > 1 else "")
        for cause, count in counts.most_common(MOST_CAUSES)
    ]
    return f"nothing usable in {study.name}: " + ("; ".join(listed) or "it holds no files")
