"""A supervised run: journals and worker sessions where they survive, held against what the arena summed up."""

from dataclasses import dataclass, field
from typing import Any

from fullcount.formats.arena import workers
from fullcount.formats.arena.cell import DATABASE, Cell, add_strays, head_count
from fullcount.formats.evidence import Gap, Total, amount
from fullcount.formats.journal import find_journal
from fullcount.formats.journal.ending import has_finished, read_close
from fullcount.formats.journal.events import parse
from fullcount.formats.journal.members import Accountant, Member
from fullcount.formats.kit.documents import load_object
from fullcount.formats.kit.fields import mapping, text
from fullcount.formats.opencode.steps import UNLOGGED
from fullcount.formats.source import UNREADABLE, Source
from fullcount.storage import files

HOMES = ("ws/.loops/supervisor", "ws/.agent/supervisor")


@dataclass
class Summary:
    """What a ledger row or `result.json` states. `tokens` restates the journal, so it leaves out OpenCode workers."""

    tokens: int | None = None
    usd: float | None = None
    workers: int | None = None
    unsettled: int = 0
    finished: bool | None = None
    ended: bool = False  # a record was written as the run ended
    sessions: dict[str, Any] = field(default_factory=dict)  # `recoveredSpend`: the database's sums as the run ended
    # Input plus output, recovered after the run. They stand for their whole role.
    final_driver: Total | None = None
    final_workers: Total | None = None
    is_final_driver_lost: bool = False  # there was such a count, and it cannot be read

    @classmethod
    def of(cls, cell: Cell, record: dict[str, Any], prefix: str = "") -> "Summary":
        spawned, count, settled = (head_count(record.get(prefix + name)) for name in ("spawned", "workers", "settled"))
        if spawned:
            count = max(spawned - 1, count or 0)  # the driver is spawned too
        elif spawned == 0:  # not even the driver, so these figures were not taken
            count = count or None
        return cls(
            tokens=cell.count(record, prefix + "spentTokens"),
            usd=amount(record.get(prefix + "spentUsd")) or None,
            workers=count,
            unsettled=max(count - settled, 0) if count and settled is not None else 0,
            finished=has_finished(record.get("sup_status")),
            ended=bool(record),
            sessions=mapping(record.get("recoveredSpend")),
        )


@dataclass
class Workspace:
    """What a run's folder holds of its supervisors."""

    members: list[Member] = field(default_factory=list)
    damage: list[Gap] = field(default_factory=list)
    starts: list[workers.Start] = field(default_factory=list)
    counts_cache: bool = False


def supervisors(folder: Source) -> list[Source]:
    return [found for home in HOMES for found in (folder / home).children()]


def read_supervised(cell: Cell, folder: Source | None, summary: Summary) -> None:
    found = _read_workspace(cell, folder, summary) if folder else Workspace()
    members = found.members[:] or [Member(cell.agent("driver"))]
    driver = members[0]
    if summary.finished is False:
        driver.agent.finished = False
    elif not found.members:
        driver.agent.finished = True  # the summary is all that there is, and without its total this gap stays
        driver.gap("driver has no token count")
    _add_stated_total(cell, found, members, summary)

    _add_stated_workers(cell, members, summary)
    launches = workers.assign(cell, members, found.starts) if found.starts else {}
    if len(members) == 1 and not found.members and summary.workers is None:
        members.append(workers.silent_worker(cell, driver.agent, 1))  # nothing shows that there were none
    database = folder.find(DATABASE) if folder else None
    if database and (joined := workers.join(cell, members, launches, database)):
        members = joined
    elif summary.sessions:
        members = _with_summed_sessions(cell, members, launches, summary.sessions)

    if total := summary.final_driver:
        total.agent_id = total.series = driver.agent.agent_id
        driver.usage.append(total)
        driver.gaps, found.damage = [], []
    elif summary.is_final_driver_lost and not found.members and not driver.gaps:
        driver.gap("the recovered driver count is unreadable")
    if total := summary.final_workers:
        members = [member for member in members if member.usage or not member.is_leaf]
        members.append(_pool(cell, driver, total))
    for member in members:
        member.add_to(cell.evidence)
    for gap in found.damage:
        gap.agent_id = driver.agent.agent_id
        cell.evidence.gaps.append(gap)
    add_strays(folder, driver.agent.agent_id, cell.evidence)


