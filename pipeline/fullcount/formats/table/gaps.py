"""Gaps for the spend that a usage table shows signs of, and has no usable row for."""

from bisect import bisect
from collections.abc import Iterable, Iterator

import numpy as np

from fullcount.formats.evidence import Agent, Role, Unit
from fullcount.formats.table import columns
from fullcount.formats.table.column import Column, Flags, Joined, rows_with
from fullcount.formats.table.grid import flatten, types
from fullcount.formats.table.kinds import Counts
from fullcount.formats.table.sheet import RunKey, Sheet


def add_lost_rows(sheet: Sheet) -> None:
    if sheet.grid.damage:
        _add_damage(sheet)
    for doubt in sheet.doubts:
        rows = np.isin(sheet.line_numbers, doubt.lines)
        add_gaps(sheet, _first_of_arms(sheet, rows), doubt.line, doubt.reason)


def rows_below_their_parts(sheet: Sheet, counts: Counts) -> Iterator[int]:
    """A JSON record may list its phases, and give only the last one's counts at the top. Each is listed."""
    if sheet.grid.header_line:
        return
    names = [(at, sheet.name(name)) for at, name in enumerate(columns.COUNTS) if name in sheet.found]
    for column in (column for column in sheet.grid.columns if list in types(column)):
        for index, items in enumerate(column):
            parts = [flatten(item) for item in items if isinstance(item, dict)] if isinstance(items, list) else []
            for at, name in names if parts else ():
                added = sum(count for part in parts if type(count := part.get(name)) is int)
                if added > (stated := counts.stated[at].item(index)):
                    detail = f"{name} is {stated:,.0f}, but the parts that the record lists add up to {added:,}"
                    sheet.evidence.problem("disagreement", detail, sheet.lines[index])
                    yield index
                    break


def agent_id(name: Joined | str, run: Iterable[Column | str | None]) -> Joined:
    """Blanks keep their places, so that attempt 2 and try 2 are different agents."""
    arm, instance, attempt, try_label = run
    return Joined(name, "@", arm, "/", instance, "/", attempt, "/", try_label, trailing="@/")


def _add_damage(sheet: Sheet) -> None:
    """A gap for each run that a damaged line may have belonged to."""
    runs, arms = sheet.runs, sheet.run_columns[0]
    sizes, most_in_arm = runs.count(), np.zeros(len(arms.values), int)
    np.maximum.at(most_in_arm, arms.codes, sizes)
    short = list(map(sheet.run, rows_with(runs.is_first & (sizes < most_in_arm[arms.codes]))))
    first_of_arms, has_several = _first_of_arms(sheet, runs.is_first), not runs.is_first.all()
    names = list(map(sheet.run_of, sheet.grid.damage))
    present = set(map(sheet.run, rows_with(sheet.run_columns[1].among(*(run[1] for run in names if run)))))
    for damage, named in zip(sheet.grid.damage, names, strict=True):
        # A line that names no run could be any arm's, so it leaves none of them exact.
        suspects = [named] if named else list(first_of_arms)
        # Where runs have several rows, damage may have taken some from its neighbours, or from a run that has fewer.
        after = bisect(sheet.lines, damage.line)
        if has_several and (named not in present or after == len(sheet.lines)):
            suspects += [*(sheet.run(row) for row in (after - 1, after) if 0 <= row < len(sheet.lines)), *short]
            short = []  # one gap each is enough
        add_gaps(sheet, suspects, damage.line, "unreadable line")


def _first_of_arms(sheet: Sheet, rows: Flags) -> list[RunKey]:
    firsts = np.unique(sheet.run_columns[0].codes[rows], return_index=True)[1]
    return list(map(sheet.run, rows.nonzero()[0][firsts])) or [(None,) * 4]


def add_gaps(sheet: Sheet, runs: list[RunKey], line: int, reason: str, role: Role = "unattributed") -> None:
    name = "unreadable" if role == "unattributed" else f"another {role}"
    unit: Unit = "worker" if role == "worker" else "run"
    for run in dict.fromkeys(runs):
        agent = Agent(agent_id=agent_id(name, run)[0], role=role, line=line, finished=True)
        agent.arm, agent.instance, agent.attempt, agent.try_label = run
        sheet.evidence.agents.append(agent)
        sheet.evidence.gap(agent.agent_id, reason, line, unit=unit, closable=False)
