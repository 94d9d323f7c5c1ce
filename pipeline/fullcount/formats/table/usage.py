"""Usage rows. Each is an agent with a total, and rows for different roles, workers, models or calls add."""

import re
from bisect import bisect
from collections import Counter, defaultdict
from datetime import datetime
from functools import cached_property

from msgspec import Struct

from fullcount.errors import InputError
from fullcount.evidence import Agent, Gap, Role, Total
from fullcount.formats.table import columns
from fullcount.formats.table.kinds import Counts
from fullcount.formats.table.rows import TOTALS
from fullcount.formats.table.sheet import RunKey, Sheet

ROLES: dict[Role, str] = {
    "driver": "driver brain supervisor orchestrator conductor manager lead main parent root solo",
    "worker": "worker workers subagent subagents child children",
    "judge": "judge judges grader scorer",
    "side": "side compaction title router routing",
    "unattributed": "unattributed",
}
ROLE_OF = {word: role for role, words in ROLES.items() for word in words.split()}
ONE_A_RUN = ("driver", None)
MOST_WORKER_GAPS = 10_000  # for one row


class Identity(Struct, frozen=True, gc=False):
    """What tells one row from another."""

    run: RunKey
    role: str | None  # as written, so that worker-a and worker-b differ
    agent: str | None
    call: str | None
    provider: str | None
    model: str | None


def read_usage(sheet: Sheet) -> None:
    UsageReader(sheet).read()
    if sheet.grid.damage:
        _add_damage(sheet)


