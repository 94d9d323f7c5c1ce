"""One run's share of a Claude Code session, cut from what the Claude Code reader finds in its files."""

from bisect import bisect_left
from collections.abc import Callable

from msgspec.structs import replace

from fullcount.formats.bureau.log import ChildEvent, LegEvent
from fullcount.formats.bureau.roster import Roster
from fullcount.formats.claude_code.session import SessionReader
from fullcount.formats.evidence import Agent, Call, Evidence, Total
from fullcount.formats.kit.fields import moment
from fullcount.formats.kit.nested import read_with
from fullcount.formats.source import Source
from fullcount.storage import files

SIDE_CALLS = "subagents/model-calls/calls.jsonl.record"


def _read_session(file: Source, evidence: Evidence) -> list[str]:
    """Returns the transcripts that it refers to, such as its teammates'."""
    SessionReader(file, evidence).read()
    return evidence.follow


class Transcripts:
    """Reads each transcript once while it stays as it is."""

    def __init__(self) -> None:
        self._read: dict[tuple[str, files.Status], Evidence] = {}

    def read(self, file: Source) -> Evidence | None:
        """None if the file is gone or shows nothing. The result is shared, so it must not be changed."""
        status = file.status()
        if status is None or status.is_folder:
            return None
        if (file.path, status) not in self._read:
            found = self._read[file.path, status] = Evidence()
            found.follow = read_with(_read_session, file, found) or []
        found = self._read[file.path, status]
        return found if found.calls or found.agents or found.gaps else None


