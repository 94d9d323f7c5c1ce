"""`accounting.json`. Each figure is `{value, confidence}`, with a `_note` of what is missing unless it is exact."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from fullcount.formats.bureau import timing
from fullcount.formats.bureau.log import LOG, CheckpointEvent, E, Interval, Log, SpawnEvent
from fullcount.formats.bureau.roster import NO_MATCH, NOT_CLOSED
from fullcount.formats.bureau.tracked import TrackedRun
from fullcount.formats.claude_code.client import UNLOGGED
from fullcount.track.count import KINDS, REMAINDER, Tally

Figure = dict[str, Any]
CONTESTED = "another child names the same attempt, and is counted as unattributed"


def figure(value: float | None, missing: Iterable[str] = ()) -> Figure:
    """A figure with no observed part is null, never 0."""
    reasons = Counter(missing)
    if value is not None and not reasons:
        return _exact(value)
    note = "; ".join(_counted(reason, times) for reason, times in reasons.items()) or "nothing was observed"
    return {"value": value, "confidence": "unavailable" if value is None else "partial", "_note": note}


def _counted(reason: str, times: int) -> str:
    if reason == NO_MATCH:
        return f"{times} {'spawn has' if times == 1 else 'spawns have'} no matched token event"
    return reason if times == 1 else f"{reason} ({times} times)"


class Group:
    """Some agents together."""

    def __init__(self, tallies: Iterable[Tally], *, whole_run: bool = False, doubts: Iterable[str] = ()) -> None:
        self.tallies = list(tallies)
        self.counts = [counts for tally in self.tallies if (counts := tally.tokens())]
        self.missing = [gap for tally in self.tallies for gap in tally.missing if gap.in_total or not whole_run]
        self.doubts = list(doubts)

    def value(self, kind: str) -> int | None:
        return sum(counts[kind] for counts in self.counts) if self.counts else None

    def reasons(self, kind: str = "output") -> list[str]:
        return [gap.reason for gap in self.missing if kind == "output" or not gap.only_output] + self.doubts

    def tokens(self, kind: str) -> Figure:
        return figure(self.value(kind), self.reasons(kind))

    def turns(self) -> Figure:
        """A total can make up for tokens, but it does not say how many calls it holds."""
        reasons = [gap.reason for tally in self.tallies for gap in tally.missing if not gap.only_output] + self.doubts
        return figure(sum(tally.turns for tally in self.tallies) if self.counts else None, reasons)

    def block(self) -> dict[str, Any]:
        """Bare numbers under one confidence."""
        label = {key: value for key, value in self.tokens("output").items() if key != "value"}
        return {"tokens": {kind: self.value(kind) for kind in KINDS}, "turns": self.turns()["value"], **label}


def account(run: TrackedRun, tallies: dict[str, Tally]) -> dict[str, Any]:
    log, roster = run.log, run.roster
    for agent_id, turns in roster.logged_turns.items():
        tallies[agent_id].turns = turns

    def group(agent_ids: Iterable[str], doubts: Iterable[str] = ()) -> Group:
        return Group((tallies[agent_id] for agent_id in agent_ids), doubts=doubts)

    def of_attempts(attempts: list[str]) -> Group:
        agent_ids = (agent_id for attempt in attempts for agent_id in roster.attempts[attempt])
        return group(agent_ids, (CONTESTED for attempt in attempts if attempt in roster.contested))

    everyone, conductor = Group(tallies.values(), whole_run=True), group(roster.conductors)
    unattributed = dict(roster.unattributed)
    if REMAINDER in tallies:
        unattributed[REMAINDER] = "in the session's own total, and in none of its calls"
    spawns, checkpoints = run.spawns, log.checkpoints()
    rework = [attempt for attempt, spawn in spawns.items() if spawn.opened and spawn.opened.rework]
    untimed = ["a child ran with no spawn recorded"] * len(roster.unattributed)
    close = log.run_event("closed")
    return {
        "schema_version": 2,
        "run": {
            "slug": _exact(run.folder.name),
            "started_at": _exact(run.start.at),
            "closed_at": _exact(close.at) if close else figure(None, [NOT_CLOSED]),
            "accounted_at": _exact(datetime.now(UTC).isoformat().replace("+00:00", "Z")),
        },
        "tokens": {
            "processed_total": everyone.tokens("processed"),
            "output_total": everyone.tokens("output"),
            "turns": everyone.turns(),
            "conductor_share": _share(conductor, everyone),
            "rework_ratio": _share(of_attempts(rework), everyone),
            "unattributed_total": group(unattributed).tokens("processed") if unattributed else _none_of(everyone),
            "unattributed_records": [
                {"agent_id": agent_id.rpartition("/")[2], "reason": why, **group([agent_id]).block()}
                for agent_id, why in unattributed.items()
            ],
            "unlogged": UNLOGGED,
        },
        "conductor_tokens": {**conductor.block(), "legs": len(run.legs)},
        "specialist_spawns": [_spawn(attempt, spawn, of_attempts([attempt])) for attempt, spawn in spawns.items()],
        "wall_clock": {"active_spawn_time_s": _time(log, spawns, SpawnEvent, "spawn", untimed)},
        "checkpoints": {
            "entries": [{"id": name, "wait_s": _duration(interval)} for name, interval in checkpoints.items()],
            "human_wait_total_s": _time(log, checkpoints, CheckpointEvent, "checkpoint"),
        },
        "problems": [
            {"file": problem.file or LOG, "line": problem.line, "detail": problem.detail}
            for problem in run.evidence.problems
        ],
    }


def _exact(value: object) -> Figure:
    return {"value": value, "confidence": "exact"}


def _share(part: Group, everyone: Group) -> Figure:
    top = part.value("processed") if part.tallies else 0
    bottom = everyone.value("processed")
    ratio = top / bottom if top is not None and bottom else None
    return figure(ratio, everyone.reasons("processed") or part.reasons("processed"))


def _time(log: Log, intervals: dict[str, Interval[E]], kind: type[E], noun: str, known: Iterable[str] = ()) -> Figure:
    """The sum of the intervals. `known` are the doubts that the log's own lines do not show."""
    spans = [timing.span(interval) for interval in intervals.values()]
    doubts = [*known, *(f"a {noun} is left out: {span.missing}" for span in spans if span.missing)]
    doubts += [f"a {noun} line of the log is unreadable" for lost, _ in log.lost if lost is kind]
    if not log.run_event("closed"):
        doubts.append(NOT_CLOSED)
    seconds = [span.seconds for span in spans if span.seconds is not None]
    return figure(round(sum(seconds), 3) if seconds or not doubts else None, doubts)


def _none_of(everyone: Group) -> Figure:
    """No record is a true zero only in a run that is accounted for in full."""
    reasons = everyone.reasons("processed")
    return figure(None if reasons else 0, reasons)


def _duration(interval: Interval[E]) -> Figure:
    span = timing.span(interval)
    return figure(span.seconds and round(span.seconds, 3), filter(None, [span.missing]))


def _spawn(attempt: str, spawn: Interval[SpawnEvent], agents: Group) -> dict[str, Any]:
    return {
        "attempt_id": attempt,
        "role": _exact(spawn.first.role),
        "reported_status": _exact(spawn.last.status),
        "rework": bool(spawn.opened and spawn.opened.rework),
        "duration_s": _duration(spawn),
        "turns": agents.turns(),
        "tokens": {kind: agents.tokens(kind) for kind in KINDS},
    }
