"""A rollout is one thread: who it is, what it replays from its source, and then its own lines."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from fullcount.formats.codex import replay
from fullcount.formats.codex.counter import Counter
from fullcount.formats.codex.lines import DECODER, Payload
from fullcount.formats.codex.related import NAME, created_ms, find_rollout, reviewers, stops_before
from fullcount.formats.codex.replay import Numbered
from fullcount.formats.codex.thread import Thread, seller
from fullcount.formats.codex.usage import WRITER
from fullcount.formats.evidence import Agent, Call, Evidence, Role, iso_time
from fullcount.formats.kit import writers
from fullcount.formats.kit.fields import mapping, seconds, text
from fullcount.formats.source import Source

# What a broken line may have held that no later running total can vouch for.
IRREPLACEABLE = re.compile(rb'token_count|token_usage|_tokens"|"compacted"|spawn_agent|_thread_id|"session_meta"')
# A running total vouches only for usage that came. Other lines may have been the one sign of a call that had none.
NOT_FROM_THE_MODEL = re.compile(
    rb'\{.*"(?:type": ?"(?:\w+_call_output|turn_context|user_message)|role": ?"(?:user|developer))"'
)
HEADER_BYTES = 200
INTERACTIVE = ("cli", "vscode")  # the terminal, and the editor or app; `exec` makes no such calls
UNLOGGED = "Codex's thread titles and recaps"


class Header(NamedTuple):
    meta: Payload
    start: tuple[int, int] | None  # its ordinal, and its line in the file
    rest: Iterator[Numbered]
    is_lost: bool = False  # so the thread may be a fork, of any source


def read_rollouts(source: Source, evidence: Evidence) -> None:
    """A file holds one rollout, unless someone joined several."""
    doubts: list[int] = []
    thread_id: str | None = None

    def on_broken(number: int, content: bytes, cause: str) -> None:
        evidence.problem("broken_line", cause, number)
        if _total_can_vouch_for(content):
            doubts.append(number)
        else:
            evidence.gap(thread_id, "unreadable line", number, lost="line")

    header: Header | None = _take_meta(source.records(DECODER, on_broken), source, evidence)
    while header:
        thread_id = header.meta.id
        header = _read_thread(header, doubts, source, evidence)
        doubts.clear()


def _read_thread(header: Header, doubts: list[int], source: Source, evidence: Evidence) -> Header | None:
    """Returns the next rollout's header, if one follows."""
    meta, start, lines, is_lost = header
    agent = _agent(meta)
    evidence.agents.append(agent)
    writer = writers.of(source, WRITER, text(meta.cli_version))
    evidence.writer = writer.name
    counter = Counter(agent.agent_id, seller(meta.model_provider), writer, evidence)
    thread = Thread(agent, counter, evidence, doubts)

    origin_id = meta.forked_from_id or agent.parent_id
    is_fork = bool(meta.forked_from_id or meta.history_base) or is_lost
    if is_fork:
        counter.total, thread.may_inherit = None, True
    copies = Evidence()
    if is_lost or (origin_id and not meta.history_base):
        replayed, lines, marked, certain = replay.split(lines, meta, origin_id, source)
        thread.may_inherit = is_lost or (is_fork and marked)
        if not certain:
            reason = "fork's own calls cannot be told from its source's"
            evidence.gap(agent.agent_id, reason, unit="worker", closable=False)
        copies = _read_replay(replayed, origin_id, counter)
        start = None if replayed else start

    first_own = len(evidence.calls)
    following = thread.read(lines, start)
    driver = [call for call in evidence.calls[first_own:] if call.role is None]
    if agent.parent_id is None and (is_fork or first_own + len(driver) < len(evidence.calls)):
        _add_baseline(driver, counter, evidence)
    # Records and snapshots name a call differently, so snapshots are copies only in a version without records.
    if len(evidence.calls) > first_own and not counter.records:
        _add_copies(copies, agent, evidence)
    _add_relatives(thread, meta, source, evidence)
    return following and _header(following, lines)


