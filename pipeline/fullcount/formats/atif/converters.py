"""Which program wrote a trajectory's counts, and what they mean."""

import tomllib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from fullcount.formats.atif.document import FinalMetrics, Metrics
from fullcount.formats.evidence import Evidence
from fullcount.formats.kit import writers
from fullcount.formats.kit.counts import Counts
from fullcount.study import Writer

CACHE_WRITES = ("cache_creation_input_tokens", "cache_write_input_tokens", "cache_write_tokens", "input_cache_creation")
REASONING = ("reasoning_tokens", "reasoning_output_tokens", "thoughts_tokens")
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


def as_written(metrics: Metrics | FinalMetrics, writer: Converter, file: str | None, evidence: Evidence) -> Counts:
    problems = len(evidence.problems)
    prompt = evidence.count(metrics.prompt_tokens, "prompt_tokens", file=file)
    output = evidence.count(metrics.completion_tokens, "completion_tokens", file=file)
    read = evidence.count(metrics.cached_tokens, "cached_tokens", file=file)
    write = reasoning = None
    if isinstance(metrics, Metrics) and metrics.extra:
        write = _first(metrics.extra, CACHE_WRITES, file, evidence)
        reasoning = _first(metrics.extra, REASONING, file, evidence)
    if writer.absent_cache == "zero" and len(evidence.problems) > problems:  # an absent part is zero, a bad one is not
        prompt = output = None
    return Counts(prompt, output, read, write, reasoning)


def _first(extra: dict[str, Any], names: tuple[str, ...], file: str | None, evidence: Evidence) -> int | None:
    return next((evidence.count(extra[name], name, file=file) for name in names if name in extra), None)