class Share:
    def __init__(
        self, roster: Roster, session: str, leg: LegEvent | None, children: dict[str, ChildEvent], read: Transcripts
    ) -> None:
        self.roster = roster
        self.evidence = roster.evidence
        self.session = session
        self.leg = leg
        self.children = children
        self.transcripts = read
        self.has_fork = False
        self.whole = leg is not None and not leg.others  # nothing in the session is left to another run
        self.totals: list[Total] = []
        self.owned_calls: set[str] = set()  # of the conductor's file

    def add_conductor(self, file: Source, *, exited: bool) -> bool:
        found = self._add(file, "")
        if found and self.children:  # a child may open with a copy of calls that the conductor made outside the run
            outside = {call.call_id for call in found.calls if not _local(call.agent_id)} - self.owned_calls
            self.evidence.calls[:] = [call for call in self.evidence.calls if call.call_id not in outside]
        agent_id = self.roster.id(self.session)
        if found:
            self._measure(found, agent_id)
        if found and exited:
            self._note_exit(found, agent_id)
        if found and all(call.agent_id != agent_id for call in self.evidence.calls):
            self.roster.gap(agent_id, "conductor's transcript has no call in the run's time")
        return found is not None

    def _note_exit(self, found: Evidence, agent_id: str) -> None:
        """A Stop shows that a turn ended. An exit does not, so there the transcript must."""
        own = next((row for row in reversed(found.agents) if row.logged and row.unlogged), None)
        last_call = next((call for call in reversed(found.calls) if call.agent_id == (own and own.agent_id)), None)
        if own and last_call and last_call.call_id in self.owned_calls:
            conductor = next(row for row in self.evidence.agents if row.agent_id == agent_id)
            conductor.finished, conductor.ending = own.finished, None if own.ending == "finished" else own.ending

    def add_child(self, file: Source, agent: Agent, name: str) -> bool:
        found = self._add(file, name)
        if found is None:
            self.whole = False
            return False
        self.has_fork |= b'"fork-context-ref"' in file.head or name.startswith("aside")
        self._measure(found, agent.agent_id)
        if own := next((row for row in found.agents if row.logged), None):
            agent.spawn_id = own.spawn_id and self.roster.id(self.session, _local(own.spawn_id))
            # The hook sees a child, or its parent, stop before their meta files say so.
            parent = self.children.get(self.children[name].parent_agent_id or "")
            if own.parent_id is None:  # a teammate in a session of its own, which the conductor's total leaves out
                agent.finished, self.whole = own.finished, False
                self.add_side_calls(file, name)
            elif agent.finished is None and (own.finished or not (parent and parent.stopped)):
                agent.finished = own.finished
        times = sorted(filter(None, (call.timestamp for call in found.calls if self._owns(name, call.timestamp))))
        agent.started, agent.ended = (times[0], times[-1]) if times else (None, None)
        return True

    def _measure(self, found: Evidence, agent_id: str) -> None:
        self.roster.calls_on_disk[agent_id] = sum(call.input_tokens is not None for call in found.calls)

    def add_side_calls(self, transcript: Source, name: str = "") -> None:
        self._add(transcript / f"../{transcript.name.removesuffix('.jsonl')}/{SIDE_CALLS}", name)

    def add_session_totals(self) -> None:
        """The client's own total can fill a gap only for a run that has the whole session to itself."""
        ours = self.roster.id(self.session)
        complete = {call.call_id for call in self.evidence.calls if call.output_tokens is not None}
        wanting = [gap.agent_id for gap in self.evidence.gaps if gap.closable and gap.unless_call not in complete]
        wanting += [call.agent_id for call in self.evidence.calls if call.call_id not in complete]
        if self.whole and any((agent_id or "").startswith(ours) for agent_id in wanting):
            self.evidence.totals += self.totals

    def _add(self, file: Source, name: str) -> Evidence | None:
        """Take the run's rows from the file of the conductor (`name` is empty) or of a child."""
        file = file.find(f"../{file.name}") or file
        found = self.transcripts.read(file)
        if found is None:
            return None
        own = next((_local(row.agent_id) for row in found.agents if row.logged), name) if name else ""

        apart = {row.agent_id for row in found.agents if row.instance}  # children in sessions of their own
        self.whole &= not apart

        def who(agent_id: str | None) -> str:
            local = _local(agent_id or "") or (agent_id if agent_id in apart else None)
            return name if not local or local == own else local

        def renamed(agent_id: str | None) -> str:
            return self.roster.id(self.session, who(agent_id))

        names = {agent_id: who(agent_id) for agent_id in {call.agent_id for call in found.calls}}
        owned = {call.call_id: self._owns(names[call.agent_id], call.timestamp) for call in found.calls}
        self.whole &= all(owned.values())
        if not name:
            self.owned_calls.update(call_id for call_id, is_owned in owned.items() if is_owned)
        ids = {agent_id: renamed(agent_id) for agent_id in names}
        self.evidence.calls += [
            replace(call, agent_id=ids[call.agent_id], file=file.label) for call in found.calls if owned[call.call_id]
        ]
        damaged = {problem.line for problem in found.problems}
        near_own_call = _beside(found.calls if damaged else [], owned)
        for gap in found.gaps:
            if gap.line in damaged and found.calls:
                is_ours = near_own_call(gap.line or 0)
            else:
                is_ours = owned.get(gap.via_call or "", self._owns(who(gap.agent_id), gap.timestamp))
            if is_ours:
                self.evidence.gaps.append(replace(gap, agent_id=renamed(gap.agent_id), file=file.label))
        own_spawn = {row.spawn_id for row in found.agents if row.logged and row.spawn_id}  # a fork copies its own
        for row in found.agents:
            child = who(row.agent_id)
            if child in (name, "") or row.spawn_id in own_spawn or (self.leg and child in self.leg.others):
                continue
            if child in self.children or owned.get(row.via_call or "", self._owns(child, row.started)):
                mention = replace(row, agent_id=renamed(row.agent_id), parent_id=renamed(row.parent_id), ended=None)
                mention.spawn_id, mention.file = row.spawn_id and renamed(row.spawn_id), file.label
                mention.instance = None
                self.evidence.agents.append(mention)
        for total in found.totals:
            owner = self.roster.id(self.session) if total.scope == "session" else renamed(total.agent_id)
            ours = replace(total, agent_id=owner, duration_s=None, file=file.label)
            (self.totals if total.scope == "session" else self.evidence.totals).append(ours)
        self.evidence.problems += [replace(problem, file=problem.file or file.label) for problem in found.problems]
        return found

    def _owns(self, name: str, timestamp: str | None) -> bool:
        """Whether what the conductor or a child did at this time is the run's."""
        leg, child = self.leg, self.children.get(name)
        if leg is None:
            return child is not None
        if name in leg.others and child is None:
            return False
        if (child and child.named) or (time := moment(timestamp)) is None:
            return True
        return leg.spans(time) if child and child.began and leg.owns(child.began) else leg.owns(time)


def _local(agent_id: str) -> str:
    """A child's id within its session; empty for the session itself."""
    return agent_id.partition("/")[2]


def _beside(calls: list[Call], owned: dict[str, bool]) -> Callable[[int], bool]:
    """A damaged line has no time, so it is the run's if the call before or after it is."""
    lines = sorted((call.line or 0, owned[call.call_id]) for call in calls)

    def test(line: int) -> bool:
        position = bisect_left(lines, (line, False))
        return any(is_owned for _, is_owned in lines[max(position - 1, 0) : position + 1])

    return test
