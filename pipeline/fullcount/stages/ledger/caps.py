"""The most that each gap can hold, where the study file says."""

from collections.abc import Mapping

import polars as pl

from fullcount.stages import frames
from fullcount.stages.counts import nanodollars
from fullcount.stages.joins import LOOK_UP
from fullcount.study import Caps
from fullcount_schemas.base import Frame

SCHEMA = {"study": pl.String, "unit": pl.String, "tokens": pl.Int64, "usd": pl.Float64}


def with_caps(gaps: Frame[frames.EstimatedGaps], caps: Mapping[str, Caps]) -> Frame[frames.CappedGaps]:
    rows = [
        (study, unit, getattr(cap, f"{unit}_tokens"), getattr(cap, f"{unit}_usd"))
        for study, cap in caps.items()
        for unit in ("call", "worker", "run")
    ]
    capped = gaps.join(pl.DataFrame(rows, schema=SCHEMA, orient="row"), on=["study", "unit"], **LOOK_UP)
    return capped.with_columns(
        cap_tokens=pl.when("in_basis").then("tokens").otherwise(0),
        cap_nanodollars=pl.when("in_cost").then(nanodollars("usd")).otherwise(0),
    ).drop("tokens", "usd")
