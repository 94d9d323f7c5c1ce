"""Pi: a session file, which is a tree of entries, or the events of `--mode json`. Every branch was paid for."""

import re
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from msgspec import UNSET, Raw, Struct

from fullcount.formats.evidence import Agent, Call, Ending, Evidence, Gap, Role, amount
from fullcount.formats.kit import writers
from fullcount.formats.kit.counts import convert, counts_in
from fullcount.formats.kit.failures import ending_after, was_free
from fullcount.formats.kit.fields import digest, from_ms, mapping, text, unique_id
from fullcount.formats.kit.foreign import own_events
from fullcount.formats.kit.gaps import broken_line, lost_child
from fullcount.formats.kit.sellers import custom_terms
from fullcount.formats.kit.signs import has_any
from fullcount.formats.kit.tools import ToolLog
from fullcount.formats.source import UNDECODABLE, Source

HEADER = re.compile(rb'^\{"type": ?"session", ?(?:"version": ?\d+, ?)?"id": ?"[^"]*", ?"timestamp":', re.MULTILINE)
RECORD = re.compile(
    rb'(?m)^\{"type": ?"(?:message(?:_start|_update|_end)?|(?:turn|agent|tool_execution)_\w+'
    rb'|\w*compaction\w*|branch_summary|usage|entry_appended)",.*?"(?:cacheRead": ?\d+, ?"cacheWrite|tokensBefore)":'
)
OWN_TYPE = re.compile(
    r"session|message|(?:message|agent|turn|tool_execution|auto_retry)_(?:start|update|end|settled)|\w*compaction\w*"
    r"|\w+_change|branch_summary|usage|entry_appended|response"
)
FIELDS = ("input", "output", "cacheRead", "cacheWrite", "reasoning", "totalTokens")  # in the order of Counts
ENDINGS: dict[object, Ending] = {"stop": "finished", "length": "limit"}
TWICE = "Pi before 0.70 counted this API's reasoning twice"


class Block(Struct, gc=False):
    type: Any = None
    id: Any = None
    name: Any = None


class Message(Struct, gc=False, rename="camel"):
    role: str
    content: Raw = Raw(b"[]")
    timestamp: float | str = 0
    api: Any = None
    provider: Any = None
    model: Any = None
    response_id: str = ""
    stop_reason: str = ""
    error_message: Any = None
    usage: Any = None
    tool_name: Any = None
    tool_call_id: Any = None
    details: Raw = Raw(b"{}")


class Summary(Struct, gc=False, rename="camel"):
    summary: str = ""
    usage: Any = None


class Entry(Summary, gc=False, rename="camel", kw_only=True):
    type: str
    id: Any = None
    parent_id: Any = UNSET  # null in the first entry
    timestamp: Any = None
    parent_session: Any = None
    branched_from: Any = None
    thinking_level: Any = None
    provider: Any = None
    model: Any = None
    message: Message | str | None = None
    result: Raw = Raw(b"null")


class Child(Struct, rename="camel"):
    """What the `subagent` extension keeps of a child, which has no session of its own."""

    messages: list[Message] = []
    agent: Any = None


class Details(Struct):
    results: list[Child] = []


ENTRY, BLOCKS, DETAILS = (msgspec.json.Decoder[Any](kind) for kind in (Entry, list[Block], Details))
SUMMARY = msgspec.json.Decoder(Summary | None)


def recognises(source: Source) -> bool:
    head, start = source.head, source.head[:4096]
    if b'"session"' in start and HEADER.search(start):
        return True
    return has_any(head, (b'cacheWrite":', b'tokensBefore":')) and RECORD.search(head) is not None


def read(source: Source, evidence: Evidence) -> None:
    evidence.writer = writers.of(source, "Pi").name
    thread, seen, tools = None, set(), ToolLog()
    entries = source.records(ENTRY, partial(broken_line, evidence))
    for line, entry in own_events(entries, _is_own, source, evidence):
        if entry.type == "session" or (thread is None and entry.type != "title"):
            name = text(entry.id) if entry.type == "session" else None
            agent = Agent(agent_id=name or f"pi:{digest(source.head)}", name="pi", line=line)
            thread = Thread(agent, evidence, tools, source)
            thread.agent.started = text(entry.timestamp)
            thread.is_fork = bool(entry.parent_session or entry.branched_from)
            if entry.type not in ("session", "agent_start", "response"):  # `--mode rpc` prints no header
                thread.add_gap("the log's start is lost", line, closable=False)
        if thread is None:
            continue
        if text(entry.parent_id) and entry.parent_id not in seen:
            thread.add_gap("an entry is missing", line, lost="line")
        seen.add(text(entry.id))
        thread.add_entry(entry, line)
    tools.finish()


def _is_own(entry: Entry) -> bool:
    return entry.parent_id is not UNSET or OWN_TYPE.fullmatch(entry.type) is not None


