"""The text of a first study file."""

import posixpath
import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from fullcount.common.text import printable
from fullcount.formats.table.propose import inline, quoted
from fullcount.study import FORMAT_VERSION
from fullcount.tools.init.names.layout import literal

WIDTH = 110
SCORERS = re.compile(r"graded by (.+?), of (.+); `scorer` under")
OPENING = f"""\
# Paths are relative to this file, and every key is optional.
format_version = {FORMAT_VERSION}

# baseline = "solo"   # the arm that the others are compared with; default: solo, else the first by name
"""
NO_OUTCOMES = """\
# No grades were found. Give them as a table with arm, instance, attempt and resolved or score:
# [[outcomes]]
# path = "outcomes.csv"
"""
CLOSING = """\
# [[exclusions]]      # only where the grading failed; an agent's own failure is a loss
# instance = "task-1"
# reason = "the gold patch fails"

# [[prices.rates]]    # dollars per million tokens, for models with no list price
# model = "my-model"
# input_mtok = 1.0
# output_mtok = 4.0
"""


@dataclass
class Entry:
    section: str
    path: str
    keys: dict[str, Any] = field(default_factory=dict)
    comments: list[str] = field(default_factory=list)  # what only the user can settle
    wanted: list[str] = field(default_factory=list)  # the files or folders that the path was made for
    skip: list[str] = field(default_factory=list)

    def doubt(self, question: str) -> None:
        """It makes new keys and comments, since a copy of the entry may share them."""
        self.keys = self.keys | {"estimated": True}
        self.comments = [*self.comments, as_doubt(question)]


def as_doubt(question: str) -> str:
    return f"{question} The counts are estimates until you remove `estimated`."


def draft(entries: list[Entry], prefix: str, notes: list[str] | None = None, closing: str = "") -> str:
    """`prefix` leads from the study file to the folder."""

    def from_file(path: str) -> str:
        return posixpath.normpath(f"{literal(prefix)}/{path}")

    def text(entry: Entry) -> str:
        skip = {"skip": [from_file(path) for path in entry.skip]} if entry.skip else {}
        keys = {"path": from_file(entry.path)} | skip | entry.keys
        lines = [
            f"{key} = {inline(value) if isinstance(value, dict) else quoted(value)}" for key, value in keys.items()
        ]
        return "\n".join((*map(comment, entry.comments), f"[[{entry.section}]]", *lines, ""))

    remarks = ["".join(f"{comment(note)}\n" for note in notes)] if notes else []
    return "\n".join(filter(None, (OPENING, *map(text, entries), *remarks, closing)))


def comment(text: str) -> str:
    return textwrap.fill(printable(text), WIDTH, initial_indent="# ", subsequent_indent="#   ", break_on_hyphens=False)


def shared_scorer(problems: Iterable[str]) -> str:
    """Inspect tasks with different headline scores are graded alike, if they have a scorer in common."""
    fits = [fit for detail in problems if (fit := SCORERS.match(detail))]
    shared = [name for fit in fits[:1] for name in fit[2].split(", ") if all(name in f[2].split(", ") for f in fits)]
    if len({fit[1] for fit in fits}) < 2 or not shared:
        return ""
    question = "The tasks' headline scores differ. Is this one, which they share, the grade?"
    return f"{comment(question)}\n[inspect]\nscorer = {quoted(shared[:1])}\n\n"


def vouch(writers: list[str]) -> str:
    """Only the user can know where a program of their own got its counts."""
    question = "Are the counts from {} the provider's own? They are estimates until you say so:"
    return "".join(f"{comment(question.format(w))}\n# [[writers]]\n# name = {quoted(w)}\n\n" for w in writers)
