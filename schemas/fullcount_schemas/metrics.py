"""What arms are compared on. Ratios, the summary, macros, figures and `check` all follow this list."""

from dataclasses import dataclass
from typing import Literal

import polars as pl

Unit = Literal["tokens", "usd", "s", "calls"]


@dataclass(frozen=True)
class Metric:
    """The expressions are over the `runs` table."""

    name: str
    words: str  # as in "2.55x the tokens"
    macro: str  # names its LaTeX macros
    unit: Unit
    value: pl.Expr  # null unless it is complete
    known: pl.Expr  # the least that it can be
    upper: pl.Expr  # the most, or null
    estimate: pl.Expr  # the value where there is one
    part_of: str | None = None  # a part is shown only where it differs from its whole
    of: str | None = None  # with `per`: its ratio is that of one metric's total over another's
    per: str | None = None

    @property
    def spent(self) -> str:
        return self.of or self.name


def tokens(name: str, words: str, macro: str, part_of: str | None = None) -> Metric:
    """Of a count in `runs`. Where a run's split is partial, any of its tokens may be in this part."""
    upper = pl.coalesce(name, "tokens", "tokens_upper")
    known, estimate = pl.col(f"{name}_known"), pl.col(f"{name}_estimate")
    return Metric(name, words, macro, "tokens", pl.col(name), known, upper, estimate, part_of)


def dollars(stem: str, words: str, macro: str, part_of: str | None = None) -> Metric:
    value, known, estimate = (pl.col(f"{stem}{part}_usd") for part in ("", "_known", "_estimate"))
    upper = pl.when(pl.col("price_status") == "priced").then(value).otherwise(pl.col("cost_upper_usd").clip(known))
    return Metric(f"{stem}_usd", words, macro, "usd", value, known, upper, estimate, part_of)


wall = pl.col("wall_s")
wall_so_far = pl.when(pl.col("wall_source").is_not_null()).then("wall_known_s")  # as if it ended with its log
calls, calls_estimate = pl.when("calls_complete").then("calls"), pl.col("calls_estimate")
per_call = pl.when(calls > 0).then(pl.col("tokens") / calls).when(calls == 0).then(pl.col("tokens"))
LISTED = (
    tokens("tokens", "tokens", "Token"),
    tokens("driver_tokens", "driver tokens", "DriverToken", part_of="tokens"),
    tokens("agent_tokens", "tokens without graders", "AgentToken", part_of="tokens"),
    dollars("cost", "dollars", "Cost"),
    dollars("agent_cost", "dollars without graders", "AgentCost", part_of="cost_usd"),
    Metric("wall_s", "wall time", "Wall", "s", wall, pl.col("wall_known_s"), wall, wall_so_far),
    Metric("calls", "calls", "Call", "calls", calls, pl.col("calls"), calls, calls_estimate, part_of="tokens"),
    Metric(
        *("tokens_per_call", "tokens per call", "TokensPerCall", "tokens", per_call, pl.lit(0), per_call),
        estimate=pl.when(calls_estimate.is_not_null()).then(pl.col("tokens_estimate") / calls_estimate.clip(1)),
        part_of="tokens",
        of="tokens",
        per="calls",
    ),
)
METRICS = {metric.name: metric for metric in LISTED}
WHOLES = [metric.name for metric in LISTED if metric.part_of is None]
