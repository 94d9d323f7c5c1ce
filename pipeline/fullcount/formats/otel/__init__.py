"""OpenTelemetry GenAI spans. A trace is a run, unless spans within it name their own."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable

from fullcount.formats.evidence import Agent, Evidence, Gap
from fullcount.formats.kit.gaps import JSON_PIECE
from fullcount.formats.otel import across, neighbours, spans
from fullcount.formats.otel.tools import add_tools
from fullcount.formats.otel.trace import Trace
from fullcount.formats.otel.usage import Readings
from fullcount.formats.source import UNREADABLE, Source


def recognises(source: Source) -> bool:
    return (b'"resource' in source.head or b'"trace_id"' in source.head) and bool(spans.SIGN.search(source.head))


def read(source: Source, evidence: Evidence) -> None:
    broken: dict[int, set[str]] = {}

    def on_broken(line: int, text: bytes, cause: str) -> None:
        evidence.problem("broken_line", cause, line)
        if JSON_PIECE.search(text):
            broken[line] = {name.decode("latin-1") for name in spans.TRACE_ID.findall(text)}

    found: spans.Traces = {}
    try:
        if line := spans.load(source, found, on_broken):
            evidence.problem("unplaced", "OpenTelemetry logs or metrics hold token counts; only spans are read", line)
    except UNREADABLE:  # a cut archive: keep what it gave, as if its last line were broken
        last = max((span.line for members in found.values() for span in members.values()), default=0)
        on_broken(last + 1, b"{", "the file cannot be read to its end")

    traces = _as_traces(source, found)
    across.flag_unread_spans(traces)
    runs = across.join_duplicates(list(traces.values()))
    across.flag_calls_outside_runs(runs)
    across.flag_late_starts(runs)
    across.flag_pauses(runs)
    across.adopt_response_ids(
        [(trace.add_call(stack), trace.naming_span(stack)) for trace in runs for stack in trace.stacks]
    )
    instrumented = {name for trace in runs for name in trace.agents_with_calls()}
    for trace in runs:
        trace.flag_lost_calls_of(instrumented)
        add_tools(trace)
        evidence.merge(trace.evidence)
    if broken:
        _add_broken_lines(evidence, broken, {trace.trace_id: trace for trace in runs})
    elif not evidence.agents and not evidence.problems:
        evidence.problem("skipped", "OpenTelemetry data with no GenAI spans")


def _as_traces(source: Source, found: spans.Traces) -> dict[str, Trace]:
    """The file's traces, with what its neighbours add to them."""
    readings = Readings(source.options.writers, (span for members in found.values() for span in members.values()))

    def as_traces(names: Iterable[str]) -> dict[str, Trace]:
        return {name: Trace(name, found[name], source.options.otel.judges, readings) for name in names}

    def complete(wanted: set[str]) -> None:
        if wanted:
            neighbours.complete(source, found, wanted)
            traces.update(as_traces(sorted(wanted & found.keys())))

    traces = as_traces(found)
    wanted = {name for name, trace in traces.items() if trace.is_incomplete}
    bare = [next(iter(trace.places)) for trace in traces.values() if trace.is_bare]
    # Hundreds of files with nothing but bare requests are a client's own logs, and searching them all is slow.
    if bare and not (len(bare) == len(traces) and neighbours.has_many(source)):
        wanted |= neighbours.simultaneous(source, bare)
    complete(wanted)
    # Only once the later runs are whole do they show what an early one lacks.
    complete({trace.trace_id for trace, _ in across.missing_first_agents(traces.values())} - wanted)
    return traces


def _add_broken_lines(evidence: Evidence, broken: dict[int, set[str]], traces: dict[str, Trace]) -> None:
    """A broken line is a gap in the traces that it names, and in those that were under way when it was written."""
    lines = sorted(broken)
    written: dict[int, int] = defaultdict(int)  # spans are exported as they end
    for trace in traces.values():
        for span in trace.spans.values():
            if span.file is None:
                written[span.line] = max(written[span.line], span.end)
    good = sorted(written)
    deadlines = [written[good[index]] if (index := bisect_right(good, line)) < len(good) else 0 for line in lines]
    named = {trace_id: line for line in lines for trace_id in broken[line]}

    placed = set()
    for trace_id, trace in traces.items():
        if not (own := [span for span in trace.spans.values() if span.file is None]):
            continue
        start, last_line = min(span.start for span in own), max(span.line for span in own)
        before = bisect_right(lines, last_line) - 1
        line = named.get(trace_id) or (lines[before] if before >= 0 and start <= deadlines[before] else None)
        if trace.is_bare and last_line + 1 in broken:  # a framework's span of the same call would come next
            line = last_line + 1
        for session in trace.sessions if line else ():
            placed.add(line)
            evidence.gap(session, "unreadable line", line, closable=False)
    for trace_id, line in named.items():
        if trace_id.isalnum() and not (trace_id in traces and traces[trace_id].sessions):
            placed.add(line)
            evidence.agents.append(Agent(agent_id=trace_id, logged=False, line=line))
            evidence.gap(trace_id, "unreadable line", line, closable=False)
    evidence.gaps += [Gap(reason="unreadable line", line=line, closable=False) for line in lines if line not in placed]
