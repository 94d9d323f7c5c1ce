"""LiteLLM's standard logging payloads: a record of each request that went through the gateway."""

import re
from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct, field

from fullcount.formats.claude_code.records import child_id
from fullcount.formats.evidence import Agent, Call, Evidence, Gap, amount, iso_time
from fullcount.formats.kit import writers
from fullcount.formats.kit.documents import OBJECT
from fullcount.formats.kit.failures import was_free
from fullcount.formats.kit.fields import digest, mapping, objects, text, unique_id
from fullcount.formats.kit.gaps import JSON_PIECE, LATE_START
from fullcount.formats.kit.relayed import records, unnamed_session
from fullcount.formats.kit.responses import Response, add_response
from fullcount.formats.kit.sellers import seller
from fullcount.formats.source import UNDECODABLE, Source

SIGNS = re.compile(rb'\s*\[?\s*\{[^{]*"call_type":[^{]*(?:\{[^{}]*\}[^{]*)?"startTime":')
TRACE_ID = re.compile(rb'"trace_id": ?"([^"\\]+)"')
# The kinds of request that are billed by the token. Others, such as listing files or tools, are passed over.
BY_TOKEN = re.compile(r"completion|messages|^_?a?responses|generate_content|embedding|compact|realtime")
TOOL_RESULTS = ("tool", "tool_result", "function_call_output")
STREAM_GUESS = "LiteLLM counts a stream with its own tokenizer when the provider gives no usage, as may be so here"


class Metadata(Struct, gc=False):
    usage_object: Any = None
    requester_custom_headers: Any = None


class Parameters(Struct, gc=False):
    tools: Raw = Raw(b"null")
    service_tier: Any = None
    speed: Any = None
    inference_geo: Any = None


class Payload(Struct, gc=False):
    call_type: str
    start: Any = field(name="startTime")
    end: Any = field(name="endTime", default=None)
    id: Any = None
    trace_id: Any = None
    session_id: Any = None
    end_user: Any = None
    status: Any = None
    stream: Any = None
    cache_hit: Any = None
    model: Any = None
    custom_llm_provider: Any = None
    api_base: Any = None
    prompt_tokens: Any = None
    completion_tokens: Any = None
    total_tokens: Any = None
    response_cost: Any = None
    messages: list[Raw] | dict[str, Any] | str | None = None
    response: Any = None
    metadata: Metadata | None = None
    model_parameters: Parameters | None = None
    error_str: Any = None
    error_information: Any = None


class Request(NamedTuple):
    trace: str | None
    session: str | None  # where the client named one
    child: str | None
    start: float
    end: float
    finished: bool | None  # whether an agent's work can end on it; None for a failure or a side call
    is_mid_work: bool  # it is a child's, or answers a tool, so another request came before it
    notes: Evidence  # its calls, and the gaps in them


PAYLOAD = msgspec.json.Decoder(Payload)


def recognises(source: Source) -> bool:
    return b'"call_type"' in source.head and any(map(SIGNS.match, (source.head, *source.head.split(b"\n")[1:3])))


def read(source: Source, evidence: Evidence) -> None:
    requests: list[Request] = []
    broken: list[tuple[int, bytes | None]] = []

    def on_broken(line: int, content: bytes, cause: str) -> None:
        evidence.problem("broken_line", cause, line)
        if JSON_PIECE.search(content):
            named = TRACE_ID.findall(content)
            broken.append((line, named[0] if len(named) == 1 and content.count(b'"call_type"') == 1 else None))

    evidence.writer = "LiteLLM"
    try:
        for line, payload in records(source, PAYLOAD, on_broken):
            requests.append(_request(payload, line, source))
    except BaseException:
        broken.append((len(requests) + 1, None))
        raise
    finally:
        sessions = _add_sessions(sorted(requests, key=lambda request: request.start), source, evidence)
        for line, trace in broken:
            named = trace and trace.decode(errors="replace")
            for session in (named,) if named in sessions else tuple(sessions) or (None,):
                evidence.gap(session, "unreadable line", line, lost="line")


def _request(payload: Payload, line: int, source: Source) -> Request:
    headers = mapping(payload.metadata and payload.metadata.requester_custom_headers)
    trace, claude = text(payload.trace_id), text(headers.get("x-claude-code-session-id"))
    is_named = trace and (trace in headers.values() or trace in str(payload.end_user))
    session = claude or text(payload.session_id) or (trace if is_named else None)
    notes, start = Evidence(), amount(payload.start) or 0
    call = _call(payload, line, source, notes)
    if call and claude and payload.model_parameters and bytes(payload.model_parameters.tools) in (b"null", b"[]"):
        call.role = "side"  # each of Claude Code's own turns offers tools
    finished = None if call is None or call.role == "side" else not (call.tools or call.cut)
    if call and payload.cache_hit is True:  # answered from LiteLLM's own cache, so no provider was asked
        notes = Evidence()
        notes.problem("skipped", "LiteLLM answered from its own cache, which costs no tokens", line)
    child = text(headers.get("x-claude-code-agent-id"))
    is_mid_work = bool(child) or _answers_a_tool(payload.messages)
    return Request(trace, session, child, start, amount(payload.end) or start, finished, is_mid_work, notes)


