"""What discovery finds: studies, and the files to read for each."""

from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from fullcount.storage.privacy import hide_text
from fullcount.study import ReadOptions, StudyFile

STUDY_FILE = "study.toml"


class Place(Struct, frozen=True):
    """The part of a run's identity that a path supplies."""

    arm: str | None = None
    instance: str | None = None
    attempt: str | None = None
    try_label: str | None = None


class Job(Struct, frozen=True):
    """One file to read."""

    path: str
    label: str
    options: ReadOptions
    place: Place = Place()
    role: str | None = None
    named: bool = False  # the user's path or pattern ends at this file
    # outright: a pattern with no wildcard names it. beside: it fits a placeholder that folders fit too.
    # missed: it is near a pattern, and is read only to learn whether it is a log.
    fit: Literal["outright", "beside", "missed"] | None = None
    in_checkout: str | None = None  # its path within a project's files
    share: str | None = None  # only this format's records are read, of the several `shares` that wrote to the file
    shares: tuple[str, ...] = ()


@dataclass
class Study:
    name: str
    root: str
    settings: StudyFile = field(default_factory=StudyFile)
    study_file: str | None = None
    jobs: list[Job] = field(default_factory=list)
    places: list[tuple[Place, str]] = field(default_factory=list)  # run folders with their labels, even empty ones
    near: list[Job] = field(default_factory=list)  # files that a pattern narrowly missed
    loose: bool = False
    _error: str | None = None

    @property
    def error(self) -> str | None:
        """It goes into the tables of a batch, so it holds no absolute path."""
        return self._error

    @error.setter
    def error(self, message: str | None) -> None:
        self._error = message and hide_text(message)
