"""Gemini's token counts: input holds the cached tokens, while thoughts and tool prompts are counted apart."""

from typing import Any

import msgspec

from fullcount.evidence import Call, Evidence, Total
from fullcount.formats.coding_cli import add_mismatch

UNLOGGED = "Gemini CLI's routing and loop checks"
KINDS = ("input", "output", "cached", "thoughts", "tool", "total")
# Before `invoke_agent`, each built-in agent was a tool of its own.
AGENT_TOOLS = frozenset(("invoke_agent", "delegate_to_agent", "codebase_investigator", "generalist", "cli_help"))


def add_usage(row: Call | Total, tokens: dict[str, Any], evidence: Evidence) -> None:
    """Fill in a row with disjoint kinds, from counts named as in KINDS."""
    counts = [evidence.count(tokens.get(kind), f"tokens.{kind}", row.line) for kind in KINDS]
    prompt, output, cached, thoughts, tool, total = counts
    if not any(counts):  # absent counts are written as zeros
        return
    if isinstance(row, Call):
        row.provider_usage = msgspec.json.encode(dict(zip(KINDS, counts, strict=True))).decode()
    if prompt is None or output is None:
        row.cache_read_tokens = cached
        row.output_tokens = None if output is None or thoughts is None else output + thoughts
        return

    known = prompt + output + (thoughts or 0) + (tool or 0)
    if cached and total == known + cached:  # some files have the input net of the cache already
        prompt += cached
    elif total and total > known and thoughts is None:
        thoughts = total - known
    elif total and total != known:
        add_mismatch(row, known, total, evidence)
    if thoughts is not None or total:
        row.output_tokens, row.reasoning_tokens = output + (thoughts or 0), thoughts or 0
    elif isinstance(row, Call):
        row.output_floor = output

    prompt += tool or 0
    if cached is None:
        row.unsplit_tokens, row.unsplit_basis = prompt, "processed"
    elif cached > prompt:
        evidence.problem("invalid_count", f"{cached:,} cached tokens in an input of {prompt:,}", row.line)
    else:
        row.input_tokens, row.cache_read_tokens, row.cache_write_tokens = prompt - cached, cached, 0
