"""Each run's spend by role, named agent, model and kind of token, for saying where a difference comes from."""

import polars as pl

from fullcount.stages.counts import KINDS, KINDS_IN, dollars, known_part, nanodollars
from fullcount.stages.keys import sums_by
from fullcount.stages.ledger import Ledger
from fullcount_schemas.spend import PART_KINDS


def run_parts(ledger: Ledger) -> pl.DataFrame:
    """What is known and what is estimated, together. `other` is unsplit counts, searches and sources' own dollars."""
    names = pl.repeat(None, len(ledger.agent_ids), dtype=pl.String, eager=True)
    names.scatter(ledger.agents["node"], ledger.agents["name"])
    figures = {}
    for part, kind in zip(PART_KINDS, KINDS, strict=False):
        in_basis = pl.col("basis").is_in([basis for basis, kinds in KINDS_IN.items() if kind in kinds])
        figures[f"{part}_tokens_estimate"] = pl.when(in_basis).then(known_part(kind)).otherwise(0)
        figures[f"{part}_usd_estimate"] = nanodollars(f"{part}_usd")

    def parts(rows: pl.DataFrame) -> pl.DataFrame:
        named = pl.when(pl.col("role") == "worker").then(names.gather(rows["node"]))
        wholes = {"tokens": pl.col("tokens_known"), "usd": nanodollars("cost_estimate_usd")}
        return rows.select("run", "role", "model", name=named, **figures, **wholes)

    sums = sums_by(pl.concat(map(parts, (ledger.rows, ledger.estimates))), ["run", "role", "name", "model"])
    others = {
        f"other_{unit}_estimate": (pl.col(unit) - pl.sum_horizontal(f"^.*_{unit}_estimate$")).clip(0)
        for unit in ("tokens", "usd")
    }
    return (
        sums.filter(pl.col("tokens") + pl.col("usd") > 0)
        .with_columns(**others)
        .with_columns(dollars(pl.col("^.*_usd_estimate$")))
    )
