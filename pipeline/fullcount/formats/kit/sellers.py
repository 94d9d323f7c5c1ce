"""Who sold a call, and on what terms, as far as a model's name or a base URL shows."""

import re
from functools import cache

from fullcount.common.text import without_folders

HOST = re.compile(r"(?:\w+://)?(?:[^/@]*@)?(\[[^\]]*\]|[^/:]*)")
LOOPBACK = re.compile(r"localhost|127\.[\d.]+|0\.0\.0\.0|\[::1?\]|host\.docker\.internal|172\.17\.0\.1")
CLOSED_WEIGHTS = re.compile(r"claude|gemini|grok|codex|gpt-(?!oss)|\bo\d")
REGIONAL_HOST = re.compile(r"\w+\.api\.openai\.com|[\w-]+-aiplatform\.googleapis\.com")
SELLERS = {
    "api.openai.com": "openai",
    "api.anthropic.com": "anthropic",
    "generativelanguage.googleapis.com": "google",
    "openrouter.ai": "openrouter",
    "api.deepseek.com": "deepseek",
    "api.x.ai": "x-ai",
    "api.z.ai": "zai",
    "azure.com": "azure",
}
KINDS_OF_API = (None, "openai", "anthropic")  # as a model's prefix, these may only name the protocol
# The price data takes any name that holds a maker's for that maker.
MAKER = re.compile("openai|anthropic|gemini|google", re.IGNORECASE)
BUILT_IN = ("openai", "anthropic", "google", "google-vertex")


def provider_and_model(name: str | None) -> tuple[str | None, str | None]:
    """Split `provider/model`."""
    provider, slash, model = (name or "").partition("/")
    return (provider or None, without_folders(model if provider else name)) if slash else (None, name or None)


def host_of(url: str) -> str:
    return found[1].lower() if (found := HOST.match(url)) else ""


def seller(provider: str | None, model: str | None, base_url: object) -> str | None:
    """Never the host itself, which may be private. Other clouds and gateways have terms that we do not know."""
    if not isinstance(base_url, str) or not base_url or provider not in KINDS_OF_API:
        return provider
    host = host_of(base_url)
    if LOOPBACK.fullmatch(host):  # a proxy if the model's weights are closed, else the model's own server
        return provider if CLOSED_WEIGHTS.search(model or "") else "local"
    return "gateway" if REGIONAL_HOST.fullmatch(host) else seller_at(host, SELLERS) or "gateway"


def seller_at(host: str, by_domain: dict[str, str]) -> str | None:
    return next((name for domain, name in by_domain.items() if f".{host}".endswith(f".{domain}")), None)


@cache
def custom_terms(provider: str | None) -> str | None:
    """A `modifier` for a name such as `openai-proxy`, whose seller need not charge the maker's price."""
    return f"the terms of {provider}" if provider and provider not in BUILT_IN and MAKER.search(provider) else None


def billing_mode(service_tier: object) -> str | None:
    return str(service_tier) if service_tier in ("priority", "flex") else None
