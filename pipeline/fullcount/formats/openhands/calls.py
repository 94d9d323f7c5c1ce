"""One agent's calls: their usage from its metrics, and their tools, times and roles from its events."""

from collections import Counter
from typing import Any

from msgspec import Raw, Struct

from fullcount.formats.evidence import Agent, Call, Ending, Evidence, Role, Total, amount
from fullcount.formats.kit import writers
from fullcount.formats.kit.counts import Counts, convert, counts_in
from fullcount.formats.kit.documents import ABSENT
from fullcount.formats.kit.failures import ending_after, was_free
from fullcount.formats.kit.fields import digest, mapping, objects, text, unique_id
from fullcount.formats.kit.sellers import provider_and_model, seller
from fullcount.formats.kit.tools import ToolLog
from fullcount.formats.kit.usage import read_counts
from fullcount.formats.source import Source

FIELDS = ("prompt_tokens", "completion_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")
LIMITS = ("maximum iteration", "maxiterations", "maximum budget", "maxbudget", "stuck")


class Event(Struct, gc=False):
    """The SDK's events have a `kind`. Those of OpenHands 0.x have a name as their `action` or `observation`."""

    kind: Any = None
    timestamp: Any = None
    llm_response_id: Any = None
    tool_name: Any = None
    tool_call_id: Any = None
    tool_call_metadata: Any = None
    action: Any = None
    observation: Raw = ABSENT
    content: Raw = ABSENT
    thought: Raw = ABSENT
    llm_message: Raw = ABSENT
    code: Any = None
    detail: Any = None


def ending_of(error: str) -> tuple[Ending, bool]:
    """How an error ended a run, and whether it is certain that no request was lost with it."""
    if any(limit in error[:300].lower() for limit in LIMITS):
        return "limit", True
    if was_free(error):
        return ending_after(error), True
    return "timeout" if "timeout" in error[:300].lower() or "timed out" in error[:300] else "crash", False


class Calls:
    def __init__(self, agent: Agent, run_id: str, events: list[Event], llm: dict[str, Any], evidence: Evidence) -> None:
        self.agent, self.run_id, self.events, self.llm, self.evidence = agent, run_id, events, llm, evidence
        self.by_response: dict[str | None, Call] = {}
        self.uses: Counter[str] = Counter()
        self.counts: list[tuple[Call | Total, Counts]] = []

    def add_metrics(self, metrics: dict[str, Any], role: Role | None = None) -> list[Call]:
        """The usage of one of the agent's models."""
        usages, costs = objects(metrics.get("token_usages")), objects(metrics.get("costs"))
        counts = [counts_in(usage, FIELDS, self.evidence, self.agent.line) for usage in usages]
        stated = counts_in(mapping(metrics.get("accumulated_token_usage")), FIELDS, self.evidence, self.agent.line)
        calls = [self._add(usage, found, role) for usage, found in zip(usages, counts, strict=True)]
        if len(calls) == len(costs):
            for call, cost in zip(calls, costs, strict=True):
                call.cost_reported_usd = amount(cost.get("cost")) or None
        if stated.tokens and not usages:
            total = Total(agent_id=self.agent.agent_id, role=role, line=self.agent.line)
            total.series = f"{total.agent_id}/{len(self.counts)}"
            total.cost_reported_usd = amount(metrics.get("accumulated_cost")) or None
            self._add_counts(total, metrics.get("model_name"), stated)
            self.evidence.totals.append(total)
        elif stated.tokens not in (0, sum(found.tokens for found in counts)):
            self.add_gap("a total disagrees with its calls", role)
        elif not usages:
            self._add_stored_responses(len(costs))
        for timed in objects(metrics.get("response_latencies")):
            if text(timed.get("response_id")) not in self.by_response:
                calls.append(self._add(timed, Counts(), role))
        return calls

    def _add_stored_responses(self, priced: int) -> None:
        """Before it had `token_usages`, OpenHands kept the response of each reply that called a tool."""
        stored = (mapping(mapping(event.tool_call_metadata).get("model_response")) for event in self.events)
        responses = {text(response.get("id")): response for response in stored if response}
        for name, response in responses.items():
            counts = read_counts(mapping(response.get("usage")), self.evidence.count)
            self._add({"response_id": name, "model": self.llm.get("model") or response.get("model")}, counts, None)
        if priced > len(responses):
            self.add_gap(f"{priced - len(responses)} of {priced} calls have no usage")

    def _add(self, usage: dict[str, Any], counts: Counts, role: Role | None) -> Call:
        response, agent = text(usage.get("response_id")), self.agent
        name = unique_id(response) or digest(response, counts, self.run_id)
        self.uses[name] += 1
        call_id = name if self.uses[name] == 1 else f"{name}/{self.uses[name]}"
        call = self.by_response[response] = Call(call_id=call_id, agent_id=agent.agent_id, role=role, line=agent.line)
        self._add_counts(call, usage.get("model"), counts)
        self.evidence.calls.append(call)
        return call

    def _add_counts(self, row: Call | Total, model: object, counts: Counts) -> None:
        provider, row.model = provider_and_model(text(self.llm.get("model") if model in (None, "default") else model))
        row.provider = seller(provider, row.model, self.llm.get("base_url"))
        self.counts.append((row, counts))

    def add_gap(self, reason: str, role: Role | None = None) -> None:
        self.evidence.gap(self.agent.agent_id, reason, self.agent.line, role=role, closable=False)

    def finish(self, source: Source) -> None:
        self._follow_events()
        # LiteLLM left cache writes out of the prompt count before 1.77.3. A run's first call then shows it.
        writes_apart = any(counts.prompt_lacks_cache for _, counts in self.counts)
        # It also left xAI's reasoning out of the output count.
        reasoning_apart = any(0 < (counts.output or 0) < (counts.reasoning or 0) for _, counts in self.counts)
        for row, counts in self.counts:
            if reasoning_apart and counts.output and counts.reasoning:
                counts = counts._replace(output=counts.output + counts.reasoning, total=None)
            if writes_apart and counts.prompt and counts.cache_write:
                counts = counts._replace(prompt=counts.prompt + counts.cache_write, total=None)
            convert(row, counts, writers.of(source, "OpenHands", provider=row.provider), self.evidence)

    def _follow_events(self) -> None:
        tools = ToolLog()
        for event in self.events:
            metadata = mapping(event.tool_call_metadata)
            use = text(event.tool_call_id or metadata.get("tool_call_id"))
            if event.observation:
                tools.answered(use, len(event.content or event.observation))
            elif response := text(event.llm_response_id or mapping(metadata.get("model_response")).get("id")):
                call = self.by_response.get(response) or self._add({"response_id": response}, Counts(), None)
                call.role = "side" if event.kind == "Condensation" else None
                call.timestamp = call.timestamp or text(event.timestamp)
                size = len(event.thought) + len(event.llm_message) + len(str(event.action or ""))
                call.reply_bytes = (call.reply_bytes or 0) + size if event.kind else None
                if name := text(event.tool_name or metadata.get("function_name")):
                    tools.used(call, use, name)
        tools.finish()
        if times := sorted(filter(None, (text(event.timestamp) for event in self.events))):
            self.agent.started, self.agent.ended = times[0], times[-1]