def _add_stated_workers(cell: Cell, members: list[Member], summary: Summary) -> None:
    """Those that the summary counts and no journal names."""
    stated = summary.workers or 0
    named = sum(member.agent.parent_id is not None for member in members)
    for index in range(named, stated):
        worker = workers.silent_worker(cell, members[0].agent, len(members))
        if index >= stated - summary.unsettled:
            worker.agent.finished, worker.gaps = False, []  # being unfinished is its gap
        members.append(worker)


def _read_workspace(cell: Cell, folder: Source, summary: Summary) -> Workspace:
    """Only the supervisors' own folders are opened: the rest of `ws` is a checkout."""
    evidence, found = cell.evidence, Workspace()
    model = text(load_object(folder.find("params.json"), evidence).get("driverModel"))
    homes = supervisors(folder)
    for home in homes:
        close = read_close(home, evidence)
        sessions = []
        journal = find_journal(home)
        try:
            found.starts += workers.read_starts(home, evidence)
            if journal:
                for events in parse(journal, evidence):
                    sessions += Accountant(events, journal.label, evidence, cell.key + home.name, model).sessions()
                    found.counts_cache |= events.counts_cache
                    found.damage += [_damage("unreadable line", journal, line) for line in events.broken]
        except UNREADABLE as error:
            evidence.problem("unreadable", files.cause(error), file=home.label)
            found.damage.append(_damage("unreadable file", home))
        if not sessions and len(homes) > 1 and close.file:
            found.damage.append(_damage("a supervisor has no journal", home))
        for members in sessions:
            cell.place(members[0].agent)
            found.members += members
        if sessions:
            driver = sessions[-1][0]
            driver.agent.finished = summary.finished or (summary.ended and driver.agent.finished)
            driver.close(close)
        if not summary.tokens and len(homes) == 1:
            summary.tokens, summary.usd = close.tokens, close.usd
    return found


def _damage(reason: str, source: Source, line: int | None = None) -> Gap:
    return Gap(reason=reason, role="unattributed", closable=False, file=source.label, line=line)


def _add_stated_total(cell: Cell, found: Workspace, members: list[Member], summary: Summary) -> None:
    """Keep what the stated total has beyond the journal. A stated zero is how early runs wrote "no winner"."""
    driver, stated = members[0], summary.tokens
    if not stated or summary.final_driver:
        return
    logged = sum(member.tokens for member in members)
    if found.members and stated != logged:
        cell.problem("disagreement", f"spentTokens is {stated:,}, but the journal adds up to {logged:,}")
    if stated >= logged:
        found.damage = []
    if stated > logged:
        agent_id = driver.agent.agent_id
        total = Total(agent_id=agent_id, series=agent_id, scope="role", role="driver", file=cell.file, line=cell.line)
        total.unsplit_tokens = stated - logged + driver.tokens
        total.unsplit_basis = "total" if found.counts_cache else "io"
        total.may_hold_cache = not found.counts_cache
        total.cost_reported_usd = summary.usd if logged == driver.tokens else None
        driver.usage.append(total)
        driver.gaps = [gap for gap in driver.gaps if gap.line != driver.agent.line]


def _with_summed_sessions(
    cell: Cell, members: list[Member], launches: dict[str, list[workers.Start]], sums: dict[str, Any]
) -> list[Member]:
    """With no database, the sums that the arena took from it stand for as many workers as it found sessions."""
    tokens, fresh, output = (cell.count(sums, name) for name in ("workerTokSqlite", "workerTokIn", "workerTokOut"))
    tokens = tokens or (fresh + output if fresh and output else None)
    if not tokens:
        return members
    leaves = [member for member in members if member.is_leaf]
    covered = [member for member in leaves if member.agent.agent_id in launches or not (launches or member.usage)]
    total = Total(agent_id="", unsplit_tokens=tokens, unsplit_basis="io", file=cell.file, line=cell.line)
    pool = _pool(cell, members[0], total)
    directories = sums.get("workerCwds")
    expected = max(len(covered), len(set(map(str, directories))) if isinstance(directories, list) else 0)
    for _ in range(expected - (head_count(sums.get("workerSessions")) or 0)):
        pool.gap("worker has no session in the database")
    if not pool.gaps and any(member.agent.finished is False for member in covered):
        pool.agent.finished = False
    replaced = {member.agent.agent_id for member in covered}
    return [*(member for member in members if member.agent.agent_id not in replaced), pool]


def _pool(cell: Cell, driver: Member, total: Total) -> Member:
    """One agent for workers that have only a joint count."""
    agent = cell.agent("all-workers" if total.final else "workers", driver.agent)
    agent.name, agent.unlogged, agent.finished = "workers", UNLOGGED, True
    total.agent_id = total.series = agent.agent_id
    return Member(agent, usage=[total])
