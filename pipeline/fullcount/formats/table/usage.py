"""Usage rows. Each is an agent with a total, and rows for different roles, workers, models or calls add."""

import re
import zlib
from collections import Counter
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np

from fullcount.formats.evidence import Gap, Role
from fullcount.formats.table import cells, columns
from fullcount.formats.table.column import Column, Flags, Joined, rows_with
from fullcount.formats.table.gaps import add_gaps, add_lost_rows, agent_id, rows_below_their_parts
from fullcount.formats.table.kinds import Counts, Kinds
from fullcount.formats.table.records import add_records
from fullcount.formats.table.sheet import Sheet
from fullcount.formats.table.summaries import TOTALS
from fullcount.storage.privacy import hide_text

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
ESTIMATED = "the study file says that the counts are estimates"


def roles_in(word: str) -> set[Role]:
    parts = re.findall(r"[^\W\d]+", word.replace("sub-agent", "subagent"))
    return {ROLE_OF[part] for part in parts if part in ROLE_OF}


class UsageReader:
    """Only twins, and runs that leave a role or workers open, are looked at row by row."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet, self.evidence = sheet, sheet.evidence
        self.words = sheet.keywords("role", sheet.entry.role)  # as written, so that worker-a and worker-b differ
        self.agents, self.calls, self.providers = map(sheet.labels, ("agent_id", "call_id", "provider"))
        self.models = sheet.labels("model", sheet.entry.model)
        self.parts = [self.words, self.agents, self.calls, self.providers, self.models]
        self.role_of = {word: self._role(word) for word in self.words.values}
        self.roles = self.words.mapped(self.role_of.get)
        self.counts, self.costs = Counts(sheet), sheet.amounts("cost_usd")
        self.spawned = sheet.counts("workers_spawned")
        if "workers_spawned" in sheet.found:  # unreadable is not the same as none
            self.spawned[np.isnan(self.spawned) & sheet.keywords("workers_spawned").holds(bool)] = 1
        self.alike = sheet.groups(self.parts, within=sheet.runs)  # twins: none of our columns tells them apart
        self.twins: dict[int, dict[object, int]] = {}  # by the first of them: those that differ in other columns
        self.repeated: dict[int, int] = {}  # the rows that are an earlier one again
        self.numbers = np.zeros(len(sheet.lines), int)  # from 0, of the twins that are added

    def _role(self, word: str | None) -> Role | None:
        """None stands for the whole run."""
        if word is None or word == "all" or word.removeprefix("grand ") in TOTALS:
            return None
        named = roles_in(word)
        if len(named) > 1:  # "supervisor workers"
            named.discard("driver")
        if len(named) == 1:
            return named.pop()
        detail = f"the role is not one of {', '.join(ROLES)}; rows like this one are kept as unattributed"
        self.evidence.problem("invalid_value", detail, self.sheet.lines[self.words.index(word)])
        return "unattributed"

    def read(self) -> None:
        sheet = self.sheet
        for index in rows_with(~self.alike.is_first):
            self._settle_twin(index, self.alike.first.item(index))
        self._refuse_blank_attempts()
        for first in dict.fromkeys(sheet.runs.first[list(self.repeated)].tolist()):
            self._settle_repeats(sheet.runs.rows(first))
        self.is_added = np.ones(len(sheet.lines), bool)
        self.is_added[list(self.repeated)] = False
        below_parts = list(rows_below_their_parts(sheet, self.counts))
        self._add_rows()
        spawning = rows_with(self.is_added & (self.spawned > 0))
        for index in {sheet.runs.keys[index]: index for index in reversed(spawning)}.values():
            self._add_absent_workers(index)
        add_lost_rows(sheet)
        for index in below_parts:
            add_gaps(sheet, [sheet.run(index)], sheet.lines[index], "counts disagree with their parts")

    def add_gap(self, index: int, reason: str) -> None:
        """For a row that has been read."""
        if self.is_added[index]:
            self.evidence.gap(self.agent_ids[index], reason, self.sheet.lines[index], unit="run", closable=False)

    def is_whole_run_below(self, index: int, tokens: int) -> bool:
        """Whether a row that has been read gives all kinds for its whole run, and fewer tokens than these."""
        stated = np.nansum([*self.kinds.kinds[: len(columns.KINDS), index], self.kinds.unsplit[index]])
        return bool(self.is_whole[index] and self.kinds.basis[index] in (None, "total") and stated < tokens)

    def _add_rows(self) -> None:
        sheet, mark = self.sheet, columns.SERIES_MARK
        words, agents = self.words.mapped(lambda word: word or "usage"), self.agents.mapped(lambda a: a and f":{a}")
        numbers = Column(["", *(f"#{number + 2}" for number in range(self.numbers.max(initial=0)))], self.numbers)
        self.agent_ids = agent_id(Joined(words, agents, numbers), sheet.run_columns)
        is_own_word = self.words.holds(lambda word: word not in ROLE_OF and self.role_of[word])
        is_named = is_own_word | self.agents.holds(bool) | (self.numbers > 0)
        name = Joined(words.replaced(~is_named, None) if is_named.any() else None, agents, numbers)
        marks = [sheet.texts(at).mapped(_digest) for at in columns.repeat_columns(sheet.grid.header, sheet.found)]
        self.is_whole, true_zero = self._whole_rows(), self._true_zeros()
        self.kinds = Kinds(self.counts, self.is_added, true_zero, self.agent_ids)
        if sheet.entry.input_holds_cache is False:
            self.kinds.may_hold_cache[:] = False

        both: dict[str, Any] = {"agent_id": self.agent_ids, "role": self.roles.mapped(lambda r: r or "unattributed")}
        agent = {"name": self.agents, "unlogged": _without_paths(sheet.labels("unlogged")), "finished": True}
        total = {
            "line": sheet.line_numbers,
            "series": Joined(self.agent_ids, mark, name, mark, self.calls, mark, self.providers, mark, self.models),
            "mark": Joined(*marks) if marks else None,
            "scope": sheet.filled("role").replaced(self.is_whole, "run"),
            "provider": _without_paths(self.providers),
            "model": self.models,
            "cost_reported_usd": np.where(self.costs > 0, self.costs, np.nan) if "cost_usd" in sheet.found else None,
            "timestamp": sheet.each("timestamp", _time),
            "true_zero": true_zero,
            "doubt": ESTIMATED if sheet.entry.estimated else None,
        }
        records = {"agents": both | agent | sheet.run_fields, "totals": both | total | self.kinds.fields()}
        names = [*sheet.run_columns, self.words, self.agents]
        if None in names[0].values:  # after a blank arm, an instance such as `data` makes the id look like a path
            names.append(names[1].mapped("/{}/".format))
        add_records(self.evidence, self.is_added, names, **records)

    def _true_zeros(self) -> Flags:
        """A caveat vouches for a row's zeros, and so does a run's word that it spawned no workers."""
        sheet, caveats = self.sheet, self.sheet.labels("caveat")
        is_true = self.is_added & caveats.holds(lambda caveat: caveat and cells.keyword(caveat))
        for index in rows_with(is_true):
            run = ", ".join(filter(None, sheet.run(index)[:2]))
            self.evidence.problem("caveat", f"{run}: {caveats[index]}", sheet.lines[index])
        if "workers_spawned" in sheet.found:
            for index in rows_with(~is_true & self.roles.among("worker") & (self.counts.sizes == 0)):
                is_true[index] = self._spawned_in(sheet.runs.rows(index)) == 0
        return is_true

    def _settle_twin(self, index: int, first: int) -> None:
        """It is the same row again, a conflict, or another worker."""
        sheet, role = self.sheet, self.roles[index]
        if role in ONE_A_RUN or self.agents[index] or self.calls[index]:
            one, other = ([*self.counts.stated[:, row], self.costs[row]] for row in (first, index))
            if not np.array_equal(one, other, equal_nan=True):
                sheet.refuse_twins(first, index, "different usage")
            figures = {sheet.found.get(name) for name in (*columns.COUNTS, "cost_usd", *columns.RUN, "role")}
            others = (position for position in range(len(sheet.grid.header)) if position not in figures)
            if len(self.calls[index] or "") < SHORTEST_ID and (column := sheet.differing(first, index, others)):
                sheet.refuse_twins(first, index, f"the same usage but another `{column}`")
            self.repeated[index] = first
            return
        twins = self.twins.setdefault(first, {repr(sheet.grid.row(first)): first})
        if (same := twins.setdefault(repr(sheet.grid.row(index)), index)) != index:
            self.repeated[index] = same
            return
        if len(twins) == 2:
            detail = f"read as another {role} than line {sheet.lines[first]}, and added; agent_id would make it sure"
            self.evidence.problem("caveat", detail, sheet.lines[index])
        self.numbers[index] = len(twins) - 1

    def _settle_repeats(self, rows: list[int]) -> None:
        """Equal rows with no id may be two workers. They are one only if all the run's rows come again."""
        again = [index for index in rows if index in self.repeated]
        is_pasted_twice = len({self.repeated[index] for index in again}) == len(rows) - len(again) > 1
        workers = sum(self.roles[index] == "worker" for index in rows)
        for index in again:
            role, line, same = self.roles[index], self.sheet.lines[index], self.sheet.lines[self.repeated[index]]
            is_numbered = any(map(str.isdigit, self.words[index] or ""))  # `worker-2` is an id as well as a role
            if is_pasted_twice or role in ONE_A_RUN or self.agents[index] or self.calls[index] or is_numbered:
                self.evidence.problem("duplicate", f"repeats line {same}, and counts once", line)
            elif role == "worker" and workers == self._spawned_in(rows):
                del self.repeated[index]
                self.numbers[index] = len(rows) + rows.index(index)
            else:
                detail = f"repeats line {same}, or is another {role}; remove it, or give an agent_id"
                self.evidence.problem("duplicate", detail, line)
                add_gaps(self.sheet, [self.sheet.run(index)], line, "a repeated row may be more spend", role)

    def _refuse_blank_attempts(self) -> None:
        """A blank attempt or try takes its run's only one, and the row would be added to its twin there."""
        sheet = self.sheet
        for name, numbering in zip(columns.RUN[2:], sheet.run_columns[2:], strict=True):
            if None in numbering.values and len(numbering.values) > 1:
                alike = sheet.groups(column for column in (*sheet.run_columns, *self.parts) if column is not numbering)
                is_blank = numbering.among(None)
                for index in rows_with(~is_blank & (alike.count(is_blank) > 0))[:1]:
                    twin = next(row for row in alike.rows(index) if is_blank[row])
                    sheet.stop(name, twin, f"but line {sheet.lines[index]} has one; fill it in")

    @cached_property
    def run_has_roles(self) -> Flags:
        return self.sheet.runs.count(self.roles.holds(bool)) > 0

    def _whole_rows(self) -> Flags:
        """A row with no role is its whole run, unless it is too small to be the sum of the rows that have one."""
        sheet, is_whole = self.sheet, self.roles.among(None)
        if None not in self.words.values or len(self.roles.values) < 2:
            return is_whole
        for index in rows_with(self.is_added & self.words.among(None) & self.run_has_roles):
            others = [row for row in sheet.runs.rows(index) if self.alike.keys[row] != self.alike.keys[index]]
            size, parts = self.counts.sizes[index], self.counts.sizes[others].sum()
            is_whole[index] = all(self.roles[row] for row in others) and size >= parts > 0
            if is_whole[index] and size > parts:
                detail = "with no role, this row may be the whole run or one more part; write `total` or a role"
                self.evidence.problem("invalid_value", detail, sheet.lines[index])
                add_gaps(sheet, [sheet.run(index)], sheet.lines[index], "a row may be a total or a part")
        return is_whole

    def _spawned_in(self, rows: list[int]) -> int | None:
        """One number on all of a run's rows is the run's. Otherwise each agent gives its own children."""
        said = [((self.words[row], self.agents[row]), self.spawned.item(row)) for row in rows]
        stated = {who: int(number) if number >= 0 else None for who, number in said}
        stated |= {who: int(number) for who, number in said if number > 0}
        numbers = [number for number in stated.values() if number is not None]
        if len(set(stated.values())) == 1 or not numbers:
            return next(iter(numbers), None)
        whole = [number or 0 for (word, _), number in stated.items() if self.role_of[word] is None]
        return max([*whole, sum(numbers) - sum(whole)])

    def _add_absent_workers(self, index: int) -> None:
        """For the first row of a run that says that workers were spawned."""
        if not self.run_has_roles[index]:  # its rows are the whole run's
            return
        rows = self.sheet.runs.rows(index)
        workers = Counter(self.alike.first[row] for row in rows if self.is_added[row] and self.roles[row] == "worker")
        present: Counter[tuple[str | None, str | None]] = Counter()
        for first, count in workers.items():
            who = self.words[first], self.agents[first]
            present[who] = max(present[who], count)
        for (word, agent), count in present.items():
            is_several = not SEVERAL.isdisjoint((word or "").split())
            if agent is None and (is_several or (count == 1 and len(present) == 1 and word in ROLE_OF)):
                return  # it stands for them all
        if (absent := (self._spawned_in(rows) or 0) - present.total()) > 0:
            gap = Gap(agent_id=self.agent_ids[index], reason="worker has no usage row", role="worker", unit="worker")
            gap.line, gap.closable = self.sheet.lines[index], not present  # other workers' rows say nothing of these
            self.evidence.gaps += [gap] * min(absent, MOST_WORKER_GAPS)


def _digest(text: str | None) -> str:
    return f"{zlib.crc32(repr(cells.ordinal(text)).encode()):08x}"


def _time(text: str | None) -> str | None:
    try:
        return datetime.fromisoformat(cells.label(text) or "").isoformat()
    except ValueError:
        return None


def _without_paths(column: Column) -> Column:
    return column.mapped(lambda text: text and hide_text(text))
