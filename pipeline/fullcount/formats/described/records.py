"""The records of any JSON file or table, and the ways through them that a study file gives."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from fullcount.formats.source import UNDECODABLE, Source, decode_cause
from fullcount.formats.table import files, grid

STEP = re.compile(r"\{[^{}]*}|(?:\\.|[^.])+")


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
    if not files.is_json(source):
        table = files.load(source)
        header = list(map(str, table.header))
        rows = (dict(zip(header, row, strict=True)) for row in zip(*table.columns, strict=True))
        damage = [grid.Damage(lost.line, lost.cause, is_note=lost.is_note) for lost in table.damage]
        return Records(list(zip(table.lines, rows, strict=True)), damage)
    if not source.name.lower().endswith(files.JSON_LINES):
        try:
            whole = files.parse(source.read())
            return Records(list(enumerate(whole if isinstance(whole, list) else [whole], 1)), [])
        except (*UNDECODABLE, ValueError) as error:
            if not source.head.lstrip().partition(b"\n")[0].rstrip().endswith(b"}"):
                return Records([], [grid.Damage(getattr(error, "lineno", 1), decode_cause(error))])
    numbered, broken = files.json_lines(source)
    return Records(numbered, [damage for damage, _ in broken])


@cache
def steps(way: str) -> tuple[str, ...]:
    return tuple(STEP.findall(way))


def is_wild(step: str) -> bool:
    return step == "*" or step.startswith("{")


def follow(value: Any, way: str) -> Iterator[Node]:
    """Everything at the end of the way. Where the way breaks off, the value is None and `outer` ends on the item."""
    found: list[tuple[Any, dict[str, str], tuple[Any, ...]]] = [(value, {}, (value,))]
    for step in steps(way):
        if not is_wild(step):
            key = step.replace("\\.", ".")
            found = [(_child(at, key), keys, outer) for at, keys, outer in found]
            continue
        before, found, name = found, [], step[1:-1]
        for at, keys, outer in before:
            if at and isinstance(at, dict | list):
                items = at.items() if isinstance(at, dict) else enumerate(at, 1)
                found += [(item, keys if step == "*" else keys | {name: str(n)}, (*outer, item)) for n, item in items]
            else:
                found.append((None, keys, outer))
    return map(Node._make, found)


def field(node: Node, name: str) -> Any:
    """One value, by its dotted name. Each `../` starts one list or map further out."""
    if isinstance(node.value, dict) and name in node.value:
        return node.value[name]
    inner, up = name.rpartition("../")[2], name.count("../")
    start = node.value if not up else node.outer[-1 - up] if up < len(node.outer) else None
    return start[inner] if isinstance(start, dict) and inner in start else next(follow(start, inner)).value


def _child(value: Any, key: str) -> Any:
    if isinstance(value, dict):
        return value.get(key)
    is_position = isinstance(value, list) and key.removeprefix("-").isdecimal()
    return value[int(key)] if is_position and -len(value) <= int(key) < len(value) else None
