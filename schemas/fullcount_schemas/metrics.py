"""What arms are compared on. Ratios, the summary, macros, figures and `check` all follow this list."""

from dataclasses import dataclass
from typing import Literal

import polars as pl


@dataclass(frozen=True, kw_only=True)
class Metric:
    """The expressions are over the `runs` table."""

    name: str
    words: str  # as in "2.55x the tokens"
    macro: str  # names its LaTeX macros
    unit: Literal["tokens", "usd", "s"]
    value: pl.Expr  # null unless it is complete
    known: pl.Expr  # the least that it can be
    upper: pl.Expr  # the most, or null
    part_of: str | None = None  # a part is shown only where it differs from its whole


tokens_upper = pl.coalesce("tokens", "tokens_upper")
LISTED = (
    Metric(
        name="tokens",
        words="tokens",
        macro="Token",
        unit="tokens",
        value=pl.col("tokens"),
        known=pl.col("tokens_known"),
        upper=tokens_upper,
    ),
    Metric(
        name="driver_tokens",
        words="driver tokens",
        macro="DriverToken",
        unit="tokens",
        value=pl.col("driver_tokens"),
        known=pl.col("driver_tokens_known"),
        upper=pl.coalesce("driver_tokens", tokens_upper),  # where the split is partial, any token may be the driver's
        part_of="tokens",
    ),
    Metric(
        name="cost_usd",
        words="dollars",
        macro="Cost",
        unit="usd",
        value=pl.col("cost_usd"),
        known=pl.col("cost_known_usd"),
        upper=pl.col("cost_upper_usd").clip(lower_bound="cost_known_usd"),
    ),
    Metric(
        name="wall_s",
        words="wall time",
        macro="Wall",
        unit="s",
        value=pl.col("wall_s"),
        known=pl.col("wall_known_s"),
        upper=pl.col("wall_s"),
    ),
)
METRICS = {metric.name: metric for metric in LISTED}
