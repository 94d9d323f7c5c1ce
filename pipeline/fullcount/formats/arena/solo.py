"""A solo run: OpenCode's stream and database where they survive, else the sums that the arena took from them."""

from typing import Any

from fullcount.evidence import Evidence, Gap, Total, amount
from fullcount.formats import opencode
from fullcount.formats.arena.cell import Cell
from fullcount.formats.arena.logs import DATABASE, read_beside
from fullcount.formats.kit.counts import known_tokens
from fullcount.formats.opencode.steps import UNLOGGED
from fullcount.source import Source


def read_solo(cell: Cell, folder: Source | None, usage: dict[str, Any], io_tokens: int | None = None) -> None:
    evidence = cell.evidence
    logs = _read_logs(folder) if folder else []
    logged = [agent for found in logs for agent in found.agents]
    sessions = [cell.place(agent) for agent in logged if agent.parent_id is None]
    for found in logs:
        evidence.merge(found)
    if not sessions:
        sessions = [cell.agent("solo")]
        sessions[0].unlogged = UNLOGGED
        evidence.agents += sessions
    agent_id = sessions[0].agent_id
    for gap in (gap for found in logs for gap in found.gaps):
        gap.agent_id = gap.agent_id or agent_id

    total = _stated_total(cell, agent_id, usage, io_tokens)
    seen = max((sum(map(known_tokens, found.calls)) for found in logs), default=0)
    # The sums came from the stream, so they know of nothing more unless it has lost lines since.
    if total and known_tokens(total) > seen:
        evidence.totals.append(total)
    elif not logged:
        reason = "solo run has no token count"
        evidence.gaps.append(Gap(agent_id=agent_id, reason=reason, unit="run", file=cell.file, line=cell.line))


def _read_logs(folder: Source) -> list[Evidence]:
    stream, database = Evidence(), Evidence()
    read_beside(opencode.read, folder.find("oc.jsonl"), stream)
    read_beside(opencode.read_database, folder.find(DATABASE), database)
    return [stream, database]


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
