"""From a provider's token counts to disjoint kinds, for the readers of coding agents and evaluation harnesses."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from fullcount.formats.evidence import Call, Evidence, Total, Usage
from fullcount.study import Writer


class Counts(NamedTuple):
    """A provider's figures as written, before it is settled which of them hold which."""

    prompt: int | None = None
    output: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None
    total: int | None = None

    @property
    def tokens(self) -> int:
        """Prompt and output as far as they are known, to compare with a total that is written the same way."""
        return (self.prompt or 0) + (self.output or 0)

    @property
    def cached(self) -> int:
        return (self.cache_read or 0) + (self.cache_write or 0)

    @property
    def prompt_lacks_cache(self) -> bool:
        """Proved by a prompt count that is smaller than the cache counts."""
        return 0 < (self.prompt or 0) < self.cached

    def stated(self) -> dict[str, int]:
        return {name: count for name, count in zip(self._fields, self, strict=True) if count is not None}


def counts_in(usage: Mapping[str, object], names: Sequence[str], evidence: Evidence, line: int | None = None) -> Counts:
    """`names` are the usage's fields, in the order of `Counts`."""
    return Counts(*(evidence.count(usage.get(name), name, line) for name in names))


def _split_prompt(usage: Usage, prompt: int, read: int | None, write: int | None, evidence: Evidence) -> None:
    """Fill in the input kinds from a prompt count that holds the cache's reads and writes."""
    cached = (read or 0) + (write or 0)
    if cached > prompt:
        evidence.problem("invalid_count", f"{cached:,} cached tokens in an input of {prompt:,}", usage.line, usage.file)
    elif prompt == 0:
        pass  # no call has an empty prompt: the zero stands for "not reported"
    elif read is None:
        usage.unsplit_tokens, usage.unsplit_basis = prompt, "processed"
    elif write is None:
        usage.unsplit_tokens, usage.unsplit_basis, usage.cache_read_tokens = prompt - read, "uncached", read
    else:
        usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens = prompt - cached, read, write


def _settle(usage: Usage, counts: Counts, evidence: Evidence, *, inclusive: bool) -> bool:
    """Give `usage` disjoint kinds. False if no reading of the counts adds up to their own total.

    `inclusive` says whether the format's prompt count holds the cache. Writers break their format's rule on that,
    and on whether output holds reasoning, so arithmetic that proves otherwise wins.
    """
    prompt, output, read, write, reasoning, total = counts
    cached = counts.cached
    if not prompt and not cached:  # no call has an empty prompt: these zeros stand for "not reported"
        usage.output_tokens = output or None
        return True
    may_include = prompt is None or prompt >= cached
    inclusive = inclusive and may_include
    agrees = True
    if total and prompt is not None and output is not None:
        surplus = total - prompt - output
        fits_inclusive, fits_exclusive = surplus in (0, reasoning), surplus - cached in (0, reasoning)
        agrees = fits_inclusive or fits_exclusive
        if fits_inclusive != fits_exclusive:
            inclusive = fits_inclusive and may_include
        if reasoning and surplus - (0 if inclusive else cached) == reasoning:
            output += reasoning
    usage.output_tokens = output
    usage.reasoning_tokens = reasoning if output is not None and (reasoning or 0) <= output else None
    if inclusive and prompt is not None:
        _split_prompt(usage, prompt, read, write, evidence)
    else:
        usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens = prompt, read, write
    return agrees


def convert(usage: Call | Total, counts: Counts, writer: Writer, evidence: Evidence) -> None:
    """Give `usage` disjoint kinds, by what its writer's counts mean. The record's own total can prove otherwise."""
    usage.writer = writer.name
    if isinstance(usage, Call) and any(counts):
        usage.provider_usage = msgspec.json.encode(counts.stated()).decode()
    prompt, output, read, write, reasoning, total = counts
    if prompt is not None and writer.absent_cache == "zero":
        read, write = read or 0, write or 0
    lacks_reasoning = False
    if not writer.output_holds_reasoning and output is not None:
        surplus = None if not total or prompt is None else total - prompt - output
        if surplus is not None and not writer.input_holds_cache:
            surplus -= counts.cached
        if reasoning is None and surplus is not None and surplus >= 0:
            reasoning = surplus
        lacks_reasoning = reasoning is None and writer.absent_reasoning == "lost"
        output += 0 if surplus == 0 else reasoning or 0
    stated = Counts(prompt, output, read, write, reasoning, total)
    if not _settle(usage, stated, evidence, inclusive=writer.input_holds_cache):
        line, file, role = usage.line, usage.file, usage.role if isinstance(usage, Call) else None
        evidence.problem("disagreement", f"counts do not add up to their own total of {total:,}", line, file)
        evidence.gap(usage.agent_id, "counts disagree with their total", line, role=role, closable=False, file=file)
    if writer.absent_cache == "lost" and read is None and usage.unsplit_basis == "processed":
        usage.input_tokens, usage.unsplit_tokens, usage.unsplit_basis = usage.unsplit_tokens, None, None
    if lacks_reasoning:
        if isinstance(usage, Call):
            usage.output_floor = usage.output_tokens or 0
        usage.output_tokens = None


def set_hourly_writes(usage: Usage, hourly: int | None) -> None:
    """Say how many of the cache writes last an hour. Call it once the row has its counts."""
    if usage.cache_write_tokens and hourly is not None:
        usage.cache_write_1h_tokens = min(hourly, usage.cache_write_tokens)


def zero_total(agent_id: str, writer: str | None = None, line: int | None = None) -> Total:
    """For an agent whose log proves that it spent nothing."""
    total = Total(agent_id=agent_id, fallback=True, true_zero=True, writer=writer, line=line)
    total.input_tokens = total.cache_write_tokens = total.cache_read_tokens = total.output_tokens = 0
    return total


def keep_open(calls: Iterable[Call]) -> None:
    """Under a total that is only a sum of these calls: one with no usage stays a gap, as the total lacks it too."""
    for call in calls:
        call.cut |= not prompt_tokens(call)


def without_repeats(calls: Iterable[Call]) -> list[Call]:
    """Of the calls that share an id, the one with the most tokens."""
    return list({call.call_id: call for call in sorted(calls, key=known_tokens)}.values())


def has_usage(found: Evidence) -> bool:
    return bool(found.totals) or any(map(known_tokens, found.calls))


def known_tokens(usage: Usage) -> int:
    return prompt_tokens(usage) + (usage.output_tokens or 0)


def prompt_tokens(usage: Usage) -> int:
    kinds = usage.input_tokens, usage.cache_write_tokens, usage.cache_read_tokens, usage.unsplit_tokens
    return sum(filter(None, kinds))
