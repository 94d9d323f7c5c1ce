"""Gemini CLI's stdout. Usage comes once per process, by model, with children and unlogged calls included."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from fullcount.evidence import Agent, Evidence, Gap, Role, Total, amount, iso_time
from fullcount.formats.gemini.usage import AGENT_TOOLS, add_usage
from fullcount.formats.kit.fields import digest, mapping, seconds
from fullcount.formats.kit.gaps import broken_line
from fullcount.source import UNDECODABLE, Source, decode, decode_cause

DOCUMENT_START = re.compile(rb"^(?=\{)", re.MULTILINE)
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
    agent: Agent | None = None  # of the process that has not given its result yet
    session_id = f"gemini:{source.label}"
    delegated = False

    def on_broken(number: int, text: bytes, cause: str) -> None:
        broken_line(evidence, number, text, cause, agent.agent_id if agent else None)

    for line, event in source.records(DECODER, on_broken):
        if event.type == "init" or (agent is None and event.type in ("message", "tool_use", "result")):
            if agent and agent.started != event.timestamp:
                _add_gap(agent.agent_id, "process gave no result", agent.line, evidence)
            session_id, delegated = event.session_id or session_id, False
            agent = Agent(agent_id=session_id, started=event.timestamp, line=line)
            evidence.agents.append(agent)
        if agent is None:
            continue
        agent.ended = event.timestamp or agent.ended
        delegated = delegated or event.tool_name in AGENT_TOOLS
        if event.type == "error" and "Loop detected" in str(event.message):
            _add_gap(session_id, "response was interrupted", line, evidence)
        elif event.type == "result":
            _add_result(event, session_id, line, delegated, evidence)
            agent = None
    if agent:
        _add_gap(session_id, "process gave no result", agent.line, evidence)


def read_document(source: Source, evidence: Evidence) -> None:
    """One document for each process that wrote to the file, with any warnings around them."""
    line = 1
    for piece in DOCUMENT_START.split(source.read()):
        if piece.startswith(b"{"):
            end = piece.find(b"\n}")
            try:
                result = decode(DECODER.decode, piece[: end + 2] if end > 0 else piece.partition(b"\n")[0])
            except UNDECODABLE as error:
                broken_line(evidence, line, piece, decode_cause(error))
            else:
                session_id = result.session_id or f"gemini:{source.label}"
                evidence.agents.append(Agent(agent_id=session_id, line=line))
                tools = mapping(mapping(mapping(result.stats).get("tools")).get("byName"))
                _add_result(result, session_id, line, not AGENT_TOOLS.isdisjoint(tools), evidence)
        line += piece.count(b"\n")


def _add_result(result: Event, session_id: str, line: int, delegated: bool, evidence: Evidence) -> None:
    stats = mapping(result.stats)
    models = mapping(stats.get("models")) or {"": stats}  # old versions have no split by model
    series = digest(session_id, result.timestamp, stats)
    end, duration_ms = seconds(result.timestamp), amount(stats.get("duration_ms"))
    tokens = 0
    for model, entry in models.items():
        roles = {ROLES.get(name, "side") for name in mapping(mapping(entry).get("roles"))}
        if not roles and not delegated and len(models) == 1:
            roles = {"driver"}
        total = Total(
            agent_id=session_id,
            scope="session",
            role=roles.pop() if len(roles) == 1 else "unattributed",
            series=series,
            model=model or None,
            timestamp=result.timestamp,
            until=iso_time(end + 0.001) if end else None,  # the last message may share the result's millisecond
            holds_unlogged=True,
            duration_s=duration_ms / 1000 if duration_ms and not tokens else None,
            line=line,
        )
        counts = _counts(mapping(entry))
        if len(models) > 1 and all(counts[kind] == 0 for kind in ("input", "output", "total")):
            continue  # every request to this model was refused
        add_usage(total, counts, evidence)
        if total.output_tokens is None or (total.input_tokens is None and total.unsplit_tokens is None):
            _add_gap(session_id, "result has no usable count", line, evidence)
        if total.output_tokens is not None:
            tokens += evidence.count(counts["total"], "total") or 1
            evidence.totals.append(total)

    stated = stats.get("total_tokens", tokens)
    if (result.status == "error" or result.error) and mapping(result.error).get("type") != "FatalTurnLimitedError":
        _add_gap(session_id, "process ended in an error", line, evidence)
    elif tokens != stated or not tokens:
        _add_gap(session_id, "result has no usable count", line, evidence)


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


def _add_gap(session_id: str, reason: str, line: int | None, evidence: Evidence) -> None:
    evidence.gaps.append(Gap(agent_id=session_id, reason=reason, unit="run", closable=False, line=line))
