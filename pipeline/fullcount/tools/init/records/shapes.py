"""Find where in some home-made records the runs are, and their parts and calls."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from fullcount.formats.table import cells, columns
from fullcount.formats.table.columns import COUNTS
from fullcount.formats.table.kinds import OTHERS
from fullcount.formats.table.propose import meaning, words
from fullcount.formats.table.usage import ROLE_OF
from fullcount.tools.init.names.layout import NUMBERED
from fullcount.tools.init.names.naming import TASK_WORDS

SAMPLE = 200  # of the items in one list
DEEPEST = 8
# By the last word of a list's or a map's name.
CALLS = "calls steps turns messages requests interactions events responses history trace trajectory generations usages"
PARTS = "phases stages iterations rounds agents workers subagents sessions usage roles segments invocations breakdown"
OTHER = (
    "checks assertions expectations criteria summary summaries aggregate aggregates aggregated stats statistics totals"
    " total averages average mean median overall comparison comparisons delta deltas diff savings meta metadata config"
    " pricing prices provenance properties rubric"
)
FIELDS = "usage tokens token metrics cost result raw response output grade evaluation eval judge timing info data"
BARE = {"input_tokens": {"input", "in"}, "output_tokens": {"output", "out"}}
GRADES = ("pass", "resolved", "solved", "correct")
HIT = re.compile(r"(?:.* )?(?:match(?:e[ds])?|found|fixed|em)|(?:quality|oracle|accept|verif|solution)\w* (?:ok|pass)")
NO_GRADE = re.compile("expect|truth|gold|label|pred|lint|build|compile|setup|before|baseline_|cache|arg|parsed")
RUN_KEY = re.compile(rf"{NUMBERED}\d+|{TASK_WORDS.pattern}", re.IGNORECASE)


@dataclass
class Level:
    """The objects at the end of one way through the records."""

    way: tuple[str, ...]  # with {1} for the first list or map
    items: list[dict[str, Any]]
    above: "Level | None" = None
    keys: list[str] = field(default_factory=list)  # of a map
    is_mixed: bool = False  # the map has other entries too
    below: list["Level"] = field(default_factory=list)
    fields: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))  # the items' own plain values

    @property
    def depth(self) -> int:
        return self.above.depth + 1 if self.above else 0

    @property
    def chain(self) -> list["Level"]:
        """The levels on the way here, from the top's first list or map to this one."""
        return [*self.above.chain, self] if self.above else []

    @property
    def name(self) -> tuple[str, ...]:
        return words(self.way[-2]) if len(self.way) > 1 and not self.way[-2].startswith("{") else ()

    @cached_property
    def meanings(self) -> set[str]:
        named = {found[0] for name, values in self.fields.items() if (found := _figure(name, values))}
        named |= {"resolved"} if "instance" in named and unnamed_verdicts(self.fields) else set()
        return named | set(BARE) if all(bare_count(self.fields, kind) for kind in BARE.values()) else named

    @cached_property
    def kind(self) -> Literal["runs", "calls", "parts", "other"]:
        last = self.name[-1] if self.name else ""
        if "instance" in self.meanings and not {"summary", "aggregate", "aggregates", "stats"} & set(self.name):
            is_below_a_run = self.above is not None and "instance" in self.above.meanings
            if not (is_below_a_run or last in CALLS.split()):
                return "runs"
        if "tool" in self.name or any(word in OTHER.split() for step in self.way for word in words(step)[-1:]):
            return "other"
        if last in CALLS.split() or self.name[-2:] in (("per", "turn"), ("per", "call"), ("per", "step")):
            return "calls"
        is_in_a_run = self.above is not None and bool(self.above.meanings & {"resolved", "instance", *COUNTS})
        has_roles = bool(self.keys) and all(key.casefold() in ROLE_OF for key in self.keys) and "solo" not in self.keys
        is_by_model = self.name[-2:] in (("by", "model"), ("per", "model")) or last == "models"
        is_of_others = names_others(" ".join(self.name)) and not self.meanings.isdisjoint(COUNTS)
        is_part = last in PARTS.split() or has_roles or ((is_by_model or is_of_others) and is_in_a_run)
        return "parts" if is_part and not any("instance" in level.meanings for level in self.all()) else "runs"

    @property
    def spent_below(self) -> list["Level"]:
        return [level for level in self.below if level.kind in ("calls", "parts") and level.meanings & set(COUNTS)]

    @property
    def names_instance(self) -> bool:
        is_keyed = bool(self.keys) and all(map(TASK_WORDS.search, self.keys))
        return "instance" in self.meanings or is_keyed or (self.above is not None and self.above.names_instance)

    def all(self) -> Iterator["Level"]:
        yield self
        for level in self.below:
            yield from level.all()


