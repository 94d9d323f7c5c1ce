"""What a parent's log, and a child's meta file, say about children."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from fullcount.evidence import Agent, Call, Evidence
from fullcount.formats.claude_code.records import Block, ToolResult
from fullcount.source import UNDECODABLE, Source, decode_cause

SPAWN_TOOLS = ("Agent", "Task")
CHILD_ID = re.compile(rb"agentId: (\w+)")
NEVER_STARTED = re.compile(rb"<tool_use_error>|Agent type .{0,80} not found|[pP]ermission|was rejected|limit reached")
NOTIFICATION = re.compile(rb"<task-id>(\w+)</task-id>.*?<status>(\w+)</status>", re.DOTALL)
ENDED_BY_ITSELF = ("completed", "failed")


class Meta(Struct):
    agentType: str | None = None
    toolUseId: str | None = None
    parentAgentId: str | None = None
    finished: Any = None


META = msgspec.json.Decoder(Meta)


def child_id(session: str, child: str) -> str:
    return f"{session}/{child}"  # a child's own id is only unique within its session


class Spawns:
    """The children that one file's agents asked for."""

    def __init__(self) -> None:
        self.unanswered: dict[str, Agent] = {}  # by tool-use id
        self.in_background: dict[str, Agent] = {}  # by the child's own id
        self.by_tool_use: dict[str, Agent] = {}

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

    def answered(self, block: Block, result: object, session: str) -> str | None:
        """Take in a tool result, and return the own id of the child that it names."""
        agent = self.unanswered.pop(block.tool_use_id or "", None)
        if agent is None:
            return None
        text = bytes(block.content)
        details = result if isinstance(result, ToolResult) else ToolResult()
        in_text = CHILD_ID.findall(text)
        child = details.agentId if isinstance(details.agentId, str) else in_text[-1].decode() if in_text else None
        agent.finished = b"interrupted by user" not in text[:200]
        if child:
            agent.agent_id = child_id(session, child)
            if details.status == "async_launched" or b"Async agent launched" in text[:200]:
                agent.finished = False
                self.in_background[child] = agent
        elif block.is_error and NEVER_STARTED.search(text, 0, 400):
            del self.by_tool_use[block.tool_use_id or ""]
        return child

    def notified(self, text: bytes) -> None:
        for child, status in NOTIFICATION.findall(text):
            if agent := self.in_background.get(child.decode()):
                agent.finished = status.decode() in ENDED_BY_ITSELF


def apply_meta(agent: Agent, meta_file: Source | None, session: str, evidence: Evidence) -> None:
    if meta_file is None:
        return
    try:
        meta = meta_file.document(META)
    except UNDECODABLE as error:
        evidence.problem("broken_line", decode_cause(error), 1, meta_file.label)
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
