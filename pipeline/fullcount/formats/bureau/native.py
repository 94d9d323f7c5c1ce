"""A run that Bureau itself recorded. It names no transcripts, so its own totals are all there is."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from fullcount.formats.bureau import timing
from fullcount.formats.bureau.log import (
    ACCOUNTING,
    LOG,
    CheckpointEvent,
    Conductor,
    Delegate,
    Event,
    LegEvent,
    Log,
    Reviewer,
    SpawnEvent,
    Specialist,
    TokenEvent,
)
from fullcount.formats.bureau.roster import LATE_WORK, NOT_FINAL, TOKEN_FIELDS, UNREADABLE_LINE, Roster
from fullcount.formats.evidence import Agent, Evidence, Outcome, Problem, Total
from fullcount.formats.kit import writers
from fullcount.formats.kit.documents import OBJECT
from fullcount.formats.kit.fields import mapping
from fullcount.formats.kit.gaps import lines_matching
from fullcount.formats.source import UNDECODABLE, Source, decode_cause

PAID_CALL = re.compile(rb"\[EXTERNAL-ACTION] model-pass.*bytes_in=")
ROLE_BLOCKS = {"conductor_tokens": Conductor, "delegate_tokens": Delegate, "reviewer_tokens": Reviewer}


class BureauRun:
    def __init__(self, folder: Source, log: Log, text: bytes, evidence: Evidence) -> None:
        self.folder = folder
        self.log = log
        self.text = text
        self.evidence = evidence
        writer = writers.of(folder, "bureau")
        evidence.writer = writer.name
        self.roster = Roster(hashlib.sha256(text).hexdigest()[:12], folder.name, evidence, writer)

    def read(self) -> None:
        log, roster = self.log, self.roster
        times_hold = timing.typed_times_hold(log)
        self.evidence.problems += log.problems
        accounting = self._accounting()
        # Bureau's later versions count at close-out, and put the result in accounting.json alone.
        from_accounting = "_posthoc" in accounting or ("conductor_tokens" in accounting and not log.of(TokenEvent))
        if from_accounting:
            others = [event for event in log.events if not isinstance(event, TokenEvent)]
            log.events = [*others, *_events(accounting, log)]
            log.lost = [(kind, line) for kind, line in log.lost if not issubclass(kind, TokenEvent)]
        first_problem = len(self.evidence.problems)

        self._conductors()
        self._specialists()
        for spawn_id, event in _largest(log.of(Reviewer), "spawn_id").items():
            self._total(roster.child(roster.id("reviewer", spawn_id), event.line, "judge"), event)
        roster.check_spawns(log)
        self._spend_without_counts()
        if from_accounting:
            if _confidence(accounting.get("tokens"), "processed_total") not in (None, "exact"):
                roster.unknown_spend("Bureau does not call the run's total exact", [0])
            for row in (*self.evidence.totals, *self.evidence.problems[first_problem:]):
                row.file, row.line = (self.folder / ACCOUNTING).label, None if isinstance(row, Problem) else 1

        if log.checkpoints() and not times_hold:
            self.evidence.problem("caveat", "the log's times look typed by a model, so the wait is left unknown")
        wait = timing.wait_s(log, typed_times_hold=times_hold) if self.folder.find(LOG) else None
        has_ended = log.of(Conductor) and not {NOT_FINAL, LATE_WORK} & {gap.reason for gap in self.evidence.gaps}
        outcome = Outcome(agent_id=roster.conductors[0], wait_s=wait, ending="finished" if has_ended else None)
        self.evidence.outcomes.append(outcome)

    def _spend_without_counts(self) -> None:
        log = self.log
        lines = {
            "the line that started this tracked run is lost": [leg.line for leg in log.of(LegEvent)[:1]],
            UNREADABLE_LINE: [line for kind, line in log.lost if kind is not CheckpointEvent],
            "an external model call is logged without tokens": [at for at, _ in lines_matching(PAID_CALL, self.text)],
        }
        for reason, numbers in lines.items():
            self.roster.unknown_spend(reason, numbers)

    def _accounting(self) -> dict[str, Any]:
        file = self.folder.find(ACCOUNTING)
        try:
            return file.document(OBJECT) if file else {}
        except UNDECODABLE as error:
            self.evidence.problem("unreadable", decode_cause(error), file=(self.folder / ACCOUNTING).label)
            return {}

    def _conductors(self) -> None:
        log, roster = self.log, self.roster
        last_work = max((event.line for event in log.events if isinstance(event, SpawnEvent | Specialist)), default=0)
        if not log.of(Conductor):
            roster.gap(roster.conductor("conductor", None).agent_id, "conductor's tokens are not recorded")
        for kind in (Conductor, Delegate):
            for session, event in _largest(log.of(kind), "session_id").items():
                agent = roster.conductor(f"{kind.__name__.lower()}/{session}", event.line)
                total = self._total(agent, event)
                finals = (other for other in log.of(kind) if other.final is True and other.line >= event.line)
                if all(other.session_id != event.session_id for other in finals):
                    roster.gap(agent.agent_id, NOT_FINAL, event.line)
                if event.line and event.baseline is None and event.session_id:
                    total.series, total.sharable = f"bureau/{session}", True  # it is the whole session's
                elif _processed(event.baseline) or _processed(_field(event.baseline, "tokens")):
                    roster.gap(agent.agent_id, "the leg's first turn was subtracted as its baseline", event.line)
        if 0 < max((event.line for event in log.of(Conductor) if event.final is True), default=0) < last_work:
            roster.gap(roster.conductors[0], LATE_WORK, last_work)

    def _specialists(self) -> None:
        roster, spawns = self.roster, self.log.spawns()
        for agent_id, event in _largest(self.log.of(Specialist), "agent_id").items():
            agent = roster.child(roster.id(agent_id), event.line)
            spawn = spawns.get(event.attempt_id or "")
            model = None
            if spawn and event.attempt_id and event.attempt_id not in roster.attempts:
                roster.assign(agent, event.attempt_id, spawn.opened)
                model = spawn.last.actual_model or spawn.first.actual_model
            self._total(agent, event, model)

    def _total(self, agent: Agent, event: TokenEvent, model: str | None = None) -> Total:
        total = self.roster.total(agent.agent_id, event.tokens, event, model)
        if event.line and not (event.agent_id or event.session_id or event.spawn_id):
            self.roster.gap(agent.agent_id, "a token line has no id, so its repeats cannot be told", event.line)
        for reason in event.missing:
            self.roster.gap(agent.agent_id, reason)
        parts = (total.input_tokens, total.cache_write_tokens, total.cache_read_tokens)
        stated, processed = _field(event.tokens, "processed"), _processed(event.tokens)
        if parts == (None, None, None) and self.evidence.count(stated, "processed", event.line):
            total.unsplit_tokens, total.unsplit_basis = stated, "processed"
        elif None not in parts and stated not in (None, processed):
            self.evidence.problem("disagreement", "`processed` is not the sum of its parts, which are used", event.line)
        if not processed:
            self.roster.gap(agent.agent_id, "Bureau recorded no tokens for work that happened", event.line)
        elif total.output_tokens is not None:
            # Bureau keeps each message's first output count, which may be a placeholder. The prompt's counts are final.
            rest = Total(agent_id=agent.agent_id, input_tokens=0, cache_write_tokens=0, cache_read_tokens=0)
            rest.series, rest.line = f"{agent.agent_id}/output", event.line
            self.evidence.totals.append(rest)
        return total


def _largest(events: Sequence[TokenEvent], key: str) -> dict[str, TokenEvent]:
    """Each agent's highest running total, in order of first appearance."""
    largest: dict[str, TokenEvent] = {}
    most: Counter[str] = Counter()
    for position, event in enumerate(events):
        # With no id, children's lines are taken as apart, and a session's as states of one total.
        name = getattr(event, key) or ("unnamed" if key == "session_id" else f"unnamed-{position}")
        earlier = largest.setdefault(name, event)
        if (processed := _processed(event.tokens)) and processed >= most[name]:
            largest[name], most[name] = event, processed
        elif earlier is not event and not isinstance(event.tokens, dict):
            earlier.missing = ["a later count is unreadable"]
    return largest


