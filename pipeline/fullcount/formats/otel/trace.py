"""One trace as evidence: its runs, its agents and their calls."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from fullcount.formats.evidence import Agent, Call, Ending, Evidence, Outcome, Role, Total, Unit, Usage, iso_time
from fullcount.formats.kit.counts import zero_total
from fullcount.formats.kit.failures import ending_after, ending_with
from fullcount.formats.kit.fields import text
from fullcount.formats.kit.runs import finite
from fullcount.formats.otel import billing, calls, frameworks
from fullcount.formats.otel.calls import Stack
from fullcount.formats.otel.spans import Span
from fullcount.formats.otel.usage import Readings

PLACEMENT = ("arm", "instance", "attempt")
VERDICTS = {"true": True, "pass": True, "yes": True, "1": True, "false": False, "fail": False, "no": False, "0": False}
INTERRUPTED = re.compile(r"\b(?:KeyboardInterrupt|CancelledError|SystemExit|TimeoutError)\b")
UNREAD = ("unread_count", "unread_cache", "maybe_usage")


class Place(NamedTuple):
    """What a span inherits from those above it."""

    session: str
    labels: dict[str, str]
    agent: Span | None = None
    wrapper: Span | None = None  # the call span that this one lies in
    total_span: Span | None = None  # the nearest span that states a total
    role: Role = "driver"
    in_tool: bool = False


class Trace:
    def __init__(self, trace_id: str, spans: dict[str, Span], judges: list[str], readings: Readings) -> None:
        self.trace_id, self.spans, self.judges, self.readings = trace_id, frameworks.corrected(spans), judges, readings
        self.evidence = Evidence()
        self.is_incomplete = False  # another file may hold the rest
        self.stacks: list[Stack] = []
        self.sessions: dict[str, Agent] = {}
        self.places: dict[Span, Place] = {}  # parents first
        self.agents: dict[Span, Agent] = {}
        self.orphans: list[Span] = []
        self.spent: Counter[Span | None] = Counter()  # by the nearest span that states a total
        self.active: set[Span | None] = set()  # those of them with any call or agent below
        self.totals_only: list[Span] = []  # agents that state a total and have no calls
        self._walk()
        self._add_sessions()
        self._find_requests()
        self._check_retries()
        self._check_totals()
        self._check_failures()
        self.late_starts = self._late_starts()
        last_call = max((stack[0].start for stack in self.own_stacks()), default=0)
        self.pauses = [span for span in frameworks.pauses(self.spans) if span in self.places and span.start > last_call]
        self.is_incomplete |= bool(self.late_starts or self.pauses)
        for span in (span for span in self.places if span.kind == "silent"):
            self.is_incomplete = True
            self.gap(span, "a step that calls a model has no span for the call", "call")
        for span in frameworks.after_lost_work(self.spans):
            self.is_incomplete = True
            self.gap(span, "a step or a handoff follows work that has no span")
        for span in {span.parent_id: span for span in self.orphans}.values():
            self.is_incomplete = True
            # A caller in another process may have called models too, unless the run begins here.
            if not (span.has_remote_parent and "instance" in span.values):
                self.gap(span, "a span's parent is not in the logs, so the run was killed or spans were lost")

    @property
    def names_a_run(self) -> bool:
        return any(not span.values.keys().isdisjoint(("instance", "resolved", "score")) for span in self.spans.values())

    @property
    def is_bare(self) -> bool:
        """A request with no span around it, which another trace may describe too."""
        top = next(iter(self.places))
        return top.kind in ("call", "request") and not top.parent_id and len(self.stacks) <= 1 and not self.names_a_run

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
                    if span.kind == "agent" or (span.kind != "call" and span.has_usage):
                        below = below._replace(total_span=span)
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
            if not (graded or any(map(_is_work, spans))):
                continue
            labels = whole_trace | self._shared_labels(spans)
            start, end = min(span.start for span in spans), max(span.end for span in spans)
            self.sessions[session] = agent = Agent(
                agent_id=session,
                # A span is written when it ends. Where the top one is missing, its children are orphans.
                finished=not INTERRUPTED.search(spans[0].error or ""),
                ending=self._ending(spans),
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

    def _ending(self, spans: list[Span]) -> Ending | None:
        """By the error that left the run's top span, or its last driver's, since an application may catch it."""
        drivers = (span for span in spans if span in self.agents and self.agents[span].role == "driver")
        last = max(drivers, key=lambda span: span.end, default=spans[0])
        if (error := spans[0].error or last.error) is None:
            return None if self.orphans or spans[0].kind in ("call", "request") else "finished"
        request = max((span for span in spans if span.kind == "call"), key=lambda span: span.end, default=None)
        ending = ending_with(error.partition(":")[0], error)
        return ending_after(request.error) if ending == "crash" and request and request.error else ending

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

    def _find_requests(self) -> None:
        spans = [span for span in self.places if span.kind == "call"]
        wrappers = {span: wrapper for span in spans if (wrapper := self.places[span].wrapper)}
        self.stacks = calls.requests(spans, wrappers, self.readings)
        self.active = {self.places[span].total_span for span in spans}
        stacked = {span for stack in self.stacks for span in stack}
        sums: Counter[Span] = Counter()  # of the spans that add up several requests
        for stack in self.stacks:
            tokens = calls.best(stack, self.readings).tokens
            self.spent[self.places[stack[0]].total_span] += tokens
            outer = stack[0]
            while outer in wrappers:
                outer = wrappers[outer]
                sums[outer] += tokens
        for span, wrapper in wrappers.items():
            if wrapper not in stacked and wrapper.has_usage and wrapper.file != span.file:
                self.gap(span, "a span that adds up several calls is in another file, and may count as one more")
        for wrapper, tokens in sums.items():
            if wrapper not in stacked:
                self._check_total(wrapper, tokens)
        if not self.stacks:
            for session in {self._session_id(self.places[span]) for span in spans}:
                self.evidence.add(zero_total(session, self.readings[spans[0]].writer.name))  # all were refused

    def _check_retries(self) -> None:
        """A client that tries again does so within one span. Only its HTTP spans show that a try was free."""
        tries = defaultdict(list)
        for span, place in self.places.items():
            if span.kind == "request":
                tries[place.wrapper].append(calls.was_refused(span))
        for span in (span for stack in self.stacks for span in stack):
            resends = span.values.get("resends")
            sent = max(len(tries[span]), 1 + resends if type(resends) is int else 0)
            if sent - sum(tries[span]) > 1:
                self.gap(span, "a request was sent again, and nothing shows that the first try was free", "call")

    def add_call(self, stack: Stack) -> Call:
        place, notes = self.places[stack[0]], Evidence()
        naive_tokens = sum(self.readings[span].tokens for span in stack) if len(stack) > 1 else None
        call = calls.as_call(stack, self.readings, notes)
        named_by = self.naming_span(stack)
        call.call_id, call.agent_id = f"{self.trace_id}/{named_by.span_id}", self._owner(place)
        call.role = place.role if place.role != "driver" else None
        call.timestamp, call.naive_tokens, call.copy = _time(stack[0].start), naive_tokens, stack[0].file is not None
        for gap in notes.gaps:
            gap.agent_id, gap.role = call.agent_id, call.role
        self.evidence.calls.append(call)
        self.evidence.gaps += notes.gaps
        self.evidence.problems += notes.problems
        return call

    def run_of(self, stack: Stack) -> dict[str, str]:
        return self.places[stack[0]].labels

    def naming_span(self, stack: Stack) -> Span:
        """The span that gives the call its id: one from the top span's file, whose reader may see no other file."""
        home = next(iter(self.places)).file
        return next((span for span in stack if span.file == home and span in self.places), stack[0])

    def _check_totals(self) -> None:
        """An agent's span states a total: of its own calls, or of its delegates' too, depending on the framework."""
        below: Counter[Span | None] = Counter()
        for span, place in reversed(self.places.items()):
            if span.kind == "call" or not (span.kind == "agent" or span.has_usage):
                continue
            reading, own = self.readings[span], self.spent[span]
            if span not in self.active:
                self.is_incomplete = True
                if span in self.agents and reading.is_whole and not reading.writer.running_totals:
                    self._add_total(span)
                    self.totals_only.append(span)
                    own = reading.tokens
                elif not place.wrapper:
                    self.gap(span, "an agent ran, and none of its calls has a span")
            elif reading.tokens != own + below[span] and not reading.writer.running_totals:
                self._check_total(span, own)
            below[place.total_span] += own + below[span]
            self.active.add(place.total_span)

    def _check_total(self, span: Span, tokens: int) -> None:
        if (stated := self.readings[span].tokens) > tokens:
            self.is_incomplete = True
            detail = f"a span states {stated:,} tokens, and the calls under it hold {tokens:,}"
            self.evidence.problem("disagreement", detail, span.line, span.file)
            self.gap(span, "an agent's total is more than its calls")

    def _check_failures(self) -> None:
        """A request's failure that stopped an agent, and that no call or tool shows, has no span."""
        stopped = [span for span in self.agents if calls.request_broke_off(span.error or "")]
        if stopped and not any(span.error is not None for span in self.places if span.kind in ("call", "tool")):
            self.is_incomplete = True
            self.gap(stopped[-1], "a request broke off, and no span shows which", "call")

    def own_stacks(self) -> list[Stack]:
        """The calls that are not a judge's."""
        return [stack for stack in self.stacks if self.places[stack[0]].role != "judge"]

    def _late_starts(self) -> list[Span]:
        """Where a run's first work is to run or answer a tool that a model asked for. That call has no span."""
        asked = list(filter(self._was_asked_for, self.places))
        answers = [stack[0] for stack in self.stacks if billing.first(stack, "last_role") == "tool"]
        first: dict[str, Span] = {}
        work = (*(stack[0] for stack in self.stacks), *self.totals_only, *asked)
        for span in sorted(work, key=lambda span: span.start) if asked or answers else ():
            first.setdefault(self.places[span].session, span)
        late = {*asked, *answers}
        return [span for span in first.values() if span in late]

    def _was_asked_for(self, span: Span) -> bool:
        """Code may run a tool unasked. LangGraph has a step for those that a reply names; OpenAI's Agents, a turn."""
        if span.name == "tools" and span.values.get("operation") == "CHAIN":
            return True
        above = self.spans.get(span.parent_id or "")
        return span.kind == "tool" and ("tool_use" in span.values or (above is not None and above.name == "turn"))

    def unread_spans(self) -> list[Span]:
        """Those that show a model at work in a way that we do not read, with no call above or below them."""
        suspects = [span for span, place in self.places.items() if _seems_a_call(span) and not place.wrapper]
        busy: set[str | None] = set()
        for span in reversed(self.places) if suspects else ():
            if span.kind == "call" or span.has_usage or span.span_id in busy:
                busy |= {span.span_id, span.parent_id}
        return [span for span in suspects if span.span_id not in busy]

    def top_agents(self) -> list[list[Span]]:
        """For each run, the agents that no other started, in order. A trace with orphans has no known top."""
        runs = defaultdict(list)
        for span in sorted(self.agents, key=lambda span: span.start) if not self.orphans else ():
            if self.agents[span].parent_id in self.sessions:
                runs[self.agents[span].parent_id].append(span)
        return list(runs.values())

    def agents_with_calls(self) -> set[str | None]:
        return {_agent_name(span) for span in self.agents if self.spent[span]}

    def flag_lost_calls_of(self, names: set[str | None]) -> None:
        """These agents' calls have spans elsewhere, so here spans were lost, and perhaps their delegates' too."""
        for span in self.totals_only:
            if _agent_name(span) in names:
                self.gap(span, "an agent ran, and none of its calls has a span")

    def _add_total(self, span: Span) -> None:
        agent_id, (call, notes, *_) = self.agents[span].agent_id, self.readings[span]
        billing.describe(call, [span])
        usage = {name: getattr(call, name) for name in Usage.__struct_fields__}
        self.evidence.totals.append(Total(agent_id=agent_id, series=agent_id, fallback=True, **usage))
        self.evidence.problems += notes.problems
        for gap in notes.gaps:
            self.gap(span, gap.reason)

    def gap(self, span: Span, reason: str, unit: Unit = "run") -> None:
        place = self.places[span]
        known = place.agent or self._session_id(place) in self.sessions
        for owner in [self._owner(place)] if known else self.sessions:
            gap = self.evidence.gap(owner, reason, span.line, unit=unit, closable=False, file=span.file)
            if unit == "call":
                gap.lost, gap.timestamp = "reply", _time(span.start)


def _labels(values: dict[str, object]) -> dict[str, str]:
    labels = {}
    for name in PLACEMENT:
        if (value := values.get(name)) not in (None, "") and isinstance(value, str | int | float):
            labels[name] = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    return labels


def _time(nanoseconds: int) -> str | None:
    return iso_time(nanoseconds / 1e9) if nanoseconds else None


def _seems_a_call(span: Span) -> bool:
    if span.kind == "request":
        return not calls.was_refused(span)
    return span.kind != "call" and not span.values.keys().isdisjoint(UNREAD)


def _is_work(span: Span) -> bool:
    return span.kind in ("call", "agent") or span.has_usage or "instance" in span.values or _seems_a_call(span)


def _agent_name(span: Span) -> str | None:
    name = text(span.values.get("agent"))
    if name or span.kind != "agent":
        return name
    return (text(span.values.get("title")) or span.name.removeprefix("invoke_agent").strip())[:80] or None
