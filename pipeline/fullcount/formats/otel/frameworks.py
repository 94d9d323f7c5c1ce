"""Correct the kinds and parents that some frameworks give their spans, so that one rule can assign roles."""

import re
from collections import defaultdict
from collections.abc import Iterator
from copy import copy

from fullcount.formats.otel.spans import Span, Times

Spans = dict[str, Span]
MODEL_NODES = ("model", "agent")  # the step in which one of LangGraph's ready-made agents calls its model
LANGCHAIN = r"(?<!genai\.)langchain"  # OpenTelemetry's own marks agents rightly
ADK = r"gcp\.vertex\.agent|google_adk"
OPENAI_AGENTS = r"openinference\S*openai.agents|\bnone\b"
DECORATION = re.compile(r"^execute_task |\.(?:task|workflow)$")  # OpenLLMetry's


def corrected(spans: Spans) -> Spans:
    """Copies, where there is anything to correct: the rest of the trace may yet turn up, and change the answer."""
    scopes = " ".join({span.scope or "none" for span in spans.values()})
    if steps := [step for step, pattern in CORRECTIONS.items() if re.search(pattern, scopes)]:
        spans = {name: copy(span) for name, span in spans.items()}
    for step in steps:
        step(spans)
    return spans


def after_lost_work(spans: Spans) -> list[Span]:
    """Those that name work before them which has no span: a graph's earlier step, or the agent that handed off."""
    # A call repeats its step's number, and may be traced where steps are not.
    steps = {name: span.values.get("step") for name, span in spans.items() if span.kind != "call"}
    # So does what a node runs, even in a trace of its own.
    nodes = {
        step: span
        for name, step in steps.items()
        if step and (span := spans[name]).values["counts_from_one"] and steps.get(span.parent_id or "", step) != step
    }
    seen = set(steps.values())
    found = [span for (graph, step), span in nodes.items() if step > 1 and (graph, step - 1) not in seen]
    agents = [span for span in spans.values() if span.kind == "agent" and re.search(OPENAI_AGENTS, span.scope)]
    names = [None, *(span.values.get("agent") for span in agents)]
    return found + [span for span in agents if (span.values.get("handed_from") or None) not in names]


def pauses(spans: Spans) -> list[Span]:
    """Tools of OpenAI's Agents SDK that gave no result, as one that waits for approval does."""
    idle = (span for span in spans.values() if "has_no_result" in span.values and not span.error)
    return [span for span in idle if re.search(OPENAI_AGENTS, span.scope)]


def _ancestors(span: Span, spans: Spans) -> Iterator[Span]:
    for _ in spans:  # a loop of parents has no top
        if span.parent_id not in spans:
            return
        span = spans[span.parent_id]
        yield span


def _find_graph_agents(spans: Spans) -> None:
    """LangChain's instrumentations mark steps as agents, by their names. The agent is the graph that has the step."""
    graph = [span for span in spans.values() if re.search(LANGCHAIN, span.scope)]
    if any("in_graph" in span.values for span in spans.values()):
        graph = [span for span in spans.values() if not span.name.startswith("anthropic.")]
    names = {span: DECORATION.sub("", span.name) for span in graph}
    children = defaultdict(list)
    marked = [span for span in graph if span.kind == "agent"]
    for span in graph:
        children[span.parent_id].append(span)
    for span in marked:
        span.kind = "other"

    outside = Times(span for span in spans.values() if span.kind == "call" and span not in names)
    busy: set[Span] = set()
    for call in (span for span in graph if span.kind == "call"):
        above = list(_ancestors(call, spans))
        busy.update(above)
        step = next((span for span in above if span.kind == "tool" or names.get(span) in MODEL_NODES), None)
        if step and step.kind != "tool" and (agent := spans.get(step.parent_id or "")) in names:
            agent.kind, agent.values = "agent", agent.values | {"agent": names[agent]}
    for span in graph:
        steps = children[span.span_id]
        supervised = any(names[step] == "supervisor" for step in steps) and names[span] != "supervisor"
        for step in steps:
            # `create_supervisor` runs a worker as: node `writer`, then `call_agent`, then graph `writer`.
            calls_worker = names[step] == "call_agent" and names[span] in map(names.get, children[step.span_id])
            if step.kind != "call" and (calls_worker or (supervised and names[step] != "supervisor")):
                step.kind = "tool" if step.kind == "other" else step.kind
            is_idle = names[step] in MODEL_NODES and step not in busy and not step.error
            if is_idle and not outside.overlap(step.start, step.end):  # a client of its own writes its span elsewhere
                step.kind = "silent"


