"""OpenTelemetry GenAI spans in OTLP JSON. A trace is a run, unless spans within it name their own."""

from bisect import bisect_right
from collections import defaultdict

from fullcount.evidence import Agent, Call, Evidence, Gap
from fullcount.formats.kit.eval_harness import UNIQUE_ID_LENGTH
from fullcount.formats.kit.gaps import JSON_PIECE
from fullcount.formats.otel import spans
from fullcount.formats.otel.calls import Stack, are_twins
from fullcount.formats.otel.trace import Trace
from fullcount.source import UNREADABLE, Source

TRUSTING = True


def recognises(source: Source) -> bool:
    return b'"resource' in source.head and bool(spans.SIGN.search(source.head))


def read(source: Source, evidence: Evidence) -> None:
    broken: dict[int, set[str]] = {}

    def on_broken(line: int, text: bytes, cause: str) -> None:
        evidence.problem("broken_line", cause, line)
        if JSON_PIECE.search(text):
            broken[line] = {name.decode("latin-1") for name in spans.TRACE_ID.findall(text)}

    found: spans.Traces = {}
    try:
        spans.load(source, found, on_broken)
    except UNREADABLE:  # a cut archive: keep what it gave, as if its last line were broken
        last = max((span.line for members in found.values() for span in members.values()), default=0)
        on_broken(last + 1, b"{", "the file cannot be read to its end")

    judges = source.options.otel.judges
    traces = {trace_id: Trace(trace_id, members, judges) for trace_id, members in found.items()}
    if incomplete := {trace_id for trace_id, trace in traces.items() if trace.is_incomplete}:
        spans.complete(source, found, incomplete)
        traces |= {trace_id: Trace(trace_id, found[trace_id], judges) for trace_id in incomplete}

    _adopt_response_ids([request for trace in traces.values() for request in trace.requests])
    instrumented = {name for trace in traces.values() for name in trace.agents_with_calls()}
    for trace in traces.values():
        trace.doubt_totals_of(instrumented)
        evidence.merge(trace.evidence)
    if broken:
        _add_broken_lines(evidence, broken, traces)
    elif not evidence.agents:
        evidence.problem("skipped", "OpenTelemetry data with no GenAI spans")


def _adopt_response_ids(requests: list[tuple[Call, Stack]]) -> None:
    """Use the provider's id, which other logs of the call share, unless a server gave it to several calls."""
    by_response = defaultdict(list)
    for call, stack in requests:
        # The outermost span's alone, because a file that holds only that span must arrive at the same id.
        if isinstance(response := stack[0].values.get("response"), str) and len(response) >= UNIQUE_ID_LENGTH:
            by_response[response].append((call, stack))
    for response, group in by_response.items():
        if all(are_twins(group[0][1], stack) for _, stack in group[1:]):
            for call, _ in group:
                call.call_id, call.reusable_id = response, True


def _add_broken_lines(evidence: Evidence, broken: dict[int, set[str]], traces: dict[str, Trace]) -> None:
    """A broken line casts doubt on the traces that it names, and on those that were under way when it was written."""
    lines = sorted(broken)
    written: dict[int, int] = defaultdict(int)  # spans are exported as they end
    for trace in traces.values():
        for span in trace.spans.values():
            if span.file is None:
                written[span.line] = max(written[span.line], span.end)
    good = sorted(written)
    deadlines = [written[good[index]] if (index := bisect_right(good, line)) < len(good) else 0 for line in lines]
    named = {trace_id: line for line in lines for trace_id in broken[line]}

    blamed = set()
    for trace_id, trace in traces.items():
        own = [span for span in trace.spans.values() if span.file is None]
        start, last_line = min(span.start for span in own), max(span.line for span in own)
        before = bisect_right(lines, last_line) - 1
        line = named.get(trace_id) or (lines[before] if before >= 0 and start <= deadlines[before] else None)
        for session in trace.sessions if line else ():
            blamed.add(line)
            evidence.gaps.append(Gap(agent_id=session, reason="unreadable line", line=line, closable=False))
    for trace_id, line in named.items():
        if trace_id.isalnum() and not (trace_id in traces and traces[trace_id].sessions):
            blamed.add(line)
            evidence.agents.append(Agent(agent_id=trace_id, logged=False, line=line))
            evidence.gaps.append(Gap(agent_id=trace_id, reason="unreadable line", line=line, closable=False))
    evidence.gaps += [Gap(reason="unreadable line", line=line, closable=False) for line in lines if line not in blamed]
