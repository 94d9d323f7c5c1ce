"""Account for a run while it happens. These are `fullcount track` and `fullcount hook` as functions."""

import importlib
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from fullcount.track.diagnosis import doctor as doctor
    from fullcount.track.hooks import handle_hook as handle_hook
    from fullcount.track.orchestrator import close as close
    from fullcount.track.orchestrator import end_spawn as end_spawn
    from fullcount.track.orchestrator import raise_checkpoint as raise_checkpoint
    from fullcount.track.orchestrator import resolve_checkpoint as resolve_checkpoint
    from fullcount.track.orchestrator import start as start
    from fullcount.track.orchestrator import start_spawn as start_spawn
    from fullcount.track.orchestrator import status as status
    from fullcount.track.settings import install_hooks as install_hooks
    from fullcount.track.settings import remove_hooks as remove_hooks
    from fullcount.track.state import active_runs as active_runs

Ending = Literal["complete", "no-handoff", "failed", "terminated"]

# Imported on first use, so that a hook with nothing to do imports almost nothing.
_HOMES = {
    **dict.fromkeys(("start", "start_spawn", "end_spawn", "close", "status"), "orchestrator"),
    **dict.fromkeys(("raise_checkpoint", "resolve_checkpoint"), "orchestrator"),
    **dict.fromkeys(("install_hooks", "remove_hooks"), "settings"),
    "active_runs": "state",
    "handle_hook": "hooks",
    "doctor": "diagnosis",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fullcount.track' has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
