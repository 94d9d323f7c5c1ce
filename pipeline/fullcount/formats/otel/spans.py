"""OTLP JSON, and the Python console exporter's JSON, as spans with only the attributes that we read."""

import re
from bisect import bisect_right
from collections.abc import Container, Iterable
from itertools import accumulate
from typing import Any

import msgspec
from msgspec import Struct, field

from fullcount.formats.kit.documents import ABSENT
from fullcount.formats.kit.fields import seconds
from fullcount.formats.otel import replies
from fullcount.formats.otel.attributes import UNDECODED, Meanings
from fullcount.formats.source import OnBroken, Source

SIGN = re.compile(
    rb'^\s*\{\s*"(?:resource(?:Spans|Logs|Metrics)"\s*:|name": ?".*",\s*"context": ?\{\s*"trace_id")', re.MULTILINE
)
TRACE_ID = re.compile(rb'"trace(?:Id":\s*"|_id":\s*"0x)([^"]{1,64})"')
# A count in a log record or a metric. Those named `gen_ai.*` repeat the spans.
OTHER_SIGNALS_COUNT = re.compile(
    rb'"(?!gen_ai\.)[\w.]*(?:(?:input|output|prompt|completion)_token(?:s|_count)|token\.usage)"'
)
# LangGraph's number for a step, and the graph that has it: the step's namespace without its last part.
GRAPH_STEP = re.compile(rb'langgraph_step\W+(\d{1,9}).*?langgraph_checkpoint_ns\W+((?:[^"|]*\|)*)')
# The path of a graph's own node. A task or an error handler has a longer one, and its caller's number.
NODE_PATH = re.compile(rb'langgraph_path\W+__pregel_(?:pull(?![^\]]*(?:true|false)\])|push\\*", ?\d)')
REMOTE_PARENT = 0x200

CALLS = ("chat", "text_completion", "generate_content", "LLM", "llm_call")
EMBEDDINGS = ("embeddings", "embedding", "EMBEDDING", "ai.embed.doEmbed", "ai.embedMany.doEmbed")
AGENTS = ("invoke_agent", "AGENT", "agent", "ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject")
TOOLS = ("execute_tool", "TOOL", "tool", "ai.toolCall", "tool_call", "agent_call")
AGENT_NAMES = ("invoke_agent", "agent run", "Agent run: ")  # how spans with no operation begin
MODEL_URL = re.compile(
    r"(?:/chat/completions|/v1/(?:messages|responses|embeddings)|:(?:streamG|g)enerateContent|/converse(?:-stream)?)(?:\?|$)"
)


class Attribute(Struct, gc=False):
    key: str
    value: msgspec.Raw = msgspec.Raw(b"{}")


class Status(Struct, gc=False):
    code: int | str = 0
    message: str = ""
    status_code: str = ""  # the console exporter's names
    description: str | None = None


class Event(Struct, gc=False):
    attributes: list[Attribute] = []


class RawSpan(Struct, rename="camel", gc=False):
    trace_id: str
    span_id: str
    parent_span_id: str | None = None
    name: str = ""
    flags: int = 0
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    attributes: list[Attribute] = []
    dropped_attributes_count: int = 0
    events: list[Event] | None = None
    status: Status | None = None


class Scope(Struct, gc=False):
    name: str = ""
    version: str | None = None


class ScopeSpans(Struct, gc=False):
    spans: list[RawSpan] = []
    scope: Scope = field(default_factory=Scope)


class Resource(Struct, gc=False):
    attributes: list[Attribute] = []


class ResourceSpans(Struct, rename="camel", gc=False):
    scope_spans: list[ScopeSpans]
    resource: Resource = field(default_factory=Resource)


class Context(Struct, gc=False):
    trace_id: str
    span_id: str


class PrintedResource(Struct, gc=False):
    attributes: dict[str, msgspec.Raw] = {}


class Record(Struct, gc=False):
    """A batch of OTLP, or what a console exporter printed: a span, a log record or metrics."""

    resource_spans: list[ResourceSpans] | None = field(default=None, name="resourceSpans")
    logs: msgspec.Raw = field(default=msgspec.Raw(), name="resourceLogs")
    metrics: msgspec.Raw = field(default=msgspec.Raw(), name="resourceMetrics")
    resource_metrics: msgspec.Raw = ABSENT
    severity_number: msgspec.Raw = ABSENT
    context: Context | None = None
    name: str = ""
    parent_id: str | None = None
    start_time: str | None = None
    end_time: str | None = None
    status: Status | None = None
    attributes: dict[str, msgspec.Raw] | None = None
    resource: PrintedResource = field(default_factory=PrintedResource)


class Span(Struct, eq=False, gc=False):
    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    kind: str  # call, agent, tool, request (over HTTP, to a model), silent (a step that lacks its call) or other
    values: dict[str, Any]
    resource: dict[str, Any]
    start: int
    end: int
    error: str | None
    scope: str  # the instrumentation that wrote it; the console exporter does not say
    version: str | None
    has_remote_parent: bool
    file: str | None
    line: int

    @property
    def has_usage(self) -> bool:
        return bool(self.values.get("prompt") or self.values.get("output"))

    @property
    def instrumentation(self) -> str:
        """To tell writers apart by. Each names its spans in its own way."""
        return self.scope or self.name


