"""Names that spell out a working directory or a home folder, and the digests that stand for them in all output."""

import hashlib
import os
import re

from fullcount.storage import files

# Claude Code writes /srv/demo as -srv-demo.
PROJECT_FOLDER = re.compile(r"-(?!no-)\w[^-]*-+[^-].*")
ROOTS = r"app|code|data|home|media|mnt|opt|private|repo|root|scratch|srv|testbed|tmp|Users|var|Volumes|work\w*"
# The forms that no arm or instance has by chance.
WORKING_DIRECTORY = re.compile(
    rf"""
      -(?:{ROOTS})(?:-.*)?
    | --(?:wsl\W|.*-(?:home|Users)-).*        # a network share
    | --[^-].*--                              # Pi
    | [A-Za-z]--\w.*                          # C:\work
    | .*(?:^_|[-_]-|%2[Ff]|%5[Cc]|\\)(?:home|Users)(?:[-_\\]|%2[Ff]|%5[Cc]).+
    """,
    re.VERBOSE,
)
UNDER_PROJECTS = re.compile(r"(?:home|Users|)-.+")  # Cursor leaves the first dash out
STAND_IN = re.compile(r"(?:project|user|folder)-([0-9a-f]{8})")
PART_OF_ID = re.compile(r"[^/@:]+")
IN_TEXT = re.compile(r"(?<=`)[^`]+(?=`)|[^\s`'\"()=]+")
ABSOLUTE = re.compile(r"(?:file://|~[\w.-]*|[A-Za-z]:)?[/\\][^/\\].*")
# An absolute path, alone or as the end of an id that is made of names.
LOCAL_PATH = re.compile(
    rf"(?<![^/@:])(?:(?:file://)?/(?:{ROOTS})/|[A-Za-z]:[/\\]|\\(?:home|Users|\\[\w.$-]+)\\).*", re.S
)


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]


def _may_be_private(text: str) -> bool:
    """Quick to rule out, and true of all that holds a name to hide, except this user's own home."""
    return "home" in text or "Users" in text or "--" in text or "/-" in f"/{text}" or "@-" in text or ":-" in text


def hide_name(name: str, parent: str = "") -> str:
    """A file's or folder's name. `parent` is the path of the folder that holds it."""
    above = parent.rpartition("/")[2]
    if _may_be_private(name) and (
        PROJECT_FOLDER.fullmatch(name)
        or WORKING_DIRECTORY.fullmatch(name)
        or (above == "projects" and UNDER_PROJECTS.fullmatch(name))
    ):
        return f"project-{_digest(name)}"
    if not (name and above) or name.endswith((".json", ".jsonl")) or STAND_IN.fullmatch(name):
        return name
    is_home = (above in ("home", "Users") and name[0] != ".") or f"{parent}/{name}" == os.environ.get("HOME")
    return f"user-{_digest(name)}" if is_home else name


def hide_path(path: str) -> str:
    """The path with as many parts as before, so that `..` still leads where it did."""
    if not (path.startswith("/") or _may_be_private(path)):
        return path
    parts = path.split("/")
    return "/".join(hide_name(name, "/".join(parts[:index])) for index, name in enumerate(parts))


def hide_value(value: str) -> str:
    """An arm, instance or id, which may come from a folder's name or be a working directory itself."""
    if "\\" in value or "//" in f"/{value}" or ":/" in value or "@/" in value:  # far quicker than the pattern
        value = LOCAL_PATH.sub(lambda path: f"project-{_digest(path[0])}", value)
    if not _may_be_private(value):
        return value
    return PART_OF_ID.sub(lambda part: hide_name(part[0]) if WORKING_DIRECTORY.fullmatch(part[0]) else part[0], value)


def hide_text(text: str) -> str:
    """A message, with no more of an absolute path than its last name."""

    def hide(found: re.Match[str]) -> str:
        if not ABSOLUTE.fullmatch(word := found[0]):
            return hide_path(word)
        path = word.replace("\\", "/").rstrip("/")
        return "…/" + hide_path(path).rpartition("/")[2] if path.count("/") > 1 or "." in path else word

    return IN_TEXT.sub(hide, text) if "/" in text or "\\" in text or "-" in text or _may_be_private(text) else text


def seal(path: str) -> str:
    """A path that names no folder, and that `unseal` can follow only where the folders are."""
    if files.is_remote(path):  # listing a bucket from its top may not be allowed
        return hide_path(path)
    return "/".join(name if name in ("", ".", "..") else f"folder-{_digest(name)}" for name in path.split("/"))


def unseal(path: str) -> str:
    """An absolute path with each stand-in replaced by the name that it stands for, if that is there."""
    found = ""
    for index, name in enumerate(path.split("/")):
        if stand_in := STAND_IN.fullmatch(name):
            name = next((other for other in _names_in(found or "/") if _digest(other) == stand_in[1]), name)
        found += f"/{name}" if index else name
    return found


def _names_in(folder: str) -> list[str]:
    try:
        return [entry.name for entry in files.entries(folder)]
    except OSError:  # /home may be closed to listing
        return os.environ.get("HOME", "").split("/")
