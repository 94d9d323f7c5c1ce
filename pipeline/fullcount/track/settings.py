"""fullcount's entries in a project's Claude Code settings. Everything else in those files stays as it is."""

import json
import os
import re
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path
from typing import Any

from fullcount.common.errors import InputError
from fullcount.storage import files
from fullcount.track import state
from fullcount.track.hooks import EVENTS
from fullcount.track.state import PathLike

OURS = re.compile(r"""(?:^|[/\s'"])fullcount['"]? hook$""")
TIMEOUT_S = 60  # without one, Claude Code gives SessionEnd hooks 1.5 s in all


def install_hooks(project: PathLike = ".", *, local: bool = False) -> Path:
    """Register the hook for SubagentStop, Stop and SessionEnd, and return the settings file."""
    file = settings_files(project)[local]
    settings = load(file)
    hook = {"type": "command", "command": f"{shlex.quote(executable())} hook", "timeout": TIMEOUT_S}
    for event in EVENTS:
        ours = entries(settings, event)
        for installed in ours:
            installed["command"] = hook["command"]
        if not ours:
            settings.setdefault("hooks", {}).setdefault(event, []).append({"hooks": [hook]})
    _save(file, settings)
    return file


def remove_hooks(project: PathLike = ".") -> list[Path]:
    """Take the hook out of the project's shared and local settings, and return the files that had it."""
    loaded = {file: load(file) for file in settings_files(project)}
    changed = [file for file, settings in loaded.items() if any(entries(settings, event) for event in EVENTS)]
    for file in changed:
        settings = loaded[file]
        for event in EVENTS:
            _remove(settings, event)
        if not settings["hooks"]:
            del settings["hooks"]
        _save(file, settings)
    return changed


def _remove(settings: dict[str, Any], event: str) -> None:
    """Our hooks go, and with them whatever held nothing else."""
    if not (ours := entries(settings, event)):
        return
    kept = []
    for group in settings["hooks"][event]:
        others = [hook for hook in group.get("hooks", []) if hook not in ours]
        if others:
            kept.append(group | {"hooks": others})
        elif not group.get("hooks"):
            kept.append(group)
    settings["hooks"][event] = kept
    if not kept:
        del settings["hooks"][event]


def executable() -> str:
    """The script's full path, since Claude Code may be started with another PATH."""
    folders = (os.path.dirname(sys.executable), sysconfig.get_path("scripts"), os.environ.get("PATH", ""))
    if found := shutil.which("fullcount", path=os.pathsep.join(folders)):
        return os.path.abspath(found)
    raise InputError("the `fullcount` command is not installed; install the package with pip first")


def settings_files(project: PathLike) -> tuple[Path, Path]:
    folder = Path(project).expanduser()
    if not folder.is_dir():
        raise InputError(f"{project}: no such folder")
    return folder / ".claude" / "settings.json", folder / ".claude" / "settings.local.json"


def entries(settings: dict[str, Any], event: str) -> list[dict[str, Any]]:
    hooks = (hook for group in settings.get("hooks", {}).get(event, []) for hook in group.get("hooks", []))
    return [hook for hook in hooks if OURS.search(str(hook.get("command", "")))]


def load(file: Path) -> dict[str, Any]:
    try:
        settings: dict[str, Any] = json.loads(file.read_bytes().strip() or b"{}")
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise InputError(f"{file}: {files.cause(error)}") from None
    except ValueError as error:
        raise InputError(f"{file}: not valid JSON ({error}); it was left as it is") from None

    def objects(value: object) -> bool:
        return isinstance(value, list) and all(isinstance(item, dict) for item in value)

    if not (isinstance(settings, dict) and isinstance(settings.get("hooks", {}), dict)):
        raise InputError(f"{file}: the settings, and `hooks` in them, must be objects; it was left as it is")
    for event in EVENTS:
        groups = settings.get("hooks", {}).get(event, [])
        if not (objects(groups) and all(objects(group.get("hooks", [])) for group in groups)):
            raise InputError(f"{file}: `hooks.{event}` is not a list of hook groups; it was left as it is")
    return settings


def _save(file: Path, settings: dict[str, Any]) -> None:
    if settings != load(file):
        text = json.dumps(settings, indent=2, ensure_ascii=False) + "\n"
        try:
            state.write_whole(os.path.realpath(file), text.encode(errors="backslashreplace"))
        except OSError as error:
            raise InputError(f"{file}: {files.cause(error)}") from None
