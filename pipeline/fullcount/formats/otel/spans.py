"""OTLP JSON as slim spans, and the other files that hold the rest of a trace."""

import re
from collections.abc import Container, Iterator
from typing import Any

import msgspec
from msgspec import Struct, field

from fullcount.formats.kit.eval_harness import parse
from fullcount.source import UNDECODABLE, UNREADABLE, OnBroken, Source, decode_cause, state

SIGN = re.compile(rb'^\s*\{\s*"resource(?:Spans|Logs|Metrics)"\s*:', re.MULTILINE)
PRETTY = re.compile(rb'\A\s*\{[ \t]*\r?\n\s+"')
TRACE_ID = re.compile(rb'"traceId":\s*"([^"]{1,64})"')
INTEGER = re.compile(r"-?[0-9]{1,20}")
REMOTE_PARENT = 0x200
NEIGHBOURS = 128  # how many files on either side are searched, which keeps a large folder linear

# Each of our names, and the attributes that have held it, newest convention first.
ATTRIBUTES = {
    "operation": ("gen_ai.operation.name", "openinference.span.kind"),
    "agent": ("gen_ai.agent.name",),
    "provider": ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system"),
    "model": ("gen_ai.response.model", "gen_ai.request.model", "llm.model_name"),
    "response": ("gen_ai.response.id",),
    "tier": ("openai.response.service_tier", "gen_ai.openai.response.service_tier"),
    "cost": ("operation.cost", "gen_ai.usage.cost"),
    "error": ("error.type",),
    "status": ("http.response.status_code",),
    "prompt": (
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.prompt_tokens",
        "gen_ai.aggregated_usage.input_tokens",
        "llm.token_count.prompt",
    ),
    "output": (
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "gen_ai.aggregated_usage.output_tokens",
        "llm.token_count.completion",
    ),
    "cache_read": (
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.cache_read_tokens",
        "gen_ai.usage.input_tokens.cached",
        "gen_ai.usage.details.cache_read_tokens",
        "gen_ai.usage.details.cache_read_input_tokens",
        "gen_ai.aggregated_usage.cache_read.input_tokens",
        "llm.token_count.prompt_details.cache_read",
    ),
    "cache_write": (
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.cache_write_input_tokens",
        "gen_ai.usage.details.cache_write_tokens",
        "gen_ai.usage.details.cache_creation_input_tokens",
        "gen_ai.aggregated_usage.cache_creation.input_tokens",
        "llm.token_count.prompt_details.cache_write",
    ),
    "reasoning": (
        "gen_ai.usage.reasoning.output_tokens",
        "gen_ai.usage.reasoning_tokens",
        "gen_ai.usage.details.reasoning_tokens",
        "llm.token_count.completion_details.reasoning",
    ),
    "total": ("gen_ai.usage.total_tokens", "llm.usage.total_tokens", "llm.token_count.total"),
}
EXPERIMENT = ("arm", "instance", "attempt", "resolved", "score")
CALLS = ("chat", "text_completion", "generate_content", "embeddings", "LLM", "EMBEDDING")
AGENTS = ("invoke_agent", "AGENT")
TOOLS = ("execute_tool", "TOOL")


class Attribute(Struct, gc=False):
    key: str
    value: msgspec.Raw = msgspec.Raw(b"{}")


class Status(Struct, gc=False):
    code: int | str = 0
    message: str = ""


class RawSpan(Struct, rename="camel", gc=False):
    trace_id: str
    span_id: str
    parent_span_id: str | None = None
    name: str = ""
    flags: int = 0
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    attributes: list[Attribute] = []
    status: Status | None = None


class Scope(Struct, gc=False):
    name: str = ""


class ScopeSpans(Struct, gc=False):
    spans: list[RawSpan] = []
    scope: Scope = field(default_factory=Scope)


class Resource(Struct, gc=False):
    attributes: list[Attribute] = []


class ResourceSpans(Struct, rename="camel", gc=False):
    scope_spans: list[ScopeSpans]
    resource: Resource = field(default_factory=Resource)


class Batch(Struct, rename="camel", gc=False):
    resource_spans: list[ResourceSpans] | None = None
    resource_logs: msgspec.Raw = msgspec.Raw()
    resource_metrics: msgspec.Raw = msgspec.Raw()


class Span(Struct, eq=False, gc=False):
    span_id: str
    parent_id: str | None
    name: str
    kind: str  # call, agent, tool or other
    values: dict[str, Any]
    resource: dict[str, Any]
    start: int
    end: int
    error: str | None
    scope: str  # the instrumentation that wrote it
    has_remote_parent: bool
    file: str | None
    line: int


Traces = dict[str, dict[str, Span]]
BATCH = msgspec.json.Decoder(Batch, strict=False)  # 64-bit integers come as strings
VALUE = msgspec.json.Decoder()
_traces_in: dict[str, tuple[str, frozenset[str]]] = {}


