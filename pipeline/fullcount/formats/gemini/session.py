"""A session file: one agent's messages, each written again whenever it changes."""

import re
from contextlib import suppress

from fullcount.common import limits
from fullcount.formats.evidence import Agent, Call, Evidence, Gap, Lost, Role
from fullcount.formats.gemini.order import Order
from fullcount.formats.gemini.records import Record, records
from fullcount.formats.gemini.usage import UNLOGGED, WRITER, add_usage
from fullcount.formats.kit import writers
from fullcount.formats.kit.documents import ABSENT
from fullcount.formats.kit.fields import mapping, seconds, whole
from fullcount.formats.kit.gaps import TIMESTAMP, gap_from, lost_child
from fullcount.formats.kit.tools import add_tool
from fullcount.formats.source import UNREADABLE, Source
from fullcount.study import Writer

UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
COMPACTION_CALLS = 2  # the summary, and a check of it
NOT_A_PROMPT = re.compile(rb'(\[\{"text":)?"(/|\?|<session_context>)')
ONE_BATCH_S = 0.02  # the tools of one response are stamped together, when the last has ended
TOOL_START_S = 5  # a tool that needs no approval starts at once after its response


def read_sessions(source: Source, evidence: Evidence) -> None:
    """A file holds one session, unless someone joined several."""
    session: Session | None = None
    try:
        for line, record in records(source, evidence):
            if session is None or (record.start_time and record.session_id not in (None, session.agent.agent_id)):
                if session:
                    session.close()
                session = _open_session(record, source, evidence)
                if not record.session_id:
                    session.gap("session has no header", 1, closable=False)
            session.add(record, line)
    finally:  # a cut archive still gives the calls before the cut
        (session or _open_session(Record(), source, evidence)).close()


def _open_session(header: Record, source: Source, evidence: Evidence) -> "Session":
    agent = Agent(agent_id=header.session_id or f"gemini:{source.label}")
    evidence.agents.append(agent)
    chats = source.parent
    is_nested = chats.parent.name == "chats" or (header.kind == "subagent" and bool(UUID.fullmatch(chats.name)))
    if is_nested and header.kind != "main":  # the folder's name is a child's only link to its parent
        agent.parent_id, chats = chats.name, chats.parent
    elif header.kind == "subagent":
        agent.role = "worker"
    agent.unlogged = None if agent.parent_id else UNLOGGED
    folder = chats / agent.agent_id if re.fullmatch(r"[\w-]{1,200}", agent.agent_id) else None
    children = [file for file in folder.children() if file.name.endswith((".jsonl", ".json"))] if folder else []
    evidence.follow.extend(file.path for file in children)
    child_files = {file.name.rpartition(".")[0]: file for file in children}
    return Session(agent, header.start_time, child_files, writers.of(source, WRITER), evidence)


