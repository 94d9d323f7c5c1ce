"""Guess which parts of some logs' paths name the arm, the instance and the attempt."""

import re
from collections import Counter

# Where a run's own path ends and the harness's layout begins.
HARNESS_PART = re.compile(
    r"\.(claude|codex|gemini|local)|xdg|-.*|(chats|subagents)|opencode\.db.*|(rollout|session)-\d.*|[0-9a-f]{8}-[0-9a-f]{4}-.*"
)
HARNESS_FOLDERS = re.compile(r"(^|/)(projects/-|sessions/\d{4}/\d\d/|tmp/[^/]+/chats/).*")
ATTEMPT = re.compile(r"((?:run|attempt|rep|repeat|seed|trial|epoch|sample|try|r)[-_]?|)(\d+)", re.IGNORECASE)
SUFFIX = re.compile(r"(\.(jsonl|ndjson|json|txt|log|out|db|stream|gz|zst))+$")
ARM_WORDS = re.compile(r"solo|baseline|control|supervisor|single|multi|team|swarm|agent|arm", re.IGNORECASE)


def literal(text: str) -> str:
    return re.sub(r"[*?\[{}]", lambda found: f"[{found[0]}]", text)


def guess_pattern(labels: list[str], arms: set[str], instances: set[str]) -> str | None:
    """A pattern that places every one of `labels`; `arms` and `instances` are the names that the outcomes use."""
    paths = [_run_path(label) for label in labels]
    if len({len(path) for path in paths}) != 1 or not paths[0]:
        return None
    columns = [sorted(set(column)) for column in zip(*paths, strict=True)]
    whole_files = ["/".join(path) for path in paths] == labels
    suffix = ""
    varying_folders = sum(len(column) > 1 for column in columns[:-1])
    same_files_in_each_run = len(columns[-1]) == 1 or (
        varying_folders >= 2 and not _is_named(columns[-1], arms | instances)
    )
    if whole_files and varying_folders and same_files_in_each_run:
        columns.pop()
    elif whole_files:
        suffixes = {found[0] if (found := SUFFIX.search(name)) else "" for name in columns[-1]}
        suffix = literal(suffixes.pop()) if len(suffixes) == 1 else ".*"
        columns[-1] = sorted({SUFFIX.sub("", name) for name in columns[-1]})
    separators = ["/"] * (len(columns) - 1)
    if whole_files and suffix and (joint := _joint(columns[-1], arms | instances)):
        pieces = [sorted(set(piece)) for piece in zip(*(name.split(joint) for name in columns.pop()), strict=True)]
        columns += pieces
        separators += [joint] * (len(pieces) - 1)
    parts = _name_columns(columns, arms, instances)
    return "".join(a + b for a, b in zip(parts, [*separators, suffix], strict=True)) if parts else None


def _run_path(label: str) -> list[str]:
    parts = [part for part in HARNESS_FOLDERS.sub("", label).split("/") if part]
    return parts[: next((depth for depth, part in enumerate(parts) if HARNESS_PART.fullmatch(part)), len(parts))]


def _is_named(files: list[str], known: set[str]) -> bool:
    stems = [SUFFIX.sub("", name) for name in files]
    return all(stem in known or ATTEMPT.fullmatch(stem) for stem in stems)


def _joint(stems: list[str], known: set[str]) -> str | None:
    """What joins several names in one file name, as in solo__task1."""
    if any(stem in known for stem in stems):
        return None
    for joint in ("--", "__", ".", "_", "-"):
        sizes = Counter(stem.count(joint) for stem in stems)
        pieces = zip(*(stem.split(joint) for stem in stems), strict=False)
        if len(sizes) == 1 and 0 not in sizes and sum(1 < len(set(piece)) < len(stems) for piece in pieces) >= 2:
            return joint
    return None


def _name_columns(columns: list[list[str]], arms: set[str], instances: set[str]) -> list[str] | None:
    parts = [literal(column[0]) if len(column) == 1 else "" for column in columns]

    def take(placeholder: str, candidates: list[int]) -> None:
        if candidates and placeholder not in parts:
            parts[candidates[0]] = placeholder

    def unnamed() -> list[int]:
        return [index for index, part in enumerate(parts) if not part]

    for placeholder, known in (("{instance}", instances), ("{arm}", arms)):
        take(placeholder, [i for i, column in enumerate(columns) if known & set(column) and "{" not in parts[i]])
    for index in reversed(unnamed()):
        numbered = [ATTEMPT.fullmatch(name) for name in columns[index]]
        prefixes = {found[1] if found else None for found in numbered}
        others = len(unnamed()) - 1 + sum("{" in part for part in parts)
        if len(prefixes) == 1 and None not in prefixes and others >= (1 if prefixes != {""} else 2):
            prefix = str(prefixes.pop())
            placeholder = "{try}" if prefix.lower().startswith("try") else "{attempt}"
            if not any(placeholder in part for part in parts):
                parts[index] = prefix + placeholder
    take("{arm}", [i for i in unnamed() if any(map(ARM_WORDS.match, columns[i]))])
    if len(unnamed()) + ("{instance}" in parts) > 1:
        take("{arm}", sorted(unnamed()[:2], key=lambda i: len(columns[i])))
    take("{instance}", unnamed())
    if not any("{attempt}" in part for part in parts):
        take("{attempt}", unnamed())
    return parts if not unnamed() and any("{" in part for part in parts) else None
