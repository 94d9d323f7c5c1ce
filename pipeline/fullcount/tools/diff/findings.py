"""What differs between the old and the new runs of each arm: outcomes, models, prices, and what counts as worse."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.stages.counts import KINDS
from fullcount.stages.joins import MATCH
from fullcount.summary import cells, verdicts
from fullcount.summary.pairs import pairs_of, shown_range
from fullcount.summary.phrases import price_sources
from fullcount.tools.diff.sides import Change
from fullcount_schemas.metrics import METRICS, WHOLES

BILLED = (*KINDS, "cache_write_1h_tokens", "unsplit_tokens", "web_searches")
SAME_PRICE = 1e-3  # relative
GATED = [name for name in WHOLES if METRICS[name].unit != "s"]  # wall time follows the machine and the provider's load


def flips(result: Tables) -> pl.DataFrame:
    """One row per arm and instance whose share of valid attempts resolved, or else whose mean score, changed."""
    outcome = pl.coalesce(pl.col("resolved").cast(pl.Float64), "score")
    means = result.runs.filter("valid", ~pl.col("superseded")).group_by("study", "instance", "arm").agg(
        outcome=outcome.mean().round(12), runs=pl.len().cast(pl.Int64), is_rate=pl.col("resolved").null_count() == 0
    )  # fmt: skip
    old, new = (
        means.filter(arm=side).drop("arm").rename({name: f"{side}_{name}" for name in ("outcome", "runs", "is_rate")})
        for side in ("old", "new")
    )
    measure = pl.when("old_is_rate", "new_is_rate").then(pl.lit("resolved")).otherwise(pl.lit("score"))
    return (
        old.join(new, on=["study", "instance"], **MATCH)
        .with_columns(measure=measure, change=pl.col("new_outcome") - pl.col("old_outcome"))
        .filter(pl.col("change") != 0)
        .drop("old_is_rate", "new_is_rate")
        .sort("study", "change", "instance")
    )


def changes(result: Tables, known: list[Change], tolerance: float) -> pl.DataFrame:
    """One row per arm and change. `kind` is `regression`, `unchecked`, `model`, `prices`, `instances` or `arm`."""
    found = [*_regressions(result, tolerance), *_set_up(result), *known]
    schema = dict.fromkeys(("study", "kind", "detail"), pl.String)
    return pl.DataFrame(found, schema, orient="row").sort("study", maintain_order=True)


def _regressions(result: Tables, tolerance: float) -> Iterator[Change]:
    worse = (
        pl.concat([result.comparisons, result.score_comparisons])
        .filter(verdict="worse")
        .sort("study", "measure", "denominator")
        .unique(["study", "measure"], keep="last", maintain_order=True)
    )
    for row in worse.iter_rows(named=True):
        yield row["study"], "regression", f"{verdicts.record(row)} (sign test {cells.format_p(row['p_value'])})"
    for name in result.studies["study"]:
        yield from ((name, kind, detail) for kind, detail in _losses(result.study(name), tolerance))


def _losses(study: Tables, tolerance: float) -> Iterator[tuple[str, str]]:
    """Growth in spend, and grades or spend that were known and mostly no longer are."""
    old, new = (study.arms.filter(arm=side).row(0, named=True) for side in ("old", "new"))
    if new["n_valid"] / new["n_raw"] < old["n_valid"] / old["n_raw"] / 2:
        yield "unchecked", f"{'most of ' * bool(new['n_valid'])}the new runs have no valid grade"
    (pair,) = pairs_of(study)
    for metric in GATED:
        row, words = pair.fair_ratios[metric], METRICS[metric].words
        least = max(shown_range(row)[0], 0 if row["estimated"] else row["bound_low"] or 0)
        if least > 1 + tolerance:
            over = "over valid runs, " * (row["denominator"] == "valid")
            yield "regression", f"{over}new used {verdicts.ratio_phrase(row, 'old')}"
        elif row["baseline_known"] and not row["baseline_incomplete_runs"]:
            if cells.ratio(row).value is None:
                yield "unchecked", f"the new runs' {words} are unknown"
            elif row["estimate_left_out"] > new["n_raw"] / 2:
                yield "unchecked", f"most of the new runs' {words} are unknown"


def _set_up(result: Tables) -> Iterator[Change]:
    model = pl.when(pl.col("mode").is_null()).then("model").otherwise(pl.format("{} ({})", "model", "mode"))
    arms = result.scan("runs").select("study", "run_id", "arm")
    spent = result.scan("ledger").filter(pl.col("kind") != "gap").with_columns(model=model)
    spent = spent.join(arms, on=["study", "run_id"], maintain_order="left", validate="m:1")
    is_rated = pl.col("price_source").is_in(["user", "list"]) & pl.col("cost_usd").is_not_null()
    kinds = spent.select("study", "arm", "role", "model", "price_source").unique(maintain_order=True)
    rows = kinds.collect(engine="streaming")
    for (arm, role), part in rows.sort("study", "role", maintain_order=True).group_by(
        "study", "role", maintain_order=True
    ):
        old, new = (part.filter(arm=side)["model"].drop_nulls().unique().sort().to_list() for side in ("old", "new"))
        if old != new:
            first, second = (cells.listing(models) or "none named" for models in (old, new))
            whose = "the" if role == "unattributed" else f"the {role}'s"
            yield str(arm), "model", f"{whose} model went from {first} to {second}"
    for (arm,), part in rows.group_by("study", maintain_order=True):
        first, second = (price_sources(part.filter(arm=side)["price_source"]) for side in ("old", "new"))
        if first != second:
            yield str(arm), "prices", f"dollars came from {first or 'nowhere'}, and now from {second or 'nowhere'}"
    rated = spent.filter(is_rated).drop_nulls("model").select("study", "model", "arm", "cost_usd", *BILLED)
    for (arm, name), part in rated.collect(engine="streaming").group_by("study", "model", maintain_order=True):
        if factor := _price_factor(part):
            yield (
                str(arm),
                "prices",
                f"at its new prices, {name} costs {cells.format_ratio(factor)} as much for the same usage",
            )


def _price_factor(rows: pl.DataFrame) -> float | None:
    """Results store dollars and not rates, so the new rates are solved for, and applied to the old usage.

    None if the price is the same, or if the new rows do not settle what the old usage would cost.
    """
    old, new = (rows.filter(arm=side) for side in ("old", "new"))
    if old.is_empty() or new.is_empty():
        return None
    usage, paid = new.select(BILLED).fill_null(0).to_numpy().astype(float), new["cost_usd"].to_numpy()
    old_usage, old_paid = old.select(BILLED).sum().to_numpy()[0].astype(float), float(old["cost_usd"].sum())
    inverse = np.linalg.pinv(usage, 1e-10)
    rates = inverse @ paid
    is_settled = np.allclose(usage @ rates, paid, SAME_PRICE) and np.allclose(
        old_usage @ inverse @ usage, old_usage, 1e-6, 1e-3
    )
    factor = float(old_usage @ rates) / old_paid if is_settled and old_paid else 1.0
    return factor if abs(factor - 1) > 5 * SAME_PRICE else None
