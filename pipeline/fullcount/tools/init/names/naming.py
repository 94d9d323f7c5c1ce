"""Decide which of the things that differ between runs name the arm, the instance and the attempt."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import permutations
from typing import Literal

Hint = Literal["arm", "instance", "attempt", "model", "suite", "stamp", "id", "position", "number"]
ARM_WORDS = re.compile(
    r"(?<![a-z])(?:solo|base(?:line)?|control|treat(?:ment|ed)|supervisor|single|multi|team|swarm|arm|vanilla|plain"
    r"|with(?:out)?|no|on|off|before|after|mcp|cli|skills?|variant|cond(?:ition)?|ours|default|native|naive|v\d+"
    r"|claude|codex|gemini|gpt|opus|sonnet|haiku|qwen|deepseek|glm|kimi|llama|opencode|aider|cursor)(?![a-z])",
    re.IGNORECASE,
)
BASELINE = re.compile(r"^(?:baseline|base|control|solo|vanilla|plain|none)$|^(?:without|no)[-_]", re.IGNORECASE)
TASK_WORDS = re.compile(
    r"(?<![a-z])(?:task|problem|instance|case|issue|bug|fix|eval|test|scenario|question|sample)(?![a-z])"
    r"|^[a-uw-z]?\d+(?:$|[-_])|__.*-\d+$|^[a-z]+[-_]\d{2,}",
    re.IGNORECASE,
)
FEWEST_TO_MATCH = 6  # fewer values than this repeat by chance
MOST_REPEATS = 10  # a count that goes higher numbers tasks
MOST_ARMS = 4  # with nothing else to go by, more folders than this are tasks


@dataclass(eq=False)
class Factor:
    """A part of the path, a key or a field, with its value for each run."""

    values: Sequence[str | None]
    template: str = ""  # of a field. A part of the path or a key gets its placeholder once its use is known.
    hint: Hint | None = None
    rank: float = 50
    is_guess: bool = False  # only its values say what it is
    is_listed: bool = False  # a pattern can only tell it from the rest of a name by listing its values

    @cached_property
    def distinct(self) -> set[str]:
        return {value for value in self.values if value is not None}

    @cached_property
    def folded(self) -> set[str]:
        return {value.casefold() for value in self.distinct}

    @cached_property
    def is_complete(self) -> bool:
        return None not in self.values

    def share(self, names: set[str]) -> float:
        """How far its values are these names, or these names its values."""
        common = len(self.folded & names)
        return common and common / min(len(names), len(self.distinct))

    def reads_like(self, words: re.Pattern[str]) -> bool:
        is_compared = words is ARM_WORDS and len(self.distinct) < 10 and any(map(BASELINE.search, self.distinct))
        return is_compared or 2 * sum(words.search(value) is not None for value in self.distinct) > len(self.distinct)

    @cached_property
    def is_a_count(self) -> bool:
        """Whether it runs 0, 1, 2 or 1, 2, 3, and so on."""
        return any(self.distinct == {str(first + n) for n in range(len(self.distinct))} for first in (0, 1))

    def is_like(self, other: "Factor") -> bool:
        """Whether the two part the runs in the same way."""
        return len(self.distinct) == len(other.distinct) == len(set(zip(self.values, other.values, strict=True)))

    def explain(self, parts: list["Factor"]) -> bool:
        """The part of the path that says the same as this field takes its meaning, if there is one."""
        same = next((f for f in parts if f.hint != "stamp" and f.distinct == self.distinct and f.is_like(self)), None)
        if same:
            same.hint, same.rank = self.hint, self.rank
        return same is not None

    def refines(self, other: "Factor") -> bool:
        """Whether each of its values goes with only one of the other's."""
        return len(set(zip(self.values, other.values, strict=True))) == len(self.distinct) > len(other.distinct) > 1


@dataclass
class Known:
    """Names that other files use, in lower case."""

    arms: set[str] = field(default_factory=set)
    instances: set[str] = field(default_factory=set)
    attempts: set[str] = field(default_factory=set)

    def add(self, runs: Iterable[Sequence[str | None]]) -> None:
        for run in runs:
            for names, name in zip((self.arms, self.instances, self.attempts), run, strict=False):
                names.update([name.casefold()] if name else [])


