"""Gemini's token counts: input holds the cached tokens, while thoughts and tool prompts are counted apart."""

from typing import Any

import msgspec

from fullcount.evidence import Call, Evidence, Total
from fullcount.formats.kit.counts import add_mismatch, split_prompt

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
        add_mismatch(row, total, evidence)
    if thoughts is not None or total:
        row.output_tokens, row.reasoning_tokens = output + (thoughts or 0), thoughts or 0
    elif isinstance(row, Call):
        row.output_floor = output

    if tool is None and tokens.get("tool") is not None and not total:  # unreadable, and nothing shows its size
        row.cache_read_tokens = cached
    else:
        split_prompt(row, prompt + (tool or 0), cached, 0, evidence)
