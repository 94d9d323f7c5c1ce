"""Who sold a call that went to a base URL of the user's choosing."""

import re

HOST = re.compile(r"(?:\w+://)?(?:[^/@]*@)?(\[[^\]]*\]|[^/:]*)")
LOOPBACK = re.compile(r"localhost|127\.[\d.]+|0\.0\.0\.0|\[::1?\]|host\.docker\.internal|172\.17\.0\.1")
CLOSED_WEIGHTS = re.compile(r"claude|gemini|grok|gpt-(?!oss)|^o\d")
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


def seller(provider: str | None, model: str | None, base_url: object) -> str | None:
    """Never the host itself, which may be private. Other clouds and gateways have terms that we do not know."""
    if not isinstance(base_url, str) or not base_url or provider not in KINDS_OF_API:
        return provider
    host = found[1].lower() if (found := HOST.match(base_url)) else ""
    if LOOPBACK.fullmatch(host):  # a proxy for a model that cannot be run at home, else the model's server
        return provider if CLOSED_WEIGHTS.search(model or "") else "local"
    return next((name for known, name in SELLERS.items() if f".{host}".endswith(f".{known}")), "gateway")
