"""Whose word a trajectory's counts are, and what they mean."""

import tomllib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from fullcount.formats.kit import writers
from fullcount.study import Writer

TERMINUS = "terminus-2"


class Converter(Writer, kw_only=True, frozen=True):
    name: str = ""
    spawning_tools: list[str] = msgspec.field(
        default_factory=lambda: ["task", "Task", "Agent", "spawn_agent", "invoke_agent", "subagent", "delegate"]
    )
    writes_apart: bool = False  # the prompt count holds the cache's reads and not its writes
    splits_replies: bool = False  # one reply may be several steps, which repeat its usage or have none


@cache
def known() -> dict[str, Converter]:
    rows = tomllib.loads(Path(__file__).with_name("converters.toml").read_text())
    return msgspec.convert(rows, dict[str, Converter])


def writer_name(producer: str) -> str:
    return f"atif/{TERMINUS if producer.startswith(f'{TERMINUS}-summarization') else producer or 'unnamed'}"


def converter(
    producer: str, name: str, version: str | None, provider: str | None, vouched: Sequence[Writer]
) -> Converter:
    """`producer` is the agent that the trajectory names. A custom agent may use its converter under another `name`."""
    found = writers.find(name, version, provider, vouched=vouched)
    if row := known().get(producer):
        return msgspec.structs.replace(row, name=found.name)
    fields: dict[str, Any] = {key: value for key, value in msgspec.structs.asdict(found).items() if value != []}
    return Converter(**fields)
