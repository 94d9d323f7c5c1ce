"""Who is who in a run: the agents behind each figure, and the evidence that both kinds of run folder share."""

from dataclasses import dataclass, field

from fullcount.formats.bureau.log import Log, SpawnEvent, TokenEvent
from fullcount.formats.claude_code.client import UNLOGGED
from fullcount.formats.evidence import Agent, Evidence, Lost, Role, Total, Unit
from fullcount.formats.kit.counts import Counts, convert
from fullcount.formats.kit.fields import text
from fullcount.study import Writer

TOKEN_FIELDS = {
    "input": "input_tokens",
    "cache_creation": "cache_write_tokens",
    "cache_read": "cache_read_tokens",
    "output": "output_tokens",
}
NOT_ENDED = "spawn has not ended"
NOT_CLOSED = "run is not closed"
NOT_FINAL = "conductor's final leg is not recorded"
LATE_WORK = "work was recorded after the conductor's final leg"
UNREADABLE_LINE = "a line of the log is unreadable"
NO_MATCH = "spawn has no matched token event"


@dataclass
class Roster:
    """Its agents are `finished`, since each way of not ending leaves a gap that says more: see `check_spawns`."""

    run_id: str
    name: str
    evidence: Evidence
    writer: Writer
    arm: str | None = None
    batch: str | None = None  # tells apart runs whose folders have one name
    conductors: list[str] = field(default_factory=list)
    attempts: dict[str, list[str]] = field(default_factory=dict)  # the child that names it, then its descendants
    unattributed: dict[str, str] = field(default_factory=dict)  # with why
    contested: set[str] = field(default_factory=set)  # attempts that several children name
    calls_on_disk: dict[str, int] = field(default_factory=dict)  # in each agent's whole transcript
    logged_turns: dict[str, int] = field(default_factory=dict)  # of agents whose transcripts are gone

    def id(self, *parts: str | None) -> str:
        """Runs may share a session, so each has agents of its own."""
        return "/".join(filter(None, (self.run_id, *parts)))

    def conductor(self, session: str, line: int | None) -> Agent:
        agent = Agent(
            agent_id=self.id(session),
            line=line,
            finished=True,
            rework=False,
            unlogged=UNLOGGED,
            arm=self.arm,
            instance=self.name,
            batch=self.batch or self.run_id,
        )
        self.conductors.append(agent.agent_id)
        self.evidence.agents.append(agent)
        return agent

    def child(self, agent_id: str, line: int | None, role: Role = "worker") -> Agent:
        agent = Agent(agent_id=agent_id, parent_id=self.conductors[0], role=role, line=line, rework=False)
        agent.finished = True
        self.evidence.agents.append(agent)
        return agent

    def gap(self, agent_id: str, reason: str, line: int | None = None, *, lost: Lost | None = None) -> None:
        unit: Unit = "run" if agent_id in self.conductors else "worker"
        lost = "end" if reason in (NOT_CLOSED, NOT_FINAL) else lost
        self.evidence.gap(agent_id, reason, line or None, unit=unit, lost=lost, closable=False)

    def total(self, agent_id: str, tokens: object, event: TokenEvent, model: str | None) -> Total:
        """The counts of a token line. Any that are absent or mistyped stay unknown."""
        if not isinstance(tokens, dict):
            self.evidence.problem("invalid_count", "`tokens` is not an object of counts", event.line)
            tokens = {}
        fresh, written, read, output, hourly = (
            self.evidence.count(tokens.get(name), name, event.line) for name in (*TOKEN_FIELDS, "cache_creation_1h")
        )
        time = event.time.isoformat() if event.time else None
        total = Total(agent_id=agent_id, series=agent_id, model=model, timestamp=time, line=event.line)
        convert(total, Counts(fresh, output, read, written), self.writer, self.evidence)
        total.cache_write_1h_tokens = hourly
        if event.sealed:
            total.provider, total.mode, total.modifier = map(text, (event.provider, event.mode, event.modifier))
        self.evidence.totals.append(total)
        return total

    def assign(self, agent: Agent, attempt: str, start: SpawnEvent | None) -> None:
        self.attempts.setdefault(attempt, []).append(agent.agent_id)
        agent.name, agent.rework = attempt, start is not None and start.rework

    def check_spawns(self, log: Log) -> None:
        """Exact needs every spawn matched and finished."""
        for attempt, spawn in log.spawns().items():
            line = spawn.first.line
            if attempt not in self.attempts:
                absent = self.child(self.id("spawn", attempt), line)
                self.assign(absent, attempt, spawn.opened)
                self.gap(absent.agent_id, NO_MATCH, line)
            elif spawn.closed is None:
                # In a closed run only the record of its end is missing, so the run's wall time still holds.
                self.gap(self.attempts[attempt][0], NOT_ENDED, line, lost=None if log.run_event("closed") else "end")

    def unknown_spend(self, reason: str, lines: list[int]) -> None:
        if lines:
            unknown = self.child(self.id("unknown"), lines[0], "unattributed")
            for line in lines:
                self.gap(unknown.agent_id, reason, line)
