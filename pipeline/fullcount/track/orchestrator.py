"""What only the orchestrator can observe: when things happen, and which attempts are rework. Never a token count.

Each recording function returns a receipt. A session whose tool call prints one is thereby the run's conductor.
"""

import os
import secrets
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from typing import Any, get_args

from fullcount.common.errors import InputError
from fullcount.common.terms import SpawnEnd
from fullcount.formats.bureau import log
from fullcount.formats.bureau.log import LOG, CheckpointEvent, Command, E, Interval, RunEvent, SpawnEvent
from fullcount.storage import files
from fullcount.track import state
from fullcount.track.markers import ATTEMPT_ID
from fullcount.track.run import RECEIPT, NotStarted, Run, read_log, receipt_digest
from fullcount.track.state import PathLike
from fullcount.track.update import refresh


def start(run_dir: PathLike, *, arm: str | None = None, instance: str | None = None) -> str:
    """Open a run, or join one that is open from another session. `arm` and `instance` place it in a comparison."""
    folder = state.resolved(run_dir)
    if "\n" in folder:
        raise InputError("a run's path cannot hold a line break, since prompts name it on one line")
    with _writing(run_dir), state.locked():
        try:
            run = Run(folder)
        except NotStarted:
            path = os.path.join(folder, LOG)
            os.makedirs(folder, exist_ok=True)
            if read_log(path).of(log.TokenEvent):
                raise InputError(f"{run_dir}: its {LOG} holds another run's counts; use a new folder") from None
            event = RunEvent("started", secrets.token_hex(6), arm, instance, log.FORMAT_VERSION)
            receipt = _sign(event)
            state.activate(folder)
            state.append(path, log.render(event))
            return receipt
        if run.closed:
            raise InputError(f"{run_dir}: this run is closed; use a new folder, or record a spawn to go on with it")
        if (arm or run.start.arm, instance or run.start.instance) != (run.start.arm, run.start.instance):
            raise InputError(f"{run_dir}: this run was started with another arm or instance")
    return _record(run_dir, lambda run: RunEvent("joined", run.start.run_id))


def start_spawn(run_dir: PathLike, attempt_id: str, *, role: str | None = None, rework: bool = False) -> str:
    """Record that a child is about to be spawned. `rework` says that it redoes an earlier attempt's work."""

    def event(run: Run) -> Command:
        _require_new("attempt", attempt_id, run.log.spawns())
        return SpawnEvent(attempt_id, "started", role or attempt_id.rstrip("0123456789").rstrip("-_"), rework=rework)

    return _record(run_dir, event)


def end_spawn(run_dir: PathLike, attempt_id: str, *, status: SpawnEnd = "complete") -> str:
    if status not in get_args(SpawnEnd):
        raise InputError(f"a spawn ends as {', '.join(get_args(SpawnEnd))}, not {status!r}")

    def event(run: Run) -> Command:
        return SpawnEvent(attempt_id, status, _open("attempt", attempt_id, run.log.spawns()).role)

    return _record(run_dir, event)


def raise_checkpoint(run_dir: PathLike, checkpoint_id: str) -> str:
    """Record that the run now waits for a person."""

    def event(run: Run) -> Command:
        _require_new("checkpoint", checkpoint_id, run.log.checkpoints())
        return CheckpointEvent(checkpoint_id, "raised")

    return _record(run_dir, event)


def resolve_checkpoint(run_dir: PathLike, checkpoint_id: str) -> str:
    def event(run: Run) -> Command:
        return CheckpointEvent(_open("checkpoint", checkpoint_id, run.log.checkpoints()).id, "resolved")

    return _record(run_dir, event)


def close(run_dir: PathLike) -> str:
    """Close out, and write `accounting.json`. It stays partial until the conductor's session next stops."""
    return _record(run_dir, lambda run: None if run.closed else RunEvent("closed", run.start.run_id))


def status(run_dir: PathLike) -> dict[str, Any]:
    """The accounting as the transcripts now stand. A closed run's `accounting.json` is refreshed too."""
    with _writing(run_dir):
        return refresh(Run(run_dir).folder)


def _record(run_dir: PathLike, make: Callable[[Run], Command | None]) -> str:
    with _writing(run_dir):
        with state.locked():
            run, receipt = Run(run_dir), ""
            if event := make(run):
                receipt = _sign(event)
                state.activate(run.folder)  # again, if the run had finished
                run.append(event)
        if run.closed:
            refresh(run.folder)
    return receipt


def _sign(event: Command) -> str:
    secret = secrets.token_hex(8)
    event.receipt, event.session_id = receipt_digest(secret), os.environ.get("CLAUDE_CODE_SESSION_ID") or None
    return RECEIPT + secret


def _require_new(noun: str, name: str, known: Container[str]) -> None:
    if not ATTEMPT_ID.fullmatch(name):
        raise InputError(f"{noun} id {name!r}: use up to 80 letters and digits, with any of _ - . : @ + between them")
    if name in known:
        raise InputError(f"{noun} `{name}` is already recorded; give each one a new id")


def _open(noun: str, name: str, known: dict[str, Interval[E]]) -> E:
    """The opening line of a spawn or checkpoint that has not ended."""
    still_open = {key: interval.first for key, interval in known.items() if interval.closed is None}
    if name not in still_open:
        cause = "has already ended" if name in known else "was never opened"
        raise InputError(f"{noun} `{name}` {cause}; open now: {', '.join(still_open) or 'none'}")
    return still_open[name]


@contextmanager
def _writing(run_dir: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename or os.fspath(run_dir)}: {files.cause(error)}") from None
