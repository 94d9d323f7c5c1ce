"""Follow a thread's own lines, to find the calls that left no usage behind."""

import re
from collections.abc import Iterator
from typing import Literal

import msgspec
from msgspec import Raw

from fullcount.formats.codex.children import Children
from fullcount.formats.codex.counter import Counter
from fullcount.formats.codex.lines import NO_PAYLOAD, TURN_ENDS, Payload
from fullcount.formats.codex.replay import Numbered
from fullcount.formats.codex.usage import ZERO, was_free
from fullcount.formats.evidence import Agent, Call, Ending, Evidence, Lost, Role
from fullcount.formats.kit.counts import zero_total
from fullcount.formats.kit.failures import ending_after
from fullcount.formats.kit.tools import ToolLog, Use

TOOL_CALLS = frozenset(("function_call", "custom_tool_call", "local_shell_call", "tool_search_call"))
TOOL_OUTPUTS = frozenset(("function_call_output", "custom_tool_call_output", "tool_search_output"))
HOSTED_TOOLS = frozenset(("web_search_call", "image_generation_call"))
PLAIN_ITEMS = frozenset(("Reasoning", "CommandExecution", "AgentMessage", "FileChange"))  # they tell of no child
MODES = {"fast": "priority", "default": None, "auto": None, "": None}  # any other tier is a mode under its own name
UNBILLED_ACTION = re.compile(rb'"type": ?"(?:open_page|find_in_page)"')
SHORT_OUTPUT_BYTES = 200


def seller(provider_id: str | None) -> str | None:
    """Old versions call the local server of `--oss` just that."""
    return "local" if provider_id == "oss" else provider_id


def _is_before(time: str | None, last_time: str | None) -> bool:
    """Codex may restate a header, at a later time. An earlier one begins another copy of the rollout."""
    return bool(time and last_time and time < last_time)


