"""The events of `opencode run --format json`: the driver's calls without their model, and its children's ids."""

from collections import Counter
from typing import Any

import msgspec
from msgspec import Struct, field

from fullcount.formats.evidence import Agent, Call, Evidence, Lost
from fullcount.formats.kit.counts import zero_total
from fullcount.formats.kit.fields import from_ms
from fullcount.formats.kit.foreign import own_events
from fullcount.formats.kit.gaps import broken_line
from fullcount.formats.opencode import steps
from fullcount.formats.opencode.steps import DENIED, UNLOGGED, Part
from fullcount.formats.source import Source

PART_TYPES = {"step_start": "step-start", "step_finish": "step-finish", "text": "text", "tool_use": "tool"}
# How a tool's error begins when the tool never ran.
NEVER_RAN = (*DENIED, "The user has specified a rule", "Unknown agent type", "The task tool was called with invalid")
LAST_WITHOUT_TOTAL = "1.1"


class Event(Struct, gc=False):
    type: str | None = None
    timestamp: Any = None
    session_id: str | None = field(default=None, name="sessionID")
    part: Part | None = None
    error: Any = None


DECODER = msgspec.json.Decoder(Event)


def read_stdout(source: Source, evidence: Evidence) -> None:
    sessions: dict[str, Session] = {}
    current: Session | None = None

    def on_broken(number: int, text: bytes, cause: str) -> None:
        broken_line(evidence, number, text, cause, current.agent.agent_id if current else None)

    for line, event in own_events(source.records(DECODER, on_broken), _is_own, source, evidence):
        session_id = event.session_id or (event.part and event.part.session_id)
        if session_id or current is None:
            session_id = session_id or f"opencode:{source.label}"
            current = sessions.get(session_id) or sessions.setdefault(session_id, Session(session_id, source, evidence))
        current.add(event, line)
    for session in sessions.values():
        session.close()
    if not sessions:
        evidence.agents.append(Agent(agent_id=f"opencode:{source.label}", finished=False))


def _is_own(event: Event) -> bool:
    return event.part is not None or event.session_id is not None or event.type in PART_TYPES


class Session:
    def __init__(self, session_id: str, source: Source, evidence: Evidence) -> None:
        self.label = source.label
        self.find_writer = steps.writers_of(source)
        self.writer = self.find_writer(None, None)
        evidence.writer = self.writer.name
        self.evidence = evidence
        self.agent = Agent(agent_id=session_id, unlogged=UNLOGGED)
        evidence.agents.append(self.agent)
        self.steps: Counter[str] = Counter()  # by message
        self.seen: dict[str, Call] = {}  # by the id of the part that began or ended it
        self.open: dict[str | None, Call] = {}  # by message
        self.latest: Call | None = None
        self.parts: set[str | None] = set()
        self.answered = self.has_starts = False
        self.unstarted_at: int | None = None  # the first line of a step whose start is not there
        self.provider: str | None = None  # of the latest step, where its parts show it
        self.has_tools = self.has_last_tool = False  # in the latest step
        self.finished: bool | None = False
        self.error: object = None  # since the latest step began

    def add(self, event: Event, line: int) -> None:
        time = from_ms(event.timestamp)
        self.agent.was_active(time)
        part = event.part
        if part and part.type and PART_TYPES.get(event.type or "", part.type) != part.type:  # two lines ran together
            self.gap("unreadable line", line)
        if event.type == "error":
            self.finished, self.error = True, event.error or event.type
            if not (self.open or steps.was_free(event.error)):
                self.gap("request failed", line, "reply")
        elif part is None:
            if event.type in PART_TYPES:
                self.gap("event has no part", line)
        elif part.id in self.seen:
            self.seen[part.id].records += part.ends_step
        elif part.ends_step or event.type == "step_finish":
            self.finish_step(part, line, time)
        elif part.type == "step-start" or event.type == "step_start":
            self.has_starts = True
            self.open[part.message_id] = self.new_call(part, line, time)
            self.provider, self.has_tools, self.has_last_tool = None, False, False
        else:
            # Output with no step around it: the lines that began and ended the step are lost.
            if part.type in ("text", "reasoning") and part.message_id and part.message_id not in self.steps:
                self.unstarted_at = self.unstarted_at or line
                self.open[part.message_id] = self.new_call(Part(message_id=part.message_id), line, time)
            if part.metadata:
                self.provider = "openai" if part.metadata.openai else "google" if part.metadata.google else None
            if self.latest and (part.id is None or part.id not in self.parts):
                self.parts.add(part.id)
                steps.add_part(self.latest, part)
            self.add_tool(part, line)

    def new_call(self, part: Part, line: int, time: str | None) -> Call:
        session_id = self.agent.agent_id
        if part.message_id:
            call_id = steps.step_id(session_id, part.message_id, self.steps[part.message_id])
            self.steps[part.message_id] += 1
        else:
            call_id = f"{session_id}/{part.id or f'{self.label}:{line}'}"
        # A copy, so that the database's record, which has the model and the role, stands if it is there.
        call = Call(call_id=call_id, agent_id=session_id, line=line, timestamp=time, cut=True, copy=True)
        self.evidence.calls.append(call)
        self.latest, self.error = call, None
        if part.id:
            self.seen[part.id] = call
        return call

    def finish_step(self, part: Part, line: int, time: str | None) -> None:
        if part.message_id not in self.open:
            self.unstarted_at = self.unstarted_at or line
        call = self.open.pop(part.message_id, None) or self.new_call(part, line, time)
        call.line, call.cut = line, False
        old = self.find_writer(LAST_WITHOUT_TOTAL, self.provider) if self.provider else None
        # Every version gives its parts ids, so lines without them were cut down by hand, and show no version.
        steps.add_usage(call, part, self.writer, old if part.message_id else self.writer, self.evidence)
        if part.id:
            self.seen[part.id] = call
        self.answered = True
        if part.reason == "tool-calls" or self.has_tools:  # some providers give `stop` for a step with tools
            self.finished = self.has_last_tool
        else:
            self.finished = True if part.reason else None

    def add_tool(self, part: Part, line: int) -> None:
        self.has_tools |= part.is_local_tool
        self.has_last_tool |= part.ends_turn(self.writer)
        parent_id = self.agent.agent_id
        if child_id := part.child_id(self.writer):
            self.evidence.agents.append(Agent(agent_id=child_id, parent_id=parent_id, logged=False, line=line))
        elif part.tool in self.writer.spawning_tools and not part.error.startswith(NEVER_RAN):
            self.evidence.gap(parent_id, "task names no child session", line, role="worker", unit="worker")

    def gap(self, reason: str, line: int, lost: Lost | None = None) -> None:
        self.evidence.gap(self.agent.agent_id, reason, line, lost=lost)

    def close(self) -> None:
        # Whole steps may have gone with that start. Only lines that were cut down by hand have neither starts nor ids.
        if self.unstarted_at and (self.has_starts or self.steps):
            self.gap("lines before a step's end are missing", self.unstarted_at)
        if self.error or (self.finished and not self.open):
            self.agent.ending = steps.ending_after(self.error)
        if self.open:
            return  # the open step is a gap already, and one that the database can fill
        self.agent.finished = self.finished
        if self.finished and not self.answered:
            self.evidence.totals.append(zero_total(self.agent.agent_id))
