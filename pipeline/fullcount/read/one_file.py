"""Read one file and pack its evidence. This is all that a worker process or cluster node runs."""

import hashlib
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Struct

from fullcount import files, formats, forms
from fullcount.discover import Job
from fullcount.errors import InputError
from fullcount.evidence import RECORD_KINDS, Agent, Evidence, Gap, Problem, Record
from fullcount.privacy import hide_text, hide_value
from fullcount.read import clearing, mixed
from fullcount.read.columns import Columns, joined, to_columns
from fullcount.source import BLOCK_BYTES, HEAD_BYTES, UNDECODABLE, UNREADABLE, Source, decode_cause
from fullcount.text import without_folders


class Part(Struct, array_like=True):
    """One file's evidence, by kind. Its paths are relative to the file, so it can be stored."""

    format: str | None
    rows: dict[str, Columns]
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

    def column(self, kind: str, name: str) -> list[Any]:
        """One field of one kind of record; None where it has its default."""
        return joined([self.rows[kind]], name, None) if kind in self.rows else []


def read_batch(jobs: list[Job], hashed: bool) -> list[Part]:
    return [read_file(job, hashed) for job in jobs]


def read_file(job: Job, hashed: bool) -> Part:
    source, evidence = Source(job.path, job.label, job.options), Evidence()
    source.digests = {} if hashed else None
    name, failure, lasting = None, None, True
    shares: list[str] = []
    try:
        source.status()  # even a file that is recognised by name alone is cached by its state
        if name := job.share:
            formats.modules()[name].read(mixed.share(source, name, job.shares), evidence)
        else:
            if name := _recognise(job, source):
                source.is_log = True
                formats.modules()[name].read(source, evidence)
            else:
                _unrecognised(job, source, evidence)
            names, has_unknown = mixed.formats_in(source, name)
            if names and names != [name]:
                name, shares, evidence = names[0], names, Evidence()
                formats.modules()[name].read(mixed.share(source, name, names), evidence)
            if has_unknown:
                _add_gap(
                    "a log holds counts in another format too", "some of its records are in no known format", evidence
                )
    except InputError as error:
        return Part(name, {}, error=str(error), lasting=False)
    except UNREADABLE as error:
        failure, lasting = files.cause(error), False
        if isinstance(error, IsADirectoryError) and files.is_link(job.path):
            failure = None
            evidence.problem("skipped", "a link that leads back to folders already read")
        elif forms.is_annex_link(job.path):
            failure = f"the file is {forms.NOT_FETCHED}"
    except UNDECODABLE as error:
        failure = decode_cause(error)
    except MemoryError:
        failure, lasting = "there is not enough memory to read it", False
    except Exception as error:  # one odd file must not end a run over thousands
        failure, lasting = f"the {name} reader could not make sense of it ({type(error).__name__})", False
    if failure is not None:
        _unreadable(failure, bool(name) or job.named or clearing.may_be_log(source.name, job.in_checkout), evidence)
    is_sound = not evidence.problems
    if name and not job.share:
        _add_what_was_noticed(job, source, evidence)
    if name and job.fit == "beside" and not (evidence.calls or evidence.totals):
        name, shares, evidence = None, [], _without_a_run(evidence)

    part = pack(name, job.label, evidence)
    part.lasting, part.shares = lasting, shares
    if name in formats.by_hand() and job.options.table is None:
        part.has_turns = clearing.CONVERSATION.search(source.start) is not None
    part.taken = [_from_file(path, job.path) for path in source.taken if path != job.path]
    part.usable = bool(
        evidence.calls or evidence.totals or evidence.outcomes or (name and evidence.agents and is_sound)
    )
    part.follow = [_from_file(path, job.path) for path in dict.fromkeys(evidence.follow)]
    part.seen = {_from_file(path, job.path): s for path, s in source.seen.items()}
    part.opened = [_as_input(source, path) for path in source.opened] if name and not job.share else []
    return part


def _recognise(job: Job, source: Source) -> str | None:
    def by(head: bytes) -> str | None:
        source.head = head
        return next((name for name, module in formats.modules().items() if module.recognises(source)), None)

    if clearing.is_test_data(job):
        return None
    if job.options.table is None and job.fit != "outright" and clearing.is_no_log(source):
        source.unwrapped_head = b""
        return by(b"")  # a reader may still know it by name
    if forms.unread_form(source.start) or source.start.startswith(forms.ZIP_START):
        return by(source.start[:HEAD_BYTES].partition(b'{"')[0])  # an archive may show the records that it stores
    if source.unwrapped_head:
        name = by(source.unwrapped_head)
        # A row that a program happened to print is no table.
        if name and (job.named or job.options.table is not None or name not in formats.by_hand()):
            return name
        source.unwrapped_head = b""
    return by(source.start[:HEAD_BYTES])


def _add_what_was_noticed(job: Job, source: Source, evidence: Evidence) -> None:
    for path, taken in source.taken.items():
        file = None if path == job.path else taken.label
        if taken.form:
            found = clearing.in_unread_form(taken.form, "")
            evidence.problems.insert(0, Problem(kind="unreadable", detail=found.detail, file=file))
            evidence.gaps.append(Gap(reason=found.reason, role="unattributed", unit="run", closable=False, file=file))
        elif taken.preamble:
            evidence.problem("skipped", "text before the first record", 1, file)


