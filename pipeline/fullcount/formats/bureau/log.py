"""A run's `log.md`: Markdown in which some lines are `PREFIX: {json}`. Bureau's lines, and four of fullcount's own."""

import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain
from typing import Annotated, Any, Generic, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from fullcount.common.errors import InputError
from fullcount.common.terms import SpawnEnd
from fullcount.formats.evidence import Problem
from fullcount.formats.kit.fields import moment
from fullcount.formats.kit.gaps import lines_matching
from fullcount.formats.source import UNDECODABLE, decode_cause

FORMAT_VERSION = 1
LOG = "log.md"
ACCOUNTING = "accounting.json"
Time = Annotated[datetime, Meta(tz=True)]
Window = tuple[Time, Time | None]  # half-open; None while it lasts
SEAL = re.compile(rb',"seal":"([0-9a-f]{8})"}$')
PAIR = re.compile(rb"""(\w+)=("[^"]*"|'[^']*'|[^\s,]*)""")


class Event(Struct, kw_only=True, omit_defaults=True):
    at: Any = None
    # Set on reading. A sealed line is as fullcount wrote it, so its time and counts were observed and not typed.
    line: int = 0
    sealed: bool = False

    @property
    def time(self) -> datetime | None:
        return moment(self.at)


class Command(Event, kw_only=True):
    """What the orchestrator records."""

    session_id: str | None = None  # of the session that ran the command, if its environment said
    receipt: str | None = None  # a digest of what the command printed, which reading the log does not reveal


class RunEvent(Command):
    status: Literal["started", "joined", "closed"]
    run_id: str
    arm: str | None = None
    instance: str | None = None
    format_version: int | None = None  # on the line that starts the run; None means 1

    def require_readable(self, place: str) -> None:
        if (self.format_version or 1) > FORMAT_VERSION:
            raise InputError(f"{place}:{self.line}: format version {self.format_version} needs a newer fullcount")


class SpawnEvent(Command):
    attempt_id: str
    status: Literal["started", SpawnEnd]
    role: str | None = None
    attempt: Any = None
    actual_model: str | None = None
    rework: bool = False


class CheckpointEvent(Command):
    id: str | int
    status: Literal["raised", "resolved"]


class LegEvent(Event):
    """The part of a session that is this run's. The latest line for a session counts."""

    session_id: str
    transcript: str
    windows: Annotated[list[Window], Meta(min_length=1)]
    # The parts of the windows that belong to runs that began later in the same session, by run id.
    later_runs: dict[str, list[Window]] = msgspec.field(default={}, name="ceded")
    shared: list[str] = []  # runs that were open in this session at the same time
    others: list[str] = []  # children of this session that belong to other runs
    final: bool = False
    ended: bool = False  # the session has exited
    awaited: str | None = None  # a digest of the last message, if it was not on disk at the final Stop

    def spans(self, time: datetime) -> bool:
        return within(time, self.windows)

    def owns(self, time: datetime) -> bool:
        return self.spans(time) and not (self.later_runs and within(time, chain(*self.later_runs.values())))


class ChildEvent(Event):
    """A subagent that is this run's. The latest line for an agent counts."""

    agent_id: str
    session_id: str
    transcript: str
    attempt_id: str | None = None  # as its prompt says
    parent_agent_id: str | None = None
    began: Time | None = None
    named: bool = False  # its prompt, or an ancestor's, names this run, so all its work is this run's
    stopped: bool = False
    resumed: Time | None = None  # the end of its latest follow-up


class TokenEvent(Event, kw_only=True):
    """A running total. Fields that only some prefixes have are optional."""

    agent_id: str | None = None
    session_id: str | None = None
    spawn_id: str | None = None
    attempt_id: str | None = None
    turns: Any = None
    tokens: Any = None
    final: Any = None
    baseline: Any = None
    models: dict[str, dict[str, Any]] = {}
    # What else bears on the price, where the calls agree on it. Otherwise `modifier` says that they do not.
    provider: Any = None
    mode: Any = None
    modifier: Any = None
    calls_on_disk: int = 0  # in the whole transcript, to notice if it is later cut short
    missing: list[str] = []
    note: Any = msgspec.field(default=None, name="_note")


class Specialist(TokenEvent):
    """A child's counts, as the hook first saw them."""


class Recount(TokenEvent):
    """A specialist's counts, where its transcript grew after the hook had read it."""


class Conductor(TokenEvent):
    """The counts of the session that runs the others."""


class Delegate(TokenEvent):
    """Bureau only: a session that acts for the conductor."""


class Reviewer(TokenEvent):
    """Bureau only: a judge."""


PREFIXES: dict[type[Event], str] = {
    RunEvent: "RUN-EVENT",
    SpawnEvent: "SPAWN-EVENT",
    CheckpointEvent: "CHECKPOINT-EVENT",
    LegEvent: "LEG-EVENT",
    ChildEvent: "CHILD-EVENT",
    Specialist: "SPAWN-TOKEN-EVENT",
    Recount: "RECOUNT-EVENT",
    Conductor: "CONDUCTOR-TOKEN-EVENT",
    Delegate: "DELEGATE-TOKEN-EVENT",
    Reviewer: "REVIEWER-TOKEN-EVENT",
}
KINDS = {prefix.encode(): kind for kind, prefix in PREFIXES.items()}
EVENT_LINE = re.compile(rb"\n(%b):(.*)" % b"|".join(KINDS))  # a literal start is found much faster than `^`
E = TypeVar("E", bound=Event)


