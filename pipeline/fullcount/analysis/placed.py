"""The first stages, which logs, a user's frame and a live run all go through: who did what, and in which run."""

from typing import NamedTuple

from fullcount.formats.evidence import Evidence
from fullcount.read.discover import Job, Study
from fullcount.read.frames import Stated, to_frames
from fullcount.read.one_file import pack
from fullcount.stages import frames
from fullcount.stages.identify import Identified, identify
from fullcount.stages.ledger.exactness import with_sources
from fullcount.stages.runs import Runs, find_runs
from fullcount.stages.settings import study_settings
from fullcount.study import ReadOptions
from fullcount_schemas.base import Frame


class InRuns(NamedTuple):
    stated: Stated
    settings: Frame[frames.Settings]
    found: Identified
    runs: Runs


def in_runs(stated: Stated, studies: list[Study]) -> InRuns:
    settings = study_settings(studies, stated)
    found = identify(with_sources(stated, {study.name: study.settings for study in studies}))
    return InRuns(stated, settings, found, find_runs(found, stated.places, settings))


def evidence_in_runs(evidence: Evidence, study: Study, name: str) -> InRuns:
    """For evidence that was made in this process. `name` stands for its file and format."""
    return in_runs(to_frames([study], [(study, Job(name, name, ReadOptions()), pack(name, name, evidence))]), [study])
