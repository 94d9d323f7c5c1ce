"""What one trace cannot show alone: its calls that other traces repeat, and those that lost their trace."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable

from fullcount.formats.evidence import Call
from fullcount.formats.kit.fields import unique_id
from fullcount.formats.kit.gaps import LATE_START
from fullcount.formats.otel import calls
from fullcount.formats.otel.spans import Span, Times
from fullcount.formats.otel.trace import UNREAD, Trace


def flag_unread_spans(traces: dict[str, Trace]) -> None:
    """A span that seems to be a call is a gap. An HTTP request during a call that has a span belongs to that call."""
    unread = [(trace, span) for trace in traces.values() for span in trace.unread_spans()]
    everything = (span for trace in traces.values() for span in trace.places) if unread else ()
    times = Times(span for span in everything if span.kind == "call")
    for trace, span in unread:
        if span.kind != "request":
            name = next(span.values[name] for name in UNREAD if name in span.values)
            trace.evidence.problem("skipped", f"{name[:80]} is not read", span.line, span.file)
            trace.gap(span, "a span has counts that are not read")
        elif not times.overlap(span.start, span.end):
            trace.gap(span, "a request to a model has no GenAI span")


def join_duplicates(traces: list[Trace]) -> list[Trace]:
    """Join the spans of one request that lie in different traces. Returns the traces that are still runs."""
    if len(traces) < 2:
        return traces
    readings = traces[0].readings
    stacks = [stack for trace in traces for stack in trace.stacks]
    home = {id(stack): trace for trace in traces for stack in trace.stacks}
    # A call belongs where the most is known of it: in a trace that names its run, and last of all in a bare one.
    rank = {trace: 2 if trace.names_a_run else not trace.is_bare for trace in traces}
    gave_calls, repeating = set(), set()  # the traces, and the instrumentations, whose spans were moved
    for stack, original in calls.duplicates(stacks, readings):
        if not original or not calls.writers_differ(original, stack):
            continue
        earlier, later = home[id(original)], home[id(stack)]
        runs_named = earlier.run_of(original), later.run_of(stack)
        if earlier is later or (all(runs_named) and runs_named[0] != runs_named[1]):
            continue
        if rank[later] > rank[earlier]:
            original[:], stack[:] = stack[:], original[:]
            home[id(original)], later = later, earlier
        original += stack
        del home[id(stack)]
        gave_calls.add(later)
        repeating.add(stack[0].instrumentation)

    for trace in traces:
        trace.stacks = []
    for stack in stacks:
        if id(stack) in home:
            home[id(stack)].stacks.append(stack)
    runs = []
    for trace in traces:
        may_repeat = trace in gave_calls or (stacks and not rank[trace])
        if trace.stacks and not rank[trace] and trace.stacks[0][0].instrumentation in repeating:
            trace.gap(trace.stacks[0][0], "a request has no trace around it, where its like have; spans were lost")
        if trace.stacks or trace.evidence.gaps or rank[trace] == 2 or not may_repeat:
            runs.append(trace)
    return runs


def flag_calls_outside_runs(runs: list[Trace]) -> None:
    """A thread that loses its context starts traces of its own, whose calls may belong to a run under way."""
    outside = defaultdict(list)
    for trace in runs:
        if not trace.names_a_run:
            for outer, *_ in trace.stacks:
                outside[str(outer.resource.get("process"))].append(outer.start)
    for starts in outside.values():
        starts.sort()
    for trace in runs if outside else ():
        for span in trace.places:
            starts = outside.get(str(span.resource.get("process")), []) if "instance" in span.values else []
            if bisect_right(starts, span.start) < bisect_right(starts, span.end):
                trace.gap(span, "the same process made a call outside any run, while this run was under way")


def flag_late_starts(runs: list[Trace]) -> None:
    """A run that paused for a tool's approval goes on in a new trace. Any other has lost its first calls."""
    began: dict[object, int] = {}
    for trace in runs if any(trace.late_starts for trace in runs) else ():
        for stack in trace.stacks:
            run = frozenset(trace.run_of(stack).items())
            began[run] = min(began.get(run, stack[0].start), stack[0].start)
    for trace in runs:
        for span in trace.late_starts:
            labels = trace.run_of([span])
            if "instance" not in labels or began.get(frozenset(labels.items()), span.start) >= span.start:
                trace.gap(span, LATE_START)
    for trace, span in missing_first_agents(runs):
        trace.gap(span, LATE_START)


def flag_pauses(runs: list[Trace]) -> None:
    """OpenInference may write no span for a run that is resumed after an approval."""
    latest: dict[object, int] = {}
    for trace in runs if any(trace.pauses for trace in runs) else ():
        for stack in trace.own_stacks():
            run = frozenset(trace.run_of(stack).items())
            latest[run] = max(latest.get(run, 0), stack[0].start)
    for trace in runs:
        for span in trace.pauses[:1]:
            labels = trace.run_of([span])
            if "instance" not in labels or latest.get(frozenset(labels.items()), 0) < span.start:
                trace.gap(span, "the run ends at a tool with no result, and may have gone on after an approval")


def missing_first_agents(traces: Iterable[Trace]) -> list[tuple[Trace, Span]]:
    """Runs that were under way when the file began, open with an agent that only ever follows another in later,
    whole runs, and leave the time for that other one unfilled. An agent that is lost whole leaves no other sign."""

    def known_as(trace: Trace, span: Span) -> tuple[str | None, str | None]:
        agent = trace.agents[span]  # arms differ in their agents, and share their judge
        return None if agent.role == "judge" else trace.run_of([span]).get("arm"), agent.name

    def wait(trace: Trace, span: Span) -> int:
        return span.start - trace.spans.get(span.parent_id or "", span).start

    runs = [(trace, agents) for trace in traces for agents in trace.top_agents()]
    first_written = min((span.end for trace, _ in runs for span in trace.places if span.file is None), default=0)
    early, waits, lengths = [], [], []
    openers: set[object] = set()
    followers: set[object] = set()
    for trace, (first, *rest) in runs:
        if next(iter(trace.places)).start <= first_written:
            early.append((trace, first))
        elif not trace.is_incomplete:
            openers.add(known_as(trace, first))
            followers.update(known_as(trace, span) for span in rest)
            waits.append(wait(trace, first))
            lengths.append(first.end - first.start)
    followers -= openers
    room = min(waits, default=0) + min(lengths, default=0) / 2
    return [run for run in early if known_as(*run) in followers and wait(*run) > room]


def adopt_response_ids(requests: list[tuple[Call, Span]]) -> None:
    """Use the provider's id, which other logs of the call share, unless a server gave it to several calls."""
    by_response = defaultdict(list)
    for call, span in requests:
        if response := unique_id(calls.response_id([span])):
            by_response[response].append((call, span))
    for response, group in by_response.items():
        if all(calls.share_a_request([group[0][1]], [span]) for _, span in group[1:]):
            for call, _ in group:
                call.call_id, call.reusable_id = response, True
