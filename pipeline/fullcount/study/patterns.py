"""Path patterns in a study file: globs with placeholders such as {arm}, and the names that are made of them."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from fullcount.common.errors import InputError, suggestion
from fullcount.storage import files
from fullcount.storage.forms import COMPRESSED
from fullcount.storage.marker import inputs_in
from fullcount.study import Input, Table

PLACEHOLDERS = ("arm", "instance", "attempt", "try")
TOKEN = re.compile(r"\{([^{}]*)}|(\*|\?|\[!?[^]]+])")
FIELD = re.compile(r"\{([^{}]+)}")
DIGITS = re.compile(r"\d+")
ANY_COMPRESSION = f"(?:{'|'.join(map(re.escape, COMPRESSED))})?"


class Match(NamedTuple):
    path: str
    is_folder: bool
    values: dict[str, str]  # by placeholder


def placeholders(pattern: str) -> list[str]:
    return [token[1].partition(":")[0] for token in TOKEN.finditer(pattern) if token[1] is not None]


def templates(entry: Input) -> dict[str, str]:
    """What the entry says of its arm, instance and attempt."""
    stated = {"arm": entry.arm, "instance": entry.instance, "attempt": entry.attempt}
    return {name: str(value) for name, value in stated.items() if value is not None}


def file_fields(entry: Input) -> list[str]:
    """Fields such as {meta.json:setup}, of a file in the run's folder."""
    return [name for template in templates(entry).values() for name in FIELD.findall(template) if ".json:" in name]


def check(entry: Input) -> None:
    """A placeholder of the user's own must be used in a name. Only a table's names can use more than the path."""
    own = placeholders(entry.path)
    used = [name for template in templates(entry).values() for name in FIELD.findall(template)]
    used = [name for name in used if name not in file_fields(entry)]
    for name in own:
        if not name.isidentifier() or name not in (*PLACEHOLDERS, *used):
            hint = suggestion(f"{{{name}}}", [f"{{{known}}}" for known in PLACEHOLDERS])
            raise InputError(f"unknown placeholder {{{name}}} in `{entry.path}`; {hint}")
    if not isinstance(entry, Table) and (lacking := [name for name in used if name not in own]):
        raise InputError(f"`{entry.path}` has no placeholder {{{lacking[0]}}}")


def path_names(entry: Input) -> dict[str, str]:
    """The template of each name of a run that needs nothing from the file that is read."""
    own = placeholders(entry.path) + file_fields(entry)
    named = {name: f"{{{name}}}" for name in PLACEHOLDERS if name in own} | templates(entry)
    return {name: template for name, template in named.items() if set(FIELD.findall(template)) <= set(own)}


def fill(template: str, values: Mapping[str, str]) -> str:
    return FIELD.sub(lambda found: values[found[1]], template)


def is_skipped(path: str, root: str, skip: Sequence[str]) -> bool:
    relative = files.relative(path, root) if skip else ""
    return any(fnmatchcase(f"{relative}/", f"{posixpath.normpath(pattern)}/*") for pattern in skip)


def names_outright(part: str) -> bool:
    """Whether one name in a pattern has text of its own and no wildcard, as `output.txt` and `{instance}.log` do."""
    return bool(TOKEN.sub("", part)) and not any(token[2] for token in TOKEN.finditer(part))


def matches(root: str, pattern: str, missed: list[files.Entry] | None = None) -> Iterator[Match]:
    """Everything below `root` that fits the pattern, in sorted order.

    What cannot be looked into is given as a file, so that the attempt to read it leaves a problem and a gap.
    `missed` gets the paths that nearly fit.
    """
    if pattern.startswith("~"):
        pattern = files.absolute(pattern)
    if files.is_remote(pattern):
        scheme, _, rest = pattern.partition("://")
        bucket, _, pattern = rest.partition("/")
        root = f"{scheme}://{bucket}"
    elif pattern.startswith("/"):
        root = "/"
    parts = [part for part in pattern.split("/") if part not in ("", ".")]
    if missed is not None:
        missed += _near(root, parts)
    return _descend(root, True, parts, {})


