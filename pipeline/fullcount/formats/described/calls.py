"""The calls that an entry points at within its rows."""

from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from fullcount.common.errors import InputError, suggestion
from fullcount.formats.described.records import Node, Nodes, follow
from fullcount.formats.described.rows import Rows, worked_out
from fullcount.formats.evidence import Agent, Call, Evidence, Gap, amount, iso_time
from fullcount.formats.kit import responses, writers
from fullcount.formats.kit.counts import Counts, convert, zero_total
from fullcount.formats.kit.failures import was_free
from fullcount.formats.kit.fields import digest, mapping, seconds, text, unique_id
from fullcount.formats.table import cells, columns
from fullcount.formats.table.grid import flatten
from fullcount.formats.table.usage import ESTIMATED, ROLE_OF
from fullcount.study import ReadOptions, Table

Run = tuple[str | None, ...]
COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens", "tokens")
COLUMNS = (*COUNTS, "model", "provider", "timestamp", "cost_usd", "call_id", "role")
KIND = ("role", "type", "kind", "event")  # these tell a model's turn from a user's or a tool's


def add_calls(runs: list[Run], rows: Rows, entry: Table, options: ReadOptions, label: str, evidence: Evidence) -> None:
    """Items of a kind that has usage are calls, with or without it. Other items are not."""
    for name in entry.call_columns:
        if name not in COLUMNS:
            raise InputError(f"{label}: `{name}` in `call_columns` is not one of ours; {suggestion(name, COLUMNS)}")
    writer = writers.find("table", vouched=options.writers)
    agents: dict[Run, Agent] = {}
    seen: set[str] = set()
    kinds, lacking = set(), []
    for run, line, row in zip(runs, rows.lines, rows.nodes.each, strict=True):
        if run not in agents:
            agents[run] = Agent(agent_id=f"calls-{digest(run, options.names)}", role=entry.role, finished=True)
            agents[run].arm, agents[run].instance, agents[run].attempt, agents[run].try_label = run
        agent_id = agents[run].agent_id
        row_id = digest(agent_id, repr(row.value).encode(errors="replace"))
        if row_id in seen:
            evidence.problem("duplicate", "repeats an earlier row, and counts once", line)
            if "*" not in (entry.calls or "") and "call_id" not in entry.call_columns:
                evidence.gaps.append(Gap(agent_id=agent_id, reason="a repeated row may be more spend", line=line))
            continue
        seen.add(row_id)
        items = Nodes(list(follow(row.value, entry.calls or "")))
        named = {ours: worked_out(items, theirs, ours)[0] for ours, theirs in entry.call_columns.items()}
        for number, node in enumerate(items.each):
            blank = Call(call_id=f"{row_id}-{number}", agent_id=agent_id, line=line)
            call = None
            if entry.call_columns.keys().isdisjoint(COUNTS) and entry.input_holds_cache is None:
                call = responses.add_response(evidence, node.value, agent_id, blank.call_id, line=line)
            stated = _stated(node) if call is None or named else {}
            stated |= {ours: values[number] for ours, values in named.items()}
            if call is None and any(stated.get(name) is not None for name in COUNTS):
                call = blank
                counts = Counts(*(evidence.count(_whole(stated.get(name)), name, line) for name in COUNTS))
                convert(call, _with_cache(counts), writer, evidence)
                call.may_hold_cache = call.input_tokens is not None and call.cache_read_tokens is None
                evidence.calls.append(call)
                if entry.input_holds_cache == "maybe" and counts.cache_read:
                    call.doubt = "the input count may hold the cached tokens too"
            if call is None:
                lacking.append((node, blank))
            else:
                kinds.add(_kind(node))
                _describe(call, stated, [node.value, *reversed(node.outer), *reversed(row.outer)], entry)
    refused = set()
    for node, blank in lacking:
        item = mapping(node.outer[-1])
        if was_free(item.get("error"), item.get("status_code")):
            refused.add(blank.agent_id)
        elif _kind(node) in kinds or item.get("role") == "assistant" or not item:
            evidence.calls.append(blank)
    for call in evidence.calls if entry.estimated else ():
        call.doubt = ESTIMATED
    called = {call.agent_id for call in evidence.calls}
    for agent in agents.values():
        evidence.agents.append(agent)
        if agent.agent_id in refused - called:
            doubt = ESTIMATED if entry.estimated else None
            evidence.totals.append(replace(zero_total(agent.agent_id), writer=writer.name, doubt=doubt))
        elif agent.agent_id not in called:
            evidence.gaps.append(Gap(agent_id=agent.agent_id, reason="its record lists no calls", unit="run"))


def _stated(node: Node) -> dict[str, Any]:
    """Those of a call's fields that have one of our spellings."""
    flat = flatten(mapping(node.value)) | flatten(mapping(mapping(node.value).get("usage")))
    return {ours: flat[theirs] for ours, theirs in _spellings(tuple(flat)).items()}


@lru_cache(maxsize=256)
def _spellings(fields: tuple[str, ...]) -> dict[str, str]:
    found = columns.match(fields, ReadOptions())
    return {name: fields[at] for name, at in found.items() if name in COLUMNS and name not in ("call_id", "role")}


def _whole(value: Any) -> Any:
    """A CSV file's counts are text."""
    return value if not isinstance(value, str) else int(value) if value.isdecimal() else value or None


def _with_cache(counts: Counts) -> Counts:
    """As in a table, counts of cache reads alone mean that there were no writes."""
    return counts._replace(cache_write=0) if counts.cache_read is not None and counts.cache_write is None else counts


def _kind(node: Node) -> tuple[str | None, ...]:
    return tuple(text(mapping(node.outer[-1]).get(name)) for name in KIND)


def _describe(call: Call, stated: dict[str, Any], around: list[Any], entry: Table) -> None:
    """What the call does not say of itself, the objects around it may."""

    def nearest(name: str) -> Any:
        return stated.get(name) or next(filter(None, (mapping(item).get(name) for item in around)), None)

    call.model = call.model or text(nearest("model")) or entry.model
    call.provider = call.provider or text(nearest("provider"))
    time = nearest("timestamp")
    call.timestamp = call.timestamp or iso_time(amount(time) or seconds(time))
    call.cost_reported_usd = call.cost_reported_usd or amount(stated.get("cost_usd")) or None
    if given := cells.label(stated.get("call_id")):
        call.call_id = unique_id(given) or digest(call.agent_id, given)
    if role := cells.keyword(stated.get("role")):
        call.role = ROLE_OF.get(role, "unattributed")