def names_others(name: str) -> bool:
    """As the table reader would see it, whose own check is off once `columns` names a count."""
    return bool(re.search(OTHERS, columns.plain(name)))


def stands_for(name: str) -> str | None:
    """Our column, going by a field's name."""
    return found[0] if (found := meaning(name)) else None


def _figure(name: str, values: list[Any]) -> tuple[str, float] | None:
    """What a field stands for, if its values bear its name out."""
    found = meaning(name)
    if found and found[0] == "resolved":
        return found if is_verdict(name, values) else None
    if found and found[0] in (*COUNTS, "cost_usd", "wall_s", "score"):
        return found if any(number(value) is not None for value in values) else None
    return found


def bare_count(fields: Mapping[str, Sequence[Any]], kind: set[str]) -> str:
    """A field such as `input` or `out_total`, if it holds nothing but counts."""
    for name, values in fields.items():
        own = set(words(name)) - {"total", "sum"}
        if len(own) == 1 and own <= kind:
            given = [cells.label(value) for value in values if cells.keyword(value) is not None]
            if all(str(label).isdecimal() for label in given) and len(set(given)) > 2:
                return name
    return ""


def number(value: Any) -> float | None:
    if isinstance(value, str):
        if value.isdecimal():  # nearly every cell of a large table
            return float(value)
        return next(map(float, cells.readings(value, "usd").values()), None)
    return value if type(value) in (int, float) and value == value else None


def is_verdict(name: str, values: list[Any]) -> bool:
    """`status: success` says that a script ran to its end, and `passed: 7` counts tests."""
    given = [word for word in map(cells.keyword, values) if word is not None]
    verdicts = [word for word in given if cells.verdict(word) is not None]
    if words(name)[-1] in ("status", "result", "outcome", "grade"):
        is_graded = any(word.startswith(GRADES) for word in verdicts)
        return is_graded and len(set(given)) <= 8
    if words(name)[-1] == "completed" and "task" not in words(name):
        return False
    return len(verdicts) == len(given) > 0 or (
        2 * len(verdicts) > len(given) and not any(word[0].isdigit() for word in given)
    )


def unnamed_verdicts(fields: Mapping[str, Sequence[Any]]) -> list[str]:
    """Fields that their values show to be grades, such as `check: "pass"`. Failing those, `exact_match: true`."""
    free = {name: list(values) for name, values in fields.items() if words(name) and not meaning(name)}
    free = {name: values for name, values in free.items() if not NO_GRADE.search(name.casefold())}
    return [name for name, values in free.items() if is_verdict("grade", values) and is_verdict(name, values)] or [
        name
        for name, values in free.items()
        if "." not in name and HIT.fullmatch(" ".join(words(name))) and {"true"} <= set(map(cells.keyword, values))
        if is_verdict(name, values)
    ]


def run_level(
    records: list[Any], figures: Collection[str] = (*COUNTS, "cost_usd", "resolved", "score")
) -> Level | None:
    """Of the levels with figures, the one that names instances and has usage; failing that, the one with most rows."""
    top = Level((), [record for record in records if isinstance(record, dict)])
    _gather(top, (), top.items)

    def is_open(level: Level | None) -> bool:
        return level is None or (level.kind == "runs" and is_open(level.above))

    def merit(level: Level) -> tuple[bool, bool, bool, bool, int]:
        has_tokens = bool(level.meanings & set(COUNTS) or level.spent_below)
        has_usage = has_tokens or "cost_usd" in level.meanings
        is_graded = "resolved" in level.meanings
        is_own = "instance" in level.meanings or "attempt" in level.meanings or bool(level.keys)
        rows = len(level.items) if has_usage or is_own else -level.depth
        return level.names_instance, has_usage, has_tokens and len(level.items) > 1, is_graded or has_usage, rows

    levels = [level for level in top.all() if is_open(level) and (level.meanings & {*figures} or level.spent_below)]
    best = max(levels, key=merit, default=None)
    # Items with no verdict and no names of their own, below a verdict, are that run's parts.
    is_bare = best and not best.keys and best.meanings.isdisjoint(("resolved", "instance", "attempt", "arm"))
    if best and is_bare and best.above and "resolved" in best.above.meanings and best.meanings & set(COUNTS):
        best.kind = "parts"
        return best.above
    return best


