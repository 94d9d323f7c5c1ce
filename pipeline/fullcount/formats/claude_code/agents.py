"""The agents of one transcript: whose each line is, and what the whole file shows of each."""

from itertools import chain
from operator import attrgetter

from fullcount.formats.claude_code import teammates
from fullcount.formats.claude_code.children import SHORT_CHILD_ID, apply_meta
from fullcount.formats.claude_code.records import Line, child_id
from fullcount.formats.claude_code.thread import Thread
from fullcount.formats.evidence import Agent, Evidence
from fullcount.formats.kit.counts import zero_total
from fullcount.formats.source import Source


class Agents:
    def __init__(self, source: Source, evidence: Evidence) -> None:
        self.source = source
        self.evidence = evidence
        self.stem = source.name.removesuffix(".jsonl")
        self.threads: dict[str, Thread] = {}  # by agent id
        self.current: Thread | None = None
        self.inline_children: dict[str | None, str] = {}  # line uuid: child, for clients that give children no id

    def thread(self, number: int, line: Line) -> Thread:
        """The one that the line belongs to, which becomes the current one."""
        current = self.current
        session = line.sessionId or (current.session if current else self.stem)
        child = line.agentId
        if child is None and line.isSidechain:
            if self.stem.startswith("agent-"):
                child = self.stem.removeprefix("agent-")
            else:
                child = self.inline_children.get(line.parentUuid) or line.uuid or "sidechain"
                if line.uuid:
                    self.inline_children[line.uuid] = child
        agent_id = child_id(session, child) if child else session
        if agent_id not in self.threads:
            self.threads[agent_id] = Thread(session, child, number, self.evidence)
        if current and not (current.is_child or child) and line.parentUuid and agent_id != current.agent_id:
            current.answered_locally()  # client 2.0 leaves the origin's id on the prompts that a fork copies
        self.current = self.threads[agent_id]
        return self.current

    def by_file_name(self) -> Thread:
        """For a file in which no line names its agent."""
        session = self.source.path.rpartition("/subagents/")[0].rpartition("/")[2]
        return self.thread(1, Line(sessionId=session or None, isSidechain=self.stem.startswith("agent-")))

    def report(self, opened: str | None) -> None:
        """Add each agent that spent anything, or was stopped before it could."""
        evidence = self.evidence
        with_spend = set(map(attrgetter("agent_id"), chain(evidence.calls, evidence.gaps, evidence.totals)))
        for agent_id, thread in self.threads.items():
            if thread.rejected and agent_id not in with_spend:
                evidence.totals.append(zero_total(agent_id, line=thread.agent.line))
            elif agent_id not in with_spend and thread.agent.finished is not False:
                continue
            if thread.is_child:
                self._describe_child(thread)
            else:
                self._describe_session(thread.agent, opened)
            for span in thread.spans:
                span.parent_id = thread.agent.parent_id
            evidence.agents += (thread.agent, *thread.spans)

    def _describe_session(self, agent: Agent, opened: str | None) -> None:
        if (children := self.source / f"../{self.stem}/subagents").status():
            self.evidence.follow.append(children.path)
        agent.started = opened
        if teammate := teammates.identify(self.source):
            agent.role, agent.name = "worker", teammate.name.partition("@")[0]
            agent.spawn_id = teammates.spawn_id(teammate.name)

    def _describe_child(self, thread: Thread) -> None:
        agent = thread.agent
        if thread.may_be_mid_reply and agent.finished:
            # As a mention, so that a parent who saw it killed has the last word.
            self.evidence.agents.append(Agent(agent_id=thread.agent_id, logged=False, finished=True))
            agent.finished = None
        if self.stem.startswith("agent-") and agent.logged:
            is_beside_session = "/subagents/" not in self.source.path
            if not is_beside_session or len(thread.own_id or "") > SHORT_CHILD_ID:
                apply_meta(agent, self.source.find(f"../{self.stem}.meta.json"), thread.session, self.evidence)
            if is_beside_session and not thread.prompted and len(self.evidence.calls) == 1:
                agent.role = "side"  # client 2.0's warm-up, unless a parent claims it
