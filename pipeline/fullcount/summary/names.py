"""Short forms of long names, for the screen and for figures. An arm has the same one wherever it is shown."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import accumulate, pairwise

LONGEST, SHORTENED = 40, 30  # characters: of a name that stays whole, and about those of one that does not
# With what goes before it. A version or a date, such as 4-5 or 2025-09-15, is one word.
WORD = re.compile(r"[\W_]*(?:\d(?:\d|[-.]\d){1,15}|[^\W_]{1,16})|[\W_]+")


def short_names(names: Iterable[str]) -> dict[str, str]:
    """A long name keeps its start, and the words at which it parts from the others: `anthropic/claude…high`."""
    words = {name: WORD.findall(name) for name in names}
    starts = Counter(start for parts in words.values() for start in ("", *accumulate(parts)))

    def shortened(parts: list[str]) -> str:
        sharing = [starts[start] for start in ("", *accumulate(parts))]
        kept = {at for at, (before, after) in enumerate(pairwise(sharing)) if after < before}
        kept |= {at - 1 for at in kept if at and not any(map(str.isalpha, parts[at]))}  # what a number counts
        for at in range(len(parts)):
            if at and sum(len(parts[word]) for word in kept | {at}) > SHORTENED:
                break
            kept.add(at)
        text = "".join(part if at in kept else "…" for at, part in enumerate(parts))
        return re.sub(r"…[\W_]*", "…", text)

    short = {name: shortened(parts) if len(name) > LONGEST else name for name, parts in words.items()}
    uses = Counter(short.values())
    return {name: form if uses[form] == 1 else name for name, form in short.items()}


def shortener(names: Iterable[str]) -> Callable[[str], str]:
    """For a text that mentions the names. One that is part of a path or a run's id stays whole."""
    short = {name: form for name, form in short_names(names).items() if form != name}
    if not short:
        return str
    either = "|".join(map(re.escape, sorted(short, key=len, reverse=True)))
    mention = re.compile(rf"""(?<![^\s"(])(?:{either})(?=[.,:;)"]*(?:\s|$)|'s\b)""")
    return lambda text: mention.sub(lambda found: short[found[0]], text)
