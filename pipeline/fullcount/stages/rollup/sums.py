"""Everything above the run: sums by role, arm and study. They follow from the public tables alone."""

from collections.abc import Mapping

import polars as pl

from fullcount.common.errors import InputError
from fullcount.stages.counts import KINDS, READ, dollars, nanodollars, stated_total, total_or_null
from fullcount.stages.joins import LOOK_UP, MATCH
from fullcount.stages.keys import look_up
from fullcount.stages.ledger.price import price_status
from fullcount.stages.rollup.by_run import confidence, role_order, unlogged_names
from fullcount_schemas.spend import Spend

ARM = ["study", "arm"]
DOLLARS = ("cost_usd", "cost_estimate_usd", "cost_known_usd", "cost_upper_usd", "cost_reported_usd")


def add_up(parts: pl.DataFrame, on: list[str], **more: pl.Expr) -> pl.DataFrame:
    """The spend columns of `parts`, summed by `on`. A sum with an unknown part is null, beside its known subtotal."""
    if lacking := [name for name in (*on, *Spend.dtypes()) if name not in (*parts.columns, "study", "confidence")]:
        raise InputError(f"add_up needs a table with spend columns, and this one lacks {', '.join(lacking)}")
    if parts["basis"].n_unique() > 1 and (mixed := parts.filter(pl.col("basis").n_unique().over(on or 0) > 1)).height:
        bases = " and ".join(mixed["basis"].unique().sort())
        raise InputError(f"tokens on the bases {bases} cannot be added; run the studies with one --basis")
    status = pl.col("price_status")
    spent = pl.sum_horizontal("calls", "tokens_known", "cost_known_usd") > 0  # nothing spent is priced with no rate
    return (
        parts.with_columns(
            *map(nanodollars, DOLLARS),
            estimated=status == "estimated",
            rated=(status == "partial") | ((status != "unpriced") & spent),
        )
        .group_by(on, maintain_order=True)
        .agg(
            *map(
                total_or_null,
                (
                    "tokens",
                    "tokens_estimate",
                    "tokens_upper",
                    *KINDS,
                    "cost_usd",
                    "cost_estimate_usd",
                    "cost_upper_usd",
                ),
            ),
            pl.col("tokens_known", "missing", "calls", "cost_known_usd", "cost_missing").sum(),
            stated_total("cost_reported_usd"),
            pl.col("basis").first(),
            pl.col("may_hold_cache").any(),
            unlogged_names(),
            pl.col("estimated", "rated").any(),
            **more,
        )
        .with_columns(
            dollars(pl.col(DOLLARS)),
            confidence=confidence,
            price_status=price_status(pl.col("cost_missing") == 0, pl.col("estimated"), pl.col("rated")),
        )
        .drop("estimated", "rated")
    )


def of_roles_in_use(run_roles: pl.DataFrame, runs: pl.DataFrame) -> pl.DataFrame:
    """A run with no row for one of its arm's roles spent nothing in it. A role that no run shows gets no row."""
    if run_roles["shown"].all():
        return run_roles.drop("shown")
    current = runs.filter(~pl.col("superseded")).select(*ARM, "run_id")
    in_use = pl.col("arm").is_not_null() & pl.col("shown").any().over(*ARM, "role")
    return (
        run_roles.join(current, on=["study", "run_id"], **LOOK_UP).filter(pl.col("shown") | in_use).drop("shown", "arm")
    )


def call_dates(ledger: pl.DataFrame) -> pl.DataFrame:
    times = pl.col("timestamp")
    return ledger.select("study", times).group_by("study").agg(first_call=times.min(), last_call=times.max())


