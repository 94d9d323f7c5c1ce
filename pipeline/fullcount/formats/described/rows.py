"""The rows that an entry describes, flat and with their names filled in, as the table reader takes them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import compress
from typing import Any, NamedTuple

from fullcount.formats.described.records import Node, Nodes, TableRows, is_wild, steps, walk
from fullcount.formats.kit.fields import short_digest
from fullcount.formats.table import cells, columns, grid
from fullcount.study import ReadOptions, Table, Value, patterns

NTH = "{nth}"  # in an attempt: 1 for a file's first row with these names, 2 for the next
MAYBE = " + maybe "  # before a count that may or may not be within the others
SHIFT = re.compile(r"(.+) ([-+]) (\d{1,4})")  # {trial + 1}


class Rows(NamedTuple):
    lines: list[int]
    nodes: Nodes
    columns: dict[str, Sequence[Any]]  # by heading
    partial: set[int]  # the lines on which a sum lacks a part, and so is only a lower bound

    def column(self, heading: str | None) -> Sequence[Any]:
        return self.columns.get(heading or "") or [None] * len(self.lines)


def made_names(entry: Table, options: ReadOptions) -> dict[str, str]:
    """Our columns that come from a template, or from a key on the way to the row."""
    keys = {name: f"{{{name}}}" for name in patterns.placeholders(entry.rows or "") if name in columns.SPELLINGS}
    return {name: text for name, text in (keys | patterns.templates(entry)).items() if name not in options.placed}


def heading(name: str) -> str:
    """Of a column that is made here, which no field of the row can have."""
    return f"the {name}"


def pick(records: Nodes, entry: Table, options: ReadOptions) -> tuple[Rows, list[int]]:
    """The rows, and the lines on which the way to a row breaks off."""
    names = {"nth": NTH} | options.names
    nodes = Nodes(walk(records.each, entry.rows)) if entry.rows else records
    for name, wanted in entry.where.items():
        nodes = nodes.kept(_among(cells.labels(_values(nodes, name, entry, names)), wanted))
    lost = []
    if not isinstance(nodes, TableRows):
        are_rows = [type(node.value) is dict or _is_row(node, entry) for node in nodes.each]
        lost = [line for line, is_row in zip(nodes.lines, are_rows, strict=True) if not is_row]
        nodes = nodes.kept(are_rows)

    is_nested = entry.rows is not None and len(records) == 1
    rows = Rows(list(range(1, len(nodes) + 1)) if is_nested else nodes.lines, nodes, nodes.columns(), set())
    for ours, theirs in entry.columns.items():
        if theirs and None in rows.column(theirs):
            _work_out(rows, theirs, ours)
    for name, template in made_names(entry, options).items():
        rows.columns[heading(name)] = _filled(template, nodes, entry, names)
    return rows, lost


def _work_out(rows: Rows, theirs: str, ours: str) -> None:
    """For the rows that have no field of this very name."""
    values = list(rows.column(theirs))
    are_blank = [value is None for value in values]
    found, lacking = worked_out(rows.nodes.kept(are_blank), theirs, ours)
    if lacking or found.count(None) < len(found) or " == " in theirs:
        blanks = list(compress(range(len(values)), are_blank))
        for at, value in zip(blanks, found, strict=True):
            values[at] = value
        rows.columns[theirs] = values
        rows.partial.update(rows.lines[blanks[at]] for at in lacking)


def number_repeats(rows: Rows, names: list[str]) -> None:
    """Fill in `{nth}`. `names` are the headings of the run's names."""
    attempts = list(rows.column(heading("attempt")))
    if any(NTH in attempt for attempt in set(attempts) if attempt):
        seen: Counter[object] = Counter()
        runs = zip(*(cells.labels(rows.column(name)) for name in names), strict=True)
        for at, (attempt, run) in enumerate(zip(attempts, runs, strict=True)):
            if attempt and NTH in attempt:
                seen[run] += 1
                attempts[at] = attempt.replace(NTH, str(seen[run]))
        rows.columns[heading("attempt")] = attempts


def _is_row(node: Node, entry: Table) -> bool:
    """A bare value is a row where a column asks for it. A null under a run's own key is a run that left nothing."""
    if "value" in entry.columns.values() and not isinstance(node.value, list):
        return True
    return node.value is None and entry.rows is not None and len(node.outer) > sum(map(is_wild, steps(entry.rows))) > 0


