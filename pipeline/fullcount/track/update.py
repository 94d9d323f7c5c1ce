"""What a hook or command sets off.

Legs and children go into the log, then counts, then `accounting.json`, and only then is the pointer removed.
A kill at any point leaves work that the next hook finishes.
"""

import json
import os
from typing import TYPE_CHECKING, Any

from fullcount.common.errors import InputError
from fullcount.formats.bureau.log import ACCOUNTING, Command, Conductor, LegEvent, Recount, Specialist, TokenEvent
from fullcount.formats.bureau.share import Transcripts
from fullcount.formats.bureau.tracked import ABOUT_THE_LOG, NOT_ON_DISK, Key, TrackedRun
from fullcount.formats.claude_code import live
from fullcount.track import state
from fullcount.track.divide import divide
from fullcount.track.hooks import HookEvent, Unusable
from fullcount.track.run import NotStarted, Run
from fullcount.track.session import Session, find_lead, find_transcript

if TYPE_CHECKING:
    from fullcount.track.count import Tally


def on_hook(hook: HookEvent, named: str | None) -> None:
    transcripts = Transcripts()
    with state.locked():
        runs = _runs(named)
        hook = _as_child_of_lead(hook, runs, transcripts)
        concerned = divide(Session(hook.session, hook.transcript, transcripts), runs, hook) if runs else []
    key = (hook.session, hook.child or "")
    failures = []
    if named and all(run.folder != named for run in runs):
        failures.append(f"its prompt names {named}, where no run was started")
    if not os.path.isfile(file := hook.child_transcript or hook.transcript) and runs:
        failures.append(f"there is no transcript at {file}")
    elif runs and not failures and not any(hook.child is None or key in run.log.children() for run in concerned):
        state.note(f"{hook.event} of {hook.child or hook.session}: nothing ties it to an active run")
    for run in concerned:
        try:
            if hook.child is None:
                refresh(run.folder, transcripts)
            elif key in run.log.children():
                _record_child(run, key, transcripts)
        except OSError as error:  # one run's trouble must not cost another its event
            failures.append(f"{run.folder}: {error}")
    if failures:
        raise Unusable("; ".join(failures))


def _as_child_of_lead(hook: HookEvent, runs: list[Run], transcripts: Transcripts) -> HookEvent:
    """What happens in a teammate's own session is, for a run, the work of a child of its lead."""
    legs = {session: leg.transcript for run in runs for session, leg in run.log.legs().items()}
    conducts = hook.session in legs or any(run.start.session_id == hook.session for run in runs)
    lead = None if conducts else find_lead(hook.transcript, legs, transcripts)
    if lead is None:
        return hook
    child, transcript = hook.child or hook.session, hook.child_transcript or hook.transcript
    return HookEvent("SubagentStop", lead.id, lead.transcript, child, transcript)


def _runs(also: str | None) -> list[Run]:
    """The active runs, and one more that may have finished."""
    runs, active = [], state.active_runs()
    for folder in dict.fromkeys(filter(None, (*active, also))):
        try:
            runs.append(Run(folder))
        except NotStarted:
            if folder in active:
                state.deactivate(folder)
                state.note(f"{folder}: the run's log is gone, so its pointer was removed")
        except (OSError, InputError) as error:
            state.note(f"{folder}: {error}")
    return runs


def _record_child(run: Run, key: Key, transcripts: Transcripts) -> None:
    from fullcount.track.count import count

    reader = run.reader(transcripts)
    reader.read(only=key)
    event = _child_line(Specialist, reader, key, count(reader.evidence)[reader.roster.id(*key)])
    with state.locked():
        run = Run(run.folder)
        if key not in reader.from_the_log or key not in run.log.counts():
            run.append(*_unless_logged(run, event))
    if run.closed and run.folder in state.active_runs():
        refresh(run.folder, transcripts)


