"""The rows that an entry describes, flat and with their names filled in, as the table reader takes them."""

import re
from collections import Counter
from typing import Any, NamedTuple

from fullcount.formats.described.records import Node, Records, field, follow, is_wild, steps
from fullcount.formats.kit.fields import short_digest
from fullcount.formats.table import cells, columns
from fullcount.formats.table.grid import flatten
from fullcount.study import ReadOptions, Table, Value, patterns

NTH = "{nth}"  # in an attempt: 1 for a file's first row with these names, 2 for the next
SHIFT = re.compile(r"(.+) ([-+]) (\d{1,4})")  # {trial + 1}
MODEL_USAGE = re.compile(r"model_?[uU]sage[^{}\w]{1,9}(\{(?:[^{}]*+\{[^{}]*+})*+)")
MODEL_COUNT = re.compile(r"\b(?:input|output|cacheReadInput|cacheCreationInput)Tokens\W{1,9}(\d{1,15})")


class Row(NamedTuple):
    line: int
    node: Node
    cells: dict[str, Any]
    lacks_a_part: bool  # a sum over its parts is only a lower bound


def made_names(entry: Table, options: ReadOptions) -> dict[str, str]:
    """Our columns that come from a template, or from a key on the way to the row."""
    keys = {name: f"{{{name}}}" for name in patterns.placeholders(entry.rows or "") if name in columns.SPELLINGS}
    return {name: text for name, text in (keys | patterns.templates(entry)).items() if name not in options.placed}


def heading(name: str) -> str:
    """Of a column that is made here, which no field of the row can have."""
    return f"the {name}"


def pick(records: Records, entry: Table, options: ReadOptions) -> tuple[list[Row], list[int]]:
    """The rows, and the lines on which the way to a row breaks off."""
    lost = []
    made = made_names(entry, options)
    nested = entry.rows is not None and len(records.numbered) == 1
    rows: list[Row] = []
    for line, record in records.numbered:
        for node in follow(record, entry.rows or ""):
            node = node._replace(keys={"nth": NTH} | options.names | node.keys)
            if not all(_is_among(_value(node, name), wanted) for name, wanted in entry.where.items()):
                continue
            if not _is_row(node, entry):
                lost.append(line)
                continue
            own = flatten(node.value) if isinstance(node.value, dict) else {"value": node.value}
            lacks_a_part = False
            for ours, theirs in entry.columns.items():
                value, lacks = cell(node, theirs, ours) if theirs and theirs not in own else (None, False)
                lacks_a_part |= lacks
                if value is not None or lacks or " == " in theirs:
                    own[theirs] = value
            own |= {heading(name): _fill(template, node) for name, template in made.items()}
            rows.append(Row(len(rows) + 1 if nested else line, node, own, lacks_a_part))
    return rows, lost


def number_repeats(rows: list[Row], names: list[str]) -> None:
    """Fill in `{nth}`. `names` are the headings of the run's names."""
    seen: Counter[object] = Counter()
    for row in rows:
        if NTH in (attempt := row.cells.get(heading("attempt")) or ""):
            seen[run := tuple(cells.label(row.cells.get(name)) for name in names)] += 1
            row.cells[heading("attempt")] = attempt.replace(NTH, str(seen[run]))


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


def quoted_tokens(row: Row) -> int:
    """The most that any Claude Code result in the row counts, be it kept as an object or as text."""
    results = MODEL_USAGE.findall(repr(row.node.value))
    return max((sum(map(int, MODEL_COUNT.findall(result))) for result in results), default=0)


def _number(value: Any) -> float | None:
    if isinstance(value, str) and value.strip().isdecimal():
        return int(value)
    return value if type(value) in (int, float) and value >= 0 else None


def _value(node: Node, name: str) -> Any:
    return node.keys[name] if name in node.keys else field(node, name)


def _is_among(value: Any, wanted: Value | list[Value]) -> bool:
    words = {str(cells.label(item)).casefold() for item in (wanted if isinstance(wanted, list) else [wanted])}
    return str(cells.label(value)).casefold() in words


def verdict(value: Any, entry: Table) -> bool | None:
    return None if cells.keyword(value) is None else _is_among(value, entry.resolved_if)


def _fill(template: str, node: Node) -> str | None:
    """None if all its fields are blank. `{#prompt}` is a digest, for text that must not be published."""
    values: dict[str, str | None] = {}
    for name in patterns.FIELD.findall(template):
        shift = SHIFT.fullmatch(name)
        value = _value(node, shift[1] if shift else name.removeprefix("#"))
        if shift and (number := cells.label(value) or "").isdecimal():
            value = int(number) + int(shift[2] + shift[3])
        is_text = value is not None and (name.startswith("#") or isinstance(value, dict | list))
        values[name] = short_digest(value) if is_text else cells.label(value)
    if values and not any(values.values()):
        return None
    return patterns.fill(template, {name: value or "none" for name, value in values.items()})
