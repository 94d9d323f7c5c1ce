"""Divide a live session among runs, and write each one's part into its log. No counts are involved."""

import os
from datetime import UTC, datetime, timedelta
from itertools import permutations

from msgspec.structs import replace

from fullcount.formats.bureau.log import ChildEvent, Command, Event, LegEvent, Window, bare, within
from fullcount.formats.claude_code import live
from fullcount.formats.kit.fields import moment
from fullcount.track import state
from fullcount.track.hooks import HookEvent
from fullcount.track.run import Run
from fullcount.track.session import Child, Session

INSTANT = timedelta(milliseconds=1)


def divide(session: Session, runs: list[Run], hook: HookEvent | None) -> list[Run]:
    """Bring the logs up to date with the session, and return the runs that have a part in it. Hold the lock."""
    if hook and hook.child and hook.child_transcript:
        session.add_child(hook.child, hook.child_transcript)
    parts = [RunPart(run, session, hook) for run in runs]
    for part in parts:
        part.open_leg()
    _settle_overlaps(parts)
    for child in session.children.values():
        if owner := _owner(child, session, parts):
            owner.add_child(child)
    for part in parts:
        part.close_leg()
    _settle_overlaps(parts)
    for part in parts:
        part.write(taken={name for other in parts if other is not part for name in other.children})
    return [part.run for part in parts if part.leg or part.children]


class RunPart:
    """One run's part of one session."""

    def __init__(self, run: Run, session: Session, hook: HookEvent | None) -> None:
        self.run = run
        self.session = session
        self.hook = hook
        self.logged = run.log.legs().get(session.id)
        self.leg = self.logged and bare(self.logged)
        self.restated = False  # a final leg is written again only to say that its session has exited
        self.logged_children = {
            name: child for (owner, name), child in run.log.children().items() if owner == session.id
        }
        self.children = {name: bare(child) for name, child in self.logged_children.items()}
        for name, child in self.children.items():
            if name not in session.children:
                session.add_child(name, child.transcript)

    def open_leg(self) -> None:
        leg = self.leg
        if leg is None:
            if since := self._joined():
                self.leg = LegEvent(self.session.id, self.session.transcript, [(since, None)])
        elif leg.final and (since := self._returned(leg)):
            self.leg = replace(leg, windows=[*leg.windows, (since, None)], final=False, ended=False, awaited=None)
        elif not leg.final and len(leg.windows) == 1:  # the call that began it may have reached the disk only now
            since = leg.windows[0][0]
            leg.windows = [(min(since, self._joined() or since), None)]
        if self.leg and self.hook:
            self.leg.transcript = self.session.transcript

    def _joined(self) -> datetime | None:
        """From the call that started the run; in any other session, from when the run was started."""
        signs = self._signs(after_line=0)
        if not signs:
            return None
        first = min(time for time, _ in signs)
        if any(command is self.run.start for _, command in signs):
            return first
        started = self.session.cause_of(self.run.started, only_track=True)  # its receipt may have been discarded
        return min(first, max(started, moment(state.taken_until(self.session.id)) or started))

    def _returned(self, leg: LegEvent) -> datetime | None:
        """When a session whose leg was final took the run up again."""
        assert self.logged is not None
        log, until = self.run.log, leg.windows[-1][1] or self.run.started
        close, work = log.run_event("closed"), log.last_work()
        if close is None or self.logged.line < close.line:  # it exited in mid-run, and may have been resumed
            closed_at = (close and close.time) or datetime.now(UTC)
            if any(until <= time < closed_at for time, _ in self.session.call_times()):
                return until
        times = [time for time, command in self._signs(after_line=self.logged.line) if command or time >= until]
        if not times and work and work.time and self.hook and self.hook.child is None and log.worked_after_final():
            stopped_last = self.logged.line == max(other.line for other in log.legs().values())
            times = [work.time] if stopped_last else []
        return max(min(times), until) if times else None

    def _signs(self, after_line: int) -> list[tuple[datetime, Command | None]]:
        """When the session showed that it conducts the run. Having read the run's files is no such sign."""
        session = self.session
        commands = [command for command in self.run.log.of(Command) if command.line > after_line]
        acts: list[tuple[datetime | None, Command | None]] = [(time, ran) for ran, time in session.receipts(commands)]
        acts += [(command.time, command) for command in commands if command.session_id == session.id]
        for child in session.children.values():
            if child.prompt.run_dir == self.run.folder:
                is_new = after_line == 0 or child.name not in self.children
                acts.append((child.began if is_new and self._was_sent(child) else self._follow_up(child), None))
        timed = sorted(((time, command) for time, command in acts if time), key=lambda act: act[0])
        signs = [(session.cause_of(timed[0][0]), timed[0][1]), *timed] if timed else []
        prompts = (moment(prompt.time) for prompt in session.prompts if prompt.run_dir == self.run.folder)
        return signs + [(time, None) for time in prompts if time]

    def _was_sent(self, child: Child) -> bool:
        """Whether the child was spawned for the run, and does not just quote a prompt that was."""
        log, attempt = self.run.log, child.prompt.attempt_id
        if self.logged or not log.legs():
            return True
        held = any(other.attempt_id == attempt and other.session_id != self.session.id for other in log.of(ChildEvent))
        return attempt in log.spawns() and not held

    def _follow_up(self, child: Child) -> datetime | None:
        """The end of what a child that has stopped before has done since."""
        logged = self.logged_children.get(child.name)
        if not (logged and logged.stopped and logged.named and logged.time):
            return None
        if self.hook is None or self.hook.child != child.name:
            return None
        last = live.last_activity(child.transcript)
        return last if last and last > logged.time and last != logged.resumed else None

    def add_child(self, child: Child) -> None:
        logged = self.logged_children.get(child.name)
        if logged and not os.path.isfile(child.transcript):
            return
        names_the_run = any(member.prompt.run_dir == self.run.folder for member in self.session.lineage(child))
        stops_now = self.hook is not None and self.hook.child == child.name
        self.children[child.name] = ChildEvent(
            child.name,
            self.session.id,
            child.transcript,
            attempt_id=child.prompt.attempt_id,
            parent_agent_id=child.parent,
            began=child.began,
            named=names_the_run or bool(logged and logged.named),
            stopped=stops_now or bool(logged and logged.stopped),
            resumed=self._follow_up(child) or (logged.resumed if logged else None),
        )

    def close_leg(self) -> None:
        leg, hook = self.leg, self.hook
        if leg is None or hook is None or hook.child is not None:
            return
        if hook.event == "SessionEnd":
            self.restated, leg.ended, leg.awaited = not leg.ended, True, None
        if leg.final:
            return
        now, awaited = datetime.now(UTC), live.digest(hook.last_message)
        on_disk = leg.ended or live.holds_reply(leg.transcript, awaited, now)
        if leg.ended or (self.run.closed and not self._will_be_woken(hook, on_disk)):
            since = leg.windows[-1][0]
            until = max(since, (live.last_activity(leg.transcript) or now) + INSTANT, since if on_disk else now)
            leg.windows, leg.final = [*leg.windows[:-1], (since, until)], True
            leg.awaited = None if on_disk else awaited

    def _will_be_woken(self, hook: HookEvent, on_disk: bool) -> bool:
        """A background child of the run is still going, or has ended since the conductor last heard anything."""
        session = self.session
        if any(name in self.children or name not in session.children for name in hook.running or ()):
            return True
        unanswered = {row.agent_id.partition("/")[2] for row in session.evidence().agents if row.finished is False}
        heard = live.last_activity(session.transcript, ("user",))
        for name, event in self.children.items():
            child = session.children[name]
            if child.parent is None and (child.in_background or name in unanswered):
                if not (event.stopped or child.finished):
                    if child.is_teammate or (hook.running is None and name in unanswered):
                        return True
                elif on_disk and heard and (live.last_activity(child.transcript) or heard) > heard:
                    return True
        return False

    def write(self, taken: set[str]) -> None:
        events: list[Event] = [
            child
            for name, child in self.children.items()
            if name not in self.logged_children or child != bare(self.logged_children[name])
        ]
        if leg := self.leg:
            stays_final = self.logged and self.logged.final and leg.windows == self.logged.windows
            named_elsewhere = (
                name for name, child in self.session.children.items() if self.session.run_named_by(child)
            )
            leg.others = sorted({*leg.others, *taken, *named_elsewhere} - set(self.children))
            if self.restated or not (stays_final or (self.logged and leg == bare(self.logged))):
                events.append(leg)
                if until := leg.windows[-1][1]:
                    state.take_until(leg.session_id, until.isoformat())
        if events:
            state.activate(self.run.folder)
            self.run.append(*events)


