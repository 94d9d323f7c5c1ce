"""Assistant lines to calls: one call per response, however many lines repeat it."""

from collections.abc import Iterable

from msgspec import Raw
from msgspec.structs import replace

from fullcount.formats.claude_code.records import Block, Message
from fullcount.formats.claude_code.sellers import CUSTOM_ENDPOINT, DIRECT, name_seller
from fullcount.formats.claude_code.usage import DECLINED_ID, ApiUsage, apply_iterations, as_call, read_usage
from fullcount.formats.evidence import Call, Evidence
from fullcount.formats.kit.tools import add_tool

SHORTEST_GENERATED_ID = 12
TOOL_USE_BYTES = 100  # what frames its input
FROM_FULLEST_LINE = (
    *("line", "input_tokens", "cache_write_tokens", "cache_read_tokens", "output_tokens", "output_floor", "cut"),
    *("cache_write_1h_tokens", "reasoning_tokens", "web_searches", "provider", "mode", "modifier"),
)


def _prompt(call: Call) -> tuple[int | None, ...]:
    return call.input_tokens, call.cache_write_tokens, call.cache_read_tokens


def _same_prompt(one: Call, other: Call) -> bool:
    return all(a is None or b is None or a == b for a, b in zip(_prompt(one), _prompt(other), strict=True))


def _completeness(call: Call) -> tuple[int, int]:
    return -(*_prompt(call), call.output_tokens).count(None), call.output_tokens or call.output_floor


