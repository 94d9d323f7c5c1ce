"""Which attributes we read, under names of our own, and which others seem to hold usage."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

from fullcount.formats.kit.documents import ANYTHING, parse
from fullcount.formats.source import UNDECODABLE
from fullcount.study import Otel

# Each of our names, and the attributes that have held it. The first that a span has is read.
ATTRIBUTES = {
    "operation": ("gen_ai.operation.name", "openinference.span.kind", "ai.operationId", "traceloop.span.kind"),
    "agent": ("gen_ai.agent.name", "agent.name", "graph.node.id"),
    "handed_from": ("graph.node.parent_id",),
    "title": ("name",),
    "tool": ("gen_ai.tool.name",),
    "tool_name": ("gen_ai.tool.name", "tool.name", "ai.toolCall.name"),
    "tool_use": ("gen_ai.tool.call.id", "tool.id", "ai.toolCall.id"),
    "tool_result": ("gen_ai.tool.call.result", "tool_response", "ai.toolCall.result", "gcp.vertex.agent.tool_response"),
    "provider": ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system", "ai.model.provider"),
    "model": ("gen_ai.response.model", "llm.model_name", "embedding.model_name"),
    "requested_model": ("gen_ai.request.model", "ai.model.id"),
    "server": ("server.address", "gen_ai.openai.api_base", "llm.openai.api_base"),
    "port": ("server.port",),
    "url": ("url.full", "http.url"),
    "method": ("rpc.method", "http.request.method", "http.method"),
    "response": ("gen_ai.response.id",),
    "finish": ("gen_ai.response.finish_reasons", "llm.finish_reason"),
    "streamed": ("gen_ai.request.stream", "gen_ai.is_streaming", "llm.is_streaming"),
    "tier": ("openai.response.service_tier", "gen_ai.openai.response.service_tier", "anthropic.response.service_tier"),
    "requested_tier": ("openai.request.service_tier", "gen_ai.openai.request.service_tier"),
    "cost": ("operation.cost", "gen_ai.usage.cost", "gen_ai.cost.total_cost", "llm.cost.total"),
    "error": ("error.type", "exception.type"),
    "message": ("exception.message",),
    "status": ("http.response.status_code", "http.status_code"),
    "resends": ("http.request.resend_count",),
    "language": ("telemetry.sdk.language",),
    "process": ("service.instance.id", "process.pid", "service.name"),
    "user_agent": ("ai.request.headers.user-agent",),
    "uncached": ("ai.usage.inputTokenDetails.noCacheTokens",),
    "logfire_type": ("logfire.span_type",),
    "litellm_usage": ("metadata.usage_object",),
    "raw_usage": ("gen_ai.usage.raw",),
    "arguments": ("input.value",),
    "reply": ("output.value",),
    "parameters": ("llm.invocation_parameters",),
    "metadata": ("metadata",),
    "messages": ("gen_ai.input.messages",),
    # OpenInference's counts come first: where it writes on another's span, they are the ones that it answers for.
    "prompt": (
        "llm.token_count.prompt",
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.prompt_tokens",
        "gen_ai.aggregated_usage.input_tokens",
        "ai.usage.inputTokens",
        "ai.usage.promptTokens",
        "ai.usage.tokens",
    ),
    "output": (
        "llm.token_count.completion",
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "gen_ai.aggregated_usage.output_tokens",
        "ai.usage.outputTokens",
        "ai.usage.completionTokens",
    ),
    "cache_read": (
        "llm.token_count.prompt_details.cache_read",
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.cache_read_tokens",
        "gen_ai.usage.input_tokens.cached",
        "gen_ai.usage.prompt_tokens_details.cached_tokens",
        "gen_ai.usage.details.cache_read_tokens",
        "gen_ai.usage.details.cache_read_input_tokens",
        "gen_ai.aggregated_usage.cache_read.input_tokens",
        "ai.usage.inputTokenDetails.cacheReadTokens",
        "ai.usage.cachedInputTokens",
    ),
    "cache_write": (
        "llm.token_count.prompt_details.cache_write",
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.cache_write_input_tokens",
        "gen_ai.usage.prompt_tokens_details.cache_creation_tokens",
        "gen_ai.usage.details.cache_write_tokens",
        "gen_ai.usage.details.cache_creation_input_tokens",
        "gen_ai.aggregated_usage.cache_creation.input_tokens",
        "ai.usage.inputTokenDetails.cacheWriteTokens",
    ),
    "reasoning": (
        "llm.token_count.completion_details.reasoning",
        "gen_ai.usage.reasoning.output_tokens",
        "gen_ai.usage.reasoning_tokens",
        "gen_ai.usage.completion_tokens_details.reasoning_tokens",
        "gen_ai.usage.details.reasoning_tokens",
        "llm.usage.reasoning_tokens",
        "ai.usage.outputTokenDetails.reasoningTokens",
        "ai.usage.reasoningTokens",
    ),
    "total": ("llm.token_count.total", "gen_ai.usage.total_tokens", "llm.usage.total_tokens", "ai.usage.totalTokens"),
    "hourly": ("anthropic.usage.cache_creation.ephemeral_1h_input_tokens",),
    "short_lived": ("anthropic.usage.cache_creation.ephemeral_5m_input_tokens",),
    "searches": ("gen_ai.usage.details.web_search_requests",),
}
EXPERIMENT = ("arm", "instance", "attempt", "resolved", "score")
# Long texts, which only some spans have use for.
UNDECODED = ("arguments", "reply", "tool_result", "parameters", "metadata", "messages")
MESSAGE_ROLE = re.compile(r"(?:llm\.input_messages|gen_ai\.prompt)\.(\d{1,9})\.(?:message\.)?role")

USAGE = r"(?:gen_ai\.(?:aggregated_)?usage|llm\.token_count|llm\.usage|ai\.usage|anthropic\.usage)\."
NO_SPEND = r"max|limit|budget|remaining|per_?(?:sec|min|output)|time|latency|cost|price|count_tokens|\.request\.|schema"
# What any other attribute is, by the first pattern that it matches. Its value is then its own name.
OTHERS = {
    "": rf"(?i:.*(?:{NO_SPEND}))",
    "media": rf"{USAGE}(?:.*audio|.*image.*output|.*output.*image)",
    "part": rf"{USAGE}(?:details\.|text\.|image\.|\w+_details\.(?!cache)|outputTokenDetails\.)",
    "unread_cache": rf"{USAGE}.*[cC]ache",
    "unread_count": USAGE,
    "maybe_usage": r"(?i:.*(?:(?:input|output|prompt|completion|total|cache|reasoning|thought)\w*.?token"
    r"|tokens?.?(?:in|out|prompt|completion|total|used|usage|count)|(?:^|\.)tokens$"
    r"|(?:^|\.)usage(?:.?(?:details|metadata|object))?(?:$|\.(?:in|out|prompt|completion|total))))",
}
OTHER = re.compile("|".join(f"(?P<{name or 'none'}>{pattern})" for name, pattern in OTHERS.items()))
# A number above zero, alone or under a key of a usage object.
SPENT = re.compile(
    rb'^(?:\{\s*"\w+Value":\s*)?"?[1-9][\d.]*"?\s*\}?$|(?i:token|input|output|total)\w*\W{1,30}(?:value\W+intValue\W+)?[1-9]'
)
INTEGER = re.compile(r"-?[0-9]{1,20}")
OTHER_RANK = -1


class Meanings(dict[str, list[tuple[str, int]]]):
    """By attribute: our names for it, each with the attribute's rank among those that may hold that name."""

    def __init__(self, options: Otel) -> None:
        experiment = {name: (getattr(options, name),) for name in EXPERIMENT}
        for name, keys in (ATTRIBUTES | experiment).items():
            for rank, key in enumerate(keys):
                self.setdefault(key, []).append((name, rank))

    def __missing__(self, key: str) -> list[tuple[str, int]]:
        if message := MESSAGE_ROLE.fullmatch(key):  # a later message outranks an earlier one
            return self.setdefault(key, [("last_role", OTHER_RANK - 1 - int(message[1]))])
        name = (found := OTHER.match(key)) and found.lastgroup
        return self.setdefault(key, [(name, OTHER_RANK)] if name and name not in ("none", "part") else [])

    def read(self, attributes: Iterable[tuple[str, msgspec.Raw]]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        ranks: dict[str, int] = {}
        for key, raw in attributes:
            for name, rank in self[key]:
                if rank == OTHER_RANK:
                    if SPENT.search(raw):
                        values[name] = key
                elif name in UNDECODED:
                    values[name] = raw
                elif rank <= ranks.get(name, rank) and (value := unwrap(raw)) is not None:
                    values[name], ranks[name] = value, rank
        return values


def unwrap(raw: msgspec.Raw) -> Any:
    """OTLP puts each value in an object that names its type. The console exporter does not."""
    try:
        wrapper = parse(ANYTHING, raw)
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
