"""What a call's span holds as text: the provider's reply, its raw usage, and the request."""

import ast
import re
from typing import Any

import msgspec
from msgspec import Struct

from fullcount.formats.evidence import Evidence
from fullcount.formats.kit.documents import ANYTHING, parse
from fullcount.formats.kit.fields import mapping
from fullcount.formats.kit.terms import hourly_writes, priced_media
from fullcount.formats.kit.usage import read_counts
from fullcount.formats.otel.attributes import unwrap
from fullcount.formats.source import UNDECODABLE

RESPONSE_ID = re.compile(r'"id": ?"((?:msg_|resp_|chatcmpl-)[\w-]+)"')
TOOL_ANSWER = re.compile(rb'(?:type\\?": ?\\?|stringValue": ?)"tool_call_response\\?"')  # a part's type, not a quote
PARAMETER = re.compile(r'"(service_tier|speed|inference_geo|stream)": ?"?(\w+)')
PARAMETERS = {"service_tier": "requested_tier", "speed": "speed", "inference_geo": "region", "stream": "streamed"}


class Reply(Struct, gc=False):
    object: Any = None
    type: Any = None
    service_tier: Any = None
    usage: Any = None


REPLY = msgspec.json.Decoder(Reply)


def unpack(values: dict[str, Any]) -> None:
    """Put what the texts say among the span's other values."""
    if "parameters" in values and isinstance(parameters := unwrap(values["parameters"]), str):
        for name, value in PARAMETER.findall(parameters):
            if value not in ("null", "false"):
                values.setdefault(PARAMETERS[name], True if value == "true" else value)
    if TOOL_ANSWER.search(bytes(values.get("messages", b"")).rpartition(b'"role')[2]):
        values["last_role"] = "tool"
    usage = mapping(_decoded(ANYTHING, values.pop("raw_usage", None)))
    if "reply" in values and isinstance(text := unwrap(values["reply"]), str):
        values["ids_in_reply"] = RESPONSE_ID.findall(text)
        reply = _decoded(REPLY, text)
        if reply and (reply.object in ("chat.completion", "response") or reply.type == "message"):
            usage = usage or mapping(reply.usage)
            values.setdefault("tier", reply.service_tier)
    if usage:
        values["raw_counts"] = _counts(usage)
    elif usage := _litellm_usage(values.get("litellm_usage")):
        counts = _counts(usage)  # LiteLLM's own figures, which its other attributes give only in part
        for name in counts.keys() & {"cache_read", "cache_write", "reasoning"}:
            values.setdefault(name, counts[name])
        if usage.get("prompt_tokens_details"):
            values.setdefault("cache_read", 0)
    if not usage:
        return
    billing = {
        "tier": usage.get("service_tier"),
        "speed": usage.get("speed"),
        "region": usage.get("inference_geo"),
        "hourly": hourly_writes(usage),
        "searches": mapping(usage.get("server_tool_use")).get("web_search_requests"),
        "media": priced_media(usage),
    }
    values.update({name: value for name, value in billing.items() if value is not None})
    if isinstance(steps := usage.get("iterations"), list) and len(steps) > 1:
        values["unread_count"] = "usage.iterations"  # a compaction or a declined attempt, which the counts leave out


def _counts(usage: dict[str, Any]) -> dict[str, Any]:
    """With the cache in the prompt count."""
    is_anthropics = "input_tokens" in usage and "total_tokens" not in usage
    return read_counts(usage, Evidence().count, "anthropic" if is_anthropics else None).stated()


def _decoded(decoder: msgspec.json.Decoder[Any], text: object) -> Any:
    try:
        return parse(decoder, text.encode()) if isinstance(text, str) and text.startswith("{") else None
    except UNDECODABLE:
        return None


def _litellm_usage(text: object) -> dict[str, Any]:
    """It is a Python dictionary, printed."""
    try:
        return mapping(ast.literal_eval(text)) if isinstance(text, str) and len(text) < 5000 else {}
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return {}
