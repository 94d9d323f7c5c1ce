"""Recognising a format by what the start of a file holds, or by the folder that it lies in."""

import re
from collections.abc import Callable
from itertools import islice, repeat

import stringzilla

from fullcount.formats.source import COMPRESSED, Source

STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')


def has_any(head: bytes, words: tuple[bytes, ...]) -> bool:
    return any(map(stringzilla.contains, repeat(head), words))


class Sign:
    """A field that marks a format. Each match holds one of the words, which are much quicker to look for."""

    def __init__(self, pattern: bytes, *words: bytes) -> None:
        self.pattern = re.compile(pattern)
        self.words = words

    def is_in(self, source: Source) -> bool:
        """Whether an outermost object in the file's head has the field. Other formats embed these harnesses' events."""
        head = source.head
        if not has_any(head, self.words):
            return False
        for found in islice(self.pattern.finditer(head), 8):
            start = head.rfind(b"\n{", 0, found.start()) + 1
            before = STRING.sub(b"", head[start : found.start()])
            if before.lstrip().startswith(b"{") and before.count(b"{") - before.count(b"}") == 1:
                return True
        return False


class SideFiles:
    """A harness's settings, prompts, indexes and caches, which add nothing to its logs.

    `pattern` is for a path below the harness's folder. That folder is known by holding one of the `markers`.
    """

    def __init__(self, pattern: str, *markers: str) -> None:
        self.pattern = re.compile(rf"(?=/({pattern})$)")
        self.markers = markers

    def include(self, source: Source) -> bool:
        homes = (source / ("../" * (found[1].count("/") + 1)) for found in self.pattern.finditer(source.path))
        return any(home.find(marker) for home in homes for marker in self.markers)


def entry_named(name: str, folder: Source, names: set[str], test: Callable[[Source], bool]) -> str | None:
    """For a format's `entry`: the file's name as stored, which may be compressed, if it passes the test."""
    file = folder.find(name) if any(name + suffix in names for suffix in ("", *COMPRESSED)) else None
    return file.path.rpartition("/")[2] if file and test(file) else None
