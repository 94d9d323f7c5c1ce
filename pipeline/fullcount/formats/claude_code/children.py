"""What a parent's log, and a child's meta file, say about children."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from fullcount.formats.claude_code import teammates
from fullcount.formats.claude_code.records import Block, ToolResult, child_id, value
from fullcount.formats.claude_code.workflows import Workflow
from fullcount.formats.evidence import Agent, Call, Evidence
from fullcount.formats.kit.documents import load
from fullcount.formats.kit.fields import mapping
from fullcount.formats.kit.gaps import stops_before
from fullcount.formats.source import Source

CHILD_ID = re.compile(rb"agentId: (\w+)")
TEAMMATE_ID = re.compile(rb"agent_id: ([\w.-]+@[\w.-]+)")
NEVER_STARTED = re.compile(rb"<tool_use_error>|Agent type .{0,80} not found|[pP]ermission|was rejected|limit reached")
NOTIFICATION = re.compile(rb"<task[-_]id>([\w-]+)</task[-_]id>.*?<status>(\w+)</status>", re.DOTALL)
AGENTS_DONE = re.compile(rb"<agents_done>(\d{1,9})<")
ENDED_BY_ITSELF = ("completed", "failed")
SHORT_CHILD_ID = 8  # the clients that give such ids may keep children beside the session


class Meta(Struct):
    agentType: str | None = None
    toolUseId: str | None = None
    parentAgentId: str | None = None
    finished: Any = None


META = msgspec.json.Decoder(Meta)


class Spawns:
    """The children that one file's agents asked for."""

    def __init__(self) -> None:
        self.unanswered: dict[str, Agent] = {}  # by tool-use id
        self.in_background: dict[str, Agent] = {}  # by the child's own id
        self.by_tool_use: dict[str, Agent] = {}
        self.workflows: dict[str, Workflow] = {}  # by task id
        self.in_panes: list[tuple[str, Agent]] = []  # teammates, with name@team
        self.teammates: dict[str, str] = {}  # by name: when each was last heard to be idle
        self.awaited: set[str] = set()  # tasks whose end will wake the agent that started them

    def asked(self, tool_use: str, session: str, parent: str, line: int, call: Call | None) -> Agent:
        if tool_use not in self.by_tool_use:
            self.by_tool_use[tool_use] = self.unanswered[tool_use] = Agent(
                agent_id=child_id(session, tool_use),
                parent_id=parent,
                role="worker",
                logged=False,
                finished=False,
                spawn_id=child_id(session, tool_use),
                via_call=call.call_id if call else None,
                started=call.timestamp if call else None,
                line=line,
            )
        return self.by_tool_use[tool_use]

    def launched(
        self, tool_use: str | None, result: ToolResult, session: str, parent: str, line: int, call: Call | None
    ) -> None:
        """Take in a result that shows a child by itself, whichever tool started that."""
        if type(result.agentId) is str:
            self.asked(tool_use or result.agentId, session, parent, line, call)
        elif (target := str(mapping(result.routing).get("target")).removeprefix("@")) in self.teammates:
            self.awaited.add(target)
        elif type(result.resumedAgentId) is str:
            self.awaited.add(result.resumedAgentId)
        elif result.status == "remote_launched":
            self.asked(tool_use or f"line-{line}", session, parent, line, call)
        elif result.runId and result.taskId:
            self.workflows.setdefault(str(result.taskId), Workflow(session, parent, line, call, result.runId))
            self.awaited.add(str(result.taskId))

    def answered(self, block: Block, result: object, session: str) -> str | None:
        """Take in a tool result, and return the own id of the child that it names."""
        agent = self.unanswered.pop(block.tool_use_id or "", None)
        if agent is None:
            return None
        text = bytes(block.content)
        details = result if isinstance(result, ToolResult) else ToolResult()
        in_text = CHILD_ID.findall(text) or (TEAMMATE_ID.findall(text) if details.status == "teammate_spawned" else [])
        child = details.agentId if isinstance(details.agentId, str) else in_text[-1].decode() if in_text else None
        agent.finished = b"interrupted by user" not in text[:200]
        if child:
            agent.agent_id = child_id(session, child)
        if details.status == "teammate_spawned" and (name := value(details.name)):
            self.teammates[str(name)] = ""
            self.awaited.add(str(name))
        if details.status == "remote_launched" or (details.status == "teammate_spawned" and child and "@" in child):
            # It is no part of this session, whose total must not be taken to hold it.
            agent.parent_id, agent.instance, agent.finished = None, session, None
            if child and details.status == "teammate_spawned":
                agent.spawn_id = teammates.spawn_id(child)
                self.in_panes.append((child, agent))
        elif details.status == "teammate_spawned":
            agent.finished = None
        elif child and (details.status == "async_launched" or b"Async agent launched" in text[:200]):
            agent.finished = False
            self.in_background[child] = agent
            self.awaited.add(child)
        elif not child and block.is_error and NEVER_STARTED.search(text, 0, 400):
            del self.by_tool_use[block.tool_use_id or ""]
        return child

    def notified(self, text: bytes, *, delivered: bool = True) -> None:
        """`delivered` is False while the notification only waits in the queue."""
        for found in NOTIFICATION.finditer(text):
            task, status = found[1].decode(), found[2].decode()
            if status in ("running", "pending"):
                continue
            if delivered:
                self.awaited.discard(task)
            if agent := self.in_background.get(task):
                agent.finished = status in ENDED_BY_ITSELF
            elif (workflow := self.workflows.get(task)) and (done := AGENTS_DONE.search(text, found.end())):
                workflow.agents_done = int(done[1])

    def heard_from_teammates(self, message: str) -> None:
        for name, time in teammates.stops(message):
            self.awaited.discard(name)
            self.teammates[name] = time or self.teammates.get(name, "")

    def report(self, source: Source, evidence: Evidence, inline: int) -> None:
        """Add the children. Those that are `inline` have no id to match, so each stands for an answered spawn."""
        asked = self.by_tool_use.values()
        evidence.agents += [agent for agent in reversed(asked) if agent.finished][inline:]
        copied = {call.call_id for call in evidence.calls if call.origin} if self.in_panes else ()
        evidence.agents += [
            agent for agent in asked if not agent.finished and (agent.parent_id or agent.via_call not in copied)
        ]
        for workflow in self.workflows.values():
            evidence.agents += workflow.agents()
        if self.in_panes:
            self._find_teammates(source, evidence)

    def _find_teammates(self, lead: Source, evidence: Evidence) -> None:
        """Names come round again, so each spawn takes the first session of its name that began after it."""
        sessions = teammates.beside(lead)
        names = {teammate.name for teammate in sessions}
        for name, agent in self.in_panes:
            if name in names:
                agent.spawn_id = None
            found = next((one for one in sessions if one.name == name and one.began >= (agent.started or "")), None)
            if found:
                sessions.remove(found)
                agent.agent_id = found.session
                evidence.follow.append(found.path)
                idle = self.teammates.get(name.partition("@")[0])
                is_last = all(one.name != name for one in sessions)
                log = lead.parent / found.path.rpartition("/")[2]
                if idle and is_last and stops_before(log, idle, teammates.SLACK_S):
                    evidence.gap(found.session, "teammate's log stops before its work did", closable=False)


def apply_meta(agent: Agent, meta_file: Source | None, session: str, evidence: Evidence) -> None:
    if meta_file is None or (meta := load(meta_file, META, evidence)) is None:
        return
    agent.name = meta.agentType
    if meta.parentAgentId:
        agent.parent_id = child_id(session, meta.parentAgentId)
    if meta.toolUseId:
        agent.spawn_id = child_id(session, meta.toolUseId)
        # Some clients name the tool use and never write `finished`; those that do also write `requestShape`.
        if meta.finished is not None or b'"requestShape"' in meta_file.head:
            agent.finished = meta.finished is True


def read_lone_meta(source: Source, evidence: Evidence) -> None:
    """A meta file shows that a child ran even when its transcript is gone. Otherwise the transcript reads it."""
    stem = source.name.removesuffix(".meta.json")
    transcript = source.parent.find(f"{stem}.jsonl")
    if transcript is None or not transcript.head.strip():
        session = source.path.rpartition("/subagents/")[0].rpartition("/")[2]
        agent = Agent(agent_id=child_id(session, stem.removeprefix("agent-")), parent_id=session, logged=False)
        apply_meta(agent, source, session, evidence)
        evidence.agents.append(agent)
