"""Cut the evidence into groups of runs that can be counted apart. Only keys are compared, never whole calls.

Runs are connected if they may share a call, a counter or a file. The tables do not depend on where the cuts fall.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fullcount import formats
from fullcount.read.discover import Study
from fullcount.read.frames import Stated
from fullcount.read.packed import key
from fullcount.stages import frames
from fullcount.stages.identify.link import Linked
from fullcount.stages.joins import MATCH
from fullcount.stages.runs import Runs
from fullcount.study import Prices, StudyFile
from fullcount_schemas.base import Frame, key_hash

GROUP_ROWS = 32_000  # calls, totals and runs; counting takes up to 3 kB for each
Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class Group:
    stated: Stated  # with its calls still packed
    runs: Frame[frames.GradedRuns]  # numbered from 0, connected runs together
    members: Frame[frames.Members]
    studies: dict[str, StudyFile]

    @property
    def prices(self) -> dict[str, Prices]:
        return {name: study.prices for name, study in self.studies.items()}


def partition(stated: Stated, linked: Linked, runs: Runs, studies: list[Study]) -> Iterator[Group]:
    files = {study.name: study.settings for study in studies}
    run_of_node = runs.members["run"]
    nodes = {"calls": linked.calls, "agents": linked.agents, "totals": linked.totals, "gaps": linked.gaps}
    run_of = {kind: run_of_node.gather(rows["node"]) for kind, rows in nodes.items()}
    del linked, nodes  # they are large, and this generator lives until the last group
    outline_rows = stated.packed["outline_rows"]
    run_of["packed"] = run_of["calls"].gather(outline_rows.cum_sum() - outline_rows)
    first = _first_connected(runs.runs.height, list(_connections(stated, runs, run_of)))
    order = np.argsort(first, kind="stable")
    position = pl.Series(np.argsort(order), dtype=pl.UInt32)

    calls = stated.call_counts.to_numpy()
    rows = np.bincount(run_of["packed"], calls, len(first)) + np.bincount(run_of["totals"], None, len(first)) + 1
    ordered = runs.runs[order]
    ends = _cuts(rows[order], np.diff(first[order], append=-1) != 0, ordered["run_id"].hash().to_numpy())

    def by_group(frame: pl.DataFrame, run: pl.Series) -> Iterator[pl.DataFrame]:
        group = np.searchsorted(ends, position.gather(run).to_numpy(), "right")
        by_number = np.argsort(group, kind="stable")
        return (frame[rows] for rows in np.split(by_number, np.searchsorted(group[by_number], range(1, len(ends)))))

    pieces = {kind: by_group(getattr(stated, kind), run_of[kind]) for kind in ("agents", "totals", "gaps", "packed")}
    others = {item.name: getattr(stated, item.name).clear() for item in fields(Stated)}
    others["problems"] = stated.problems.filter(pl.col("kind") == "invalid_count")
    members = by_group(runs.members.with_columns(run=position.gather(run_of_node)), run_of_node)
    for start, end in zip([0, *ends], ends, strict=False):
        yield Group(
            Stated(**others | {kind: next(piece) for kind, piece in pieces.items()}),
            ordered[start:end].with_columns(run=pl.int_range(pl.len(), dtype=pl.UInt32)),
            next(members).with_columns(pl.col("run") - start),
            {name: files[name] for name in ordered["study"][start:end].unique().sort()},
        )


def _connections(stated: Stated, runs: Runs, run_of: dict[str, pl.Series]) -> Iterator[pl.DataFrame]:
    """Pairs of runs. A hash that collides only makes a group larger."""
    calls, agents, totals, gaps, packed = (getattr(stated, kind).with_columns(run=run_of[kind]) for kind in run_of)
    yield calls.select("run", other=packed["run"].repeat_by(packed["outline_rows"]).explode())
    origins = runs.members.select("place", origin="agent_id", other="run")
    yield calls.join(origins, on=["place", "origin"], **MATCH).select("run", "other")
    yield _sharing(agents.filter("logged").drop_nulls("started"), "place", "file")
    # A gateway's call may be any of a harness's that has the same counts, whatever its id.
    is_relayed = pl.col("harness").is_in(formats.RELAYS).fill_null(False)
    if agents.select(is_relayed.any()).item():
        yield _sharing(agents.filter((is_relayed.any() & ~is_relayed.all()).over("study")), "study")
        yield _sharing(agents.filter(is_relayed, pl.col("parent_id").is_null()), "place", "file")
    yield _sharing(totals.drop_nulls("series"), "study", "series")
    marks = [totals.select("study", "run", mark=name).drop_nulls() for name in ("mark", "inherits")]
    yield _sharing(pl.concat(marks), "study", "mark")

    def keyed() -> Iterator[tuple[int, NDArray[np.uint64]]]:
        for study, run, keys in packed.select("study", "run", "keys").iter_rows(buffer_size=0):
            yield run, np.frombuffer(keys, np.uint64) ^ np.uint64(key(study))
        for study, run, call in gaps.select("study", "run", "unless_call").drop_nulls().iter_rows():
            yield run, np.array([key(call) ^ key(study)], np.uint64)

    yield _sharing_a_call(*zip(*keyed(), strict=True)) if packed.height else _sharing(gaps.clear(), "study")


def _sharing(rows: pl.DataFrame, *columns: str) -> pl.DataFrame:
    keyed = rows.select("run", key=key_hash(columns)).filter(pl.col("key").is_duplicated())
    return keyed.select("run", other=pl.col("run").min().over("key"))


def _sharing_a_call(runs: tuple[int, ...], keys: tuple[NDArray[np.uint64], ...]) -> pl.DataFrame:
    """A sixteenth of the keys at a time, so that sorting them takes little memory."""
    ends, every = np.cumsum([len(some) for some in keys]), np.concatenate(keys)
    sixteenth, pairs = every.astype(np.uint8) % 16, []
    for turn in range(16):
        rows = np.flatnonzero(sixteenth == turn)
        rows = rows[np.argsort(every[rows])]
        same = every[rows[1:]] == every[rows[:-1]]
        run, other = (np.take(runs, np.searchsorted(ends, side[same], "right")) for side in (rows[1:], rows[:-1]))
        pairs.append(pl.DataFrame({"run": run, "other": other}).cast(pl.UInt32).unique())
    return pl.concat(pairs)


def _first_connected(count: int, pairs: list[pl.DataFrame]) -> Numbers:
    """For each run, the first that it is connected to. SciPy's graphs take longer to import than this to run."""
    run, other = (side.to_numpy() for side in pl.concat(pairs).filter(pl.col("run") != pl.col("other")))
    first = np.arange(count)
    while (first[run] != first[other]).any():
        np.minimum.at(first, np.maximum(first[run], first[other]), np.minimum(first[run], first[other]))
        while (first[first] != first).any():
            first = first[first]
    return first


def _cuts(rows: Numbers, may_end: NDArray[np.bool_], hashes: NDArray[np.uint64]) -> list[int]:
    """Where each group ends. Cutting at the least hash in reach keeps most groups the same when a few files change."""
    so_far, places = np.cumsum(rows)[may_end], np.flatnonzero(may_end)
    size = GROUP_ROWS if so_far[-1] < 16 * GROUP_ROWS else 4 * GROUP_ROWS  # each group has a fixed cost too
    ends, done = [], 0
    while so_far[-1] - done > 1.25 * size:
        near, far = np.searchsorted(so_far, [done + 0.75 * size, done + 1.25 * size])
        chosen = near + hashes[places[near : max(far, near + 1)]].argmin()
        ends.append(int(places[chosen]) + 1)
        done = so_far[chosen]
    return ends if len(rows) in ends else [*ends, len(rows)]
