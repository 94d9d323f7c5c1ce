"""Gemini's token counts: input holds the cached tokens, while thoughts and tool prompts are counted apart."""

from typing import Any

import msgspec

from fullcount.formats.evidence import Call, Evidence, Total
from fullcount.formats.kit.counts import Counts, convert
from fullcount.study import Writer

WRITER = "Gemini CLI"  # its logs never name a version
UNLOGGED = "Gemini CLI's routing, loop checks and edit corrections"
KINDS = ("input", "output", "cached", "thoughts", "tool", "total")


def add_usage(row: Call | Total, tokens: dict[str, Any], writer: Writer, evidence: Evidence) -> None:
    """`tokens` has counts named as in KINDS."""
    counts = [evidence.count(tokens.get(kind), f"tokens.{kind}", row.line) for kind in KINDS]
    prompt, output, cached, thoughts, tool, total = counts
    if not any(counts):  # absent counts are written as zeros
        return
    if tool is None and tokens.get("tool") is not None:  # a part of the prompt is unreadable
        prompt = None
    convert(row, Counts(prompt and prompt + (tool or 0), output, cached, 0, thoughts, total), writer, evidence)
    if isinstance(row, Call):
        row.provider_usage = msgspec.json.encode(dict(zip(KINDS, counts, strict=True))).decode()
