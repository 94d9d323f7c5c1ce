"""Gaps for the spend that a usage table shows signs of, and has no usable row for."""

from bisect import bisect
from collections import Counter
from operator import methodcaller

from fullcount.formats.evidence import Agent, Role, Unit
from fullcount.formats.table import columns
from fullcount.formats.table.grid import flatten
from fullcount.formats.table.kinds import Counts
from fullcount.formats.table.sheet import RunKey, Sheet


def add_lost_rows(sheet: Sheet) -> None:
    if sheet.grid.damage:
        _add_damage(sheet)
    run_on = dict(zip(sheet.lines, sheet.runs, strict=True)) if sheet.doubts else {}
    for doubt in sheet.doubts:
        runs = [run_on[line] for line in doubt.lines if line in run_on]
        add_gaps(sheet, _first_of_arms(runs), doubt.line, doubt.reason)


def check_listed_parts(sheet: Sheet, counts: Counts) -> None:
    """A JSON record may list its phases, and give only the last one's counts at the top."""
    if sheet.grid.header_line:
        return
    names = [(at, sheet.name(name)) for at, name in enumerate(columns.COUNTS) if name in sheet.found]
    for column in filter(methodcaller("has_lists"), map(sheet.grid.column, range(len(sheet.grid.header)))):
        for index, items in enumerate(column):
            parts = [flatten(item) for item in items if isinstance(item, dict)] if isinstance(items, list) else []
            for at, name in names if parts else ():
                added = sum(count for part in parts if type(count := part.get(name)) is int)
                if (stated := counts.columns[at][index]) is not None and added > stated:
                    detail = f"{name} is {stated:,}, but the parts that the record lists add up to {added:,}"
                    sheet.evidence.problem("disagreement", detail, sheet.lines[index])
                    add_gaps(sheet, [sheet.runs[index]], sheet.lines[index], "counts disagree with their parts")
                    break


def add_agent(sheet: Sheet, run: RunKey, name: str, line: int, role: Role) -> Agent:
    arm, instance, attempt, try_label = run
    # Blanks keep their places, so that attempt 2 and try 2 are different agents.
    agent_id = f"{name}@{arm or ''}/{instance or ''}/{attempt or ''}/{try_label or ''}".rstrip("@/")
    agent = Agent(agent_id=agent_id, role=role, line=line, finished=True)
    agent.arm, agent.instance, agent.attempt, agent.try_label = run
    sheet.evidence.agents.append(agent)
    return agent


def _add_damage(sheet: Sheet) -> None:
    """A gap for each run that a damaged line may have belonged to."""
    rows = Counter(sheet.runs)
    first_of_arm = _first_of_arms(sheet.runs)
    most_in_arm: Counter[str | None] = Counter()
    for run, count in rows.items():
        most_in_arm[run[0]] = max(most_in_arm[run[0]], count)
    short = [run for run, count in rows.items() if count < most_in_arm[run[0]]]
    for damage in sheet.grid.damage:
        named = sheet.run_of(damage)
        # A line that names no run could be any arm's, so it leaves none of them exact.
        suspects = [named] if named else list(first_of_arm)
        # Where runs have several rows, damage may have taken some from its neighbours, or from a run that has fewer.
        after = bisect(sheet.lines, damage.line)
        if len(rows) < len(sheet.runs) and (named not in rows or after == len(sheet.lines)):
            suspects += [*sheet.runs[max(after - 1, 0) : after + 1], *short]
            short = []  # one gap each is enough
        add_gaps(sheet, suspects, damage.line, "unreadable line")


def _first_of_arms(runs: list[RunKey]) -> list[RunKey]:
    return list({run[0]: run for run in reversed(runs)}.values()) or [(None,) * 4]


def add_gaps(sheet: Sheet, runs: list[RunKey], line: int, reason: str, role: Role = "unattributed") -> None:
    for run in dict.fromkeys(runs):
        agent = add_agent(sheet, run, "unreadable" if role == "unattributed" else f"another {role}", line, role)
        unit: Unit = "worker" if role == "worker" else "run"
        sheet.evidence.gap(agent.agent_id, reason, line, unit=unit, closable=False)
