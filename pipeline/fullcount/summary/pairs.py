"""The rows that the sections speak of: each pair of arms, the arms in order, and the metrics worth showing."""

import math
from collections import Counter
from dataclasses import dataclass, field

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.common import reasons
from fullcount.stages.rollup.refused import never_served
from fullcount.summary import cells
from fullcount.summary.document import Cell, Column, Row
from fullcount_schemas.metrics import METRICS, WHOLES

FACTORS = {name for metric in METRICS.values() if metric.per for name in (metric.name, metric.per)}


@dataclass
class Pair:
    """An arm against a baseline that it shares instances with."""

    arm: str
    baseline: str
    against_baseline: bool
    outcome: Row | None = None  # the test over valid instances, which decides
    ratios: dict[str, Row] = field(default_factory=dict)  # raw, by metric
    valid_ratios: dict[str, Row] = field(default_factory=dict)
    refused: int = 0  # runs of either arm that the provider would not serve

    @property
    def fair_ratios(self) -> dict[str, Row]:
        """The ratios that decide. A refused run spent nothing, which does not make its arm cheap."""
        return self.valid_ratios if self.refused and self.valid_ratios else self.ratios

    def over(self, denominator: str) -> dict[str, Row]:
        return self.ratios if denominator == "raw" else self.valid_ratios

    def ratio(self, metric: str) -> Cell:
        return cells.ratio(self.ratios.get(metric))

    def metrics(self) -> list[str]:
        """The wholes that have a figure, and the parts whose figure is not their whole's."""
        shown = {name: cells.ratio_or_bound(row) for name, row in self.ratios.items()}
        return [
            name
            for name, metric in METRICS.items()
            if name not in FACTORS and shown.get(name, cells.UNKNOWN).value is not None
            if metric.part_of is None or shown[name].figure != shown[metric.part_of].figure
        ]


def pairs_of(result: Tables) -> list[Pair]:
    found: dict[tuple[str, str], Pair] = {}
    measure = pl.lit(result.comparisons["measure"].max(), pl.String)
    for row in result.ratios.filter(pl.col("n") > 0).with_columns(measure=measure).iter_rows(named=True):
        pair = found.setdefault(
            (row["baseline"], row["arm"]), Pair(row["arm"], row["baseline"], row["against_baseline"])
        )
        pair.over(row["denominator"])[row["metric"]] = row
    for row in deciding(result.comparisons):
        found[row["baseline"], row["arm"]].outcome = row
    refused = refused_runs(result)
    for pair in found.values():
        pair.refused = refused[pair.arm] + refused[pair.baseline]
    return list(found.values())


def refused_runs(result: Tables) -> Counter[str]:
    """By arm."""
    if "provider_error" not in result.endings["ending"]:
        return Counter()
    return Counter(result.scan("runs").filter(never_served, ~pl.col("superseded")).select("arm").collect()["arm"])


def spend_denominator(result: Tables) -> str:
    """Raw, unless refused runs would make an arm look cheap."""
    return "valid" if is_graded(result) and refused_runs(result) else "raw"


def fair_denominator(result: Tables) -> str:
    """For outcomes against spend: raw, unless it counts some runs as losses only for want of a grade."""
    lacking = result.comparisons.filter(denominator="raw").drop_nulls("verdict")["ungraded_runs"].sum()
    return "valid" if lacking else spend_denominator(result)


def shown_range(row: Row) -> tuple[float, float]:
    """Where a row of `ratios` shows the ratio to lie. Instances that all give one ratio show that ratio."""
    low, high = cells.ratio_ends(row)
    if row["interval_reason"] == reasons.NO_SPREAD and row["ratio"] is not None:
        low = high = row["ratio"]
    return (0, math.inf) if low is None or high is None else (low, high)


def deciding(comparisons: pl.DataFrame) -> list[Row]:
    """Each pair's row over valid instances, for the pairs that have grades."""
    return comparisons.filter(pl.col("verdict").is_not_null(), denominator="valid").to_dicts()


def main_metric(pairs: list[Pair]) -> str:
    """The first whole that the most pairs have a ratio of. Wall time stands in only where nothing else is known."""

    def coverage(name: str) -> tuple[bool, int]:
        known = sum(pair.ratio(name).value is not None for pair in pairs)
        return bool(known) and METRICS[name].unit != "s", known

    return max(WHOLES, key=coverage)


def is_graded(result: Tables) -> bool:
    """Whether any run has a valid grade."""
    return bool(result.arms["n_valid"].sum())


def has_invalid_runs(result: Tables) -> bool:
    """Whether the valid denominator says anything that the raw one does not."""
    valid = pl.col("n_valid")
    return bool(result.arms.filter(valid != pl.col("n_raw"), valid.sum().over("study") > 0).height)


def by_denominator(rows: pl.DataFrame, result: Tables) -> tuple[pl.DataFrame, list[Column]]:
    """The rows with a column that tells raw from valid; or, where those are the same, the raw ones alone."""
    if has_invalid_runs(result):
        return rows, [("Over", cells.text_of("denominator"))]
    return rows.filter(denominator="raw"), []


def naming(result: Tables) -> list[Column]:
    """The columns that name a pair."""
    columns = [("Arm", cells.text_of("arm"))]
    return [*columns, ("Against", cells.text_of("baseline"))] if result.studies["all_pairs"][0] else columns


def baseline_first(rows: pl.DataFrame, result: Tables) -> list[Row]:
    return rows.sort(pl.col("arm") != result.studies["baseline"][0], maintain_order=True).to_dicts()
