"""Each study's settings as a row, with the defaults that depend on its evidence."""

import polars as pl

from fullcount import __version__
from fullcount.discover import Study
from fullcount.read.frames import Frames
from fullcount.stages.counts import KINDS, READ, WRITTEN, fold, nanodollars
from fullcount.stages.rates import data_version
from fullcount.stages.refusal import refuse

UNITS = ("call", "worker", "run")
CAPS = {f"{unit}_tokens": pl.Int64 for unit in UNITS} | {f"{unit}_usd": pl.Float64 for unit in UNITS}
COLUMNS = {
    **dict.fromkeys(("study", "error", "baseline", "basis"), pl.String),
    "all_pairs": pl.Boolean,
    "detect": pl.Float64,
    "price_date": pl.Date,
    **CAPS,
}


def study_settings(studies: list[Study], frames: Frames) -> pl.DataFrame:
    rows = [
        {
            "study": study.name,
            "error": study.error,
            "baseline": study.settings.baseline,
            "basis": study.settings.basis,
            "all_pairs": study.settings.statistics.all_pairs,
            "detect": study.settings.statistics.detect,
            "price_date": study.settings.prices.date,
            **{name: getattr(study.settings.caps, name) for name in CAPS},
        }
        for study in studies
    ]
    return pl.DataFrame(rows, schema=COLUMNS).with_columns(
        basis=pl.coalesce("basis", _default_basis(frames)),
        price_data=pl.lit(data_version()),
        fullcount_version=pl.lit(__version__),
    )


def _default_basis(frames: Frames) -> pl.Expr:
    """`total`, unless a source has no cache counts and nothing was written to a cache."""
    usage = pl.concat(
        rows.select("study", *KINDS, "unsplit_basis", "may_hold_cache") for rows in (frames.calls, frames.totals)
    )

    def has(rows: pl.Expr) -> pl.Expr:
        return pl.col("study").is_in(usage.select(pl.col("study").filter(rows).unique()).to_series().implode())

    no_cache_counts = (fold == "io") | (pl.col("may_hold_cache") & pl.col(READ).is_null() & fold.is_null())
    return pl.when(has(no_cache_counts) & ~has(pl.col(WRITTEN) > 0)).then(pl.lit("io")).otherwise(pl.lit("total"))


def with_baseline(settings: pl.DataFrame, runs: pl.DataFrame) -> pl.DataFrame:
    arms = runs.select("study", "arm").unique().sort("arm").group_by("study").agg(arm_names="arm")
    settings = settings.join(arms, on="study", how="left", maintain_order="left")
    names = pl.col("arm_names")
    refuse(
        settings.filter(pl.col("baseline").is_not_null() & ~names.list.contains(pl.col("baseline"))),
        pl.format("baseline `{}` is not an arm of {}; its arms are {}", "baseline", "study", names.list.join(", ")),
    )
    solo = names.list.filter(pl.element().str.to_lowercase() == "solo").list.last()
    return settings.with_columns(baseline=pl.coalesce("baseline", solo, names.list.first())).drop("arm_names")


def with_caps(gaps: pl.DataFrame, settings: pl.DataFrame) -> pl.DataFrame:
    caps = pl.concat(
        settings.select(
            "study", unit=pl.lit(unit), cap_tokens=f"{unit}_tokens", cap_nanodollars=nanodollars(f"{unit}_usd")
        )
        for unit in UNITS
    )
    capped = gaps.join(caps, on=["study", "unit"], how="left", maintain_order="left")
    return capped.with_columns(
        cap_tokens=pl.when("in_basis").then("cap_tokens").otherwise(0),
        cap_nanodollars=pl.when("in_cost").then("cap_nanodollars").otherwise(0),
    )
