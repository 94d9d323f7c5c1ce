"""A started run's folder, and its log as it stands."""

import hashlib
import os
from datetime import datetime

from fullcount.common.errors import InputError
from fullcount.formats.bureau import log
from fullcount.formats.bureau.log import LOG, Event
from fullcount.formats.bureau.share import Transcripts
from fullcount.formats.bureau.tracked import TrackedRun
from fullcount.formats.evidence import Evidence
from fullcount.formats.source import Source
from fullcount.study import ReadOptions
from fullcount.track import state

RECEIPT = "fullcount-receipt:"


class NotStarted(InputError):
    pass


class Run:
    def __init__(self, folder: state.PathLike) -> None:
        self.folder = state.resolved(folder)
        self.log_path = os.path.join(self.folder, LOG)
        self.log = read_log(self.log_path)
        start = self.log.run_event("started")
        if start is None or start.time is None:
            raise NotStarted(f"{os.fspath(folder)}: no run was started here; use `fullcount track start`")
        start.require_readable(self.log_path)
        self.start = start
        self.started: datetime = start.time

    @property
    def closed(self) -> bool:
        return self.log.run_event("closed") is not None

    def append(self, *events: Event) -> None:
        """Call with the lock held."""
        if events:
            state.append(self.log_path, b"".join(map(log.render, events)))
            self.log = read_log(self.log_path)

    def reader(self, transcripts: Transcripts) -> TrackedRun:
        return TrackedRun(local(self.folder), self.log, self.start, Evidence(), transcripts)


def read_log(path: str) -> log.Log:
    return log.parse(local(path).read() if os.path.isfile(path) else b"")


def local(path: str) -> Source:
    return Source(path, "", ReadOptions())


def receipt_digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()[:16]
