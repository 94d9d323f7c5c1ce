"""OpenCode workers report nothing to the journal. Their logs name a directory, which names their sessions."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import msgspec

from fullcount.formats import opencode
from fullcount.formats.arena.cell import Cell
from fullcount.formats.evidence import Agent, Evidence
from fullcount.formats.journal.members import Member
from fullcount.formats.kit.counts import known_tokens
from fullcount.formats.kit.nested import read_with
from fullcount.formats.source import Source


class LogEvent(msgspec.Struct):
    kind: Any = None
    cwd: Any = None


@dataclass
class Start:
    """One launch of a worker in a directory of its own."""

    name: str
    directory: str
    file: str
    line: int


DECODER = msgspec.json.Decoder(LogEvent)


def read_starts(supervisor: Source, evidence: Evidence) -> list[Start]:
    starts = {}
    for log in (supervisor / "workers").children():
        if not log.name.endswith(".ndjson") or log.name.endswith(".inbox.ndjson"):
            continue

        def on_broken(number: int, _: bytes, cause: str, file: str = log.label) -> None:
            evidence.problem("broken_line", cause, number, file)

        for line, event in log.records(DECODER, on_broken):
            if event.kind == "started" and isinstance(event.cwd, str):
                name = log.name.removesuffix(".ndjson")
                starts[name, event.cwd] = Start(name, event.cwd, log.label, line)
    return list(starts.values())


def assign(cell: Cell, members: list[Member], starts: list[Start]) -> dict[str, list[Start]]:
    """Each worker's launches, by agent id. A launch that the journal does not know adds a member."""
    leaves = [member for member in members if member.is_leaf]
    by_name = defaultdict(list)
    for member in leaves:
        for name in member.names:
            by_name[_file_name(name)].append(member)
    launches: dict[str, list[Start]] = defaultdict(list)
    strays = defaultdict(list)
    for start in starts:
        if named := by_name.get(_file_name(start.name)):
            # Workers that share a label share a log, and start in the order of their spawns.
            worker = next((member for member in named if member.agent.agent_id not in launches), named[-1])
            launches[worker.agent.agent_id].append(start)
        else:
            strays[start.name].append(start)

    # Logs may be numbered rather than labelled. Workers that reported nothing are the likeliest to own them.
    spare = sorted((m for m in leaves if m.agent.agent_id not in launches), key=lambda member: bool(member.usage))
    for index, group in enumerate(strays.values()):
        if index >= len(spare):
            spare.append(silent_worker(cell, members[0].agent, len(members)))
            members.append(spare[-1])
        launches[spare[index].agent.agent_id] = group
    return launches


def silent_worker(cell: Cell, driver: Agent, number: int) -> Member:
    worker = Member(cell.agent(f"worker-{number}", driver))
    worker.agent.finished = True  # unless the summary says otherwise
    worker.gap("worker has no token count")
    return worker


def join(cell: Cell, members: list[Member], launches: dict[str, list[Start]], database: Source) -> list[Member] | None:
    """The members, less those that their sessions now stand for. None if the database cannot be read."""
    found = Evidence()
    sessions = read_with(opencode.read_database, database, found)
    if sessions is None:
        cell.evidence.problems += found.problems
        return None
    driver = members[0].agent
    spent = _spent_by_session(found)
    unclaimed = {session for group in sessions.values() for session in group}
    remaining = []
    for member in members:
        agent, starts = member.agent, launches.get(member.agent.agent_id, [])
        own = [session for start in starts for session in sessions.get(start.directory, [])]
        lost = [start for start in starts if start.directory not in sessions]
        if own or not member.usage:
            for start in lost:
                detail = "no session in the database ran in this worker's directory"
                cell.evidence.problem("disagreement", detail, start.line, start.file)
        if not own:
            remaining.append(member)
            continue
        for session in unclaimed.intersection(own):
            mention = Agent(agent_id=session, parent_id=agent.parent_id, role="worker", name=agent.name, logged=False)
            mention.finished, mention.file, mention.line = agent.finished, agent.file, agent.line
            found.agents.append(mention)
        unclaimed.difference_update(own)
        # A worker that reported to the journal as well counts once, by its sessions.
        shortfall = Member(Agent(agent_id=own[0], parent_id=agent.parent_id, file=agent.file, line=agent.line))
        for _ in lost:
            shortfall.gap("worker has no session in the database")
        if not lost and member.tokens > sum(spent[session] for session in own):
            detail = f"the journal has {member.tokens:,} tokens for a worker, more than its sessions"
            cell.problem("disagreement", detail)
            shortfall.gap("the journal has more than the worker's sessions")
        found.gaps += shortfall.gaps

    # The database belongs to this run alone, so a session that no worker claims is still its spend.
    for session in sorted(unclaimed):
        found.agents.append(Agent(agent_id=session, parent_id=driver.agent_id, role="unattributed", logged=False))
        found.problem("disagreement", f"no worker log names the directory of session {session}", file=database.label)
    found.assign_gaps(driver.agent_id)
    cell.evidence.merge(found)
    return remaining


def _spent_by_session(found: Evidence) -> dict[str, int]:
    """Known tokens under each agent, its descendants included."""
    own: dict[str, int] = defaultdict(int)
    for call in found.calls:
        own[call.agent_id] += known_tokens(call)
    for total in found.totals:
        own[total.agent_id] = max(own[total.agent_id], known_tokens(total))
    parents = {agent.agent_id: agent.parent_id for agent in found.agents if agent.parent_id}
    spent: dict[str, int] = defaultdict(int)
    for agent_id, tokens in own.items():
        line = [agent_id]
        while (parent := parents.get(line[-1])) and parent not in line:
            line.append(parent)
        spent[line[-1]] += tokens
    return spent


def _file_name(label: str) -> str:
    return re.sub(r"\W|_", "", label).lower()
