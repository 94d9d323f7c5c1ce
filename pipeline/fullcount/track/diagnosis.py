"""Prove that a project's hooks work, by running the commands in its settings on transcripts that Claude Code wrote."""

import json
import os
import subprocess
import tempfile
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from fullcount.formats.bureau.log import ACCOUNTING, LOG, Specialist
from fullcount.track import settings, state
from fullcount.track.hooks import EVENTS
from fullcount.track.run import read_log

ATTEMPT = "doctor-1"
# What the model server recorded while the samples were written.
CHILD_PROCESSED = 28_083
RUN_PROCESSED = 87_436


class Check(NamedTuple):
    passed: bool
    detail: str


def doctor(project: state.PathLike = ".") -> list[Check]:
    """Each check, in order. The trial run is in a temporary folder, apart from real runs."""
    loaded = [settings.load(file) for file in settings.settings_files(project)]
    commands = {event: hook["command"] for event in EVENTS for one in loaded for hook in settings.entries(one, event)}
    absent = [event for event in EVENTS if event not in commands]
    if absent:
        checks = [Check(False, f"no hook is installed for {', '.join(absent)}; run `fullcount hook install`")]
    else:
        checks = [Check(True, f"hooks are installed for {', '.join(EVENTS)}")]
    if (loaded[0] | loaded[1]).get("disableAllHooks"):
        checks.append(Check(False, "`disableAllHooks` is set in the project's settings"))
    checks.append(_state_folder())
    if absent:
        return checks
    try:
        with tempfile.TemporaryDirectory() as scratch:
            return checks + _trial(Path(scratch), Path(project).expanduser().resolve(), commands)
    except subprocess.CalledProcessError as error:
        return [*checks, Check(False, f"`{error.cmd}` exits with {error.returncode}: {error.stderr.strip()[-300:]}")]
    except subprocess.TimeoutExpired as error:
        return [*checks, Check(False, str(error))]


def _state_folder() -> Check:
    try:
        with state.locked():
            return Check(True, f"pointers go to {state.path('active')}, and failures to {state.path('hook.log')}")
    except OSError as error:
        return Check(False, f"{state.path()} cannot be used: {error}")


def _trial(scratch: Path, project: Path, commands: dict[str, str]) -> list[Check]:
    run = scratch / "run"
    environment = os.environ | {
        state.HOME_VARIABLE: str(scratch / "state"),
        "CLAUDE_PROJECT_DIR": str(project),
        "CLAUDE_CODE_SESSION_ID": "",
    }

    def execute(command: str | list[str], stdin: str = "") -> None:
        subprocess.run(
            command, shell=isinstance(command, str), input=stdin, cwd=project, env=environment,
            capture_output=True, text=True, timeout=settings.TIMEOUT_S, check=True,
        )  # fmt: skip

    def sample(name: str) -> str:
        text = (resources.files("fullcount.track") / "sample" / name).read_text()
        return text.replace("@SCRATCH@", json.dumps(str(scratch))[1:-1])

    for name in ("session.jsonl", "agent.jsonl"):
        (scratch / name).write_text(sample(name))
    track = [settings.executable(), "track"]
    execute([*track, "start", str(run)])
    execute([*track, "spawn", "start", str(run), ATTEMPT])
    execute(commands["SubagentStop"], sample("SubagentStop.json"))
    events = [
        (event.attempt_id, (event.tokens or {}).get("processed")) for event in read_log(str(run / LOG)).of(Specialist)
    ]
    execute([*track, "spawn", "end", str(run), ATTEMPT])
    execute([*track, "close", str(run)])
    execute(commands["Stop"], sample("Stop.json"))
    total = json.loads((run / ACCOUNTING).read_text())["tokens"]["processed_total"]
    checks = [
        Check(
            events == [(ATTEMPT, CHILD_PROCESSED)],
            f"SubagentStop wrote {len(events)} SPAWN-TOKEN-EVENT of 1, with "
            f"{sum(count or 0 for _, count in events):,} processed tokens of {CHILD_PROCESSED:,}",
        ),
        Check(
            total == {"value": RUN_PROCESSED, "confidence": "exact"},
            f"Stop left the total {total['confidence']}, at {total['value'] or 0:,} of {RUN_PROCESSED:,}",
        ),
    ]
    notes = scratch / "state" / "hook.log"
    return checks + [Check(False, line) for line in (notes.read_text().splitlines() if notes.exists() else ())]