class UsageReader:
    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        self.evidence = sheet.evidence
        words = sheet.keywords("role", sheet.entry.role)
        labels = map(sheet.labels, ("agent_id", "call_id", "provider"))
        self.identities = list(map(Identity, sheet.runs, words, *labels, sheet.labels("model", sheet.entry.model)))
        self.twins: dict[int, dict[object, int]] = {}  # by their first row: the distinct rows of one identity
        self.roles = {word: self._role(word, words) for word in dict.fromkeys(words)}
        self.counts = Counts(sheet)
        self.costs = sheet.amounts("cost_usd")
        self.times = sheet.labels("timestamp")
        self.unlogged, self.caveats = sheet.labels("unlogged"), sheet.labels("caveat")
        self.spawned = sheet.counts("workers_spawned")
        for index, text in enumerate(sheet.keywords("workers_spawned")):
            if text and self.spawned[index] is None:
                self.spawned[index] = 1  # unreadable, which is not the same as none
        self.spawners: set[str] = set()

    @cached_property
    def runs_with_roles(self) -> set[RunKey]:
        return {identity.run for identity in self.identities if self.roles[identity.role]}

    @cached_property
    def workers(self) -> dict[RunKey, set[str | None]]:
        """The ids in each run's worker rows."""
        found = defaultdict(set)
        for identity in self.identities:
            if self.roles[identity.role] == "worker":
                found[identity.run].add(identity.agent)
        return found

    def _role(self, word: str | None, column: list[str | None]) -> Role | None:
        """None stands for the whole run."""
        if word is None or word in TOTALS or word == "all":
            return None
        parts = re.findall(r"[^\W\d]+", word.replace("sub-agent", "subagent"))
        named = {ROLE_OF[part] for part in parts if part in ROLE_OF}
        if len(named) > 1:  # "supervisor workers"
            named.discard("driver")
        if len(named) == 1:
            return named.pop()
        detail = f"the role is not one of {', '.join(ROLES)}; rows like this one are kept as unattributed"
        self.evidence.problem("invalid_value", detail, self.sheet.lines[column.index(word)])
        return "unattributed"

    def read(self) -> None:
        firsts: dict[Identity, int] = {}
        for index, identity in enumerate(self.identities):
            first = firsts.setdefault(identity, index)
            if first == index:
                self._add(index, 0)
            else:
                self._add_twin(index, first)

    def _add_twin(self, index: int, first: int) -> None:
        """A row that nothing tells from an earlier one: the same again, a conflict, or another worker."""
        sheet, identity, line = self.sheet, self.identities[index], self.sheet.lines[index]
        role = self.roles[identity.role]
        is_single = role in ONE_A_RUN or identity.agent or identity.call

        def content(row: int) -> object:
            return (self.counts.rows[row], self.costs[row]) if is_single else repr(sheet.grid.row(row))

        twins = self.twins.setdefault(first, {content(first): first})
        if (same := twins.setdefault(content(index), index)) != index:
            self.evidence.problem("duplicate", f"repeats line {sheet.lines[same]}, and counts once", line)
            return
        if is_single:
            run = ", ".join(f"{name} {value}" for name, value in zip(columns.RUN, identity.run, strict=True) if value)
            raise InputError(
                f"{sheet.place(sheet.lines[first])} and {sheet.place(line)} give different usage for "
                f"{run or 'one run'}. Remove one, or tell them apart with an attempt, try, role, agent_id or call_id"
                " column"
            )
        if len(twins) == 2:
            detail = f"read as another {role} than line {sheet.lines[first]}, and added; agent_id would make it sure"
            self.evidence.problem("caveat", detail, line)
        self._add(index, len(twins) - 1)

    def _add(self, index: int, repeat: int) -> None:
        identity, line = self.identities[index], self.sheet.lines[index]
        role = self.roles[identity.role]
        name = identity.role or "usage"
        if identity.agent:
            name += f":{identity.agent}"
        if repeat:
            name += f"#{repeat + 1}"
        agent = _add_agent(self.sheet, identity.run, name, line, role or "unattributed")
        agent.name, agent.unlogged = identity.agent, self.unlogged[index]

        total = Total(agent_id=agent.agent_id, line=line)
        total.series = f"{agent.agent_id}|{identity.call}|{identity.provider}|{identity.model}"
        # A row with a blank role among rows with roles is one more part, not their sum.
        is_whole = role is None and (identity.role is not None or identity.run not in self.runs_with_roles)
        total.scope, total.role = "run" if is_whole else "role", agent.role
        total.provider, total.model = identity.provider, identity.model
        total.cost_reported_usd = self.costs[index] or None
        if time := self.times[index]:
            total.timestamp = _time(time)
        self.counts.fill(total, index)
        self.evidence.totals.append(total)

        if (spawned := self.spawned[index]) and agent.agent_id not in self.spawners:
            self.spawners.add(agent.agent_id)
            self._add_absent_workers(agent, spawned, self.workers[identity.run])
        if caveat := self.caveats[index]:
            self.evidence.problem("caveat", f"{', '.join(filter(None, identity.run[:2]))}: {caveat}", line)

    def _add_absent_workers(self, agent: Agent, spawned: int, present: set[str | None]) -> None:
        if None in present:  # a row with no id may stand for them all
            return
        gap = Gap(agent_id=agent.agent_id, reason="worker has no usage row", role="worker", unit="worker")
        gap.line, gap.closable = agent.line, not present  # the other workers' rows say nothing of these
        self.evidence.gaps += [gap] * min(spawned - len(present), MOST_WORKER_GAPS)


def _add_agent(sheet: Sheet, run: RunKey, name: str, line: int, role: Role) -> Agent:
    arm, instance, attempt, try_label = run
    # Blanks keep their places, so that attempt 2 and try 2 are different agents.
    agent_id = f"{name}@{arm or ''}/{instance or ''}/{attempt or ''}/{try_label or ''}".rstrip("@/")
    agent = Agent(agent_id=agent_id, role=role, line=line)
    agent.arm, agent.instance, agent.attempt, agent.try_label = run
    sheet.evidence.agents.append(agent)
    return agent


def _add_damage(sheet: Sheet) -> None:
    """A gap for each run that a damaged line may have belonged to."""
    rows = Counter(sheet.runs)
    first_of_arm = list({run[0]: run for run in reversed(sheet.runs)}.values()) or [(None,) * 4]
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
        for run in dict.fromkeys(suspects):
            agent = _add_agent(sheet, run, "unreadable", damage.line, "unattributed")
            gap = Gap(agent_id=agent.agent_id, reason="unreadable line", unit="run", closable=False, line=damage.line)
            sheet.evidence.gaps.append(gap)


def _time(text: str) -> str | None:
    try:
        return datetime.fromisoformat(text).isoformat()
    except ValueError:
        return None
