"""What a provider's usage object says of the price: tier, region, searches, cache lifetime, media and the charge."""

from typing import Any

from fullcount.formats.evidence import Usage, amount
from fullcount.formats.kit.counts import set_hourly_writes
from fullcount.formats.kit.fields import mapping, objects, whole


def add_terms(row: Usage, usage: dict[str, Any]) -> None:
    """Call it once the row has its counts."""
    tier = usage.get("service_tier") or usage.get("serviceTier")
    traffic = usage.get("trafficType") or usage.get("traffic_type")  # Vertex: ON_DEMAND_FLEX
    tier = str(tier or traffic).lower().removeprefix("on_demand_")
    if usage.get("speed") == "fast" or tier in ("priority", "flex", "batch"):
        row.mode = "fast" if usage.get("speed") == "fast" else tier
    elif tier in ("scale", "reserved", "provisioned_throughput"):
        row.modifier = "capacity bought in advance"
    row.web_searches = web_searches(usage)
    row.cost_reported_usd = _billed_usd(usage) or row.cost_reported_usd
    if row.cache_write_tokens:
        set_hourly_writes(row, hourly_writes(usage))
    if media := priced_media(usage):
        row.modifier = f"{media} tokens"
    elif usage.get("inference_geo") == "us":
        row.modifier = row.modifier or "region:us"


def web_searches(usage: dict[str, Any]) -> int:
    return whole(mapping(usage.get("server_tool_use")).get("web_search_requests"), 10**6) or 0


def hourly_writes(usage: dict[str, Any]) -> int | None:
    """The cache writes that last an hour, where the usage splits them."""
    if lifetimes := objects(usage.get("cacheDetails")):
        return sum(whole(part.get("inputTokens")) or 0 for part in lifetimes if part.get("ttl") == "1h")
    details = mapping(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
    split = mapping(usage.get("cache_creation") or details.get("cache_creation_token_details"))
    return whole(split.get("ephemeral_1h_input_tokens"))


def priced_media(usage: dict[str, Any]) -> str | None:
    """Audio either way, and images that the model made, have prices of their own."""
    for name, details in usage.items():
        if isinstance(details, dict):
            has_audio, has_images = details.get("audio_tokens"), details.get("image_tokens")
        elif isinstance(details, list):
            listed = [part.get("modality") for part in objects(details)]
            has_audio, has_images = "AUDIO" in listed, "IMAGE" in listed
        else:
            continue
        if has_audio:
            return "audio"
        if has_images and str(name).startswith(("candidates", "completion", "output")):
            return "image"
    return None


def _billed_usd(usage: dict[str, Any]) -> float | None:
    """A router's own charge. With the user's own key that is only its fee, and the provider bills the rest."""
    upstream = mapping(usage.get("cost_details")).get("upstream_inference_cost") if usage.get("is_byok") else 0
    cost, rest = amount(usage.get("cost")), amount(upstream)
    return None if cost is None or rest is None else cost + rest
