"""Take paths apart into what they share and what differs, and write the pattern that fits them."""

import re
from collections import Counter
from collections.abc import Sequence

from fullcount.tools.init.naming import ARM_WORDS, Factor, Known, Naming

Piece = str | Factor
NUMBERED = r"(?:run|attempt|rep|repeat|replicate|seed|trial|epoch|iter|iteration|round|try|r)[-_]?"
STAMP = (
    r"(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|20\d\d-?[01]\d-?[0-3]\d(?:[-_T]?\d[-\d_:.]*\d)?Z?|1\d{9,12}"
    r"|(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{8,})"
)
# A repeat's number or a stamp, with what stands before and after it.
TOKENS = {
    "attempt": re.compile(rf"(?:(.+?)([-_.]+))??({NUMBERED})(\d{{1,4}})(?:([-_.]+)(.+))?", re.IGNORECASE),
    "stamp": re.compile(rf"(?:(.+?)([-_.]+))??()({STAMP})(?:([-_.]+)(.+))?"),
}
SUFFIX = re.compile(r"(?:\.(?:jsonl|ndjson|json|txt|log|out|db|stream|traj|csv|tsv|parquet|xlsx|gz|zst))+$")
WRAPPERS = re.compile(
    r"results?|runs?|out(?:put)?|logs?|report|metrics|usage|transcript|trace|bench(?:mark)?|stream|session|summary"
    r"|architecture|grades?|judgments|scores"
)


def literal(text: str) -> str:
    return re.sub(r"[*?\[{}]", lambda found: f"[{found[0]}]", text)


class Layout:
    """Of paths with the same number of names."""

    def __init__(self, paths: Sequence[Sequence[str]], known: Known) -> None:
        self.known = known
        self.levels = [self._level(names) for names in zip(*paths, strict=True)]
        self.factors = [piece for level in self.levels for piece in level if isinstance(piece, Factor)]

    def pattern(self, placeholders: dict[Factor, str]) -> str:
        def text(piece: Piece) -> str:
            return literal(piece) if isinstance(piece, str) else placeholders.get(piece, "*")

        return "/".join(re.sub(r"(?<!\[)\*+", "*", "".join(map(text, level))) for level in self.levels)

    def _level(self, names: Sequence[str]) -> list[Piece]:
        stems = [SUFFIX.sub("", name) for name in names]
        suffixes = {name[len(stem) :] for name, stem in zip(names, stems, strict=True)}
        if "" in suffixes or len(set(names)) == 1:
            return self._split(names)
        ending: list[Piece] = [*suffixes] if len(suffixes) == 1 else [".", Factor([""] * len(names), hint="position")]
        return [*self._split(stems), *ending]

    def _is_known(self, names: Sequence[str]) -> bool:
        factor = Factor(names)
        return max(map(factor.share, (self.known.arms, self.known.instances))) >= 0.5

    def _split(self, names: Sequence[str]) -> list[Piece]:
        distinct = set(names)
        if len(distinct) == 1:
            return [Factor(names)] if self._is_known(names) else [names[0]]
        if all(name.isdigit() and len(name) < 3 for name in distinct) and min(map(int, distinct)) < 2:
            is_task = len(distinct) > 10 and self._is_known(names)
            return [Factor(names, hint=None if is_task or len(distinct) > 20 else "attempt")]
        if self._is_known(names):
            return [Factor(names)]
        if Factor(names).share(self.known.attempts) == 1:
            return [Factor(names, hint="attempt")]
        return self._at_a_token(names) or self._at_a_joint(names) or [Factor(names)]

    def _at_a_token(self, names: Sequence[str]) -> list[Piece] | None:
        for hint, token in TOKENS.items():
            found = [fit.groups("") for name in names if (fit := token.fullmatch(name))]
            if len(found) < len(names):
                continue
            before, joint, word, value, next_joint, after = zip(*found, strict=True)
            # An id that is different in each task is a part of the task's name.
            is_name = hint == "stamp" and before[0] and 1 < len(set(before)) == len(set(value)) < len(names)
            if len(set(zip(joint, word, next_joint, strict=True))) == 1 and not is_name:
                middle = Factor(value, hint="attempt" if hint == "attempt" else "stamp")
                return [*self._split(before), joint[0] + word[0], middle, next_joint[0], *self._split(after)]
        return None

    def _at_a_joint(self, names: Sequence[str]) -> list[Piece] | None:
        """Two names in one, as in solo__task1, where each goes with most of the others."""
        for joint in ("--", "__", ".", "_", "-"):
            for cut in (str.partition, str.rpartition) if all(joint in name.strip(joint) for name in names) else ():
                left, _, right = zip(*(cut(name, joint) for name in names), strict=True)
                sizes, size = (len(set(left)), len(set(right))), len(set(names))
                is_crossed = min(sizes) > 1 and max(sizes) < size >= 0.7 * sizes[0] * sizes[1]
                if all(map(str.isdigit, right)) and len(joint) == 1:  # task-1 and bug-1 are two tasks
                    is_crossed &= Factor(left).reads_like(ARM_WORDS) or not all(map(str.isalpha, left))
                is_wrapped = any(len(set(side)) == 1 and WRAPPERS.fullmatch(side[0]) for side in (left, right))
                if is_crossed or is_wrapped or any(self._is_known(s) and not s[0].isdigit() for s in (left, right)):
                    return [*self._split(left), joint, *self._split(right)]
        return None


def placeholders(naming: Naming) -> tuple[dict[Factor, str], dict[str, str]]:
    """A placeholder for each part of the path and each key that is used, and the templates that join several."""
    given: dict[Factor, str] = {}
    templates = {}
    for name, factors in {"arm": naming.arm, "instance": naming.instance, "attempt": naming.attempt}.items():
        for number, factor in enumerate(factors, 1):
            if not factor.template:
                given[factor] = f"{{{name}}}" if len(factors) == 1 else f"{{{name}{number}}}"
        if len(factors) > 1 or any(factor.template for factor in factors):
            templates[name] = "/".join(factor.template or given[factor] for factor in factors)
    return given, templates


def commonest(names: Sequence[str]) -> float:
    """The share of the names that the commonest one has."""
    return Counter(names).most_common(1)[0][1] / len(names)
