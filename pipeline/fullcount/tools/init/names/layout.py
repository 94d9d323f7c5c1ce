"""Take paths apart into what they share and what differs, and write the pattern that fits them."""

import re
from collections import Counter
from collections.abc import Sequence

from fullcount.tools.init.names.naming import ARM_WORDS, Factor, Known, Naming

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
# Alone, round1 or 1.jsonl may as well be a run's first part.
ONE_REPEAT = re.compile(rf"(?!round|iter|\d+\.|\d{{3}})({NUMBERED}|)(\d{{1,4}})((?:\.[a-z]+)*)", re.IGNORECASE)
SUFFIX = re.compile(r"(?:\.(?:jsonl|ndjson|json|txt|log|out|db|stream|traj|csv|tsv|parquet|xlsx|gz|zst))+$")
WRAPPERS = re.compile(
    r"results?|runs?|out(?:put)?|logs?|report|metrics|usage|transcript|trace|bench(?:mark)?|stream|session|summary"
    r"|architecture|grades?|judgments|scores"
)
MOST_LISTED = 12
LANGUAGES = {"python", "go", "rust", "java", "javascript", "typescript", "cpp", "c", "ruby", "csharp", "php"}


def literal(text: str) -> str:
    return re.sub(r"[*?\[{}]", lambda found: f"[{found[0]}]", text)


def covering(paths: Sequence[Sequence[str]]) -> list[str]:
    """The names of a pattern that fits these paths, with `*` wherever they differ."""
    return [literal(names[0]) if len(set(names)) == 1 else "*" for names in zip(*paths, strict=True)]


class Layout:
    """Of paths with the same number of names."""

    def __init__(self, paths: Sequence[Sequence[str]], known: Known) -> None:
        self.known = known
        self.levels = [self._level(names) for names in zip(*paths, strict=True)]
        match self.levels[-1:]:
            case [[str(name)]] if repeat := ONE_REPEAT.fullmatch(name):  # run2 may follow run1
                self.levels[-1] = [repeat[1], Factor([repeat[2]] * len(paths), hint="attempt"), repeat[3]]
        self.factors = [piece for level in self.levels for piece in level if isinstance(piece, Factor)]

    def pattern(self, placeholders: dict[Factor, str]) -> str:
        def text(piece: Piece) -> str:
            if isinstance(piece, str):
                return literal(piece)
            if piece.is_listed and piece in placeholders:
                return f"{placeholders[piece][:-1]}:{'|'.join(sorted(piece.distinct))}}}"
            return placeholders.get(piece, "*")

        return "/".join(re.sub(r"(?<!\[)\*+", "*", "".join(map(text, level))) for level in self.levels)

    def _level(self, names: Sequence[str]) -> list[Piece]:
        if len(set(names)) == 1:
            return self._split(names)
        stems = [SUFFIX.sub("", name) for name in names]
        suffixes = {name[len(stem) :] for name, stem in zip(names, stems, strict=True)}
        if "" in suffixes:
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
        if distinct <= LANGUAGES:
            return [Factor(names, hint="suite")]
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
            # A hash after a name, as in task-7_1bf1cf19, is a part of the name if the name has no other.
            is_name = (
                hint == "stamp"
                and not re.match(r"20\d\d|\d{10}", value[0])
                and all(before)
                and len(set(before)) == len(set(value))
            )
            if len(set(zip(joint, word, next_joint, strict=True))) == 1 and not is_name:
                middle = Factor(value, hint="attempt" if hint == "attempt" else "stamp")
                return [*self._split(before), joint[0] + word[0], middle, next_joint[0], *self._split(after)]
        return None

    def _at_a_joint(self, names: Sequence[str]) -> list[Piece] | None:
        """Two names in one, as in solo__task1, where each goes with most of the others."""
        for joint in ("--", "__", ".", "_", "-"):
            if not all(joint in name.strip(joint) for name in names):
                continue
            plain = [[cut(name, joint)[::2] for name in names] for cut in (str.partition, str.rpartition)]
            for cuts in (_best_cuts(names, joint), *plain):
                left, right = zip(*cuts, strict=True)
                sizes, size = (len(set(left)), len(set(right))), len(set(names))
                is_crossed = min(sizes) > 1 and max(sizes) < size >= 0.7 * sizes[0] * sizes[1]
                if all(map(str.isdigit, right)) and len(joint) == 1:  # task-1 and bug-1 are two tasks
                    is_crossed &= Factor(left).reads_like(ARM_WORDS) or not all(map(str.isalpha, left))
                is_known = any(self._is_known(side) and not side[0].isdigit() for side in (left, right))
                if cuts not in plain:
                    if is_crossed and min(sizes) <= MOST_LISTED and sizes[0] <= sizes[1]:
                        return [Factor(left, is_listed=True), joint, *self._split(right)]
                    if is_crossed and min(sizes) <= MOST_LISTED:
                        return [*self._split(left), joint, Factor(right, is_listed=True)]
                elif (
                    is_crossed or is_known or any(len(set(s)) == 1 and WRAPPERS.fullmatch(s[0]) for s in (left, right))
                ):
                    return [*self._split(left), joint, *self._split(right)]
        return None


def _best_cuts(names: Sequence[str], joint: str) -> list[tuple[str, str]]:
    """Where both names may hold the joint, as in no-mcp-fix-login: the cut whose halves have the most partners."""
    cuts = {}
    for name in set(names):
        words = name.split(joint)
        cuts[name] = [(joint.join(words[:at]), joint.join(words[at:])) for at in range(1, len(words))]
    lefts, rights = (Counter(cut[side] for own in cuts.values() for cut in own) for side in (0, 1))

    def merit(cut: tuple[str, str]) -> tuple[int, int, int, int]:
        partners = lefts[cut[0]], rights[cut[1]]
        arm = cut[partners[0] < partners[1]]
        return min(partners), max(partners), len(ARM_WORDS.findall(arm)), -len(arm)

    best = {name: max(own, key=merit) for name, own in cuts.items()}
    return [best[name] for name in names]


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
