"""A row may quote a Claude Code result, which shows whether the row counts too little."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from fullcount.formats.described.rows import Rows
from fullcount.formats.table import grid

QUOTES_RESULT = re.compile(r"model_?[uU]sage")
MODEL_USAGE = re.compile(QUOTES_RESULT.pattern + r"[^{}\w]{1,9}(\{(?:[^{}]*+\{[^{}]*+})*+)")
MODEL_COUNT = re.compile(r"\b(?:input|output|cacheReadInput|cacheCreationInput)Tokens\W{1,9}(\d{1,15})")


def quoted_tokens(rows: Rows) -> dict[int, int]:
    """By the line of a row that has it to itself: the most that a Claude Code result in it counts, even as text."""
    if not any(map(_quotes_result, (list(rows.columns), *rows.columns.values()))):
        return {}
    on_line = Counter(rows.lines)
    numbered = zip(rows.lines, rows.nodes.each, strict=True)
    results = {line: MODEL_USAGE.findall(repr(node.value)) for line, node in numbered}
    return {
        line: max(sum(map(int, MODEL_COUNT.findall(result))) for result in found)
        for line, found in results.items()
        if found and on_line[line] == 1
    }


def _quotes_result(column: Sequence[Any]) -> bool:
    if isinstance(column, grid.LargeCells):
        return any(column.having(QUOTES_RESULT))
    types = grid.types(column)
    text = "\n".join(filter(None, column)) if types == {str} else repr(column) if types & {str, list} else ""
    return QUOTES_RESULT.search(text) is not None
