"""The counts and billing terms in a response's usage, from the Chat Completions or the Responses API."""

from typing import Any

from fullcount.formats.evidence import Call, Evidence, Gap, amount
from fullcount.formats.kit.counts import Counts, add_hourly_writes, convert, zero_if_absent
from fullcount.formats.kit.eval_harness import (
    billing_mode,
)
from fullcount.formats.kit.fields import mapping
from fullcount.study import Writer


def served_model(served: str | None, asked: str | None) -> str | None:
    """OpenRouter may answer for a `:free` or `:online` variant under the name of the model itself."""
    variant = (asked or "").partition(":")[2]
    return f"{served}:{variant}" if served and ":" not in served and variant in ("free", "online") else served


def billed_usd(usage: dict[str, Any]) -> float | None:
    """A router's own charge. With the user's own key that is only its fee, and the provider bills the rest."""
    upstream = mapping(usage.get("cost_details")).get("upstream_inference_cost") if usage.get("is_byok") else 0
    cost, rest = amount(usage.get("cost")), amount(upstream)
    return None if cost is None or rest is None else cost + rest


def add_terms(call: Call, usage: dict[str, Any], service_tier: object) -> None:
    call.mode = "fast" if usage.get("speed") == "fast" else billing_mode(service_tier)
    searches = mapping(usage.get("server_tool_use")).get("web_search_requests")
    call.web_searches = searches if type(searches) is int and 0 <= searches < 10**6 else 0
    if any(mapping(details).get("audio_tokens") for details in usage.values()):
        call.modifier = "audio tokens"
    elif usage.get("inference_geo") == "us":
        call.modifier = "region:us"


def add_counts(evidence: Evidence, usages: list[dict[str, Any]], writer: Writer) -> None:
    """LiteLLM left cache writes out of the prompt count before 1.77.3, and for Bedrock before 1.79."""
    stated = [_counts(evidence, usage) for usage in usages]
    writes_apart = any(
        counts.prompt and counts.cache_write and counts.prompt < (counts.cache_read or 0) + counts.cache_write
        for counts in stated
    )
    for call, usage, counts in zip(evidence.calls, usages, stated, strict=True):
        details = _details(usage)
        if counts.prompt and counts.cache_write and "input_tokens" not in usage:
            if writes_apart and "cache_write_tokens" not in details:
                total = counts.total and counts.total + counts.cache_write
                counts = counts._replace(prompt=counts.prompt + counts.cache_write, total=total)
            elif not (details.get("cache_write_tokens") or details.get("cache_creation_tokens")):
                reason = "the prompt count may leave cache writes out"
                evidence.gaps.append(Gap(agent_id=call.agent_id, reason=reason, closable=False))
        convert(call, counts, writer, evidence)
        add_hourly_writes(call, details.get("cache_creation_token_details"), evidence)


def _details(usage: dict[str, Any]) -> dict[str, Any]:
    return mapping(usage.get("input_tokens_details" if "input_tokens" in usage else "prompt_tokens_details"))


def _counts(evidence: Evidence, usage: dict[str, Any]) -> Counts:
    prompt, output = ("input", "output") if "input_tokens" in usage else ("prompt", "completion")
    cache, thinking = _details(usage), mapping(usage.get(f"{output}_tokens_details"))
    write = (
        cache.get("cache_write_tokens")
        or usage.get("cache_creation_input_tokens")
        or cache.get("cache_creation_tokens")
    )
    return Counts(
        prompt=evidence.count(usage.get(f"{prompt}_tokens"), f"{prompt}_tokens"),
        output=evidence.count(usage.get(f"{output}_tokens"), f"{output}_tokens"),
        cache_read=evidence.count(cache.get("cached_tokens", usage.get("cache_read_input_tokens")), "cached_tokens"),
        cache_write=zero_if_absent(evidence, write, "cache_write_tokens"),
        reasoning=evidence.count(thinking.get("reasoning_tokens"), "reasoning_tokens"),
        total=evidence.count(usage.get("total_tokens"), "total_tokens"),
    )
