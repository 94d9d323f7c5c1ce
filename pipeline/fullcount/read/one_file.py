"""Read one file and pack its evidence. This is all that a worker process or cluster node runs."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, product
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Struct

from fullcount import formats
from fullcount.common.errors import InputError
from fullcount.common.text import without_folders
from fullcount.formats.evidence import RECORD_KINDS, Agent, Evidence, Record
from fullcount.formats.kit import clearing, dispatch, mixed
from fullcount.formats.source import BLOCK_BYTES, UNDECODABLE, UNREADABLE, Source
from fullcount.read import unread
from fullcount.read.columns import Columns, to_columns, with_blocks
from fullcount.read.discover import Job
from fullcount.read.packed import Packed, outline, pack_calls, unpack_calls
from fullcount.storage import files, forms
from fullcount.storage.privacy import hide_text, hide_value

FILES_TOGETHER = 64
BYTES_TOGETHER = 2**25  # their evidence is held until all are read


class Part(Struct, array_like=True):
    """One file's evidence, by kind. Its paths are relative to the file, so it can be stored."""

    format: str | None
    rows: dict[str, Columns]  # of the calls, only an outline
    follow: list[str] = []
    seen: dict[str, str] = {}  # the state of each path that the evidence depends on
    opened: list[tuple[str, int, str | None]] = []  # label, bytes, SHA-256
    error: str | None = None
    usable: bool = False  # it shows a call, a total, an outcome, or an agent's own activity
    writer: str | None = None
    lasting: bool = True  # False after a failure that may pass, such as a full table of open files
    taken: list[str] = []  # the other files that the reader read
    shares: list[str] = []  # if several formats wrote to the file, all of them; this is the first one's part
    has_turns: bool = False  # it reads as a table, yet holds a model's replies, as a summary would not
    calls: Packed | None = None

    def column(self, kind: str, name: str) -> list[Any]:
        """One field of one kind of record."""
        rows = unpack_calls(self.calls.keys, self.calls.data) if kind == "calls" and self.calls else self.rows.get(kind)
        return rows.field(kind, name) if rows else []


def read_batch(jobs: list[Job], hashed: bool) -> list[Part]:
    """Several files take each step together, which keeps that step's code in the processor's cache."""
    parts = []
    for together in _recognised(jobs, hashed):
        for file in together:
            file.read()
        parts += [file.part() for file in together]
    return parts


def read_file(job: Job, hashed: bool) -> Part:
    return read_batch([job], hashed)[0]


def _recognised(jobs: list[Job], hashed: bool) -> Iterator[list["OneFile"]]:
    together, size = [], 0
    for job in jobs:
        together.append(file := OneFile(job, hashed))
        size += file.size
        if len(together) == FILES_TOGETHER or size > BYTES_TOGETHER or files.is_remote(job.path):
            yield together
            together, size = [], 0
    yield together


class OneFile:
    """It is recognised at once, then read, then packed."""

    def __init__(self, job: Job, hashed: bool) -> None:
        self.job = job
        self.source = Source(job.path, job.label, job.options)
        self.source.digests = {} if hashed else None
        self.evidence = Evidence()
        self.format: str | None = None
        self.shares: list[str] = []
        self.size = 0
        self.failure: Exception | None = None
        try:
            status = self.source.status()  # even a file that is recognised by name alone is cached by its state
            self.size = status.size if status else 0
            self.format = job.share or _format_of(job, self.source)
        except Exception as error:  # one odd file must not end a run over thousands
            self._fail(error)

    def read(self) -> None:
        if self.failure:
            return
        job, source, evidence = self.job, self.source, self.evidence
        try:
            if job.share:
                mixed.read_share(source, evidence, job.share, job.shares)
                return
            if self.format is None:
                _add_unknown(job, source, evidence)
            self.shares = dispatch.read_as(source, self.format, evidence)
            self.format = self.shares[0] if self.shares else self.format
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        if not isinstance(error, InputError):
            _add_failure(error, self.format, self.job, self.source, self.evidence)
        self.failure = error.with_traceback(None)  # which would keep all that the reader held

    def part(self) -> Part:
        job, source, evidence, name, failure = self.job, self.source, self.evidence, self.format, self.failure
        if isinstance(failure, InputError):
            return Part(name, {}, error=str(failure), lasting=False)
        is_sound = not evidence.problems
        if name and not job.share:
            unread.add_noticed(job, source, evidence)
        if name and job.fit == "beside" and not (evidence.calls or evidence.totals or "totals" in evidence.blocks):
            name, self.shares, evidence = None, [], unread.without_a_run(evidence)

        part = pack(name, job.label, evidence)
        part.shares = self.shares
        part.lasting = not failure or (isinstance(failure, UNDECODABLE) and not isinstance(failure, UNREADABLE))
        if name in formats.by_hand() and job.options.table is None:
            part.has_turns = clearing.CONVERSATION.search(source.start) is not None
        part.taken = [_from_file(path, job.path) for path in source.taken if path != job.path]
        part.usable = bool(
            part.rows.keys() & {"calls", "totals", "outcomes"} or (name and evidence.agents and is_sound)
        )
        part.follow = [_from_file(path, job.path) for path in dict.fromkeys(evidence.follow)]
        part.seen = {_from_file(path, job.path): s for path, s in source.seen.items()}
        part.opened = [_as_input(source, path) for path in source.opened] if name and not job.share else []
        return part


