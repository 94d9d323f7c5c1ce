"""The threads that a rollout's own lines show it to have started."""

import re
from typing import Literal

from fullcount.formats.codex.lines import Item, Payload
from fullcount.formats.codex.related import first_child
from fullcount.formats.evidence import Agent, Evidence
from fullcount.study import Writer

WAKING_TOOLS = ("send_input", "followup_task")  # the child that is sent one takes another turn
SPAWNED = re.compile(rb'"agent_id\\?"\s*:\s*\\?"([\w-]+)')


class Children:
    def __init__(self, thread_id: str, writer: Writer, evidence: Evidence) -> None:
        self.thread_id = thread_id
        self.writer = writer
        self.evidence = evidence
        self.woken: dict[str, str | None] = {}  # each child, with the time at which it was last given more to do
        self.wakes: set[str | None] = set()  # the ids of the tool calls that did so
        self.spawns: dict[str | None, int] = {}  # the line of each spawn that has named no child yet
        self.review: Literal["no", "begun", "delegated"] = "no"  # of this turn; a thread of its own does the work

    def add_tool_call(self, call: Payload, line: int) -> None:
        if call.name in self.writer.spawning_tools:
            self.spawns[call.call_id] = line
        elif call.name in WAKING_TOOLS:
            self.wakes.add(call.call_id)

    def add_spawn_result(self, result: Payload, line: int) -> None:
        output = bytes(result.output)
        if child := SPAWNED.search(output):
            self.add(child[1].decode(), result.call_id, line)
        elif not output.startswith(b'"{'):  # a refusal is plain text
            del self.spawns[result.call_id]

    def add_item_event(self, event: Payload, item: Item, line: int, time: str | None) -> None:
        if item.agent_thread_id or item.receiver_thread_ids:
            self.add_activity(item, line, time)
        elif item.type == "EnteredReviewMode":
            self.review = "begun"
        elif self.review == "begun" and event.thread_id and event.thread_id != self.thread_id:
            self.review = "delegated"
            self.add(event.thread_id, None, line)

    def add_event(self, event: Payload, line: int, time: str | None) -> None:
        """Older versions tell of children in events that hold no item."""
        if event.agent_thread_id:
            item = Item(id=event.event_id, kind=event.kind, agent_thread_id=event.agent_thread_id)
            self.add_activity(item, line, time)
        elif event.new_thread_id:
            self.add(event.new_thread_id, event.call_id, line)

    def add_activity(self, item: Item, line: int, time: str | None) -> None:
        """Only a spawn makes a child: a thread also writes to its parent and its siblings."""
        if item.agent_thread_id and item.kind == "started":
            self.add(item.agent_thread_id, item.id, line)
        elif item.tool in self.writer.spawning_tools:
            for child_id in item.receiver_thread_ids or ():
                self.add(child_id, item.id, line)
        elif item.id in self.wakes and item.status != "failed":
            for child_id in self.woken.keys() & {item.agent_thread_id, *(item.receiver_thread_ids or ())}:
                self.woken[child_id] = time

    def add(self, child_id: str, call_id: str | None, line: int) -> None:
        self.spawns.pop(call_id, None)
        if child_id not in self.woken:
            child = Agent(agent_id=child_id, parent_id=self.thread_id, logged=False, line=line)
            child.spawn_id = None if self.woken else first_child(self.thread_id)
            self.woken[child_id] = None
            self.evidence.agents.append(child)

    def close(self) -> None:
        for line in self.spawns.values():
            self.evidence.gap(self.thread_id, "spawn names no child", line, role="worker", unit="worker")
