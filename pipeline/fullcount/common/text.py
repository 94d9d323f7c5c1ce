"""Users' text, made safe to show."""

import re

CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
PATH = re.compile(r"^[/\\]|^~/|^~.*/.*/|[:/]/|:\\")  # OpenRouter's aliases are `~maker/name`


def printable(text: str) -> str:
    """Control characters as escapes, so that a name cannot move the cursor or start a line."""
    return CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def without_folders(name: str | None) -> str | None:
    """A local model is named by its path, which tables must not hold."""
    if name and PATH.search(name):
        return name.replace("\\", "/").rstrip("/").rpartition("/")[2]
    return name