class Thread:
    def __init__(self, agent: Agent, counter: Counter, evidence: Evidence, doubts: list[int]) -> None:
        self.agent = agent
        self.counter = counter
        self.evidence = evidence
        self.doubts = doubts  # lines where something is broken, until a running total vouches for them
        self.children = Children(agent.agent_id, counter.writer, evidence)
        # A fork restates its source's counter before its first request. Without marked turns that cannot be seen.
        self.may_inherit = False
        self.logs_responses = False
        # A fork's usage before any response of its own.
        self.inherited_at: int | None = None  # where its counter was unknown
        self.early: Call | None = None  # where it moved the counter
        self.pending: int | None = None  # the first line of a response whose usage has not come
        self.usage_first: Literal["no", "yes", "used"] = "no"  # as old versions write it: before its response
        self.next: Literal["request", "tools", "nothing"] = "request"
        self.answer: Raw | None = None  # the latest assistant message, while it ends the latest response
        # Without marked turns, only these two show that a thread stopped in the middle of one.
        self.goes_on = False  # the latest response item is not an answer
        self.announced = False  # an event told of a response whose items have not come
        self.narrates = False  # events tell of each response
        self.answers_told = 0  # by events, less those that came as items
        self.searches = 0
        self.tools = ToolLog()
        self.pending_uses: list[Use] = []
        self.pending_bytes = 0
        self.ending: Ending | None = "finished"  # of the latest turn
        self.turn: Agent | None = None
        self.has_turns = False
        self.rejected = False
        self.dropped: dict[int, int] = {}  # the line of a stream that gave nothing, by the number of records before it
        self.has_reviewer = False  # a model may have been asked to approve commands
        self.last_time: str | None = None

    def read(self, lines: Iterator[Numbered], start: tuple[int, int] | None) -> Numbered | None:
        """`start` is the header's ordinal and line, if these follow on from it. Stops at another rollout's header."""
        first_time = last_time = following = None
        ordinal, numbered = start or (None, 0)
        for number, line in lines:
            kind, payload, time = line.type, line.payload, line.timestamp
            if payload is None:
                payload = NO_PAYLOAD
            if line.ordinal is not None and kind != "session_meta":
                if ordinal is not None and line.ordinal > ordinal + 1 and line.ordinal - ordinal > number - numbered:
                    self.gap("lines are unreadable or missing", number, closable=True)
                ordinal, numbered = line.ordinal, number
            if kind == "response_item":
                self.add_item(payload, number)
            elif kind == "event_msg":
                if (item := payload.item) is not None:
                    if item.type not in PLAIN_ITEMS or self.children.review == "begun":
                        self.children.add_item_event(payload, item, number, time)
                elif payload.type == "token_count":
                    self.add_snapshot(payload, number, time)
                else:
                    self.add_event(payload, number, time, last_time)
            elif kind == "token_usage_record":
                if payload.thread_id in (None, self.agent.agent_id):
                    self.counter.add_record(payload, number, time)
                    self.got_usage(first=False)
            elif kind == "turn_context":
                self.add_context(payload, number)
            elif kind == "compacted":
                self.add_compaction(payload, number, time)
            elif kind == "session_meta" and first_time and (self.is_other(payload.id) or _is_before(time, last_time)):
                following = number, line
                break
            last_time = time or last_time
            first_time = first_time or time
        self.close(first_time, last_time)
        return following

    def is_other(self, thread_id: object) -> bool:
        return isinstance(thread_id, str) and thread_id != self.agent.agent_id

    def add_context(self, context: Payload, line: int) -> None:
        self.counter.model = context.model or self.counter.model
        if context.service_tier:
            self.counter.mode = MODES.get(context.service_tier, context.service_tier)
        self.has_reviewer |= context.approvals_reviewer not in (None, "user")
        if context.realtime_active is True:
            self.gap("voice conversation has no usage", line)

    def add_item(self, item: Payload, line: int) -> None:
        kind = item.type
        if kind in TOOL_OUTPUTS:
            aborted = len(item.output) < SHORT_OUTPUT_BYTES and b"aborted" in bytes(item.output)
            self.next = "tools" if aborted else "request"
            self.tools.answered(item.call_id, len(item.output))
            if item.call_id in self.children.spawns:
                self.children.add_spawn_result(item, line)
            return
        if kind in TOOL_CALLS:
            self.next, self.answer = "tools", None
            self.pending_bytes += len(item.arguments) or len(item.input)
            self.pending_uses.append(self.tools.used(None, item.call_id, item.name or kind.removesuffix("_call")))
            self.children.add_tool_call(item, line)
            if item.name in self.counter.writer.calling_tools:
                self.gap("image model's call has no usage", line, role="side")
        elif item.role == "assistant":
            if self.children.review == "delegated":  # the reviewer's answer, written again
                self.next = "nothing"
                return
            self.next, self.answer = "nothing", item.content
            self.pending_bytes += len(item.content)
            if self.answers_told:
                self.answers_told -= 1
            elif self.narrates and self.usage_first != "no":  # the usage that came first was another response's
                self.gap("lines are unreadable or missing", line, closable=True)
        elif kind in HOSTED_TOOLS:
            self.pending_uses.append(self.tools.used(None, None, kind.removesuffix("_call")))
            if kind == "web_search_call":
                self.searches += not UNBILLED_ACTION.search(bytes(item.action))
            else:
                self.gap("image model's call has no usage", line, role="side")
        elif kind != "reasoning":
            if item.role == "user" and b"<turn_aborted>" not in bytes(memoryview(item.content)[:SHORT_OUTPUT_BYTES]):
                self.next = "request"
            return
        self.may_inherit, self.logs_responses = False, True
        self.goes_on, self.announced = item.role != "assistant", False
        if self.usage_first == "no":
            self.pending = self.pending or line
        else:
            self.usage_first = "used"
            self.assign_items(self.counter.latest)

    def assign_items(self, call: Call | None) -> None:
        """The items since the last usage are this call's, or those of one that has none."""
        if call and self.pending_bytes:
            call.reply_bytes = (call.reply_bytes or 0) + self.pending_bytes
        self.pending_bytes = 0
        while self.pending_uses:
            self.pending_uses.pop().call = call

    def add_event(self, event: Payload, line: int, time: str | None, previous_time: str | None) -> None:
        kind = event.type
        if kind == "agent_reasoning":
            self.announced = self.narrates = True
        elif kind == "agent_message":
            self.answers_told += 1
        elif kind in ("task_started", "turn_started"):
            if self.turn:
                self.turn.ended = previous_time
                self.gap("turn never ended", line, "reply" if self.next == "request" or self.pending else "end")
            self.turn = Agent(agent_id=self.agent.agent_id, parent_id=self.agent.parent_id, started=time, line=line)
            self.evidence.agents.append(self.turn)
            self.has_turns, self.next = True, "request"
        elif kind in TURN_ENDS:
            self.end_turn(event, line, time)
        elif event.thread_settings:
            settings = event.thread_settings
            self.counter.model = settings.model or self.counter.model
            self.counter.provider = seller(settings.model_provider_id) or self.counter.provider
            self.counter.mode = MODES.get(settings.service_tier or "", settings.service_tier)
        else:
            self.children.add_event(event, line, time)

    def add_snapshot(self, event: Payload, line: int, time: str | None) -> None:
        counter = self.counter
        vouches = counter.total is not None
        if not self.doubts and counter.restates_record(event.info, time):
            self.end_response()
            return
        is_bare = self.next == "request" and not (counter.recorded or self.pending or self.may_inherit)
        if event.info and self.may_inherit and not vouches:
            counter.inherit(event.info)
            self.inherited_at = line
        elif event.info and counter.add_snapshot(event.info, line, time):
            if self.may_inherit:
                self.early = counter.latest
            if counter.has_restarted and self.goes_on and not (self.has_turns or self.pending):
                self.gap("turn never ended", line, "end")
            self.got_usage(first=not self.pending and not counter.records)
        else:
            if is_bare and self.turn and (counter.last != ZERO or not event.info):
                self.dropped.setdefault(len(counter.records), line)
            self.end_response()
            if counter.total == ZERO and counter.latest:  # wiped by a request that was refused as too long
                self.goes_on = False
        if self.doubts and event.info:
            # A counter that begins again, as on a resume, knows nothing of the lines before.
            if not vouches or counter.has_restarted:
                self.gap("lines are unreadable or missing", self.doubts[0], closable=True)
            self.doubts[:] = [doubt for doubt in self.doubts if doubt > line]

    def got_usage(self, first: bool) -> None:
        """`first`: before any of its response's items."""
        self.may_inherit = False
        if not self.pending:
            self.next = "nothing"
        self.pending, self.usage_first = None, "yes" if first else "no"
        self.assign_items(self.counter.latest)
        if self.searches and self.counter.latest:
            self.counter.latest.web_searches, self.searches = self.searches, 0

    def end_response(self) -> None:
        """No more usage can come for the response so far."""
        if self.pending:
            self.gap("response has no usage", self.pending, "reply")
            self.assign_items(None)
        self.pending = None
        if self.usage_first == "used":
            self.usage_first = "no"

    def end_turn(self, event: Payload, line: int, time: str | None) -> None:
        self.rejected = bool(event.error) and was_free(event.error)
        self.ending = ending_after(event.error) if event.error else None if event.type == "turn_aborted" else "finished"
        says_how = event.type == "turn_aborted" or event.error or len(event.last_agent_message)
        if self.next == "request" and says_how and not (self.rejected or self.pending):
            self.gap("request was not answered", line, "reply")
        elif self.next == "tools" and len(event.last_agent_message) > len(b"null"):  # an answer, after a tool call
            self.gap("lines are unreadable or missing", line, closable=True)
        self.end_response()
        if self.turn:
            self.turn.ended = time
        self.turn, self.answer, self.next, self.usage_first = None, None, "nothing", "no"
        self.goes_on, self.announced, self.children.review = False, False, "no"
        self.dropped.pop(len(self.counter.records), None)  # the turn's end tells what became of that request

    def add_compaction(self, compacted: Payload, line: int, time: str | None) -> None:
        call = self.counter.records.get(compacted.compaction_response_id or "")
        # Without records, a compaction that ran as an ordinary call is the latest one. It left either its answer,
        # or usage with no response at all. A remote compaction has no summary to show, and no call.
        is_bare = self.usage_first == "yes" and self.logs_responses and len(compacted.message) > len(b"null")
        if call is None and not self.pending and (is_bare or _is_summary(self.answer, compacted.message)):
            call = self.counter.latest
        if call:
            call.role = "side"
            self.dropped.pop(len(self.counter.records) - 1, None)  # a compaction begins with such a snapshot
        else:
            self.gap("compaction has no usage", line, "compaction", role="side")
            self.pending = None
        self.answer, self.next, self.usage_first = None, "nothing", "no"

    def gap(
        self, reason: str, line: int | None, lost: Lost | None = None, role: Role | None = None, closable: bool = False
    ) -> None:
        """Codex's totals are sums of the usage that came, so most gaps are outside them too."""
        self.evidence.gap(self.agent.agent_id, reason, line, role=role, lost=lost, closable=closable)

    def check_inheritance(self) -> None:
        reason = "fork's own calls cannot be told from its source's"
        if self.logs_responses and self.early:  # it may be the source's last call, whose line in the replay is lost
            self.evidence.calls.remove(self.early)
            self.gap(reason, self.early.line)
        elif self.inherited_at and not self.logs_responses:  # it may be the fork's first call
            self.gap(reason, self.inherited_at)

    def close(self, first_time: str | None, last_time: str | None) -> None:
        agent, self.last_time = self.agent, last_time
        is_idle = self.next == "nothing" and not (self.goes_on or self.announced)
        agent.finished = self.turn is None and (self.has_turns or is_idle)
        if agent.finished:
            agent.ending = self.ending
            self.end_response()
        elif self.pending:
            self.gap("response has no usage", self.pending, "reply")
        self.tools.finish()
        if self.turn:
            self.turn.ended = last_time
        if not self.has_turns:
            agent.started, agent.ended = first_time, last_time
        if self.doubts:
            self.gap("lines are unreadable or missing", self.doubts[0], closable=True)
        if not self.counter.records:
            self.check_inheritance()
        # A version with records writes one snapshot as each stream ends, so one with nothing before it is a lost call.
        for records, line in self.dropped.items():
            if records < len(self.counter.records):
                self.gap("stream broke off", line, "reply")
        self.children.close()
        if self.counter.latest is None and agent.finished:
            if self.rejected or (self.children.woken and not self.logs_responses):  # or it only asked for a review
                self.evidence.totals.append(zero_total(agent.agent_id))
            elif not any(gap.agent_id == agent.agent_id for gap in self.evidence.gaps):
                self.gap("no usage recorded", 1, closable=True)


def _is_summary(answer: Raw | None, summary: Raw) -> bool:
    try:
        written = msgspec.json.decode(answer or b"")[-1]["text"].strip()
        return bool(written) and bool(msgspec.json.decode(summary).strip().endswith(written))
    except (msgspec.DecodeError, UnicodeDecodeError, LookupError, TypeError, AttributeError):
        return False
