"""`--output-format stream-json` and `json`. Their calls have placeholder output, so `result` events carry the sum."""

from collections import defaultdict
from contextlib import suppress

import msgspec

from fullcount.formats.claude_code import client, records
from fullcount.formats.claude_code.calls import CallLog
from fullcount.formats.claude_code.children import ENDED_BY_ITSELF, Spawns
from fullcount.formats.claude_code.damage import FAILURE_SIGN, UNREADABLE_LINE, USAGE_SIGN, may_hold_usage
from fullcount.formats.claude_code.events import ApiEvent, Event, events
from fullcount.formats.claude_code.records import Message, ToolResult, child_id
from fullcount.formats.claude_code.results import Results
from fullcount.formats.claude_code.totals import name_sellers
from fullcount.formats.claude_code.usage import DECLINED_ID, read_usage
from fullcount.formats.claude_code.workflows import Entry
from fullcount.formats.evidence import Agent, Call, Ending, Evidence, Gap, Lost, Total
from fullcount.formats.kit.counts import zero_total
from fullcount.formats.kit.failures import was_free
from fullcount.formats.kit.fields import mapping, seconds, text
from fullcount.formats.kit.foreign import own_events
from fullcount.formats.source import UNDECODABLE, Source

TYPES = ("assistant", "user", "result", "system", "stream_event", "tool_progress")


