"""Usage rows. Each is an agent with a total, and rows for different roles, workers, models or calls add."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from fullcount.formats.evidence import Agent, Gap, Role, Total
from fullcount.formats.table import cells, columns
from fullcount.formats.table.gaps import add_agent, add_gaps, add_lost_rows, check_listed_parts
from fullcount.formats.table.kinds import Counts
from fullcount.formats.table.sheet import RunKey, Sheet
from fullcount.formats.table.summaries import TOTALS

ROLES: dict[Role, str] = {
    "driver": "driver brain supervisor orchestrator conductor manager lead main parent root solo",
    "worker": "worker workers subagent subagents child children",
    "judge": "judge judges grader scorer",
    "side": "side compaction title router routing",
    "unattributed": "unattributed",
}
ROLE_OF = {word: role for role, words in ROLES.items() for word in words.split()}
ONE_A_RUN = ("driver", None)
SEVERAL = {"workers", "subagents", "children"}
MOST_WORKER_GAPS = 10_000  # for one run
SHORTEST_ID = 12  # characters; a shorter call id may be a step's number, which comes again in the next attempt
SERIES_MARK = "\x1f"  # between the names in a total's series


class Identity(Struct, frozen=True, gc=False):
    """What tells one row from another."""

    run: RunKey
    role: str | None  # as written, so that worker-a and worker-b differ
    agent: str | None
    call: str | None
    provider: str | None
    model: str | None


class UsageReader:
    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        self.evidence = sheet.evidence
        words = sheet.keywords("role", sheet.entry.role)
        labels = map(sheet.labels, ("agent_id", "call_id", "provider"))
        self.parts = [words, *labels, sheet.labels("model", sheet.entry.model)]
        self.identities: dict[int, Identity] = {}  # of the rows that are read one by one
        self.twins: dict[int, dict[object, int]] = {}  # by their first row: the distinct rows of one identity
        self.roles = {word: self._role(word, words) for word in words.distinct()}
        self.counts = Counts(sheet)
        self.costs = sheet.amounts("cost_usd")
        self.times = sheet.labels("timestamp").mapped(_time)
        self.unlogged, self.caveats = sheet.labels("unlogged"), sheet.labels("caveat")
        self.spawned: Sequence[int | None] = sheet.counts("workers_spawned")
        if "workers_spawned" in sheet.found:  # unreadable is not the same as none
            stated = zip(self.spawned, sheet.keywords("workers_spawned"), strict=True)
            self.spawned = [1 if text and count is None else count for count, text in stated]
        self.marks = [sheet.texts(at).mapped(_digest) for at in columns.repeat_columns(sheet.grid.header, sheet.found)]
        self.agents: dict[int, Agent] = {}  # of the rows that state how many workers were spawned
        self.repeated: dict[int, int] = {}  # the rows that are an earlier one again

    @cached_property
    def rows_of(self) -> dict[RunKey, list[int]]:
        found = defaultdict(list)
        for index, identity in self.identities.items():
            found[identity.run].append(index)
        return found

    @cached_property
    def runs_with_roles(self) -> set[RunKey]:
        return {identity.run for identity in self.identities.values() if self.roles[identity.role]}

    def _role(self, word: str | None, column: Sequence[str | None]) -> Role | None:
        """None stands for the whole run."""
        if word is None or word == "all" or word.removeprefix("grand ") in TOTALS:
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

    def read(self, rows: Sequence[int]) -> None:
        """`rows` are whole runs."""
        runs = zip(*(column.at(rows) for column in self.sheet.run_columns), strict=True)
        self.identities = dict(zip(rows, map(Identity, runs, *(part.at(rows) for part in self.parts)), strict=True))
        firsts: dict[Identity, int] = {}
        for index, identity in self.identities.items():
            first = firsts.setdefault(identity, index)
            if first == index:
                self._add(index, 0)
            else:
                self._add_twin(index, first)
        self._refuse_blank_attempts(firsts)
        for run in dict.fromkeys(self.identities[index].run for index in self.repeated):
            self._settle_repeats(run)
        for run in dict.fromkeys(self.identities[index].run for index in self.agents):
            self._add_absent_workers(run)
        add_lost_rows(self.sheet)
        check_listed_parts(self.sheet, self.counts)

    def _add_twin(self, index: int, first: int) -> None:
        """A row that none of our columns tells from an earlier one: the same again, a conflict, or another worker."""
        sheet, identity, line = self.sheet, self.identities[index], self.sheet.lines[index]
        role = self.roles[identity.role]
        if role in ONE_A_RUN or identity.agent or identity.call:
            if (self.counts.row(first), self.costs[first]) != (self.counts.row(index), self.costs[index]):
                sheet.refuse_twins(first, index, "different usage")
            figures = {sheet.found.get(name) for name in (*columns.COUNTS, "cost_usd", *columns.RUN, "role")}
            others = (position for position in range(len(sheet.grid.header)) if position not in figures)
            if len(identity.call or "") < SHORTEST_ID and (column := sheet.differing(first, index, others)):
                sheet.refuse_twins(first, index, f"the same usage but another `{column}`")
            self.repeated[index] = first
            return
        twins = self.twins.setdefault(first, {repr(sheet.grid.row(first)): first})
        if (same := twins.setdefault(repr(sheet.grid.row(index)), index)) != index:
            self.repeated[index] = same
            return
        if len(twins) == 2:
            detail = f"read as another {role} than line {sheet.lines[first]}, and added; agent_id would make it sure"
            self.evidence.problem("caveat", detail, line)
        self._add(index, len(twins) - 1)

    def _settle_repeats(self, run: RunKey) -> None:
        """Equal rows with no id may be two workers. They are one only if all the run's rows come again."""
        rows = self.rows_of[run]
        again = [index for index in rows if index in self.repeated]
        is_pasted_twice = len({self.repeated[index] for index in again}) == len(rows) - len(again) > 1
        workers = sum(self._is_worker(index) for index in rows)
        for index in again:
            identity, line, same = self.identities[index], self.sheet.lines[index], self.repeated[index]
            role = self.roles[identity.role]
            if is_pasted_twice or role in ONE_A_RUN or identity.agent or identity.call or _numbered(identity):
                self.evidence.problem("duplicate", f"repeats line {self.sheet.lines[same]}, and counts once", line)
            elif role == "worker" and workers == self._spawned_in(run):
                del self.repeated[index]
                self._add(index, len(rows) + rows.index(index))
            else:
                detail = f"repeats line {self.sheet.lines[same]}, or is another {role}; remove it, or give an agent_id"
                self.evidence.problem("duplicate", detail, line)
                add_gaps(self.sheet, [run], line, "a repeated row may be more spend", role or "unattributed")

    def _refuse_blank_attempts(self, firsts: dict[Identity, int]) -> None:
        """A blank attempt or try takes its run's only one, and the row would be added to its twin there."""
        for position in (2, 3):
            blanks = {identity.run[position] is None for identity in firsts}
            for identity, index in firsts.items() if len(blanks) > 1 else ():
                unnumbered = (*identity.run[:position], None, *identity.run[position + 1 :])
                if (twin := firsts.get(replace(identity, run=unnumbered), index)) != index:
                    self.sheet.stop(
                        columns.RUN[position], twin, f"but line {self.sheet.lines[index]} has one; fill it in"
                    )

    def _add(self, index: int, repeat: int) -> None:
        identity, line = self.identities[index], self.sheet.lines[index]
        role = self.roles[identity.role]
        name = identity.role or "usage"
        if identity.agent:
            name += f":{identity.agent}"
        if repeat:
            name += f"#{repeat + 1}"
        agent = add_agent(self.sheet, identity.run, name, line, role or "unattributed")
        agent.name, agent.unlogged = identity.agent, self.unlogged[index]

        total = Total(agent_id=agent.agent_id, line=line)
        is_named = identity.agent or repeat or (identity.role and identity.role not in ROLE_OF and role)
        total.series = (
            f"{agent.agent_id}{SERIES_MARK}{name if is_named else ''}{SERIES_MARK}{identity.call or ''}"
            f"{SERIES_MARK}{identity.provider or ''}{SERIES_MARK}{identity.model or ''}"
        )
        total.mark = "".join([column[index] for column in self.marks]) or None
        total.scope, total.role = "run" if role is None and self._is_whole(index) else "role", agent.role
        total.provider, total.model = identity.provider, identity.model
        total.cost_reported_usd = self.costs[index] or None
        total.timestamp = self.times[index]
        if (caveat := self.caveats[index]) and cells.keyword(caveat):
            total.true_zero = True
            self.evidence.problem("caveat", f"{', '.join(filter(None, identity.run[:2]))}: {caveat}", line)
        elif role == "worker" and "workers_spawned" in self.sheet.found and not self.counts.size(index):
            total.true_zero = self._spawned_in(identity.run) == 0
        self.counts.fill(total, index)
        self.evidence.totals.append(total)
        if self.spawned[index]:
            self.agents[index] = agent

    def _is_whole(self, index: int) -> bool:
        """For a row with no role. Among rows with roles, it is one more part if it is too small to be their sum."""
        identity = self.identities[index]
        if identity.role is not None or identity.run not in self.runs_with_roles:
            return True
        rows = {self.identities[row]: row for row in self.rows_of[identity.run]}
        if any(other != identity and not self.roles[other.role] for other in rows):
            return False
        parts = sum(self.counts.size(row) for row in self.rows_of[identity.run] if self.identities[row] != identity)
        if parts and self.counts.size(index) > parts:
            detail = "with no role, this row may be the whole run or one more part; write `total` or a role"
            self.evidence.problem("invalid_value", detail, self.sheet.lines[index])
            add_gaps(self.sheet, [identity.run], self.sheet.lines[index], "a row may be a total or a part")
        return self.counts.size(index) >= parts > 0

    def _is_worker(self, index: int) -> bool:
        return self.roles[self.identities[index].role] == "worker"

    def _spawned_in(self, run: RunKey) -> int | None:
        """One number on all of a run's rows is the run's. Otherwise each agent gives its own children."""
        rows = self.rows_of[run]
        stated = {(self.identities[row].role, self.identities[row].agent): self.spawned[row] for row in rows}
        stated |= {
            (self.identities[r].role, self.identities[r].agent): self.spawned[r] for r in rows if self.spawned[r]
        }
        numbers = [number for number in stated.values() if number is not None]
        if len(set(stated.values())) == 1 or not numbers:
            return next(iter(numbers), None)
        whole = [number or 0 for (role, _), number in stated.items() if self.roles[role] is None]
        return max([*whole, sum(numbers) - sum(whole)])

    def _add_absent_workers(self, run: RunKey) -> None:
        if run not in self.runs_with_roles:  # its rows are the whole run's
            return
        rows = [row for row in self.rows_of[run] if row not in self.repeated]
        workers = Counter(self.identities[row] for row in rows if self._is_worker(row))
        present: Counter[tuple[str | None, str | None]] = Counter()
        for identity, count in workers.items():
            present[identity.role, identity.agent] = max(present[identity.role, identity.agent], count)
        for (word, agent_id), count in present.items():
            is_several = not SEVERAL.isdisjoint((word or "").split())
            if agent_id is None and (is_several or (count == 1 and len(present) == 1 and word in ROLE_OF)):
                return  # it stands for them all
        agent = next(self.agents[row] for row in rows if row in self.agents)
        gap = Gap(agent_id=agent.agent_id, reason="worker has no usage row", role="worker", unit="worker")
        gap.line, gap.closable = agent.line, not present  # the other workers' rows say nothing of these
        self.evidence.gaps += [gap] * min((self._spawned_in(run) or 0) - present.total(), MOST_WORKER_GAPS)


def _numbered(identity: Identity) -> bool:
    """`worker-2` is an id as well as a role."""
    return any(map(str.isdigit, identity.role or ""))


def _digest(text: str | None) -> str:
    return f"{zlib.crc32(repr(cells.ordinal(text)).encode()):08x}"


def _time(text: str | None) -> str | None:
    try:
        return datetime.fromisoformat(text).isoformat() if text else None
    except ValueError:
        return None
