"""Home-made files, grouped by their shape."""

import posixpath
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fullcount.formats.table.propose import meaning, words
from fullcount.tools.init.names.layout import STAMP
from fullcount.tools.init.records.shapes import Level, run_level

SAMPLE = 2000  # of a file's records


@dataclass
class Document:
    label: str
    records: list[Any]
    is_bare: bool = False  # it maps tasks straight to verdicts

    def __post_init__(self) -> None:
        only = self.records[0] if len(self.records) == 1 and isinstance(self.records[0], dict) else {}
        is_named_so = re.search("result|resolved|grade|verdict", posixpath.basename(self.label))
        if (
            is_named_so
            and len(only) > 3
            and all(type(value) is bool and not meaning(key) for key, value in only.items())
        ):
            self.records, self.is_bare = [{key: {"resolved": value} for key, value in only.items()}], True

    @cached_property
    def level(self) -> Level | None:
        return run_level(self.records[:SAMPLE])

    @cached_property
    def place(self) -> tuple[int, str]:
        return self.label.count("/"), posixpath.splitext(self.label.removesuffix(".gz"))[1]

    @cached_property
    def name(self) -> str:
        """With its numbers and ids left out. One that is little else needs its folder."""
        name = re.sub(rf"{STAMP}|\d+", "#", posixpath.basename(self.label))
        return name if re.search("[a-z]{3}.*[.]", name) else f"{posixpath.dirname(self.label)}/{name}"


def alike(documents: list[Document]) -> list[list[Document]]:
    """Files at one depth with the same fields. A file with no figures joins those that are named like it."""
    groups: list[tuple[Document, Level, set[str], list[Document]]] = []
    for document in sorted(documents, key=lambda item: -len(item.level.fields) if item.level else 0):
        level = document.level
        for first, model, names, members in groups:
            if first.place != document.place:
                continue
            is_named_alike = document.name in names
            if level is None or level.depth != model.depth:
                fits = is_named_alike and (level is None or (len(members) > 1 and level.depth < model.depth))
            else:
                shared = len(level.fields.keys() & model.fields.keys())
                counts = ({name for name in other.fields if "tokens" in words(name)} for other in (level, model))
                is_alike = 2 * shared > len(model.fields) and set.issubset(*counts)
                fits = is_alike or (is_named_alike and 2 * shared >= len(level.fields))
            if fits:
                members.append(document)
                names.add(document.name)
                break
        else:
            if level:
                groups.append((document, level, {document.name}, [document]))
    return [sorted(members, key=lambda item: item.label) for *_, members in groups]