def above_runs(tables: Mapping[str, pl.DataFrame], dates: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """`roles`, `arms`, and `studies` with its figures."""
    current = tables["runs"].filter(~pl.col("superseded")).select(*ARM, "run_id")
    by_role = look_up(tables["run_roles"], current, ["study", "run_id"]).drop_nulls("arm")
    arms = _arms(tables["runs"], by_role)
    roles = add_up(by_role, [*ARM, "role"]).drop("unlogged").join(arms.select(*ARM, "unlogged"), on=ARM, **MATCH)
    return {"roles": roles.sort(*ARM, role_order), "arms": arms, "studies": _studies(tables, arms, dates)}


def _arms(runs: pl.DataFrame, by_role: pl.DataFrame) -> pl.DataFrame:
    only_scored = (pl.col("valid") & pl.col("resolved").is_null()).any().over(ARM)
    has_verdicts = (pl.col("resolved").count() > 0).over(ARM) & ~only_scored
    split_prompt = pl.sum_horizontal(KINDS[:3], ignore_nulls=False)
    runs = runs.with_columns(
        has_verdicts=has_verdicts,
        cost=nanodollars("cost_usd"),
        cost_estimate=nanodollars("cost_estimate_usd"),
        cache_miss=nanodollars("cache_miss_usd"),
        split_prompt=split_prompt,
        read=pl.when(split_prompt.is_not_null()).then(READ),
    )
    split_prompt, followed = pl.col("split_prompt"), pl.col("peak_context_tokens").is_not_null()
    tokens, tokens_known, cost = total_or_null("tokens"), pl.col("tokens_known").sum(), dollars(total_or_null("cost"))
    wall_s = total_or_null("wall_s").round(6)
    resolved = pl.when(pl.col("has_verdicts").any()).then(pl.col("resolved").sum())
    raw = add_up(
        runs.filter(~pl.col("superseded")),
        ARM,
        driver_tokens=total_or_null("driver_tokens"),
        driver_tokens_known=pl.col("driver_tokens_known").sum(),
        driver_tokens_estimate=total_or_null("driver_tokens_estimate"),
        agent_tokens=total_or_null("agent_tokens"),
        agent_tokens_known=pl.col("agent_tokens_known").sum(),
        agent_tokens_estimate=total_or_null("agent_tokens_estimate"),
        calls_complete=pl.col("calls_complete").all(),
        runs_incomplete=pl.col("tokens").null_count(),
        runs_without_estimate=pl.col("tokens_estimate").null_count(),
        tokens_estimate_partial=stated_total("tokens_estimate"),
        peak_context_tokens=pl.col("peak_context_tokens").max(),
        median_peak_context_tokens=pl.col("peak_context_tokens").median(),
        cache_hit_rate=pl.when(split_prompt.sum() > 0).then(pl.col("read").sum() / split_prompt.sum()),
        cache_runs=pl.col("read").count(),
        cache_miss_tokens=pl.when(followed.any()).then(total_or_null("cache_miss_tokens", followed)),
        cache_miss_usd=pl.when(followed.any()).then(dollars(total_or_null("cache_miss", followed))),
        tokens_per_resolved_estimate=pl.when(resolved > 0).then(total_or_null("tokens_estimate") / resolved),
        cost_per_resolved_estimate_usd=pl.when(resolved > 0).then(dollars(total_or_null("cost_estimate")) / resolved),
        naive_tokens=pl.col("naive_tokens").sum(),
        rework_tokens=total_or_null("rework_tokens"),
        wall_s=wall_s,
        wall_known_s=pl.col("wall_known_s").sum().round(6),
        wall_missing=pl.col("wall_s").null_count(),
        wait_s=total_or_null("wait_s").round(6),
        resolved_raw=resolved,
        n_raw=pl.len(),
        tokens_per_resolved=pl.when(resolved > 0).then(tokens / resolved),
        cost_per_resolved_usd=pl.when(resolved > 0).then(cost / resolved),
    )
    valid = runs.filter("valid").group_by(ARM).agg(
        resolved_valid=resolved,
        n_valid=pl.len(),
        tokens_valid=tokens,
        tokens_known_valid=tokens_known,
        tokens_estimate_valid=total_or_null("tokens_estimate"),
        cost_valid_usd=cost,
        wall_valid_s=wall_s,
    )  # fmt: skip
    superseded = runs.filter("superseded").group_by(ARM).agg(
        superseded_runs=pl.len(),
        superseded_tokens=tokens,
        superseded_tokens_known=tokens_known,
        superseded_cost_usd=cost,
    )  # fmt: skip
    premiums = by_role.group_by(ARM).agg(dollars(nanodollars("cost_1h_premium_usd").sum()))
    none_superseded = pl.col("superseded_runs").is_null()
    return (
        raw.join(valid, on=ARM, **LOOK_UP)
        .join(superseded, on=ARM, **LOOK_UP)
        .join(premiums, on=ARM, **LOOK_UP)
        .with_columns(
            pl.col("n_valid", "tokens_known_valid", "cost_1h_premium_usd").fill_null(0),
            *(pl.when(none_superseded).then(0).otherwise(name).alias(name) for name in superseded.drop(ARM).columns),
            resolved_valid=pl.when(pl.col("resolved_raw").is_not_null()).then(pl.col("resolved_valid").fill_null(0)),
        )
        .sort(ARM)
    )


def _studies(tables: Mapping[str, pl.DataFrame], arms: pl.DataFrame, dates: pl.DataFrame) -> pl.DataFrame:
    studies = tables["studies"]
    for figures in (
        add_up(arms, ["study"], arms=pl.len(), runs=pl.col("n_raw").sum()).drop("basis"),
        tables["runs"].group_by("study").agg(instances=pl.col("instance").n_unique()),
        dates.group_by("study").agg(pl.col("first_call").min(), pl.col("last_call").max()),
        tables["problems"].group_by("study").agg(problems=pl.len(), unplaced=(pl.col("kind") == "unplaced").sum()),
    ):
        studies = studies.drop(figures.drop("study").columns, strict=False).join(figures, on="study", **LOOK_UP)
    placed = pl.col("unplaced") == 0
    return (
        studies.with_columns(pl.when(pl.col("error").is_null()).then(pl.col("problems", "unplaced").fill_null(0)))
        .with_columns(
            pl.when(placed).then(pl.col("tokens", "tokens_estimate", "cost_usd", "cost_estimate_usd")),
            missing=pl.col("missing") + pl.col("unplaced"),
            price_status=pl.when(placed | (pl.col("price_status") == "unpriced"))
            .then("price_status")
            .when(~placed)
            .then(pl.lit("partial")),
        )
        .sort("study")
    )
