"""Find the studies under some paths, and the files of each with the run that its path names."""

import os
from collections import Counter
from collections.abc import Sequence

from fullcount.common.errors import InputError
from fullcount.formats.source import Source
from fullcount.read.discover.declared import declared_study
from fullcount.read.discover.jobs import STUDY_FILE, Job, Place, Study
from fullcount.read.discover.walk import ask_formats, files_below, jobs_below, stem
from fullcount.storage import files
from fullcount.storage.privacy import hide_path
from fullcount.study import ReadOptions

__all__ = ["STUDY_FILE", "Job", "Place", "Study", "discover", "files_below", "jobs_below"]


def discover(paths: Sequence[files.PathLike]) -> list[Study]:
    """Each study file or arena folder is a study, and all other files together are one more."""
    if not paths:
        raise InputError("give at least one path")
    as_given = {files.absolute(path): os.fspath(path) for path in paths}
    absolute, is_alone = list(as_given), len(as_given) == 1
    loose = Study(stem(absolute[0]) if is_alone else "logs", absolute[0], loose=True)
    studies: dict[str, Study] = {}

    def is_study(folder: Source, names: set[str]) -> bool:
        if STUDY_FILE in names:
            study = declared_study(f"{folder.path}/{STUDY_FILE}")
        elif ask_formats("is_study", folder, names):
            study = Study(stem(folder.path), folder.path, jobs=jobs_below(Job(folder.path, "", ReadOptions())))
        else:
            return False
        studies.setdefault(study.study_file or study.root, study)
        return True

    for (path, given), name in zip(as_given.items(), _distinct_names(absolute), strict=True):
        if _status(path, given).is_folder:
            loose.jobs += jobs_below(Job(path, "" if is_alone else name, ReadOptions()), is_study)
        elif path.endswith(".toml"):
            studies.setdefault(path, declared_study(path))
        else:
            loose.root = files.join(path, "..") if is_alone else loose.root
            loose.jobs.append(Job(path, name, ReadOptions(), named=True, fit="outright"))

    result = list(studies.values())
    in_a_study = {job.path for study in result for job in study.jobs} | set(studies)
    loose.jobs = list({job.path: job for job in loose.jobs if job.path not in in_a_study}.values())
    if loose.jobs and not is_alone:  # one of the paths may hold them all
        holder = next((path for path in absolute if files.holds(path, loose.jobs[0].path)), None)
        if holder and all(files.holds(holder, job.path) for job in loose.jobs):
            loose.name = stem(holder)
    if loose.jobs or not result:
        result.append(loose)
    _name_apart(result)
    return result


def _status(path: str, given: str) -> files.Status:
    try:
        found = files.status(path)
    except OSError as error:
        raise InputError(f"{given}: {files.cause(error)}") from None
    if found is None:
        raise InputError(f"{given}: no such file or folder")
    return found


def _distinct_names(paths: list[str]) -> list[str]:
    """The shortest tails of the paths that tell them apart."""
    parts = [hide_path(path).rpartition("://")[2].strip("/").split("/") for path in paths]
    depths = [1] * len(paths)
    while True:
        names = ["/".join(path[-depth:]) for path, depth in zip(parts, depths, strict=True)]
        counts = Counter(names)
        clashes = [i for i, name in enumerate(names) if counts[name] > 1 and depths[i] < len(parts[i])]
        if not clashes:
            return names
        for index in clashes:
            depths[index] += 1


def _name_apart(studies: list[Study]) -> None:
    names = _distinct_names([files.join(study.root, f"../{study.name}") for study in studies])
    counts = Counter(names)
    seen: Counter[str] = Counter()
    for study, name in zip(studies, names, strict=True):
        seen[name] += 1
        study.name = f"{study.name}-{seen[name]}" if counts[name] > 1 else name
