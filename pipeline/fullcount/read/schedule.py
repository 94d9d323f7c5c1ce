"""Read each study's files, then the files that those point to, until nothing is left."""

import posixpath
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from fullcount.common.progress import Progress
from fullcount.formats.kit.clearing import may_be_log
from fullcount.formats.source import outside_label
from fullcount.read import leftovers
from fullcount.read.cache import Cache
from fullcount.read.discover import Job, Study, jobs_below
from fullcount.read.one_file import Part
from fullcount.read.statements import statements
from fullcount.read.stray_tables import without_stray_tables
from fullcount.read.workers import reading
from fullcount.storage import files
from fullcount.storage.privacy import hide_path


@dataclass
class Reading:
    """How to read. `while_busy` runs once workers are busy, to hide slow imports behind them."""

    hashed: bool = False
    workers: int | None = None
    cluster: str | None = None
    cache: Cache = field(default_factory=Cache)
    progress: Progress = field(default_factory=Progress)
    while_busy: Callable[[], object] = object


class Read(NamedTuple):
    study: Study
    job: Job
    part: Part


def read_studies(studies: list[Study], how: Reading) -> list[Read]:
    """Each file's evidence, in an order that depends only on the input."""
    done: list[Read] = []
    pending = [(study, job) for study in studies for job in study.jobs]
    known = {(study.name, job.path) for study, job in pending}
    while pending:
        parts = _read([job for _, job in pending], how)
        latest = [Read(study, job, part) for (study, job), part in zip(pending, parts, strict=True)]
        done += latest
        pending = []
        for study, job, part in latest:
            shares = tuple(part.shares)
            pending += [(study, msgspec.structs.replace(job, share=name, shares=shares)) for name in shares[1:]]
            for found in _followed(job, part):
                if (study.name, found.path) not in known:
                    known.add((study.name, found.path))
                    pending.append((study, found))
    kept = leftovers.without_companions(done)
    done = [Read(*read) for read in leftovers.with_skipped_logs(kept, without_stray_tables(kept))]
    done += _missed(studies, done, how)
    for study, _, part in done:
        study.error = study.error or part.error
    for study in studies:
        if study.study_file and not study.error:
            done.append(Read(study, *statements(study.study_file, study.settings, how.hashed)))
    return done


def _missed(studies: list[Study], done: list[Read], how: Reading) -> list[Read]:
    near = {job.path: (study, job) for study in studies for job in study.near if may_be_log(job.label, None)}
    if not near:
        return []
    for path in (*(job.path for _, job, _ in done), *(path for _, path in leftovers.taken(done))):
        near.pop(path, None)
    parts = _read([job for _, job in near.values()], how)
    reads = [Read(study, job, part) for (study, job), part in zip(near.values(), parts, strict=True)]
    return [Read(*read) for read in leftovers.missed_logs(reads, done)]


def _read(jobs: list[Job], how: Reading) -> list[Part]:
    cached = [how.cache.get(job, how.hashed) for job in jobs]
    unread = [job for job, part in zip(jobs, cached, strict=True) if part is None]
    fresh: list[Part] = []
    with reading(unread, how.hashed, how.workers, how.cluster, how.while_busy) as results:
        for batch in results:
            fresh += batch
            how.progress.update(f"read {len(fresh):,} of {len(unread):,} files")
    for job, part in zip(unread, fresh, strict=True):
        how.cache.put(job, part)
    remaining = iter(fresh)
    return [part or next(remaining) for part in cached]


def _followed(job: Job, part: Part) -> list[Job]:
    found = []
    for relative in part.follow:
        path = files.join(job.path, relative)
        label = hide_path(posixpath.normpath(posixpath.join(job.label, relative)))
        if files.is_remote(relative) or relative.startswith("../../../.."):
            label = outside_label(path)
        below = [msgspec.structs.replace(job, path=path, label=label, named=False, fit=None, share=None, shares=())]
        with suppress(OSError):  # reading it fails again, and is reported there
            if (status := files.status(path)) and status.is_folder:
                below = jobs_below(below[0])
        found += below
    return found