@dataclass
class Naming:
    size: int
    arm: list[Factor] = field(default_factory=list)
    instance: list[Factor] = field(default_factory=list)
    attempt: list[Factor] = field(default_factory=list)

    @property
    def used(self) -> list[Factor]:
        return [*self.arm, *self.instance, *self.attempt]

    def groups(self, *more: Factor) -> Counter[tuple[str | None, ...]]:
        factors = [*self.used, *more]
        return Counter(zip(*(factor.values for factor in factors), strict=True) if factors else [()] * self.size)

    def is_split_by(self, factor: Factor) -> bool:
        return len(self.groups(factor)) > len(self.groups())

    def is_crossed_with(self, factor: Factor) -> bool:
        """As a part of the design is, and a result is not: most groups have all of its values, equally often."""
        groups = self.groups(factor)
        is_full = len(groups) >= 0.8 * len(self.groups()) * len(factor.distinct)
        return is_full and Counter(groups.values()).most_common(1)[0][1] >= 0.7 * len(groups) and len(self.groups()) > 1

    def is_swept(self, factor: Factor) -> bool:
        """As a setting is: within an arm, each instance has the same values of it. With no instances, each arm has."""
        held: dict[object, dict[object, list[str]]] = defaultdict(lambda: defaultdict(list))
        for (arm, instance, _), value in zip(self.runs(), factor.values, strict=True):
            held[instance and arm][instance or arm].append(value or "")
        usual = [Counter(tuple(sorted(own)) for own in groups.values()).most_common(1)[0] for groups in held.values()]
        repeated = sum(len(values) * (count - 1) for values, count in usual if len(set(values)) > 1)
        return repeated >= FEWEST_TO_MATCH and sum(len(values) * count for values, count in usual) >= 0.8 * self.size

    def runs(self) -> list[tuple[str | None, ...]]:
        def joined(factors: list[Factor]) -> Iterable[str | None]:
            names = ([value or "none" for value in factor.values] for factor in factors)
            return map("/".join, zip(*names, strict=True)) if factors else [None] * self.size

        return list(zip(*map(joined, (self.arm, self.instance, self.attempt)), strict=True))


def name_runs(size: int, factors: list[Factor], known: Known) -> Naming:
    """Every part of the path and every key that tells two runs apart is used, so that none are merged."""
    naming = Naming(size)
    factors = sorted(factors, key=lambda factor: factor.rank)
    naming.instance = _instance(factors, known)
    arms = [factor for factor in factors if factor.hint == "arm" and len(factor.distinct) > 1]
    for factor in arms if len(naming.instance) == 1 else ():  # an arm that has only ever one task is none
        if factor.template and factor.refines(naming.instance[0]):
            if len(factor.distinct) == size or factor.is_guess:
                factor.hint = "stamp"
            elif any(not (factor.refines(other) or factor.is_like(other)) for other in arms):
                naming.instance = [factor]
    _add_arm(naming, [factor for factor in factors if factor not in naming.used], known)
    if not naming.instance:
        _guess_instance(naming, factors)
    for factor in factors:
        if factor.hint == "suite" and naming.instance and factor.is_complete and naming.is_split_by(factor):
            is_compared = not naming.arm and naming.is_crossed_with(factor)
            (naming.arm if is_compared else naming.instance).insert(0, factor)
    repeats = [factor for factor in factors if factor.hint == "attempt" and factor.is_complete]
    repeats.sort(key=lambda factor: (not factor.share(known.attempts), not all(map(str.isdigit, factor.distinct))))
    rest = [factor for factor in factors if not factor.template and factor.hint != "position"]
    for factor in (*repeats, *rest):
        is_a_number = factor in repeats[:1] and all(value.isdigit() and len(value) < 3 for value in factor.distinct)
        is_numbering = is_a_number and (len(factor.distinct) < size or bool(factor.share(known.attempts)))
        is_lone_seed = factor in repeats[:1] and not factor.template and len(factor.distinct) == 1 < size
        if factor not in naming.used and (naming.is_split_by(factor) or is_numbering or is_lone_seed):
            naming.attempt.append(factor)
    return naming


