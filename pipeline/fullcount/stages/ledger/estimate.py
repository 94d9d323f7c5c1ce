"""Put an estimate beside each gap whose run gives something to go on. It never enters a count or a bound."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from fullcount.stages import frames
from fullcount.stages.counts import FRESH, KINDS, OUTPUT, OUTPUT_ONLY, READ, WRITTEN, complete, known, nanodollars
from fullcount.stages.joins import LOOK_UP, MATCH
from fullcount.stages.ledger.context import BYTES_PER_TOKEN, THREAD, in_order, later, result_bytes
from fullcount.stages.ledger.gaps import at_end
from fullcount.stages.ledger.price import price
from fullcount.study import Prices
from fullcount_schemas.base import Frame

STOPPED = "stopped with its log"
UNCACHED_TAIL = 1024  # a provider may cache up to this many tokens past the prompt, since it caches in blocks
prompt = pl.col("prompt")


@dataclass(frozen=True)
class Estimated:
    gaps: Frame[frames.EstimatedGaps]
    rows: Frame[frames.PricedRows]  # what the estimates add to their runs


def estimate(
    gaps: Frame[frames.Gaps],
    rows: Frame[frames.DatedRows],
    stated: Frame[frames.StatedEstimates],
    terms: Mapping[str, Prices],
) -> Estimated:
    """`rows` still have the counts that are in doubt, and `stated` has those alone."""
    if gaps.is_empty():
        return Estimated(frames.EstimatedGaps.padded(gaps), frames.PricedRows.padded(rows.clear()))
    gaps = gaps.with_row_index("gap")
    open_gaps = gaps.filter(pl.col("closed_for").ne_missing("agent"), pl.col("of_row").is_null())
    calls = rows.filter(
        pl.col("node").is_in(open_gaps["node"].implode()), pl.col("kind") == "call", complete("processed")
    )
    calls = _with_outputs(in_order(calls.with_columns(prompt=known("processed"))))
    guesses = frames.Estimates.stack(
        stated.join(gaps.select("of_row", "gap").drop_nulls(), on="of_row", **MATCH),
        _outputs(open_gaps, calls),
        _lost_calls(open_gaps, calls),
        _stops(open_gaps, rows),
    )
    priced = price(frames.DatedRows.stack(guesses), terms)
    figures = priced.select(estimate_tokens="tokens_known", estimate_nanodollars=nanodollars("cost_estimate_usd"))
    estimated = gaps.join(guesses.select("gap", "estimate_method").hstack(figures), on="gap", **LOOK_UP).with_columns(
        estimate_tokens=pl.when("in_basis").then("estimate_tokens").otherwise(0),
        estimate_nanodollars=pl.when("in_cost").then("estimate_nanodollars").otherwise(0),
    )
    own = gaps[guesses["gap"]]
    added = priced.with_columns(pl.when(own["in_cost"]).then(pl.col("^.*_usd$")).otherwise(0).name.keep())
    return Estimated(estimated.drop("gap"), added.filter(own["closed_for"].is_null()))


def _with_outputs(calls: pl.DataFrame) -> pl.DataFrame:
    """Each call's `output`, estimated where it is unknown. The next prompt holds it, along with its tools' results."""
    growth = pl.when(later(prompt) > prompt).then(later(prompt) - prompt)
    reply, usual = pl.col("reply_bytes"), pl.col(OUTPUT).mean().over(THREAD)
    share = growth * reply / pl.when(reply > 0).then(reply + result_bytes)
    # The growth may hold text that is in no result, and an image is far larger on disk than in a prompt.
    plausible = share.clip(reply / BYTES_PER_TOKEN / 2, reply / BYTES_PER_TOKEN * 2)
    guesses = {
        "growth of the next prompt": pl.when(share.is_not_null()).then(pl.min_horizontal(plausible, growth)),
        "size of the reply": reply / BYTES_PER_TOKEN,
        "calls around it": pl.when(usual.is_not_null()).then(pl.min_horizontal(usual, growth)),
    }
    calls = calls.with_columns(**guesses)
    best = pl.coalesce(*guesses).round().cast(pl.Int64)
    return calls.with_columns(
        output=pl.coalesce(OUTPUT, best.clip("output_floor")),
        estimate_method=pl.coalesce(pl.when(pl.col(name).is_not_null()).then(pl.lit(name)) for name in guesses),
    ).drop(*guesses)


def _as_estimates(rows: pl.DataFrame, **counts: pl.Expr) -> Frame[frames.Estimates]:
    """Rows that hold these counts and no others."""
    zeros = dict.fromkeys((*KINDS, "output_floor", "web_searches", "cache_write_1h_tokens"), pl.lit(0))
    absent = dict.fromkeys(("unsplit_tokens", "unsplit_basis", "reasoning_tokens", "cost_reported_usd"), pl.lit(None))
    return frames.Estimates.padded(rows.with_columns(**zeros | absent | counts))


def _outputs(gaps: pl.DataFrame, calls: pl.DataFrame) -> Frame[frames.Estimates]:
    lacking = gaps.filter(pl.col("unknown") & OUTPUT_ONLY > 0).select("gap", "node", "call_id")
    found = lacking.join(calls.filter(pl.col(OUTPUT).is_null()).drop_nulls("output"), on=["node", "call_id"], **MATCH)
    return _as_estimates(found, **{OUTPUT: pl.col("output") - pl.col("output_floor")})


def _lost_calls(gaps: pl.DataFrame, calls: pl.DataFrame) -> Frame[frames.Estimates]:
    """A request holds its agent's context, which the calls before and after it show."""
    lost = gaps.filter(pl.col("lost").is_in(["reply", "compaction", "line"])).drop_nulls("node")
    own = calls.filter(pl.col("role") != "side", pl.col("node").is_in(lost["node"].implode())).with_row_index("call")
    own = own.with_columns(usual=pl.col("output").mean().over(THREAD), first=prompt.first().over(THREAD))
    # No more than the agent's prompt has ever grown in one step, since a result may be an image.
    results = pl.min_horizontal(result_bytes.fill_null(0) // BYTES_PER_TOKEN, prompt.diff().max().over(THREAD).clip(0))
    own = own.with_columns(results=results)
    place = ["node", "file", "line", "timestamp"]
    # A compaction is a side call, made on the context of the agent's own calls.
    line_up = pl.concat([own.select(*place, "call"), lost.select(*place, "gap")], how="diagonal")
    around = in_order(line_up, ["node"]).select(
        "gap", before=pl.col("call").forward_fill().over("node"), after=pl.col("call").backward_fill().over("node")
    )
    around = around.drop_nulls("gap").filter(pl.coalesce("before", "after").is_not_null())
    before, after = (own[around[side]] for side in ("before", "after"))
    gap = lost.join(around.select("gap"), on="gap", how="semi").sort("gap")[around["gap"].rank("ordinal") - 1]

    compacts, held = pl.lit(gap["lost"] == "compaction"), pl.lit(before["prompt"] + before["output"].fill_null(0))
    following, with_results = pl.lit(after["prompt"]), held + pl.lit(before["results"])
    size = pl.coalesce(
        pl.when(~compacts & (following >= held).fill_null(True)).then(following), with_results, following
    )
    summary = pl.when(compacts & (following < held)).then(following - pl.col("first"))
    # If the next call read back no more than the last one's prompt, a broken line between them held no call.
    nothing_between = (gap["lost"] == "line") & (after[READ] > 0) & (after[READ] <= before["prompt"] + UNCACHED_TAIL)
    sent = pl.when(nothing_between).then(0).otherwise(1)
    uses_cache = (pl.col(READ).fill_null(0) + pl.col(WRITTEN).fill_null(0)) > 0
    read = (
        pl.when(uses_cache).then(pl.min_horizontal(size, pl.lit(before["prompt"]).fill_null(pl.col(READ)))).otherwise(0)
    )
    written = pl.when(pl.col(WRITTEN) > 0).then(size - read).otherwise(0)
    counts = {
        FRESH: size - read - written,
        WRITTEN: written,
        READ: read,
        OUTPUT: pl.max_horizontal("usual", summary, 0),
        "cache_write_1h_tokens": pl.when(pl.col("cache_write_1h_tokens") > 0).then(written).otherwise(0),
    }
    like = own[around.select(pl.coalesce("before", "after")).to_series()].with_columns(
        gap["gap"], gap["role"], model=pl.coalesce(gap["model"], "model"), estimate_method=pl.lit("calls around it")
    )
    return _as_estimates(like, **{kind: count * sent for kind, count in counts.items()}, largest_prompt=size)


def _stops(gaps: pl.DataFrame, rows: pl.DataFrame) -> Frame[frames.Estimates]:
    """A log that stops in mid-task is taken to have stopped with its agent, if it shows any spend."""
    unfinished = pl.col("node").is_in(gaps.filter(at_end)["node"].implode())
    stopped = gaps.filter(at_end | ((pl.col("lost") == "rest") & unfinished)).select("gap", "node", "role")
    spent = rows.filter(pl.col("node").is_in(stopped["node"].implode()), known("total") > 0).unique(
        "node", keep="first"
    )
    return _as_estimates(
        stopped.join(spent.drop("role"), on="node", **MATCH), estimate_method=pl.lit(STOPPED), kind=pl.lit("aggregate")
    )
