"""A journal's lines, bare or in envelopes, sorted into trees of events."""

import re
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Struct

from fullcount.formats.evidence import Evidence
from fullcount.formats.kit.fields import mapping
from fullcount.formats.source import Source

HARMLESS = re.compile(rb'[^{}":\0]*')  # text that is no piece of JSON held no usage
CACHE_FIELDS = frozenset(("freshInput", "cacheRead", "cacheWrite", "cacheBreakdownKnown"))


class Event(Struct, rename="camel", gc=False):
    """An event, or the envelope around some. Fields that decide nothing stay untyped, so that they break no line."""

    kind: str
    id: str | None = None
    seq: Any = None
    at: Any = None
    parent: str | None = None
    label: Any = None
    runtime: Any = None
    owned_tree_root: str | None = None
    spend: Any = None
    spent: Any = None
    accounting_only: Any = None  # a metered event that is bookkeeping, and no model call
    provider_model: Any = None
    receipt: Any = None
    root: str | None = None
    event: "Event | None" = None
    events: "list[Event] | None" = None
    # Set on reading.
    line: Any = None
    amounts: Any = None  # `spent` or `spend`, as an object
    tokens: Any = None  # of those
    model: Any = None  # the one that the event names, with any route before it

    def complete(self, line: int) -> None:
        self.line, self.model = line, None
        self.amounts = mapping(self.spend if self.spent is None else self.spent)
        self.tokens = mapping(self.amounts.get("tokens"))
        if self.provider_model or self.receipt:
            match self.provider_model, self.receipt:
                case ({"models": [str(name)]}, _) | (_, {"model": {"id": str(name)}}):
                    self.model = name


@dataclass
class Events:
    """One launch's."""

    trees: dict[str | None, list[Event]] = field(default_factory=dict)  # by root; None holds bare events
    broken: list[int] = field(default_factory=list)  # lines that may have held usage
    counts_cache: bool = False  # from that version on, `input` is known to include both cache kinds


DECODER = msgspec.json.Decoder(Event)


def parse(source: Source, evidence: Evidence) -> list[Events]:
    """A file may hold several launches, one after another, and they may use the same ids."""
    launches = [Events()]
    seen: set[tuple[object, ...]] = set()
    begun: dict[str | None, object] = {}  # by root: when the tree began

    def on_broken(number: int, text: bytes, cause: str) -> None:
        evidence.problem("broken_line", cause, number, source.label)
        if not HARMLESS.fullmatch(text):
            launches[-1].broken.append(number)

    for line, record in source.records(DECODER, on_broken):
        if record.kind in ("begin", "spawned") and (start := _start(record, launches[-1])):
            if begun.get(record.root, start) != start:
                launches.append(Events())
                begun.clear()
                seen.clear()
            begun[record.root] = start
        found = launches[-1]
        tree = found.trees.setdefault(record.root, [])
        if record.kind == "begin":
            continue
        for event in record.events or [record.event or record]:
            event.complete(line)
            if event.id is None:
                if event.amounts or event.kind in ("event", "events", "spawned", "metered", "settled"):
                    on_broken(line, b"{", "the event has no id")
                continue
            identity = (record.root, event.kind, event.id, msgspec.json.encode((event.seq, event.at, event.amounts)))
            if identity not in seen:
                seen.add(identity)
                tree.append(event)
                found.counts_cache = found.counts_cache or not CACHE_FIELDS.isdisjoint(event.tokens)
    return launches


def _start(record: Event, found: Events) -> tuple[object, ...] | None:
    """What names the tree that this line begins, if it begins one. With no envelopes, the root's spawn does."""
    if record.kind == "begin":
        return record.root, record.at
    if record.parent is not None or record.label not in ("root", None):
        return None
    is_child = any(event.id == record.id and event.parent for event in found.trees.get(None, ()))
    return None if is_child else (record.id, record.at)
