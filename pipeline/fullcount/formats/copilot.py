"""Copilot CLI: a session's `events.jsonl`, children included, or the same events as `--output-format json` prints."""

import re
from collections import Counter, defaultdict
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET, Raw, Struct

from fullcount.formats.evidence import Agent, Call, Evidence, Lost, Total
from fullcount.formats.kit import sqlite, writers
from fullcount.formats.kit.counts import Counts, convert
from fullcount.formats.kit.documents import ABSENT
from fullcount.formats.kit.failures import ending_after, was_free
from fullcount.formats.kit.fields import digest, mapping, objects, text
from fullcount.formats.kit.foreign import own_events
from fullcount.formats.kit.gaps import broken_line, stops_before
from fullcount.formats.kit.tools import ToolLog
from fullcount.formats.source import Source
from fullcount.study import Writer

EVENTS, STORE = "events.jsonl", "session-store.db"
OWN_TYPE = re.compile(r"(?:session|user|assistant|subagent|model|tool)\.\w+")
EVENT = re.compile(rb'\{"type": ?"%b", ?"data": ?\{' % OWN_TYPE.pattern.encode())
SIGNS = (b'"parentId":', b'"copilotVersion":', b'"ephemeral":')
FIELDS = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens", "reasoningTokens")  # as in Counts
OLD_FIELDS = {"inputTokens": "input", "outputTokens": "output", "cacheReadTokens": "cachedInput"}  # of a compaction
SELLER = "github-copilot"


class Data(Struct, gc=False, rename="camel"):
    session_id: Any = None
    model: Any = None
    api_call_id: str | None = None
    message_id: Any = None
    output_tokens: Any = None
    usage: Any = None
    content: Raw = ABSENT
    result: Raw = ABSENT
    tool_requests: Any = None
    tool_call_id: Any = None
    parent_tool_call_id: Any = None
    compaction_tokens_used: Any = None
    model_metrics: Any = None
    accounting_snapshot: Raw = ABSENT
    total_premium_requests: Any = None
    message: Any = None
    status_code: Any = None


class Event(Struct, gc=False, rename="camel"):
    type: str
    data: Data = msgspec.field(default_factory=Data)
    id: Any = None
    parent_id: Any = UNSET  # null in the first event
    timestamp: Any = None
    agent_id: Any = None
    session_id: Any = None  # of the printed `result`


class Spent(NamedTuple):
    call: Call
    counts: Counter[str]
    process: int


DECODER = msgspec.json.Decoder(Event)


def entry(folder: Source, names: set[str]) -> str | None:
    """The rest of a session's folder is its plans, checkpoints and copies of files."""
    return EVENTS if {EVENTS, "workspace.yaml"} <= names and _is_events(folder / EVENTS) else None


def recognises(source: Source) -> bool:
    if source.name.startswith(STORE):
        return source.parent.find("session-state") is not None
    if source.name in ("copilot-usage.json", "copilot-usage-baseline.json"):  # Harbor's copies of a shutdown's totals
        return source.parent.find("copilot") is not None
    return _is_events(source)


def _is_events(source: Source) -> bool:
    return bool(EVENT.match(source.head)) and any(sign in source.head for sign in SIGNS)


def read(source: Source, evidence: Evidence) -> None:
    if source.name == STORE:
        _read_store(source, evidence)
    elif _is_events(source):
        records = source.records(DECODER, partial(broken_line, evidence))
        events = list(own_events(records, _is_own, source, evidence))
        for gap in evidence.gaps:  # a broken line may be a compaction, or come after the last total
            gap.closable = False
        named = (event.data.session_id if event.type == "session.start" else event.session_id for _, event in events)
        name = next(filter(text, named), None)
        session = Session(name or f"copilot:{digest(source.head)}", writers.of(source, "Copilot CLI"), evidence)
        if not name and any(event.type == "session.shutdown" for _, event in events):
            session.add_gap(session.name, "the log's first lines are missing", 1, None)
        for line, event in {text(event.id) or line: (line, event) for line, event in events}.values():
            session.add(event, line)
        session.close()


