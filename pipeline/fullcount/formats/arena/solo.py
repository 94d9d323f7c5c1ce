"""A solo run: OpenCode's or the bridge's logs where they survive, else the sums that the arena took from them."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from fullcount.formats import opencode
from fullcount.formats.arena import bridge
from fullcount.formats.arena.cell import ARENA, DATABASE, Cell, add_strays
from fullcount.formats.evidence import Agent, Call, Evidence, Total, amount
from fullcount.formats.journal.members import WRITER as RUNTIME
from fullcount.formats.kit import writers
from fullcount.formats.kit.counts import Counts, convert, known_tokens
from fullcount.formats.kit.nested import read_with
from fullcount.formats.opencode.steps import UNLOGGED
from fullcount.formats.source import Source

FIELDS = ("in", "out", "cache_r", "cache_w", "reasoning")


class Logs(NamedTuple):
    """What a run's folder holds. Most of a ledger's runs have no folder."""

    found: Sequence[Evidence] = ()
    session: Agent | None = None  # OpenCode's
    steps: Sequence[Call] = ()  # of the stream
    tokens: int = 0  # of the stream or the database, whichever has more
    is_bridged: bool = False
    bridge_totals: Sequence[Total] = ()
    show_work: bool = False


def read_solo(cell: Cell, folder: Source | None, usage: dict[str, Any], io_tokens: int | None = None) -> None:
    evidence, own = cell.evidence, cell.agent("solo")
    logs = _read_logs(cell, folder, own) if folder else Logs()
    if logs.session is None:
        own.unlogged = UNLOGGED
        evidence.agents.append(own)
    agent_id = (logs.session or own).agent_id
    for found in logs.found:
        found.assign_gaps(agent_id)
        evidence.merge(found)
    add_strays(folder, agent_id, evidence)

    total = _stated_total(cell, agent_id, usage, io_tokens, logs.is_bridged)
    if own.finished is None and (total or not logs.bridge_totals):
        own.finished = True  # the sums are taken once the run is over, and without any count there is a gap below
    if logs.bridge_totals:
        if total and known_tokens(total) != sum(map(known_tokens, logs.bridge_totals)):
            _disagree(cell, agent_id, f"the usage and {bridge.EVENTS} have different counts")
        return
    # The sums came from the stream, so they know of nothing more unless it has lost steps since.
    has_every_step = len(logs.steps) == usage.get("steps") and all(map(known_tokens, logs.steps))
    if total and known_tokens(total) > logs.tokens and not has_every_step:
        evidence.totals.append(total)
    elif not logs.show_work:
        evidence.gap(agent_id, "solo run has no token count", cell.line, unit="run", file=cell.file)


def _read_logs(cell: Cell, folder: Source, own: Agent) -> Logs:
    stream, database, bridged = Evidence(), Evidence(), Evidence()
    events = folder.find(bridge.EVENTS)
    read_with(opencode.read, folder.find("oc.jsonl"), stream)
    read_with(opencode.read_database, folder.find(DATABASE), database)
    logged = [*stream.agents, *database.agents]
    sessions = [cell.place(agent) for agent in logged if agent.parent_id is None]
    if not sessions:
        read_with(partial(bridge.read_events, own), events, bridged)
    return Logs(
        found=(stream, database, bridged),
        session=next(iter(sessions), None),
        steps=stream.calls,
        tokens=max(sum(map(known_tokens, found.calls)) for found in (stream, database)),
        is_bridged=events is not None,
        bridge_totals=bridged.totals,
        show_work=bool(logged or bridged.gaps),
    )


def _stated_total(
    cell: Cell, agent_id: str, usage: dict[str, Any], io_tokens: int | None, is_bridged: bool
) -> Total | None:
    counts = Counts(*(cell.count(usage, name) for name in FIELDS))
    io_tokens = cell.count(usage, "total_io") if io_tokens is None else io_tokens
    total = Total(agent_id=agent_id, series=agent_id, writer=ARENA, file=cell.file, line=cell.line)
    total.cost_reported_usd = amount(usage.get("oc_cost")) or None
    steps, largest = cell.count(usage, "steps"), cell.count(usage, "max_ctx")
    cached = (counts.cache_read or 0) + (counts.cache_write or 0)
    could_hold_cache = 0 < cached <= (counts.prompt or 0)
    # The sums do not name their writer, but only OpenCode's largest step, `max_ctx`, adds the cache to the input.
    if steps and largest:
        is_bridged |= (steps, largest) == (1, counts.tokens)
        is_bridged |= could_hold_cache and counts.tokens + cached > steps * largest
    elif (steps, largest) == (1, 0):
        total.doubt = "the runtime marks its count as incomplete"
        is_bridged = True
    elif could_hold_cache and not is_bridged:
        total.doubt = "nothing shows whether the input count holds the cached tokens"

    if None in (counts.prompt, counts.output, counts.reasoning):
        if not io_tokens:
            return None
        total.unsplit_tokens, total.unsplit_basis = io_tokens, "total" if is_bridged else "io"
        if not is_bridged:
            total.cache_read_tokens, total.cache_write_tokens = counts.cache_read, counts.cache_write
        return total
    added = counts.tokens + (counts.reasoning or 0)
    if io_tokens is not None and io_tokens != added:
        _disagree(cell, agent_id, f"the usage adds up to {added:,} tokens, but its total is {io_tokens:,}")
    if is_bridged and not cached:  # it writes zeros where the bridge gave no split
        counts = counts._replace(cache_read=None, cache_write=None)
    convert(total, counts, writers.find(RUNTIME if is_bridged else ARENA), cell.evidence)
    return total if added else None


def _disagree(cell: Cell, agent_id: str, detail: str) -> None:
    cell.problem("disagreement", detail)
    cell.evidence.gap(agent_id, "counts disagree with their total", cell.line, closable=False, file=cell.file)