def _format_of(job: Job, source: Source) -> str | None:
    # The test data of a project that a run worked on may be a real log, but of another time.
    if job.place.instance is not None and clearing.TEST_DATA.search(job.in_checkout or ""):
        return None
    name = dispatch.format_of(source, named=job.named, outright=job.fit == "outright")
    is_sample = name == "responses" and job.place.instance is not None and job.in_checkout and not job.named
    return None if is_sample else name


def _add_unknown(job: Job, source: Source, evidence: Evidence) -> None:
    if source.name.endswith((".html", ".htm")) and forms.is_log_as_page(source.start):
        source.name += ".log"  # or its name would clear it
    unread.add_unknown(job, source, evidence)


def _add_failure(error: Exception, name: str | None, job: Job, source: Source, evidence: Evidence) -> None:
    if isinstance(error, IsADirectoryError) and files.is_link(job.path):
        evidence.problem("skipped", "a link that leads back to folders already read")
        return
    is_absent = isinstance(error, UNREADABLE) and forms.is_annex_link(job.path)
    cause = f"the file is {forms.NOT_FETCHED}" if is_absent else dispatch.failure_cause(error, name)
    may_be_log = bool(name) or job.named or clearing.may_be_log(source.name, job.in_checkout)
    dispatch.add_unreadable(cause, evidence, may_be_log=may_be_log)


def _as_input(source: Source, path: str) -> tuple[str, int, str | None]:
    """A file's label, its size when it was first seen, and its hash if one is wanted."""
    first = source.seen[path].partition(":")[0]
    size = int(first) if first.isdigit() else 0
    digest = None if source.digests is None else source.digests.get((path, size)) or sha256(path, size)
    return source.opened[path], size, digest


def _from_file(path: str, file: str) -> str:
    """`files.relative`, with a short cut for the file itself and its neighbours."""
    folder = file[: file.rfind("/") + 1]
    if path == file or not path.startswith(folder):
        return "." if path == file else files.relative(path, file)
    return "../" + path[len(folder) :]


def fatal(job: Job) -> Part:
    """What stands for a file that no worker survived."""
    evidence = Evidence()
    dispatch.add_unreadable("each process that read it died, perhaps for lack of memory", evidence)
    return msgspec.structs.replace(pack(None, job.label, evidence), lasting=False)


def sha256(path: str, size: int) -> str | None:
    """Of the first `size` bytes, since a live log may have grown since it was read."""
    digest = hashlib.sha256()
    try:
        with files.open_bytes(path) as stream:
            while size > 0 and (chunk := stream.read(min(size, BLOCK_BYTES))):
                digest.update(chunk)
                size -= len(chunk)
    except OSError:
        return None
    return digest.hexdigest()


def pack(format_name: str | None, label: str, evidence: Evidence) -> Part:
    if homeless := [gap for gap in evidence.gaps if gap.agent_id is None]:
        owner = next((agent for agent in evidence.agents if agent.logged), None)
        if owner is None:
            owner = Agent(agent_id=f"file:{label}", role="unattributed", finished=True)
            evidence.agents.append(owner)
        for gap in homeless:
            gap.agent_id = owner.agent_id
    _hide_folders(evidence)
    records = {kind: getattr(evidence, kind) for kind in RECORD_KINDS} | {"calls": outline(evidence.calls)}
    columns = {kind: to_columns(rows) for kind, rows in records.items() if rows}
    columns |= {kind: with_blocks(columns.get(kind), blocks) for kind, blocks in evidence.blocks.items()}
    calls = pack_calls(evidence.calls) if evidence.calls else None
    return Part(format_name, columns, writer=evidence.writer, calls=calls)


def _hide_folders(evidence: Evidence) -> None:
    """Readers take names from folders and from logs, and any of them may be a path on someone's machine."""
    usage = evidence.calls + evidence.totals
    if paths := {model for model in {row.model for row in usage} if without_folders(model) != model}:
        for row in (row for row in usage if row.model in paths):
            is_remote = re.match(r"(?!file)\w+://", row.model or "")
            row.model, row.provider = without_folders(row.model), row.provider if is_remote else "local"
    if _rewrite(evidence.agents, hide_value, "agent_id", "parent_id", "arm", "instance", "attempt", "suite", "name"):
        _rewrite((*usage, *evidence.gaps, *evidence.outcomes), hide_value, "agent_id")
        _rewrite(evidence.totals, hide_value, "series")
    _rewrite(evidence.outcomes, hide_value, "arm", "instance", "attempt")
    _rewrite(evidence.labels, hide_value, "instance")
    _rewrite(usage, hide_text, "provider")
    _rewrite(evidence.problems, hide_text, "detail")
    _rewrite((*evidence.gaps, *evidence.outcomes), hide_text, "reason")


def _rewrite(rows: Sequence[Record], hide: Callable[[str], str], *names: str) -> bool:
    """Whether anything was hidden in these fields."""
    if not rows:
        return False
    found: set[Any] = set(map(attrgetter(*names), rows))
    values = set(chain.from_iterable(found)) if len(names) > 1 else found
    changed = {value: hidden for value in values if value and (hidden := hide(value)) != value}
    for row, name in product(rows, names) if changed else ():
        setattr(row, name, changed.get(value := getattr(row, name), value))
    return bool(changed)
