"""What the spans of a request show about its price: model, seller, tier and the like."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from fullcount.formats.evidence import Call, amount
from fullcount.formats.kit.fields import text, whole
from fullcount.formats.kit.sellers import REGIONAL_HOST, seller_at
from fullcount.formats.otel.spans import Span

# Some frameworks give their own name as the provider's.
FRAMEWORKS = re.compile(r"strands|lang(?:chain|graph)|gcp\.vertex\.agent|microsoft\.agent|openai.agents|litellm|_other")
APIS = {
    "aws": re.compile(r"bedrock|^aws"),
    "azure": re.compile(r"^az(?:ure)?\b"),
    "anthropic": re.compile(r"^anthropic"),
    "google": re.compile(r"^(?:gcp|google|gemini|vertex(?!.*anthropic))"),
    "openai": re.compile(r"^openai(?:$|\.)"),
}
MAKERS = {
    "aws": re.compile(r"^(?:[\w-]+\.)?(?:anthropic|amazon|meta|mistral)\.|^arn:aws"),
    "anthropic": re.compile(r"^(?:anthropic/)?claude"),
    "google": re.compile(r"^(?:models/|gemini/)?gemini"),
    "openai": re.compile(r"^(?:openai/)?(?:gpt-|o\d|text-embedding-)"),
}
HOST = re.compile(r"(?:\w+://)?(?:[^/@]*@)?(\[.*?\]|[^/:]*)(?::(\d+))?")
HOSTS = {
    "api.openai.com": "openai",
    "api.anthropic.com": "anthropic",
    "googleapis.com": "google",
    "amazonaws.com": "aws",
    "azure.com": "azure",
    "openrouter.ai": "openrouter",
    "api.deepseek.com": "deepseek",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral",
    "api.x.ai": "x-ai",
    "api.together.xyz": "together",
    "api.fireworks.ai": "fireworks",
    "api.cerebras.ai": "cerebras",
}
LOCAL_PORTS = {"11434": "ollama", "1234": "lm-studio"}
MODES = ("priority", "flex", "batch")
STANDARD = (None, "auto", "default", "standard", "standard_only", "on_demand")


def first(spans: Sequence[Span], name: str) -> Any:
    for span in spans:
        if (value := span.values.get(name)) is not None:
            return value
    return None


def api_of(span: Span) -> str | None:
    """Whose API the request used, for writers whose convention follows the provider's."""
    values = span.values
    return _api(text(values.get("provider")), text(values.get("requested_model") or values.get("model")))


@lru_cache(maxsize=1024)
def _api(provider: str | None, model: str | None) -> str | None:
    if provider and not FRAMEWORKS.match(provider := provider.lower()):
        return next((api for api, pattern in APIS.items() if pattern.search(provider)), provider.partition(".")[0])
    return next((api for api, pattern in MAKERS.items() if pattern.search(model or "")), None)


def describe(call: Call, spans: Sequence[Span]) -> None:
    values: dict[str, Any] = {}
    for span in reversed(spans):
        values |= {name: value for name, value in span.values.items() if value is not None}
    named = (span for span in spans if not FRAMEWORKS.match(str(span.values.get("provider") or "_other").lower()))
    call.provider = next(map(api_of, named), None)
    call.model = text(values.get("model")) or text(values.get("requested_model"))
    asked = [name for span in spans for key in ("requested_model", "model") if (name := text(span.values.get(key)))]
    if profiles := [name for name in asked if MAKERS["aws"].match(name) and not name.startswith("arn:")]:
        call.model = max(profiles, key=len)  # Bedrock prices by the profile, which its reply does not name
    call.cost_reported_usd = amount(values.get("cost")) or None
    call.web_searches = whole(values.get("searches"), 10**6) or 0

    modifiers = []
    if server := text(values.get("server")):
        seller, modifier = _seller(server, str(values.get("port")), "gemini" in (call.model or ""))
        call.provider = seller or call.provider
        modifiers += [modifier] if modifier else []
    tier = values.get("tier", values.get("requested_tier"))
    call.mode = "fast" if values.get("speed") == "fast" else tier if tier in MODES else None
    if tier not in STANDARD and not (tier in MODES and "tier" in values):
        modifiers.append("a service tier that is unknown, or was asked for and not confirmed")
    if "media" in values:
        modifiers.append("audio tokens" if "audio" in values["media"] else "image tokens")
    if values.get("region") == "us":
        modifiers.append("region:us")
    call.modifier = " and ".join(modifiers) or None


@lru_cache(maxsize=1024)
def _seller(server: str, port: str, is_gemini: bool) -> tuple[str | None, str | None]:
    """The seller at this address, and what makes its list price uncertain. The address itself is private."""
    found = HOST.match(server.lower())
    host, port = (found[1], found[2] or port) if found else ("", port)
    if seller := seller_at(host, HOSTS):
        return seller, "a regional endpoint" if REGIONAL_HOST.fullmatch(host) and not is_gemini else None
    return (LOCAL_PORTS[port], None) if port in LOCAL_PORTS else (None, "a custom endpoint")
