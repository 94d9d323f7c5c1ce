"""A family is home-made files of one shape. This finds what their rows are, and which figures they give."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any

from fullcount.formats.described.rows import cell
from fullcount.formats.table import columns
from fullcount.formats.table.propose import candidates, words
from fullcount.tools.init.names.layout import NUMBERED, SUFFIX
from fullcount.tools.init.names.naming import ARM_WORDS, Factor
from fullcount.tools.init.records.below import as_calls, with_usage_below
from fullcount.tools.init.records.counts import CLAUDE, add_doubts, doubt_running_totals, sign_of_a_summary, usage_in
from fullcount.tools.init.records.documents import SAMPLE, Document, alike
from fullcount.tools.init.records.factors import field_factors
from fullcount.tools.init.records.grades import outcome_in
from fullcount.tools.init.records.rows import as_columns, columns_of, copies, of_one_kind, rows_at, without_nameless
from fullcount.tools.init.records.shapes import CALLS, Level, number, run_level, stands_for, unnamed_verdicts

CALL_IDS = ("request_id", "message_id", "call_id", "call", "call_index", "step", "turn", "turn_index")
PART = re.compile(
    r"(?:call|step|turn|chunk|part|request|message|segment|phase|stage)(?: (?:index|idx|id|no|num|number))?"
)


def families(documents: list[Document]) -> list["Family"]:
    """Those with figures. Usage is first, since it says which runs there are; and of two accounts, the fuller."""
    found = []
    for members in alike(documents):
        if level := run_level([record for member in members for record in member.records]):
            sides = _sides(level)
            if sides and "arm" in level.meanings and all(map(CLAUDE.search, sides)):  # the models that an arm used
                found.append(Family(members, level, sides))
            else:
                found += [Family(members, level, [side]) for side in sides] or [Family(members, level)]
    found = [family for family in found if family.rows and (family.has_usage or family.has_grades)]
    return sorted(found, key=_worth, reverse=True)


def _worth(family: "Family") -> tuple[bool, bool, bool, int, bool, int]:
    is_named = family.level.names_instance or len(family.documents) > 1
    size = len(family.documents) if family.are_calls else len(family.rows)
    return is_named, family.has_tokens, family.has_usage, size, family.has_grades, len(family.usage.columns)


def listings(documents: list[Document]) -> list["Family"]:
    """Tables that name runs and give no figures."""
    several = (document for document in documents if document.level is None)
    levels = ((document, run_level(document.records[:SAMPLE], ["instance"])) for document in several)
    return [Family([document], level) for document, level in levels if level and len(level.items) > 1]


def _sides(level: Level) -> list[str]:
    """The arms of a wide table, which has columns such as baseline_tokens and ours_tokens."""
    found = defaultdict(list)
    for name in level.fields:
        for side, rest in (name.split("_", 1), name.rsplit("_", 1)[::-1]) if "_" in name and "." not in name else ():
            is_kind = side in ("input", "output", "total", "cached", "prompt", "completion", "delta", "saved", "diff")
            if stands_for(rest) in ("output_tokens", "tokens", "cost_usd") and not is_kind:
                found[rest].append(side)
    has_tokens = not level.meanings.isdisjoint(columns.COUNTS)
    sides = max((own for rest, own in found.items() if "token" in rest or not has_tokens), key=len, default=[])
    sides = sides or [name for name in unnamed_verdicts(level.fields) if "." not in name and not has_tokens]
    return sides if len(sides) > 1 and Factor(sides).reads_like(ARM_WORDS) else []


class Family:
    def __init__(self, documents: list[Document], level: Level, sides: Sequence[str] = ()) -> None:
        """`sides` are the columns' prefixes in a wide table: one arm, or several models."""
        self.level, self.way, self.side = level, ".".join(level.way), sides[0] if len(sides) == 1 else None
        self.rows, self.where = of_one_kind(rows_at(level, documents))
        has_spend = level.meanings & {*columns.SPEND, "wall_s"} or level.spent_below  # verdicts can agree by chance
        self.copies = copies(self.rows) if has_spend and len(documents) > 1 else []
        skipped = set(self.copies)
        self.documents = [document for document in documents if document.label not in skipped]
        self.rows = [row for row in self.rows if row.label not in skipped]
        if len(self.rows) > len(self.documents) and not level.keys:
            self.rows = without_nameless(self.rows)
        self.fields = as_columns([row.flat for row in self.rows])
        self.written = {"resolved": "value"} if documents[0].is_bare else {}  # how the entry spells a field
        if sides:
            self._take_sides(sides)

        self.usage = usage_in(self.fields)
        self.starts = self._starts_of_runs()
        self.are_calls = bool(self.starts) or self._are_calls()
        if self.are_calls:
            doubt_running_totals(self.usage, self._output_by_run())
            self.usage = as_calls(self.usage, ".", self.fields)
        else:
            self.usage = with_usage_below(self.usage, level, self.rows)
        self.outcome = outcome_in(self.fields, is_a_log=bool(self.usage.calls) and not candidates(self.fields, "arm"))
        if self.are_calls:
            self.outcome.columns = {k: name for k, name in self.outcome.columns.items() if k == "resolved"}

        self.summary = self._sign_of_a_summary() if self.has_usage and not self.usage.calls else None
        if self.summary:
            self.usage.doubt(f"Going by {self.summary}, each row sums up several runs. Does it?")
        elif len(sides) > 1:
            self.usage.doubt(f"The counts of {', '.join(sides)} are added. Did no other model spend?")
        elif self.has_tokens:
            around = columns_of({id(row.node.outer[0]): row.node.outer[0] for row in self.rows if self.way}.values())
            add_doubts(self.usage, {k: v for k, v in around.items() if type(v[0]) in (str, bool)} | self.fields)

    @property
    def factors(self) -> list[Factor]:
        """Made anew each time, since naming the runs changes their hints."""
        return [replace(factor) for factor in self._factors]

    @cached_property
    def _factors(self) -> list[Factor]:
        return field_factors(self.level, self.rows, self.fields)

    @property
    def labels(self) -> list[str]:
        return [document.label for document in self.documents]

    @property
    def has_usage(self) -> bool:
        return bool(self.usage.columns or self.usage.calls)

    @property
    def has_tokens(self) -> bool:
        return bool(self.usage.columns.keys() - {"cost_usd"} or self.usage.calls)

    @property
    def has_grades(self) -> bool:
        return bool(self.outcome.columns.keys() & {"resolved", "score"})

    @property
    def is_one_run_a_file(self) -> bool:
        return len(self.rows) <= len(self.documents) or (self.are_calls and not candidates(self.fields, "instance"))

    @cached_property
    def sizes(self) -> set[float]:
        """Each run's output, or else its tokens."""
        if not self.are_calls:
            return self._figures(self.usage.size)
        sums: Counter[str] = Counter()
        for name in candidates(self.fields, "output_tokens")[:1]:
            for row, value in zip(self.rows, self.fields[name], strict=True):
                sums[row.label] += int(number(value) or 0)
        return set(filter(None, sums.values()))

    @cached_property
    def spend(self) -> set[float]:
        """Figures by which to recognise the same runs in another file."""
        return self.sizes | self._figures("tokens") | self._figures("cost_usd")

    def _figures(self, ours: str) -> set[float]:
        name = self.usage.columns.get(ours, "")
        values = (cell(row.node, self.written.get(name, name), "tokens")[0] for row in self.rows) if name else ()
        return {round(value, 4) for value in map(number, values) if value}

    def is_copy_of(self, others: list["Family"]) -> bool:
        spend = set().union(*(other.spend for other in others))
        is_same = bool(spend) and 2 * len(self.spend & spend) > len(self.spend)
        return is_same or any(other.has_tokens and other._points_to(self) for other in others)

    def _points_to(self, other: "Family") -> bool:
        """Whether its rows hold the ids or the paths of most of the other's files, as those of their traces."""
        names = [SUFFIX.sub("", posixpath.basename(label)) for label in other.labels]
        for values in self.fields.values():
            own = {SUFFIX.sub("", posixpath.basename(value)) for value in values if isinstance(value, str)}
            if len(own) == len(self.rows) and 2 * len(own.intersection(names)) > len(names):
                return True
        return False

    def _take_sides(self, sides: Sequence[str]) -> None:
        """Their columns go by their names without the side's. Those of several sides are added."""
        either = "|".join(map(re.escape, sides))
        own = re.compile(rf"^(?:{either})(?:_|$)|_(?:{either})$")
        terms = defaultdict(list)
        for name in filter(own.search, self.fields):
            terms[own.sub("", name) or "resolved"].append(name)
        self.written = {name: " + ".join(names) for name, names in terms.items()}
        rest = [name for name in self.fields if not own.search(name)]
        fields = {name: self.fields[name] for name in (candidates(rest, "instance") if self.side else rest)}
        for name, names in terms.items():
            rows = zip(*map(self.fields.__getitem__, names), strict=True)
            fields[name] = [row[0] if self.side else int(sum(number(value) or 0 for value in row)) for row in rows]
        self.fields = fields

    def _starts_of_runs(self) -> list[int]:
        """Where rows count the turns or chunks of one run after another: the first row of each run."""
        names = [name for ours in ("arm", "instance") for name in candidates(self.fields, ours)[:1]]
        for name, values in self.fields.items() if self.usage.columns.keys() & set(columns.COUNTS) else ():
            numbers = list(map(number, values)) if PART.fullmatch(" ".join(words(name))) else [None]
            if None not in numbers and numbers[0] in (0, 1) and len(set(numbers)) > 1:
                starts = [at for at, own in enumerate(numbers) if own == numbers[0]]
                is_counted = all(own in (numbers[0], (last or 0) + 1) for last, own in pairwise(numbers))
                if names and is_counted and all(is_of_the_run(self.fields[other], starts) for other in names):
                    return starts
        return []

    def _output_by_run(self) -> list[list[Any]]:
        """Of rows that are calls."""
        values = self.fields.get(self.usage.columns.get(self.usage.size, ""), [])
        firsts = [next(own)[0] for _, own in groupby(enumerate(self.rows), lambda item: item[1].label)]
        return [values[start:end] for start, end in pairwise([*(self.starts or firsts), len(values)])]

    def _sign_of_a_summary(self) -> str | None:
        names = (factor.values for factor in self._factors if factor.hint not in ("number", "attempt"))
        maps = [str(level.depth) for level in self.level.chain if level.keys]
        places = [(row.label, *(row.node.keys[depth] for depth in maps)) for row in self.rows]
        is_numbered = any(re.search(rf"(?<![a-z]){NUMBERED}\d{{1,3}}(?!\d)", "/".join(own)) for own in set(places))
        are_distinct = not is_numbered and len(set(zip(places, *names, strict=True))) == len(places)
        return sign_of_a_summary(self.fields, are_distinct)

    def _are_calls(self) -> bool:
        if self.way or not self.usage.columns.keys() & set(columns.COUNTS) or len(self.rows) == len(self.documents):
            return False
        named = (*(kinds[0] for kinds in self.where.values()), posixpath.basename(self.labels[0]).partition(".")[0])
        is_named_so = any(f"{word.removesuffix('s')}s" in CALLS.split() for name in named for word in words(name))
        is_numbered = any(
            2 * self.fields.get(name, [None]).count(None) < len(self.fields.get(name, ())) for name in CALL_IDS
        )
        has_no_names = self.level.meanings.isdisjoint(("instance", "attempt", "resolved", "score", "arm"))
        return is_numbered or (has_no_names and len(self.documents) > 1) or (is_named_so and has_no_names)


def is_of_the_run(values: Sequence[Any], starts: list[int]) -> bool:
    return all(value == values[a] for a, b in pairwise([*starts, len(values)]) for value in values[a:b])
