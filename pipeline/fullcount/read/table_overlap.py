"""Several tables of usage in one study. A copy counts once, and rows that may restate others are never added."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import combinations, compress, repeat
from typing import Any, NamedTuple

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


Clash = tuple[Row, Row, str]  # the cause follows their places in a message


def kept_apart(reads: list[Read]) -> list[Read]:
    tables = defaultdict(list)
    for index, (study, job, part) in enumerate(reads):
        if part.format in formats.by_hand() and "totals" in part.rows:
            tables[study.name, job.place].append(index)
    for indexes in (indexes for indexes in tables.values() if len(indexes) > 1):
        parts = {index: reads[index][2] for index in indexes}
        if clash := _overlap(parts):
            study = reads[indexes[0]][0]
            places = (f"{reads[row.read][1].label}:{row.line}" for row in clash[:2])
            study.error = study.error or " and ".join(places) + clash[2]
        lacking = [index for index, part in parts.items() if any(part.column("gaps", "closable"))]
        workers = _workers(parts.values()) if lacking else {}
        for index in lacking:
            reads[index] = *reads[index][:2], _with_absent_workers(parts[index], workers)
    return reads


def _workers(tables: Iterable[Part]) -> dict[Names, set[str]]:
    """The ids in each run's worker rows."""
    found = defaultdict(set)
    for part in tables:
        runs = _runs(part)
        for agent_id, role, series in rows_of(part, "totals", "agent_id", "role", "series"):
            if role == "worker":
                found[runs[agent_id]].add(series.split(SERIES_MARK)[-4])
    return found


def _with_absent_workers(part: Part, workers: dict[Names, set[str]]) -> Part:
    """Another table's rows for two workers do not make good the three that this one says were spawned."""
    runs, gaps = _runs(part), part.rows["gaps"].records("gaps")
    spawned = Counter(gap.agent_id for gap in gaps if gap.closable)
    for gap in gaps:
        ids = workers.get(runs[gap.agent_id], {""})
        if "" not in ids and len(ids) < spawned[gap.agent_id]:
            gap.closable = False
    return msgspec.structs.replace(part, rows=part.rows | {"gaps": to_columns(gaps)})


def _overlap(tables: dict[int, Part]) -> Clash | None:
    """Why two of these tables can be neither added nor counted once. Later stages compare the tokens of copies."""
    groups: dict[object, list[Row]] = defaultdict(list)
    for index, suspects in _in_several(tables).items():
        runs = _runs(tables[index])
        fields = ("agent_id", "scope", "role", "series", "line", "cost_reported_usd", "mark")
        for agent_id, scope, role, series, line, cost, mark in rows_of(tables[index], "totals", *fields):
            if agent_id in suspects:
                instance, *run = runs[agent_id]
                names = (*run, *series.split(SERIES_MARK)[-4:])
                groups[instance, scope, role].append(Row(index, line, names, cost, mark))
    return next(filter(None, map(_clash, groups.values())), None)


def _in_several(tables: dict[int, Part]) -> dict[int, set[str]]:
    """By table, the agents that another table may have too, going by the names that no row leaves blank."""
    given: list[list[list[str]]] = []  # by name, a column of each table
    for name in ("arm", "attempt", "role", "instance", "try_label"):
        columns = [part.column("agents", name) for part in tables.values()]
        distinct = list(map(set, columns))
        if all(map(all, distinct)):
            if not _repeated(distinct):  # such as a table to each arm
                return {}
            given.append(columns)
    keys = [
        list(zip(*(columns[at] for columns in given), repeat(None, part.rows["agents"].length), strict=True))
        for at, part in enumerate(tables.values())
    ]
    shared = _repeated(map(set, keys))
    return {
        index: set(compress(part.column("agents", "agent_id"), map(shared.__contains__, own)))
        for (index, part), own in zip(tables.items(), keys, strict=True)
        if not shared.isdisjoint(own)
    }


def _repeated(sets: Iterable[set[Any]]) -> set[Any]:
    """What is in more than one."""
    seen: set[Any] = set()
    again = set()
    for each in sets:
        again |= seen & each
        seen |= each
    return again


def _runs(part: Part) -> dict[str, Names]:
    return {row[0]: row[1:] for row in rows_of(part, "agents", "agent_id", "instance", "arm", "attempt", "try_label")}


def rows_of(part: Part, kind: str, *names: str) -> list[tuple[Any, ...]]:
    return list(zip(*(part.column(kind, name) for name in names), strict=True))


def _clash(rows: list[Row]) -> Clash | None:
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
