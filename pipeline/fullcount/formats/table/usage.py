"""Usage rows. Each is an agent with a total, and rows for different roles, workers, models or calls add."""

import re
from bisect import bisect
from collections import Counter
from datetime import datetime
from typing import Any, NamedTuple, cast

from fullcount.errors import InputError
from fullcount.evidence import Agent, Basis, Gap, Role, Total
from fullcount.formats.table import columns
from fullcount.formats.table.sheet import TOTALS, RunKey, Sheet

ROLES: dict[Role, str] = {
    "driver": "driver brain supervisor orchestrator conductor manager lead main parent root solo",
    "worker": "worker workers subagent subagents child children",
    "judge": "judge judges grader scorer",
    "side": "side compaction title router routing",
    "unattributed": "unattributed",
}
ROLE_OF = {word: role for role, words in ROLES.items() for word in words.split()}
# Positions in columns.KINDS of what each basis adds up.
BASES = {"total": (0, 1, 2, 3), "io": (0, 3), "processed": (0, 1, 2)}
ONE_A_RUN = ("driver", None)


class Identity(NamedTuple):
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
        table = sheet.options.table
        roles = sheet.keywords("role", table.role if table else None)
        labels = (sheet.labels("agent_id"), sheet.labels("call_id"), sheet.labels("provider"))
        models = sheet.labels("model", table.model if table else None)
        self.identities = list(map(Identity, sheet.runs, roles, *labels, models))
        self.twins: dict[int, dict[object, int]] = {}  # by their first row: the distinct rows of one identity
        self.roles = {word: self._role(word, roles) for word in dict.fromkeys(roles)}
        self.runs_with_roles = {identity.run for identity in self.identities if self.roles[identity.role]}
        self.runs_with_workers = {identity.run for identity in self.identities if self.roles[identity.role] == "worker"}

        self.counts = list(zip(*map(sheet.counts, columns.COUNTS), strict=True))
        self.costs = sheet.amounts("cost_usd")
        is_total = "tokens" in sheet.found and columns.plain(sheet.name("tokens")) == "totaltokens"
        self.bases = sheet.keywords("basis", (table.basis if table else None) or ("total" if is_total else None))
        self.may_hold_cache = sheet.truths("may_hold_cache")
        self.times = sheet.labels("timestamp")
        self.unlogged, self.caveats = sheet.labels("unlogged"), sheet.labels("caveat")
        self.workers = sheet.counts("workers_spawned")
        self.counts_cache = "cache_read_tokens" in sheet.found or "cache_write_tokens" in sheet.found
        # A table of reads alone comes from a provider that has no separate writes.
        self.has_no_writes = self.counts_cache and "cache_write_tokens" not in sheet.found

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
            return (self.counts[row], self.costs[row]) if is_single else repr(sheet.rows[row])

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
        name = (identity.role or "usage") + (f":{identity.agent}" if identity.agent else "")
        name += f"#{repeat + 1}" if repeat else ""
        agent = add_agent(self.sheet, identity.run, name, line, role or "unattributed")
        agent.name, agent.unlogged = identity.agent, self.unlogged[index]
        # A row with a blank role among rows with roles is one more part, not their sum.
        is_whole = role is None and (identity.role is not None or identity.run not in self.runs_with_roles)
        total = Total(
            agent_id=agent.agent_id,
            scope="run" if is_whole else "role",
            role=agent.role,
            series=f"{agent.agent_id}|{identity.call}|{identity.provider}|{identity.model}",
            provider=identity.provider,
            model=identity.model,
            cost_reported_usd=self.costs[index] or None,
            timestamp=_time(self.times[index]),
            line=line,
        )
        self._fill(total, index)
        self.evidence.totals.append(total)
        if (workers := self.workers[index]) and identity.run not in self.runs_with_workers:
            gap = Gap(
                agent_id=agent.agent_id, reason="worker has no usage row", role="worker", unit="worker", line=line
            )
            self.evidence.gaps += [gap] * min(workers, 10_000)
        if caveat := self.caveats[index]:
            self.evidence.problem("caveat", f"{', '.join(filter(None, identity.run[:2]))}: {caveat}", line)

    def _fill(self, total: Total, index: int) -> None:
        *kinds, write_1h, reasoning, tokens = self.counts[index]
        if write_1h is reasoning is tokens is None and None not in kinds:
            total.input_tokens, total.cache_write_tokens, total.cache_read_tokens, total.output_tokens = kinds
            return
        if self.has_no_writes:
            kinds[1] = 0
        has_cache_counts = kinds[2] is not None or (kinds[1] is not None and not self.has_no_writes)
        may_hold_cache = self.may_hold_cache[index]
        if tokens is not None and not self._kinds_stand(total, index, kinds, tokens):
            basis = self._basis(index)
            kinds = [None if position in BASES[basis] else count for position, count in enumerate(kinds)]
            total.unsplit_tokens, total.unsplit_basis = tokens, basis
            total.may_hold_cache = basis == "io" and not has_cache_counts and may_hold_cache is not False
        elif not self.counts_cache and self.bases[index] == "total" and tokens is not None:
            # Input and output make up the total, so any cached tokens are in the input.
            total.unsplit_tokens, total.unsplit_basis, kinds[0] = kinds[0], "processed", None
        elif not self.counts_cache and kinds != [None] * 4:
            total.may_hold_cache = may_hold_cache is not False
            if may_hold_cache is False and kinds[0] is not None and kinds[3] is not None:
                total.unsplit_tokens, total.unsplit_basis = kinds[0] + kinds[3], "io"
                kinds = [None] * 4
        is_zero = total.unsplit_tokens == 0 or kinds[0] == kinds[3] == 0
        if is_zero and not any(kinds):  # no call was made, so no cache was used either
            kinds, total.unsplit_tokens, total.unsplit_basis, total.may_hold_cache = [0] * 4, None, None, False
        total.input_tokens, total.cache_write_tokens, total.cache_read_tokens, total.output_tokens = kinds
        total.cache_write_1h_tokens = self._part(index, "cache_write_1h_tokens", write_1h, kinds[1], total)
        total.reasoning_tokens = self._part(index, "reasoning_tokens", reasoning, kinds[3], total)

    def _kinds_stand(self, total: Total, index: int, kinds: list[Any], tokens: int) -> bool:
        """Whether a row that has an unsplit count as well is better read by its kinds."""
        if kinds[0] is None or kinds[3] is None:
            return False
        stated = self.bases[index] and self._basis(index)
        sums = {basis: sum(kinds[position] or 0 for position in positions) for basis, positions in BASES.items()}
        if stated and stated != "io" and None in kinds and tokens >= sums[stated]:
            if tokens == sums[stated] and stated == "total" and self.counts_cache:
                kinds[:] = [count or 0 for count in kinds]
            return tokens == sums[stated]
        if tokens == sums[stated] if stated else tokens in sums.values():
            return True
        added = sums[stated or "total"]
        self._contradiction(
            total, f"the kinds add up to {added:,} tokens, but {self.sheet.name('tokens')} is {tokens:,}"
        )
        return not stated or added < tokens  # the smaller is the lower bound

    def _part(self, index: int, column: str, part: int | None, whole: int | None, total: Total) -> int | None:
        if part is not None and whole is not None and part > whole:
            self._contradiction(total, f"{self.sheet.name(column)} is more than the count that should include it")
            return None
        return None if whole is None else part

    def _contradiction(self, total: Total, detail: str) -> None:
        self.evidence.problem("disagreement", detail, total.line)
        reason = "counts disagree with their total"
        self.evidence.gaps.append(Gap(agent_id=total.agent_id, reason=reason, closable=False, line=total.line))

    def _basis(self, index: int) -> Basis:
        basis = self.bases[index]
        if basis is None:
            fix = 'add a basis column, or basis = "total", "io" or "processed" to its entry in the study file'
            self.sheet.stop("tokens", index, f"with nothing to say which kinds of token it counts; {fix}")
        if basis not in BASES:
            self.sheet.stop("basis", index, "not one of total, io, processed")
        return cast(Basis, basis)