class Times:
    """When some spans were open."""

    def __init__(self, spans: Iterable[Span]) -> None:
        times = sorted((span.start, span.end) for span in spans)
        self.starts = [start for start, _ in times]
        self.ends = list(accumulate((end for _, end in times), max))

    def overlap(self, start: int, end: int) -> bool:
        begun = bisect_right(self.starts, end)
        return begun > 0 and start <= self.ends[begun - 1]


Traces = dict[str, dict[str, Span]]
RECORD = msgspec.json.Decoder(Record, strict=False)  # 64-bit integers come as strings


def load(source: Source, traces: Traces, on_broken: OnBroken, only: Container[str] | None = None) -> int | None:
    """Add the file's spans, by trace and id. `only` picks traces from a neighbour's file.

    Returns the first line with counts in logs or metrics, which are not read.
    """
    meanings = Meanings(source.options.otel)
    file = None if only is None else source.label
    unread = None
    for line, record in source.records(RECORD, on_broken):
        if signals := record.logs or record.metrics or record.resource_metrics or record.severity_number:
            unread = unread or (line if OTHER_SIGNALS_COUNT.search(signals) else None)
        elif record.context:
            record.resource_spans = [_as_otlp(record, record.context)]
        elif record.resource_spans is None:
            on_broken(line, b'{"', "not a batch of spans, logs or metrics")
        for group in record.resource_spans or ():
            resource = meanings.read(map(msgspec.structs.astuple, group.resource.attributes))
            for scoped in group.scope_spans:
                for raw in scoped.spans:
                    if only is None or raw.trace_id in only:
                        span = _as_span(raw, meanings, resource, scoped.scope, file, line)
                        traces.setdefault(raw.trace_id, {}).setdefault(raw.span_id, span)
    return unread


def _as_otlp(printed: Record, context: Context) -> ResourceSpans:
    start, end = (round((seconds(time) or 0) * 1e6) * 1000 for time in (printed.start_time, printed.end_time))
    span = RawSpan(
        trace_id=context.trace_id.removeprefix("0x"),
        span_id=context.span_id.removeprefix("0x"),
        parent_span_id=printed.parent_id and printed.parent_id.removeprefix("0x"),
        name=printed.name,
        start_time_unix_nano=start,
        end_time_unix_nano=end,
        attributes=[Attribute(*item) for item in (printed.attributes or {}).items()],
        status=printed.status and Status(printed.status.status_code, printed.status.description or ""),
    )
    resource = Resource([Attribute(*item) for item in printed.resource.attributes.items()])
    return ResourceSpans([ScopeSpans([span])], resource)


def _as_span(
    raw: RawSpan, meanings: Meanings, resource: dict[str, Any], scope: Scope, file: str | None, line: int
) -> Span:
    values = meanings.read(map(msgspec.structs.astuple, raw.attributes))
    kind = _kind(raw.name, values)
    if kind == "call":
        replies.unpack(values)
        if raw.dropped_attributes_count:
            values.setdefault("unread_cache", "an attribute that the span had no room for")
    elif kind == "tool" and (result := values.get("tool_result") or values.get("reply")):
        values["result_bytes"] = len(result)
    elif kind == "tool" and "arguments" in values:  # so content is recorded
        values["has_no_result"] = True
    metadata = bytes(values.get("metadata", b""))
    if not scope.name and b"langgraph_" in metadata:
        values["in_graph"] = True
    if step := GRAPH_STEP.search(metadata):
        values["step"] = step[2], int(step[1])
        # A thread that has checkpoints counts on from its earlier traces.
        values["counts_from_one"] = b"thread_id" not in metadata and bool(NODE_PATH.search(metadata))
    for name in UNDECODED:  # they would keep the whole file in memory
        values.pop(name, None)
    status = raw.status or Status()
    error = None
    if status.code in (2, "STATUS_CODE_ERROR", "ERROR") or "error" in values:
        thrown = meanings.read((a.key, a.value) for event in raw.events or () for a in event.attributes) | values
        error = f"{thrown.get('error', '')} {status.message[:300] or str(thrown.get('message', ''))[:300]}".strip()
    return Span(
        trace_id=raw.trace_id,
        span_id=raw.span_id,
        parent_id=raw.parent_span_id if raw.parent_span_id and raw.parent_span_id.strip("0") else None,
        name=raw.name,
        kind=kind,
        values=values,
        resource=resource,
        start=raw.start_time_unix_nano,
        end=raw.end_time_unix_nano,
        error=error,
        scope=scope.name,
        version=scope.version,
        has_remote_parent=bool(raw.flags & REMOTE_PARENT),
        file=file,
        line=line,
    )


def _kind(name: str, values: dict[str, Any]) -> str:
    operation = values.get("operation")
    if values.get("logfire_type") == "pending_span":  # announces its parent, whose attributes it repeats
        return "other"
    if operation in AGENTS or (operation is None and name.startswith(AGENT_NAMES)):
        return "agent"
    if operation in TOOLS or (operation is None and ("tool" in values or name.startswith("Function: "))):
        return "tool"
    if operation in CALLS or operation in EMBEDDINGS or str(operation).endswith((".doGenerate", ".doStream")):
        return "call"
    if "model" in values or "requested_model" in values:
        has_counts = "prompt" in values or "output" in values or "unread_count" in values
        if has_counts or (operation is None and "provider" in values):
            return "call"
    if values.get("method") == "POST" and MODEL_URL.search(str(values.get("url"))):
        return "request"
    return "other"
