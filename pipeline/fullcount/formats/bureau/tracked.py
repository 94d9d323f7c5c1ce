"""A run that `fullcount track` recorded. The log says what is the run's; the transcripts say what that cost."""

from collections import Counter
from datetime import UTC, datetime

from fullcount.formats.bureau import timing
from fullcount.formats.bureau.log import CheckpointEvent, ChildEvent, Event, LegEvent, Log, RunEvent, TokenEvent
from fullcount.formats.bureau.roster import LATE_WORK, NOT_CLOSED, NOT_ENDED, NOT_FINAL, UNREADABLE_LINE, Roster
from fullcount.formats.bureau.share import Share, Transcripts
from fullcount.formats.claude_code import client, live
from fullcount.formats.evidence import Agent, Evidence, Outcome, Problem
from fullcount.formats.source import Source
from fullcount.storage import files

NOT_ON_DISK = "conductor's last message is not yet on disk"
ABOUT_THE_LOG = (NOT_CLOSED, LATE_WORK, NOT_ENDED)  # read from the log as it is now, never from an old token line
NEVER = datetime.max.replace(tzinfo=UTC)
Key = tuple[str, str]  # session, child


class TrackedRun:
    def __init__(self, folder: Source, log: Log, start: RunEvent, evidence: Evidence, transcripts: Transcripts) -> None:
        self.folder = folder
        self.log = log
        self.start = start
        self.evidence = evidence
        self.transcripts = transcripts
        name, batch = start.instance or folder.name, f"{start.at}{start.run_id}"
        writer = client.writer(folder)  # the hook only adds up the client's counts
        evidence.writer = writer.name
        self.roster = Roster(start.run_id, name, evidence, writer, start.arm, batch)
        self.legs, self.children, self.spawns, self.counts = log.legs(), log.children(), log.spawns(), log.counts()
        self.agents: dict[Key, Agent] = {}
        self.parents_of_unlogged: set[str | None] = set()
        self.from_the_log: set[tuple[str, str | None]] = set()  # agents whose transcripts are gone

    def read(self, only: Key | None = None) -> None:
        """All of the run, or what it takes to count one child."""
        log, roster = self.log, self.roster
        self.evidence.problems += log.problems
        for leg in self.legs.values():
            self.describe_leg(leg)
        if not self.legs:
            roster.gap(roster.conductor("conductor", None).agent_id, "no conductor session has been seen")
        self.describe_children()
        for session in dict.fromkeys((*self.legs, *(session for session, _ in self.children))):
            if only is None or only[0] == session:
                self.read_session(session, only and only[1])
        self.check_transcripts()
        self.check_seals()
        self.place_unlogged_children()
        roster.check_spawns(log)
        first = roster.conductors[0]
        if not log.run_event("closed"):
            roster.gap(first, NOT_CLOSED)
        else:
            is_over = not log.worked_after_final()
            if not is_over:
                roster.gap(first, LATE_WORK)
            outcome = Outcome(agent_id=first, wait_s=timing.wait_s(log), ending="finished" if is_over else None)
            self.evidence.outcomes.append(outcome)
        self.check_lines()

    def check_lines(self) -> None:
        log = self.log
        harmless = (CheckpointEvent,) if self.from_the_log else (CheckpointEvent, TokenEvent)
        self.roster.unknown_spend(UNREADABLE_LINE, [at for kind, at in log.lost if not issubclass(kind, harmless)])
        typed = (event.line for event in log.of(TokenEvent) if not event.sealed)
        detail = "a token line that the hook did not write is not counted"
        self.evidence.problems += [Problem(kind="skipped", detail=detail, line=line) for line in typed]

    def describe_leg(self, leg: LegEvent) -> None:
        agent_id = self.roster.conductor(leg.session_id, leg.line).agent_id
        successors = [since for run, windows in leg.later_runs.items() if run not in leg.shared for since, _ in windows]
        for since, until in leg.windows:
            end = min((until, *(time for time in successors if time >= since))).isoformat() if until else None
            self.evidence.agents.append(Agent(agent_id=agent_id, started=since.isoformat(), ended=end, line=leg.line))
        if not leg.final:
            self.roster.gap(agent_id, NOT_FINAL, leg.line)
        if leg.shared:
            self.roster.gap(agent_id, "another run was open in the session, so the conductor's calls cannot be split")
        if self.awaits_reply(leg):
            self.roster.gap(agent_id, NOT_ON_DISK, leg.line, lost="reply")

    def awaits_reply(self, leg: LegEvent) -> bool:
        transcript = self.folder / leg.transcript
        if leg.awaited is None or not transcript.status() or files.is_remote(transcript.path):
            return False  # with no transcript, the conductor's token line says what was missing
        return not live.holds_reply(transcript.path, leg.awaited, leg.windows[-1][1] or NEVER)

    def describe_children(self) -> None:
        roster, spawns = self.roster, self.spawns
        attempt_of: dict[Key, str] = {}
        for child in sorted(self.children.values(), key=lambda child: (child.began or NEVER, child.line)):
            key, parent = (child.session_id, child.agent_id), (child.session_id, child.parent_agent_id or "")
            agent = self.agents[key] = roster.child(roster.id(*key), child.line)
            agent.finished = child.stopped or None
            if parent in self.children:
                agent.parent_id = roster.id(*parent)
            elif child.session_id in self.legs:
                agent.parent_id = roster.id(child.session_id)
            named_attempt, inherited = child.attempt_id, attempt_of.get(parent)
            if named_attempt not in spawns:
                refusal = "its prompt names no attempt" if named_attempt is None else "its attempt has no spawn event"
            elif self.began_after_spawn(child):
                refusal = "it began after the attempt that it names had ended"
            elif named_attempt in roster.attempts:
                refusal = "an earlier child holds the attempt that it names"
                if inherited is None:
                    roster.contested.add(named_attempt)
            else:
                inherited = named_attempt
            if inherited is None:
                roster.unattributed[agent.agent_id] = refusal
            else:
                attempt_of[key] = inherited
                roster.assign(agent, inherited, spawns[inherited].opened)

    def began_after_spawn(self, child: ChildEvent) -> bool:
        """Then it only quotes the spawn's prompt."""
        end = self.spawns[child.attempt_id or ""].closed
        if not (end and end.sealed and end.time and child.began and child.began > end.time):
            return False
        return end.line < next(event.line for event in self.log.of(ChildEvent) if event.agent_id == child.agent_id)

    def read_session(self, session: str, only: str | None) -> None:
        leg = self.legs.get(session)
        children = {name: child for (owner, name), child in self.children.items() if owner == session}
        share = Share(self.roster, session, leg, children, self.transcripts)
        for name, child in children.items():
            if only not in (None, name):
                continue
            if not share.add_child(self.folder / child.transcript, self.agents[session, name], name):
                self.from_log(session, name, child.line)
        # A fork begins with a copy of a call that only the conductor's file shows to be the conductor's.
        if leg and (only is None or share.has_fork):
            is_on_disk = share.add_conductor(self.folder / leg.transcript, exited=self.log.ended_by_exit(leg))
            if not is_on_disk:
                self.from_log(session, None, leg.line)
        if leg:
            share.add_side_calls(self.folder / leg.transcript)
        if only is None:
            share.add_session_totals()

    def check_transcripts(self) -> None:
        roster = self.roster
        most_seen: Counter[str] = Counter()
        for line in self.log.of(TokenEvent):
            if line.sealed:
                agent_id = roster.id(line.session_id, line.agent_id)
                most_seen[agent_id] = max(most_seen[agent_id], line.calls_on_disk)
        for agent_id, calls in roster.calls_on_disk.items():
            if calls < most_seen[agent_id]:
                roster.gap(agent_id, "transcript has fewer calls than the hook saw in it")

    def check_seals(self) -> None:
        """Legs and children decide which of a transcript's calls count, so only the hook's word holds for them."""
        lines: dict[tuple[str, str | None], Event] = {(session, None): leg for session, leg in self.legs.items()}
        lines.update(self.children.items())
        for key, event in lines.items():
            if not event.sealed and key not in self.from_the_log:
                self.roster.gap(self.roster.id(*key), "its line of the log was typed or edited", event.line)

    def place_unlogged_children(self) -> None:
        """Children that only a transcript mentions: their own files are lost, or the client keeps none."""
        roster, evidence = self.roster, self.evidence
        # An agent that no row describes would be taken for a run of its own.
        mentioned = {call.agent_id for call in evidence.calls} | {gap.agent_id for gap in evidence.gaps}
        mentioned |= {agent.parent_id for agent in evidence.agents}
        for agent_id in sorted(filter(None, mentioned - {agent.agent_id for agent in evidence.agents})):
            agent = roster.child(agent_id, None)
            agent.logged, agent.finished = False, None
        known = {*roster.conductors, *(name for own in self.agents.values() for name in (own.agent_id, own.spawn_id))}
        attempt_of = {agent_id: attempt for attempt, agent_ids in roster.attempts.items() for agent_id in agent_ids}
        for agent in evidence.agents:
            if agent.agent_id not in known and (agent.spawn_id is None or agent.spawn_id not in known):
                known.add(agent.agent_id)
                self.parents_of_unlogged.add(agent.parent_id)
                if attempt := attempt_of.get(agent.parent_id or ""):
                    roster.assign(agent, attempt, self.spawns[attempt].opened)
                else:
                    roster.unattributed[agent.agent_id] = "it has no transcript of its own"

    def from_log(self, session: str, child: str | None, line: int) -> None:
        """The transcript is gone, so the hook's last count of it is used."""
        self.from_the_log.add((session, child))
        roster, event = self.roster, self.counts.get((session, child))
        agent_id = roster.id(session, child)
        if event is None or not event.models:
            roster.gap(agent_id, "transcript is not on disk, and the log has no count of it", line)
            return
        roster.logged_turns[agent_id] = event.turns
        for model, tokens in event.models.items():
            roster.total(agent_id, tokens, event, model or None)
        if child is None and not event.final:
            roster.gap(agent_id, "transcript is gone, and the log has no final count of it", line)
        stated = {gap.reason for gap in self.evidence.gaps if gap.agent_id == agent_id}
        for reason in event.missing:
            if reason not in stated:
                roster.gap(agent_id, reason, event.line)