def _instance(factors: list[Factor], known: Known) -> list[Factor]:
    usable = [factor for factor in factors if factor.is_complete]
    named = [f for f in usable if f.hint not in ("position", "number") and f.share(known.instances) >= 0.5]
    named = [f for f in named if f.hint in ("instance", "id") or not all(map(str.isdigit, f.distinct))] or [
        f for f in named if f.hint is None and not f.template
    ]
    if named:
        return [max(named, key=lambda factor: (factor.share(known.instances), len(factor.distinct)))]
    hinted = [factor for factor in usable if factor.hint == "instance"]
    if varying := [factor for factor in hinted if len(factor.distinct) > 1]:
        return varying[:1]
    unknown = [f for f in usable if not f.template and f.hint is None and f.share(known.arms) < 0.5]
    unknown = [f for f in unknown if len(f.distinct) > 1 and (f.reads_like(TASK_WORDS) or not f.reads_like(ARM_WORDS))]
    if task_like := [factor for factor in unknown if factor.reads_like(TASK_WORDS)]:
        return [max(reversed(task_like), key=lambda factor: len(factor.distinct))]
    if hinted:
        return hinted[:1]
    ids = [factor for factor in usable if factor.hint == "id" and len(factor.distinct) > 1]
    if ids := [factor for factor in ids if not factor.reads_like(ARM_WORDS)]:
        return ids[:1]
    if unknown:
        most = max(reversed(unknown), key=lambda factor: len(factor.distinct))
        others = [factor for factor in factors if factor is not most and len(factor.distinct) > 1]
        has_arm = any(f.hint in ("arm", "model") or (f.hint is None and not f.template) for f in others)
        if has_arm or len(most.distinct) > MOST_ARMS or not any(f.hint in ("stamp", "attempt") for f in others):
            return [most]
    return []


def _guess_instance(naming: Naming, factors: list[Factor]) -> None:
    """Of the fields that the design crosses, the one with most values; failing that, the place in a list."""
    guesses = [f for f in naming.arm if f.is_guess and f.is_complete and len(f.distinct) > 2]
    if len(naming.arm) > 1 and any(factor.hint != "arm" for factor in guesses):
        naming.instance = [max(guesses, key=lambda factor: len(factor.distinct))]
        naming.arm.remove(naming.instance[0])
    elif not any(factor.hint == "attempt" and factor.is_complete for factor in factors):
        naming.instance = [factor for factor in factors if factor.hint == "position"][-1:]


def _add_arm(naming: Naming, factors: list[Factor], known: Known) -> None:
    def is_strong(factor: Factor) -> bool:
        return factor.hint == "arm" or (not factor.template and factor.hint is None)

    likely = [factor for factor in factors if factor.hint in ("arm", "model") and factor.template]
    pairs = [_joined(*pair, joint) for pair in permutations(likely[:4], 2) for joint in ("/", "-", "_", "__")]
    usable = [f for f in (*factors, *pairs) if f.is_complete and f.hint not in ("attempt", "position", "number")]
    if named := [factor for factor in usable if factor.share(known.arms) >= 0.5]:
        naming.arm = [max(named, key=lambda f: (f.share(known.arms), len(f.distinct), not f.template))]
    varying = [factor for factor in factors if len(set(factor.values)) > 1 and factor not in naming.arm]
    ordered = sorted(varying, key=lambda f: (not is_strong(f), f.hint != "model", f.rank, not f.reads_like(ARM_WORDS)))
    for factor in ordered:
        repeats = [other for other in factors if other.hint == "attempt" and len(other.distinct) <= naming.size / 2]
        lead = [] if naming.arm or factor.is_complete else [f for f in likely if f.is_complete][:1]
        if not (factor.is_complete or ((naming.arm or lead) and factor.hint in ("arm", "model", "number"))):
            continue
        if is_strong(factor) or factor.hint == "model":
            is_wanted = naming.is_split_by(factor)
        elif factor.hint == "instance":  # a `scenario` beside a `task`
            is_wanted = naming.is_crossed_with(factor) and factor.template.startswith(("{scenario", "{prompt", "{test"))
            if not is_wanted and naming.is_split_by(factor) and len(factor.distinct) < naming.size:
                naming.instance.append(factor)
        elif factor.hint in (None, "id", "number") and len(naming.groups(*repeats, factor)) > len(
            naming.groups(*repeats)
        ):
            is_word = factor.hint != "number" and len(factor.distinct) <= 12
            is_first = not naming.used and factor.reads_like(ARM_WORDS)
            is_wanted = (is_word and (is_first or naming.is_crossed_with(factor))) or naming.is_swept(factor)
            if is_wanted and factor.is_a_count and (naming.instance or len(factor.distinct) <= MOST_REPEATS):
                factor.hint, is_wanted = "attempt", False
        else:
            is_wanted = False
        if is_wanted:
            naming.arm += [*lead, factor]
    if not naming.arm:  # no two arms share an instance
        tasks = naming.instance[-1].values if naming.instance else [None] * naming.size
        for factor in (factor for factor in (*ordered, *likely) if factor.is_complete and is_strong(factor)):
            if not all(str(value) in (task or "") for value, task in zip(factor.values, tasks, strict=True)):
                naming.arm = [factor]
                break


def _joined(first: Factor, second: Factor, joint: str) -> Factor:
    values = [a and b and f"{a}{joint}{b}" for a, b in zip(first.values, second.values, strict=True)]
    return Factor(values, f"{first.template}{joint}{second.template}", "arm")