def _gather(level: Level, inner: tuple[str, ...], objects: list[dict[str, Any]]) -> None:
    """Take in the objects at one place within the level's items."""
    if len(level.way) + len(inner) > DEEPEST:
        return
    by_key = defaultdict(list)
    for item in objects:
        for key, value in item.items():
            by_key[key].append(value)
    members = _members(by_key, objects)
    if members:
        values = [value for key in members for value in by_key[key]]
        _descend(level, inner, values, members, is_mixed=len(members) < len(by_key))
    for key in by_key.keys() - set(members) if members else by_key:
        way, values = (*inner, key.replace(".", "\\.")), by_key[key]
        if plain := [value for value in values if not isinstance(value, dict | list)]:
            level.fields[".".join((*inner, key))] += plain
        if dicts := [value for value in values if isinstance(value, dict)]:
            _gather(level, way, dicts)
        if listed := [item for value in values if isinstance(value, list) for item in value[:SAMPLE]]:
            _descend(level, way, listed, [], is_mixed=False)


def _descend(level: Level, inner: tuple[str, ...], values: list[Any], keys: list[str], is_mixed: bool) -> None:
    items = [value for value in values if isinstance(value, dict)]
    listed = [item for value in values if isinstance(value, list) for item in value[:SAMPLE]]
    if not (items or any(isinstance(item, dict | list) for item in listed)):
        return
    below = Level((*level.way, *inner, f"{{{level.depth + 1}}}"), items, level, keys, is_mixed)
    level.below.append(below)
    if len(listed) > len(items):
        _descend(below, (), listed, [], is_mixed=False)
    else:
        _gather(below, (), items)


def _members(by_key: dict[str, list[Any]], objects: list[dict[str, Any]]) -> list[str]:
    """The keys that are names, such as those of arms or tasks, and not fields: what they hold is alike."""
    nested = [key for key, values in by_key.items() if any(isinstance(value, dict | list) for value in values)]
    named = [key for key in nested if not _is_field(key)]
    leaves = {key: set(_leaves(by_key[key][:3], 0)) for key in named}
    spent = [key for key in named if any(_is_result(name) for name in leaves[key])]
    if not spent:
        return []
    model = max((leaves[key] for key in spent[:20]), key=len)
    alike = [key for key in spent if 2 * len(leaves[key] & model) >= len(leaves[key] | model) or len(spent) > 3]
    is_all = len(alike) == len(by_key) and (len(objects) > 1 or RUN_KEY.search(alike[0]) or "-" in alike[0])
    if len(alike) < 2 and not is_all:
        return []
    # A run that crashed has an entry with no figures.
    if len(alike) > 3 or all(map(RUN_KEY.search, alike)):
        return [key for key in by_key if key in named or (len(alike) > 3 and by_key[key] == [None])]
    return alike


def _is_field(key: str) -> bool:
    own = words(key)
    is_plain = len(own) <= 2 and not any(map(str.isdigit, key)) and "-" not in key
    return bool(own) and is_plain and own[-1] in f"{FIELDS} {OTHER} {CALLS} {PARTS} results runs tasks".split()


def _is_result(name: str) -> bool:
    return stands_for(name) in (*COUNTS, "cost_usd", "resolved", "score")


def _leaves(value: Any, depth: int, parent: str = "") -> Iterator[str]:
    if isinstance(value, list):
        for item in value[:3]:
            yield from _leaves(item, depth + 1, parent)
    elif isinstance(value, dict) and depth < DEEPEST:
        for key, item in list(value.items())[:40]:
            if isinstance(item, dict | list):
                yield from _leaves(item, depth + 1, f"{key}." if words(key)[-1:] in (("tokens",), ("usage",)) else "")
            else:
                yield parent + key