def _size(block: Block) -> int:
    if block.name:
        return TOOL_USE_BYTES + len(block.input)
    # Thinking may be shortened or left out, but its signature holds all of it, in base 64.
    return len(block.text) or max(len(block.thinking), len(block.signature) * 3 // 4)


class CallLog:
    """The calls of one file."""

    def __init__(self, evidence: Evidence, notable_tools: Iterable[str] = ()) -> None:
        self.evidence = evidence
        self._calls = evidence.calls
        self.turn = 0  # how many prompts have been seen; no response spans two
        self._known: dict[str, tuple[int, str | None, int, str]] = {}  # message id: index, request, turn, own key
        self._last_call: Call | None = None
        self._last_message = Message()
        self._last_request: str | None = None
        self._last_size = 0
        self.extras: dict[str, Call] = {}  # the calls within other calls' usage
        self.unbooked: dict[str, Call] = {}  # what the client's totals leave out: attempts that the server declined
        self._lines: set[str | None] = set()  # by uuid, since a log may hold a line twice
        self._uses: dict[str | None, tuple[Call, str]] = {}  # the tools that have no result yet, by id
        self._notable_tools = frozenset(notable_tools)
        self.notable: list[Block] = []  # their uses, for the reader to take
        self._route: str | None = None
        self._is_resold = False

    def set_route(self, route: str | None) -> None:
        """Where the client says that it sends its requests."""
        self._route, self._is_resold = route, route not in (None, CUSTOM_ENDPOINT, *DIRECT)

    def begin_turn(self) -> None:
        self.turn += 1
        self._last_call = None

    def has_request(self, request: object) -> bool:
        return any(request == known[1] for known in self._known.values())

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
        else:
            call = self._last_call = self._with_usage(line, message, agent_id, time, request, uuid)
        if type(message.content) is not list or (uuid in self._lines and uuid):
            return call
        self._lines.add(uuid)
        for block in message.content:
            if call.output_tokens is None:
                call.reply_bytes = (call.reply_bytes or 0) + _size(block)
            if (name := block.name) is None:
                continue
            if block.id in self._uses and (block.id is None or self._uses[block.id][0] is not call):
                add_tool(*self._uses[block.id], None)  # a gateway gave two uses one id
            self._uses[block.id] = call, name
            if name in self._notable_tools:
                self.notable.append(block)
        return call

    def add_results(self, blocks: list[Block]) -> None:
        for block in blocks:
            if use := self._uses.pop(block.tool_use_id, None):
                add_tool(use[0], use[1], len(block.content))

    def finish(self) -> None:
        for call, name in self._uses.values():
            add_tool(call, name, None)

    def _with_usage(
        self, line: int, message: Message, agent_id: str, time: str | None, request: str | None, uuid: str | None
    ) -> Call:
        message_id = message.id or request or ""
        usage = read_usage(message.usage, line, self.evidence)
        call = as_call(usage, message.stop_reason is not None, message_id, agent_id, line, message.model, time)
        self._last_message, self._last_request, self._last_size = message, request, call.naive_tokens or 0
        if not request or message_id[:5] != "msg_0" or self._is_resold:
            name_seller(call, message_id, request, self._route)
        if usage.iterations and (len(usage.iterations) > 1 or usage.iterations[0].type != "message"):
            call = self._add_with_extras(call, usage, message.usage, request, uuid)
        elif request and message_id not in self._known and message_id[:3] == "msg":
            self._known[message_id] = (len(self._calls), request, self.turn, request)
            self._calls.append(call)
        else:
            call = self._add_doubtful(call, request, uuid)
        return call

    def _add_with_extras(self, call: Call, usage: ApiUsage, raw: Raw, request: str | None, uuid: str | None) -> Call:
        message_id, booked = call.call_id, _prompt(call)
        extras = apply_iterations(call, usage, raw, call.line or 0, self.evidence)
        call = self._add_doubtful(call, request, uuid)
        for extra in extras:
            extra.call_id = call.call_id + extra.call_id.removeprefix(message_id)
            if self.extras.setdefault(extra.call_id, extra) is extra:
                self._calls.append(extra)
                if DECLINED_ID in extra.call_id:
                    self.unbooked[extra.call_id] = _less_booked(extra, booked, _prompt(call))
                    booked = _prompt(call)
        return call

    def _add_doubtful(self, call: Call, request: str | None, uuid: str | None) -> Call:
        """Add a call whose id was seen before, or that a gateway may give to every response."""
        calls, message_id = self._calls, call.call_id
        own_key = request or uuid or f"{call.agent_id}:{call.timestamp or call.line}"
        generated = len(message_id) >= SHORTEST_GENERATED_ID
        if message_id in self._known:
            index, earlier_request, earlier_turn, earlier_key = self._known[message_id]
            earlier = calls[index]
            if request and earlier_request:
                same_call = request == earlier_request or (generated and _same_prompt(earlier, call))
            elif generated:
                same_call = _same_prompt(earlier, call) or (
                    earlier.output_tokens is None and call.output_tokens is not None
                )
            else:
                same_call = (
                    _same_prompt(earlier, call) and earlier_turn == self.turn and earlier.agent_id == call.agent_id
                )
            if same_call:
                return _merged(earlier, call)
            earlier.call_id, call.call_id = f"{message_id}:{earlier_key}", f"{message_id}:{own_key}"
        elif not (generated or request):
            call.call_id = f"{message_id}:{own_key}"
        call.reusable_id = message_id in self._known or not (request and message_id.startswith("msg"))
        self._known[message_id] = (len(calls), request, self.turn, own_key)
        calls.append(call)
        return call


def _less_booked(declined: Call, booked: tuple[int | None, ...], served: tuple[int | None, ...]) -> Call:
    """The client books the top-level counts, in which some of a declined attempt's may linger."""
    fresh, written, read = (
        max((own or 0) + (due or 0) - (taken or 0), 0)
        for own, due, taken in zip(_prompt(declined), served, booked, strict=True)
    )
    return replace(declined, input_tokens=fresh, cache_write_tokens=written, cache_read_tokens=read)


def _merged(earlier: Call, later: Call) -> Call:
    was_cut = earlier.cut and earlier.input_tokens is not None
    earlier.records += 1
    earlier.naive_tokens = (earlier.naive_tokens or 0) + (later.naive_tokens or 0)
    if _completeness(later) > _completeness(earlier):
        earlier.model = later.model or earlier.model
        for name in FROM_FULLEST_LINE:
            setattr(earlier, name, getattr(later, name))
    if was_cut:
        earlier.mark_cut()
    return earlier
