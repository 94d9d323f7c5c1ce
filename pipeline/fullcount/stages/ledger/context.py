"""Follow an agent's context from call to call: what the cache missed, and what each tool's results added."""

from dataclasses import dataclass

import polars as pl

from fullcount.stages import frames
from fullcount.stages.counts import FRESH, OUTPUT, READ, WRITTEN, complete, dollars, known
from fullcount_schemas.base import Frame

THREAD = ["node", "role"]  # an agent's side calls do not share its context
BYTES_PER_TOKEN = 3
PICO = 10**12  # rates as whole numbers, which add up to the same in any order
prompt = pl.col("prompt")
_sizes = pl.col("result_bytes").str.split(",").cast(pl.List(pl.Int64), strict=False)
result_bytes = _sizes.list.sum()


@dataclass(frozen=True)
class Context:
    runs: Frame[frames.RunContext]
    tools: Frame[frames.ToolUses]


def in_order(calls: pl.DataFrame, thread: list[str] = THREAD) -> pl.DataFrame:
    """Each thread's rows as they happened. A row with no time follows the line before it."""
    time = pl.col("timestamp")
    if calls["timestamp"].has_nulls():
        time = time.forward_fill().backward_fill().over("node", "file", order_by="line")
    return calls.sort(*thread, time, "line", nulls_last=True, maintain_order=True)


def later(value: pl.Expr, steps: int = 1) -> pl.Expr:
    """In the thread's next call, if it is to the same model; with -1, in the one before."""
    same = pl.all_horizontal(pl.col(name).eq_missing(pl.col(name).shift(-steps)) for name in (*THREAD, "model"))
    return pl.when(same).then(value.shift(-steps))


def follow_context(rows: Frame[frames.PricedRows]) -> Context:
    new_tokens = pl.col(FRESH) + pl.col(WRITTEN)
    paid = pl.when(new_tokens > 0).then((pl.col("input_usd") + pl.col("cache_write_usd")) / new_tokens)
    calls = rows.filter(pl.col("kind") == "call").select(
        *("study", "run", *THREAD, "model", "timestamp", "file", "line", "tools", "result_bytes", "reply_bytes"),
        *(READ, OUTPUT),
        prompt=pl.when(complete("processed")).then(known("processed")),
        new_rate=(pl.when("has_rate").then(pl.coalesce(paid, "input_rate")) * PICO).round().cast(pl.Int64),
        read_rate=(pl.col("read_rate") * PICO).round().cast(pl.Int64),
    )
    # What the last call had already sent, unless the context has been compacted since.
    resent = pl.when(later(prompt, -1) <= prompt).then(later(prompt, -1)).otherwise(0)
    calls = in_order(calls).with_columns(resent=resent).with_columns(missed=(pl.col("resent") - pl.col(READ)).clip(0))
    waste = (
        pl.when(pl.col("missed") == 0).then(0).otherwise(pl.col("missed") * (pl.col("new_rate") - pl.col("read_rate")))
    )
    by_run = calls.with_columns(waste=waste).group_by("study", "run").agg(
        peak_context_tokens=prompt.max(),
        cache_miss_tokens=pl.when(~pl.col("missed").has_nulls()).then(pl.col("missed").sum()),
        cache_miss_usd=pl.when(~pl.col("waste").has_nulls()).then(dollars(pl.col("waste").sum().clip(0) / 1000)),
    )  # fmt: skip
    return Context(by_run, _tools(calls))


def _tools(calls: pl.DataFrame) -> pl.DataFrame:
    """A result stays in each later prompt until the context is compacted, and is paid for in each."""
    if not calls["tools"].count():
        return frames.ToolUses.padded(pl.DataFrame())
    missed = pl.col("missed").fill_null(pl.col("resent")) / pl.col("resent").clip(1)
    old_rate = missed * pl.col("new_rate") + (1 - missed) * pl.coalesce("read_rate", "new_rate")
    row = pl.int_range(pl.len())
    last = pl.when(pl.col("resent").shift(-1).fill_null(0) == 0).then(row).backward_fill()
    calls = calls.with_columns(
        last=last, paid=old_rate.round().cast(pl.Int64).fill_null(0).cum_sum(), carried=last - row
    )
    growth, reply = later(prompt) - prompt, pl.col("reply_bytes")
    added = pl.coalesce(growth - pl.col(OUTPUT), growth * result_bytes / (reply + result_bytes).clip(1), growth)
    rate = later(pl.col("new_rate")) + pl.col("paid").gather("last") - later(pl.col("paid"))
    has_later = pl.col("carried") > 0
    is_counted = prompt.is_not_null() & later(prompt.is_not_null()).fill_null(True)
    uses = calls.select(
        "study",
        "run",
        tool=pl.col("tools").str.split("\n"),
        sizes=_sizes,
        is_counted=is_counted,
        tokens=pl.when(has_later).then(added.clip(0) * pl.col("carried")).otherwise(0),
        cost=pl.when(has_later).then(added.clip(0) * rate / 1000).otherwise(0),
    ).drop_nulls("tool")
    count, sizes = pl.col("tool").list.len(), pl.col("sizes")
    weights = (
        pl.when((sizes.list.len() == count) & (sizes.list.sum() > 0))
        .then(sizes)
        .otherwise(pl.lit(1, pl.Int64).repeat_by(count))
    )
    uses = uses.with_columns(sizes=weights).with_columns(whole=sizes.list.sum()).explode("tool", "sizes")
    shared = (pl.col("tokens", "cost") * sizes / pl.col("whole")).round().cast(pl.Int64)
    return (
        uses.with_columns(shared)
        .group_by("study", "run", "tool")
        .agg(
            uses=pl.len().cast(pl.Int64),
            tokens_estimate=pl.when(pl.col("is_counted").any()).then(pl.col("tokens").sum()),
            cost_estimate_usd=pl.when(pl.col("is_counted").any(), ~pl.col("cost").has_nulls()).then(
                dollars(pl.col("cost").sum())
            ),
        )
    )
