"""`--output-format stream-json` and `json`. Their calls have placeholder output, so `result` events carry the sum."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from fullcount.evidence import Agent, Call, Evidence, Gap, Total, amount
from fullcount.formats.claude_code import records
from fullcount.formats.claude_code.calls import CallLog, mark_cut
from fullcount.formats.claude_code.children import ENDED_BY_ITSELF, SPAWN_TOOLS, Spawns, child_id
from fullcount.formats.claude_code.damage import may_hold_usage
from fullcount.formats.claude_code.records import ABSENT, AnyToolResult, Message
from fullcount.formats.claude_code.thread import UNLOGGED
from fullcount.formats.claude_code.totals import session_totals
from fullcount.formats.claude_code.usage import as_call, read_usage
from fullcount.source import UNDECODABLE, Source, decode_cause

KINDS = ("input_tokens", "cache_write_tokens", "cache_read_tokens", "output_tokens")


class Delta(Struct):
    stop_reason: str | None = None


class ApiEvent(Struct):
    type: str | None = None
    message: Message | None = None
    delta: Delta | None = None
    usage: Raw = ABSENT


class ChildCounts(Struct):
    killed: dict[str, int] = {}


class Event(Struct, gc=False):
    type: str | None = None
    subtype: str | None = None
    message: Message | str | None = None
    parent_tool_use_id: str | None = None
    session_id: str | None = None
    uuid: str | None = None
    timestamp: str | None = None
    request_id: str | None = None
    tool_use_result: AnyToolResult = None
    event: ApiEvent | None = None
    task_id: str | None = None
    tool_use_id: str | None = None
    task_type: str | None = None
    status: Any = None
    error_status: Any = None
    usage: Raw = ABSENT
    modelUsage: Raw = ABSENT
    total_cost_usd: Any = None
    duration_ms: Any = None
    is_error: bool | None = None
    result_index: int | None = None
    terminal_reason: str | None = None
    subagent_stats: ChildCounts | None = None


EVENT = msgspec.json.Decoder(Event)
DOCUMENT = msgspec.json.Decoder(list[Event] | Event)


def counts(row: Call | Total) -> tuple[int, ...]:
    return tuple(getattr(row, kind) or 0 for kind in KINDS)


def size(rows: list[Total]) -> int:
    return sum(sum(counts(row)) for row in rows)


def seconds(result: Event) -> float | None:
    return (amount(result.duration_ms) or 0) / 1000 or None


class StdoutReader:
    def __init__(self, source: Source, evidence: Evidence) -> None:
        self.source = source
        self.evidence = evidence
        self.calls = CallLog(evidence)
        self.spawns = Spawns()
        self.session = ""
        self.drivers: dict[str, Agent] = {}
        self.last_calls: dict[str, Call] = {}
        self.ended: dict[str, bool] = {}  # by tool-use id
        self.results: set[object] = set()
        self.after_result: list[Gap] = []
        self.latest: dict[str, list[Total]] = {}  # by session

    def read(self) -> None:
        try:
            for number, event in self.events():
                if event.session_id or not self.session:
                    self.session = event.session_id or self.session or self.source.label
                if self.session not in self.drivers:
                    self.drivers[self.session] = Agent(agent_id=self.session, line=number, unlogged=UNLOGGED)
                self.handle(number, event)
        finally:
            self.finish()

    def events(self) -> Any:
        if self.source.head.lstrip().startswith((b"[{", b"[\n", b"[\r", b"{\n", b"{\r")):
            try:
                document = self.source.document(DOCUMENT)
                return ((1, event) for event in (document if isinstance(document, list) else [document]))
            except UNDECODABLE as error:
                self.broken(1, b"", decode_cause(error))
                return ()
        return self.source.records(EVENT, self.broken)

    def handle(self, number: int, event: Event) -> None:
        driver = self.drivers[self.session]
        if event.timestamp:
            driver.started, driver.ended = driver.started or event.timestamp, event.timestamp
        agent_id = self.session
        if event.parent_tool_use_id and event.type != "tool_progress":
            agent_id = child_id(self.session, event.parent_tool_use_id)
        message = event.message if isinstance(event.message, Message) else None
        if event.type == "user" and message:
            self.user(event, message, agent_id)
        elif message:
            self.assistant(number, event, message, agent_id)
        elif event.event is not None:
            self.api_event(number, event, event.event, agent_id)
        elif event.type == "result":
            self.result(number, event)
        elif event.type == "system":
            self.system(number, event)

    def assistant(self, number: int, event: Event, message: Message, agent_id: str) -> None:
        if message.model == "<synthetic>" or not (event.type in ("assistant", "stream_event") or len(message.usage)):
            return
        call = self.calls.add(number, message, agent_id, event.timestamp, event.request_id, event.uuid)
        call.copy = True  # the session file, if there is one, knows more
        self.last_calls[agent_id] = call
        self.drivers[self.session].finished = False  # until a result follows
        if event.parent_tool_use_id and event.parent_tool_use_id not in self.spawns.by_tool_use:
            self.spawns.asked(event.parent_tool_use_id, self.session, self.session, number, None).finished = None
        for block in message.content if isinstance(message.content, list) else ():
            if block.name in SPAWN_TOOLS and block.id:
                self.spawns.asked(block.id, self.session, agent_id, number, call)

    def api_event(self, number: int, event: Event, inner: ApiEvent, agent_id: str) -> None:
        """With `--include-partial-messages`, the API's own events give the final output."""
        if inner.message is not None:
            self.assistant(number, event, inner.message, agent_id)
        elif inner.type == "message_delta" and (call := self.last_calls.get(agent_id)) and len(inner.usage):
            final = read_usage(inner.usage, number, self.evidence)
            if final.output_tokens is not None and call.output_tokens is None:
                call.output_tokens, call.output_floor = final.output_tokens, 0

    def user(self, event: Event, message: Message, agent_id: str) -> None:
        text = message.opening()
        if records.CUT_OFF_NOTE in text[:60] and agent_id in self.last_calls:
            mark_cut(self.last_calls[agent_id])
        for block in message.content if isinstance(message.content, list) else ():
            self.spawns.answered(block, event.tool_use_result, self.session)

    def system(self, number: int, event: Event) -> None:
        if event.subtype == "task_started" and event.task_type == "local_agent" and event.tool_use_id:
            child = self.spawns.asked(event.tool_use_id, self.session, self.session, number, None)
            child.agent_id = child_id(self.session, event.task_id or event.tool_use_id)
        elif event.subtype == "task_notification" and event.tool_use_id:
            self.ended[event.tool_use_id] = event.status in ENDED_BY_ITSELF
        elif event.subtype == "api_retry" and not isinstance(event.error_status, int):
            self.gap("request failed with no HTTP status", number, closable=False)
        elif event.subtype == "compact_boundary":
            self.gap("compaction call with no usage on disk", number).role = "side"

    def result(self, number: int, event: Event) -> None:
        session = self.session
        identity = event.uuid or (session, bytes(event.usage), event.duration_ms)
        if identity in self.results:
            return
        self.results.add(identity)
        while self.after_result:
            self.after_result.pop().closable = True
        self.drivers[session].finished = None
        if (event.terminal_reason or "").startswith("aborted") or event.subtype == "error_during_execution":
            self.gap("run was aborted", number, closable=False)
        if event.subagent_stats and any(event.subagent_stats.killed.values()) and not self.spawns.by_tool_use:
            self.gap("a child was stopped before it finished", number, closable=False).role = "worker"

        series = str(event.uuid or identity)
        own = self.own_total(number, event, series)
        # Client 1.0 has no modelUsage; a broken one, unlike an absent one, leaves the rest unknown.
        totals = session_totals(event.modelUsage, session, None, number, self.evidence) if len(event.modelUsage) else []
        if totals and not size(totals) and (own is not None or not event.is_error):
            totals = None  # a zero for work that happened
        if not totals:
            if totals is None or (own is not None and session not in self.last_calls):
                self.gap("the result has no total that includes children", number).role = "unattributed"
            if own is not None:
                own.cost_reported_usd = amount(event.total_cost_usd) or None
                self.evidence.totals.append(own)
            return
        self.continue_series(event, own, totals, series)
        if own is None:
            return
        holding = [total for total in totals if all(a >= b for a, b in zip(counts(total), counts(own), strict=True))]
        if session not in self.last_calls and holding:
            own.model = holding[0].model
        for total in holding[:1] if event.result_index == 0 else ():
            # A fork's stdout does not name its origin, whose total shows only as the excess over this turn.
            before = tuple(a - b for a, b in zip(counts(total), counts(own), strict=True))
            for row in totals:
                row.mark, row.inherits = f"{total.model}:{counts(total)}", f"{total.model}:{before}"
        self.evidence.totals.append(own)
        if size(totals) == size([own]):
            own.cost_reported_usd = amount(event.total_cost_usd) or None
        elif session not in self.last_calls:  # `json` output: nothing says who spent the rest
            for total in totals:
                total.role = "unattributed"

    def own_total(self, number: int, event: Event, series: str) -> Total | None:
        """`usage`: the driver's own calls in this turn."""
        usage = as_call(read_usage(event.usage, number, self.evidence), True, "", self.session, number, None, None)
        if any(getattr(usage, kind) is None for kind in KINDS):
            return None
        shared = {name: getattr(usage, name) for name in (*KINDS, "cache_write_1h_tokens", "web_searches", "mode")}
        last_call = self.last_calls.get(self.session)
        return Total(
            agent_id=self.session,
            series=f"{series}:own",
            model=last_call.model if last_call else None,
            duration_s=seconds(event),
            timestamp=self.drivers[self.session].ended,
            line=number,
            **shared,
        )

    def continue_series(self, event: Event, own: Total | None, totals: list[Total], series: str) -> None:
        """Newer clients count across resumes; older ones start again with each process."""
        earlier = self.latest.get(self.session, [])
        growth = size(totals) - size(earlier)
        continues = bool(earlier) and (growth == 0 or growth >= size([own] if own else []))
        duration = seconds(event)
        if continues:
            duration = duration and earlier[0].duration_s and duration + earlier[0].duration_s
            self.evidence.totals = [t for t in self.evidence.totals if all(t is not e for e in earlier)]
        cumulative = event.result_index is not None
        for total in totals:
            total.series = self.session if cumulative else series
            total.duration_s = duration
            total.timestamp = self.drivers[self.session].ended
        self.latest[self.session] = totals
        self.evidence.totals += totals

    def gap(self, reason: str, line: int, *, closable: bool = True) -> Gap:
        self.evidence.gaps.append(Gap(agent_id=self.session or None, reason=reason, line=line, closable=closable))
        return self.evidence.gaps[-1]

    def broken(self, number: int, text: bytes, cause: str) -> None:
        self.evidence.problem("broken_line", cause, number)
        # Plain text after a result is the shell's; JSON is a later turn, which that result does not cover.
        if self.results and text.lstrip().startswith(b"{"):
            self.after_result.append(self.gap("unreadable line that may have held usage", number, closable=False))
        elif may_hold_usage(text):
            gap = self.gap("unreadable line that may have held usage", number)
            gap.role = "worker" if b'"parent_tool_use_id":"' in text else None

    def finish(self) -> None:
        own_ids = {}
        for tool_use, child in self.spawns.by_tool_use.items():
            own_ids[child.spawn_id] = child.agent_id
            if tool_use in self.ended:
                child.finished = self.ended[tool_use]
            elif child.finished is False and tool_use in self.spawns.unanswered and self.results:
                child.finished = None  # a result comes only after foreground children end
        for call in self.evidence.calls:
            call.agent_id = own_ids.get(call.agent_id, call.agent_id)
        for child in self.spawns.by_tool_use.values():
            child.parent_id = own_ids.get(child.parent_id, child.parent_id)
        self.evidence.agents += (*self.drivers.values(), *self.spawns.by_tool_use.values())
