"""Gemini CLI's stdout. Usage comes once per process, by model, with children and unlogged calls included."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from fullcount.formats.evidence import Agent, Ending, Evidence, Role, Total, amount, iso_time
from fullcount.formats.gemini.usage import WRITER, add_usage
from fullcount.formats.kit import writers
from fullcount.formats.kit.failures import ending_after, was_free
from fullcount.formats.kit.fields import digest, mapping, seconds
from fullcount.formats.kit.foreign import own_events
from fullcount.formats.kit.gaps import broken_line
from fullcount.formats.source import UNDECODABLE, Source, decode, decode_cause

DOCUMENT_START = re.compile(rb"(?:^|(?<=\n\}))(?=\{)", re.MULTILINE)
API_STATUS = re.compile(r'"code\\*":\s*([45]\d\d)\b')  # in the provider's reply, which a message quotes
CUT_OFF = re.compile("TypeError|Abort|Timeout|Fetch")  # errors of a connection, as opposed to a reply with a status
TYPES = ("init", "message", "tool_use", "tool_result", "error", "result")
ROLES: dict[str, Role] = {"main": "driver", "subagent": "worker"}  # the others are named `utility_...`


class Event(Struct, gc=False):
    """A line of `stream-json`, or the whole of `json`."""

    type: str | None = None
    timestamp: str | None = None
    session_id: str | None = None
    tool_name: str | None = None
    message: Any = None
    status: str | None = None
    error: Any = None
    stats: Any = None


DECODER = msgspec.json.Decoder(Event)


def read_stream(source: Source, evidence: Evidence) -> None:
    process: Process | None = None  # that has not given its result yet
    session_id: str | None = None

    def on_broken(number: int, text: bytes, cause: str) -> None:
        broken_line(evidence, number, text, cause, process.agent.agent_id if process else None)

    events = source.records(DECODER, on_broken)
    for line, event in own_events(events, lambda event: event.type in TYPES, source, evidence):
        if event.type == "init" or (process is None and event.type in ("message", "tool_use", "result")):
            if process and process.agent.started != event.timestamp:
                process.gap("process gave no result", process.agent.line)
            session_id = event.session_id or session_id
            process = Process(session_id, event, line, source, evidence)
        if process is None:
            continue
        process.agent.ended = event.timestamp or process.agent.ended
        process.tools.add(event.tool_name)
        if event.type == "error" and "Loop detected" in str(event.message):
            process.gap("response was interrupted", line)
        elif event.type == "result":
            process.add_result(event, line)
            process = None
    if process:
        process.gap("process gave no result", process.agent.line)


def read_document(source: Source, evidence: Evidence) -> None:
    """One document for each process that wrote to the file, with any warnings around them."""
    line = 1
    for piece in DOCUMENT_START.split(source.read()):
        if piece.startswith(b"{"):
            end = piece.find(b"\n}")
            try:
                result = decode(DECODER.decode, piece[: end + 2] if end > 0 else piece.partition(b"\n")[0])
            except UNDECODABLE as error:
                evidence.problem("broken_line", decode_cause(error), line)
                # No other process's total holds its spend.
                evidence.gap(None, "unreadable result", line, unit="run", closable=False)
            else:
                process = Process(result.session_id, result, line, source, evidence)
                process.tools.update(mapping(mapping(mapping(result.stats).get("tools")).get("byName")))
                process.add_result(result, line)
        line += piece.count(b"\n")


class Process:
    """Its agent claims no end: its total stands for one, as far as the time of the result and no further."""

    def __init__(self, session_id: str | None, first: Event, line: int, source: Source, evidence: Evidence) -> None:
        agent_id = session_id or f"gemini:{digest(first.timestamp, first.stats)}"  # the same in a copy of the file
        self.agent = Agent(agent_id=agent_id, started=first.timestamp, line=line)
        evidence.agents.append(self.agent)
        self.evidence = evidence
        self.writer = writers.of(source, WRITER)
        evidence.writer = self.writer.name
        self.tools: set[str | None] = set()
        # Old versions name no session, so only the study file shows that the run's session file holds the same calls.
        self.is_nameless = session_id is None and "instance" in source.options.placed

    def add_result(self, result: Event, line: int) -> None:
        self.agent.ending = _ending(result)
        stats = mapping(result.stats)
        models = mapping(stats.get("models")) or {"": stats}  # old versions have no split by model
        series = digest(self.agent.agent_id, result.timestamp, stats)
        end, duration_ms = seconds(result.timestamp), amount(stats.get("duration_ms"))
        tokens = 0
        for model, entry in models.items():
            counts = _counts(mapping(entry))
            if any(map(CUT_OFF.search, mapping(mapping(mapping(entry).get("api")).get("errorsByType")))):
                self.gap("stream broke off", line)
            if len(models) > 1 and all(counts[kind] == 0 for kind in ("input", "output", "total")):
                continue  # every request to this model was refused
            total = Total(
                agent_id=self.agent.agent_id,
                scope="session",
                role=self.role_of(mapping(entry), is_only=len(models) == 1),
                series=series,
                model=model or None,
                modifier="search grounding" if "google_web_search" in self.tools else None,
                timestamp=result.timestamp,
                until=iso_time(end + 0.001) if end else None,  # the last message may share the result's millisecond
                holds_unlogged=True,
                duration_s=duration_ms / 1000 if duration_ms and not tokens else None,
                line=line,
            )
            if self.is_nameless and (result.type is None or total.role == "driver"):
                total.scope, total.role = "role", "driver"
            elif self.is_nameless:
                total.scope = "run"
            add_usage(total, counts, self.writer, self.evidence)
            if total.output_tokens is None or (total.input_tokens is None and total.unsplit_tokens is None):
                self.gap("result has no usable count", line)
            if total.output_tokens is not None:
                tokens += self.evidence.count(counts["total"], "total") or 1
                self.evidence.totals.append(total)

        if (result.status == "error" or result.error) and not _lost_nothing(mapping(result.error)):
            self.gap("process ended in an error", line)
        elif tokens != stats.get("total_tokens", tokens) or not tokens:
            self.gap("result has no usable count", line)

    def role_of(self, entry: dict[str, Any], is_only: bool) -> Role:
        roles = {ROLES.get(name, "side") for name in mapping(entry.get("roles"))}
        if not roles and is_only and self.tools.isdisjoint(self.writer.spawning_tools):
            return "driver"
        return roles.pop() if len(roles) == 1 else "unattributed"

    def gap(self, reason: str, line: int | None) -> None:
        self.evidence.gap(self.agent.agent_id, reason, line, unit="run", closable=False)


def _ending(result: Event) -> Ending | None:
    if not (result.status == "error" or result.error):
        return "finished"
    kind, message = (str(mapping(result.error).get(key)) for key in ("type", "message"))
    if kind == "FatalTurnLimitedError":
        return "limit"
    if kind == "FatalCancellationError":
        return None
    is_providers = "API Error" in message or API_STATUS.search(message) or was_free(message)
    return ending_after(message) if is_providers else "crash"


def _lost_nothing(error: dict[str, Any]) -> bool:
    """The process stopped between two requests, or the provider refused the last."""
    status = API_STATUS.search(message := str(error.get("message")))
    return error.get("type") == "FatalTurnLimitedError" or was_free(message, status and int(status[1]))


def _counts(entry: dict[str, Any]) -> dict[str, Any]:
    """A model's counts under the names that session files use. The stream leaves thoughts to the total."""
    if tokens := mapping(entry.get("tokens")):
        return tokens | {
            "input": tokens.get("prompt"),
            "output": tokens.get("candidates"),
            "total": tokens.get("total"),
        }
    names = {"input": "input_tokens", "output": "output_tokens", "cached": "cached", "total": "total_tokens"}
    return {ours: entry.get(theirs) for ours, theirs in names.items()}
