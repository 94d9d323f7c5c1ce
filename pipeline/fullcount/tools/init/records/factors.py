"""The fields of home-made records that could name a run."""

import re
from typing import Any

from fullcount.formats.described.records import follow
from fullcount.formats.kit.fields import short_digest
from fullcount.formats.table import cells
from fullcount.formats.table.propose import meaning, words
from fullcount.tools.init.names.naming import ARM_WORDS, Factor, Hint
from fullcount.tools.init.records.rows import Columns, Row, as_columns
from fullcount.tools.init.records.shapes import Level, number, stands_for, unnamed_verdicts

SUITES = {"dataset", "benchmark", "suite", "domain", "split", "repo", "project", "language", "lang"}
RESULTS = re.compile(r"error|status|reason|fail|result|outcome|verdict|pass|exit|time|date|version|path|dir|file|note")
PROSE = re.compile(r"(?:\S+\s+){4}|.{101}|.*\n|[/~]")


def field_factors(level: Level, rows: list[Row], fields: Columns) -> list[Factor]:
    """Of the rows' own `fields`, and of the objects around them."""
    found = [as_factor(name, values, "", hint_of(level)) for name, values in fields.items()]
    up = 1
    while level.above:
        level, around = level.above, [row.node.outer[-1 - up] for row in rows]
        plain = {key: _plain_fields(item, level) for key, item in {id(item): item for item in around}.items()}
        fields = as_columns([plain[id(item)] for item in around])
        found += [as_factor(name, values, "../" * up, hint_of(level)) for name, values in fields.items()]
        up += 1
    return [factor for factor in found if factor]


def as_factor(name: str, values: list[Any], prefix: str = "", container: Hint | None = None) -> Factor | None:
    """`container` is what the list that holds the field is a list of: `tasks[].id` names an instance."""
    found, own = meaning(name), words(name.rpartition(".")[2])
    hint: Any = found and found[0]
    if hint is None and name.casefold() in ("id", "name", "label", "key", "slug", "title"):
        hint = container if container in ("arm", "instance", "model") else "id"
    elif hint is None and own and own[0] in SUITES:
        hint = "suite"
    if hint not in (None, "arm", "instance", "attempt", "model", "suite", "id") or "{" in name or "}" in name:
        return None
    if hint is None and (RESULTS.search(name.casefold()) or unnamed_verdicts({name: values})):
        return None
    if any(isinstance(value, dict | list) or (hint and isinstance(value, float) and value % 1) for value in values):
        return None
    labels = list(map(cells.label, values))
    distinct = set(filter(None, labels))
    if not distinct:
        return None
    rank = (found[1] if found else 30 + name.count(".") / 4) + prefix.count("../") / 10
    if hint is None and all(number(label) is not None for label in distinct):
        is_setting = 1 < len(distinct) <= len(values) / 2
        return Factor(labels, f"{{{prefix}{name}}}", "number", rank + 0.2, is_guess=True) if is_setting else None
    if any(map(PROSE.match, distinct)) or (
        own[-1:] in (("prompt",), ("question",), ("query",)) and " " in max(distinct)
    ):
        if hint != "instance":
            return None
        digests = [None if value is None else short_digest(value) for value in values]
        return Factor(digests, f"{{#{prefix}{name}}}", hint, rank + 30)
    if hint is None and distinct == {"True", "False"} and not prefix:
        return Factor([f"{name}={label}" if label else None for label in labels], f"{name}={{{name}}}", None, rank)
    factor = Factor(labels, f"{{{prefix}{name}}}", hint, rank, is_guess=hint is None)
    if hint in ("instance", "id") and own[0] in ("scenario", "name", "label", "id") and factor.reads_like(ARM_WORDS):
        factor.hint, factor.is_guess = "arm", True
    return factor


def hint_of(level: Level) -> Hint | None:
    hints: tuple[Hint, ...] = ("arm", "instance", "model")
    found = (stands_for(word.removesuffix("s")) or stands_for(word) for word in level.name)
    return next((hint for own in found for hint in hints if hint == own), None)


def _plain_fields(item: Any, level: Level) -> dict[str, Any]:
    if not isinstance(item, dict):
        return {}
    return {name: next(follow(item, name)).value for name in level.fields if "*" not in name and "{" not in name}
