"""What a reader reports about one file. Every later stage works from this and knows no format.

A run is exact only if its readers show it (`stages/ledger/exactness.py` decides):

    source   `Evidence.writer`, or a row's own `writer`, names a verified writer
    end      each agent has `finished=True`, from its own log or its parent's, or a total covers it
    whole    each stretch that could hold usage and was not read has a Gap

Nothing here may hold prompt text, response text or an absolute path: it all ends up in publishable tables.
Times are ISO 8601 strings. `file` stays None for the file being read, and is `Source.label` for any other.
"""

from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct

from fullcount.common import limits
from fullcount.common.terms import Basis as Basis
from fullcount.common.terms import Role as Role

Ending = Literal["finished", "timeout", "limit", "crash", "provider_error"]  # a limit is of turns, budget or context
Lost = Literal["reply", "compaction", "line", "end", "rest"]
Unit = Literal["call", "worker", "run"]
Fold = Literal["total", "io", "processed", "uncached"]


class Record(Struct, kw_only=True, omit_defaults=True, gc=False):
    file: str | None = None
    line: int | None = None


class Usage(Record, kw_only=True, omit_defaults=True, gc=False):
    """Disjoint token kinds. None is unknown; write 0 only where the format proves a zero."""

    writer: str | None = None  # whose word the counts are, from `kit.writers.find`; None takes `Evidence.writer`
    doubt: str | None = None  # why these counts cannot be trusted, whoever wrote them; they become an estimate
    provider: str | None = None  # who sold the call, where the log shows it
    model: str | None = None
    input_tokens: int | None = None
    cache_write_tokens: int | None = None
    cache_read_tokens: int | None = None
    output_tokens: int | None = None  # reasoning included
    cache_write_1h_tokens: int | None = None  # a part of cache_write_tokens
    reasoning_tokens: int | None = None  # a part of output_tokens
    # One count for several kinds, which then stay None: all four (total), input + output (io),
    # input + both cache kinds (processed), or input + cache writes (uncached).
    unsplit_tokens: int | None = None
    unsplit_basis: Fold | None = None
    # The source has no cache counts, and its input count is not known to leave cached tokens out.
    may_hold_cache: bool = False
    web_searches: int = 0
    mode: str | None = None  # fast, priority, flex or batch; None for standard
    # Anything else in the log that bears on the price: "region:us", or words such as "audio tokens", which make the
    # price an estimate.
    modifier: str | None = None
    cost_reported_usd: float | None = None  # the source's own figure; None where its zero means unpriced
    timestamp: str | None = None


class Call(Usage, kw_only=True, omit_defaults=True, gc=False):
    """One model call. A call that happened and has no usage is a Call with no counts."""

    call_id: str  # equal in every copy of the call, in any file, and different for any other call
    agent_id: str
    role: Role | None = None  # None takes the agent's
    output_floor: int = 0  # a placeholder output count; output_tokens is then None
    cut: bool = False  # the stream broke off, so no harness total can supply what is missing
    copy: bool = False  # replayed or second-hand: it counts only if no original is found
    origin: str | None = None  # the session that a copy came from, which owns it if that session has a log
    reusable_id: bool = False  # a gateway may have given this id to other calls, told apart by prompt size
    records: int = 1  # how many records in this file repeated the call
    naive_tokens: int | None = None  # the sum over those records; None means the call's own total
    provider_usage: str | None = None  # the provider's own figures, as JSON
    tools: str | None = None  # the names of the tools that it called, one a line; never their arguments
    reply_bytes: int | None = None  # the size on disk of all that the model wrote; of use only without an output count
    result_bytes: str | None = None  # the size of each tool's result as the model saw it, such as "120,4000"

    def mark_cut(self) -> None:
        """The stream broke off, so whatever output the log shows is a placeholder."""
        self.cut, self.output_floor = True, self.output_tokens or self.output_floor
        self.output_tokens = self.reasoning_tokens = None


