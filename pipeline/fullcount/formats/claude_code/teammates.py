"""A teammate in a terminal pane is a session of its own, which its lead's total leaves out."""

import re
from typing import NamedTuple

import stringzilla

from fullcount.source import UNREADABLE, Source

MEMBER = re.compile(rb'"isSidechain": ?false, ?"teamName": ?"([^"\\]+)", ?"agentName": ?"(?!team-lead")([^"\\]+)"')
OWN_TIME = re.compile(rb'"timestamp": ?"([-+:.0-9TZ]+)"')
SESSION_FILE = re.compile(r"[0-9a-f-]{36}\.jsonl")


class Teammate(NamedTuple):
    began: str
    session: str
    name: str  # name@team, as its lead knows it
    path: str


def identify(file: Source) -> Teammate | None:
    head = file.head
    if not (stringzilla.contains(head, b'"agentName"') and (member := MEMBER.search(head))):
        return None
    began = OWN_TIME.search(head, member.end())
    name = b"%b@%b" % (member[2], member[1])
    session = file.name.removesuffix(".jsonl")
    return Teammate(began[1].decode() if began else "", session, name.decode(errors="replace"), file.path)


def beside(lead: Source) -> list[Teammate]:
    """The teammates, of any team, in the lead's folder, from the earliest."""
    found = []
    for file in lead.parent.children():
        if SESSION_FILE.fullmatch(file.name):
            try:  # a new Source, since a look at a file's start does not make it an input that was read
                found.append(identify(Source(file.path, file.label, file.options, file.seen)))
            except UNREADABLE:
                continue
    return sorted(filter(None, found))


def spawn_id(name: str) -> str:
    return f"teammate/{name}"
