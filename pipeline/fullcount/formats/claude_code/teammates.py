"""A teammate in a terminal pane is a session of its own, which its lead's total leaves out."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import stringzilla

from fullcount.formats.kit.gaps import TIMESTAMP
from fullcount.formats.source import UNREADABLE, Source

MEMBER = re.compile(rb'"isSidechain": ?false, ?"teamName": ?"([^"\\]+)", ?"agentName": ?"(?!team-lead")([^"\\]+)"')
# What a lead is told when a teammate stops. It wakes the lead.
STOPPED = re.compile(
    r'<teammate-message teammate_id="([^"]+)"[^>]*>\s*(\{"type": ?"(?:idle_notif|shutdown_approved).*)'
)
SLACK_S = 5  # between a teammate's last line and its saying that it is idle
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
    began = TIMESTAMP.search(head, member.end())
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


def stops(message: str) -> Iterator[tuple[str, str]]:
    """The name of each teammate that the message shows to have stopped, and when."""
    for name, notice in STOPPED.findall(message):
        time = TIMESTAMP.search(notice.encode(errors="replace")) if "idle_notification" in notice[:30] else None
        yield name, time[1].decode() if time else ""


def spawn_id(name: str) -> str:
    return f"teammate/{name}"