class Thread:
    """One agent's messages, in order."""

    def __init__(self, agent: Agent, evidence: Evidence, tools: ToolLog, source: Source) -> None:
        self.agent, self.evidence, self.tools, self.source = agent, evidence, tools, source
        self.writer = writers.of(source, "Pi")  # for the latest reply's provider
        self.last: Call | None = None  # the latest reply
        self.is_fork = self.is_copy = self.thinks = False
        self.time: str | None = None
        agent.finished = False
        evidence.agents.append(agent)

    def add_entry(self, entry: Entry, line: int) -> None:
        agent, kind, message = self.agent, entry.type, entry.message
        sent = from_ms(message.timestamp) if isinstance(message, Message) else None
        self.time = time = text(entry.timestamp) or sent or self.time
        self.is_copy = self.is_fork and (time or "") < (agent.started or "")
        self.thinks = entry.thinking_level != "off" if entry.thinking_level else self.thinks
        if time and not self.is_fork:  # early versions wrote the header after the first reply
            agent.started = min(agent.started or time, time)
        agent.ended = max(agent.ended or "", time or "", agent.started or "") or None
        if kind in ("message", "message_end"):
            if isinstance(message, Message):
                self.add_message(message, line)
            else:
                self.add_gap("unreadable line", line, lost="line")
        elif kind in ("agent_start", "turn_start") or kind.endswith("compaction_start"):
            agent.finished = False
        elif kind == "agent_end":
            agent.finished = True
        elif kind in ("compaction", "branch_summary"):
            self.add_summary(entry, line)
        elif kind.endswith("compaction_end"):
            self.add_summary(SUMMARY.decode(entry.result) or Summary(), line)
            agent.finished = agent.ending is not None
        elif kind == "usage":
            call = self.add_call(digest(entry.id, time), entry.usage, line, "side")
            call.provider, call.model = text(entry.provider) or call.provider, text(entry.model) or call.model

    def add_message(self, message: Message, line: int) -> None:
        if message.role == "assistant":
            self.add_reply(message, line)
        elif message.role in ("user", "toolResult"):
            self.agent.finished, self.agent.ending = False, None
            if message.role == "toolResult":
                self.tools.answered(text(message.tool_call_id), len(message.content))
                self.add_tool_spend(message, line)
        elif message.usage:
            self.add_gap("unreadable line", line, lost="line")

    def add_reply(self, message: Message, line: int) -> None:
        stop, usage = message.stop_reason, mapping(message.usage)
        self.agent.finished = stop in (*ENDINGS, "error", "aborted")
        self.agent.ending = ending_after(message.error_message) if stop == "error" else ENDINGS.get(stop)
        began = message.response_id or usage.get("input") or usage.get("output") or len(message.content) > len("[]")
        if stop == "error" and not began and was_free(message.error_message):
            return
        name = unique_id(message.response_id) or digest(message.timestamp, *map(usage.get, FIELDS[:4]))
        self.writer = writers.of(self.source, "Pi", provider=text(message.provider))
        call = self.last = self.add_call(name, usage, line)
        call.provider, call.model, call.reply_bytes = text(message.provider), text(message.model), len(message.content)
        call.modifier = custom_terms(call.provider)
        if stop in ("aborted", "error"):
            call.mark_cut()
        blocks: list[Block] = []
        with suppress(*UNDECODABLE):
            blocks = BLOCKS.decode(message.content)
        for block in blocks:
            if block.type == "toolCall":
                self.tools.used(call, text(block.id), str(block.name))
        may_reason = self.thinks or any(block.type == "thinking" for block in blocks)
        if message.api == "openai-completions" and "reasoning" not in usage and may_reason and call.output_tokens:
            call.doubt = TWICE

    def add_tool_spend(self, message: Message, line: int) -> None:
        children: list[Child] = []
        with suppress(*UNDECODABLE):
            children = DETAILS.decode(message.details).results
        if any(child.messages for child in children):
            for number, child in enumerate(children):
                self.add_child(child, number, message, line)
        elif message.usage:
            self.add_call(digest(message.timestamp, message.usage), message.usage, line, "side")
        elif message.tool_name in self.writer.spawning_tools and self.last:
            self.evidence.gaps.append(lost_child(self.last))

    def add_child(self, child: Child, number: int, result: Message, line: int) -> None:
        via = self.last.call_id if self.last else None
        name = f"pi:{digest(result.timestamp, number, via)}"
        agent = Agent(agent_id=name, parent_id=self.agent.agent_id, via_call=via, line=line)
        thread = Thread(agent, self.evidence, self.tools, self.source)
        thread.is_copy, thread.time = self.is_copy, self.time
        for message in child.messages:
            thread.add_message(message, line)

    def add_summary(self, entry: Summary, line: int) -> None:
        if entry.usage:
            counts = map(mapping(entry.usage).get, FIELDS[:4])
            self.add_call(digest(entry.summary, *counts), entry.usage, line, "side")
        else:
            via = self.last.call_id if self.last and self.is_copy else None
            self.add_gap("a summary's usage is not logged", line, role="side", lost="compaction", via_call=via)

    def add_call(self, name: str, usage: object, line: int, role: Role | None = None) -> Call:
        usage, evidence = mapping(usage), self.evidence
        call = Call(call_id=name, agent_id=self.agent.agent_id, role=role, line=line, timestamp=self.time)
        call.copy = self.is_copy
        if self.last:
            call.provider, call.model, call.modifier = self.last.provider, self.last.model, self.last.modifier
        convert(call, counts_in(usage, FIELDS, evidence, line), self.writer, evidence)
        if (hourly := evidence.count(usage.get("cacheWrite1h"), "cacheWrite1h", line)) is not None:
            call.cache_write_1h_tokens = call.cache_write_tokens and min(hourly, call.cache_write_tokens)
        call.cost_reported_usd = amount(mapping(usage.get("cost")).get("total")) or None
        evidence.calls.append(call)
        return call

    def add_gap(self, reason: str, line: int, **details: Any) -> None:
        gap = Gap(agent_id=self.agent.agent_id, reason=reason, line=line, timestamp=self.time, **details)
        self.evidence.gaps.append(gap)
