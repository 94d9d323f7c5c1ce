"""One agent's side of a session file: its turns, the requests that were never answered, and where it stops."""

from enum import Enum, auto

from fullcount.formats.claude_code.client import FAILED, UNLOGGED
from fullcount.formats.claude_code.records import Block, Line, Message, child_id
from fullcount.formats.evidence import Agent, Call, Ending, Evidence, Gap, Lost

FINAL_STOPS = ("end_turn", "stop_sequence", "refusal")
SHUTDOWN_NOTE = b"Shutdown approved"


class Stop(Enum):
    """What a log would end on, if it ended here."""

    REPLY = auto()
    TOOL_RESULT = auto()
    PROMPT = auto()
    NUDGE = auto()  # the client tells the model to go on
    END = auto()  # a total, a limit, an interruption or the client's giving up
    UNKNOWN = auto()  # an unreadable line, which is a gap itself


class Thread:
    def __init__(self, session: str, child: str | None, line: int, evidence: Evidence) -> None:
        self.session = session
        self.own_id = child
        self.agent_id = child_id(session, child) if child else session
        self.evidence = evidence
        self.is_child = bool(child)
        self.agent = Agent(agent_id=self.agent_id, line=line)
        if self.is_child:
            self.agent.parent_id = session
        else:
            self.agent.unlogged = UNLOGGED
        self.spans: list[Agent] = []
        self.span: Agent | None = None  # the open one
        self.time: str | None = None
        self.last_call: Call | None = None
        self.last_copied_call: Call | None = None
        self.reply = Message()  # of the last assistant line
        self.result = Line()  # the last tool result
        self.stop = self.before_prompt = Stop.END
        self.stop_line = line
        self.requests: dict[str, tuple[int, str | None]] = {}  # by id: line, time
        self.answered: set[str] = set()
        self.pending: list[str] = []  # the requests since the last one that was answered
        self.settled: list[tuple[list[str], int]] = []
        self.rejected = False
        self.prompted = False
        self.queues_a_prompt = False  # the last thing that was queued
        self.queued_after: str | None = None  # the time of the last message before that prompt
        self.compactions = 0
        self.before_next_call: list[Gap] = []

    def gap(self, reason: str, line: int | None, lost: Lost | None = None, *, closable: bool = True) -> Gap:
        return self.evidence.gap(self.agent_id, reason, line, lost=lost, closable=closable, timestamp=self.time)

    def prompt(self, line: int, time: str | None) -> None:
        """A person or parent speaks, which ends any pause."""
        self.close_span()
        self.span = Agent(agent_id=self.agent_id, parent_id=self.agent.parent_id, started=time)
        if self.stop is not Stop.PROMPT:
            self.before_prompt = self.stop
        self.stop, self.stop_line, self.prompted = Stop.PROMPT, line, True

    def queue(self, operation: str, *, is_prompt: bool) -> None:
        """A prompt is queued, and taken from the queue, before its own line is written."""
        if operation == "enqueue":
            self.queues_a_prompt = is_prompt
        self.queued_after = self.time if self.queues_a_prompt and operation in ("enqueue", "dequeue") else None

    def end(self, ending: Ending | None) -> None:
        """The client ends the turn, for a reason that it may not give."""
        self.stop, self.agent.ending = Stop.END, ending

    def exit(self, finishing_tools: list[str]) -> None:
        """The client writes its total however the turn went, even when it is told to terminate."""
        self.queued_after = None
        if self.stop is not Stop.END:
            self.end("finished" if self._has_ended(finishing_tools) else None)

    def answered_locally(self) -> None:
        """The prompt was a command that the client ran itself."""
        if self.stop is Stop.PROMPT:
            self.stop = self.before_prompt

    def close_span(self) -> None:
        if self.span is not None and self.span.via_call:
            self.span.ended = self.time
            self.spans.append(self.span)
        self.span = None

    def new_call(self, call: Call, request: str | None) -> None:
        self.last_call = call
        if self.span is None:
            self.span = Agent(agent_id=self.agent_id, parent_id=self.agent.parent_id, started=call.timestamp)
        if self.span.via_call is None:
            self.span.via_call = call.call_id
        if request or self.pending:
            request = request or self.pending[-1]
            self.answered.add(request)
            if request in self.pending:
                del self.pending[: self.pending.index(request) + 1]
        while self.before_next_call:
            self.before_next_call.pop().via_call = call.call_id

    def request(self, request_id: str, line: int, time: str | None) -> None:
        """An interactive client writes it before the previous request's answer, or after its own."""
        if request_id not in self.requests:
            self.requests[request_id] = line, time
            if request_id not in self.answered:
                self.pending.append(request_id)

    def settle_requests(self, count: int) -> None:
        """The latest requests that stay unanswered cost nothing, or are accounted for in another way."""
        if self.pending:
            self.settled.append((self.pending.copy(), count))

    def failed(self, line: int, free: bool, requests: int = 1) -> None:
        self.settle_requests(requests)
        self.rejected |= free
        if not free:
            self.before_next_call.append(self.gap(FAILED, line, "reply", closable=False))

    def compacted(self, line: int) -> None:
        self.compactions += 1
        gap = self.gap("compaction call with no usage on disk", line, "compaction")
        gap.role, gap.unless_call = "side", compaction_id(self.agent_id, self.compactions)
        self.before_next_call.append(gap)  # if the next call is copied history, so is this

    def finish(self, finishing_tools: list[str]) -> None:
        self.close_span()
        for candidates, count in self.settled:
            self.answered.update([request for request in candidates if request not in self.answered][-count:])
        for request, (line, time) in self.requests.items():
            if request not in self.answered:
                call = Call(call_id=f"request:{request}", agent_id=self.agent_id, line=line, timestamp=time, cut=True)
                self.evidence.calls.append(call)
        if self.queued_after and self.queued_after == self.time:
            self.stop = Stop.PROMPT
        if self.stop is not Stop.END:
            self.agent.ending = None  # that of an earlier turn
        if self.stop is not Stop.END and not self.answered.issuperset(self.pending):
            self.agent.finished = False
        elif self._has_ended(finishing_tools):
            self.agent.finished = True
            if self.stop is not Stop.END:
                self.agent.ending = "finished"
        elif self.is_child and self.stop is not Stop.UNKNOWN:
            # A parent that saw it finish shows only that the rest of this log is lost.
            self.gap("child's log stops in mid-work", self.stop_line, "rest")
        elif self.stop is Stop.PROMPT:
            self.agent.finished = False

    def end_is_unknown(self) -> None:
        self.agent.finished = self.agent.ending = None

    @property
    def may_be_mid_reply(self) -> bool:
        """Older clients leave the stop reason out of most lines."""
        return self.stop is Stop.REPLY and self.reply.stop_reason is None

    def _has_ended(self, finishing_tools: list[str]) -> bool:
        last = _last(self.reply.blocks)
        if self.stop is Stop.REPLY:
            says_something = len(last.text) > 0 or not self.reply.content  # and is not just thinking
            is_answer = self.reply.stop_reason in FINAL_STOPS or (self.reply.stop_reason is None and says_something)
            return last.name in finishing_tools if last.name else is_answer
        if self.stop is Stop.TOOL_RESULT:
            result = _last(self.result.blocks)
            shut_down = last.name == "SendMessage" and SHUTDOWN_NOTE in bytes(result.content)[:200]
            return bool(self.result.toolEndsTurn or shut_down or (last.name in finishing_tools and not result.is_error))
        return self.stop is Stop.END


def _last(blocks: list[Block]) -> Block:
    return blocks[-1] if blocks else Block()


def compaction_id(agent_id: str, number: int) -> str:
    return f"{agent_id}/compaction-{number}"
