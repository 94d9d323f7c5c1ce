"""One agent's side of a session file: its turns, and the requests that were never answered."""

from fullcount.evidence import Agent, Call, Evidence, Gap
from fullcount.formats.claude_code.children import child_id

UNLOGGED = "Claude Code's titles, /btw questions and utility calls"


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
        self.last_tool: str | None = None  # of the last assistant line
        self.awaiting_reply: int | None = None  # the line that the model has yet to answer
        self.logs_requests = False
        self.requests: list[tuple[str | None, int, str | None]] = []  # unanswered: id, line, time
        self.requests_since_reply = 0
        self.rejected = False
        self.prompted = False
        self.compactions = 0
        self.before_next_call: list[Gap] = []

    def gap(self, reason: str, line: int | None, *, closable: bool = True) -> Gap:
        gap = Gap(agent_id=self.agent_id, reason=reason, line=line, closable=closable, timestamp=self.time)
        self.evidence.gaps.append(gap)
        return gap

    def prompt(self, line: int, time: str | None) -> None:
        """A person or parent speaks, which ends any pause."""
        self.close_span()
        self.span = Agent(agent_id=self.agent_id, parent_id=self.agent.parent_id, started=time)
        self.awaiting_reply, self.prompted = line, True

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
        if self.requests_since_reply:
            answered = request or self.requests[-1][0]
            self.requests = [pending for pending in self.requests if pending[0] != answered]
            self.requests_since_reply = 0
        while self.before_next_call:
            self.before_next_call.pop().via_call = call.call_id

    def request(self, request_id: str | None, line: int, time: str | None) -> None:
        self.logs_requests = True
        self.requests.append((request_id, line, time))
        self.requests_since_reply += 1

    def settle_requests(self, count: int) -> None:
        """The latest requests cost nothing, or are accounted for in another way."""
        for _ in range(min(count, self.requests_since_reply)):
            self.requests.pop()
            self.requests_since_reply -= 1

    def compacted(self, line: int) -> None:
        self.compactions += 1
        gap = self.gap("compaction call with no usage on disk", line)
        gap.role, gap.unless_call = "side", compaction_id(self.agent_id, self.compactions)
        self.before_next_call.append(gap)  # if the next call is copied history, so is this

    def finish(self) -> None:
        self.close_span()
        for request_id, line, time in self.requests:
            unanswered = Call(
                call_id=f"request:{request_id or line}", agent_id=self.agent_id, line=line, timestamp=time, cut=True
            )
            self.evidence.calls.append(unanswered)
        if self.last_tool == "StructuredOutput" or self.requests_since_reply:
            return
        if self.awaiting_reply and (self.is_child or not self.logs_requests):
            self.gap("log ends before the model's reply", self.awaiting_reply)
        elif self.is_child and self.last_tool:
            self.gap("child's log ends in a tool call", self.last_call.line if self.last_call else None)


def compaction_id(agent_id: str, number: int) -> str:
    return f"{agent_id}/compaction-{number}"