def _owner(child: Child, session: Session, parts: list[RunPart]) -> RunPart | None:
    if folder := session.run_named_by(child):
        return next((part for part in parts if part.run.folder == folder), None)
    legs = [(part, part.leg) for part in parts if part.leg]
    for member in session.lineage(child):
        if holder := next((part for part in parts if member.name in part.children), None):
            return holder
    # One that began before any run is a run's for what it does in that run's time.
    for time in (child.began, live.last_activity(child.transcript)) if legs else ():
        if owner := next((part for part, leg in legs if time and leg.owns(time)), None):
            return owner
    return None


def _settle_overlaps(parts: list[RunPart]) -> None:
    """Where two runs' windows overlap, the one that began later has the calls, so that none counts twice."""
    for earlier, later in permutations(parts, 2):
        ours, theirs = earlier.leg, later.leg
        if ours is None or theirs is None:
            continue
        overlaps: list[Window] = []
        for since, until in theirs.windows:
            starts = [start for start, _ in ours.windows]
            if within(since, ours.windows) and (since not in starts or earlier.run.started < later.run.started):
                ends = [end for end in (until, *starts) if end and end > since]
                overlaps.append((since, since if until == since else min(ends, default=None)))
        if overlaps:
            ours.later_runs = ours.later_runs | {later.run.start.run_id: overlaps}
            handed_over = max(later.run.started, overlaps[-1][0])
            commands = earlier.run.log.of(Command)
            if not earlier.run.closed or any(command.time and command.time > handed_over for command in commands):
                ours.shared = sorted({*ours.shared, later.run.start.run_id})
                theirs.shared = sorted({*theirs.shared, earlier.run.start.run_id})