class Session:
    def __init__(
        self, agent: Agent, start_time: str | None, child_files: dict[str, Source], writer: Writer, evidence: Evidence
    ) -> None:
        self.agent = agent
        self.child_files = child_files  # those that no tool has named yet
        self.writer = writer
        evidence.writer = writer.name
        self.start = seconds(start_time)
        self.evidence = evidence
        self.seen: set[str] = set()
        self.responses: dict[str, tuple[Call, Record]] = {}  # by message id, with the latest record
        self.in_context: dict[str, bool] = {}  # message ids that no edit has removed, and whether each has usage
        self.latest: str | None = None  # the latest response
        self.last_type: str | None = None
        self.asked = True  # a message awaits its answer
        self.prompted = False  # and it is the user's, not a tool's
        self.is_blank = False  # the latest response has no text, so tools were to follow
        self.resumed_at: int | None = None  # a line where a new chat began while a call was due
        self.compacted = False  # since the latest response
        self.span = agent
        self.order = Order()

    def add(self, record: Record, line: int | None) -> None:
        self.order.add(record, line)
        edit = record.set or record
        if edit.messages is not None:
            for message in edit.messages:
                self.add_message(message, line)
            if record.set:
                self.remove(self.in_context.keys() - {message.id for message in edit.messages}, line)
        if record.set and record.set.session_id:
            self.resumed_at = line if self.is_due() and self.seen and self.last_type else None
        elif record.patch:
            self.remove(set(record.patch.remove_ids), line)
        elif record.rewind_to in self.in_context:
            while self.in_context.popitem()[0] != record.rewind_to:
                pass
        elif record.type or record.is_response:
            self.add_message(record, line)

    def add_message(self, message: Record, line: int | None) -> None:
        message_id = message.id or f"{self.agent.agent_id}/{len(self.seen)}"
        is_new = message_id not in self.seen
        self.seen.add(message_id)
        is_response = message.is_response
        if is_new:
            self.in_context[message_id] = False
            if message.type == "user":
                self.add_prompt(message, line)
            elif message.type == "gemini":
                self.last_type = "gemini"
        if is_response:
            if message.type != "gemini" or not message.id:
                self.gap("usage on a damaged message", line, closable=False)
            self.add_response(message_id, message, line)
        if is_new and message.timestamp and not self.is_copy(message) and (is_response or self.asked):
            self.span.was_active(message.timestamp)

    def add_prompt(self, message: Record, line: int | None) -> None:
        opening = message.opening
        if NOT_A_PROMPT.match(opening):
            return
        if b"<state_snapshot>" in opening:
            if not self.is_copy(message):
                self.add_compaction(line)
        elif b'"functionResponse"' in opening:
            if self.last_type != "gemini":
                self.gap("tool result without its call", line, "reply")
        elif self.span.started and not (self.compacted or (self.is_due() and self.resumed_at is None)):
            self.span = Agent(agent_id=self.agent.agent_id, parent_id=self.agent.parent_id, role=self.agent.role)
            self.evidence.agents.append(self.span)
        self.asked, self.prompted, self.last_type = True, b'"functionResponse"' not in opening, "user"

    def add_response(self, message_id: str, message: Record, line: int | None) -> None:
        if message_id in self.responses:
            call, earlier = self.responses[message_id]
            call.records += 1
            if not message.tokens:
                message.tokens = earlier.tokens
            elif earlier.tokens and message.tokens != earlier.tokens and not _grew(earlier, message):
                self.evidence.problem("disagreement", "a message was written again with other usage", line)
                self.gap("records of one call disagree", line, closable=False)
                message.tokens = earlier.tokens
            elif message.tokens != earlier.tokens:
                call.line = line
            tools = message.tool_calls or earlier.tool_calls
        else:
            if self.resumed_at:
                self.gap("request was not answered", self.resumed_at, "reply", closable=False)
            call_id = message_id if UUID.fullmatch(message_id) else f"{message_id}@{message.timestamp}"
            call = Call(call_id=call_id, agent_id=self.agent.agent_id, timestamp=message.timestamp, line=line)
            call.copy, tools = self.is_copy(message), message.tool_calls
            self.latest, self.asked, self.compacted, self.resumed_at = message_id, False, False, None
            self.prompted, self.is_blank = False, message.opening == b'""'
        call.model = message.model or call.model
        call.naive_tokens = (call.naive_tokens or 0) + _total(message)
        if tools is message.tool_calls:
            _measure(call, message)
        message.content, message.tool_calls = ABSENT, tools
        self.responses[message_id] = call, message
        if message_id in self.in_context:
            self.in_context[message_id] = bool(message.tokens) and not call.copy

    def remove(self, message_ids: set[str], line: int | None) -> None:
        """Removed messages were paid for all the same. Only a compaction removes ones with usage."""
        had_usage = [self.in_context.pop(message_id, False) for message_id in message_ids]
        if any(had_usage):
            self.add_compaction(line)

    def add_compaction(self, line: int | None) -> None:
        if not self.compacted:
            for _ in range(COMPACTION_CALLS):
                self.gap("compaction has no usage", line, "compaction", role="side")
        self.compacted, self.resumed_at = True, None

    def is_copy(self, message: Record) -> bool:
        """An imported session keeps its messages' ids and times."""
        time = seconds(message.timestamp)
        return bool(time and self.start and time < self.start)

    def is_due(self) -> bool:
        """Whether the next thing to happen was a model call."""
        tools = self.responses[self.latest][1].tool_calls or [] if self.latest else []
        if any(tool.name in self.writer.finishing_tools and tool.status == "success" for tool in tools):
            return False
        return self.asked or (any(tool.status != "cancelled" for tool in tools) if tools else self.is_blank)

    def gap(
        self, reason: str, line: int | None, lost: Lost | None = None, role: Role | None = None, closable: bool = True
    ) -> None:
        agent_id, time = self.agent.agent_id, self.span.ended
        self.evidence.gap(agent_id, reason, line, role=role, lost=lost, closable=closable, timestamp=time)

    def close(self) -> None:
        if not (self.is_due() or self.order.stops_short()):
            self.agent.finished = True
            self.agent.ending = "finished" if self.latest and not self.responses[self.latest][1].tool_calls else None
        elif self.prompted or self.agent.parent_id or self.agent.role:
            self.agent.finished = False
        # Else only stdout can say whether the process was killed, or stopped itself, as at its limit of turns.
        if breach := self.order.broken_at():
            self.gap("lines are unreadable or missing", breach, closable=False)
        if self.has_cut_id():
            self.gap("usage on a damaged message", None, closable=False)
        unnamed: list[Gap] = []
        for call, message in self.responses.values():
            if isinstance(message.tokens, dict):
                add_usage(call, message.tokens, self.writer, self.evidence)
            elif message.tokens:
                self.evidence.problem("invalid_count", "tokens is not an object of counts", call.line)
            call.cut = not _total(message) or message.tokens.get("input") == 0
            self.evidence.calls.append(call)
            unnamed += self.add_tools(call, message)
        # A child's id is written when it ends. One that never did may still have left its file.
        self.evidence.gaps += unnamed[len(self.child_files) :]
        if self.agent.ending and any(map(self.began_after_end, self.child_files.values())):
            self.agent.finished, self.agent.ending = False, None

    def has_cut_id(self) -> bool:
        """Whether a response is there under its UUID and again under something else, so that it counts twice."""
        totals = {key: _total(message) for key, (_, message) in self.responses.items()}
        damaged = {total for key, total in totals.items() if total and not UUID.fullmatch(key)}
        return any(total in damaged and UUID.fullmatch(key) for key, total in totals.items())

    def began_after_end(self, child: Source) -> bool:
        """Then the last reply was no answer: its text is written before its tool calls, which are lost."""
        with suppress(*UNREADABLE):
            if (first := TIMESTAMP.search(child.head)) and (end := seconds(self.span.ended)):
                return end < (seconds(first[1].decode()) or 0) < end + TOOL_START_S
        return False

    def add_tools(self, call: Call, message: Record) -> list[Gap]:
        """Returns a gap for each child that has no id, and takes those with one out of `child_files`."""
        tools = message.tool_calls or []
        for tool in tools:
            if tool.agent_id and call.copy:  # the child stays with the original
                self.evidence.gaps.append(lost_child(call))
            elif tool.agent_id:
                self.child_files.pop(tool.agent_id, None)
                child = Agent(agent_id=tool.agent_id, parent_id=call.agent_id, logged=False, line=call.line)
                child.via_call = call.call_id
                self.evidence.agents.append(child)
            elif tool.name in self.writer.calling_tools and tool.status == "success":
                self.evidence.gaps.append(gap_from(call, "web tool's model call has no usage", "side"))
        # Old versions add the tools of a response without text to the message before it, and lose its usage.
        times = [time for tool in tools if (time := seconds(tool.timestamp))] if len(tools) > 1 else []
        if not self.order.has_scheduled and times and max(times) - min(times) > ONE_BATCH_S:
            self.evidence.gaps.append(gap_from(call, "responses were merged into one message", None))
        return [lost_child(call) for tool in tools if tool.name in self.writer.spawning_tools and not tool.agent_id]


def _measure(call: Call, message: Record) -> None:
    """Keep the sizes of the message's text, and let go of the text, which would keep the file's bytes alive."""
    tools = message.tool_calls or []
    call.tools, call.reply_bytes = None, len(message.content) + sum(len(tool.args) for tool in tools)
    for tool in tools:
        if tool.name:
            add_tool(call, tool.name, len(tool.result) or None)
        tool.args = tool.result = ABSENT


def _grew(earlier: Record, later: Record) -> bool:
    """Whether both could be one streamed response: the same prompt, and no less in all."""
    return _total(later) >= _total(earlier) > 0 and later.tokens.get("input") == earlier.tokens.get("input")


def _total(message: Record) -> int:
    return whole(mapping(message.tokens).get("total"), limits.COUNT + 1) or 0
