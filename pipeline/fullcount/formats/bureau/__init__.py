"""Run folders with a `log.md` of events: those that `fullcount track` writes, and Bureau's own."""

from fullcount.formats.bureau import log
from fullcount.formats.bureau.log import ACCOUNTING, EVENT_LINE, LOG
from fullcount.formats.bureau.native import BureauRun
from fullcount.formats.bureau.share import Transcripts
from fullcount.formats.bureau.tracked import TrackedRun
from fullcount.formats.evidence import Evidence
from fullcount.formats.kit.signs import entry_named
from fullcount.formats.source import Source


def entry(folder: Source, names: set[str]) -> str | None:
    return entry_named(LOG, folder, names, recognises) or entry_named(ACCOUNTING, folder, names, recognises)


def read(source: Source, evidence: Evidence) -> None:
    folder = source.parent
    log_file = source if source.name == LOG else folder.find(LOG)
    text = log_file.read() if log_file else b""
    events = log.parse(text)
    if start := events.run_event("started"):
        start.require_readable((log_file or source).label)
        TrackedRun(folder, events, start, evidence, Transcripts()).read()
    else:
        BureauRun(folder, events, text or source.read(), evidence).read()


def recognises(file: Source) -> bool:
    if file.name == LOG:
        return EVENT_LINE.search(b"\n" + file.read()) is not None  # pages of prose may come first
    return file.name == ACCOUNTING and b'"specialist_spawns"' in file.head and b'"schema_version"' in file.head