def worked_out(nodes: Nodes, name: str, ours: str) -> tuple[list[Any], set[int]]:
    """A column's values. With `*` or ` + ` in its name they are sums, and the set has those with an unknown part."""
    is_figure = ours in (*columns.COUNTS, *columns.AMOUNTS)
    if ours in columns.COUNTS and MAYBE in name:
        sure, *unsure = name.split(MAYBE)
        values, lacking = worked_out(nodes, sure, ours)
        parts = (part for term in unsure for part in _parts(nodes, term))
        return values, lacking | {at for at, part in parts if str(part).strip() not in ("0", "0.0")}
    if is_figure and " or " in name:
        return _first_known(nodes, name, ours)
    if ours == "resolved" and " == " in name:
        pairs = zip(*(map(_number, nodes.field(term)) for term in name.split(" == ", 1)), strict=True)
        return [first == second if first is not None and second else None for first, second in pairs], set()
    return _sums(nodes, name, ours) if is_figure and (" + " in name or "*" in name) else (nodes.field(name), set())


def cell(node: Node, name: str, ours: str) -> tuple[Any, bool]:
    """`worked_out` for one."""
    values, lacking = worked_out(Nodes([node]), name, ours)
    return values[0], bool(lacking)


def _first_known(nodes: Nodes, name: str, ours: str) -> tuple[list[Any], set[int]]:
    terms = [worked_out(nodes, term, ours) for term in name.split(" or ")]
    values, lacking = nodes.field(name), set()
    for found, short in terms:
        lacking |= {at for at in short if values[at] is None and found[at] is not None}
        values = [new if value is None else value for value, new in zip(values, found, strict=True)]
    return values, lacking | {at for at in terms[0][1] if values[at] is None}


def _sums(nodes: Nodes, name: str, ours: str) -> tuple[list[Any], set[int]]:
    """Counts that lack a part are a lower bound. Other figures are then unknown."""
    sums: list[Any] = [None] * len(nodes)
    short = set()
    for term in name.split(" + "):
        for at, part in _parts(nodes, term):
            if (number := _number(part)) is None:
                short.add(at)
            else:
                sums[at] = (sums[at] or 0) + number
    if ours not in columns.COUNTS:
        return [None if at in short else value for at, value in enumerate(sums)], set()
    return sums, {at for at in short if sums[at] is not None or ours == "output_tokens"}


def _parts(nodes: Nodes, term: str) -> Iterable[tuple[int, Any]]:
    """Each with the position of its node."""
    if "*" not in term:
        return enumerate(nodes.field(term))
    numbered = [Node(node.value, node.keys, line=at) for at, node in enumerate(nodes.each)]
    return ((part.line, part.value) for part in walk(numbered, term))


def _number(value: Any) -> float | None:
    if type(value) in (int, float):
        return value if value >= 0 else None
    return int(value) if isinstance(value, str) and value.strip().isdecimal() else None


def _values(nodes: Nodes, name: str, entry: Table, names: dict[str, str]) -> list[Any]:
    """A key on the way to the row wins over the `names` that the file's path gives, and those over a field."""
    values = [names[name]] * len(nodes) if name in names else nodes.field(name)
    if f"{{{name}}}" not in steps(entry.rows or ""):
        return values
    return [node.keys.get(name, value) for node, value in zip(nodes.each, values, strict=True)]


def _among(texts: list[str | None], wanted: Value | list[Value]) -> list[bool]:
    words = {str(cells.label(item)).casefold() for item in (wanted if isinstance(wanted, list) else [wanted])}
    return list(map({text for text in set(texts) if str(text).casefold() in words}.__contains__, texts))


def verdicts(values: Sequence[Any], entry: Table) -> list[bool | None]:
    texts = cells.labels(values)
    known = list(filter(cells.keyword, set(texts)))
    return list(map(dict(zip(known, _among(known, entry.resolved_if), strict=True)).get, texts))


def _filled(template: str, nodes: Nodes, entry: Table, names: dict[str, str]) -> list[str | None]:
    """None where all its fields are blank."""
    fields = patterns.FIELD.findall(template)

    @cache
    def fill(*values: str | None) -> str | None:
        named = {name: value or "none" for name, value in zip(fields, values, strict=True)}
        return patterns.fill(template, named) if any(values) or not fields else None

    texts = [_texts(name, nodes, entry, names) for name in fields]
    return list(map(fill, *texts)) if fields else [fill()] * len(nodes)


def _texts(name: str, nodes: Nodes, entry: Table, names: dict[str, str]) -> list[str | None]:
    """Of a template's field. `{#prompt}` is a digest, for text that must not be published."""
    shift, is_private = SHIFT.fullmatch(name), name.startswith("#")
    values = _values(nodes, shift[1] if shift else name.removeprefix("#"), entry, names)
    if shift:
        by, texts = int(shift[2] + shift[3]), cells.labels(values)
        shifted = {text: int(text) + by for text in set(texts) if text and text.isdecimal()}
        values = list(map(shifted.get, texts, values))  # type: ignore[arg-type]
    if is_private or grid.types(values) & {dict, list}:
        values = [short_digest(v) if v is not None and (is_private or type(v) in (dict, list)) else v for v in values]
    return cells.labels(values)
