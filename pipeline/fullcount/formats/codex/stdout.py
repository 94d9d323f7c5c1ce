"""The events of `codex exec --json`: the driver's running total after each turn, and its children's ids."""

import re
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from fullcount.formats.codex.lines import Item, TokenUsage
from fullcount.formats.codex.related import first_child
from fullcount.formats.codex.usage import WRITER, ZERO, Counts, add_usage, as_usage, counts_of, minus, was_free
from fullcount.formats.evidence import Agent, Evidence, Total
from fullcount.formats.kit import writers
from fullcount.formats.kit.counts import zero_total
from fullcount.formats.kit.failures import ending_after
from fullcount.formats.kit.foreign import own_events
from fullcount.formats.kit.gaps import broken_line
from fullcount.formats.source import Source
from fullcount.study import Writer

PREFIXES = ("thread.", "turn.", "item.")  # of its events' types
RETRY = re.compile(r"^Reconnecting.*\(|stream (?:disconnected|error)")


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
    writer = writers.of(source, WRITER)
    evidence.writer = writer.name

    def on_broken(number: int, text: bytes, cause: str) -> None:
        known = len(evidence.gaps)
        broken_line(evidence, number, text, cause, current.id if current else None)
        for gap in evidence.gaps[known:]:  # a total vouches for its own turn, and not for what began another
            gap.closable = current is not None and current.state == "in turn" and b"collab_tool" not in text

    for line, event in own_events(source.records(DECODER, on_broken), _is_own, source, evidence):
        if event.type == "thread.started" or current is None:
            thread_id = event.thread_id or f"codex:{source.label}"
            if not event.thread_id and not str(event.type).startswith(PREFIXES):
                continue
            current = threads.get(thread_id) or threads.setdefault(thread_id, Thread(thread_id, writer, evidence))
            if not event.thread_id:
                current.gap("output has no header", line)
        current.add(event, line)
    ordered = list(threads.values())
    for index, thread in enumerate(ordered):
        # A script forks the run that it has just made, or the one that it began with.
        thread.close([ordered[0], ordered[index - 1]] if index else [])


def _is_own(event: Event) -> bool:
    return event.item is not None or event.type == "error" or str(event.type).startswith(PREFIXES)


class Stated(NamedTuple):
    usage: TokenUsage
    counts: Counts | None
    line: int
    process: int
    steps: int  # tool uses and messages so far


