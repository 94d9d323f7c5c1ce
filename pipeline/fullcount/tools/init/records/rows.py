"""Which records of some files of one shape are rows, and the fields that they have."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import compress
from typing import Any, NamedTuple

from fullcount.formats.described.records import Node, follow
from fullcount.formats.table import cells
from fullcount.formats.table.columns import SPEND
from fullcount.formats.table.grid import flatten
from fullcount.formats.table.propose import TOKENS, candidates, words
from fullcount.formats.table.summaries import TOTALS
from fullcount.tools.init.records.documents import Document
from fullcount.tools.init.records.shapes import Level, stands_for

KINDS = ("type", "kind", "event", "record_type", "record")
SPEND_WORDS, MOST_RARE = TOKENS | {"cache", "cached", "cost"}, 50
Columns = dict[str, list[Any]]  # a value for each row


class Row(NamedTuple):
    label: str  # of its file
    node: Node
    flat: dict[str, Any]


def rows_at(level: Level, documents: list[Document]) -> list[Row]:
    way, wanted = ".".join(level.way), {str(own.depth): set(own.keys) for own in level.chain if own.is_mixed}
    return [
        Row(document.label, node, flatten(node.value or {}))
        for document in documents
        for record in document.records
        for node in follow(record, way)
        if len(node.keys) == level.depth and all(node.keys.get(key) in keys for key, keys in wanted.items())
        if isinstance(node.value, dict) or (node.value is None and way)
    ]


def of_one_kind(rows: list[Row]) -> tuple[list[Row], dict[str, list[str]]]:
    """Where a field such as `type` says what each line is, only one kind is a run. Those rows, and their `where`."""
    for name in KINDS:
        kinds = [str((row.node.value or {}).get(name)) for row in rows]
        if not 1 < len(sizes := Counter(kinds)) < 20:
            continue
        meanings: dict[str, set[str]] = {kind: set() for kind in sizes}
        for kind, row in zip(kinds, rows, strict=True):
            meanings[kind].update(filter(None, map(stands_for, row.flat)))
        merits = {kind: (bool(own & {*SPEND}), "instance" in own, "resolved" in own) for kind, own in meanings.items()}
        kept = sorted(kind for kind, merit in merits.items() if merit == max(merits.values()))
        if len({frozenset(meanings[kind]) for kind in kept}) > 1:
            kept = [max(kept, key=sizes.__getitem__)]
        if len(kept) < len(sizes):
            return [row for kind, row in zip(kinds, rows, strict=True) if kind in kept], {name: kept}
    return rows, {}


def copies(rows: list[Row]) -> list[str]:
    """Files such as latest.json, all of whose rows another file has too."""
    held = defaultdict(set)
    for label, node, _ in rows:
        held[label].add(hash(str(node.value or node.outer)))
    found = []
    seen: set[int] = set()
    listed: set[int] = set()  # in a file of several rows
    for label in sorted(held, key=lambda label: (-len(held[label]), "latest" in label)):
        if held[label] <= (seen if re.search(r"latest|copy|backup|\(\d\)", label) else listed):
            found.append(label)
        seen |= held[label]
        listed |= held[label] if len(held[label]) > 1 else set()
    return found


def without_nameless(rows: list[Row]) -> list[Row]:
    """A line of totals or of settings among the runs is none. The table reader judges it again."""
    for name in candidates(_usual([row.flat for row in rows]), "instance")[:1]:
        are_named = [cells.keyword(row.flat.get(name)) not in (None, *TOTALS, "average", "mean") for row in rows]
        if 3 * sum(are_named) >= 2 * len(rows):
            return list(compress(rows, are_named))
    return rows


def as_columns(rows: list[dict[str, Any]]) -> Columns:
    return {name: [row.get(name) for row in rows] for name in _usual(rows)}


def columns_of(items: Iterable[Any]) -> Columns:
    return as_columns([flatten(item) for item in items if isinstance(item, dict)])


def _usual(rows: list[dict[str, Any]]) -> list[str]:
    """Fields that hardly any row has, such as the keys of a map, are left out, but for some that may be spend."""
    counts = Counter(name for row in rows for name in row)
    rare = [name for name, count in counts.most_common() if 50 * count < len(rows)]
    spend = [name for name in rare if not SPEND_WORDS.isdisjoint(words(name))][:MOST_RARE]
    left_out = set(rare).difference(spend)
    return [name for name in counts if name not in left_out]
