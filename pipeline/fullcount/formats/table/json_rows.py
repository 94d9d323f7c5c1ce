"""JSON records as a table's rows."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, repeat
from operator import itemgetter
from typing import Any

import msgspec

from fullcount.formats.kit.documents import OBJECT
from fullcount.formats.source import UNDECODABLE, Source
from fullcount.formats.table.grid import ABOVE_HEADER, Damage, Grid

Numbered = list[tuple[int, dict[str, Any]]]  # by line
Broken = list[tuple[Damage, bytes]]
SUFFIXES = (".jsonl", ".ndjson")
FIELD = re.compile(rb'"([^"]+)"\s*:\s*("[^"\\]*"|\d+)\s*[,}]')
COMMENT = re.compile(rb"\s*(?://|#|```)")
START = re.compile(rb'\s*(?:\{\s*["}]|\[\s*[{\]])')
RECORDS_AT_ONCE = 512  # so many fit the processor's cache while they are turned into columns


def is_json(source: Source) -> bool:
    return bool(START.match(source.head)) or source.name.lower().endswith((".json", *SUFFIXES))


def read(source: Source, head_only: bool) -> Grid:
    """One object a line, a list of objects, or one object."""
    first_line = source.head.lstrip().partition(b"\n")[0].strip()
    if first_line == b"{" or first_line.startswith(b"[") or source.name.endswith(".json"):
        whole = _lenient(source.read())
        items = whole if isinstance(whole, list) else [whole]
        if set(map(type, items)) <= {dict}:
            flat = flat_columns(items)
            return Grid(list(flat), None, list(flat.values()), range(1, len(items) + 1))
        if not first_line.endswith(b"}"):
            raise msgspec.DecodeError("not a JSON object or a list of them")
    lines: list[int] = []
    broken: Broken = []

    def records(batch: Numbered) -> Iterator[dict[str, Any]]:
        lines.extend(map(itemgetter(0), batch))
        return map(itemgetter(1), batch)

    batches = islice(by_line(source, broken, ABOVE_HEADER), 1) if head_only else by_line(source, broken)
    flat = flat_columns(chain.from_iterable(map(records, batches)))
    for damage, text in broken:
        fields = {name.decode(errors="replace"): _lenient(value) for name, value in FIELD.findall(text)}
        is_one_row = text.lstrip().startswith(b"{") and len(fields) == len(FIELD.findall(text))
        damage.cells = [fields.get(name) for name in flat] if is_one_row else ()
    return Grid(list(flat), None, list(flat.values()), lines, [damage for damage, _ in broken])


def by_line(source: Source, broken: Broken, at_once: int = RECORDS_AT_ONCE) -> Iterator[Numbered]:
    """The records, some at a time. Lines that are none are added to `broken`."""
    mended: Numbered = []

    def on_broken(line: int, text: bytes, cause: str) -> None:
        if isinstance(record := _lenient(text.strip().removesuffix(b",")), dict):
            mended.append((line, record))
        else:
            broken.append((Damage(line, cause, is_note=bool(COMMENT.match(text))), text))

    records = source.records(OBJECT, on_broken)
    while (batch := list(islice(records, at_once))) or mended:
        yield sorted(batch + mended, key=itemgetter(0)) if mended else batch
        mended.clear()


def parse(text: bytes) -> Any:
    try:
        return msgspec.json.decode(text)
    except UNDECODABLE:  # Python writes an unknown float as NaN, which only its own parser reads
        return json.loads(text)


def _lenient(text: bytes) -> Any:
    try:
        return parse(text)
    except (ValueError, RecursionError):
        return None


def flat_columns(records: Iterable[dict[str, Any]]) -> dict[str, list[Any]]:
    """The columns of the records, named as `grid.flatten` names their fields."""
    flat: dict[str, list[Any]] = {}
    rest, length = iter(records), 0
    while batch := list(islice(rest, RECORDS_AT_ONCE)):
        for name, values in _flat(batch).items():
            column = flat.setdefault(name, [])
            column += repeat(None, length - len(column))
            column += values
        length += len(batch)
    for column in flat.values():
        column += repeat(None, length - len(column))
    return flat


def _flat(records: Sequence[dict[str, Any]], prefix: str = "") -> dict[str, list[Any]]:
    flat: dict[str, list[Any]] = {}
    for name in dict.fromkeys(chain.from_iterable(records)):
        values = list(map(dict.get, records, repeat(name)))
        found = {prefix + name: values}
        if dict in set(map(type, values)):
            inner = [value if type(value) is dict else {} for value in values]
            found = _flat(inner, f"{prefix}{name}.")
            if any(name in record for record, nested in zip(records, inner, strict=True) if not nested):
                found[prefix + name] = [None if nested else value for value, nested in zip(values, inner, strict=True)]
        for dotted, new in found.items():  # one record may have `a.b` where another has `b` in `a`
            old = flat.get(dotted)
            flat[dotted] = [b if b is not None else a for a, b in zip(old, new, strict=True)] if old else new
    return flat
