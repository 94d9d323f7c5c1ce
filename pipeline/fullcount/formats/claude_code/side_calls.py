"""`model-calls/calls.jsonl.record`, where newer clients keep the usage of compaction calls."""

import msgspec
from msgspec import Raw, Struct

from fullcount.formats.claude_code.records import child_id
from fullcount.formats.claude_code.thread import compaction_id
from fullcount.formats.claude_code.usage import as_call, read_usage
from fullcount.formats.evidence import Call, Evidence
from fullcount.formats.kit.documents import ABSENT

RECORDER = "model-calls"


class History(Struct):
    agentId: str | None = None


class Origin(Struct):
    runs: list[History] = []


class Sent(Struct, rename={"origin": "from"}):
    model: str | None = None
    origin: Origin | None = None


class Came(Struct):
    requestId: str | None = None
    isAborted: bool = False
    usage: Raw = ABSENT


class ModelCall(Struct):
    source: str | None = None
    sent: Sent | None = None
    came: Came | None = None


class SideCalls:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.unanswered: list[Call] = []
        self.answered: set[str | None] = set()
        self.compactions: dict[str, int] = {}

    def add(self, attachment: Raw, session: str, line: int, time: str | None, uuid: str | None) -> None:
        record = msgspec.json.decode(attachment, type=ModelCall)
        placeholder = Call(call_id=f"request:{uuid}", agent_id=session, role="side", line=line, timestamp=time)
        if record.sent is not None:
            caller = record.sent.origin.runs[0].agentId if record.sent.origin and record.sent.origin.runs else None
            if caller and caller != RECORDER:
                placeholder.agent_id = child_id(session, caller)
            placeholder.model = record.sent.model
            if all(pending.call_id != placeholder.call_id for pending in self.unanswered):
                self.unanswered.append(placeholder)
        if record.came is not None and (request := record.came.requestId or uuid) not in self.answered:
            self.answered.add(request)
            sent = self.unanswered.pop() if self.unanswered else placeholder
            usage = read_usage(record.came.usage, line, self.evidence)
            call = as_call(usage, True, request or sent.call_id, sent.agent_id, line, sent.model, time)
            call.role = "side"
            if record.came.isAborted:
                call.mark_cut()
            elif record.source == "compact":
                self.compactions[sent.agent_id] = self.compactions.get(sent.agent_id, 0) + 1
                call.call_id = compaction_id(sent.agent_id, self.compactions[sent.agent_id])
            self.evidence.calls.append(call)

    def finish(self) -> None:
        self.evidence.calls.extend(self.unanswered)
