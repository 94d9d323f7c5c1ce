"""Several instrumentations may each write a span for the same request. This finds the requests."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable

from fullcount.formats.evidence import Call, Evidence
from fullcount.formats.kit.failures import CLIENT_ERROR, was_free
from fullcount.formats.kit.fields import unique_id
from fullcount.formats.otel import billing
from fullcount.formats.otel.spans import Span
from fullcount.formats.otel.usage import Reading, Readings

Stack = list[Span]  # the spans of one request, outermost first
# Ids that a framework makes up where it has not the provider's.
MADE_UP_ID = re.compile(r"aitxt-|aiobj-|run-|lc_run|chatcmpl-[0-9a-f]{8}-[0-9a-f]{4}-|__fake_id__")
NEVER_SENT = "Streaming is required for operations"  # Anthropic's SDK says so before it sends anything
# Whatever status the wrapper then gives it.
BROKE_OFF = re.compile(r"MidStream|ConnectionError|Connection error|peer closed connection")
PLACEHOLDER = 50  # the most output that a stream of Claude's states when it opens


def was_refused(span: Span) -> bool:
    if span.has_usage or BROKE_OFF.search(span.error or ""):
        return False
    status = span.values.get("status")
    if span.error is None and not (type(status) is int and status >= 400):
        return False
    return NEVER_SENT in (span.error or "") or was_free(span.error, status)


def request_broke_off(error: str) -> bool:
    """Whether an agent's error is that of a request that may have been billed."""
    return bool(BROKE_OFF.search(error) or (CLIENT_ERROR.search(error.partition(":")[0]) and not was_free(error)))


def response_id(stack: Stack) -> str | None:
    for span in stack:
        if isinstance(response := span.values.get("response"), str) and response and not MADE_UP_ID.match(response):
            return response
    return None


def requests(spans: list[Span], wrappers: dict[Span, Span], readings: Readings) -> list[Stack]:
    """`spans` are call spans, parents first; `wrappers` gives the call span that each one lies in."""
    inner: dict[Span | None, list[Stack]] = defaultdict(list)
    refused_inside = set()
    for span in reversed(spans):
        stacks = join_duplicates(inner.pop(span, []), readings)
        if stacks and _is_another_request(span, stacks, readings):
            stacks.append([span])
        elif stacks:
            if same := _same_request(span, stacks):
                same.insert(0, span)
        elif was_refused(span) or (span in refused_inside and span.error is not None and not span.has_usage):
            refused_inside.add(wrappers.get(span))
        else:
            stacks = [[span]]
        inner[wrappers.get(span)] += stacks
    return join_duplicates(inner[None], readings)


def _is_another_request(outer: Span, stacks: list[Stack], readings: Readings) -> bool:
    """A hook may call a model while the span of another call is open."""
    response = response_id([outer])
    if not (response and outer.has_usage) or any(response_id(stack) in (None, response) for stack in stacks):
        return False
    sizes = [best(stack, readings).tokens for stack in stacks]
    return readings[outer].tokens not in (*sizes, sum(sizes))


def _same_request(outer: Span, stacks: list[Stack]) -> Stack | None:
    """A span around several requests either repeats one of them or adds them up."""
    if len(stacks) == 1:
        return stacks[0]
    counted = [stack for stack in stacks if any(span.has_usage for span in stack)]
    if not counted:
        return max(stacks, key=lambda stack: stack[0].end)
    return next((stack for stack in counted if billing.first(stack, "output") == outer.values.get("output")), None)


def join_duplicates(stacks: list[Stack], readings: Readings) -> list[Stack]:
    """Instrumentations that do not nest are joined by the response's id, or by their counts and time."""
    if len(stacks) < 2:
        return stacks
    joined: list[Stack] = []
    for stack, original in duplicates(stacks, readings):
        if original:
            original += stack
        else:
            joined.append(stack)
    return joined


def duplicates(stacks: list[Stack], readings: Readings) -> Iterable[tuple[Stack, Stack | None]]:
    """Each stack in order of time, with the earlier one that describes the same request. The caller joins them."""
    several_writers = len({span.instrumentation for stack in stacks for span in stack}) > 1
    latest: dict[str, Stack] = {}
    under_way: dict[Hashable, dict[frozenset[str], list[Stack]]] = defaultdict(dict)  # by key, then by writers
    for stack in sorted(stacks, key=lambda stack: (stack[0].start, -stack[0].end, stack[0].span_id)):
        response = response_id(stack)
        original = latest.get(response or "")
        original = original if original and share_a_request(original, stack) else None
        keys = _match_keys(stack, readings) if several_writers else []
        writers = _writers(stack)
        for groups in (under_way[key] for key in keys):
            for theirs, group in groups.items():
                if not original and writers.isdisjoint(theirs):
                    group[:] = [
                        other for other in group if stack[0].start <= other[0].end and _writers(other) == theirs
                    ]
                    original = next((other for other in group if _ids_allow(other, stack)), None)
        yield stack, original
        kept = original if original and original[-1] is stack[-1] else stack
        if response:
            latest[response] = kept
        for key in keys:
            under_way[key].setdefault(_writers(kept), []).append(kept)


