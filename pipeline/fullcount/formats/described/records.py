"""The records of any JSON file or table, and the ways through them that a study file gives."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import msgspec

from fullcount.formats.source import UNDECODABLE, Source, decode_cause
from fullcount.formats.table import grid

OBJECT = msgspec.json.Decoder(dict[str, Any])
STEP = re.compile(r"\{[^{}]*}|(?:\\.|[^.])+")
JSON_NAMES = (".json", ".jsonl", ".ndjson")


class Records(NamedTuple):
    numbered: list[tuple[int, Any]]  # by line, or by position in a list
    damage: list[grid.Damage]


class Node(NamedTuple):
    """A value that a way leads to."""

    value: Any
    keys: dict[str, str]  # what each placeholder on the way stood for
    outer: tuple[Any, ...] = ()  # the record, and the item at each wildcard


def is_one_word(source: Source) -> bool:
    """verdict.txt, with PASS in it, is a record with the field `verdict`."""
    return source.name.endswith(".txt") and re.fullmatch(rb"\s*[\w.]{1,20}\s*", source.head) is not None


def load(source: Source) -> Records:
    """A record is a line, an item of the list that the file is, or else the whole file."""
    if is_one_word(source):
        return Records([(1, {source.name.partition(".")[0]: source.head.decode().strip()})], [])
    if not (source.name.lower().endswith(JSON_NAMES) or grid.JSON_START.match(source.head)):
        table = grid.load(source)
        rows = (dict(zip(map(str, table.header), row, strict=True)) for row in zip(*table.columns, strict=True))
        damage = [grid.Damage(lost.line, lost.cause, is_note=lost.is_note) for lost in table.damage]
        return Records(list(zip(table.lines, rows, strict=True)), damage)
    if not source.name.lower().endswith(JSON_NAMES[1:]):
        try:
            whole = json.loads(source.read())  # Python writes NaN, which only its own parser reads
            return Records(list(enumerate(whole if isinstance(whole, list) else [whole], 1)), [])
        except (*UNDECODABLE, ValueError) as error:
            if not source.head.lstrip().partition(b"\n")[0].rstrip().endswith(b"}"):
                return Records([], [grid.Damage(getattr(error, "lineno", 1), decode_cause(error))])
    found = Records([], [])

    def on_broken(line: int, text: bytes, cause: str) -> None:
        try:
            found.numbered.append((line, dict(json.loads(text.strip().removesuffix(b",")))))
        except (ValueError, TypeError, RecursionError):
            found.damage.append(grid.Damage(line, cause, is_note=text.lstrip().startswith((b"//", b"#"))))

    for numbered in source.records(OBJECT, on_broken):
        found.numbered.append(numbered)  # in turn with those that `on_broken` mends
    return found


@cache
def steps(way: str) -> tuple[str, ...]:
    return tuple(STEP.findall(way))


def is_wild(step: str) -> bool:
    return step == "*" or step.startswith("{")


def walk(node: Node, way: Sequence[str]) -> Iterator[Node]:
    """Everything at the end of the way. Where the way breaks off, the value is None and `outer` ends on the item."""
    if not way:
        yield node
        return
    step, value = way[0], node.value
    if not is_wild(step):
        yield from walk(node._replace(value=_child(value, step.replace("\\.", "."))), way[1:])
    elif value and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value, 1):
            keys = node.keys if step == "*" else node.keys | {step[1:-1]: str(key)}
            yield from walk(Node(item, keys, (*node.outer, item)), way[1:])
    else:
        yield node._replace(value=None)


def follow(value: Any, way: str) -> Iterator[Node]:
    return walk(Node(value, {}, (value,)), steps(way))


def field(node: Node, name: str) -> Any:
    """One value, by its dotted name. Each `../` starts one list or map further out."""
    inner = name.rpartition("../")[2]
    up = name.count("../")
    start = node.value if not up else node.outer[-1 - up] if up < len(node.outer) else None
    if isinstance(start, dict) and inner in start:
        return start[inner]
    return next((found.value for found in follow(start, inner)), None)


def _child(value: Any, key: str) -> Any:
    if isinstance(value, list) and key.removeprefix("-").isdecimal():
        return value[int(key)] if -len(value) <= int(key) < len(value) else None
    return value.get(key) if isinstance(value, dict) else None
