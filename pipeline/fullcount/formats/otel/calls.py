"""Stacked instrumentations each write a span for the same request. This finds the requests."""

from collections import defaultdict
from typing import Any

from fullcount.evidence import Evidence
from fullcount.formats.kit.counts import Counts
from fullcount.formats.kit.eval_harness import UNIQUE_ID_LENGTH, rejected
from fullcount.formats.otel.spans import Span, as_integer

Stack = list[Span]  # the spans of one request, outermost first
OMITS_ZEROS = ("pydantic-ai",)  # for any other instrumentation, an absent cache count is unknown


def has_usage(span: Span) -> bool:
    return bool(span.values.get("prompt") or span.values.get("output"))


def was_refused(span: Span) -> bool:
    return span.error is not None and not has_usage(span) and rejected(span.error)


def requests(spans: list[Span], wrappers: dict[Span, Span]) -> list[Stack]:
    """`spans` are call spans, parents first; `wrappers` gives the call span that each one lies in."""
    inner: dict[Span | None, list[Stack]] = defaultdict(list)
    for span in reversed(spans):
        stacks = join_twins(inner.pop(span, []))
        if not stacks:
            stacks = [] if was_refused(span) else [[span]]
        elif same := _same_request(span, stacks):
            same.insert(0, span)
        inner[wrappers.get(span)] += stacks
    return join_twins(inner[None])


def _same_request(outer: Span, stacks: list[Stack]) -> Stack | None:
    """A span around several requests either repeats one of them or adds them up."""
    if len(stacks) == 1:
        return stacks[0]
    counted = [stack for stack in stacks if any(map(has_usage, stack))]
    if not counted:
        return max(stacks, key=lambda stack: stack[0].end)
    return next((stack for stack in counted if first(stack, "output") == outer.values.get("output")), None)


def join_twins(stacks: list[Stack]) -> list[Stack]:
    """Two instrumentations that do not nest still share the response's id."""
    joined: list[Stack] = []
    latest: dict[str, Stack] = {}
    for stack in sorted(stacks, key=lambda stack: (stack[0].start, stack[0].span_id)):
        response = first(stack, "response")
        twin = latest.get(response) if isinstance(response, str) else None
        if twin and are_twins(twin, stack):
            twin += stack
            continue
        joined.append(stack)
        if isinstance(response, str) and response:
            latest[response] = stack
    return joined


def are_twins(one: Stack, other: Stack) -> bool:
    """Whether two stacks with one response id are one request. Some servers give every response the same id."""
    ours, theirs = ((first(stack, "prompt"), first(stack, "output")) for stack in (one, other))
    counts_agree = ours == theirs or not any(ours) or not any(theirs)
    overlap = max(one[0].start, other[0].start) <= min(one[0].end, other[0].end)
    writers_differ = not {span.scope for span in one} & {span.scope for span in other}
    is_distinctive = any(ours) and ours == theirs and len(first(one, "response")) >= UNIQUE_ID_LENGTH
    return is_distinctive or counts_agree + overlap + writers_differ >= 2


def first(stack: Stack, name: str) -> Any:
    for span in stack:
        if name in span.values:
            return span.values[name]
    return None


def merged_counts(stack: Stack, evidence: Evidence) -> Counts:
    """Each count from the outermost span that has it."""
    counted = [span for span in stack if has_usage(span)] or stack
    found: dict[str, int | None] = {}
    for span in counted:
        for name in Counts._fields:
            if name not in span.values:
                continue
            count = evidence.count(as_integer(span.values[name]), f"the {name} count", span.line, span.file)
            if found.get(name) is None:
                found[name] = count
            elif count not in (None, found[name]):
                detail = f"two spans of one call give {found[name]:,} and {count:,} as its {name} count"
                evidence.problem("disagreement", detail, span.line, span.file)
    if "total" in found and "total" not in counted[0].values:
        del found["total"]  # it checks only the counts that were written with it
    omits_zeros = any(span.scope in OMITS_ZEROS for span in counted)
    if omits_zeros and found.get("prompt") and first(counted, "unknown_cache") is None:
        found = {"cache_read": 0, "cache_write": 0} | found
    if first(stack, "operation") in ("embeddings", "EMBEDDING"):
        found = {"cache_read": 0, "cache_write": 0, "output": 0} | found
    return Counts(**found)