class Total(Usage, kw_only=True, omit_defaults=True, gc=False):
    """What an observer claims for a scope: one row, or one per model with the same file, line and series.

    Whatever the scope's calls do not explain becomes an aggregate. A total that is at least its calls closes the
    scope's closable gaps. Scopes are reconciled from narrow to wide, so nested totals never count twice.
    """

    agent_id: str
    # agent: its own calls. session: a top-level agent and all below it. role: that role in the agent's run.
    scope: Literal["agent", "session", "role", "run"] = "agent"
    role: Role | None = None  # of spend that no call or gap explains; None takes the agent's
    # Totals of one series are snapshots or copies of one counter, and the largest stands. All others add.
    series: str | None = None
    until: str | None = None  # the total was written before this time and covers nothing from then on
    mark: str | None = None  # names this state of the counter
    inherits: str | None = None  # the counter began at the total with this mark, which is subtracted
    baseline: bool = False  # no total itself: the series' counter began at these counts, which are subtracted
    sharable: bool = False  # other runs may claim this series, which then counts once and is exact for none
    final: bool = False  # recovered after the run: closes even the gaps that a harness total cannot
    true_zero: bool = False  # the log proves, or the user vouches, that all-zero counts are right
    fallback: bool = False  # used only if the scope has no other usage
    holds_unlogged: bool = False  # includes the housekeeping calls that Agent.unlogged names
    duration_s: float | None = None  # the harness's elapsed time, counted like the tokens


class Agent(Record, kw_only=True, omit_defaults=True, gc=False):
    """Someone known to have run. Several rows, from any files, may describe one agent.

    An agent with no parent is a session. An agent with no `logged` row is a gap, and so is one that shows no end.
    """

    agent_id: str
    parent_id: str | None = None
    role: Role | None = None  # None: driver for a session, worker for a child. A parent's word wins.
    name: str | None = None
    logged: bool = True  # False when only another agent's log mentions it
    # True: its log stops where work can end, or its parent saw it finish. False: it stops in mid-work, which no total
    # makes good. None: the log does not say, so a parent's word or a total must. Its own log wins over a parent's.
    finished: bool | None = None
    ending: Ending | None = None  # how a session ended, where its log says
    spawn_id: str | None = None  # rows that share it are one agent, even where a parent knew no other id
    via_call: str | None = None  # the row is void if this call turns out to be another session's
    started: str | None = None  # a span of activity; write one row per span to leave pauses out
    ended: str | None = None
    duration_s: float | None = None  # the harness's own elapsed time for a session
    unlogged: str | None = None  # housekeeping calls that this harness never logs
    rework: bool | None = None
    # A session's run, where the file knows it; the study file's placeholders win. With none, it is its own run.
    arm: str | None = None
    instance: str | None = None
    attempt: str | None = None  # labels that are not numbers are numbered in sorted order
    try_label: str | None = None
    # What tells apart sessions that their files name alike; see `stages/runs/tell_apart.py`.
    variant: str | None = None  # of an arm: its set-up, one part a line
    suite: str | None = None  # of an instance
    batch: str | None = None  # of an attempt

    def was_active(self, time: str | None) -> None:
        """For times in the order of the log."""
        self.started, self.ended = self.started or time, time or self.ended


class Gap(Record, kw_only=True, omit_defaults=True, gc=False):
    """Spend known or feared to exist, with no usable count."""

    agent_id: str | None = None  # None: the first agent that this file logs, else the file's run
    reason: str
    role: Role | None = None  # None takes the agent's
    unit: Unit = "call"  # which of the user's caps bounds it
    # What is lost, where the agent's other calls can stand in for it: a reply, a compaction of its context,
    # a line that may have held a reply, or whatever came after the log's end. Anything else gets no estimate.
    # The `rest` of a child's log counts as its end, unless its parent saw it finish.
    lost: Lost | None = None
    closable: bool = True  # whether a harness total includes it
    via_call: str | None = None
    unless_call: str | None = None  # void if any file holds a call with this id
    timestamp: str | None = None


