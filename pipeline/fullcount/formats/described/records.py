"""The records of any JSON file or table, and the ways through them that a study file gives."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import chain, compress
from typing import Any, NamedTuple

from msgspec import Struct

from fullcount.formats.source import UNDECODABLE, Source, decode_cause
from fullcount.formats.table import files, grid, json_rows

STEP = re.compile(r"\{[^{}]*}|(?:\\.|[^.])+")


class Node(Struct, gc=False):
    """A value that a way leads to."""

    value: Any
    keys: dict[str, str]  # what each placeholder on the way stood for
    outer: tuple[Any, ...] = ()  # the record, and the item at each wildcard
    line: int = 0  # of the record, or its position in a list


class Nodes:
    """Many, which are read a field at a time."""

    def __init__(self, each: list[Node]) -> None:
        self.each, self.lines = each, [node.line for node in each]

    def __len__(self) -> int:
        return len(self.lines)

    def kept(self, flags: Sequence[bool]) -> "Nodes":
        return self if all(flags) else Nodes(list(compress(self.each, flags)))

    def columns(self) -> dict[str, Sequence[Any]]:
        values = (node.value if isinstance(node.value, dict) else {"value": node.value} for node in self.each)
        return dict(json_rows.flat_columns(values))

    def field(self, name: str) -> list[Any]:
        """By its dotted name. Each `../` starts one list or map further out."""
        inner, up = name.rpartition("../")[2], name.count("../")
        own = [node.value for node in self.each]
        starts = [node.outer[-1 - up] if up < len(node.outer) else None for node in self.each] if up else own
        found = starts
        for step in steps(inner):
            found = [next(follow(at, step)).value for at in found] if is_wild(step) else _children(found, step)
        for key, objects in {inner: starts, name: own}.items():
            if not key.isidentifier():  # a key that has dots of its own wins
                found = [at[key] if type(at) is dict and key in at else x for at, x in zip(objects, found, strict=True)]
        return found


class TableRows(Nodes):
    """Each is made an object only if something looks into it."""

    def __init__(self, cells: dict[str, Sequence[Any]], lines: Sequence[int]) -> None:
        self.cells, self.lines = cells, list(lines)

    @cached_property
    def each(self) -> list[Node]:  # type: ignore[override]
        rows = (dict(zip(self.cells, row, strict=True)) for row in zip(*self.cells.values(), strict=True))
        return [Node(row, {}, (row,), line) for line, row in zip(self.lines, rows, strict=True)]

    def kept(self, flags: Sequence[bool]) -> Nodes:
        if all(flags):
            return self
        return TableRows({name: grid.kept(c, flags) for name, c in self.cells.items()}, grid.kept(self.lines, flags))

    def columns(self) -> dict[str, Sequence[Any]]:
        is_nested = any(dict in grid.types(column) for column in self.cells.values())
        return super().columns() if is_nested else dict(self.cells)

    def field(self, name: str) -> list[Any]:
        return list(self.cells[name]) if name in self.cells else super().field(name)


class Records(NamedTuple):
    nodes: Nodes
    damage: list[grid.Damage]

    @property
    def numbered(self) -> list[tuple[int, Any]]:
        return [(node.line, node.value) for node in self.nodes.each]


def is_one_word(source: Source) -> bool:
    """verdict.txt, with PASS in it, is a record with the field `verdict`."""
    return source.name.endswith(".txt") and re.fullmatch(rb"\s*[\w.]{1,20}\s*", source.head) is not None


def load(source: Source) -> Records:
    """A record is a line, an item of the list that the file is, or else the whole file."""
    if is_one_word(source):
        return _of([(1, {source.name.partition(".")[0]: source.head.decode().strip()})])
    if not json_rows.is_json(source):
        table = files.load(source)
        cells = dict(zip(map(str, table.header), table.columns, strict=False))
        damage = [grid.Damage(lost.line, lost.cause, is_note=lost.is_note) for lost in table.damage]
        return Records(TableRows(cells, table.lines), damage)
    if not source.name.lower().endswith(json_rows.SUFFIXES):
        try:
            whole = json_rows.parse(source.read())
            return _of(enumerate(whole if isinstance(whole, list) else [whole], 1))
        except (*UNDECODABLE, ValueError) as error:
            if not source.head.lstrip().partition(b"\n")[0].rstrip().endswith(b"}"):
                return Records(Nodes([]), [grid.Damage(getattr(error, "lineno", 1), decode_cause(error))])
    broken: json_rows.Broken = []
    loaded = _of(chain.from_iterable(json_rows.by_line(source, broken)))
    return Records(loaded.nodes, [damage for damage, _ in broken])


def _of(numbered: Iterable[tuple[int, Any]]) -> Records:
    no_keys: dict[str, str] = {}
    return Records(Nodes([Node(record, no_keys, (record,), line) for line, record in numbered]), [])


@cache
def steps(way: str) -> tuple[str, ...]:
    return tuple(STEP.findall(way))


def is_wild(step: str) -> bool:
    return step == "*" or step.startswith("{")


def walk(nodes: list[Node], way: str) -> list[Node]:
    """Everything at the end of the way. Where the way breaks off, the value is None and `outer` ends on the item."""
    for step in steps(way):
        if not is_wild(step):
            values = _children([node.value for node in nodes], step)
            nodes = [Node(value, node.keys, node.outer, node.line) for node, value in zip(nodes, values, strict=True)]
            continue
        before, nodes, name = nodes, [], step[1:-1]
        for node in before:
            at, keys, outer, line = node.value, node.keys, node.outer, node.line
            if at and isinstance(at, dict | list):
                items = at.items() if isinstance(at, dict) else enumerate(at, 1)
                nodes += [
                    Node(item, keys if step == "*" else keys | {name: str(key)}, (*outer, item), line)
                    for key, item in items
                ]
            else:
                nodes.append(Node(None, keys, outer, line))
    return nodes


def follow(value: Any, way: str) -> Iterator[Node]:
    """`walk` from one value."""
    return iter(walk([Node(value, {}, (value,))], way))


def field(node: Node, name: str) -> Any:
    return Nodes([node]).field(name)[0]


def _children(values: list[Any], step: str) -> list[Any]:
    key = step.replace("\\.", ".")
    return [value.get(key) if type(value) is dict else _item(value, key) for value in values]


def _item(value: Any, key: str) -> Any:
    is_position = isinstance(value, list) and key.removeprefix("-").isdecimal()
    return value[int(key)] if is_position and -len(value) <= int(key) < len(value) else None