def _answers_a_tool(messages: object) -> bool:
    if isinstance(messages, list) and messages:
        with suppress(*UNDECODABLE):
            last = OBJECT.decode(messages[-1])
            kinds = (last.get("role"), *(part.get("type") for part in (last, *objects(last.get("content")))))
            return any(kind in TOOL_RESULTS for kind in kinds)
    return False


def _call(payload: Payload, line: int, source: Source, notes: Evidence) -> Call | None:
    body, error = mapping(payload.response), mapping(payload.error_information)
    stated = {name: getattr(payload, name) for name in ("prompt_tokens", "completion_tokens", "total_tokens")}
    usage = mapping((payload.metadata and payload.metadata.usage_object) or body.get("usage")) or stated
    # LiteLLM's tokenizer gives the two counts and nothing more.
    is_providers = any(mapping(usage.get(f"{kind}_tokens_details")).values() for kind in ("prompt", "input"))
    failed = payload.status == "failure" or bool(payload.error_str or error.get("error_code"))
    if failed and not (is_providers and payload.prompt_tokens):
        code, usage = str(error.get("error_code")), {}
        cause = f"{error.get('error_class')} {payload.error_str}"
        if not payload.completion_tokens and was_free(cause, int(code) if re.fullmatch("[0-9]{3}", code) else None):
            return None
    if not (BY_TOKEN.search(payload.call_type) or payload.total_tokens or payload.response_cost or failed):
        return None

    provider, model = text(payload.custom_llm_provider), text(payload.model) or ""
    model, served = model.removeprefix(f"{provider}/"), text(body.get("model")) or ""
    asked = payload.model_parameters or Parameters()
    terms = {"speed": asked.speed, "inference_geo": asked.inference_geo} if usage else {}
    given = text(payload.id) or ""
    body |= {
        "id": unique_id(given),
        "model": served if served.startswith(model) else model,  # the response may name the gateway's alias
        "usage": terms | {name: value for name, value in usage.items() if value is not None},
        "service_tier": body.get("service_tier") or usage.get("service_tier") or asked.service_tier,
    }
    writer = writers.of(source, "LiteLLM", provider=provider)
    fallback = digest(given, payload.start, payload.trace_id)
    call = add_response(notes, Response("openai", body), "", fallback, line=line, writer=writer)
    assert call is not None
    for row in notes.calls:
        row.provider = seller(provider, row.model, payload.api_base)
        row.timestamp, row.reusable_id = iso_time(amount(payload.start)), True
    call.cost_reported_usd = None if failed else amount(payload.response_cost) or None
    if failed:  # its output count is the tokenizer's
        call.cut, call.output_tokens, call.reasoning_tokens = True, None, None
    elif payload.stream and not is_providers:
        call.doubt = STREAM_GUESS
    return call


def _add_sessions(requests: list[Request], source: Source, evidence: Evidence) -> list[str]:
    """A trace with several answers is a session: LiteLLM gives a request that names none a trace of its own."""
    answers = Counter(request.trace for request in requests if request.finished is not None and request.trace)
    named = {request.trace: request.session for request in requests if request.trace and request.session}
    first = next((call.call_id for request in requests for call in request.notes.calls), source.label)
    unnamed = unnamed_session(source, first, len(requests))
    agents: dict[str, Agent] = {}
    begun: set[str] = set()
    for request in requests:
        evidence.merge(request.notes)
        if not request.notes.calls and request.finished is None:
            continue
        trace = request.trace or ""
        session = request.session or named.get(trace) or (trace if answers[trace] > 1 else None) or unnamed
        agent_id = child_id(session, request.child) if request.child else session
        if agent_id not in agents:
            parent = session if request.child else None
            agents[agent_id] = Agent(agent_id=agent_id, parent_id=parent, started=iso_time(request.start or None))
        agent = agents[agent_id]
        agent.ended = max(agent.ended or "", iso_time(request.end or None) or "") or None
        agent.finished = agent.finished if request.finished is None else request.finished
        rows: list[Call | Gap] = [*request.notes.calls, *request.notes.gaps]
        for row in rows:
            row.agent_id = agent_id
        if request.finished is not None and session not in begun:
            begun.add(session)
            if request.is_mid_work and request.notes.calls:  # a later stage looks for earlier calls in other files
                call = request.notes.calls[0]
                evidence.gap(session, LATE_START, call.line, unit="run").via_call = call.call_id
    evidence.agents += agents.values()
    return list(dict.fromkeys(agent.parent_id or agent.agent_id for agent in agents.values()))
