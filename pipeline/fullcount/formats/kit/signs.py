"""Recognising a format by what the start of a file holds."""

import re
from itertools import islice

import stringzilla

from fullcount.formats.source import Source

STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')


def has_any(head: bytes, words: tuple[bytes, ...]) -> bool:
    return any(stringzilla.contains(head, word) for word in words)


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