def _is_own(event: Event) -> bool:
    return event.parent_id is not UNSET or event.type == "result" or OWN_TYPE.match(event.type) is not None


def _read_store(source: Source, evidence: Evidence) -> None:
    """It repeats each session's calls, which shows whose events are gone or cut short."""
    with sqlite.connect(source) as (database, _):
        columns = sqlite.columns(database, "assistant_usage_events")
        last_call = "max(created_at)" if "created_at" in columns else "NULL"
        query = f"SELECT session_id, {last_call} FROM assistant_usage_events GROUP BY 1"
        sessions = database.execute(query).fetchall() if columns else []
    for name, time in sessions:
        evidence.agents.append(Agent(agent_id=str(name), logged=False))
        if (events := source.parent.find(f"session-state/{name}/{EVENTS}")) and stops_before(events, time):
            reason = f"{STORE} has calls after the last of the session's events"
            evidence.gap(str(name), reason, unit="run", closable=False)


class Session:
    def __init__(self, name: str, writer: Writer, evidence: Evidence) -> None:
        self.name, self.evidence, self.tools, self.writer = name, evidence, ToolLog(), writer
        self.processes = [Agent(agent_id=name, name="copilot")]  # a resume starts another
        self.children: dict[str, Agent] = {}
        self.spent: dict[str, Spent] = {}
        self.waiting: set[str] = set()  # agents with a request that has no reply yet
        self.totals: defaultdict[str | None, Counter[str]] = defaultdict(Counter)  # by model, up to the last shutdown
        self.totalled = self.total_line = 0  # how many of `spent` they hold, and where they were stated
        self.until: str | None = None
        self.is_hosted = self.has_ended = False
        evidence.writer = self.writer.name

    def add(self, event: Event, line: int) -> None:
        kind, data, time = event.type, event.data, text(event.timestamp)
        if kind == "session.resume":
            self.end_process(line)
            self.processes.append(Agent(agent_id=self.name, name="copilot"))
            self.until = self.until or time
        process = self.processes[-1]
        process.was_active(time)
        agent = process
        if child := text(event.agent_id or data.parent_tool_call_id or (kind[:9] == "subagent." and data.tool_call_id)):
            new = Agent(agent_id=f"{self.name}/{child}", parent_id=self.name, started=time, line=line)
            agent = self.children.setdefault(child, new)
            agent.ended = time

        if kind in ("assistant.turn_start", "session.compaction_start", "user.message"):
            agent.ending, self.has_ended = None, self.has_ended and agent is not process
            if kind != "user.message":
                self.waiting.add(agent.agent_id)
        elif kind in ("assistant.message", "session.usage_record", "session.compaction_complete"):
            self.add_call(event, agent, line)
        elif kind == "tool.execution_complete":
            self.tools.answered(text(data.tool_call_id), len(data.result))
        elif kind in ("subagent.completed", "subagent.failed"):
            agent.finished = True
        elif kind == "session.error" and was_free(data.message, data.status_code):
            self.waiting.discard(agent.agent_id)
            agent.ending = ending_after(data.message)
        if kind in ("assistant.turn_end", "abort") and agent.agent_id in self.waiting:
            self.waiting.remove(agent.agent_id)
            self.add_gap(agent.agent_id, "a request has no reply", line, "reply")
        elif kind in ("session.shutdown", "result"):
            self.add_totals(data, line)
            self.has_ended = True

    def add_call(self, event: Event, agent: Agent, line: int) -> None:
        data, is_summary = event.data, event.type == "session.compaction_complete"
        usage = mapping(data.compaction_tokens_used if is_summary else data.usage)
        name = text(usage.get("apiCallId")) or data.api_call_id or text(data.message_id) or digest(event.id, line)
        call = Call(call_id=name, agent_id=agent.agent_id, line=line, timestamp=text(event.timestamp), reusable_id=True)
        call, counts, _ = self.spent.setdefault(name, Spent(call, Counter(), len(self.processes)))
        call.model, call.role = call.model or text(usage.get("model") or data.model), "side" if is_summary else None
        self.is_hosted |= usage.get("isByok") is False
        for field, count in self.counts({"outputTokens": data.output_tokens} | usage, line).items():
            counts[field] = max(counts[field], count)
        self.waiting.discard(agent.agent_id)
        if event.type == "assistant.message":
            call.reply_bytes = len(data.content) + len(str(data.tool_requests or ""))
            for use in objects(data.tool_requests):
                self.tools.used(call, text(use.get("toolCallId")), str(use.get("name")))
            agent.ending = "finished" if data.tool_requests == [] else None

    def counts(self, usage: dict[str, Any], line: int) -> Counter[str]:
        stated = {field: usage.get(field, usage.get(OLD_FIELDS.get(field, field))) for field in FIELDS}
        counts = {field: self.evidence.count(value, field, line) for field, value in stated.items()}
        return Counter({field: count for field, count in counts.items() if count is not None})

    def add_totals(self, data: Data, line: int) -> None:
        """A shutdown's totals are the session's so far, or in older versions one process's, and may leave compactions
        out. The output counts show which. What they leave out is added, so that `totals` is for the whole session."""

        def output(calls: list[Spent]) -> int:
            return sum(spent.counts["outputTokens"] for spent in calls)

        metrics = mapping(data.model_metrics)
        stated = {model: self.counts(mapping(mapping(used).get("usage")), line) for model, used in metrics.items()}
        if not stated or not all(counts["inputTokens"] and "outputTokens" in counts for counts in stated.values()):
            return
        self.is_hosted |= bool(data.total_premium_requests)
        calls, stated_output = list(self.spent.values()), sum(counts["outputTokens"] for counts in stated.values())
        replies = output([spent for spent in calls if not spent.call.role])
        if data.accounting_snapshot or 0 < replies == stated_output or (self.totals and replies < stated_output):
            if not (data.accounting_snapshot or stated_output in (replies, output(calls))):
                self.add_gap(self.name, "a resumed session's total may leave earlier work out", line, None)
            self.totals.clear()
            in_scope = new = calls
        else:
            new = calls[self.totalled :]
            in_scope = [spent for spent in new if spent.process == len(self.processes)]
        if stated_output < output(in_scope) or not all(spent.counts["outputTokens"] for spent in in_scope):
            in_scope = [spent for spent in in_scope if not spent.call.role]
        held = {spent.call.call_id for spent in in_scope}
        for call, counts, _ in (spent for spent in new if spent.call.call_id not in held):
            stated[call.model or ""] = stated.get(call.model or "", Counter()) + counts
            call.cut = not counts["inputTokens"]
        for model, counts in stated.items():
            self.totals[model or None].update(counts)
        self.totalled, self.total_line, self.until = len(calls), line, None

    def end_process(self, line: int | None) -> None:
        process = self.processes[-1]
        for name in sorted(self.waiting):
            self.add_gap(name, "a request has no reply", line, "reply")
        process.finished = self.has_ended or process.ending is not None
        self.waiting, self.has_ended = set(), False

    def add_gap(self, agent_id: str, reason: str, line: int | None, lost: Lost | None) -> None:
        self.evidence.gap(agent_id, reason, line, lost=lost, closable=False)

    def close(self) -> None:
        self.end_process(None)
        self.tools.finish()
        self.evidence.agents += [*self.processes, *self.children.values()]
        self.evidence.calls += [spent.call for spent in self.spent.values()]
        rows: list[tuple[Call | Total, Counter[str]]] = [(spent.call, spent.counts) for spent in self.spent.values()]
        for model, counts in self.totals.items():
            total = Total(agent_id=self.name, scope="session", series=self.name, model=model, line=self.total_line)
            total.until = self.until
            if "claude" in (model or "") and counts["cacheReadTokens"] and not counts["cacheWriteTokens"]:
                del counts["cacheWriteTokens"]  # a false zero: what was read from Anthropic's cache was written to it
            self.evidence.totals.append(total)
            rows.append((total, counts))
        for row, counts in rows:
            row.provider = SELLER if self.is_hosted else None
            convert(row, Counts(*map(counts.get, FIELDS)), self.writer, self.evidence)
