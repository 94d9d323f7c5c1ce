"""Runs arranged for comparison: attempts within instances within arms, and the instances that two arms share."""

from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fullcount.common import reasons
from fullcount.compare.segments import ROUNDING, Flags, Floats, Ints, Segments
from fullcount.stages.joins import MATCH


def table(labels: pl.DataFrame, **columns: NDArray[Any] | pl.Series) -> pl.DataFrame:
    """`labels` with more columns, in which NaN becomes null."""
    return labels.hstack([pl.Series(name, values, nan_to_null=True) for name, values in columns.items()])


class Layout:
    """The arms of each scope (a study, or a slice of one), numbered, and the pairs of them to compare."""

    def __init__(self, runs: pl.DataFrame, arms: pl.DataFrame, scope: list[str], family: list[str]) -> None:
        """`arms` holds the facts of each study and arm. Tests that agree on `family` are adjusted together."""
        keys = [*scope, "arm"]
        self.arms = (
            runs.lazy()
            .select(keys)
            .unique()
            .join(arms.lazy(), on=["study", "arm"], validate="m:1")
            .sort(keys)
            .with_row_index("arm_id")
            .with_columns(scope_id=pl.struct(scope).rle_id(), family_id=pl.struct(family).rle_id())
            .collect(engine="in-memory")
        )
        self.instances = runs["instance"].unique().sort()
        self.runs = (
            runs.lazy()
            .join(self.arms.lazy().select(*keys, "arm_id"), on=keys, nulls_equal=True, **MATCH)
            .with_columns(instance_id=pl.col("instance").cast(pl.Enum(self.instances)).to_physical())
            .drop(*keys, "instance")
            .sort("arm_id", "instance_id", "attempt", "try_number")
            .collect(engine="in-memory")
        )
        self.pairs = _pairs(self.arms)
        self.samples = [Sample(self, "raw")]
        self.pairings = [Pairing(self, self.samples[0], None)]
        if not self.runs["valid"].all():  # otherwise the valid figures are the raw ones, and are copied
            self.samples.append(Sample(self, "valid"))
            self.pairings.append(Pairing(self, self.samples[1], self.pairings[0]))


def _pairs(arms: pl.DataFrame) -> pl.DataFrame:
    is_baseline = pl.col("arm") == pl.col("baseline")
    baselines = (
        arms.lazy()
        .filter(is_baseline | pl.col("all_pairs"))
        .select(
            "scope_id",
            baseline="arm",
            baseline_id="arm_id",
            against_baseline=is_baseline,
            their_unlogged="unlogged",
            baseline_graded="graded",
        )
    )
    either_unlogged = pl.concat_list("unlogged", "their_unlogged").list.drop_nulls().list.unique().list.sort()
    return (
        arms.lazy()
        .filter(~is_baseline)
        .drop("baseline")
        .join(baselines, on="scope_id", validate="m:m")
        .filter(pl.col("against_baseline") | (pl.col("baseline_id") < pl.col("arm_id")))
        .with_columns(unlogged=either_unlogged.list.join("; ").replace("", None))
        .sort("baseline_id", "arm_id")
        .collect(engine="in-memory")
    )


