"""Inspect's usage as the four kinds. What its counts mean depends on its version and on the model provider."""

import re
from collections.abc import Iterator, Sequence

import msgspec

from fullcount.formats.evidence import Call, Evidence, Total, amount
from fullcount.formats.inspect_log.log import Event, Figures, Output, Spec
from fullcount.formats.kit import writers
from fullcount.formats.kit.counts import Counts, convert, counts_in, known_tokens
from fullcount.formats.kit.documents import parse
from fullcount.formats.kit.fields import mapping, objects, text
from fullcount.formats.kit.usage import steps_apart
from fullcount.study import Writer

FIELDS = (
    *("input_tokens", "output_tokens", "input_tokens_cache_read", "input_tokens_cache_write"),
    *("reasoning_tokens", "total_tokens"),
)
ANTHROPIC_FIELDS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
AS_DOCUMENTED = Writer(name="Inspect", input_holds_cache=False, absent_cache="zero")
ADDS_PAUSED_TURNS = (0, 3, 282)  # before, a turn that Anthropic paused kept only its last request's usage


class Text(msgspec.Struct):
    completion: str = ""


TEXT = msgspec.json.Decoder(Text)


class Converter:
    """For the usage in one log."""

    def __init__(self, spec: Spec, vouched: Sequence[Writer]) -> None:
        self.version = text(mapping(spec.packages).get("inspect_ai"))
        self.release = tuple(map(int, re.findall(r"\d{1,9}", self.version or "")[:3]))
        self.vouched = vouched
        self.own = self._find("openai")  # for what Inspect says of itself
        self.by_provider: dict[str, Writer] = {}
        self.passing_on: set[str] = set()  # writers whose counts are seen to be a provider's

    def _find(self, provider: str) -> Writer:
        return writers.find("Inspect", self.version, provider, vouched=self.vouched, assumed=AS_DOCUMENTED)

    def fill(
        self, usage: Call | Total, model: str | None, figures: Figures, evidence: Evidence, event: Event | None = None
    ) -> None:
        provider = (model or "").partition("/")[0]
        if provider not in self.by_provider:
            self.by_provider[provider] = self._find(provider)
        writer = self.by_provider[provider]
        problems = len(evidence.problems)
        counts = counts_in(figures, FIELDS, evidence)
        own_sums = counts.tokens, counts.tokens + counts.cached + (counts.reasoning or 0)
        if provider == "anthropic" and counts.total in own_sums:
            counts = counts._replace(total=None)  # Inspect's own sum, which has left out the cache and added thinking
        elif provider == "mockllm" and event and counts.output == len(parse(TEXT, event.output).completion):
            writer = writers.find("Inspect's mock model", vouched=self.vouched)  # its script gave no usage
        convert(usage, counts, writer, evidence)
        if not writer.verified and writer.name not in self.passing_on and _are_from_provider(counts, event):
            self.passing_on.add(writer.name)
        if len(evidence.problems) > problems and (figures.get(FIELDS[2]), figures.get(FIELDS[3])) != counts[2:4]:
            usage.cache_read_tokens = usage.cache_write_tokens = None  # a bad count is not an absent one
        if isinstance(usage, Call):
            usage.cost_reported_usd = amount(figures.get("total_cost")) or None

    def trust_extensions(self, evidence: Evidence) -> None:
        """Once the log is read: a third party's provider counts as verified if one call's counts proved to be real."""
        for usage in (*evidence.calls, *evidence.totals):
            if usage.writer in self.passing_on:
                usage.writer = self.own.name

    @staticmethod
    def declined(output: Output) -> Iterator[tuple[str | None, Figures]]:
        """The attempts that wrote output before a fallback model took over: billed, but in no Inspect count."""
        if output.fallback:
            for _, step in steps_apart(mapping(output.fallback.metadata)):
                if step["type"] == "message":
                    model = text(step.get("model")) or output.fallback.model or None
                    yield model, dict(zip(FIELDS, map(step.get, ANTHROPIC_FIELDS), strict=False))

    def left_out(self, call: Call, event: Event, output: Output) -> str | None:
        """What the event shows to have been billed beyond its usage."""
        if output.fallback:
            parts = objects(mapping(output.fallback.metadata).get("served_usage"))
            served = _sum([mapping(part.get("usage")) for part in parts], ["total_tokens"])
            unseen = served > known_tokens(call) and not any(self.declined(output))
            return "Inspect's count leaves out an attempt before a fallback" if unseen else None
        response = event.call.response if event.call else None
        if response is None or response.stop_reason is None:  # not Anthropic's
            return None
        if response.stop_reason == "pause_turn" and self.release < ADDS_PAUSED_TURNS:
            return "Inspect counted only the last request of a paused turn"
        if _sum(objects(mapping(response.usage).get("iterations")), ANTHROPIC_FIELDS) > known_tokens(call):
            return "the provider's usage has more tokens than Inspect's"
        return None


def _are_from_provider(counts: Counts, event: Event | None) -> bool:
    """They match the raw response, or have cache reads, which no tokenizer gives, and a total that places them."""
    raw = mapping(event.call.response.usage) if event and event.call and event.call.response else {}
    raw_total = raw.get("total_tokens") or _sum([raw], ANTHROPIC_FIELDS)
    return bool(counts.total and (counts.total == raw_total if raw else counts.cache_read))


def _sum(rows: list[Figures], names: Sequence[str]) -> int:
    return sum(count for row in rows for count in map(row.get, names) if type(count) is int)