def _find_silent_turns(spans: Spans) -> None:
    """Each turn of OpenAI's Agents SDK begins with a call."""
    callers = {span.parent_id for span in spans.values() if span.kind == "call"}
    for span in spans.values():
        is_turn = span.name == "turn" and span.values.get("operation") == "CHAIN"
        if is_turn and span.span_id not in callers and not span.error:
            span.kind = "silent"


def _unmark_workflows(spans: Spans) -> None:
    """OpenInference marks a whole run of OpenAI's Agents SDK as an agent, with no name. Its agents are not workers."""
    for span in [span for span in spans.values() if span.kind == "agent" and span.values.get("operation") == "AGENT"]:
        outer = next((above for above in _ancestors(span, spans) if above.kind in ("agent", "tool")), None)
        is_nameless = outer and outer.values.get("operation") == "AGENT" and "agent" not in outer.values
        if outer and is_nameless and (span.scope or "agent" in span.values):
            outer.kind = "other"


def _unmark_sequences(spans: Spans) -> None:
    """Google's ADK marks a fixed sequence or loop of agents as an agent. It has agents below it, and no calls."""
    owners = defaultdict(set)
    for span in spans.values():
        if span.kind in ("agent", "call", "tool"):
            owners[next((above for above in _ancestors(span, spans) if above.kind == "agent"), None)].add(span.kind)
    for owner, kinds in owners.items():
        if owner and kinds == {"agent"} and re.search(ADK, owner.scope):
            owner.kind = "other"


def _put_agents_below_their_tools(spans: Spans) -> None:
    """OpenLLMetry makes an agent that runs as a tool a sibling of its caller."""
    tools = sorted((span for span in spans.values() if span.kind == "tool"), key=lambda span: -span.start)
    for agent in [span for span in spans.values() if span.kind == "agent"]:
        during = (tool for tool in tools if tool.start <= agent.start and agent.end <= tool.end)
        if tool := next((tool for tool in during if agent not in _ancestors(tool, spans)), None):
            agent.parent_id = tool.span_id if agent.parent_id in spans else agent.parent_id


def _put_streams_below_their_requests(spans: Spans) -> None:
    """Logfire ends a request's span when the stream opens, and logs the usage beside it when the stream ends."""
    waiting: dict[object, list[Span]] = defaultdict(list)
    calls = [span for span in spans.values() if span.kind == "call" and span.scope.startswith("logfire.")]
    for span in sorted(calls, key=lambda span: span.start):
        requests = waiting[span.parent_id, span.scope, str(span.values.get("requested_model"))]
        if span.values.get("logfire_type") != "log":
            requests += [] if span.has_usage or span.error else [span]
        elif requests:
            span.parent_id = requests.pop().span_id


# By scope. The console exporter names none.
CORRECTIONS = {
    _find_graph_agents: rf"{LANGCHAIN}|\bnone\b",
    _unmark_workflows: OPENAI_AGENTS,
    _find_silent_turns: OPENAI_AGENTS,
    _put_agents_below_their_tools: r"opentelemetry\.instrumentation\.openai_agents",
    _unmark_sequences: ADK,
    _put_streams_below_their_requests: r"logfire\.",
}
