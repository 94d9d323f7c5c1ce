"""The client's own totals by model, as `cost-state` lines and `result` events hold them."""

import re
from typing import Any

import msgspec
from msgspec import Raw, Struct

from fullcount.formats.claude_code import sellers
from fullcount.formats.claude_code.usage import UNREADABLE_MODE
from fullcount.formats.evidence import Call, Evidence, Total, amount
from fullcount.formats.source import UNDECODABLE

COUNTS = ("inputTokens", "cacheCreationInputTokens", "cacheReadInputTokens", "outputTokens")
KINDS = ("input_tokens", "cache_write_tokens", "cache_read_tokens", "output_tokens")


class ModelUsage(Struct):
    inputTokens: Any = None
    cacheCreationInputTokens: Any = None
    cacheReadInputTokens: Any = None
    outputTokens: Any = None
    cacheCreationEphemeral1hInputTokens: Any = None
    webSearchRequests: Any = None
    costUSD: Any = None
    canonicalModel: str | None = None
    provider: str | None = None


BY_MODEL = msgspec.json.Decoder(dict[str, ModelUsage])


def session_totals(raw: Raw, session: str, milliseconds: object, line: int, evidence: Evidence) -> list[Total] | None:
    """One Total per model, or None if any count is unusable: a total with a hole can close nothing."""
    try:
        by_model = BY_MODEL.decode(raw)
    except UNDECODABLE:
        evidence.problem("invalid_count", "modelUsage is absent or unreadable", line)
        return None
    totals = []
    for model, usage in by_model.items() or [("", ModelUsage(0, 0, 0, 0))]:
        fresh, written, read, output = (evidence.count(getattr(usage, name), name, line) for name in COUNTS)
        if fresh is None or written is None or read is None or output is None:
            evidence.problem("skipped", "a total that lacks one of its four counts", line)
            return None
        searches = evidence.count(usage.webSearchRequests, "webSearchRequests", line)
        totals.append(
            Total(
                agent_id=session,
                scope="session",
                role="side",
                series=session,
                holds_unlogged=True,
                model=sellers.profile(model) or usage.canonicalModel or _plain(model),
                input_tokens=fresh,
                cache_write_tokens=written,
                cache_read_tokens=read,
                output_tokens=output,
                cache_write_1h_tokens=evidence.count(usage.cacheCreationEphemeral1hInputTokens, "1-hour writes", line),
                web_searches=searches or 0,
                mode=UNREADABLE_MODE if searches is None and usage.webSearchRequests is not None else None,
                cost_reported_usd=amount(usage.costUSD) or None,
                line=line,
            )
        )
        sellers.set_seller(totals[-1], usage.provider)
    if (duration := amount(milliseconds)) is not None:
        for total in totals:
            total.duration_s = duration / 1000
    return totals


def _plain(model: str) -> str | None:
    """Without a context size such as "[1m]", or the account in an ARN."""
    return re.sub(r"^arn:.*/|\[\w+]$", "", model) or None


def total_of(call: Call, agent_id: str, series: str) -> Total:
    shared = (*KINDS, "cache_write_1h_tokens", "web_searches", "mode", "modifier", "provider", "model", "line")
    return Total(agent_id=agent_id, series=series, **{name: getattr(call, name) for name in shared})


def name_sellers(totals: list[Total], calls: list[Call]) -> None:
    """Calls show the seller, and totals the Bedrock profile. Each lends the other what it lacks."""
    seller = calls[-1].provider if calls else None
    for total in totals:
        sellers.set_seller(total, total.provider or seller)
    profiles = {name for total in totals if (name := sellers.profile(total.model))}
    for call in calls if profiles else ():
        if len(fits := [name for name in profiles if call.model and call.model in name]) == 1:
            call.model = fits[0]
