"""Each study's settings as a row, with the defaults that depend on its evidence."""

import msgspec
import polars as pl

from fullcount import __version__
from fullcount.read.discover import Study
from fullcount.read.frames import Stated
from fullcount.stages import frames
from fullcount.stages.counts import KINDS, READ, WRITTEN, unsplit_basis
from fullcount.stages.joins import LOOK_UP
from fullcount.stages.ledger.price_list import data_version
from fullcount.stages.refusal import refuse
from fullcount.study import Budgets
from fullcount_schemas.base import Frame


def study_settings(studies: list[Study], stated: Stated) -> Frame[frames.Settings]:
    rows = [
        {
            "study": study.name,
            "error": study.error,
            "baseline": study.settings.baseline,
            "basis": study.settings.basis,
            "all_pairs": study.settings.statistics.all_pairs,
            "detect": study.settings.statistics.detect,
            "budgets": None
            if study.settings.budgets == Budgets()
            else msgspec.json.encode(study.settings.budgets).decode(),
            "price_date": study.settings.prices.date,
        }
        for study in studies
    ]
    return pl.DataFrame(rows, schema=frames.Settings.dtypes()).with_columns(
        basis=pl.coalesce("basis", _default_basis(stated)),
        price_data=pl.lit(data_version()),
        fullcount_version=pl.lit(__version__),
    )


def _default_basis(stated: Stated) -> pl.Expr:
    """`total`, unless a source has no cache counts and nothing was written to a cache."""
    usage = pl.concat(
        rows.select("study", *KINDS, "unsplit_basis", "may_hold_cache") for rows in (stated.calls, stated.totals)
    )

    def has(rows: pl.Expr) -> pl.Expr:
        return pl.col("study").is_in(usage.select(pl.col("study").filter(rows).unique()).to_series().implode())

    no_cache_counts = (unsplit_basis == "io") | (
        pl.col("may_hold_cache") & pl.col(READ).is_null() & unsplit_basis.is_null()
    )
    return pl.when(has(no_cache_counts) & ~has(pl.col(WRITTEN) > 0)).then(pl.lit("io")).otherwise(pl.lit("total"))


def with_baseline(settings: pl.DataFrame, runs: pl.DataFrame) -> pl.DataFrame:
    arms = runs.select("study", "arm").unique().sort("arm").group_by("study").agg(arm_names="arm")
    settings = settings.join(arms, on="study", **LOOK_UP)
    names = pl.col("arm_names")
    refuse(
        settings.filter(pl.col("baseline").is_not_null() & ~names.list.contains(pl.col("baseline"))),
        pl.format("baseline `{}` is not an arm of {}; its arms are {}", "baseline", "study", names.list.join(", ")),
    )
    solo = names.list.filter(pl.element().str.to_lowercase() == "solo").list.last()
    return settings.with_columns(baseline=pl.coalesce("baseline", solo, names.list.first())).drop("arm_names")
