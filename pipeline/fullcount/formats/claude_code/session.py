"""One session or child transcript, read line by line."""

import re

from fullcount.formats.claude_code import client, records
from fullcount.formats.claude_code.agents import Agents
from fullcount.formats.claude_code.calls import CallLog
from fullcount.formats.claude_code.children import SHORT_CHILD_ID, Spawns
from fullcount.formats.claude_code.client import SYNTHETIC
from fullcount.formats.claude_code.cost_states import CostStates
from fullcount.formats.claude_code.damage import Damage
from fullcount.formats.claude_code.records import LINE, Block, Line, Message, Progress, ToolResult, child_id, value
from fullcount.formats.claude_code.sellers import name_profile
from fullcount.formats.claude_code.side_calls import RECORDER, SideCalls
from fullcount.formats.claude_code.thread import Stop, Thread
from fullcount.formats.evidence import Call, Evidence
from fullcount.formats.kit.clearing import has_counts
from fullcount.formats.kit.failures import was_free
from fullcount.formats.kit.fields import mapping, text
from fullcount.formats.source import UNDECODABLE, Source, decode_cause

QUEUED_COMMAND = re.compile(rb'\{"type": ?"queued_command"')
# A notification may never be delivered, and a command may leave the session or call no model.
NO_PROMPT = re.compile(rb'"(?!/compact)[</!]')
STOPPED = re.compile(rb'\{"type": ?"(?:(max_turns_reached)|hook_stopped_continuation|hook_deferred_tool)"').match
OTHER_TYPES = frozenset(("system", "api-request", "api-request-route", "cost-state", "assistant", "queue-operation"))
LOCAL_COMMAND = ("<command-name", "<local-command-", "<bash-", "Caveat:")
NUDGES = ("Your response above", "Stop hook feedback")
NO_CHILD = ToolResult()
REPLY, TOOL_RESULT = Stop.REPLY, Stop.TOOL_RESULT  # an enum's members are slow to look up


