"""The counts and billing terms in a response's usage, from the Chat Completions or the Responses API."""

from typing import Any

from fullcount.formats.evidence import Evidence
from fullcount.formats.kit.counts import convert
from fullcount.formats.kit.fields import mapping
from fullcount.formats.kit.terms import add_terms
from fullcount.formats.kit.usage import read_counts
from fullcount.study import Writer


def served_model(served: str | None, asked: str | None) -> str | None:
    """OpenRouter may answer for a `:free` or `:online` variant under the name of the model itself."""
    variant = (asked or "").partition(":")[2]
    return f"{served}:{variant}" if served and ":" not in served and variant in ("free", "online") else served


def add_counts(evidence: Evidence, usages: list[dict[str, Any]], writer: Writer) -> None:
    """LiteLLM left cache writes out of the prompt count before 1.77.3, and for Bedrock before 1.79."""
    stated = [read_counts(usage, evidence.count, "openai") for usage in usages]
    writes_apart = any(counts.cache_write and counts.prompt_lacks_cache for counts in stated)
    for call, usage, counts in zip(evidence.calls, usages, stated, strict=True):
        details = mapping(usage.get("prompt_tokens_details"))
        if counts.prompt and counts.cache_write and "input_tokens" not in usage:
            if writes_apart and "cache_write_tokens" not in details:
                total = counts.total and counts.total + counts.cache_write
                counts = counts._replace(prompt=counts.prompt + counts.cache_write, total=total)
            elif not (details.get("cache_write_tokens") or details.get("cache_creation_tokens")):
                evidence.gap(call.agent_id, "the prompt count may leave cache writes out", closable=False)
        convert(call, counts, writer, evidence)
        add_terms(call, usage)
