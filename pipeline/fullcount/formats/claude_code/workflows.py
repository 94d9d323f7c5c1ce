"""The agents of a Workflow run, whose spawns no transcript shows. Its journal and its record list them."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from fullcount.formats.claude_code.records import child_id
from fullcount.formats.evidence import Agent, Call, Evidence, Gap
from fullcount.formats.kit.documents import load
from fullcount.formats.source import Source

OWN_FILES = r"/subagents/workflows/[^/]+/journal[^/]*\.jsonl|/workflows/(?:wf_[^/]+\.json|scripts/[^/]+-wf_[^/]+)"
RUN_ID = re.compile(r"[\w-]+")


class Entry(Struct):
    """A line of the journal, or an item of progress. Its token figure is only the agent's last call."""

    type: Any = None
    agentId: Any = None
    state: Any = None
    cached: Any = None


class Record(Struct):
    workflowProgress: list[Entry] = []


ENTRY = msgspec.json.Decoder(Entry)
RECORD = msgspec.json.Decoder(Record)


class Workflow:
    def __init__(self, session: str, parent: str, line: int, call: Call | None, run_id: object = None) -> None:
        self.session = session
        self.parent = parent
        self.line = line
        self.call = call
        self.run_id = run_id if isinstance(run_id, str) and RUN_ID.fullmatch(run_id) else None
        self.ended: dict[str, bool] = {}  # by the agent's own id
        self.agents_done: int | None = None  # as its notification says

    def add(self, entry: Entry) -> None:
        if isinstance(entry.agentId, str) and entry.agentId and not entry.cached:
            is_over = entry.type in ("result", "failed") or entry.state in ("done", "error")
            self.ended[entry.agentId] = self.ended.get(entry.agentId, False) or is_over

    def read(self, session_folder: Source, evidence: Evidence) -> None:
        """Take in the run's files, and leave a gap for each agent that is known to have run and that none names."""
        folder = session_folder / f"subagents/workflows/{self.run_id}"
        is_listed = False
        if journal := folder.find("journal.jsonl"):
            for _, entry in journal.records(
                ENTRY, lambda line, _, cause: evidence.problem("broken_line", cause, line, journal.label)
            ):
                self.add(entry)
                is_listed = True
        if record := load(session_folder.find(f"workflows/{self.run_id}.json"), RECORD, evidence):
            for entry in record.workflowProgress:
                self.add(entry)
            is_listed = True
        on_disk = {file.name[6:].partition(".")[0] for file in folder.children() if file.name.startswith("agent-")}
        if self.agents_done is None:
            unnamed = 0 if is_listed else 1
        else:
            unnamed = min(self.agents_done, 1000) - len(on_disk | self.ended.keys())
        evidence.gaps += [self.gap("a workflow's agent has no log") for _ in range(unnamed)]

    def gap(self, reason: str) -> Gap:
        gap = Gap(agent_id=self.parent, reason=reason, role="worker", unit="worker", line=self.line)
        if self.call:
            gap.via_call, gap.timestamp = self.call.call_id, self.call.timestamp
        return gap

    def agents(self) -> list[Agent]:
        return [
            Agent(
                agent_id=child_id(self.session, child),
                parent_id=self.parent,
                role="worker",
                logged=False,
                finished=ended,
                via_call=self.call.call_id if self.call else None,
                started=self.call.timestamp if self.call else None,
                line=self.line,
            )
            for child, ended in self.ended.items()
        ]
