"""The client's own totals by model, as `cost-state` lines and `result` events hold them."""

import re
from typing import Any

import msgspec
from msgspec import Raw, Struct

from fullcount.evidence import Evidence, Total, amount
from fullcount.formats.claude_code.usage import UNREADABLE_MODE
from fullcount.source import UNDECODABLE

COUNTS = ("inputTokens", "cacheCreationInputTokens", "cacheReadInputTokens", "outputTokens")


class ModelUsage(Struct):
    inputTokens: Any = None
    cacheCreationInputTokens: Any = None
    cacheReadInputTokens: Any = None
    outputTokens: Any = None
    cacheCreationEphemeral1hInputTokens: Any = None
    webSearchRequests: Any = None
    costUSD: Any = None
    canonicalModel: str | None = None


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
                model=usage.canonicalModel or re.sub(r"\[\w+]$", "", model) or None,  # "[1m]" is a context size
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
    if (duration := amount(milliseconds)) is not None:
        for total in totals:
            total.duration_s = duration / 1000
    return totals
