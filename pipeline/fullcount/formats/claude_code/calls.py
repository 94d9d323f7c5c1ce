"""Assistant lines to calls: one call per response, however many lines repeat it."""

import re
from typing import Any

import msgspec
from msgspec import Raw, Struct

from fullcount.evidence import Call, Evidence
from fullcount.formats.claude_code.records import Message
from fullcount.limits import COUNT
from fullcount.source import UNDECODABLE

SHORTEST_GENERATED_ID = 12
OTHER_CACHE_COUNT = re.compile(rb'"(?!cache_(?:creation|read)_input_tokens)\w*[cC]ache\w*": ?[1-9]')
MODES = ("priority", "batch", "flex")


class CacheCreation(Struct, gc=False):
    ephemeral_1h_input_tokens: Any = None


class ServerTools(Struct, gc=False):
    web_search_requests: Any = None


class OutputDetails(Struct, gc=False):
    thinking_tokens: Any = None


class ApiUsage(Struct, gc=False):
    input_tokens: Any = None
    cache_creation_input_tokens: Any = None
    cache_read_input_tokens: Any = None
    output_tokens: Any = None
    output_tokens_details: OutputDetails | None = None
    server_tool_use: ServerTools | None = None
    service_tier: str | None = None
    cache_creation: CacheCreation | None = None
    speed: str | None = None


class Iteration(Struct):
    type: str | None = None
    model: str | None = None


class Iterations(Struct):
    iterations: list[Raw] | None = None


decode_usage = msgspec.json.Decoder(ApiUsage).decode


def parse_call(raw: Raw, final: bool, call_id: str, agent_id: str, line: int, evidence: Evidence) -> Call:
    """A call with the counts of one usage object. Unless it is `final`, its output is a placeholder."""
    try:
        usage = decode_usage(raw)
    except UNDECODABLE as error:
        if len(raw) and bytes(raw) != b"null":
            evidence.problem("invalid_count", f"usage is unreadable: {error}", line)
        return Call(call_id=call_id, agent_id=agent_id, line=line, naive_tokens=0)
    fresh, output = usage.input_tokens, usage.output_tokens
    written, read = usage.cache_creation_input_tokens, usage.cache_read_input_tokens
    all_valid = type(fresh) is type(output) is type(written) is type(read) is int
    if all_valid and 0 <= fresh | output | written | read <= COUNT and fresh + written + read:
        size = fresh + output + written + read
    else:
        fresh, written, read, output = _doubtful_counts(usage, raw, line, evidence)
        size = sum(filter(None, (fresh, output, written, read)))
    call = Call(
        call_id=call_id,
        agent_id=agent_id,
        line=line,
        input_tokens=fresh,
        cache_write_tokens=written,
        cache_read_tokens=read,
        naive_tokens=size,
    )
    if final:
        call.output_tokens = output
    elif output:
        call.output_floor = output
    if usage.cache_creation is not None:
        hour = usage.cache_creation.ephemeral_1h_input_tokens
        call.cache_write_1h_tokens = hour if type(hour) is int and 0 <= hour <= (written or 0) else None
    else:
        call.cache_write_1h_tokens = 0  # clients that report no split ask only for the 5-minute cache
    if usage.server_tool_use is not None and usage.server_tool_use.web_search_requests:
        call.web_searches = evidence.count(usage.server_tool_use.web_search_requests, "web_search_requests", line) or 0
    if usage.output_tokens_details is not None and final:
        call.reasoning_tokens = evidence.count(usage.output_tokens_details.thinking_tokens, "thinking_tokens", line)
    if usage.speed is not None and usage.speed != "standard":
        call.mode = usage.speed
    elif usage.service_tier in MODES:
        call.mode = usage.service_tier
    return call


def _doubtful_counts(usage: ApiUsage, raw: Raw, line: int, evidence: Evidence) -> list[int | None]:
    names = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens")
    counts = [evidence.count(getattr(usage, name), name, line) for name in names]
    # Gateways leave out cache counts that are zero; a count under another name is a different matter.
    if usage.input_tokens is not None and not OTHER_CACHE_COUNT.search(bytes(raw)):
        counts[1:3] = [0 if getattr(usage, names[kind]) is None else counts[kind] for kind in (1, 2)]
    if counts[:3] == [0, 0, 0]:  # no real prompt is empty
        return [None, None, None, counts[3] or None]
    return counts


def _prompt(call: Call) -> tuple[int | None, ...]:
    return call.input_tokens, call.cache_write_tokens, call.cache_read_tokens


def _completeness(call: Call) -> tuple[int, int]:
    return -(*_prompt(call), call.output_tokens).count(None), call.output_tokens or call.output_floor