def _match_keys(stack: Stack, readings: Readings) -> list[Hashable]:
    """What another span of this request would share: its counts, as written or as meant, or an id in its reply."""
    keys: list[Hashable] = []
    for span in stack:
        if span.has_usage:
            reading = readings[span]
            output = reading.tokens - reading.prompt
            stated = str(span.values.get("prompt")), str(span.values.get("output", 0))
            keys += [stated, (str(reading.prompt), str(output)), (str(reading.call.input_tokens), str(output))]
        keys += span.values.get("ids_in_reply", ())
    keys = [key for key in keys if not (isinstance(key, tuple) and key[0] == "None")]
    if response := response_id(stack):
        keys.append(response)
    if any(span.error is not None for span in stack):  # a broken stream leaves counts on some spans only
        keys.append(("failed", str(billing.first(stack, "requested_model") or billing.first(stack, "model"))))
    return list(dict.fromkeys(keys))


def _ids_allow(one: Stack, other: Stack) -> bool:
    ours, theirs = (
        {response_id(stack), *(name for span in stack for name in span.values.get("ids_in_reply", ()))} - {None}
        for stack in (one, other)
    )
    return not ours or not theirs or bool(ours & theirs)


def _writers(stack: Stack) -> frozenset[str]:
    return frozenset(span.instrumentation for span in stack)


def writers_differ(one: Stack, other: Stack) -> bool:
    return _writers(one).isdisjoint(_writers(other))


def share_a_request(one: Stack, other: Stack) -> bool:
    """Whether two stacks with one response id are one request. Some servers give every response the same id."""
    ours, theirs = ((billing.first(stack, "prompt"), billing.first(stack, "output")) for stack in (one, other))
    counts_agree = all(mine == yours or not (mine and yours) for mine, yours in zip(ours, theirs, strict=True))
    overlap = max(one[0].start, other[0].start) <= min(one[0].end, other[0].end)
    is_distinctive = bool(unique_id(response_id(other))) and counts_agree and any(ours) and any(theirs)
    return is_distinctive or counts_agree + overlap + writers_differ(one, other) >= 2


def best(stack: Stack, readings: Readings) -> Reading:
    if len(stack) == 1:
        return readings[stack[0]]
    return max((readings[span] for span in stack), key=lambda reading: reading.quality)


def as_call(stack: Stack, readings: Readings, notes: Evidence) -> Call:
    """The request, with no ids yet. Its gaps and problems go in `notes`."""
    reading = best(stack, readings)
    call = reading.call
    billing.describe(call, stack)
    notes.gaps += reading.notes.gaps

    def gap(span: Span, reason: str) -> None:
        notes.gap(None, reason, span.line, closable=False, file=span.file)

    for span in stack:
        other = readings[span]
        notes.problems += other.notes.problems
        if other is reading or other.is_verified:
            if other.unread:
                notes.problem("skipped", f"{other.unread[:80]} is not read", span.line, span.file)
                gap(span, "a span has counts that are not read")
            if call.cache_write_1h_tokens is None and other.call.cache_write_tokens == call.cache_write_tokens:
                call.cache_write_1h_tokens = other.call.cache_write_1h_tokens
        if other.is_whole and reading.is_whole and other.tokens != reading.tokens:
            detail = f"two spans of one call give {reading.tokens:,} and {other.tokens:,} tokens"
            notes.problem("disagreement", detail, span.line, span.file)
            if other.quality[0]:  # it too would be exact
                gap(span, "two spans of one call disagree")
        if "litellm_usage" in span.values and span.scope != "litellm" and not other.is_verified:
            gap(span, "LiteLLM wrote on the application's span, where each call replaces the last")

    if _was_cut(stack, reading, readings):
        call.mark_cut()
    call.records = len(stack)
    return call


def _was_cut(stack: Stack, reading: Reading, readings: Readings) -> bool:
    """A stream that broke off, or that its reader left, keeps the output count with which it opened."""
    call = reading.call
    if call.output_tokens is None:
        return any(span.error is not None for span in stack)
    if billing.first(stack, "finish") is not None:
        return False
    if all(span.error is not None for span in stack if span.has_usage):
        return True
    if call.output_tokens > PLACEHOLDER or "claude" not in (call.model or ""):
        return False
    return call.output_tokens <= 1 or any(span.scope in readings.naming_finish for span in stack)
