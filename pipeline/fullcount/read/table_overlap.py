"""Several tables of usage in one study. A copy counts once, and rows that may restate others are never added."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations, compress
from typing import NamedTuple

import msgspec

from fullcount import formats
from fullcount.formats.table.columns import SERIES_MARK
from fullcount.read.columns import to_columns
from fullcount.read.discover import Job, Study
from fullcount.read.one_file import Part

Read = tuple[Study, Job, Part]
Names = tuple[str | None, ...]  # arm, attempt, try, agent, call, provider and model, each of which may be blank


class Row(NamedTuple):
    read: int
    line: int
    names: Names
    cost: float | None
    mark: str | None  # stands for the cells of columns such as `seed` and `run_id`


def kept_apart(reads: list[Read]) -> list[Read]:
    tables = defaultdict(list)
    for index, (study, job, part) in enumerate(reads):
        if part.format in formats.by_hand() and "totals" in part.rows:
            tables[study.name, job.place].append(index)
    for indexes in tables.values():
        if len(indexes) > 1 and (error := _overlap(reads, indexes)):
            study = reads[indexes[0]][0]
            study.error = study.error or error
        has_gaps = len(indexes) > 1 and any("gaps" in reads[index][2].rows for index in indexes)
        workers = _workers([reads[index][2] for index in indexes]) if has_gaps else {}
        for index in indexes:
            study, job, part = reads[index]
            part = _with_absent_workers(part, workers) if workers and "gaps" in part.rows else part
            reads[index] = study, job, part
    return reads


def _workers(tables: list[Part]) -> dict[Names, set[str]]:
    """The ids in each run's worker rows."""
    found = defaultdict(set)
    for part in tables:
        runs = _runs(part)
        for agent_id, role, series in zip(
            *(part.column("totals", key) for key in ("agent_id", "role", "series")), strict=True
        ):
            if role == "worker":
                found[runs[agent_id]].add(series.split(SERIES_MARK)[-4])
    return found


def _with_absent_workers(part: Part, workers: dict[Names, set[str]]) -> Part:
    """Another table's rows for two workers do not make good the three that this one says were spawned."""
    runs, owners = _runs(part), part.column("gaps", "agent_id")
    is_open = [closable is not False for closable in part.column("gaps", "closable")]
    spawned = Counter(compress(owners, is_open))
    short = {
        owner for owner in spawned if "" not in (ids := workers.get(runs[owner], {""})) and len(ids) < spawned[owner]
    }
    closable = [was and owner not in short for owner, was in zip(owners, is_open, strict=True)]
    return _with_column(part, "gaps", "closable", closable)


def _with_column(part: Part, kind: str, name: str, values: Sequence[object]) -> Part:
    rows = zip(part.rows[kind].records(kind), values, strict=True)
    changed = to_columns([msgspec.structs.replace(row, **{name: value}) for row, value in rows])
    return msgspec.structs.replace(part, rows=part.rows | {kind: changed})


def _overlap(reads: list[Read], indexes: list[int]) -> str | None:
    """Why two of these tables can be neither added nor counted once. Later stages compare the tokens of copies."""
    arms = [arm for index in indexes for arm in set(reads[index][2].column("agents", "arm"))]
    if None not in arms and len(set(arms)) == len(arms):  # a table to each arm
        return None
    runs = {index: _runs(reads[index][2]) for index in indexes}
    holders = defaultdict(set)
    for index in indexes:
        for instance, *_ in runs[index].values():
            holders[instance].add(index)
    parts: dict[object, list[Row]] = defaultdict(list)
    for index in indexes:
        keys = ("agent_id", "scope", "role", "series", "line", "cost_reported_usd", "mark")
        columns = [reads[index][2].column("totals", key) for key in keys]
        for agent_id, scope, role, series, line, cost, mark in zip(*columns, strict=True):
            instance, *run = runs[index][agent_id]
            if len(holders[instance]) > 1:
                names = (*run, *series.split(SERIES_MARK)[-4:])
                parts[instance, scope, role].append(Row(index, line, names, cost, mark))
    for rows in parts.values():
        if clash := _clash(rows):
            first, second, cause = clash
            return " and ".join(f"{reads[row.read][1].label}:{row.line}" for row in (first, second)) + cause
    return None


def _runs(part: Part) -> dict[str, Names]:
    names = zip(*(part.column("agents", key) for key in ("instance", "arm", "attempt", "try_label")), strict=True)
    return dict(zip(part.column("agents", "agent_id"), names, strict=True))


def _clash(rows: list[Row]) -> tuple[Row, Row, str] | None:
    by_shape: dict[tuple[bool, ...], list[Row]] = defaultdict(list)
    firsts: dict[Names, Row] = {}
    for row in rows:
        by_shape[tuple(map(bool, row.names))].append(row)
        first = firsts.setdefault(row.names, row)
        if first.read == row.read:
            continue
        if first.mark and row.mark and first.mark != row.mark:
            fix = 'if it numbers attempts, say so in the study file, as in columns = { attempt = "run_id" }'
            return first, row, f" give usage for one run, but differ in a column such as seed or run_id; {fix}"
        if first.cost and row.cost and abs(first.cost - row.cost) > 0.005:
            return first, row, f" conflict over one run's dollars: {first.cost:g} and {row.cost:g}"
    for shape, other in combinations(by_shape, 2):
        shared = [one and two for one, two in zip(shape, other, strict=True)]
        seen = {tuple(compress(row.names, shared)): row for row in by_shape[shape]}
        for row in by_shape[other]:
            if (first := seen.get(tuple(compress(row.names, shared)), row)).read != row.read:
                cause = "and only one says which arm, attempt, agent, call or model, so one may sum up the other"
                return first, row, f" both give usage for one run, {cause}; read only one, or give both those columns"
    return None
