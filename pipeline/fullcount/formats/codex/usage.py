"""Codex's token counts, which are OpenAI's: input holds both cache kinds, and output holds reasoning."""

import re
from operator import add, sub

import msgspec
from msgspec.structs import astuple

from fullcount import limits
from fullcount.evidence import Call, Evidence, Total
from fullcount.formats.codex.lines import TokenUsage
from fullcount.formats.kit.counts import TIMEOUTS, add_mismatch, split_prompt

Counts = tuple[int, ...]  # input, cached, cache write, output, reasoning
ZERO: Counts = (0, 0, 0, 0, 0)

REJECTION = re.compile(
    r"usage.limit|context.window|unauthorized|bad_request|server_overloaded|internal_server_error|quota"
    r"|http_connection_failed",
    re.IGNORECASE,
)
STATUS = re.compile(r"status(?:_code)?\W{1,3}([45]\d\d)\b", re.IGNORECASE)
encode = msgspec.json.Encoder().encode


def is_rejection(error: object) -> bool:
    """Whether an error shows that the provider refused the request, which then cost nothing."""
    status = STATUS.search(str(error))
    return int(status[1]) not in TIMEOUTS if status else bool(REJECTION.search(str(error)))


def counts_of(usage: TokenUsage | None) -> Counts | None:
    """For arithmetic on the counter; None unless the counts are sound."""
    if usage is None:
        return None
    cached, written, reasoning = (
        usage.cached_input_tokens,
        usage.cache_write_input_tokens,
        usage.reasoning_output_tokens,
    )
    counts = (
        usage.input_tokens,
        0 if cached is None else cached,
        0 if written is None else written,
        usage.output_tokens,
        0 if reasoning is None else reasoning,
    )
    for count in counts:
        if type(count) is not int or not 0 <= count <= limits.COUNT:
            return None
    return counts


def as_usage(counts: Counts, like: TokenUsage | None) -> TokenUsage:
    """The way back from `counts_of`: a count that `like` does not state is unknown again."""
    stated = astuple(like or TokenUsage())
    return TokenUsage(*(None if value is None else count for count, value in zip(counts, stated, strict=False)))


def plus(left: Counts, right: Counts) -> Counts:
    return tuple(map(add, left, right))


def minus(left: Counts, right: Counts) -> Counts:
    return tuple(map(sub, left, right))


def size(counts: Counts) -> int:
    return counts[0] + counts[3]


def add_usage(row: Call | Total, usage: TokenUsage, counts: Counts | None, evidence: Evidence) -> None:
    """Fill in a row with disjoint kinds. Counts that are all zero are Codex's way to say that none came.

    `counts` is `counts_of(usage)`, which every caller has at hand.
    """
    values = astuple(usage)
    has_writes = usage.cache_write_input_tokens is not None  # absent before OpenAI billed for them
    if counts is None or type(usage.total_tokens) is not int:
        named = zip(values, TokenUsage.__struct_fields__, strict=True)
        values = tuple(evidence.count(value, name, row.line) for value, name in named)
        usage = TokenUsage(*values)
    prompt, cached, written, output, reasoning, total = values
    if not (prompt or output):
        return

    if total is not None and prompt is not None and output is not None and total != prompt + output:
        if reasoning and total == prompt + output + reasoning:  # some compatible servers count reasoning apart
            output += reasoning
        else:
            add_mismatch(row, total, evidence)
    row.output_tokens = output
    row.reasoning_tokens = reasoning if output is not None and (reasoning or 0) <= output else None

    split_prompt(row, prompt, cached, written if has_writes else 0, evidence)
    if isinstance(row, Call):
        row.provider_usage = encode(usage).decode()
