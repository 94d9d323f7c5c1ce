"""A tool's span says nothing of the call that asked for it. That is its agent's last call before it."""

from bisect import bisect_right
from collections import defaultdict

from fullcount.formats.evidence import Call
from fullcount.formats.kit.fields import text
from fullcount.formats.kit.tools import add_tool
from fullcount.formats.otel.spans import Span
from fullcount.formats.otel.trace import Trace

BOOKKEEPING = "(merged"  # how Google's ADK names its span for the results of parallel tools


def add_tools(trace: Trace) -> None:
    def thread(span: Span) -> tuple[object, ...]:
        place = trace.places[span]
        return place.session, place.agent, place.in_tool

    asked: dict[object, list[tuple[int, Call]]] = defaultdict(list)
    for stack, call in sorted(zip(trace.stacks, trace.evidence.calls, strict=True), key=lambda pair: pair[0][0].start):
        asked[thread(stack[0])].append((stack[0].start, call))
    seen = set()
    for span in sorted(trace.places, key=lambda span: span.start):
        name, above = text(span.values.get("tool_name")), trace.spans.get(span.parent_id or "")
        if span.kind != "tool" or name is None or above is None or name.startswith(BOOKKEEPING):
            continue
        calls = asked[thread(above)]
        before = bisect_right(calls, span.start, key=lambda pair: pair[0])
        # A second instrumentation wraps the first one's span, or gives its own the same id.
        use = before, thread(above), name, text(span.values.get("tool_use")) or span.span_id
        if before and use not in seen and above.values.get("tool_name") != name:
            seen.add(use)
            add_tool(calls[before - 1][1], name, span.values.get("result_bytes"))