class CallLog:
    """The calls of one file."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.turn = 0  # how many prompts have been seen; no response spans two
        self._known: dict[str, tuple[int, str | None, int, str]] = {}  # message id: index, request, turn, own key
        self._last_call: Call | None = None
        self._last_message = Message()
        self._last_request: str | None = None
        self._last_size = 0
        self._extra_ids: set[str] = set()

    def begin_turn(self) -> None:
        self.turn += 1
        self._last_call = None

    def add(
        self, line: int, message: Message, agent_id: str, time: str | None, request: str | None, uuid: str | None
    ) -> Call:
        call, last = self._last_call, self._last_message
        if (
            call is not None
            and message.id == last.id
            and message.usage == last.usage
            and message.stop_reason == last.stop_reason
            and request == self._last_request
        ):
            call.records += 1
            call.naive_tokens = (call.naive_tokens or 0) + self._last_size
            return call

        message_id = message.id or request or ""
        call = parse_call(message.usage, message.stop_reason is not None, message_id, agent_id, line, self.evidence)
        call.model, call.timestamp = message.model, time
        self._last_message, self._last_request, self._last_size = message, request, call.naive_tokens or 0
        if request and message_id not in self._known and message_id.startswith("msg"):
            self._known[message_id] = (len(self.evidence.calls), request, self.turn, request)
            self.evidence.calls.append(call)
        else:
            call = self._add_doubtful(call, request, request or uuid or f"{agent_id}:{time or line}")
        if b"advisor_" in (text := bytes(message.usage)) or b"compaction" in text:
            self._add_iterations(call, message.usage, line)
        self._last_call = call
        return call

    def _add_doubtful(self, call: Call, request: str | None, own_key: str) -> Call:
        """Add a call whose id was seen before, or that a gateway may give to every response."""
        calls, message_id = self.evidence.calls, call.call_id
        generated = len(message_id) >= SHORTEST_GENERATED_ID
        if message_id in self._known:
            index, earlier_request, earlier_turn, earlier_key = self._known[message_id]
            earlier = calls[index]
            pairs = zip(_prompt(earlier), _prompt(call), strict=True)
            same_prompt = all(a is None or b is None or a == b for a, b in pairs)
            if request and earlier_request:
                same_call = request == earlier_request or (generated and same_prompt)
            elif generated:
                same_call = same_prompt or (earlier.output_tokens is None and call.output_tokens is not None)
            else:
                same_call = same_prompt and earlier_turn == self.turn and earlier.agent_id == call.agent_id
            if same_call:
                calls[index] = _merged(earlier, call)
                return calls[index]
            earlier.call_id, call.call_id = f"{message_id}:{earlier_key}", f"{message_id}:{own_key}"
        elif not (generated or request):
            call.call_id = f"{message_id}:{own_key}"
        call.reusable_id = True
        self._known[message_id] = (len(calls), request, self.turn, own_key)
        calls.append(call)
        return call

    def _add_iterations(self, call: Call, usage: Raw, line: int) -> None:
        """Advisor and server-side compaction calls, which the top-level counts leave out."""
        for index, raw in enumerate(msgspec.json.decode(usage, type=Iterations).iterations or ()):
            iteration = msgspec.json.decode(raw, type=Iteration)
            call_id = f"{call.call_id}:{iteration.type}:{index}"
            if iteration.type in ("advisor_message", "compaction") and call_id not in self._extra_ids:
                self._extra_ids.add(call_id)
                extra = parse_call(raw, True, call_id, call.agent_id, line, self.evidence)
                extra.timestamp, extra.model = call.timestamp, iteration.model
                if iteration.type == "compaction":
                    extra.role, extra.model = "side", iteration.model or call.model
                self.evidence.calls.append(extra)


def _merged(earlier: Call, later: Call) -> Call:
    best = later if _completeness(later) > _completeness(earlier) else earlier
    best.records, best.naive_tokens = earlier.records + 1, (earlier.naive_tokens or 0) + (later.naive_tokens or 0)
    best.call_id, best.agent_id, best.timestamp = earlier.call_id, earlier.agent_id, earlier.timestamp
    best.copy, best.reusable_id = earlier.copy, earlier.reusable_id
    best.model = best.model or earlier.model
    return mark_cut(best) if earlier.cut else best


def mark_cut(call: Call) -> Call:
    """The stream broke off, so whatever output the log shows is a placeholder."""
    call.cut = True
    call.output_floor, call.output_tokens, call.reasoning_tokens = call.output_tokens or call.output_floor, None, None
    return call
