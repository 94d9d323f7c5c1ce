"""Hold calls against the harness's totals. What a total has and its calls do not becomes an aggregate."""

from dataclasses import dataclass

import polars as pl

from fullcount.stages import frames
from fullcount.stages.counts import (
    ALL_KINDS,
    KINDS,
    OUTPUT_ONLY,
    STATED_SCOPES,
    complete,
    has_counts,
    known,
    known_part,
    on_basis,
    only,
    stated_total,
)
from fullcount.stages.joins import LOOK_UP, MATCH
from fullcount.stages.keys import look_up, merged, numbered
from fullcount.stages.ledger.gaps import as_gaps, at_end, usage_gaps
from fullcount_schemas.base import Frame

# From narrow to wide, each with the columns that tell which rows a total covers.
SCOPES = {"agent": ["node", "role"], "session": ["session"], "role": ["run", "role"], "run": ["run"]}
PARTS = ("cache_write_1h_tokens", "reasoning_tokens", "web_searches")
UNATTRIBUTED = pl.lit("unattributed")
# The fewest tokens that a missing call, and a missing child with its instructions and tools, can have used.
LEAST_CALL, LEAST_CHILD = 10, 500
GROUP = ["group", "model"]
ORIGIN = ("study", "run", "session", "node", "role", "basis", "timestamp", "file", "line")


@dataclass(frozen=True)
class Reconciled:
    rows: Frame[frames.Rows]
    gaps: Frame[frames.Gaps]
    totals: Frame[frames.RunTotals]  # those that agree with their calls
    problems: Frame[frames.Problems]


def reconcile(calls: Frame[frames.RunCalls], gaps: Frame[frames.Gaps], totals: Frame[frames.RunTotals]) -> Reconciled:
    no = pl.lit(False)
    rows = frames.Rows.padded(
        calls, kind=pl.lit("call"), largest_prompt=known("processed"), mixed_modes=no, true_zero=no
    )
    gaps = pl.concat([gaps, usage_gaps(rows)])
    totals = totals.with_columns(output_floor=pl.lit(0, pl.Int64))
    used, problems = [totals.clear()], [frames.Problems.padded(totals.clear())]
    for scope, keys in SCOPES.items():
        in_scope = totals.filter(pl.col("scope") == scope)
        if in_scope.height:
            rows, aggregates, gaps, agreed, disputed = _one_scope(rows, gaps, in_scope, scope, keys)
            aggregates = aggregates.with_columns(pl.col("mixed_modes", "true_zero").fill_null(False))
            aggregates = frames.Rows.padded(aggregates, kind=pl.lit("aggregate"), cut=no)
            rows, gaps = pl.concat([rows, aggregates]), pl.concat([gaps, usage_gaps(aggregates)])
            used.append(agreed)
            problems.append(disputed)
    rows = rows.filter(has_counts | (pl.col("kind") == "call") | pl.col("cost_reported_usd").is_not_null())
    return Reconciled(rows, gaps, frames.RunTotals.stack(*used), frames.Problems.stack(*problems))


