"""The `RUN_DIR:` and `Attempt ID:` lines of a prompt. Quoted ones do not count. Standard library only."""

import json
import os
import re
import textwrap
from typing import Any, NamedTuple

ATTEMPT_ID = re.compile(r"\w(?:[\w.:@+-]{0,78}\w)?")
QUOTED = re.compile(r"^[ \t]*(```|~~~).*?(?:^[ \t]*\1|\Z)|^(?: {0,3}>| {4}|\t)[^\n]*", re.MULTILINE | re.DOTALL)
# A marker opens a line, a list item or a sentence, or follows the other marker.
OPENING = r"(?:^ *(?:[-*] +)?|[.!?\]] +)"
RUN_DIR = re.compile(OPENING + r"\**RUN_DIR\**:\** *(.+?) *(?=[,;]? *\**Attempt ID\**:|$)", re.MULTILINE)
ATTEMPT = re.compile(
    rf"(?:{OPENING}|RUN_DIR\**:[^\n]*?)\**Attempt ID\**:\** *[`\"']?({ATTEMPT_ID.pattern})", re.MULTILINE
)
# A workflow's agent is first shown what the user asked of the conductor, and only then its own task.
RELAYED_REQUEST = re.compile(r"\[Workflow harness \W+user request]")


class Prompt(NamedTuple):
    time: str | None = None
    run_dir: str | None = None  # resolved
    attempt_id: str | None = None


def of_child(transcript: str) -> Prompt:
    """What the first user message of a child's transcript says."""
    if not os.path.isfile(transcript):
        return Prompt()
    with open(transcript, "rb") as lines:
        for text in lines:
            if (line := _user_line(text)) is not None and not RELAYED_REQUEST.match(_text(line)):
                return _prompt(line)
    return Prompt()


def of_line(text: bytes) -> Prompt:
    """What a line of a session's transcript says, if it is something that the user wrote."""
    line = _user_line(text)
    return Prompt() if line is None or "<task-notification>" in _text(line) else _prompt(line)


def _user_line(text: bytes) -> dict[str, Any] | None:
    try:
        line = json.loads(text)
    except (ValueError, RecursionError):
        return None
    is_user = isinstance(line, dict) and line.get("type") == "user" and isinstance(line.get("message"), dict)
    return line if is_user and not (line.get("isMeta") or line.get("isCompactSummary")) else None


def _text(line: dict[str, Any]) -> str:
    content = line["message"].get("content")
    if isinstance(content, list):
        return "\n".join(str(block["text"]) for block in content if isinstance(block, dict) and "text" in block)
    return content if isinstance(content, str) else ""


def _prompt(line: dict[str, Any]) -> Prompt:
    text = QUOTED.sub("", textwrap.dedent(_text(line).replace("\r\n", "\n")))
    runs = list(RUN_DIR.finditer(text))
    # A second RUN_DIR opens a prompt that is being quoted.
    attempt = ATTEMPT.search(text, 0, runs[1].start() if len(runs) > 1 else len(text))
    folder = _folder(runs[0][1], str(line.get("cwd") or "")) if runs else None
    return Prompt(line.get("timestamp"), folder, attempt and attempt[1])


def _folder(value: str, cwd: str) -> str:
    """The path may hold spaces, or be followed by more of the sentence."""
    words = value.replace("\0", "").split(" ")[:16]
    guesses = (" ".join(words[:count]).rstrip(".,;").strip("`\"'") for count in range(len(words), 0, -1))
    paths = [os.path.realpath(os.path.join(cwd, os.path.expanduser(guess))) for guess in guesses]
    return next(filter(os.path.isdir, paths), paths[-1])