class Sample:
    """The runs of one denominator. A cell is one arm's attempts at one instance, earliest first."""

    def __init__(self, layout: Layout, denominator: str) -> None:
        self.runs = layout.runs.filter("valid") if denominator == "valid" else layout.runs
        self.denominator = denominator
        self._columns: dict[str, NDArray[Any]] = {}
        self.labels = layout.arms.with_columns(denominator=pl.lit(denominator))
        self.stride = max(len(layout.instances), 1)
        keys = self["arm_id"].astype(np.int64) * self.stride + self["instance_id"]
        opens_cell = np.diff(keys, prepend=-1) != 0
        self.cell_key = keys[opens_cell]
        self.cell_instance = self.cell_key % self.stride
        self.cells = Segments(np.cumsum(opens_cell) - 1, len(self.cell_key))  # runs, by cell
        self.arms = Segments(self.cell_key // self.stride, layout.arms.height)  # cells, by arm

    def __getitem__(self, column: str) -> NDArray[Any]:
        if column not in self._columns:
            self.add(column, self.runs[column].to_numpy())
        return self._columns[column]

    def add(self, column: str, values: NDArray[Any]) -> None:
        self._columns[column] = values

    @cached_property
    def common(self) -> tuple[Flags, Segments]:
        """Which cells are of instances common to all arms of their study that have any; and those cells, by arm."""
        scope = self.labels["scope_id"].to_numpy().astype(np.int64)
        entrants = np.bincount(scope, self.arms.size > 0)[scope]
        keys = scope[self.arms.owner] * self.stride + self.cell_instance
        _, instance, takers = np.unique(keys, return_inverse=True, return_counts=True)
        is_common = takers[instance] == entrants[self.arms.owner]
        return is_common, Segments(self.arms.owner[is_common], self.labels.height)

    def per_attempt(self, column: str) -> Floats:
        return self.cells.mean(self[column])


class Pairing:
    """For each pair of arms, the instances that both have in a sample: their cells on either side."""

    def __init__(self, layout: Layout, sample: Sample, raw: "Pairing | None") -> None:
        self.sample = sample
        arm_id, baseline_id = (layout.pairs[side].to_numpy().astype(np.int64) for side in ("arm_id", "baseline_id"))
        tried = Segments.of_sizes(sample.arms.size[arm_id])
        cell = sample.arms.start[arm_id][tried.owner] + tried.position()
        wanted = baseline_id[tried.owner] * sample.stride + sample.cell_instance[cell]
        found = np.minimum(np.searchsorted(sample.cell_key, wanted), len(sample.cell_key) - 1)
        is_shared = sample.cell_key[found] == wanted

        self.arm, self.baseline = cell[is_shared], found[is_shared]
        self.shared = Segments(tried.owner[is_shared], len(arm_id))  # shared instances, by pair
        self.n: Ints = self.shared.size
        self.excluded: Ints = (raw or self).n - self.n
        self.family = layout.pairs["family_id"].to_numpy().astype(np.int64)
        self.repeated = self.total(sample.cells.size) > 2 * self.n
        self.empty = [(self.n + self.excluded == 0, reasons.NOTHING_SHARED), (self.n == 0, reasons.ALL_EXCLUDED)]
        ran: Ints = (raw or self).sample.arms.size
        self.labels = table(
            layout.pairs.with_columns(denominator=pl.lit(sample.denominator)),
            n=self.n,
            excluded=self.excluded,
            only_arm=ran[arm_id] - self.n - self.excluded,
            only_baseline=ran[baseline_id] - self.n - self.excluded,
            repeated=self.repeated,
        )

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self.labels[column].to_numpy()

    def sides(self, by_cell: NDArray[Any]) -> tuple[Floats, Floats]:
        """The sum over shared instances, for the arm and for the baseline."""
        return self.shared.sum(by_cell[self.arm]), self.shared.sum(by_cell[self.baseline])

    def total(self, by_cell: NDArray[Any]) -> Floats:
        arm, baseline = self.sides(by_cell)
        return arm + baseline

    def runs_with(self, flag: str) -> Floats:
        """How many of the compared runs, on either side, have the flag."""
        return self.total(self.sample.cells.sum(self.sample[flag]))

    @cached_property
    def matched(self) -> tuple[Segments, Ints, Ints]:
        """The same number of runs from each side of each shared instance, earliest first."""
        cells = self.sample.cells
        attempts = Segments.of_sizes(np.minimum(cells.size[self.arm], cells.size[self.baseline]))
        position = attempts.position()
        arm, baseline = (cells.start[side][attempts.owner] + position for side in (self.arm, self.baseline))
        return attempts, arm, baseline

    def signs(self, column: str, without: str | None = None) -> tuple[Floats, Floats]:
        """On how many instances the arm is higher, and lower. Means of unequal counts would bias the sign test.

        A pair of runs counts as a tie if either has the flag `without`.
        """
        attempts, arm_runs, baseline_runs = self.matched
        values = self.sample[column]
        arm, baseline = values[arm_runs], values[baseline_runs]
        if without:
            arm = np.where(self.sample[without][arm_runs] | self.sample[without][baseline_runs], baseline, arm)
        lead, noise = attempts.sum(arm - baseline), ROUNDING * attempts.sum(np.abs(arm) + np.abs(baseline))
        return self.shared.sum(lead > noise), self.shared.sum(lead < -noise)