class Thread:
    def __init__(self, thread_id: str, writer: Writer, evidence: Evidence) -> None:
        self.id = thread_id
        self.writer = writer
        self.evidence = evidence
        self.agent = Agent(agent_id=thread_id)
        evidence.agents.append(self.agent)
        self.totals: list[Stated] = []
        self.processes = self.steps = 0
        self.state: Literal["due", "in turn", "ended"] = "due"  # a process always goes on to a turn
        self.worked_at: int | None = None  # where the model last worked, if no total has come since
        self.collaborates_at: int | None = None  # where it used a tool for working with children
        self.names_children = False

    def add(self, event: Event, line: int) -> None:
        if event.type == "thread.started":
            self.processes += 1
            self.state = "in turn" if self.state == "in turn" else "due"
        elif event.type == "turn.started":
            if self.state == "in turn":
                self.gap("turn never ended", line)
            self.state = "in turn"
        elif event.type == "turn.completed":
            self.add_total(event.usage or TokenUsage(), line)
            self.state, self.worked_at, self.agent.ending = "ended", None, "finished"
        elif event.type == "turn.failed":
            self.state, self.agent.ending = "ended", ending_after(event.error)
            if not was_free(event.error):
                self.gap("turn failed", line)
        elif event.type == "error":
            if RETRY.search(str(event.message)) and not was_free(event.message):
                self.gap("stream broke off", line)
        elif event.item and event.item.type != "error":
            self.steps += event.type == "item.completed" and event.item.type != "reasoning"
            self.add_item(event.item, line)

    def add_item(self, item: Item, line: int) -> None:
        self.worked_at = line
        if item.tool in self.writer.spawning_tools and item.receiver_thread_ids:
            self.names_children = True
            self.evidence.agents.extend(
                Agent(agent_id=child_id, parent_id=self.id, logged=False, line=line)
                for child_id in item.receiver_thread_ids
            )
        elif item.type == "collab_tool_call" and item.tool not in self.writer.spawning_tools:
            self.collaborates_at = line

    def add_total(self, usage: TokenUsage, line: int) -> None:
        counts = counts_of(usage)
        if counts == ZERO or (self.worked_at and self.totals and self.totals[-1].counts == counts):
            self.gap("turn has no usage", line)
            return
        if counts is None or usage.input_tokens == 0:
            self.gap("turn has no usable count", line)
        if counts is None or all(counts != earlier.counts for earlier in self.totals):
            self.totals.append(Stated(usage, counts, line, self.processes, self.steps))

    def gap(self, reason: str, line: int | None = None) -> None:
        self.evidence.gap(self.id, reason, line, unit="worker", closable=False)

    def doubt(self, reason: str, line: int) -> None:
        """The totals given are the likeliest reading, and a lower bound. The thread's rollout, if read, settles it."""
        self.evidence.totals.append(msgspec.structs.replace(zero_total(self.id), doubt=reason, line=line))

    def close(self, earlier: list["Thread"]) -> None:
        self.close_totals(earlier)
        if self.collaborates_at and not self.names_children:
            child_id = first_child(self.id)
            self.evidence.agents.append(
                Agent(agent_id=child_id, spawn_id=child_id, parent_id=self.id, logged=False, line=self.collaborates_at)
            )
        if self.state == "ended":
            self.agent.finished = True
        elif self.agent.ending:
            self.agent.ending = None  # that of an earlier turn, which must not pass for the whole
            self.agent.finished = False if self.totals else None
        if self.worked_at or self.agent.finished is None:
            # A gap, unless the thread's rollout is read too and counts that work.
            self.evidence.totals.append(Total(agent_id=self.id, fallback=True, line=self.worked_at))
        elif not self.totals:
            self.evidence.totals.append(zero_total(self.id))

    def close_totals(self, earlier: list["Thread"]) -> None:
        # Some versions that print no reasoning count begin the total again in each process, and some do not.
        pairs = list(pairwise(self.totals))
        falls = [b for a, b in pairs if a.counts and b.counts and min(minus(b.counts, a.counts)) < 0]
        resumes = [b for a, b in pairs if a.process != b.process and b.usage.reasoning_output_tokens is None]
        restarts = any(total in resumes for total in falls)
        if unexplained := [total for total in falls if total not in resumes]:
            self.evidence.problem("disagreement", "the running total went down", unexplained[0].line)
            self.gap("running total went down", unexplained[0].line)
        elif resumes and not restarts:
            self.doubt("an old version's total may have begun again on a resume", resumes[0].line)

        sources = [total for thread in earlier for total in thread.totals if self.may_be_fork_of(total)]
        inherited = max((total.counts or ZERO for total in sources), default=None)
        if inherited:
            self.doubt("total may hold that of an earlier thread, as a fork's does", self.totals[0].line)
        for usage, counts, line, process, _ in self.totals:
            total = Total(agent_id=self.id, series=self.id, line=line)
            if restarts and process > self.totals[0].process:
                total.series = f"{self.id}/{counts}"
            if inherited and counts:
                counts, total.fallback = minus(counts, inherited), True
                usage = as_usage(counts, like=usage)
            add_usage(total, usage, counts, self.writer, self.evidence)
            self.evidence.totals.append(total)

    def may_be_fork_of(self, source: Stated) -> bool:
        """Nothing marks a fork. It shows only where it has far more of every kind of token, in no more steps."""
        first = self.totals[0] if self.totals else None
        if not (first and first.counts and source.counts and 0 < first.steps <= source.steps):
            return False
        prompt, cached, written, output, reasoning = own = minus(first.counts, source.counts)
        is_usage = min(own) >= 0 and prompt > cached + written and output > reasoning
        # Each of a fork's prompts holds its source's history.
        return is_usage and prompt / first.steps >= source.counts[0] / source.steps / 2
