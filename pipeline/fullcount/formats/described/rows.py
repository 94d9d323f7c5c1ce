"""The rows that an entry describes, flat and with their names filled in, as the table reader takes them."""

import re
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from fullcount.formats.described.records import Node, Records, field, follow, is_wild, steps
from fullcount.formats.kit.fields import short_digest
from fullcount.formats.table import cells, columns
from fullcount.formats.table.grid import flat_columns
from fullcount.study import ReadOptions, Table, Value, patterns

NTH = "{nth}"  # in an attempt: 1 for a file's first row with these names, 2 for the next
SHIFT = re.compile(r"(.+) ([-+]) (\d{1,4})")  # {trial + 1}
QUOTES_RESULT = re.compile(r"model_?[uU]sage")
MODEL_USAGE = re.compile(QUOTES_RESULT.pattern + r"[^{}\w]{1,9}(\{(?:[^{}]*+\{[^{}]*+})*+)")
MODEL_COUNT = re.compile(r"\b(?:input|output|cacheReadInput|cacheCreationInput)Tokens\W{1,9}(\d{1,15})")


class Rows(NamedTuple):
    lines: list[int]
    nodes: list[Node]
    columns: dict[str, list[Any]]  # by heading
    partial: set[int]  # the lines on which a sum lacks a part, and so is only a lower bound

    def column(self, heading: str | None) -> list[Any]:
        return self.columns.get(heading or "") or [None] * len(self.lines)


def made_names(entry: Table, options: ReadOptions) -> dict[str, str]:
    """Our columns that come from a template, or from a key on the way to the row."""
    keys = {name: f"{{{name}}}" for name in patterns.placeholders(entry.rows or "") if name in columns.SPELLINGS}
    return {name: text for name, text in (keys | patterns.templates(entry)).items() if name not in options.placed}


def heading(name: str) -> str:
    """Of a column that is made here, which no field of the row can have."""
    return f"the {name}"


def pick(records: Records, entry: Table, options: ReadOptions) -> tuple[Rows, list[int]]:
    """The rows, and the lines on which the way to a row breaks off."""
    names = {"nth": NTH} | options.names
    found = [(line, node) for line, record in records.numbered for node in follow(record, entry.rows or "")]
    for name, wanted in entry.where.items():
        is_wanted = _among(wanted)
        found = [(line, node) for line, node in found if is_wanted(_value(node, name, names))]
    lost = [line for line, node in found if not _is_row(node, entry)]
    found = [(line, node) for line, node in found if _is_row(node, entry)] if lost else found

    nodes, is_nested = [node for _, node in found], entry.rows is not None and len(records.numbered) == 1
    flat = flat_columns([node.value if isinstance(node.value, dict) else {"value": node.value} for node in nodes])
    rows = Rows(list(range(1, len(found) + 1)) if is_nested else [line for line, _ in found], nodes, flat, set())
    for ours, theirs in entry.columns.items():
        if theirs and None in (values := rows.column(theirs)):
            worked_out = {at: cell(nodes[at], theirs, ours) for at, value in enumerate(values) if value is None}
            for at, (value, lacks_a_part) in worked_out.items():
                if value is not None or lacks_a_part or " == " in theirs:
                    flat[theirs], values[at] = values, value
                if lacks_a_part:
                    rows.partial.add(rows.lines[at])
    flat |= {heading(name): _filled(template, nodes, names) for name, template in made_names(entry, options).items()}
    return rows, lost


def number_repeats(rows: Rows, names: list[str]) -> None:
    """Fill in `{nth}`. `names` are the headings of the run's names."""
    attempts = rows.column(heading("attempt"))
    if any(NTH in attempt for attempt in set(attempts) if attempt):
        seen: Counter[object] = Counter()
        runs = list(zip(*(map(cells.label, rows.column(name)) for name in names), strict=True))
        for at, (attempt, run) in enumerate(zip(attempts, runs, strict=True)):
            if attempt and NTH in attempt:
                seen[run] += 1
                attempts[at] = attempt.replace(NTH, str(seen[run]))


