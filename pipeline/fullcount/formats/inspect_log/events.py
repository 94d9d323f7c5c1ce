"""The model calls in a sample's events, and who made each."""

from collections.abc import Iterator
from typing import NamedTuple

from fullcount.evidence import Agent, Call, Evidence, Role, Usage, amount
from fullcount.formats.inspect_log.log import OUTPUT, Event, Figures, Output
from fullcount.formats.kit.counts import Counts, add_call, settle, zero_if_absent
from fullcount.formats.kit.eval_harness import UNIQUE_ID_LENGTH, parse, provider_and_model, rejected
from fullcount.formats.kit.fields import text
from fullcount.source import UNDECODABLE, decode_cause

DELEGATING = ("tool", "handoff", "subtask")
SCORING = ("scorers", "scorer")


class Place(NamedTuple):
    """Whose calls a span holds."""

    agent_id: str
    role: Role | None = None  # where it is not that agent's own
    judging: bool = False
    nested: bool = False  # an agent that begins here was started by another
    unlisted: tuple[Agent, ...] = ()  # the agents to list once a call is made here


class Calls:
    """Appends one log's calls."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.listed: set[str] = set()
        self.by_response: dict[str, list[Call]] = {}

    def add(self, events: list[Event], session: str, *, copy: bool = False) -> list[Call]:
        """The distinct calls in these events."""
        calls: dict[str, Call] = {}
        for number, (event, place) in enumerate(_model_events(events, Place(session), {})):
            output = self._output(event)
            if event.cache == "read" or (output.usage is None and was_refused(event, output)):
                continue
            provider, model = provider_and_model(text(event.model))
            call = Call(
                # Old events have no id, and their time survives being copied to a retry's record.
                call_id=event.uuid or f"{session.rpartition('/')[0]}/{event.timestamp or number}",
                agent_id=place.agent_id,
                role=_role(event, place),
                provider=provider,
                model=(output.fallback.fallback_model if output.fallback else None) or model,
                timestamp=event.timestamp,
                copy=copy,
            )
            figures = output.usage if isinstance(output.usage, dict) and not event.pending else {}
            counts = self.counts(figures, provider) if figures else Counts()
            call.cut = not any(counts) and bool(event.error or event.pending)
            call.cost_reported_usd = amount(figures.get("total_cost")) or None
            add_call(self.evidence, call, counts, inclusive=False)
            calls[call.call_id] = call
            if len(response_id := text(output.response_id) or "") >= UNIQUE_ID_LENGTH:
                self.by_response.setdefault(response_id, []).append(call)
            for agent in place.unlisted:
                if agent.agent_id not in self.listed:
                    self.listed.add(agent.agent_id)
                    self.evidence.agents.append(agent)
        return list(calls.values())

    def adopt_response_ids(self) -> None:
        """Use the provider's id, which another tool's log of the call shares, unless a server gave it out twice."""
        for response_id, calls in self.by_response.items():
            if len({call.call_id for call in calls}) == 1:
                for call in calls:
                    call.call_id = response_id

    def counts(self, figures: Figures, provider: str | None) -> Counts:
        evidence, get = self.evidence, figures.get
        counts = Counts(
            evidence.count(get("input_tokens"), "input_tokens"),
            evidence.count(get("output_tokens"), "output_tokens"),
            zero_if_absent(evidence, get("input_tokens_cache_read"), "input_tokens_cache_read"),
            zero_if_absent(evidence, get("input_tokens_cache_write"), "input_tokens_cache_write"),
            evidence.count(get("reasoning_tokens"), "reasoning_tokens"),
            evidence.count(get("total_tokens"), "total_tokens"),
        )
        # Older logs hold the cache inside input, which a total of input + output shows. Anthropic's never did.
        apart = provider in ("anthropic", "bedrock") and (counts.cache_read or counts.cache_write)
        if apart and counts.total == counts.tokens:
            return counts._replace(total=None)
        return counts

    def fill(self, usage: Usage, model: str, figures: Figures) -> bool:
        """Convert one model's row of a rollup. False if it cannot be relied on."""
        usage.provider, usage.model = provider_and_model(model)
        counts = self.counts(figures, usage.provider)
        return settle(usage, counts, self.evidence, inclusive=False) and None not in counts[:4]

    def _output(self, event: Event) -> Output:
        try:
            return parse(OUTPUT, event.output) or Output()
        except UNDECODABLE as error:
            self.evidence.problem("unreadable", f"a model event's output: {decode_cause(error)}")
            return Output()


def was_refused(event: Event, output: Output) -> bool:
    """Whether the provider turned the request down. A timeout or a broken stream may have been billed."""
    if event.error:
        status = event.request_ids[-1].status if event.request_ids else None
        return rejected(f"status {status}" if status else str(event.error))
    # A prompt that is too long or is filtered comes back as an output, made up from the provider's error.
    made_up = output.error or (event.call and event.call.error)
    return any(
        choice.stop_reason == "model_length" or (made_up and choice.stop_reason == "content_filter")
        for choice in output.choices
    )


def _model_events(events: list[Event], top: Place, spans: dict[str, Place]) -> Iterator[tuple[Event, Place]]:
    lost = Place(top.agent_id, "unattributed", nested=True)
    for event in events:
        kind = event.event
        if kind == "model":
            yield event, spans.get(event.span_id, lost) if event.span_id else top
        elif kind == "span_begin" and (span_id := text(event.id)):
            parent_id = text(event.parent_id)
            spans[span_id] = _enter(event, spans.get(parent_id, lost) if parent_id else top, top.agent_id)
        elif kind == "step" and event.type == "scorer":
            top = top._replace(role="judge", judging=True)
        elif event.events:
            yield from _model_events(event.events, top if top.judging else top._replace(role="worker"), spans)


def _enter(span: Event, outer: Place, session: str) -> Place:
    if span.type == "scorer" or (span.type == "agent" and (outer.nested or outer.judging)):
        judging = outer.judging or span.type == "scorer"
        agent = Agent(
            agent_id=f"{session}/{span.id}",
            parent_id=outer.agent_id,
            role="judge" if judging else "worker",
            name=text(span.name),
        )
        return Place(agent.agent_id, None, judging, True, (*outer.unlisted, agent))
    if span.type == "agent":
        return outer._replace(nested=True)
    if span.type in SCORING:
        return outer._replace(role="judge", judging=True)
    if span.type in DELEGATING and not outer.judging:
        return outer._replace(role="worker", nested=True)
    return outer


def _role(event: Event, place: Place) -> Role | None:
    if place.judging or event.origin == "scorer" or event.role == "grader":
        return "judge"
    if event.utility or event.origin not in (None, "agent", "tool"):
        return "side"
    return place.role
