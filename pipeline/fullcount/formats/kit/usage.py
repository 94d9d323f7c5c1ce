"""A provider's own usage object: OpenAI's (chat or responses, and servers that imitate it), Anthropic's, Gemini's or
Bedrock's. The field names agree with genai-prices' extractors. Those need to be told the provider, and raise on a
missing count, so they cannot serve here.

    add_usage(call, usage, evidence)     the counts and the billing terms; see `responses` for a whole response
"""

from collections.abc import Callable
from typing import Any, Literal

from fullcount.formats.evidence import Call, Evidence, Total
from fullcount.formats.kit import writers
from fullcount.formats.kit.counts import Counts, convert
from fullcount.formats.kit.fields import mapping, objects, whole
from fullcount.formats.kit.terms import add_terms
from fullcount.study import Writer

Api = Literal["openai", "anthropic", "google", "bedrock"]
PROVIDER = "the provider's response"  # its row among the verified writers

# Paths by preference. The first that is there and not zero is taken.
FIELDS: dict[Api, dict[str, str]] = {
    "openai": {
        "prompt": "prompt_tokens input_tokens",
        "output": "completion_tokens output_tokens",
        "cache_read": "prompt_tokens_details.cached_tokens input_tokens_details.cached_tokens cache_read_input_tokens"
        " prompt_cache_hit_tokens cached_tokens cached_input_tokens input_token_details.cached_tokens"
        " input_token_details.cache_read",
        "cache_write": "prompt_tokens_details.cache_write_tokens input_tokens_details.cache_write_tokens"
        " cache_creation_input_tokens prompt_tokens_details.cache_creation_tokens"
        " input_tokens_details.cache_creation_tokens input_token_details.cache_creation",
        "reasoning": "completion_tokens_details.reasoning_tokens output_tokens_details.reasoning_tokens"
        " reasoning_tokens output_token_details.reasoning",
        "total": "total_tokens",
    },
    "anthropic": {
        "prompt": "input_tokens",
        "output": "output_tokens",
        "cache_read": "cache_read_input_tokens",
        "cache_write": "cache_creation_input_tokens",
        "reasoning": "output_tokens_details.thinking_tokens",
        "total": "total_tokens",
    },
    "google": {  # the Python client writes snake case
        "prompt": "promptTokenCount prompt_token_count",
        "output": "candidatesTokenCount candidates_token_count",
        "cache_read": "cachedContentTokenCount cached_content_token_count",
        "tool_prompt": "toolUsePromptTokenCount tool_use_prompt_token_count",
        "reasoning": "thoughtsTokenCount thoughts_token_count",
        "total": "totalTokenCount total_token_count",
    },
    "bedrock": {
        "prompt": "inputTokens",
        "output": "outputTokens",
        "cache_read": "cacheReadInputTokens cacheReadInputTokenCount",
        "cache_write": "cacheWriteInputTokens cacheWriteInputTokenCount",
        "total": "totalTokens",
    },
}
PATHS = {
    api: {kind: [path.partition(".")[::2] for path in paths.split()] for kind, paths in fields.items()}
    for api, fields in FIELDS.items()
}
SIGNS: tuple[tuple[Api, set[str]], ...] = (
    ("openai", {"prompt_tokens", "completion_tokens", "input_tokens_details"}),
    ("anthropic", {"cache_read_input_tokens", "cache_creation_input_tokens"}),
    ("openai", {"input_tokens", "output_tokens"}),
    ("google", {"promptTokenCount", "prompt_token_count", "totalTokenCount", "total_token_count"}),
    ("bedrock", {"inputTokens", "outputTokens"}),
)


def api_of(usage: object) -> Api | None:
    """Whose field names the object has; None if it is no provider's usage."""
    names = mapping(usage).keys()
    return next((api for api, signs in SIGNS if not names.isdisjoint(signs)), None)


def read_counts(usage: dict[str, Any], count: Callable[[Any, str], int | None], api: Api | None = None) -> Counts:
    """In OpenAI's convention: the prompt holds the cache, and output the reasoning. `count` is `Evidence.count`."""
    if not (api := api or api_of(usage)):
        return Counts()
    found: dict[str, int | None] = {}  # None for a bad count; an absent one has no entry
    for kind, paths in PATHS[api].items():
        for outer, inner in paths:
            if (value := mapping(usage.get(outer)).get(inner) if inner else usage.get(outer)) is not None:
                found[kind] = count(value, inner or outer)
                if value:
                    break
    prompt, output, total = found.get("prompt"), found.get("output"), found.get("total")
    read, write = found.get("cache_read", None if api == "openai" else 0), found.get("cache_write", 0)
    if api == "google":
        prompt = _add(prompt, found.get("tool_prompt", 0))
        stated = found.get("output", 0 if total else None)  # a blocked prompt has no candidates
        holds_thoughts = total is not None and total == _add(prompt, stated)
        output = stated if holds_thoughts else _add(stated, found.get("reasoning", 0))
    elif api != "openai":
        cached = (read or 0) + (write or 0)
        total_omits_cache = total is not None and total == _add(prompt, output)
        if not (total_omits_cache and (prompt or 0) >= cached):  # else a gateway has put the cache in the input
            prompt, total = _add(prompt, read, write), None if total_omits_cache else total
    return Counts(prompt, output, read, None if read is None and not write else write, found.get("reasoning"), total)


def add_usage(
    row: Call | Total, usage: object, evidence: Evidence, writer: Writer | None = None, api: Api | None = None
) -> bool:
    """Give `row` its counts and terms. False, with `row` untouched, if `usage` is no provider's.

    Set the row's `line` and `file` first. Give `writer` if a program built the object, and not the provider.
    """
    if not isinstance(usage, dict) or not api_of(usage):
        return False
    counts = read_counts(usage, lambda value, name: evidence.count(value, name, row.line, row.file), api)
    convert(row, counts, writer or writers.find(PROVIDER), evidence)
    add_terms(row, usage)
    if not counts.cached and (name := _unread_cache_count(usage)):
        row.doubt = f"it is not known whether the input count holds {name}"
    return True


def steps_apart(usage: dict[str, Any]) -> list[tuple[int, dict[str, Any]]]:
    """Anthropic's iterations that are billed but in no outer count: compactions, advisors, and attempts that wrote
    output before a fallback model took over. Each comes with its index."""
    steps = objects(usage.get("iterations"))
    fell_back = any(step.get("type") == "fallback_message" for step in steps)
    return [
        (index, step)
        for index, step in enumerate(steps)
        if step.get("type") not in ("message", "fallback_message", None)
        or (fell_back and step.get("type") == "message" and step.get("output_tokens"))
    ]


def _unread_cache_count(usage: dict[str, Any]) -> str | None:
    named = (name for name, value in usage.items() if whole(value) and "cache" in name.lower() and "miss" not in name)
    return next((name[:40] for name in named), None)


def _add(*parts: int | None) -> int | None:
    return None if None in parts else sum(filter(None, parts))
