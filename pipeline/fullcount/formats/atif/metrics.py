"""The token counts of a step, or of a whole trajectory."""

from typing import Any

from fullcount.formats.atif.converters import Converter
from fullcount.formats.atif.document import FinalMetrics, Metrics
from fullcount.formats.evidence import Evidence
from fullcount.formats.kit.counts import Counts

CACHE_WRITES = ("cache_creation_input_tokens", "cache_write_input_tokens", "cache_write_tokens", "input_cache_creation")
REASONING = ("reasoning_tokens", "reasoning_output_tokens", "thoughts_tokens")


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


def with_writes(counts: Counts, writer: Converter) -> Counts:
    if writer.writes_apart and counts.prompt is not None:
        return counts._replace(prompt=counts.prompt + (counts.cache_write or 0))
    return counts


def _first(extra: dict[str, Any], names: tuple[str, ...], file: str | None, evidence: Evidence) -> int | None:
    return next((evidence.count(extra[name], name, file=file) for name in names if name in extra), None)