def _is_row(node: Node, entry: Table) -> bool:
    """A bare value is a row where a column asks for it. A null under a run's own key is a run that left nothing."""
    if isinstance(node.value, dict) or ("value" in entry.columns.values() and not isinstance(node.value, list)):
        return True
    return node.value is None and entry.rows is not None and len(node.outer) > sum(map(is_wild, steps(entry.rows))) > 0


def cell(node: Node, name: str, ours: str) -> tuple[Any, bool]:
    """A column's value. With `*` or ` + ` in its name it is a sum, and the second value says if a part is unknown."""
    if " or " in name and ours in (*columns.COUNTS, *columns.AMOUNTS) and field(node, name) is None:
        found = [cell(node, term, ours) for term in name.split(" or ")]
        return next((own for own in found if own[0] is not None), found[0])
    if ours == "resolved" and " == " in name:
        first, second = (_number(field(node, term)) for term in name.split(" == ", 1))
        return (first == second if first is not None and second else None), False
    if ours not in (*columns.COUNTS, *columns.AMOUNTS) or not (" + " in name or "*" in name):
        return field(node, name), False
    parts = [
        part.value
        for term in name.split(" + ")
        for part in (follow(node.value, term) if "*" in term else [Node(field(node, term), {})])
    ]
    known = [number for number in map(_number, parts) if number is not None]
    if len(known) < len(parts) and ours not in columns.COUNTS:
        return None, False
    return sum(known) if known else None, 0 < len(known) < len(parts) or (not known and ours == "output_tokens")


def quoted_tokens(rows: Rows) -> dict[int, int]:
    """By the line of a row that has it to itself: the most that a Claude Code result in it counts, even as text."""
    texts = (column for column in rows.columns.values() if not {str, list}.isdisjoint(map(type, column)))
    if not any(QUOTES_RESULT.search(repr(each)) for each in (list(rows.columns), *texts)):
        return {}
    on_line = Counter(rows.lines)
    results = {line: MODEL_USAGE.findall(repr(node.value)) for line, node in zip(rows.lines, rows.nodes, strict=True)}
    return {
        line: max(sum(map(int, MODEL_COUNT.findall(result))) for result in found)
        for line, found in results.items()
        if found and on_line[line] == 1
    }


def _number(value: Any) -> float | None:
    if isinstance(value, str) and value.strip().isdecimal():
        return int(value)
    return value if type(value) in (int, float) and value >= 0 else None


def _value(node: Node, name: str, names: dict[str, str]) -> Any:
    """`names` are those that the file's path gives."""
    return node.keys[name] if name in node.keys else names[name] if name in names else field(node, name)


def _among(wanted: Value | list[Value]) -> Callable[[Any], bool]:
    words = {str(cells.label(item)).casefold() for item in (wanted if isinstance(wanted, list) else [wanted])}
    return lambda value: str(cells.label(value)).casefold() in words


def verdicts(values: list[Any], entry: Table) -> list[bool | None]:
    is_resolved, texts = _among(entry.resolved_if), list(map(cells.label, values))
    found = {text: None if cells.keyword(text) is None else is_resolved(text) for text in set(texts)}
    return list(map(found.__getitem__, texts))


def _filled(template: str, nodes: list[Node], names: dict[str, str]) -> list[str | None]:
    """None where all its fields are blank."""
    fields = patterns.FIELD.findall(template)

    @cache
    def fill(*values: str | None) -> str | None:
        named = {name: value or "none" for name, value in zip(fields, values, strict=True)}
        return patterns.fill(template, named) if any(values) or not fields else None

    return list(map(fill, *(_texts(name, nodes, names) for name in fields))) if fields else [fill()] * len(nodes)


def _texts(name: str, nodes: list[Node], names: dict[str, str]) -> list[str | None]:
    """Of a template's field. `{#prompt}` is a digest, for text that must not be published."""
    shift, is_private = SHIFT.fullmatch(name), name.startswith("#")
    source = shift[1] if shift else name.removeprefix("#")
    values = [_value(node, source, names) for node in nodes]
    if shift:
        by = int(shift[2] + shift[3])
        values = [int(text) + by if (text := cells.label(value) or "").isdecimal() else value for value in values]
    return [
        short_digest(value) if value is not None and (is_private or type(value) in (dict, list)) else cells.label(value)
        for value in values
    ]
