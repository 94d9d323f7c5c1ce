"""A conversation's folder: `base_state.json`, a file per event, and the same for each child under `subagents`."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from fullcount.formats.evidence import Agent, Evidence
from fullcount.formats.kit.documents import parse
from fullcount.formats.kit.fields import mapping, text
from fullcount.formats.kit.nested import read_with
from fullcount.formats.openhands.calls import Calls, Event, ending_of
from fullcount.formats.source import Source

STATE = "base_state.json"
CHILD_KEYS = ("task:", "delegate:")  # the parent's copies of a returned child's usage


class State(Struct):
    id: str
    agent: dict[str, Any]
    stats: dict[str, dict[str, dict[str, Any]]]
    execution_status: Any = None
    agent_status: Any = None  # its earlier name


STATE_DECODER, EVENT_DECODER = msgspec.json.Decoder(State), msgspec.json.Decoder(Event)


def is_state(source: Source) -> bool:
    if source.name != STATE:
        return False
    return bool(re.search(rb'"agent":\s*\{', source.head) or source.parent.find("events"))


def read_conversation(
    source: Source, evidence: Evidence, parent_id: str | None = None, run_id: str | None = None
) -> None:
    folder = source.parent
    agent = Agent(agent_id=folder.name, parent_id=parent_id, name="openhands")
    evidence.agents.append(agent)  # first, so that a damaged file is this agent's gap
    state = parse(STATE_DECODER, source.read())
    agent.agent_id, run_id = state.id, run_id or state.id

    def read_event(file: Source, _: Evidence) -> Event:
        return parse(EVENT_DECODER, file.read())

    damage = Evidence()
    files = (file for file in (folder / "events").children() if file.name.startswith("event-"))
    events = [event for file in files if (event := read_with(read_event, file, damage))]
    children = [child for child in (folder / "subagents").children() if child.children()]
    for child in children:
        found = Evidence()
        if file := child.find(STATE):
            read_with(lambda file, found: read_conversation(file, found, state.id, run_id), file, found)
        else:
            found.agents.append(Agent(agent_id=child.name, parent_id=agent.agent_id, logged=False))
        evidence.merge(found)

    llm, of_children = mapping(state.agent.get("llm")), {call.call_id for call in evidence.calls}
    own = Calls(agent, run_id, events, llm, evidence)
    unlogged = 0
    for key, metrics in (state.stats.get("usage_to_metrics") or state.stats.get("service_to_metrics") or {}).items():
        if not key.startswith(CHILD_KEYS):
            own.add_metrics(metrics, None if key == llm.get("usage_id", llm.get("service_id", key)) else "side")
            continue
        copied, child_agent = Evidence(), Agent(agent_id=f"{state.id}/{key}", parent_id=state.id, finished=True)
        copy = Calls(child_agent, run_id, [], llm, copied)
        copy.add_metrics(metrics)
        copy.finish(source)
        # Without the child's folder, this is all that is left of it.
        if of_children.isdisjoint(call.call_id for call in copied.calls) and (copied.calls or not children):
            copied.agents.append(child_agent)
            evidence.merge(copied)
            unlogged += 1
    own.finish(source)
    _add_end(agent, text(state.execution_status or state.agent_status), own)
    evidence.merge(damage)
    for _ in range(started_children(events) - len(children) - unlogged):
        evidence.gap(state.id, "child has no log", role="worker", unit="worker")


def started_children(events: list[Event]) -> int:
    """A task that resumes another starts none, and nor does one that was turned down."""
    refused = {
        str(event.tool_call_id) for event in events if event.kind in ("AgentErrorEvent", "UserRejectObservation")
    }
    actions = [mapping(event.action) for event in events if str(event.tool_call_id) not in refused]
    tasks = sum(action.get("kind") == "TaskAction" and not action.get("resume") for action in actions)
    return tasks + any(action.get("kind") == "DelegateAction" for action in actions)


def _add_end(agent: Agent, status: str | None, calls: Calls) -> None:
    agent.finished = status in ("finished", "stuck", "error")
    agent.ending = "finished" if status == "finished" else "limit" if status == "stuck" else None
    errors = [f"{event.code}: {event.detail}" for event in calls.events if event.kind == "ConversationErrorEvent"]
    for error in errors or ([""] if status == "error" else []):
        ending, is_whole = ending_of(error)
        agent.ending = ending if status == "error" else agent.ending
        if not is_whole:
            calls.add_gap("the conversation failed, perhaps during a call")
