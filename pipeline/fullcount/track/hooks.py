"""The hook's entry point. It imports the rest only when there is a run to look at."""

import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from fullcount.track import markers, state

EVENTS = ("SubagentStop", "Stop", "SessionEnd")
WAKING = ("subagent", "workflow")  # tasks whose end wakes the session; a teammate is listed even while it idles


class HookEvent(NamedTuple):
    event: str
    session: str
    transcript: str
    child: str | None = None
    child_transcript: str | None = None
    last_message: object = None
    running: frozenset[str] | None = None  # background children; None where the client does not say


class Unusable(Exception):
    """Why the hook cannot do its job."""


def handle_hook(payload: bytes | str | Mapping[str, Any]) -> None:
    """Record a Claude Code hook event in the runs that it belongs to. Never raises; failures go to `hook.log`."""
    subject = "hook"
    try:
        if hook := _parse(payload):
            subject = f"{hook.event} of {hook.child or hook.session}"
            named = markers.of_child(hook.child_transcript).run_dir if hook.child_transcript else None
            if named or state.active_runs():
                from fullcount.track.update import on_hook

                on_hook(hook, named)
    except Exception as error:
        message = f"{subject}: {error if isinstance(error, Unusable) else f'{type(error).__name__}: {error}'}"
        print(f"fullcount {message!a}", file=sys.stderr)
        with suppress(OSError):
            state.note(message)


def _parse(payload: bytes | str | Mapping[str, Any]) -> HookEvent | None:
    try:
        fields = payload if isinstance(payload, Mapping) else json.loads(payload)
    except ValueError as error:
        raise Unusable(f"the payload is not JSON ({error})") from None

    def text(name: str) -> str:
        value = fields.get(name) if isinstance(fields, Mapping) else None
        if not (value and isinstance(value, str)):
            raise Unusable(f"the payload has no `{name}`")
        return value

    def file(name: str) -> str:
        return os.path.abspath(os.path.expanduser(text(name)))

    if (event := text("hook_event_name")) not in EVENTS:
        return None
    hook = HookEvent(
        event, text("session_id"), file("transcript_path"), last_message=fields.get("last_assistant_message")
    )
    if event == "SubagentStop":
        return hook._replace(child=text("agent_id"), child_transcript=file("agent_transcript_path"))
    if isinstance(tasks := fields.get("background_tasks"), list):
        children = (task for task in tasks if isinstance(task, dict) and task.get("type") in WAKING)
        ongoing = (task for task in children if task.get("status") in ("running", "pending"))
        return hook._replace(running=frozenset(str(task.get("id")) for task in ongoing))
    return hook
