"""How long spawns ran and people were waited for. A time that a model typed is not an observation."""

from dataclasses import dataclass

from fullcount.formats.bureau.log import CheckpointEvent, E, Event, Interval, Log, Specialist

PLAUSIBLE_DRIFT_S = 900


@dataclass(frozen=True)
class Span:
    seconds: float | None
    missing: str | None = None


def span(interval: Interval[E], *, typed_times_hold: bool = False) -> Span:
    opened, closed = interval.opened, interval.closed
    if opened is None or closed is None:
        return Span(None, "no start was recorded" if opened is None else "no end was recorded")
    if opened.time is None or closed.time is None:
        return Span(None, "no time was recorded")
    if not (typed_times_hold or (opened.sealed and closed.sealed)):
        return Span(None, "its times were typed, not stamped by `fullcount track`")
    seconds = (closed.time - opened.time).total_seconds()
    return Span(seconds) if seconds >= 0 else Span(None, "it ends before it starts")


def wait_s(log: Log, *, typed_times_hold: bool = False) -> float | None:
    """The whole wait for people, or None if a part is unknown."""
    waits = [span(interval, typed_times_hold=typed_times_hold).seconds for interval in log.checkpoints().values()]
    if None in waits or any(kind is CheckpointEvent for kind, _ in log.lost):
        return None
    return round(sum(filter(None, waits)), 6)


def typed_times_hold(log: Log) -> bool:
    """Whether the times in a Bureau log look read off a clock: they agree with its hook's, or are not round."""
    spawns = log.spawns()
    hook_times = {event.attempt_id: event.time for event in log.of(Specialist) if event.time}
    drifts: list[float] = [
        abs((spawn.closed.time - hook_times[attempt]).total_seconds())
        for attempt, spawn in spawns.items()
        if spawn.closed and spawn.closed.time and attempt in hook_times
    ]
    if drifts:
        return max(drifts) <= PLAUSIBLE_DRIFT_S
    typed: list[Event] = [end for spawn in spawns.values() for end in (spawn.first, spawn.last)]
    typed += [end for wait in log.checkpoints().values() for end in (wait.first, wait.last)]
    return any(event.time.minute or event.time.second for event in typed if event.time)
