"""The token counts of a step, or of a whole trajectory."""

from typing import Any

from fullcount.evidence import Evidence
from fullcount.formats.atif.document import FinalMetrics, Metrics
from fullcount.formats.kit.counts import Counts

CACHE_WRITES = ("cache_creation_input_tokens", "cache_write_input_tokens", "cache_write_tokens")
REASONING = ("reasoning_tokens", "reasoning_output_tokens", "thoughts_tokens")
# Harbor's converters for these agents break the format's rule, and leave the kind out of the count that should hold it.
REASONING_APART = ("opencode", "opencode-v2", "mimo")
WRITES_APART = (*REASONING_APART, "openclaw", "rovodev-cli")


def as_written(metrics: Metrics | FinalMetrics, producer: str, file: str | None, evidence: Evidence) -> Counts:
    problems = len(evidence.problems)
    prompt = evidence.count(metrics.prompt_tokens, "prompt_tokens", file=file)
    output = evidence.count(metrics.completion_tokens, "completion_tokens", file=file)
    read = evidence.count(metrics.cached_tokens, "cached_tokens", file=file)
    write = reasoning = None
    if isinstance(metrics, Metrics) and metrics.extra:
        write = _first(metrics.extra, CACHE_WRITES, file, evidence)
        reasoning = _first(metrics.extra, REASONING, file, evidence)
    if producer in WRITES_APART and len(evidence.problems) > problems:  # an absent part is zero, but a bad one is not
        prompt = output = None
    return Counts(prompt, output, read, write, reasoning)


def mended(counts: Counts, producer: str) -> Counts:
    """As the format means them."""
    if producer in WRITES_APART and counts.prompt is not None:
        write = counts.cache_write or 0
        counts = counts._replace(prompt=counts.prompt + write, cache_write=write, cache_read=counts.cache_read or 0)
    if producer in REASONING_APART and counts.output is not None:
        counts = counts._replace(output=counts.output + (counts.reasoning or 0))
    return counts


def _first(extra: dict[str, Any], names: tuple[str, ...], file: str | None, evidence: Evidence) -> int | None:
    return next((evidence.count(extra[name], name, file=file) for name in names if name in extra), None)