def add_agent(sheet: Sheet, run: RunKey, name: str, line: int, role: Role) -> Agent:
    arm, instance, attempt, try_label = run
    # Blanks keep their places, so that attempt 2 and try 2 are different agents.
    agent_id = f"{name}@{arm or ''}/{instance or ''}/{attempt or ''}/{try_label or ''}".rstrip("@/")
    agent = Agent(
        agent_id=agent_id, role=role, arm=arm, instance=instance, attempt=attempt, try_label=try_label, line=line
    )
    sheet.evidence.agents.append(agent)
    return agent


def read_usage(sheet: Sheet) -> None:
    UsageReader(sheet).read()
    # A line that names no run could be any arm's, so it leaves none of them exact.
    first_of_arm = list({run[0]: run for run in reversed(sheet.runs)}.values()) or [(None,) * 4]
    rows = Counter(sheet.runs) if sheet.damage else Counter()
    most: Counter[str | None] = Counter()
    for run, count in rows.items():
        most[run[0]] = max(most[run[0]], count)
    short = [run for run, count in rows.items() if count < most[run[0]]]
    for damage in sheet.damage:
        named = sheet.run_of(damage)
        suspects = [named] if named else list(first_of_arm)
        # Where runs have several rows, damage may have taken some from its neighbours, or from a run that has fewer.
        after = bisect(sheet.lines, damage.line)
        if len(rows) < len(sheet.runs) and (named not in rows or after == len(sheet.lines)):
            suspects += [*sheet.runs[max(after - 1, 0) : after + 1], *short]
            short = []  # one gap each is enough
        for run in dict.fromkeys(suspects):
            agent = add_agent(sheet, run, "unreadable", damage.line, "unattributed")
            gap = Gap(agent_id=agent.agent_id, reason="unreadable line", unit="run", closable=False, line=damage.line)
            sheet.evidence.gaps.append(gap)


def _time(text: str | None) -> str | None:
    try:
        return datetime.fromisoformat(text).isoformat() if text else None
    except ValueError:
        return None
