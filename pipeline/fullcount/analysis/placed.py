"""The first stages, which logs, a user's frame and a live run all go through: who did what, and in which run."""

from collections.abc import Iterator
from typing import NamedTuple

from fullcount.formats.evidence import Evidence
from fullcount.read.discover import Job, Study
from fullcount.read.frames import Stated, to_frames
from fullcount.read.one_file import pack
from fullcount.stages import frames
from fullcount.stages.identify import Identified, identify
from fullcount.stages.identify.link import link
from fullcount.stages.ledger.exactness import with_sources
from fullcount.stages.partition import Group, partition
from fullcount.stages.runs import Runs, find_runs
from fullcount.stages.settings import study_settings
from fullcount.study import ReadOptions
from fullcount_schemas.base import Frame


class InRuns(NamedTuple):
    settings: Frame[frames.Settings]
    runs: Runs
    groups: Iterator[Group]


def in_runs(stated: Stated, studies: list[Study]) -> InRuns:
    """The one step that sees all the files, and it sees only an outline of their calls."""
    settings = study_settings(studies, stated)
    linked = link(stated)
    runs = find_runs(linked, stated.places, settings)
    return InRuns(settings, runs, partition(stated, linked, runs, studies))


def identified(group: Group) -> Identified:
    return identify(with_sources(group.stated.unpacked(), group.studies), group.members)


def stated_of(evidence: Evidence, study: Study, name: str) -> Stated:
    """For evidence that was made in this process. `name` stands for its file and format."""
    return to_frames([study], [(study, Job(name, name, ReadOptions()), pack(name, name, evidence))])
