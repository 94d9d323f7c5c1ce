"""Look up what a writer's counts mean: in the study file, then in our table of verified writers."""

import re
import tomllib
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import msgspec

from fullcount.formats.source import Source
from fullcount.study import Writer

GUESS = " (tokenizer)"


@cache
def table() -> list[Writer]:
    rows = tomllib.loads(Path(__file__).with_name("verified.toml").read_text(encoding="utf-8"))["writers"]
    return msgspec.convert(rows, list[Writer])


@lru_cache(maxsize=256)
def _verified(name: str | None) -> list[Writer]:
    return [row for row in table() if row.name == name]


def find(
    name: str | None,
    version: str | None = None,
    provider: str | None = None,
    *,
    vouched: Sequence[Writer] = (),
    assumed: Writer | None = None,
) -> Writer:
    """The first row that fits. Its `name` goes in `Usage.writer`, and is in no table if no row fitted.

    `vouched` is `source.options.writers`. `assumed` is the format's own convention, for a writer that no row fits.
    """
    named = [*(row for row in vouched if row.name == name), *_verified(name)]
    for row in named:
        if _covers(row, version) and (not row.providers or (provider or "").lower().startswith(tuple(row.providers))):
            return msgspec.structs.replace(row, name=row.name + GUESS) if row.tokenizer else row
    label = name or "an unnamed writer"
    if named:
        label += f" {version or 'of unknown version'}" + (f" with {provider}" if provider else "")
    return msgspec.structs.replace(assumed or Writer(name=label), name=label)


def of(source: Source, name: str, version: str | None = None, provider: str | None = None) -> Writer:
    """Of the counts in this file, whose study may vouch for it."""
    return find(name, version, provider, vouched=source.options.writers)


def doubt(writer: str | None, vouched: Sequence[Writer]) -> str | None:
    """Why a writer's counts cannot be exact, or None if they can."""
    if any(row.name == writer and not row.tokenizer for row in (*vouched, *_verified(writer))):
        return None
    if writer and writer.endswith(GUESS):
        return f"{writer.removesuffix(GUESS)} counts with a tokenizer of its own, not the provider's"
    return f"the counts are from {writer or 'an unnamed writer'}, which is not verified"


def _covers(row: Writer, version: str | None) -> bool:
    if not (row.since or row.before):
        return True
    number = _number(version or "")
    return bool(number) and _number(row.since or "") <= number and (not row.before or number < _number(row.before))


def _number(version: str) -> tuple[int, ...]:
    release = re.search(r"\d+(?:\.\d+)*", version)
    return tuple(map(int, release[0].split("."))) if release else ()