def _near(root: str, parts: list[str]) -> Iterator[files.Entry]:
    """What each name of the pattern turns away, from its first wildcard or placeholder on."""
    first = next((index for index, part in enumerate(parts) if TOKEN.search(part)), len(parts))
    for index, part in enumerate(parts[first:], first):
        if part in ("**", ".."):
            return
        is_last = index == len(parts) - 1
        for folder, is_folder, values in _descend(root, True, parts[:index], {}):
            try:
                entries = inputs_in(folder) if is_folder else []
            except OSError:  # the pattern meets it too
                continue
            for name, is_folder in entries:
                fits = _regex(part, ".+?").fullmatch(name)
                if (fits and (is_folder or is_last)) or (
                    name.startswith(".") and not (is_folder and "instance" in values)
                ):
                    continue
                if is_folder and not TOKEN.search(part) and DIGITS.sub("", name) == DIGITS.sub("", part):
                    continue  # `run1` leaves `run2` out on purpose
                is_above = not (is_folder or is_last)
                if "instance" in values or is_above or _loose(part).fullmatch(name):
                    yield files.Entry(f"{folder.rstrip('/')}/{name}", is_folder)


@cache
def _loose(part: str) -> re.Pattern[str]:
    """The name in any case, with any separators, and with any suffix."""
    stem = re.sub(r"(?<=.)(?:\.[a-z]+)+$", "", part)
    texts = ("[-_. ]*".join(re.findall(r"[^\W_]+", text)) for text in TOKEN.sub("/", stem).split("/"))
    return re.compile(re.sub(r"(?:\.\*)+", ".*", ".*".join(texts)) + r"(?:\..*)?", re.IGNORECASE)


def _descend(path: str, is_folder: bool, parts: list[str], values: dict[str, str]) -> Iterator[Match]:
    if not parts:
        yield Match(path, is_folder, values)
        return
    if not is_folder:
        if files.is_link(path) and not os.path.exists(path):
            yield Match(path, False, values)
        return
    try:
        yield from _step(path, parts, values)
    except OSError:
        yield Match(path, False, values)


def _step(path: str, parts: list[str], values: dict[str, str]) -> Iterator[Match]:
    part, rest = parts[0], parts[1:]
    if not TOKEN.search(part):
        for suffix in ("",) if rest else ("", *COMPRESSED):
            child = files.join(path, part + suffix)
            try:
                found = files.status(child)
            except OSError:
                yield Match(child, False, values)
                return
            if found or files.is_link(child):
                yield from _descend(child, bool(found and found.is_folder), rest, values)
        return
    if part == "**":
        yield from _descend(path, True, rest, values)
    for name, child_is_folder in inputs_in(path):
        child = f"{path.rstrip('/')}/{name}"
        if part == "**":
            if child_is_folder and rest and not files.is_link(child):
                yield from _descend(child, True, parts, values)
        elif part.startswith(".") or not name.startswith("."):
            fit = _regex(part, r"\d+").fullmatch(name) or _regex(part, ".+?").fullmatch(name)
            found_values = {key[:-1]: text for key, text in fit.groupdict().items()} if fit else {}
            if fit and all(values.get(key, text) == text for key, text in found_values.items()):
                yield from _descend(child, child_is_folder, rest, values | found_values)


@cache
def _regex(part: str, number: str) -> re.Pattern[str]:
    """Where one name holds several placeholders, attempts prefer digits and the instance takes what is left."""
    tokens = list(TOKEN.finditer(part))
    # Beside a placeholder that lists its values, as {arm:mcp|no-mcp} does, the longest value that fits is taken.
    rest = ".+?" if any(":" in (token[1] or "") for token in tokens) else ".+"
    pieces, position, seen = [], 0, set()
    for token in tokens:
        pieces.append(re.escape(part[position : token.start()]))
        position = token.end()
        name, _, listed = (token[1] or "").partition(":")
        if glob := token[2]:
            pieces.append(
                {"*": ".*", "?": "."}.get(glob) or "[" + re.sub("^!", "^", glob[1:-1]).replace("[", r"\[") + "]"
            )
        elif name in seen:
            pieces.append(f"(?P={name}_)")
        else:
            seen.add(name)
            values = "|".join(map(re.escape, sorted(listed.split("|"), key=len, reverse=True)))
            usual = {"attempt": number, "try": number, "instance": rest}.get(name, ".+?")
            pieces.append(f"(?P<{name}_>{values or usual})")
    return re.compile("".join(pieces) + re.escape(part[position:]) + ANY_COMPRESSION)