def _add_relatives(thread: Thread, meta: Payload, source: Source, evidence: Evidence) -> None:
    """Bring in the threads below this one, and notice a parent or child that has lost whole turns."""
    agent, reason = thread.agent, "rollout lacks its last turns"
    if agent.parent_id and agent.role is None and stops_before(find_rollout(source, agent.parent_id), meta.timestamp):
        evidence.gap(agent.parent_id, reason, unit="worker", closable=False)
    for child_id, woken in thread.children.woken.items():
        if rollout := find_rollout(source, child_id):
            evidence.follow.append(rollout.path)
            if woken and stops_before(rollout, woken):
                evidence.gap(child_id, reason, unit="worker", closable=False)
    if thread.has_reviewer and (began := seconds(meta.timestamp)) and (ended := seconds(thread.last_time)):
        evidence.follow += (rollout.path for rollout in reviewers(source, agent.agent_id, began, ended))


def _header(first: Numbered, rest: Iterator[Numbered]) -> Header:
    number, line = first
    meta = line.payload or Payload()
    meta.timestamp = meta.timestamp or line.timestamp
    return Header(meta, None if line.ordinal is None else (line.ordinal, number), rest)


def _total_can_vouch_for(broken_line: bytes) -> bool:
    header = broken_line[:HEADER_BYTES]
    # Its end may be a later line's, and only numbered lines show whether others were lost between the two.
    may_stand_for_several = broken_line.rstrip().endswith(b"}") and b'"ordinal"' not in header
    return bool(NOT_FROM_THE_MODEL.match(header)) and not (may_stand_for_several or IRREPLACEABLE.search(broken_line))


def _take_meta(lines: Iterator[Numbered], source: Source, evidence: Evidence) -> Header:
    """Only the first line describes this thread: a later `session_meta` is its source's."""
    name = NAME.fullmatch(source.name)
    first = next(lines, None)
    meta = first[1].payload if first and first[1].type == "session_meta" else None
    if first and meta and text(meta.id) and not (name and name[7] != meta.id and evidence.problems):
        return _header(first, lines)
    meta = Payload(id=name[7] if name else f"codex:{source.label}")
    meta.timestamp = iso_time(max((created_ms(meta.id) or 0) / 1000, seconds(first and first[1].timestamp) or 0))
    evidence.gap(meta.id, "rollout has no header", 1, unit="worker", closable=False)
    return Header(meta, None, chain([first] if first else [], lines), is_lost=True)


def _agent(meta: Payload) -> Agent:
    subagent = mapping(meta.source).get("subagent")
    spawn = mapping(subagent).get("thread_spawn")
    role: Role | None = None
    if isinstance(spawn, dict):
        parent_id = text(spawn.get("parent_thread_id")) or meta.parent_thread_id
        name = text(spawn.get("agent_role")) or text(spawn.get("agent_nickname"))
        return Agent(agent_id=meta.id, parent_id=parent_id, name=name, role=None if parent_id else "worker")
    if subagent:  # a review does the task; the others compact, consolidate memory or approve commands
        role = "worker" if subagent == "review" else "side"
    unlogged = UNLOGGED if meta.source in INTERACTIVE else None
    return Agent(agent_id=meta.id, parent_id=meta.parent_thread_id, role=role, name=text(subagent), unlogged=unlogged)


def _read_replay(lines: list[Numbered], origin_id: str | None, counter: Counter) -> Evidence:
    """Start the counter where the replay leaves it. Returns the source's calls, if they are surely its own."""
    copies = Evidence()
    theirs = Counter(origin_id or "", counter.provider, counter.writer, copies)
    metas = []
    for number, line in lines:
        if (payload := line.payload) is None:
            continue
        if payload.info:
            theirs.add_snapshot(payload.info, number, line.timestamp)
            counter.inherit(payload.info)
        elif line.type == "session_meta":
            metas.append(payload)
        elif line.type == "turn_context":
            counter.model = theirs.model = payload.model or theirs.model
    is_sole_source = origin_id and [(meta.id, meta.forked_from_id) for meta in metas] == [(origin_id, None)]
    return copies if is_sole_source and not copies.gaps else Evidence()


def _add_baseline(driver: list[Call], counter: Counter, evidence: Evidence) -> None:
    """Stdout's total stands for the driver's calls, but also holds a fork's inheritance and compactions."""
    if baseline := counter.baseline(driver):
        evidence.totals.append(baseline)
        for gap in evidence.gaps:  # whatever a damaged line lost is in the baseline too
            gap.closable = gap.closable and gap.agent_id not in (None, counter.thread_id)


def _add_copies(copies: Evidence, agent: Agent, evidence: Evidence) -> None:
    """They count only if the source's rollout is gone: as the parent's spend, or as a user's fork's."""
    for call in copies.calls:
        call.copy = True
        call.agent_id = agent.parent_id or agent.agent_id
        evidence.calls.append(call)
