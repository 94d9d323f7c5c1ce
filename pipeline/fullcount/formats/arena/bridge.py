"""`runtime-events.jsonl`: a solo run through agent-runtime's bridge, which sums up the whole turn in one event."""

from functools import partial
from typing import Any

import msgspec

from fullcount.formats.evidence import Agent, Evidence, Total, amount
from fullcount.formats.journal.members import WRITER, provider_and_model
from fullcount.formats.kit import writers
from fullcount.formats.kit.counts import Counts, convert
from fullcount.formats.kit.fields import mapping, text
from fullcount.formats.kit.gaps import broken_line
from fullcount.formats.source import Source

EVENTS = "runtime-events.jsonl"


class Event(msgspec.Struct, rename="camel"):
    type: str
    model: Any = None
    tokens_in: Any = None
    tokens_out: Any = None
    tokens_known: Any = None
    prompt_cache: Any = None
    cost_usd: Any = None
    estimated_cost_usd: Any = None
    tool_name: Any = None
    status: Any = None
    timestamp: Any = None


DECODER = msgspec.json.Decoder(Event)


def read_events(agent: Agent, source: Source, evidence: Evidence) -> None:
    writer = writers.of(source, WRITER)
    agent_id, has_children = agent.agent_id, False

    for line, event in source.records(DECODER, partial(broken_line, evidence, agent_id=agent_id)):
        has_children |= event.type == "child-task" or event.tool_name in writer.spawning_tools
        if event.type == "final":
            agent.finished = event.status == "completed"
        elif event.type == "llm_call" and event.tokens_known is False:
            evidence.gap(agent_id, "the runtime marks its count as incomplete", line, unit="run", closable=False)
        elif event.type == "llm_call":
            cache = mapping(event.prompt_cache)
            figures = (event.tokens_in, event.tokens_out, cache.get("readTokens"), cache.get("writeTokens"))
            counts = Counts(*(evidence.count(figure, "a count of llm_call", line) for figure in figures))
            if cache.get("freshInput") == (counts.prompt or 0) - (counts.cache_read or 0) - (counts.cache_write or 0):
                counts = counts._replace(cache_read=counts.cache_read or 0, cache_write=counts.cache_write or 0)
            total = Total(agent_id=agent_id, line=line, timestamp=text(event.timestamp))
            total.series = f"{agent_id}/{total.timestamp}/{counts.tokens}"
            total.provider, total.model = provider_and_model(text(event.model))
            total.cost_reported_usd = amount(event.cost_usd) or amount(event.estimated_cost_usd) or None
            convert(total, counts, writer, evidence)
            evidence.totals.append(total)
    if has_children:
        reason = "the harness started children, which the bridge's count may leave out"
        evidence.gap(agent_id, reason, role="worker", unit="worker", closable=False)