@dataclass
class Interval(Generic[E]):
    """A spawn or checkpoint: its first opening line and first closing line, of which it has at least one."""

    first: E  # the opening line, or else the closing one
    opened: E | None = None
    closed: E | None = None

    @property
    def last(self) -> E:
        return self.closed or self.first


@dataclass
class Log:
    events: list[Event] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    lost: list[tuple[type[Event], int]] = field(default_factory=list)  # broken lines that no other line makes good

    def of(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]

    def run_event(self, status: str) -> RunEvent | None:
        return next((event for event in self.of(RunEvent) if event.status == status), None)

    def spawns(self) -> dict[str, Interval[SpawnEvent]]:
        return _intervals((event.attempt_id, event.status == "started", event) for event in self.of(SpawnEvent))

    def checkpoints(self) -> dict[str, Interval[CheckpointEvent]]:
        return _intervals((str(event.id), event.status == "raised", event) for event in self.of(CheckpointEvent))

    def legs(self) -> dict[str, LegEvent]:
        return {event.session_id: event for event in self.of(LegEvent)}

    def ended_by_exit(self, leg: LegEvent) -> bool:
        """The session exited with the leg open: no Stop had made it final."""
        states = (event for event in self.of(LegEvent) if event.session_id == leg.session_id)
        return leg.ended and not any(
            state.final and not state.ended and state.windows == leg.windows for state in states
        )

    def children(self) -> dict[tuple[str, str], ChildEvent]:
        return {(event.session_id, event.agent_id): event for event in self.of(ChildEvent)}

    def last_work(self) -> Event | None:
        """The latest sign that the run is being worked on: a command, a new child, or a child's follow-up."""
        firsts = {(event.agent_id, event.resumed): event for event in reversed(self.of(ChildEvent))}
        work: list[Event] = [*self.of(Command), *firsts.values()]
        return max(work, key=lambda event: event.line, default=None)

    def worked_after_final(self) -> bool:
        """Every leg was final, and then the run went on in a session that has yet to stop."""
        legs, work = self.legs().values(), self.last_work()
        if work is None or all(leg.ended for leg in legs):
            return False
        return all(leg.final and leg.line < work.line for leg in legs)

    def counts(self) -> dict[tuple[str | None, str | None], TokenEvent]:
        """The hook's latest line for each (session, child); a conductor's child is None."""
        return {(event.session_id, event.agent_id): event for event in self.of(TokenEvent) if event.sealed}


def parse(text: bytes) -> Log:
    log = Log()
    good: list[tuple[int, bytes]] = []
    broken: list[tuple[int, bytes, type[Event]]] = []
    for number, found in lines_matching(EVENT_LINE, text):
        line, kind, body = found[0].strip(), KINDS[found[1]], found[2].strip()
        try:
            event = _decode(body, kind)
        except UNDECODABLE as error:
            cause = re.sub(r"value .*? - at", "value at", decode_cause(error))  # the value is the writer's text
            log.problems.append(Problem(kind="broken_line", detail=f"{PREFIXES[kind]}: {cause}", line=number))
            broken.append((number, line, kind))
            continue
        seal = SEAL.search(body)
        event.line, event.sealed = number, seal is not None and seal[1] == _seal(body[: seal.start()])
        log.events.append(event)
        good.append((number, line))
    tracked = log.run_event("started") is not None
    for number, line, kind in broken:
        # A line opens with what it is about. A running total is only made good by a later one.
        subject = b",".join(line.split(b",")[:2])
        if not any(other.startswith(subject) for at, other in good if tracked or at > number):
            log.lost.append((kind, number))
    return log


def _decode(body: bytes, kind: type[E]) -> E:
    if kind in (SpawnEvent, CheckpointEvent) and PAIR.match(body):  # orchestrators also type `role=analyst attempt=2`
        pairs = {key.decode(): value.strip(b"\"'").decode() for key, value in PAIR.findall(body)}
        if "role" in pairs and "attempt" in pairs:
            pairs.setdefault("attempt_id", f"{pairs['role']}-{pairs['attempt']}")
        return msgspec.convert(pairs, kind, strict=False)
    return msgspec.json.decode(body, type=kind)


def render(event: Event) -> bytes:
    """The event as a sealed line, stamped with the time now."""
    fields = msgspec.to_builtins(bare(event))
    if isinstance(event, Specialist):
        fields = {"attempt_id": None} | fields
    body = msgspec.json.encode(fields | {"at": datetime.now(UTC)})[:-1]
    return b'%b: %b,"seal":"%b"}\n' % (PREFIXES[type(event)].encode(), body, _seal(body))


def bare(event: E) -> E:
    """What the event says, without when and where it was written."""
    return msgspec.structs.replace(event, at=None, line=0, sealed=False)


def _seal(body: bytes) -> bytes:
    return b"%08x" % zlib.crc32(body)


def _intervals(events: Iterable[tuple[str, bool, E]]) -> dict[str, Interval[E]]:
    found: dict[str, Interval[E]] = {}
    for key, opens, event in events:
        interval = found.setdefault(key, Interval(event))
        if opens:
            interval.first = interval.opened = interval.opened or event
        else:
            interval.closed = interval.closed or event
    return found


def within(time: datetime, windows: Iterable[Window]) -> bool:
    return any(since <= time and (until is None or time < until) for since, until in windows)
