"""The other files that hold part of a run. A collector rotates files in mid-trace."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import TypeVar

from fullcount.formats.kit.documents import extract_once, stored_names
from fullcount.formats.otel import spans
from fullcount.formats.otel.spans import Span, Times, Traces
from fullcount.formats.source import UNREADABLE, Source

T = TypeVar("T")
NEIGHBOURS = 128  # how many files on either side are searched, which keeps a large folder linear


def complete(source: Source, traces: Traces, wanted: set[str]) -> None:
    """Add the wanted traces' spans from the files beside this one."""
    for sibling, trace_ids in _indexed(source, _trace_ids):
        if shared := wanted & trace_ids:
            with suppress(*UNREADABLE):
                spans.load(sibling, traces, lambda *_: None, shared)


def simultaneous(source: Source, calls: list[Span]) -> set[str]:
    """The traces in the files beside this one where another instrumentation logged a call during one of these."""
    others = cache(lambda writer: Times(call for call in calls if call.instrumentation != writer))
    found = set()
    for _, index in _indexed(source, _call_times):
        for writer, times in index.items():
            if (ours := others(writer)).starts:
                found |= {trace_id for start, end, trace_id in times if ours.overlap(start, end)}
    return found


def has_many(source: Source) -> bool:
    return len(extract_once(source.parent, stored_names)) > 2 * NEIGHBOURS


def _indexed(source: Source, index: Callable[[Source], T]) -> Iterator[tuple[Source, T]]:
    """Each neighbour that holds spans, with its index."""
    folder = source.parent
    names = extract_once(folder, stored_names)
    here = bisect_left(names, source.path.rpartition("/")[2])
    for sibling in (folder / name for name in names[max(here - NEIGHBOURS, 0) : here + NEIGHBOURS + 1]):
        with suppress(*UNREADABLE):  # that file's own reading reports it
            if sibling.path != source.path and (found := extract_once(sibling, index)):
                yield sibling, found


def _has_spans(source: Source) -> bool:
    status = source.status()
    return status is not None and not status.is_folder and spans.SIGN.search(source.head) is not None


def _trace_ids(source: Source) -> frozenset[str]:
    found: set[bytes] = set()
    tail = b""
    for chunk in source.chunks() if _has_spans(source) else ():
        found.update(spans.TRACE_ID.findall(tail + chunk[:100]), spans.TRACE_ID.findall(chunk))
        tail = chunk[-100:]
    return frozenset(name.decode("latin-1") for name in found)


def _call_times(source: Source) -> dict[str, list[tuple[int, int, str]]]:
    traces: Traces = {}
    if _has_spans(source):
        spans.load(source, traces, lambda *_: None)
    times = defaultdict(list)
    for trace_id, members in traces.items():
        for span in members.values():
            if span.kind == "call":
                times[span.instrumentation].append((span.start, span.end, trace_id))
    return times
