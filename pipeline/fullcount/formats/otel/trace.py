"""One trace as evidence: its runs, its agents and their calls."""

from collections import Counter, defaultdict
from typing import NamedTuple

from fullcount.evidence import Agent, Call, Evidence, Gap, Outcome, Role, Total, amount, iso_time
from fullcount.formats.kit.counts import Counts, add_call, settle, zero_total
from fullcount.formats.kit.eval_harness import billing_mode, finite
from fullcount.formats.kit.fields import text
from fullcount.formats.otel.calls import Stack, first, has_usage, merged_counts, requests
from fullcount.formats.otel.spans import Span

PLACEMENT = ("arm", "instance", "attempt")
VERDICTS = {"true": True, "pass": True, "yes": True, "1": True, "false": False, "fail": False, "no": False, "0": False}


class Place(NamedTuple):
    """What a span inherits from those above it."""

    session: str
    labels: dict[str, str]
    agent: Span | None = None
    wrapper: Span | None = None  # the call span that this one lies in
    claimant: Span | None = None  # the nearest span that states a total
    role: Role = "driver"
    in_tool: bool = False


class Trace:
    def __init__(self, trace_id: str, spans: dict[str, Span], judges: list[str]) -> None:
        self.trace_id, self.spans, self.judges = trace_id, spans, judges
        self.evidence = Evidence()
        self.is_incomplete = False  # another file may hold the rest
        self.requests: list[tuple[Call, Stack]] = []
        self.sessions: dict[str, Agent] = {}
        self.places: dict[Span, Place] = {}  # parents first
        self.agents: dict[Span, Agent] = {}
        self.orphans: list[Span] = []
        self.spent: Counter[Span | None] = Counter()  # by the nearest span that states a total
        self.active: set[Span | None] = set()  # those of them with any call or agent below
        self.totals_only: list[Span] = []  # agents that state a total and have no calls
        self._walk()
        self._add_sessions()
        self._add_calls()
        self._check_totals()
        for span in {span.parent_id: span for span in self.orphans}.values():
            self.is_incomplete = True
            if not span.has_remote_parent and self.sessions:
                self._gap(span, "a span's parent is not in the logs, so the run was killed or spans were lost")

    def _walk(self) -> None:
        children = defaultdict(list)
        for span in self.spans.values():
            children[span.parent_id if span.parent_id in self.spans else None].append(span)
        # Spans that no root reaches are their own ancestors; they are read as orphans.
        for top in (*children[None], *self.spans.values()):
            if top in self.places:
                continue
            start = Place(self.trace_id, {})
            if top.parent_id:
                self.orphans.append(top)
                start = start if top.has_remote_parent else start._replace(role="unattributed")
            pending = [(top, start)]
            while pending:
                span, outer = pending.pop()
                if span not in self.places:
                    self.places[span] = place = self._enter(span, outer)
                    below = place._replace(wrapper=span) if span.kind == "call" else place
                    if span.kind == "agent" or (span.kind != "call" and has_usage(span)):
                        below = below._replace(claimant=span)
                    pending += [(child, below) for child in children[span.span_id]]

    def _enter(self, span: Span, place: Place) -> Place:
        own = _labels(span.values)
        inherited = place.labels or _labels(span.resource)
        if own or inherited is not place.labels:
            labels = inherited | own
            # Several runs may share a trace, each under a span that names it.
            begins_run = span.parent_id and labels != inherited and "instance" in labels and not place.agent
            place = place._replace(labels=labels, session=span.span_id if begins_run else place.session)
        name = _agent_name(span)
        is_judge = name in self.judges or span.name in self.judges
        if span.kind == "agent":
            if place.agent and not place.in_tool and name == _agent_name(place.agent):
                return place  # a second instrumentation of the same agent
            delegated = (place.agent or place.in_tool) and place.role != "judge"
            role: Role = "judge" if is_judge else "worker" if delegated else place.role
            self.agents[span] = Agent(
                agent_id=f"{self.trace_id}/{span.span_id}",
                parent_id=self._owner(place),
                role=role,
                name=name,
                finished=True,
                started=_time(span.start),
                ended=_time(max(span.start, span.end)),
                file=span.file,
                line=span.line,
            )
            return place._replace(agent=span, wrapper=None, role=role, in_tool=False)
        if is_judge:
            place = place._replace(role="judge")
        if span.kind == "tool":
            return place._replace(wrapper=None, in_tool=True, role="judge" if place.role == "judge" else "worker")
        return place

    def _owner(self, place: Place) -> str:
        return self.agents[place.agent].agent_id if place.agent else self._session_id(place)

    def _session_id(self, place: Place) -> str:
        return self.trace_id if place.session == self.trace_id else f"{self.trace_id}/{place.session}/run"

    def _add_sessions(self) -> None:
        members = defaultdict(list)
        for span, place in self.places.items():
            members[self._session_id(place)].append(span)
        whole_trace = self._shared_labels(list(self.places))
        for session, spans in members.items():
            graded = [span for span in spans if "resolved" in span.values or "score" in span.values]
            works = any(
                span.kind in ("call", "agent") or has_usage(span) or "instance" in span.values for span in spans
            )
            if not (works or graded):
                continue
            labels = whole_trace | self._shared_labels(spans)
            start, end = min(span.start for span in spans), max(span.end for span in spans)
            self.sessions[session] = agent = Agent(
                agent_id=session,
                arm=labels.get("arm"),
                instance=labels.get("instance"),
                attempt=labels.get("attempt"),
                started=_time(start),
                ended=_time(max(start, end)),
                file=spans[0].file,
                line=spans[0].line,
            )
            if graded and "attempt" not in labels:  # two graded traces of one instance are two attempts
                agent.batch = f"{graded[0].start:020} {session}"
            for span in graded or [span for span in spans[:1] if "resolved" in span.resource]:
                self._add_outcome(span, session)
        self.evidence.agents += [*self.sessions.values(), *self.agents.values()]

    def _shared_labels(self, spans: list[Span]) -> dict[str, str]:
        """The labels that have one value among these spans."""
        pairs = {pair for span in spans for pair in self.places[span].labels.items()}
        values = Counter(name for name, _ in pairs)
        return {name: value for name, value in pairs if values[name] == 1}

    def _add_outcome(self, span: Span, session: str) -> None:
        values = span.resource | span.values
        stated = values.get("resolved")
        resolved = VERDICTS.get(str(stated).strip().lower().removesuffix(".0"))
        outcome = Outcome(agent_id=session, resolved=resolved, score=finite(values.get("score")))
        outcome.file, outcome.line = span.file, span.line
        if stated is not None and resolved is None:
            outcome.reason = "the attribute for the outcome is neither true nor false"
            self.evidence.problem("skipped", outcome.reason, span.line, span.file)
        self.evidence.outcomes.append(outcome)

    def _add_calls(self) -> None:
        spans = [span for span in self.places if span.kind == "call"]
        wrappers = {span: wrapper for span in spans if (wrapper := self.places[span].wrapper)}
        for stack in requests(spans, wrappers):
            outer, place = stack[0], self.places[stack[0]]
            counts = merged_counts(stack, self.evidence)
            provider = text(first(stack, "provider"))
            call = Call(
                call_id=f"{self.trace_id}/{outer.span_id}",
                agent_id=self._owner(place),
                role=place.role if place.role != "driver" else None,
                provider=provider and provider.lower(),
                model=text(first(stack, "model")),
                mode=billing_mode(first(stack, "tier")),
                cost_reported_usd=amount(first(stack, "cost")) or None,
                timestamp=_time(outer.start),
                cut=counts.output is None and any(span.error for span in stack),
                copy=outer.file is not None,
                records=len(stack),
                naive_tokens=sum(map(_stated_tokens, stack)) if len(stack) > 1 else None,
                file=outer.file,
                line=outer.line,
            )
            add_call(self.evidence, call, counts, inclusive=True)
            self.requests.append((call, stack))
            self.spent[place.claimant] += counts.tokens
        stacked = {span for _, stack in self.requests for span in stack}
        for span, wrapper in wrappers.items():
            if wrapper.file != span.file and wrapper not in stacked and has_usage(wrapper):
                self._gap(span, "a span that adds up several calls is in another file, and may count as one more")
        if not self.requests:
            for session in {self._session_id(self.places[span]) for span in spans}:
                self.evidence.totals.append(zero_total(session))  # every request was refused
        self.active = {self.places[span].claimant for span in spans}

    def _check_totals(self) -> None:
        """An agent's span states a total: of its own calls, or of its delegates' too, as its framework pleases."""
        below: Counter[Span | None] = Counter()
        for span, place in reversed(self.places.items()):
            if span.kind == "call" or not (span.kind == "agent" or has_usage(span)):
                continue
            counts = merged_counts([span], self.evidence)
            claimed, own = counts.tokens, self.spent[span]
            if span not in self.active:
                self.is_incomplete = True
                if span in self.agents and counts.prompt and counts.output is not None:
                    self._add_total(span, counts)
                    self.totals_only.append(span)
                    own = claimed
                else:
                    self._gap(span, "an agent ran, and none of its calls has a span")
            elif claimed > own and claimed != own + below[span]:
                self.is_incomplete = True
                detail = f"a span states {claimed:,} tokens, and the calls under it hold {own:,}"
                self.evidence.problem("disagreement", detail, span.line, span.file)
                self._gap(span, "an agent's total is more than its calls")
            below[place.claimant] += own + below[span]
            self.active.add(place.claimant)

    def agents_with_calls(self) -> set[str | None]:
        return {_agent_name(span) for span in self.agents if self.spent[span]}

    def doubt_totals_of(self, names: set[str | None]) -> None:
        """These agents' calls have spans elsewhere, so here spans were lost, and perhaps their delegates' too."""
        for span in self.totals_only:
            if _agent_name(span) in names:
                self._gap(span, "an agent ran, and none of its calls has a span")

    def _add_total(self, span: Span, counts: Counts) -> None:
        agent_id = self.agents[span].agent_id
        total = Total(agent_id=agent_id, series=agent_id, fallback=True, file=span.file, line=span.line)
        total.provider, total.model = text(span.values.get("provider")), text(span.values.get("model"))
        settle(total, counts, self.evidence, inclusive=True)
        self.evidence.totals.append(total)

    def _gap(self, span: Span, reason: str) -> None:
        place = self.places[span]
        known = place.agent or self._session_id(place) in self.sessions
        for owner in [self._owner(place)] if known else self.sessions:
            self.evidence.gaps.append(
                Gap(agent_id=owner, reason=reason, unit="run", closable=False, file=span.file, line=span.line)
            )


def _labels(values: dict[str, object]) -> dict[str, str]:
    labels = {}
    for name in PLACEMENT:
        if (value := values.get(name)) not in (None, "") and isinstance(value, str | int | float):
            labels[name] = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    return labels


def _time(nanoseconds: int) -> str | None:
    return iso_time(nanoseconds / 1e9) if nanoseconds else None


def _agent_name(span: Span) -> str | None:
    fallback = span.name.removeprefix("invoke_agent").strip()[:80] if span.kind == "agent" else None
    return text(span.values.get("agent")) or fallback or None


def _stated_tokens(span: Span) -> int:
    return merged_counts([span], Evidence()).tokens