def refresh(folder: str, transcripts: Transcripts | None = None) -> dict[str, Any]:
    """Recount a run from its transcripts and return its accounting, which is written once the run is closed."""
    from fullcount.track.accounting import account
    from fullcount.track.count import count

    transcripts = transcripts or Transcripts()
    with state.locked():
        runs = _runs(folder)
        run = next((run for run in runs if run.folder == folder), None) or Run(folder)
        for session, transcript in _sessions(run, transcripts).items():
            divide(Session(session, transcript, transcripts), runs, None)
        reader = run.reader(transcripts)
        reader.read()
        tallies = count(reader.evidence)
        run.append(*_lines_due(run, reader, tallies))
        accounting = account(reader, tallies)
        if run.closed:
            state.write_whole(os.path.join(folder, ACCOUNTING), json.dumps(accounting, indent=2).encode() + b"\n")
            if _nothing_to_wait_for(reader, tallies):
                state.deactivate(folder)
        return accounting


def _sessions(run: Run, transcripts: Transcripts) -> dict[str, str]:
    known = {session: leg.transcript for session, leg in run.log.legs().items()}
    for session in {command.session_id for command in run.log.of(Command)} - {None, *known}:
        transcript = session and find_transcript(session)
        if (
            session
            and transcript
            and (session == run.start.session_id or not find_lead(transcript, known, transcripts))
        ):
            known[session] = transcript
    return known


def _lines_due(run: Run, reader: TrackedRun, tallies: dict[str, "Tally"]) -> list[TokenEvent]:
    """Keep the log's counts level with the transcripts, which Claude Code deletes in time."""
    lines: list[TokenEvent] = []
    all_final = all(leg.final for leg in reader.legs.values())
    for key, agent in reader.agents.items():
        if key not in reader.from_the_log and (key in reader.counts or all_final or reader.children[key].stopped):
            kind = Recount if key in reader.counts else Specialist  # the second, if the hook never fired or was killed
            lines += _unless_logged(run, _child_line(kind, reader, key, tallies[agent.agent_id]))
    for session, leg in reader.legs.items():
        if (session, None) not in reader.from_the_log:
            line = _line(Conductor, reader, tallies[reader.roster.id(session)], session_id=session, final=leg.final)
            lines += _unless_logged(run, line)
    return lines


def _line(kind: type[TokenEvent], reader: TrackedRun, tally: "Tally", **fields: Any) -> TokenEvent:
    missing = sorted({gap.reason for gap in tally.missing} - set(ABOUT_THE_LOG))
    agent_id = reader.roster.id(fields["session_id"], fields.get("agent_id"))
    if agent_id in reader.parents_of_unlogged:
        missing.append("a child of this agent has no count in the log")
    fields["calls_on_disk"] = reader.roster.calls_on_disk.get(agent_id, 0)
    fields |= tally.terms()._asdict()
    return kind(turns=tally.turns, tokens=tally.tokens(), models=tally.models, missing=missing, **fields)


def _child_line(kind: type[TokenEvent], reader: TrackedRun, key: Key, tally: "Tally") -> TokenEvent:
    agent, named_attempt = reader.agents[key], reader.children[key].attempt_id
    why = reader.roster.unattributed.get(agent.agent_id)
    holds_it = why is None and reader.roster.attempts[agent.name or ""][0] == agent.agent_id
    note = None
    if not holds_it:
        note = f"unattributed: {why}" if why else f"counted with its parent, under {agent.name}"
    attempt = named_attempt if holds_it or named_attempt not in reader.spawns else None
    return _line(kind, reader, tally, session_id=key[0], agent_id=key[1], attempt_id=attempt, note=note)


def _unless_logged(run: Run, event: TokenEvent) -> list[TokenEvent]:
    def counts(line: TokenEvent) -> tuple[Any, ...]:
        return line.turns, line.models, line.final, [] if isinstance(event, Specialist) else line.missing

    logged = run.log.counts().get((event.session_id, event.agent_id))
    return [] if logged and counts(logged) == counts(event) else [event]


def _has_moved_on(leg: LegEvent) -> bool:
    last, until = live.last_activity(leg.transcript), leg.windows[-1][1]
    return leg.ended or last is None or until is None or last >= until


def _nothing_to_wait_for(reader: TrackedRun, tallies: dict[str, "Tally"]) -> bool:
    legs = reader.legs.values()
    if not legs or not all(leg.final for leg in legs) or reader.log.worked_after_final():
        return False
    # A late flush, or the total that the client writes when it exits, may yet fill these.
    gaps = (gap for tally in tallies.values() for gap in tally.missing if gap.in_total)
    return all(map(_has_moved_on, legs)) or not any(gap.closable or gap.reason == NOT_ON_DISK for gap in gaps)