def _processed(tokens: object) -> int:
    parts = [_field(tokens, name) for name in TOKEN_FIELDS if name != "output"]
    counts = [part for part in parts if type(part) is int] or [_field(tokens, "processed")]
    return sum(count for count in counts if type(count) is int and count > 0)


def _field(document: object, name: str) -> Any:
    """A member of an object, out of its `{value, confidence}` wrapper if it has one."""
    value = mapping(document).get(name)
    return value["value"] if isinstance(value, dict) and "value" in value else value


def _confidence(document: object, name: str) -> Any:
    return _field(mapping(document).get(name), "confidence")


def _events(accounting: dict[str, Any], log: Log) -> list[Event]:
    """What accounting.json says, as the lines that a log would have held."""

    def text(entry: object, name: str) -> str | None:
        return value if isinstance(value := _field(entry, name), str) else None

    def listed(document: object, name: str) -> list[Any]:
        return value if isinstance(value := _field(document, name), list) else []

    def counts(kind: type[TokenEvent], entry: Any, confidence: object, **fields: Any) -> TokenEvent:
        tokens = {name: _field(_field(entry, "tokens"), name) for name in (*TOKEN_FIELDS, "processed")}
        doubts = [] if confidence in (None, "exact") else ["Bureau does not call this count exact"]
        return kind(tokens=tokens, at=_field(entry, "at"), final=True, missing=doubts, **fields)

    events: list[Event] = []
    known = {(event.role, str(event.attempt)): event.attempt_id for event in log.of(SpawnEvent)}
    for entry in listed(accounting, "specialist_spawns"):
        role, number = text(entry, "role"), str(_field(entry, "attempt"))
        attempt = text(entry, "attempt_id") or known.get((role, number), f"{role}-{number}")
        model = text(entry, "actual_model")
        events.append(SpawnEvent(attempt, "started", actual_model=model, rework=_field(entry, "rework") is True))
        if text(entry, "reported_status") not in (None, "started"):
            events.append(SpawnEvent(attempt, "complete"))
        confidence = _confidence(_field(entry, "tokens"), "processed")
        event = counts(Specialist, entry, confidence, agent_id=attempt, attempt_id=attempt)
        if _processed(event.tokens):
            events.append(event)
    for entry in listed(accounting.get("tokens"), "unattributed_records"):
        events.append(counts(Specialist, entry, _field(entry, "confidence"), agent_id=text(entry, "agent_id")))
    for block, kind in ROLE_BLOCKS.items():
        entry = accounting.get(block)
        event = counts(kind, entry, _field(entry, "confidence"))
        if _processed(event.tokens) or _field(entry, "legs") or _field(entry, "spawns"):
            events.append(event)
    return events
