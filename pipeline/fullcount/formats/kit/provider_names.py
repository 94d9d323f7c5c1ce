"""Providers that users name themselves, in a harness's settings."""

import re
from functools import cache

# The price data takes any name that holds a maker's for that maker.
MAKER = re.compile("openai|anthropic|gemini|google", re.IGNORECASE)
BUILT_IN = ("openai", "anthropic", "google", "google-vertex")


@cache
def custom_terms(provider: str | None) -> str | None:
    """A `modifier` for a name such as `openai-proxy`, whose seller need not charge the maker's price."""
    return f"the terms of {provider}" if provider and provider not in BUILT_IN and MAKER.search(provider) else None
