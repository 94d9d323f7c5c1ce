"""Some of a result's runs as a result of their own: every sum and comparison is made again."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from fullcount.compare import compare
from fullcount.stages import publish
from fullcount.stages.counts import KINDS, dollars, nanodollars, stated_total, total_or_null
from fullcount.stages.price import price_status
from fullcount.stages.rollup import arm_figures, confidence, unlogged_names
from fullcount.stages.settings import with_baseline
from fullcount_schemas import TABLES, check_subtotals

Tables = Mapping[str, pl.DataFrame]
ATTEMPT = ["study", "arm", "instance", "attempt"]
DOLLARS = ("cost_usd", "cost_known_usd", "cost_upper_usd", "cost_reported_usd")


def add_up(parts: pl.DataFrame, on: list[str], **more: pl.Expr) -> pl.DataFrame:
    """The spend columns of `parts`, summed by `on`. A sum with an unknown part is null, beside its known subtotal."""
    status = pl.col("price_status")
    spent = pl.sum_horizontal("calls", "tokens_known", "cost_known_usd") > 0  # nothing spent is priced with no rate
    return (
        parts.with_columns(map(nanodollars, DOLLARS))
        .group_by(on, maintain_order=True)
        .agg(
            *map(total_or_null, ("tokens", "tokens_upper", *KINDS, "cost_usd", "cost_upper_usd")),
            pl.col("tokens_known", "missing", "calls", "cost_known_usd", "cost_missing").sum(),
            stated_total("cost_reported_usd"),
            pl.col("basis").first(),
            pl.col("may_hold_cache").any(),
            unlogged_names(),
            estimated=(status == "estimated").any(),
            rated=((status == "partial") | ((status != "unpriced") & spent)).any(),
            **more,
        )
        .with_columns(
            dollars(pl.col(DOLLARS)),
            confidence=confidence,
            price_status=price_status(pl.col("cost_missing") == 0, pl.col("estimated"), pl.col("rated")),
        )
        .drop("estimated", "rated")
    )


def matching(tables: Tables, conditions: Sequence[pl.Expr | pl.Series], equal: Mapping[str, Any]) -> pl.DataFrame:
    """The last tries that meet the conditions, which also see each instance's labels as columns."""
    runs = tables["runs"]
    labels = tables["instances"].filter(~pl.col("name").is_in(runs.columns))
    if labels.height:
        wide = labels.pivot("name", index=["study", "instance"], values="value")
        runs = runs.join(wide, on=["study", "instance"], how="left", maintain_order="left")
    return runs.filter(~pl.col("superseded"), *conditions, **equal)


def only(tables: Tables, attempts: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Every table, for these attempts and their earlier tries. `problems` and `inputs` are about files, and stay."""
    runs = _within(tables["runs"], attempts, ATTEMPT)
    kept = {name: _within(table, runs, ["study"]) for name, table in tables.items()}
    for name in ("calls", "agents", "ledger", "runs", "run_roles"):
        kept[name] = _within(tables[name], runs, ["study", "run_id"])
    kept["instances"] = _within(tables["instances"], runs, ["study", "instance"])
    exclusions = _within(tables["exclusions"], runs, ["study", "instance"])
    of_kept_run = pl.struct(ATTEMPT).is_in(runs.select(pl.struct(ATTEMPT)).to_series().implode())
    kept["exclusions"] = exclusions.filter(pl.col("arm").is_null() | of_kept_run)
    remaining = kept["studies"].join(runs, left_on=["study", "baseline"], right_on=["study", "arm"], how="semi")
    has_baseline = pl.col("study").is_in(remaining["study"].implode())
    kept["studies"] = kept["studies"].with_columns(baseline=pl.when(has_baseline).then("baseline"))
    return summed(kept)


def summed(tables: Tables) -> dict[str, pl.DataFrame]:
    """The tables with everything above runs made again, for the arms and roles that `roles` names."""
    kept, arm = dict(tables), ["study", "arm"]
    runs = kept["runs"]
    current = runs.filter(~pl.col("superseded"))
    by_role = kept["run_roles"].join(current.select(*arm, "run_id"), on=["study", "run_id"])
    premiums = by_role.group_by(arm).agg(dollars(nanodollars("cost_1h_premium_usd").sum()))
    exactly = runs.with_columns(
        nanodollars=nanodollars("cost_known_usd"), reported_by_run=nanodollars("cost_reported_usd")
    )
    kept["arms"] = (
        add_up(current, arm, naive_tokens=pl.col("naive_tokens").sum())
        .drop("cost_reported_usd")
        .join(arm_figures(exactly), on=arm, maintain_order="left")
        .join(premiums, on=arm, how="left", maintain_order="left")
        .with_columns(pl.col("cost_1h_premium_usd").fill_null(0))
    )
    kept["roles"] = (
        tables["roles"]
        .select(*arm, "role")
        .join(add_up(by_role, [*arm, "role"]).drop("unlogged"), on=[*arm, "role"], maintain_order="left")
        .join(kept["arms"].select(*arm, "unlogged"), on=arm, maintain_order="left")
    )

    studies = kept["studies"]
    figures = publish.index(studies.select("study", "error"), kept)
    kept["studies"] = studies.drop(figures.columns[1:]).join(figures, on="study", maintain_order="left")
    kept |= {name: TABLES[name].checked(kept[name]) for name in ("arms", "roles")}
    check_subtotals(kept)
    return compared(kept)


def compared(tables: Tables, **settings: object) -> dict[str, pl.DataFrame]:
    """The tables with their statistics made again, under other `baseline`, `all_pairs` or `detect` if given."""
    is_read = pl.col("error").is_null()
    changes = {name: pl.when(is_read).then(pl.lit(value)).otherwise(name) for name, value in settings.items()}
    studies = with_baseline(tables["studies"].with_columns(**changes), tables["runs"])
    fresh = {"studies": studies, **compare(tables["runs"], studies.filter(is_read), tables["instances"])}
    return {**tables, **{name: TABLES[name].checked(table) for name, table in fresh.items()}}


def _within(rows: pl.DataFrame, chosen: pl.DataFrame, on: list[str]) -> pl.DataFrame:
    return rows.join(chosen.select(on), on=on, how="semi", maintain_order="left")