class StdoutReader:
    def __init__(self, source: Source, evidence: Evidence) -> None:
        self.source = source
        self.evidence = evidence
        self.writer = client.writer(source)
        self.calls = CallLog(evidence)
        self.spawns = Spawns()
        self.results = Results(evidence)
        self.session = ""
        self.drivers: dict[str, Agent] = {}
        self.last_calls: dict[str, Call] = {}
        self.ended: dict[str, bool] = {}  # by tool-use id
        self.seen_results: set[object] = set()
        self.after_result: list[Gap] = []
        self.mid_turn: set[str] = set()  # sessions whose driver has called a tool and not yet answered
        self.failure_noted = False  # since the last result
        self.last_output: str | None = None  # the response that the last block of content was part of
        self.idle: dict[str, Total] = {}  # by session: a result for a local command or a refused request
        self.outrun: set[str] = set()  # sessions with a call that their totals leave out
        self.busy_since: dict[str, str] = {}  # by session: when the work began that has gone on without a pause
        self.child_was_last = False
        self.handed_over: set[str | None] = set()  # responses that a second model finished

    def read(self) -> None:
        self.evidence.writer = self.writer.name
        try:
            for number, event in own_events(events(self.source, self.broken), _is_own, self.source, self.evidence):
                if event.session_id or not self.session:
                    self.session = event.session_id or self.session or self.source.label
                if self.session not in self.drivers:
                    self.drivers[self.session] = Agent(agent_id=self.session, line=number, unlogged=client.UNLOGGED)
                self.handle(number, event)
            if not self.drivers:  # its events may lie inside another program's records
                self.drivers[self.source.label] = Agent(agent_id=self.source.label)
        finally:
            self.finish()

    def handle(self, number: int, event: Event) -> None:
        self.drivers[self.session].was_active(event.timestamp)
        if event.timestamp:
            self.busy_since.setdefault(self.session, event.timestamp)
            self.child_was_last = bool(event.parent_tool_use_id)
        agent_id = self.session
        if event.parent_tool_use_id and event.type != "tool_progress":
            agent_id = child_id(self.session, event.parent_tool_use_id)
        message = event.message if isinstance(event.message, Message) else None
        if event.type == "user" and message:
            self.user(number, event, message, agent_id)
        elif message:
            self.assistant(number, event, message, agent_id)
        elif event.event is not None:
            self.api_event(number, event, event.event, agent_id)
        elif event.type == "result":
            self.result(number, event)
        elif event.type == "system":
            self.system(number, event)

    def assistant(self, number: int, event: Event, message: Message, agent_id: str) -> None:
        if message.model == client.SYNTHETIC:
            self.mid_turn.discard(agent_id)
            self.failed(number, client.failure(message.opening(), event.error, event.api_error_status))
            return
        if not (event.type in ("assistant", "stream_event") or len(message.usage)) or message.id in self.handed_over:
            return
        call = self.calls.add(number, message, agent_id, event.timestamp, event.request_id, event.uuid)
        call.copy = True  # the session file, if there is one, knows more
        self.last_calls[agent_id] = call
        self.goes_on()
        self.mid_turn.discard(agent_id)
        if event.parent_tool_use_id and event.parent_tool_use_id not in self.spawns.by_tool_use:
            self.spawns.asked(event.parent_tool_use_id, self.session, self.session, number, None).finished = None
        for block in message.blocks:
            if block.name:
                self.mid_turn.add(agent_id)
            if block.name in self.writer.spawning_tools and block.id:
                self.spawns.asked(block.id, self.session, agent_id, number, call)
            elif block.to and message.id and message.id == self.last_output:
                self.fell_back(number, call, message.id, text(mapping(block.to).get("model")))
            self.last_output = message.id

    def fell_back(self, number: int, call: Call, message_id: str, model: str | None) -> None:
        """A model declined in mid-response. The counts so far are that attempt's, and the result has only the next."""
        self.handed_over.add(message_id)
        self.outrun.add(self.session)
        call.call_id += f"{DECLINED_ID}0"
        served = Call(call_id=message_id, agent_id=call.agent_id, model=model, copy=True, line=number)
        self.evidence.calls.append(served)
        self.last_calls[call.agent_id] = served

    def failed(self, number: int, failure: tuple[bool, int | None] | None) -> None:
        self.failure_noted |= failure is not None
        if failure and not failure[0]:
            self.gap(client.FAILED, number, "reply", closable=False)

    def api_event(self, number: int, event: Event, inner: ApiEvent, agent_id: str) -> None:
        """With `--include-partial-messages`, the API's own events give the final output."""
        if inner.message is not None:
            self.assistant(number, event, inner.message, agent_id)
        elif inner.type == "message_delta" and (call := self.last_calls.get(agent_id)) and len(inner.usage):
            final = read_usage(inner.usage, number, self.evidence)
            if final.output_tokens is not None and call.output_tokens is None:
                call.output_tokens, call.output_floor = final.output_tokens, 0

    def user(self, number: int, event: Event, message: Message, agent_id: str) -> None:
        if records.CUT_OFF_NOTE in message.opening()[:60] and agent_id in self.last_calls:
            self.last_calls[agent_id].mark_cut()
        result = event.tool_use_result
        self.calls.add_results(message.blocks)
        for block in message.blocks:
            if isinstance(result, ToolResult) and block.tool_use_id:
                self.spawns.launched(
                    block.tool_use_id, result, self.session, agent_id, number, self.last_calls.get(agent_id)
                )
            self.spawns.answered(block, result, self.session)

    def system(self, number: int, event: Event) -> None:
        if event.subtype == "init":
            self.begin_turn(number, event)
        elif event.subtype == "task_started" and event.task_type == "local_agent" and event.tool_use_id:
            child = self.spawns.asked(event.tool_use_id, self.session, self.session, number, None)
            child.agent_id = child_id(self.session, event.task_id or event.tool_use_id)
        elif event.subtype == "task_progress" and (workflow := self.spawns.workflows.get(event.task_id or "")):
            with suppress(*UNDECODABLE):
                for entry in msgspec.json.decode(event.workflow_progress, type=list[Entry]):
                    workflow.add(entry)
        elif event.subtype == "task_notification":
            self.spawns.awaited.discard(event.task_id or "")
            if event.tool_use_id:
                self.ended[event.tool_use_id] = event.status in ENDED_BY_ITSELF
        elif event.subtype == "api_retry" and not was_free(status=event.error_status):
            self.gap(client.FAILED, number, "reply", closable=False)
        elif event.subtype == "compact_boundary":
            self.gap("compaction call with no usage on disk", number, "compaction").role = "side"

    def begin_turn(self, number: int, event: Event) -> None:
        if version := text(event.claude_code_version):
            self.results.running_totals = client.writer(self.source, version).running_totals
        if not self.child_was_last:
            self.busy_since.pop(self.session, None)
        self.child_was_last = False
        if self.session in self.mid_turn:
            self.mid_turn.discard(self.session)
            self.gap("a run stops in mid-turn, with no result", number, "end", closable=False)
        self.goes_on()

    def goes_on(self) -> None:
        """Until a result follows."""
        driver = self.drivers[self.session]
        driver.finished, driver.ending = False, None

    def result(self, number: int, event: Event) -> None:
        session, driver = self.session, self.drivers[self.session]
        driver.finished = None  # its total is its end, if that covers all that any log shows of the session
        driver.ending = _ending(event)
        self.mid_turn.discard(session)
        identity = event.uuid or (session, bytes(event.usage), event.duration_ms)
        if identity in self.seen_results:
            return
        self.seen_results.add(identity)
        while self.after_result:
            self.after_result.pop().closable = True
        if (event.terminal_reason or "").startswith("aborted") or event.subtype == "error_during_execution":
            self.gap("run was aborted", number, "end", closable=False)
        if event.subagent_stats and any(event.subagent_stats.killed.values()) and not self.spawns.by_tool_use:
            self.gap("a child was stopped before it finished", number, closable=False).role = "worker"
        if event.is_error and not self.failure_noted:
            self.failed(number, client.failure(text(event.result) or "", None, event.api_error_status))
        self.failure_noted = False
        if self.results.add(number, event, session, str(identity), self.last_calls.get(session), driver.ended):
            began, ended = seconds(self.busy_since.get(session)), seconds(driver.ended)
            if event.result_index and began and ended:  # turns' durations leave out the wait for background children
                for total in self.results.latest.get(session, ()):
                    total.duration_s = total.duration_s and max(total.duration_s, round(ended - began, 3))
            return
        if event.num_turns == 0 or (event.is_error and session not in self.last_calls):
            self.idle[session] = msgspec.structs.replace(zero_total(session), line=number, fallback=False)
        else:
            self.gap("the result books no tokens for work that happened", number).role = "unattributed"

    def gap(self, reason: str, line: int, lost: Lost | None = None, *, closable: bool = True) -> Gap:
        return self.evidence.gap(self.session or None, reason, line, lost=lost, closable=closable)

    def broken(self, number: int, line: bytes, cause: str) -> None:
        self.evidence.problem("broken_line", cause, number)
        if FAILURE_SIGN.search(line):
            self.gap(client.FAILED, number, "reply", closable=False)
        # Plain text after a result is the shell's; JSON is a later turn, which that result does not cover.
        if self.seen_results and (line.lstrip().startswith(b"{") or USAGE_SIGN.search(line)):
            self.after_result.append(self.gap(UNREADABLE_LINE, number, "line", closable=False))
        elif may_hold_usage(line):
            gap = self.gap(UNREADABLE_LINE, number, "line")
            gap.role = "worker" if b'"parent_tool_use_id":"' in line else None

    def finish(self) -> None:
        self.calls.finish()
        own_ids = {}
        for tool_use, child in self.spawns.by_tool_use.items():
            own_ids[child.spawn_id] = child.agent_id
            if tool_use in self.ended:
                child.finished = self.ended[tool_use]
            elif child.finished is False and tool_use in self.spawns.unanswered and self.seen_results:
                child.finished = None  # a result comes only after foreground children end
        for call in self.evidence.calls:
            call.agent_id = own_ids.get(call.agent_id, call.agent_id)
        for child in self.spawns.by_tool_use.values():
            child.parent_id = own_ids.get(child.parent_id, child.parent_id)
        evidence = self.evidence
        evidence.agents += (*self.drivers.values(), *self.spawns.by_tool_use.values())
        for task, workflow in self.spawns.workflows.items():
            evidence.agents += workflow.agents()
            if task in self.spawns.awaited:
                evidence.gaps.append(msgspec.structs.replace(workflow.gap("workflow did not finish"), closable=False))
        by_session: defaultdict[str, tuple[list[Total], list[Call]]] = defaultdict(lambda: ([], []))
        for total in evidence.totals:
            by_session[total.agent_id][0].append(total)
        for call in evidence.calls:
            by_session[call.agent_id.partition("/")[0]][1].append(call)
        for totals, calls in by_session.values():
            name_sellers(totals, calls)
        evidence.totals += [zero for session, zero in self.idle.items() if session not in by_session]
        for session in self.outrun:
            evidence.problem("skipped", "a total that leaves out a declined attempt", self.drivers[session].line)
        evidence.totals = [total for total in evidence.totals if total.agent_id not in self.outrun]


def _is_own(event: Event) -> object:
    """A program may use the client's session id, or a type such as `result`, for records of its own."""
    message = event.message if isinstance(event.message, Message) else None
    if event.type in TYPES:
        return event.session_id or event.subtype or event.event or message or len(event.usage) or len(event.modelUsage)
    return message and len(message.usage)


def _ending(result: Event) -> Ending | None:
    subtype, reason = result.subtype or "", result.terminal_reason or ""
    if subtype.startswith("error_max_") or reason in ("max_turns", "prompt_too_long", "blocking_limit"):
        return "limit"
    if reason.startswith("aborted"):  # by a person or a clock: the log does not say
        return None
    if subtype == "success" and not result.is_error:
        return "finished"
    if ending := client.ending(text(result.result) or "", None, result.api_error_status):
        return ending
    return "provider_error" if reason == "api_error" else "crash" if subtype == "error_during_execution" else None