class Outcome(Record, kw_only=True, omit_defaults=True, gc=False):
    """A statement about a run's result or time. Name the run, or a session in it through `agent_id`.

    grade: grades of one run must agree. One with no verdict and no score is absent, and `reason` may say why.
    rejudge: the last conclusive one overrides the grade.
    default: applies only to a run that the study has from elsewhere and that has no grade.
    exclude_run, exclude_instance: the grading failed, as `reason` says.
    """

    kind: Literal["grade", "rejudge", "default", "exclude_run", "exclude_instance"] = "grade"
    arm: str | None = None
    instance: str | None = None
    attempt: str | None = None
    try_label: str | None = None
    agent_id: str | None = None
    resolved: bool | None = None
    score: float | None = None
    wall_s: float | None = None
    ending: Ending | None = None  # the harness's word, which wins over a session's
    wait_s: float | None = None  # time spent waiting for a person
    reason: str | None = None


class Label(Record, kw_only=True, omit_defaults=True, gc=False):
    """A property of an instance, to slice by."""

    instance: str
    name: str
    value: str


class Problem(Record, kw_only=True, omit_defaults=True, gc=False):
    """The kind `unplaced` is spend, known or feared, that belongs to no run: the study's own total is then unknown."""

    kind: str
    detail: str


RECORD_KINDS = ("calls", "agents", "totals", "gaps", "outcomes", "labels", "problems")


class Block(Struct, array_like=True):
    """Many records of one kind, as an Arrow stream with a column for each field that is set.

    They are taken as they are, so they must hold no name that `storage.privacy` would hide.
    """

    length: int
    stream: bytes


class Evidence(Struct):
    calls: list[Call] = []
    agents: list[Agent] = []
    totals: list[Total] = []
    gaps: list[Gap] = []
    outcomes: list[Outcome] = []
    labels: list[Label] = []
    problems: list[Problem] = []
    blocks: dict[str, list[Block]] = {}  # by kind; only from a reader that no other reader calls
    writer: str | None = None  # of the calls and totals that name none
    follow: list[str] = []  # `Source.path` of files or folders that belong to the same run and must be read too

    def merge(self, other: "Evidence", file: str | None = None) -> None:
        """Take in what was read apart. `file` is where it came from, if that is not the file being read."""
        for usage in (*other.calls, *other.totals):
            usage.writer = usage.writer or other.writer
        for kind in RECORD_KINDS:
            records = getattr(other, kind)
            for record in records if file else ():
                record.file = record.file or file
            getattr(self, kind).extend(records)

    def clear(self) -> None:
        for kind in (*RECORD_KINDS, "blocks", "follow"):
            getattr(self, kind).clear()
        self.writer = None

    def problem(self, kind: str, detail: str, line: int | None = None, file: str | None = None) -> None:
        self.problems.append(Problem(kind=kind, detail=detail, line=line, file=file))

    def gap(
        self,
        agent_id: str | None,
        reason: str,
        line: int | None = None,
        *,
        role: Role | None = None,
        unit: Unit = "call",
        lost: Lost | None = None,
        closable: bool = True,
        timestamp: str | None = None,
        file: str | None = None,
    ) -> Gap:
        gap = Gap(agent_id=agent_id, reason=reason, role=role, unit=unit, lost=lost, closable=closable)
        gap.timestamp, gap.file, gap.line = timestamp, file, line
        self.gaps.append(gap)
        return gap

    def assign_gaps(self, agent_id: str | None) -> None:
        """Those that name no agent become this one's."""
        for gap in self.gaps:
            gap.agent_id = gap.agent_id or agent_id

    def add(self, usage: Call | Total) -> None:
        if isinstance(usage, Call):
            self.calls.append(usage)
        else:
            self.totals.append(usage)

    def count(self, value: object, field: str, line: int | None = None, file: str | None = None) -> int | None:
        """A token count, or None. A bad one is listed, and makes an incomplete call on that line `invalid`."""
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if type(value) is int and 0 <= value <= limits.COUNT:
            return value
        if value is not None:
            shown = value if isinstance(value, int | float) else f"a {type(value).__name__}"
            self.problem("invalid_count", f"{field} is {shown}, not a count of tokens", line, file)
        return None


def amount(value: object) -> float | None:
    """A finite, non-negative number of dollars or seconds, or None."""
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e15:
        return float(value)
    return None


def iso_time(seconds: float | None) -> str | None:
    """Seconds since 1970 as an evidence timestamp; None if they cannot be a date."""
    if seconds is None or not 0 <= seconds < 1e10:
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat()
