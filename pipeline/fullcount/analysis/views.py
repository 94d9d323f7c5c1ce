"""Wide tables for readers, joined from the stored ones."""

import re

import polars as pl

from fullcount.stages.counts import KINDS
from fullcount.stages.joins import LOOK_UP, MATCH
from fullcount.stages.rollup.by_run import role_order
from fullcount.stages.rollup.sums import add_up
from fullcount_schemas.metrics import METRICS, WHOLES


def _part(metric: str, part: str) -> str:
    """The name of a metric's `known` part or `estimate`, which goes before the unit."""
    return re.sub(r"(_s|_usd)?$", rf"_{part}\1", metric, count=1)


def by_instance(runs: pl.DataFrame, studies: pl.DataFrame) -> pl.DataFrame:
    """One row per instance and arm, the baseline first: its attempts' spend and outcomes, and ratios per attempt."""
    key, runs = ["study", "instance"], runs.filter(~pl.col("superseded"))
    figures: dict[str, pl.Expr] = {}
    for name in WHOLES:
        entry = METRICS[name]
        figures |= {name: entry.value, _part(name, "estimate"): entry.estimate, _part(name, "known"): entry.known}
    added = add_up(runs.clear(), key).columns
    sums = {name: pl.when(~e.has_nulls()).then(e.sum().round(6)) for name, e in figures.items() if name not in added}
    cells = add_up(
        runs,
        [*key, "arm"],
        runs=pl.len().cast(pl.Int64),
        valid_runs=pl.col("valid").sum().cast(pl.Int64),
        resolved=pl.when(pl.col("resolved").count() > 0).then(pl.col("resolved").sum().cast(pl.Int64)),
        score=pl.col("score").mean(),
        **sums,
    ).join(studies.select("study", "baseline"), on="study", **MATCH)
    is_baseline, estimated = pl.col("arm") == pl.col("baseline"), pl.col("price_status") == "estimated"
    theirs = cells.filter(is_baseline).select(*key, (pl.col(*figures) / pl.col("runs")).name.prefix("their_"))

    def ratio(ours: str, baselines: str, applies: pl.Expr) -> pl.Expr:
        divisor = pl.col(f"their_{baselines}")
        return pl.when(applies, ~is_baseline, divisor > 0).then((pl.col(ours) / pl.col("runs") / divisor).round(12))

    ratios = {}
    for metric in WHOLES:
        known, estimate = _part(metric, "known"), _part(metric, "estimate")
        ratios[f"{metric}_ratio"] = ratio(metric, metric, pl.lit(True))
        ratios[f"{metric}_ratio_estimate"] = ratio(estimate, estimate, pl.lit(True))
        ratios[f"{metric}_ratio_at_least"] = ratio(known, metric, pl.col(metric).is_null() & (pl.col(known) > 0))
        ratios[f"{metric}_ratio_at_most"] = ratio(metric, known, pl.col(f"their_{metric}").is_null())
    return (
        cells.join(theirs, on=key, **LOOK_UP)
        .with_columns(paired=~is_baseline & pl.col("their_tokens_known").is_not_null(), **ratios)
        .with_columns(cost_estimated=estimated | (estimated & is_baseline).any().over(key))  # on either side
        .sort(*key, ~is_baseline, "arm")
        .drop(theirs.drop(key).columns)
    )


def release(runs: pl.DataFrame, run_roles: pl.DataFrame, ledger: pl.LazyFrame) -> pl.DataFrame:
    """One row per run and role, with the nine fields that a release decision needs."""
    run = ["study", "run_id"]
    spend = ["basis", *KINDS, "tokens", "tokens_known", "tokens_estimate", "missing"]
    spend += ["cost_usd", "cost_known_usd", "cost_estimate_usd", "price_status"]
    runs = runs.with_row_index("position")
    idle = runs.join(run_roles, on=run, how="anti").select(*run, pl.lit("driver").alias("role"), *spend)
    denominator = pl.when("superseded").then(pl.lit("neither")).when("valid").then(pl.lit("raw and valid"))
    return (
        pl.concat([run_roles.select(*run, "role", *spend), idle])
        .join(models(ledger, [*run, "role"]), on=[*run, "role"], **LOOK_UP)
        .join(runs.drop(spend), on=run, **MATCH)
        .sort("position", role_order)
        .select(
            *run,
            "role",
            "models",
            *spend,
            "wall_s",
            "resolved",
            "score",
            denominator=denominator.otherwise(pl.lit("raw only")),
        )
    )


def models(ledger: pl.LazyFrame, on: list[str]) -> pl.DataFrame:
    """The models behind each group's spend, by provider, as text: `a, b (provider)`. No row where none is named."""
    named = pl.coalesce("model", "provider").is_not_null()
    rows = (
        ledger.filter(named | (pl.col("tokens_known") > 0)).select(*on, "model", "provider", "kind").unique().collect()
    )
    # Most groups have the same few mixes of models, so each mix is put into words once.
    mixes = rows.group_by(on).agg(mix=pl.struct("model", "provider", "kind").hash().cast(pl.Int128).sum())
    words = (
        rows.join(mixes.unique("mix"), on=on, nulls_equal=True, **MATCH)
        .select("mix", "model", "provider", is_gap=pl.col("kind") == "gap")
        .unique()
        .filter(~pl.col("is_gap") | pl.col("is_gap").all().over("mix", "model"))  # a gap names no provider
        .filter(named.any().over("mix"))
        .group_by("mix", pl.col("provider").fill_null("provider unknown"))
        .agg(pl.col("model").fill_null("model unknown").sort().str.join(", "))
        .group_by("mix")
        .agg(models=pl.format("{} ({})", "model", "provider").sort().str.join("; "))
    )
    return mixes.join(words, on="mix", **MATCH).drop("mix")