class Meanings(dict[str, list[tuple[str, int]]]):
    """By attribute: our names for it, each with the attribute's rank among those that may hold that name."""

    def __init__(self, source: Source) -> None:
        experiment = {name: (getattr(source.options.otel, name),) for name in EXPERIMENT}
        for name, keys in (ATTRIBUTES | experiment).items():
            for rank, key in enumerate(keys):
                self.setdefault(key, []).append((name, rank))

    def __missing__(self, key: str) -> list[tuple[str, int]]:
        is_usage = key.startswith("gen_ai.usage.")
        return self.setdefault(key, [("unknown_cache" if "cache" in key else "unknown_usage", 0)] if is_usage else [])


def load(source: Source, traces: Traces, on_broken: OnBroken, only: Container[str] | None = None) -> None:
    """Add the file's spans, by trace and id. `only` picks traces from a neighbour's file."""
    meanings = Meanings(source)
    file = None if only is None else source.label
    for line, batch in _batches(source, on_broken):
        if batch.resource_spans is None and not (batch.resource_logs or batch.resource_metrics):
            on_broken(line, b'{"', "not a batch of spans, logs or metrics")
        for group in batch.resource_spans or ():
            resource = _values(group.resource.attributes, meanings)
            for scoped in group.scope_spans:
                for raw in scoped.spans:
                    if only is None or raw.trace_id in only:
                        span = _slim(raw, _values(raw.attributes, meanings), resource, scoped.scope.name, file, line)
                        traces.setdefault(raw.trace_id, {}).setdefault(raw.span_id, span)


def complete(source: Source, traces: Traces, wanted: set[str]) -> None:
    """Add the wanted traces' spans from the files beside this one. A collector rotates files in mid-trace."""
    siblings = source.parent.children()
    here = next((index for index, sibling in enumerate(siblings) if sibling.path == source.path), 0)
    for sibling in siblings[max(here - NEIGHBOURS, 0) : here + NEIGHBOURS + 1]:
        try:
            if sibling.path != source.path and (shared := wanted & _trace_ids(sibling)):
                load(sibling, traces, lambda *_: None, shared)
        except UNREADABLE:
            continue  # that file's own reading reports it


def _trace_ids(source: Source) -> frozenset[str]:
    status = source.status()
    if status is None or status.is_folder:
        return frozenset()
    version = state(source.path, status)
    if _traces_in.get(source.path, ("",))[0] != version:
        found: set[bytes] = set()
        tail = b""
        for chunk in source.chunks() if SIGN.search(source.head) else ():
            found.update(TRACE_ID.findall(tail + chunk[:100]), TRACE_ID.findall(chunk))
            tail = chunk[-100:]
        _traces_in[source.path] = version, frozenset(name.decode("latin-1") for name in found)
    return _traces_in[source.path][1]


def _batches(source: Source, on_broken: OnBroken) -> Iterator[tuple[int, Batch]]:
    if not PRETTY.match(source.head):
        yield from source.records(BATCH, on_broken)
        return
    line = 1
    for document in re.split(rb"(?<=\n\})(?=\s*\{)", source.read()):
        try:
            yield line, parse(BATCH, document)
        except UNDECODABLE as error:
            on_broken(line, document, decode_cause(error))
        line += document.count(b"\n")


def _values(attributes: list[Attribute], meanings: Meanings) -> dict[str, Any]:
    values: dict[str, Any] = {}
    ranks: dict[str, int] = {}
    for attribute in attributes:
        for name, rank in meanings[attribute.key]:
            if rank <= ranks.get(name, rank) and (value := _unwrap(attribute.value)) is not None:
                values[name], ranks[name] = value, rank
    return values


def _unwrap(raw: msgspec.Raw) -> Any:
    try:
        wrapper = parse(VALUE, raw)
    except UNDECODABLE:
        return []  # present, and of no type that any field accepts
    if not isinstance(wrapper, dict):
        return wrapper
    for kind, value in wrapper.items():
        return as_integer(value) if kind == "intValue" else value
    return None


def as_integer(value: object) -> object:
    """64-bit integers come as strings. Anything else stays as it is."""
    return int(value) if isinstance(value, str) and INTEGER.fullmatch(value) else value


def _slim(
    raw: RawSpan, values: dict[str, Any], resource: dict[str, Any], scope: str, file: str | None, line: int
) -> Span:
    operation = values.get("operation")
    has_usage = "prompt" in values or "output" in values or "unknown_usage" in values
    if operation in AGENTS or (operation is None and raw.name.startswith("invoke_agent")):
        kind = "agent"
    elif operation in TOOLS:
        kind = "tool"
    elif operation in CALLS or ("model" in values and (has_usage or (operation is None and "provider" in values))):
        kind = "call"
    else:
        kind = "other"
    status = raw.status or Status()
    error = None
    if status.code in (2, "STATUS_CODE_ERROR") or "error" in values:
        error = f"{values.get('error')} status {values.get('status') or values.get('error')} {status.message[:300]}"
    return Span(
        span_id=raw.span_id,
        parent_id=raw.parent_span_id if raw.parent_span_id and raw.parent_span_id.strip("0") else None,
        name=raw.name,
        kind=kind,
        values=values,
        resource=resource,
        start=raw.start_time_unix_nano,
        end=raw.end_time_unix_nano,
        error=error,
        scope=scope,
        has_remote_parent=bool(raw.flags & REMOTE_PARENT),
        file=file,
        line=line,
    )
