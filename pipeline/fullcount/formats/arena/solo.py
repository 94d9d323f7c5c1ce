"""A solo run: OpenCode's stream and database where they survive, else the sums that the arena took from them."""

from collections.abc import Callable
from typing import Any, TypeVar

from fullcount import files
from fullcount.evidence import Evidence, Gap, Total, amount
from fullcount.formats import opencode
from fullcount.formats.arena.cell import Cell
from fullcount.formats.journal.members import known_tokens
from fullcount.formats.opencode.steps import UNLOGGED
from fullcount.source import UNREADABLE, Source

T = TypeVar("T")
DATABASE = "xdg/data/opencode/opencode.db"


def read_solo(cell: Cell, folder: Source | None, usage: dict[str, Any], io_tokens: int | None = None) -> None:
    evidence = cell.evidence
    stream, database = Evidence(), Evidence()
    if folder:
        read_beside(opencode.read, folder.find("oc.jsonl"), stream)
        read_beside(opencode.read_database, folder.find(DATABASE), database)
    logged = stream.agents + database.agents
    sessions = [cell.place(agent) for agent in logged if agent.parent_id is None]
    merge(stream, evidence)
    merge(database, evidence)
    if not sessions:
        sessions = [cell.agent("solo")]
        sessions[0].unlogged = UNLOGGED
        evidence.agents += sessions
    agent_id = sessions[0].agent_id
    for gap in stream.gaps + database.gaps:
        gap.agent_id = gap.agent_id or agent_id

    total = _stated_total(cell, agent_id, usage, io_tokens)
    seen = max(sum(map(known_tokens, found.calls)) for found in (stream, database))
    # The sums came from the stream, so they know of nothing more unless it has lost lines since.
    if total and known_tokens(total) > seen:
        evidence.totals.append(total)
    elif not logged:
        reason = "solo run has no token count"
        evidence.gaps.append(Gap(agent_id=agent_id, reason=reason, unit="run", file=cell.file, line=cell.line))


def _stated_total(cell: Cell, agent_id: str, usage: dict[str, Any], io_tokens: int | None) -> Total | None:
    fresh, output, reasoning, write, read, own_sum = (
        cell.count(usage, name) for name in ("in", "out", "reasoning", "cache_w", "cache_r", "total_io")
    )
    io_tokens = own_sum if io_tokens is None else io_tokens
    total = Total(agent_id=agent_id, series=agent_id, file=cell.file, line=cell.line)
    total.cache_write_tokens, total.cache_read_tokens = write, read
    total.cost_reported_usd = amount(usage.get("oc_cost")) or None
    if io_tokens and (fresh is None or output is None or reasoning is None):
        total.unsplit_tokens, total.unsplit_basis = io_tokens, "io"
        return total
    total.input_tokens, total.reasoning_tokens = fresh, reasoning if output is not None else None
    total.output_tokens = None if output is None or reasoning is None else output + reasoning
    added = (fresh or 0) + (total.output_tokens or 0)
    if io_tokens is not None and io_tokens != added:
        cell.problem("disagreement", f"the usage adds up to {added:,} tokens, but its total is {io_tokens:,}")
        reason = "counts disagree with their total"
        cell.evidence.gaps.append(Gap(agent_id=agent_id, reason=reason, closable=False, file=cell.file, line=cell.line))
    return total if added else None


def read_beside(read: Callable[[Source, Evidence], T], source: Source | None, found: Evidence) -> T | None:
    """Run another format's reader on a file of this run, with that file's name on all that it finds."""
    if source is None:
        return None
    result = None
    try:
        result = read(source, found)
    except UNREADABLE as error:
        found.problem("unreadable", files.cause(error))
        found.gaps.append(Gap(reason="unreadable file", role="unattributed", unit="run"))
    for record in (*found.calls, *found.agents, *found.totals, *found.gaps, *found.problems):
        record.file = record.file or source.label
    return result


def merge(found: Evidence, evidence: Evidence) -> None:
    for name in Evidence.__struct_fields__:
        getattr(evidence, name).extend(getattr(found, name))
