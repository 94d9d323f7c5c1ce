"""Runs arranged for comparison: attempts within instances within arms, and the instances that two arms share."""

from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fullcount.common import reasons
from fullcount.compare.measures import MEASURES
from fullcount.compare.numbering import Keys
from fullcount.compare.segments import ROUNDING, Flags, Floats, Ints, Segments
from fullcount.stages.joins import MATCH


def table(labels: pl.DataFrame, **columns: NDArray[Any] | pl.Series) -> pl.DataFrame:
    """`labels` with more columns, in which NaN becomes null."""
    return labels.hstack([pl.Series(name, values, nan_to_null=True) for name, values in columns.items()])


class Layout:
    """The arms of each scope (a study, or a slice of one), numbered, and the pairs of them to compare."""

    def __init__(
        self, runs: pl.DataFrame, members: pl.LazyFrame, arms: pl.DataFrame, scope: list[str], family: list[str]
    ) -> None:
        """`members` has the runs of each scope, with the `row` of each in `runs`; `arms` has the `arm_facts`.

        Tests that agree on `family` are adjusted together.
        """
        keys = [*scope, "arm"]
        found = members.select(*keys, "instance", "attempt", "try_number", "row", "valid").collect(engine="in-memory")
        arm, instance = Keys(found[keys]), Keys(found[["instance"]])
        self.runs = runs
        self.arms = (
            arm.distinct()
            .join(arms, on=["study", "arm"], **MATCH)
            .with_row_index("arm_id")
            .with_columns(scope_id=pl.struct(scope).rle_id(), family_id=pl.struct(family).rle_id())
        )
        self.instances = instance.distinct().to_series()
        numbered = found.select("row", "valid", "attempt", "try_number").with_columns(
            arm_id=arm.rows_in(self.arms), instance_id=instance.rows_in(self.instances.to_frame())
        )
        numbered = numbered.filter(pl.col("arm_id") >= 0)  # of a study that is not compared
        order = np.lexsort([numbered[name].to_numpy() for name in ("try_number", "attempt", "instance_id", "arm_id")])
        numbered = numbered.drop("attempt", "try_number")[order]
        self.pairs = _pairs(self.arms)
        self.samples = [Sample(self, numbered, "raw")]
        if not numbered["valid"].all():  # otherwise the valid figures are the raw ones, and are copied
            self.samples.append(Sample(self, numbered.filter("valid"), "valid"))

    def pairings(self) -> list["Pairing"]:
        raw = Pairing(self, self.samples[0], None)
        return [raw, *(Pairing(self, sample, raw) for sample in self.samples[1:])]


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

    def __init__(self, layout: Layout, members: pl.DataFrame, denominator: str) -> None:
        self._runs, self.rows = layout.runs, members["row"]
        self._is_every_run = len(self.rows) == layout.runs.height and (self.rows.diff() == 1).all()
        self.denominator = denominator
        self.labels = layout.arms.with_columns(denominator=pl.lit(denominator))
        self.stride = max(len(layout.instances), 1)
        self.arm_id: Ints = members["arm_id"].to_numpy()  # by run
        keys = self.arm_id * self.stride + members["instance_id"].to_numpy()
        opens_cell = np.diff(keys, prepend=-1) != 0
        self.cell_key = keys[opens_cell]
        self.cell_instance = self.cell_key % self.stride
        self.cells = Segments(np.diff(np.flatnonzero(opens_cell), append=len(keys)))  # runs, by cell
        self.arms = Segments.of(self.cell_key // self.stride, layout.arms.height)  # cells, by arm

    def __getitem__(self, name: str) -> NDArray[Any]:
        """One of `MEASURES`, by run. It is not kept: all of them together would be as large as the runs table."""
        column = self.column(name)
        if column.null_count() == len(column) and column.dtype.is_float():
            return np.broadcast_to(np.nan, len(column))
        return column.to_numpy()

    def column(self, name: str) -> pl.Series:
        def by_run(source: str) -> pl.Series:
            if source not in self.labels.columns:
                return self._runs[source] if self._is_every_run else self._runs[source].gather(self.rows)
            fact = self.labels[source]
            return fact.new_from_index(0, len(self.rows)) if fact.n_unique() == 1 else fact.gather(self.arm_id)

        sources = pl.DataFrame(list(map(by_run, set(MEASURES[name].meta.root_names()))))
        return sources.with_columns(measure=MEASURES[name])["measure"]

    @cached_property
    def passed(self) -> Floats:
        return self["passed"]

    @cached_property
    def outcome(self) -> Floats:
        return self["outcome"]

    @cached_property
    def common(self) -> tuple[Flags, Segments]:
        """Which cells are of instances common to all arms of their study that have any; and those cells, by arm."""
        scope = self.labels["scope_id"].to_numpy().astype(np.int64)
        entrants = np.bincount(scope, self.arms.size > 0)[scope]
        keys = scope[self.arms.owner] * self.stride + self.cell_instance
        _, instance, takers = np.unique(keys, return_inverse=True, return_counts=True)
        is_common = takers[instance] == entrants[self.arms.owner]
        return is_common, Segments.of(self.arms.owner[is_common], self.labels.height)

    def per_attempt(self, column: str) -> Floats:
        return self.cells.mean(self[column])


class Pairing:
    """For each pair of arms, the instances that both have in a sample: their cells on either side."""

    def __init__(self, layout: Layout, sample: Sample, raw: "Pairing | None") -> None:
        self.sample = sample
        self._runs_with: dict[str, Floats] = {}
        arm_id, baseline_id = (layout.pairs[side].to_numpy().astype(np.int64) for side in ("arm_id", "baseline_id"))
        tried = Segments(sample.arms.size[arm_id])
        cell = tried.counting_from(sample.arms.start[arm_id])
        wanted = baseline_id[tried.owner] * sample.stride + sample.cell_instance[cell]
        found = np.minimum(np.searchsorted(sample.cell_key, wanted), len(sample.cell_key) - 1)
        is_shared = sample.cell_key[found] == wanted

        self.arm, self.baseline = cell[is_shared], found[is_shared]
        self.shared = Segments.of(tried.owner[is_shared], len(arm_id))  # shared instances, by pair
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
        if not by_cell.any():
            return np.zeros(len(self.n)), np.zeros(len(self.n))
        return self.shared.sum(by_cell[self.arm]), self.shared.sum(by_cell[self.baseline])

    def total(self, by_cell: NDArray[Any]) -> Floats:
        arm, baseline = self.sides(by_cell)
        return arm + baseline

    def runs_with(self, flag: str) -> Floats:
        """How many of the compared runs, on either side, have the flag."""
        if flag not in self._runs_with:
            self._runs_with[flag] = self.total(self.sample.cells.sum(self.sample[flag]))
        return self._runs_with[flag]

    @cached_property
    def matched(self) -> tuple[Segments, Ints, Ints]:
        """The same number of runs from each side of each shared instance, earliest first."""
        cells = self.sample.cells
        attempts = Segments(np.minimum(cells.size[self.arm], cells.size[self.baseline]))
        return (
            attempts,
            attempts.counting_from(cells.start[self.arm]),
            attempts.counting_from(cells.start[self.baseline]),
        )

    def signs(self, values: Floats, without: Flags | None = None) -> tuple[Floats, Floats]:
        """On how many instances the arm is higher, and lower. Means of unequal counts would bias the sign test.

        A pair of runs counts as a tie if either is flagged in `without`.
        """
        attempts, arm_runs, baseline_runs = self.matched
        arm, baseline = values[arm_runs], values[baseline_runs]
        if without is not None:
            arm = np.where(without[arm_runs] | without[baseline_runs], baseline, arm)
        lead = attempts.sum(arm - baseline)
        noise = ROUNDING * (attempts.sum(np.abs(arm, out=arm)) + attempts.sum(np.abs(baseline, out=baseline)))
        return self.shared.sum(lead > noise), self.shared.sum(lead < -noise)
