"""Run a draft of the study file, only as far as the question about it needs."""

import os
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from fullcount import analysis
from fullcount.analysis.count import count_group, run_tables
from fullcount.analysis.placed import in_runs
from fullcount.common.errors import InputError
from fullcount.read.cache import Cache
from fullcount.read.discover import Job, Study, discover
from fullcount.read.frames import to_frames
from fullcount.read.one_file import Part
from fullcount.read.schedule import Read, Reading
from fullcount.read.workers import computing
from fullcount.storage import files
from fullcount.study.options import Options
from fullcount.tools.init.draft import Entry, draft
from fullcount.tools.init.survey import Survey

is_graded = pl.col("resolved").is_not_null() | pl.col("score").is_not_null()


class Run(NamedTuple):
    arm: str
    instance: str
    attempt: int
    is_graded: bool


class Size(NamedTuple):
    output: int
    tokens: int

    def is_like(self, other: "Size") -> bool:
        """Two accounts of one run may differ over the cache, but then agree on output."""
        return self.tokens == other.tokens or self.output == other.output > 0


class Trial:
    def __init__(self, studies: list[Study], reads: list[Read]) -> None:
        self.studies, self.stated = studies, to_frames(studies, reads)
        self.paths = {job.path for _, job, part in reads if part.format}  # of the files that it reads
        placed = in_runs(self.stated, studies).runs.runs.sort("arm", "instance", "attempt")
        self.runs = list(map(Run._make, placed.select("arm", "instance", "attempt", is_graded).iter_rows()))

    @cached_property
    def tables(self) -> dict[str, pl.DataFrame]:
        return run_tables(self.stated, self.studies, partial(computing, count_group, workers=None, cluster=None))

    @property
    def counted(self) -> pl.DataFrame:
        """The runs with their spend. One that proves to be only a copy of another is gone."""
        return self.tables["runs"]

    @property
    def spent(self) -> int:
        return int(self.counted["tokens_known"].sum())

    @cached_property
    def sizes(self) -> dict[str, Size]:
        """Of each run that has tokens, by its id."""
        outputs = dict(self.tables["ledger"].group_by("run_id").agg(pl.col("output_tokens").sum()).iter_rows())
        tokens = self.counted.select("run_id", pl.coalesce("tokens_estimate", "tokens_known"))
        return {run: Size(outputs.get(run, 0), own) for run, own in tokens.iter_rows() if own}

    def accounts_for(self, counts: set[float]) -> bool:
        """Whether each of these is some run's output or tokens."""
        return bool(counts) and counts <= set().union(*self.sizes.values())

    @cached_property
    def with_usage(self) -> list[tuple[str, str, int]]:
        has_usage = pl.any_horizontal(pl.col("tokens_known", "tokens_estimate", "cost_known_usd") > 0)
        return self.counted.filter(has_usage)["arm", "instance", "attempt"].rows()


class Trials:
    """`prefix` leads from the study file to the folder."""

    def __init__(self, found: Survey, target: Path, prefix: str) -> None:
        self.found, self.target, self.prefix = found, target, prefix
        self.file = target.with_name(f".{os.getpid()}-{target.name}")
        self.cache = _Surveyed(found)

    def __call__(self, entries: list[Entry]) -> Trial:
        """Raises InputError as `run` would."""
        self.file.write_text(draft(entries, self.prefix), encoding="utf-8")
        self.cache.parts |= self.cache.used
        try:
            with files.snapshot():
                trial = Trial(*analysis.read(discover([self.file]), Options(), Reading(cache=self.cache)))
            if self.found.logs_name_runs or any(entry.section in ("runs", "usage") for entry in entries):
                _ = trial.tables  # what files state of whole runs may conflict, and only counting shows it
        except InputError as error:
            raise InputError(str(error).replace(self.file.name, self.target.name)) from None
        return trial


class _Surveyed(Cache):
    """Each log as the survey read it, unless a reader would take it otherwise where this entry puts it."""

    def __init__(self, found: Survey) -> None:
        super().__init__()
        self.logs = {(log.job.path, log.job.label): log for log in found.logs if not log.job.in_checkout}

    def get(self, job: Job, hashed: bool) -> Part | None:
        log = self.logs.get((job.path, job.label))
        is_plain = not (job.options.table or job.in_checkout or job.share) and job.fit in (None, "outright")
        if log and is_plain and not (log.runs and "instance" in job.options.placed):
            return log.part
        return super().get(job, hashed)
