"""Short forms of long names, for the screen, the page and figures. An arm has the same one wherever it is shown."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate, pairwise

from msgspec import structs

from fullcount.summary.document import Block, Bullets, Cell, Document, Section, Table

LONGEST, SHORTENED = 40, 30  # characters: of a name that stays whole, and about those of one that does not
OF_RUNS = ("by_instance", "release")  # tables that readers search by the whole name
# With what goes before it. A version or a date, such as 4-5 or 2025-09-15, is one word.
WORD = re.compile(r"[\W_]*(?:\d(?:\d|[-.]\d){1,15}|[^\W_]{1,16})|[\W_]+")


def short_names(names: Iterable[str]) -> dict[str, str]:
    """A long name keeps its start, and the words at which it parts from the others: `anthropic/claude…high`."""
    words = {name: WORD.findall(name) for name in names}
    starts = Counter(start for parts in words.values() for start in ("", *accumulate(parts)))

    def shortened(parts: list[str]) -> str:
        sharing = [starts[start] for start in ("", *accumulate(parts))]
        kept = {at for at, (before, after) in enumerate(pairwise(sharing)) if after < before}
        kept |= {at - 1 for at in kept if at and not any(map(str.isalpha, parts[at]))}  # what a number counts
        for at in range(len(parts)):
            if at and sum(len(parts[word]) for word in kept | {at}) > SHORTENED:
                break
            kept.add(at)
        text = "".join(part if at in kept else "…" for at, part in enumerate(parts))
        return re.sub(r"…[\W_]*", "…", text)

    short = {name: shortened(parts) if len(name) > LONGEST else name for name, parts in words.items()}
    uses = Counter(short.values())
    return {name: form if uses[form] == 1 else name for name, form in short.items()}


class Shortener:
    """Rewrites texts that mention the names. One that is part of a path or a run's id stays whole."""

    def __init__(self, names: Iterable[str]) -> None:
        self.short = {name: form for name, form in short_names(names).items() if form != name}
        self.used: set[str] = set()
        either = "|".join(map(re.escape, sorted(self.short, key=len, reverse=True)))
        self._mention = re.compile(rf"""(?<![^\s"(])(?:{either})(?=[.,:;)"]*(?:\s|$)|'s\b)""")

    def text(self, text: str) -> str:
        def short(mention: re.Match[str]) -> str:
            self.used.add(mention[0])
            return self.short[mention[0]]

        return self._mention.sub(short, text) if self.short else text

    def document(self, document: Document) -> Document:
        if not self.short:
            return document
        sections = [replace(section, blocks=list(map(self._block, section.blocks))) for section in document.sections]
        return Document(document.title, sections)

    def with_key(self, document: Document) -> Document:
        """Ends with a table of the names that have been shortened."""
        shown = self.document(document)
        key = Table("names", ["Shown as", "Name"], [[Cell(self.short[name]), Cell(name)] for name in sorted(self.used)])
        return Document(shown.title, shown.sections + [Section("names", "Names in full", [key])] * bool(self.used))

    def _block(self, block: Block) -> Block:
        if isinstance(block, Table) and block.name not in OF_RUNS:
            rows = [[structs.replace(cell, text=self.text(cell.text)) for cell in row] for row in block.rows]
            return replace(block, rows=rows)
        if isinstance(block, Bullets):
            return Bullets(list(map(self.text, block.items)))
        return self.text(block) if isinstance(block, str) else block
