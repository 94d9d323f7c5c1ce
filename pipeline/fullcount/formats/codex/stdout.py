"""The events of `codex exec --json`: the driver's running total after each turn, and its children's ids."""

from typing import Any

import msgspec
from msgspec import Struct

from fullcount.evidence import Agent, Evidence, Gap, Total
from fullcount.formats.codex.lines import Item, TokenUsage
from fullcount.formats.codex.usage import ZERO, Counts, add_usage, counts_of, is_rejection, minus
from fullcount.formats.kit.counts import zero_total
from fullcount.formats.kit.gaps import broken_line
from fullcount.source import Source


class Event(Struct, gc=False):
    type: str | None = None
    thread_id: str | None = None
    item: Item | None = None
    usage: TokenUsage | None = None
    message: Any = None
    error: Any = None


DECODER = msgspec.json.Decoder(Event)


def read_stdout(source: Source, evidence: Evidence) -> None:
    threads: dict[str, Thread] = {}
    current: Thread | None = None

    def on_broken(number: int, text: bytes, cause: str) -> None:
        broken_line(evidence, number, text, cause, current.id if current else None)

    for line, event in source.records(DECODER, on_broken):
        if event.type == "thread.started" or current is None:
            thread_id = event.thread_id or f"codex:{source.label}"
            if not event.thread_id and not str(event.type).startswith(("thread.", "turn.", "item.")):
                continue
            current = threads.get(thread_id) or threads.setdefault(thread_id, Thread(thread_id, evidence))
            if not event.thread_id:
                current.gap("output has no header", line)
        current.add(event, line)
    for thread in threads.values():
        thread.close()


class Thread:
    def __init__(self, thread_id: str, evidence: Evidence) -> None:
        self.id = thread_id
        self.evidence = evidence
        self.agent = Agent(agent_id=thread_id)
        evidence.agents.append(self.agent)
        self.totals: list[Counts] = []
        self.in_turn = False
        self.uncounted = False  # the model worked after the latest total
        self.rejected = False
        self.item_ids: set[str | None] = set()  # numbered from `item_0` by each process
        self.collaborates = False  # it used a tool for working with children
        self.names_children = False

    def add(self, event: Event, line: int) -> None:
        if event.item:
            self.item_ids.add(event.item.id)
            self.collaborates |= event.item.type == "collab_tool_call"
        if event.type == "turn.started":
            if self.in_turn:
                self.gap("turn never ended", line)
            self.in_turn = True
        elif event.type == "turn.completed":
            self.add_total(event.usage or TokenUsage(), line)
            self.in_turn = self.uncounted = False
        elif event.type == "turn.failed":
            self.in_turn, self.rejected = False, is_rejection(event.error)
            if not self.rejected:
                self.gap("turn failed", line)
        elif event.type == "error":
            if "stream disconnected" in str(event.message) and not is_rejection(event.message):
                self.gap("stream broke off", line)
        elif event.item and event.item.type != "error":
            self.uncounted = True
            if event.item.tool == "spawn_agent" and event.item.receiver_thread_ids:
                self.names_children = True
                self.evidence.agents.extend(
                    Agent(agent_id=child_id, parent_id=self.id, logged=False, line=line)
                    for child_id in event.item.receiver_thread_ids
                )

    def add_total(self, usage: TokenUsage, line: int) -> None:
        counts = counts_of(usage)
        if counts == ZERO or (self.uncounted and self.totals[-1:] == [counts]):
            self.gap("turn has no usage", line)
            return
        if counts and self.totals and min(minus(counts, self.totals[-1])) < 0 and counts not in self.totals:
            self.evidence.problem("disagreement", "the running total went down", line)
            self.gap("running total went down", line)
        self.totals.append(counts or ZERO)
        total = Total(agent_id=self.id, series=self.id, line=line)
        add_usage(total, usage, counts, self.evidence)
        if counts is None or usage.input_tokens == 0:
            self.gap("turn has no usable count", line)
        self.evidence.totals.append(total)

    def gap(self, reason: str, line: int | None = None) -> None:
        self.evidence.gaps.append(Gap(agent_id=self.id, reason=reason, unit="worker", closable=False, line=line))

    def close(self) -> None:
        lacks_items = self.item_ids != {f"item_{number}" for number in range(len(self.item_ids))}
        if lacks_items and self.collaborates and not self.names_children:
            self.gap("lines that named children are missing")
        self.agent.finished = not (self.in_turn or self.uncounted) and (bool(self.totals) or self.rejected)
        if self.agent.finished and not self.totals:
            self.evidence.totals.append(zero_total(self.id))