def _add_gap(reason: str, detail: str, evidence: Evidence) -> None:
    evidence.problem("unrecognised", detail)
    evidence.gaps.append(Gap(reason=reason, role="unattributed", unit="run", closable=False))


def _without_a_run(found: Evidence) -> Evidence:
    """For a report or an index that lies beside the runs' folders, and so fits their pattern."""
    evidence = Evidence()
    if found.gaps or found.agents:
        evidence.problem("unplaced", "it lies beside the runs' folders, and tells of work whose usage it does not give")
    else:
        evidence.problem("skipped", "it lies beside the runs' folders, and is no run")
    return evidence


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
    _unreadable("each process that read it died, perhaps for lack of memory", True, evidence)
    return msgspec.structs.replace(pack(None, job.label, evidence), lasting=False)


def _unreadable(cause: str, may_be_log: bool, evidence: Evidence) -> None:
    evidence.problem("unreadable", cause)
    if may_be_log:
        evidence.gaps.append(Gap(reason="a file could not be read", closable=False, unit="run"))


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


def _unrecognised(job: Job, source: Source, evidence: Evidence) -> None:
    empty = not source.start.strip()
    if job.named and job.options.table is not None:
        cause = "empty" if empty else forms.unread_form(source.start) or "not a table or report that fullcount can read"
        raise InputError(f"{job.label}: the file is {cause}")
    doubt = None if job.options.section in ("outcomes", "instances") else clearing.doubt(source, job)
    in_run = job.place.instance is not None and job.fit != "beside"
    if doubt is None and in_run and job.fit == "outright" and job.options.table is None:
        doubt = clearing.EMPTY if empty else clearing.UNKNOWN_LOG
    if doubt and job.fit == "missed":
        doubt = doubt._replace(is_log=True) if doubt.is_sure else None
    if empty and source.name.startswith("agent-") and source.name.endswith(".jsonl") and not job.named:
        doubt = None  # an empty child's log is a gap already, through its parent

    kind, detail = "empty_file" if empty else "unrecognised", (doubt or clearing.UNKNOWN_LOG).detail
    if job.named and not empty:
        hints = (formats.modules()[name].near_miss(source) for name in formats.by_hand())
        detail = "; ".join(filter(None, (detail, *hints)))
    if doubt is None:
        if empty or job.named or source.name.endswith(clearing.LOGS):
            evidence.problem(kind, clearing.EMPTY.detail if empty else detail)
        else:
            evidence.problem("skipped", "not a log")
    elif in_run or (doubt.is_log and job.fit != "beside"):
        evidence.problem(kind, detail)
        evidence.gaps.append(Gap(reason=doubt.reason, role="unattributed", unit="run"))
    else:
        evidence.problem("unplaced", detail)


def pack(format_name: str | None, label: str, evidence: Evidence) -> Part:
    if homeless := [gap for gap in evidence.gaps if gap.agent_id is None]:
        owner = next((agent for agent in evidence.agents if agent.logged), None)
        if owner is None:
            owner = Agent(agent_id=f"file:{label}", role="unattributed", finished=True)
            evidence.agents.append(owner)
        for gap in homeless:
            gap.agent_id = owner.agent_id
    _hide_folders(evidence)
    if getattr(formats.modules().get(format_name or ""), "TRUSTING", False):
        evidence.writer = "table"
        for agent in evidence.agents:
            agent.finished = True if agent.finished is None and agent.logged else agent.finished
        for total in evidence.totals:
            total.true_zero = True
    columns = {kind: to_columns(rows) for kind in RECORD_KINDS if (rows := getattr(evidence, kind))}
    return Part(format_name, columns, writer=evidence.writer)


def _hide_folders(evidence: Evidence) -> None:
    """Readers take names from folders and from logs, and any of them may be a path on someone's machine."""
    for usage in (evidence.calls, evidence.totals):
        _rewrite(usage, "model", without_folders)
    for name in ("arm", "instance", "attempt"):
        _rewrite((*evidence.agents, *evidence.outcomes), name, hide_value)
    _rewrite(evidence.agents, "suite", hide_value)
    if _rewrite(evidence.agents, "agent_id", hide_value) | _rewrite(evidence.agents, "parent_id", hide_value):
        _rewrite((*evidence.calls, *evidence.totals, *evidence.gaps, *evidence.outcomes), "agent_id", hide_value)
    _rewrite(evidence.labels, "instance", hide_value)
    _rewrite(evidence.problems, "detail", hide_text)
    _rewrite((*evidence.gaps, *evidence.outcomes), "reason", hide_text)


def _rewrite(rows: Sequence[Record], name: str, hide: Callable[[str], str | None]) -> bool:
    values = set(map(attrgetter(name), rows))
    if changed := {value: hidden for value in values if value and (hidden := hide(value)) != value}:
        for row in rows:
            setattr(row, name, changed.get(value := getattr(row, name), value))
    return bool(changed)
