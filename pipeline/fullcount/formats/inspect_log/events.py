"""The model calls in a sample's events, and who made each."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec.structs import replace

from fullcount.formats.evidence import Agent, Call, Evidence, Lost, Role
from fullcount.formats.inspect_log.billing import Billing
from fullcount.formats.inspect_log.log import OUTPUT, Event, Output, Spec
from fullcount.formats.inspect_log.usage import Converter
from fullcount.formats.kit.documents import parse
from fullcount.formats.kit.failures import was_free
from fullcount.formats.kit.fields import mapping, text, unique_id
from fullcount.formats.kit.tools import add_tool
from fullcount.formats.source import UNDECODABLE, decode_cause

DELEGATING = ("tool", "handoff", "subtask")
SCORING = ("scorers", "scorer")
JUDGING_ROLE = re.compile(r"grader|judge|(?:^|[_-])user(?:$|[_-])")  # the task's name for a model; a user is simulated
ATTACHED = re.compile(rb'"(?:attachment|tc)://')
SENT_AGAIN = "a request timed out or broke off, and was sent again"


class Place(NamedTuple):
    """Whose calls a span holds."""

    agent_id: str
    role: Role | None = None  # where it is not that agent's own
    judging: bool = False
    nested: bool = False  # an agent that begins here was started by another
    unlisted: tuple[Agent, ...] = ()  # the agents to list once a call is made here


@dataclass
class Seen:
    """What Inspect saw of one try of a sample."""

    calls: dict[str, Call] = field(default_factory=dict)  # those that its totals hold
    outputs: list[object] = field(default_factory=list)  # each event's output count, as written
    solver_called: bool = False  # a replay or a refused request too


class Calls:
    """Appends one log's calls."""

    def __init__(self, evidence: Evidence, spec: Spec, converter: Converter) -> None:
        self.evidence, self.spec, self.converter = evidence, spec, converter
        self.listed: set[str] = set()
        self.by_response: dict[str, list[Call]] = {}

    def add(self, events: list[Event], session: str, *, copy: bool = False) -> Seen:
        seen, billing = Seen(), Billing(self.spec, self.converter.release)
        results = dict(_result_sizes(events))
        for number, (event, place) in enumerate(_model_events(events, Place(session), {})):
            output, role = self._output(event), _role(event, place)
            seen.solver_called |= role != "judge"
            seen.outputs.append(mapping(output.usage).get("output_tokens"))
            lost_try = _lost_a_try(event)
            if event.cache == "read" or (output.usage is None and _was_refused(event, output) and not lost_try):
                continue
            call = Call(
                # Old events have no id, and their time survives being copied to a retry's record.
                call_id=event.uuid or f"{session.rpartition('/')[0]}/{event.timestamp or number}",
                agent_id=place.agent_id,
                role=role,
                timestamp=event.timestamp,
                copy=copy,
            )
            seen.calls[call.call_id] = call
            for use in _uses(output):
                add_tool(call, str(use.get("function")), results.get(str(use.get("id"))))
            self._add_call(call, event, output, billing, lost_try)
            for agent in place.unlisted:
                if agent.agent_id not in self.listed:
                    self.listed.add(agent.agent_id)
                    self.evidence.agents.append(agent)
        return seen

    def _add_call(self, call: Call, event: Event, output: Output, billing: Billing, lost_try: bool) -> None:
        evidence, model = self.evidence, text(event.model)
        figures = {} if event.pending else mapping(output.usage)
        if figures:
            self.converter.fill(call, model, figures, evidence, event)
        # A failed stream keeps the counts that it began with. A compaction fails only after its whole response.
        call.cut = bool(event.error or event.pending) and not (figures and event.origin == "compaction")
        if call.cut:
            call.output_floor, call.output_tokens = call.output_tokens or 0, None
        billing.describe(call, event, output)
        evidence.calls.append(call)
        if response_id := unique_id(output.response_id):
            self.by_response.setdefault(response_id, []).append(call)
        if not figures:
            return

        for number, (name, counts) in enumerate(self.converter.declined(output)):
            declined = replace(call, call_id=f"{call.call_id}/declined-{number}", cost_reported_usd=None)
            declined.model, declined.cache_write_1h_tokens, declined.web_searches = name, None, 0
            declined.tools = declined.result_bytes = None
            self.converter.fill(declined, model, counts, evidence)
            evidence.calls.append(declined)
        lost: Lost | None = "reply" if lost_try else None
        if reason := SENT_AGAIN if lost_try else self.converter.left_out(call, event, output):
            evidence.gap(call.agent_id, reason, role=call.role, lost=lost, closable=False, timestamp=call.timestamp)

    def adopt_response_ids(self) -> None:
        """Use the provider's id, which another tool's log of the call shares, unless a server gave it out twice."""
        for response_id, calls in self.by_response.items():
            if len({call.call_id for call in calls}) == 1:
                for call in calls:
                    call.call_id = response_id

    def _output(self, event: Event) -> Output:
        try:
            return parse(OUTPUT, event.output) or Output()
        except UNDECODABLE as error:
            self.evidence.problem("unreadable", f"a model event's output: {decode_cause(error)}")
            return Output()


def _was_refused(event: Event, output: Output) -> bool:
    """Whether the provider turned the request down. A timeout or a broken stream may have been billed."""
    if event.error:
        # The last status is an earlier try's if the last try had no response.
        status = event.request_ids[-1].status if event.request_ids else None
        return was_free(event.error, status if str(status) in str(event.error) else None)
    # A prompt that is too long or is filtered comes back as an output, made up from the provider's error.
    made_up = output.error or (event.call and event.call.error)
    return any(
        choice.stop_reason == "model_length" or (made_up and choice.stop_reason == "content_filter")
        for choice in output.choices
    )


def _uses(output: Output) -> list[dict[str, Any]]:
    uses = reply.tool_calls if output.choices and (reply := output.choices[0].message) else None
    return list(map(mapping, uses)) if isinstance(uses, list) else []


def _result_sizes(events: list[Event]) -> Iterator[tuple[str, int]]:
    """By the id of the tool's use. A long text may be kept apart, as an attachment."""
    for event in events:
        if event.event == "tool" and not ATTACHED.search(event.result):
            yield str(event.id), len(event.result) + len(str(event.error or ""))
        yield from _result_sizes(event.events or [])


def _lost_a_try(event: Event) -> bool:
    """The provider's client retries within one event. Each retry must follow a refusal, where statuses are logged."""
    if not event.request_ids or type(event.retries) is not int:
        return False
    refusals: dict[str, int] = defaultdict(int)  # a response is listed once for each header that names it
    for request in event.request_ids:
        refusals[str(request.header)] += was_free(status=request.status)
    return max(refusals.values()) < event.retries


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
            finished=True,  # it is over when its sample is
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
    if place.judging or event.origin == "scorer" or JUDGING_ROLE.search(str(event.role)):
        return "judge"
    if event.utility or event.origin not in (None, "agent", "tool"):
        return "side"
    return place.role