def _one_scope(
    rows: pl.DataFrame, gaps: pl.DataFrame, totals: pl.DataFrame, scope: str, keys: list[str]
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    group, first = numbered(totals.select(keys))
    totals = totals.with_columns(group=group)
    facts = totals.select(
        "group",
        "until",
        "final",
        trusted=pl.col("doubt").is_null(),
        closes=on_basis(complete, pl.col("basis")) & ~pl.col("fallback"),
    )
    until = pl.when(pl.col("until").null_count() == 0).then(pl.col("until").max())
    facts = merged(facts, ["group"], lambda rows: rows.group_by("group").agg(until, pl.col(pl.Boolean).all()))
    groups = facts.hstack(totals.select(keys)[first.gather(facts["group"])])

    def covered(frame: pl.DataFrame) -> pl.DataFrame:
        near = frame.filter(pl.col(keys[0]).is_in(groups[keys[0]].implode()))
        in_time = pl.col("until").is_null() | (pl.col("timestamp") < pl.col("until"))
        return look_up(near, groups, keys).filter(pl.col("group").is_not_null(), in_time)

    explained = covered(rows).filter(has_counts)
    has_usage = pl.col("group").is_in(explained["group"].implode())
    totals = totals.filter(~(pl.col("fallback") & has_usage))
    whole = totals.filter(~has_usage).with_columns(
        reason=pl.lit("a total with no calls on disk"), largest_prompt=known("processed"), mixed_modes=False
    )
    compared = _differences(totals.filter(has_usage), explained)

    short = compared.filter(pl.col("short").any().over("group"))
    disputed = short.group_by("group", maintain_order=True).agg(
        pl.col("study", "run", "session", "node", "role", "file", "line").first(ignore_nulls=True),
        pl.col("stated", "logged").sum(),
        pl.col("over").any(),
    )
    agrees = ~pl.col("group").is_in(disputed["group"].implode())
    agreed = totals.filter(agrees)
    rest = compared.filter(agrees, (known("total") > 0) | (pl.col("web_searches") > 0))
    aggregates = pl.concat([whole, rest], how="diagonal_relaxed")

    gaps = gaps.with_row_index("gap")
    still_open = covered(gaps.filter(pl.col("closed_for").is_null()))
    if still_open.height:
        closing = _held(still_open, aggregates, agreed)
        if scope in ("session", "run"):
            aggregates = _attribute(aggregates, still_open.filter(~at_end | ~pl.col("closable")))
        gaps = _close(gaps, closing, aggregates, totals, scope)
    if rows["doubt"].count():  # a trusted total that holds these calls makes their sum right
        rows = rows.with_row_index("row")
        held = covered(rows).filter("trusted", "closes", pl.col("group").is_in(agreed["group"].implode()))["row"]
        rows = rows.with_columns(doubt=pl.when(~pl.col("row").is_in(held.implode())).then("doubt")).drop("row")

    # A harness's total that is below its calls throughout is only stale. Any other means that something is missing.
    doubted = disputed if scope in STATED_SCOPES else disputed.filter("over")
    gaps = frames.Gaps.stack(
        gaps, as_gaps(doubted, reason=pl.lit("a total disagrees with its calls"), unit=pl.lit("run"))
    )
    detail = pl.format("a total of {} tokens is, in some kind, below its calls, which have {}", "stated", "logged")
    return (
        rows,
        aggregates,
        gaps,
        agreed,
        disputed.select("study", "file", "line", kind=pl.lit("disagreement"), detail=detail),
    )


def _held(still_open: pl.DataFrame, aggregates: pl.DataFrame, agreed: pl.DataFrame) -> pl.DataFrame:
    """The gaps that their totals hold."""
    # A call or child that is wholly missing spent something, so a total with nothing left over does not hold it.
    spent = (pl.col("unknown") == ALL_KINDS) & (pl.col("call_id").is_not_null() | (pl.col("unit") == "worker"))
    spent &= ~at_end
    least = pl.when(~spent).then(0).when(pl.col("unit") == "worker").then(LEAST_CHILD).otherwise(LEAST_CALL)
    left_over = aggregates.group_by("group").agg(left_over=known("total").sum())
    has_room = pl.col("left_over").fill_null(0) >= (least * pl.col("closable")).sum().over("group").clip(1)
    return still_open.join(left_over, on="group", **LOOK_UP).filter(
        (~spent & pl.col("trusted")) | has_room | pl.col("final"),
        "closes",
        pl.col("closable") | pl.col("final"),
        pl.col("group").is_in(agreed["group"].implode()),
    )


def _differences(totals: pl.DataFrame, explained: pl.DataFrame) -> pl.DataFrame:
    """Total less calls: by model where the two sides name and split alike, else for all models together."""
    explained = explained.join(totals, on="group", how="semi")
    by_model = _subtract(totals, explained)
    unlike = pl.col("short") | pl.col("model").is_null() | ~pl.col("split")
    pooled = by_model.filter(unlike)["group"].implode()

    def pool(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.filter(pl.col("group").is_in(pooled)).with_columns(
            named=pl.col("model"), model=pl.lit(None, pl.String)
        )

    pooled_totals, pooled_rows = pool(totals), pool(explained)
    one_model = (
        pooled_rows.group_by("group")
        .agg(only("named"))
        .join(pooled_totals.group_by("group").agg(models=pl.col("named").n_unique()), on="group", **MATCH)
        .select("group", model=pl.when(pl.col("models") == 1).then("named"))
    )
    together = _subtract(pooled_totals, pooled_rows).drop("model").join(one_model, on="group", **MATCH)
    return pl.concat([by_model.filter(~pl.col("group").is_in(pooled)), together.select(by_model.columns)])


def _subtract(totals: pl.DataFrame, explained: pl.DataFrame) -> pl.DataFrame:
    def sums(split: pl.Expr) -> list[pl.Expr]:
        return [
            *(known_part(kind).sum().alias(kind) for kind in KINDS),
            *(known(basis).sum().alias(basis) for basis in ("total", "io", "processed")),
            *map(stated_total, PARTS),
            split.all().alias("split"),
        ]

    stated = totals.group_by(GROUP, maintain_order=True).agg(
        *sums(pl.all_horizontal(pl.col(KINDS).is_not_null())),
        pl.col(*ORIGIN, "provider", "mode", "writer").first(),
        pl.col("doubt", "modifier").max(),
        pl.col("may_hold_cache", "invalid").any(),
        measure=pl.when(complete("total").all())
        .then(pl.lit("total"))
        .when(complete("processed").all())
        .then(pl.lit("processed"))
        .otherwise(pl.lit("io")),
    )
    logged = explained.group_by(GROUP).agg(
        *sums(pl.col("unsplit_tokens").is_null() & ~pl.col("may_hold_cache")),
        pl.col("largest_prompt", "mode", "provider", "modifier").max(),
        mixed_modes=pl.col("mode").n_unique() > 1,
    )

    def in_calls(column: str) -> pl.Expr:
        return pl.col(f"{column}_logged").fill_null(0)

    def rest(column: str) -> pl.Expr:
        return pl.col(column).fill_null(0) - in_calls(column)

    # An input count with no cache split may be the calls' whole prompts; assuming so can never count them twice.
    holds_cache = pl.col("may_hold_cache") & (rest("io") != 0)
    unsplit = pl.when(holds_cache).then(rest("total")).otherwise(on_basis(rest, pl.col("measure")))
    split = pl.col("split").fill_null(True) & pl.col("split_logged").fill_null(True)
    hour = pl.when(rest("cache_write_tokens") == 0).then(0).otherwise(pl.col(PARTS[0]) - in_calls(PARTS[0]))
    return stated.join(
        logged,
        on=GROUP,
        how="full",
        suffix="_logged",
        coalesce=True,
        nulls_equal=True,
        maintain_order="left_right",
        validate="1:1",
    ).select(
        *GROUP,
        pl.col(*ORIGIN, "may_hold_cache", "invalid", "mixed_modes", "writer", "doubt"),
        *(pl.when(split).then(rest(kind)).alias(kind) for kind in KINDS),
        modifier=pl.coalesce("modifier", "modifier_logged"),
        provider=pl.coalesce("provider", "provider_logged"),
        mode=pl.coalesce("mode", pl.when(~pl.col("mixed_modes")).then("mode_logged")),
        output_floor=pl.lit(0, pl.Int64),
        unsplit_tokens=pl.when(~split).then(unsplit),
        unsplit_basis=pl.when(~split).then("measure"),
        cache_write_1h_tokens=pl.when(split & hour.is_between(0, rest("cache_write_tokens"))).then(hour),
        web_searches=rest("web_searches").clip(0),
        largest_prompt=pl.max_horizontal("largest_prompt", rest("processed")),
        reason=pl.lit("the part of a total that its calls do not explain"),
        split=split,
        short=pl.when(split).then(pl.min_horizontal(map(rest, KINDS))).otherwise(unsplit) < 0,
        over=pl.when(split).then(pl.max_horizontal(map(rest, KINDS))).otherwise(unsplit) > 0,
        stated=pl.col("total").fill_null(0),
        logged=in_calls("total"),
    )


def _attribute(aggregates: pl.DataFrame, gaps: pl.DataFrame) -> pl.DataFrame:
    """An aggregate takes a role only if no other could have spent it."""
    suspects = (
        aggregates.with_row_index("aggregate")
        .select("aggregate", *GROUP)
        .join(gaps.select(*GROUP, "role", "unknown").unique(), on="group", suffix="_gap", validate="m:m")
        .filter((pl.col("model") == pl.col("model_gap")).fill_null(True))
        .group_by("aggregate")
        .agg(suspect=only("role"), only_output=(pl.col("unknown") == OUTPUT_ONLY).all())
    )
    # Placeholders explain only output. Anything more is a call that nobody logged.
    unlogged_too = pl.col("only_output") & (known("processed") > 0) & (pl.col("suspect") != pl.col("role"))
    role = (
        pl.when(pl.col("only_output").is_null())
        .then("role")
        .when(unlogged_too)
        .then(UNATTRIBUTED)
        .otherwise(pl.coalesce("suspect", UNATTRIBUTED))
    )
    return (
        aggregates.with_row_index("aggregate")
        .join(suspects, on="aggregate", **LOOK_UP)
        .with_columns(role=role)
        .drop("aggregate", "suspect", "only_output")
    )


def _close(
    gaps: pl.DataFrame, closing: pl.DataFrame, aggregates: pl.DataFrame, totals: pl.DataFrame, scope: str
) -> pl.DataFrame:
    unsettled = aggregates.filter(pl.col("role") == UNATTRIBUTED, scope in ("session", "run"))["group"]
    holders = totals.group_by("group").agg(holder=only("node"))
    level = (
        pl.when(pl.col("group").is_in(unsettled.implode()))
        .then(pl.lit("run"))
        .when(pl.col("node") == pl.col("holder"))
        .then(pl.lit("agent"))
        .otherwise(pl.lit("role"))
    )
    levels = closing.join(holders, on="group", **MATCH).select("gap", level=level)
    return (
        gaps.join(levels, on="gap", **LOOK_UP).with_columns(closed_for=pl.coalesce("closed_for", "level")).drop("level")
    )