class SessionReader:
    def __init__(self, source: Source, evidence: Evidence) -> None:
        self.source = source
        self.evidence = evidence
        self.writer = client.writer(source)
        self.calls = CallLog(evidence, (*self.writer.spawning_tools, *self.writer.calling_tools))
        self.spawns = Spawns()
        self.side_calls = SideCalls(evidence)
        self.agents = Agents(source, evidence)
        self.damage = Damage(self.agents, evidence)
        self.calling_tool_uses: set[str | None] = set()
        self.totals = CostStates(source, self.calls, evidence)
        self.declined: dict[object, tuple[Thread, int]] = {}  # by request id

    def read(self) -> None:
        """Tool results and replies are most of a log, and are dealt with here, in the fewest steps."""
        self.evidence.writer = self.writer.name
        agents, spawns, uuids = self.agents, self.spawns, self.damage.ids
        previous, number = None, 0
        try:
            for number, line in self.source.records(LINE, self.damage.broken):
                if line.uuid is not None:
                    if line.parentUuid != previous and line.parentUuid not in uuids:
                        self.damage.lacks_parent(number, line, is_first=not previous)
                    previous = line.uuid
                    uuids.add(previous)
                message, kind = line.message, line.type
                if type(message) is not Message or line.agentId == RECORDER:
                    if kind == "progress":
                        if type(line.data) is Progress and type(line.data.message) is Line:
                            self.progress(number, line, line.data, line.data.message)
                    elif (
                        kind in OTHER_TYPES
                        or line.agentId == RECORDER
                        or spawns.awaited
                        or (kind == "attachment" and STOPPED(line.attachment))
                    ):
                        self.other(number, line)
                    continue
                thread = agents.current
                if (
                    thread is None
                    or line.sessionId != thread.session
                    or line.agentId != thread.own_id
                    or line.isSidechain is not thread.is_child
                ):
                    thread = agents.thread(number, line)
                if kind != "user":
                    if kind == "assistant" or len(message.usage):
                        self.assistant(number, line, message, thread)
                    continue
                content, result = message.content, line.toolUseResult
                if type(content) is list and content and content[0].tool_use_id is not None:
                    thread.result = line
                    thread.stop = TOOL_RESULT
                    self.calls.add_results(content)
                else:
                    self.said(number, line, message, thread)
                    content = []
                thread.time = line.timestamp
                if spawns.unanswered or spawns.awaited or (type(result) is ToolResult and result != NO_CHILD):
                    self.note_children(number, content, result, thread)
            if not (agents.threads or self.evidence.calls) and any(map(has_counts, self.source.chunks())):
                self.damage.broken(1, b"", "its counts lie inside records of another kind")
        finally:
            self.damage.report(number, self.totals)
            self.finish()

    def other(self, number: int, line: Line) -> None:
        """A line that holds no message of the conversation."""
        try:
            if line.agentId == RECORDER:
                if len(line.attachment):
                    self.side_calls.add(line.attachment, line.sessionId or "", number, line.timestamp, line.uuid)
            elif line.type == "system":
                self.system(number, line)
            elif line.type == "api-request":
                self.request(number, line)
            elif line.type == "api-request-route":
                self.calls.set_route(text(line.provider))
            elif line.type == "cost-state":
                self.cost_state(number, line)
            elif line.type == "assistant":
                self.damage.broken(number, b"", "an assistant line has no message")
            elif stopped := STOPPED(line.attachment):
                self.agents.thread(number, line).end("limit" if stopped[1] else "finished")
            else:
                self.queue(line)
        except UNDECODABLE as error:
            self.damage.broken(number, b"", decode_cause(error))

    def queue(self, line: Line) -> None:
        """Prompts and notifications wait in one queue."""
        if line.operation and (thread := self.agents.current) and line.sessionId == thread.session:
            thread.queue(line.operation, is_prompt=not NO_PROMPT.match(line.content))
        if self.spawns.awaited and (len(line.content) or QUEUED_COMMAND.match(line.attachment)):
            if self.spawns.teammates and len(line.attachment):
                self.spawns.heard_from_teammates(str(mapping(value(line.attachment)).get("prompt")))
            self.spawns.notified(bytes(line.attachment) + bytes(line.content), delivered=not len(line.content))

    def assistant(self, number: int, line: Line, message: Message, thread: Thread) -> None:
        if message.model == SYNTHETIC:
            self.gave_up(number, line, message, thread)
            return
        thread.reply = message
        thread.stop = REPLY
        if self.totals.latest:
            self.totals.resumed(line.timestamp)
        call = self.calls.add(number, message, thread.agent_id, line.timestamp, line.requestId, line.uuid)
        if call is not thread.last_call:
            thread.stop_line = number
            thread.new_call(call, line.requestRef)
            if line.requestSessionId is not None and line.requestSessionId != thread.session:
                call.copy, call.origin, thread.last_copied_call = True, line.requestSessionId, call
            elif not line.requestId:
                call.copy = True  # client 1.0 drops the request id when it copies history
        if call.provider is not None:
            name_profile(call, text(value(line.requestedModel)))
        thread.time = line.timestamp
        while self.calls.notable:
            self.tool_use(number, self.calls.notable.pop(0), thread, call)

    def gave_up(self, number: int, line: Line, message: Message, thread: Thread) -> None:
        """The client ends a turn with a message of its own."""
        said = message.opening(), value(line.error), line.apiErrorStatus
        thread.end(client.ending(*said))
        if failure := client.failure(*said):
            free, status = failure
            # A malformed request is refused on every retry, and those refusals are not logged.
            thread.failed(number, free, len(thread.pending) if free and (status or 500) < 500 else 1)

    def tool_use(self, number: int, block: Block, thread: Thread, call: Call) -> None:
        if block.name in self.writer.spawning_tools:
            self.spawns.asked(block.id or f"line-{number}", thread.session, thread.agent_id, number, call)
        elif block.id not in self.calling_tool_uses:
            self.calling_tool_uses.add(block.id)
            gap = thread.gap(f"{block.name} makes a model call that is not logged", number)
            gap.role, gap.via_call = "side", call.call_id

    def note_children(self, number: int, content: list[Block], result: object, thread: Thread) -> None:
        spawns = self.spawns
        if content and b"<retrieval_status>" in bytes(memoryview(content[0].content)[:40]):
            spawns.notified(bytes(content[0].content))  # it asked how a task ended, and will not be told again
        if isinstance(result, ToolResult):
            content = content or [Block(tool_use_id=text(result.agentId))]
            spawns.launched(content[0].tool_use_id, result, thread.session, thread.agent_id, number, thread.last_call)
        if spawns.unanswered:
            for block in content:
                child = spawns.answered(block, result, thread.session)
                if child and len(child) <= SHORT_CHILD_ID and (log := self.source.find(f"../agent-{child}.jsonl")):
                    self.evidence.follow.append(log.path)

    def said(self, number: int, line: Line, message: Message, thread: Thread) -> None:
        """A user line that is no tool result: a prompt, or a note from the client."""
        opening, last_call = message.opening(), thread.last_call
        if opening.startswith("<task-notification>"):
            self.spawns.notified(message.whole_text().encode(errors="replace"))
            thread.stop, thread.stop_line = Stop.NUDGE, number
        elif line.isMeta or line.isCompactSummary:
            if records.CUT_OFF_NOTE in opening and last_call is not None:
                last_call.mark_cut()
            elif line.isCompactSummary and not thread.compactions:
                thread.compacted(number)  # its boundary line is lost
            if opening.startswith(NUDGES):
                thread.stop, thread.stop_line = Stop.NUDGE, number
        elif opening.startswith(records.INTERRUPTION_NOTE):
            awaited_reply = thread.stop in (Stop.PROMPT, Stop.TOOL_RESULT)
            if not awaited_reply and last_call is not None and last_call.output_tokens is None:
                last_call.mark_cut()
            elif awaited_reply and "tool use" not in opening[:60] and not thread.requests:
                gap = thread.gap("request interrupted by the user", number, "reply", closable=False)
                thread.before_next_call.append(gap)
            thread.end(None)
        else:
            if opening == "Warmup":
                thread.agent.role = "side"
            if self.spawns.teammates:
                self.spawns.heard_from_teammates(message.whole_text())
            self.calls.begin_turn()
            thread.prompt(number, line.timestamp)
            if opening.startswith(LOCAL_COMMAND):
                thread.answered_locally()

    def request(self, number: int, line: Line) -> None:
        self.totals.resumed(line.timestamp)
        self.agents.thread(number, line).request(str(line.id or number), number, line.timestamp)

    def system(self, number: int, line: Line) -> None:
        if self.agents.current is not None:
            self.agents.current.queued_after = None  # as when a hook turns the prompt down
        if line.subtype == "compact_boundary":
            thread = self.agents.thread(number, line)
            thread.time = line.timestamp or thread.time
            thread.compacted(number)
        elif line.subtype == "api_error":
            self.agents.thread(number, line).failed(number, was_free(status=mapping(value(line.error)).get("status")))
        elif line.subtype == "model_fallback":  # after a refusal to serve, the last of which is not logged
            self.agents.thread(number, line).settle_requests(1)
        elif line.subtype == "model_refusal_fallback" and line.retractedMessageUuids:
            if not self.calls.has_request(line.requestId):
                self.declined[line.requestId] = (thread := self.agents.thread(number, line)), number
                thread.settle_requests(1)
        elif line.subtype == "local_command":
            self.agents.thread(number, line).answered_locally()

    def progress(self, number: int, line: Line, progress: Progress, inner: Line) -> None:
        """Client 2.1 relays some of a child's calls through its parent; the child's own file wins."""
        if inner.type == "assistant" and isinstance(inner.message, Message):
            if inner.message.model == SYNTHETIC:
                return
            thread = self.agents.thread(number, line)
            child = str(progress.agentId or "relayed")
            agent_id = child_id(thread.session, child)
            call = self.calls.add(number, inner.message, agent_id, inner.timestamp, inner.requestId, inner.uuid)
            call.copy = True
            self.calls.notable.clear()  # they are for the child's own log to tell
            if agent_id not in self.agents.threads:
                relayed = self.agents.threads[agent_id] = Thread(thread.session, child, number, self.evidence)
                relayed.agent.logged, relayed.stop = False, Stop.UNKNOWN
                relayed.agent.via_call = self.evidence.calls[-1].call_id
        else:
            self.calls.add_results(inner.blocks)

    def cost_state(self, number: int, line: Line) -> None:
        thread = self.agents.thread(number, line)
        if self.totals.add(number, line, thread):
            thread.exit(self.writer.finishing_tools)
        else:
            self.damage.unreadable[number] = thread

    def finish(self) -> None:
        evidence, spawns, threads = self.evidence, self.spawns, self.agents.threads
        self.side_calls.finish()
        self.calls.finish()
        for request, (thread, number) in self.declined.items():
            if not self.calls.has_request(request):  # the client takes its lines out of the log, but not its total
                thread.gap(client.DECLINED, number, "reply")
        for thread in threads.values():
            thread.finish(self.writer.finishing_tools)
        sessions = [thread for thread in threads.values() if not thread.is_child]
        for thread in sessions:
            has_more_to_do = spawns.awaited or self.totals.is_bare_fork(thread)
            if thread is not sessions[-1] and self.source.find(f"../{thread.session}.jsonl"):
                thread.end_is_unknown()  # copied history does not show where its origin stops
            elif thread.agent.finished and thread.stop is not Stop.END and has_more_to_do:
                thread.end_is_unknown()
        for workflow in spawns.workflows.values():
            workflow.read(self.source / f"../{self.agents.stem}", evidence)
        self.totals.finish(threads)
        self.agents.report(self.totals.opened)
        spawns.report(self.source, evidence, inline=len(set(self.agents.inline_children.values())))
