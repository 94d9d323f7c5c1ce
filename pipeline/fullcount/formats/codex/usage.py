"""Codex's token counts, which are OpenAI's: input holds both cache kinds, and output holds reasoning."""

import re
from functools import cache

import msgspec
from msgspec.structs import astuple

from fullcount.common import limits
from fullcount.formats.codex.lines import TokenUsage
from fullcount.formats.evidence import Call, Evidence, Total
from fullcount.formats.kit import counts as kit
from fullcount.formats.kit import failures
from fullcount.formats.kit.fields import mapping
from fullcount.study import Writer

WRITER = "Codex"
Counts = tuple[int, ...]  # input, cached, cache write, output, reasoning
ZERO: Counts = (0, 0, 0, 0, 0)

# Codex prints words of its own for these statuses, and for a 400 only the provider's reply.
STATUSES = {
    400: re.compile(r'^\s*\{.*"(?:error|detail)"', re.DOTALL),
    500: re.compile("experiencing high demand"),
    503: re.compile("model is at capacity"),
}
encode = msgspec.json.Encoder().encode


def was_free(error: object) -> bool:
    message = str(mapping(error).get("message", error))
    return failures.was_free(error, next((code for code, words in STATUSES.items() if words.search(message)), None))


def counts_of(usage: TokenUsage | None) -> Counts | None:
    """For arithmetic on the counter; None unless the counts are sound."""
    if usage is None:
        return None
    prompt, cached, written, output, reasoning, _ = astuple(usage)
    cached = 0 if cached is None else cached
    written = 0 if written is None else written
    reasoning = 0 if reasoning is None else reasoning
    # This runs three times a call. The bitwise or is negative if any count is, and at least the largest if none is.
    if type(prompt) is type(cached) is type(written) is type(output) is type(reasoning) is int and (
        0 <= prompt | cached | written | output | reasoning <= limits.COUNT
    ):
        return prompt, cached, written, output, reasoning
    return None


def as_usage(counts: Counts, like: TokenUsage | None) -> TokenUsage:
    """The way back from `counts_of`: a count that `like` does not state is unknown again."""
    stated = astuple(like or TokenUsage())
    return TokenUsage(*(None if value is None else count for count, value in zip(counts, stated, strict=False)))


def plus(left: Counts, right: Counts) -> Counts:
    return left[0] + right[0], left[1] + right[1], left[2] + right[2], left[3] + right[3], left[4] + right[4]


def minus(left: Counts, right: Counts) -> Counts:
    return left[0] - right[0], left[1] - right[1], left[2] - right[2], left[3] - right[3], left[4] - right[4]


def size(counts: Counts) -> int:
    return counts[0] + counts[3]


@cache
def _writes_cache(model: str | None) -> bool:
    """Old versions have no count of cache writes. These models make some all the same."""
    return re.search(r"gpt-(?:5\.[6-9]|[6-9])|claude", model or "") is not None


def add_usage(row: Call | Total, usage: TokenUsage, counts: Counts | None, writer: Writer, evidence: Evidence) -> None:
    """`counts` is `counts_of(usage)`, which every caller has at hand."""
    has_writes = usage.cache_write_input_tokens is not None
    if counts is None or type(usage.total_tokens) is not int:
        named = zip(astuple(usage), TokenUsage.__struct_fields__, strict=True)
        usage = TokenUsage(*(evidence.count(value, name, row.line) for value, name in named))
    prompt, cached, written, output, reasoning, total = astuple(usage)
    if not (prompt or output):  # Codex's way to say that no usage came
        return
    if not (has_writes or _writes_cache(row.model)):
        written = 0
    is_plain = counts and cached is not None and written is not None and total == prompt + output
    if is_plain and prompt > cached + written and (reasoning or 0) <= output:
        # The total proves the split, as it would in the kit, which takes a seventh of the reader's time to do so.
        row.input_tokens, row.cache_read_tokens, row.cache_write_tokens = prompt - cached - written, cached, written
        row.output_tokens, row.reasoning_tokens = output, reasoning
    else:
        kit.convert(row, kit.Counts(prompt, output, cached, written, reasoning, total), writer, evidence)
    if isinstance(row, Call):
        row.provider_usage = encode(usage).decode()
