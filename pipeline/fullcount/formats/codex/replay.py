"""Where a forked thread's own lines begin. Before them it repeats its source's, under new or old timestamps."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from fullcount.formats.codex.lines import DECODER, TURN_ENDS, Line, Payload
from fullcount.formats.codex.related import created_ms, find_rollout
from fullcount.formats.codex.usage import Counts, counts_of
from fullcount.formats.kit.fields import seconds
from fullcount.formats.source import UNREADABLE, Source

Numbered = tuple[int, Line]
BURST_S = 1.0  # a replay is written at once, sooner than a model can answer


class Split(NamedTuple):
    replayed: list[Numbered]
    own: Iterator[Numbered]
    marked: bool = True  # the file itself says where
    certain: bool = True


def split(lines: Iterator[Numbered], meta: Payload, origin_id: str | None, source: Source) -> Split:
    """Without `origin_id`, the header is lost, and there may be no replay at all."""
    first_ordinal, born = meta.subagent_history_start_ordinal, created_ms(meta.id)
    before: list[Numbered] = []
    has_turns = False
    for numbered in lines:
        line = numbered[1]
        turn = created_ms(line.payload.turn_id) if line.payload else None
        if first_ordinal is not None and line.ordinal is not None:
            is_own = line.ordinal >= first_ordinal
        else:
            is_own = bool(born and turn and turn >= born)
        if is_own and not (origin_id or has_turns) and line.payload and line.payload.type in TURN_ENDS:
            return Split([], chain(before, [numbered], lines))  # the turn's start was lost with the header
        if is_own:
            return Split(before, chain([numbered], lines))
        has_turns = has_turns or bool(born and turn)
        before.append(numbered)
    if has_turns and any(line.type == "session_meta" for _, line in before):
        return Split(before, iter(()))
    return _split_unmarked(before, meta, origin_id, source)


def _split_unmarked(lines: list[Numbered], meta: Payload, origin_id: str | None, source: Source) -> Split:
    """Drop the snapshots that match the source's. Without the source, time is all there is to go by."""
    snapshots = [(index, state) for index, (_, line) in enumerate(lines) if (state := _state(line))]
    theirs = _states_of(origin_id, source) if snapshots and origin_id else None
    born = seconds(meta.timestamp)
    end, certain = 0, True
    for index, state in snapshots:
        if theirs is not None:
            if state not in theirs:
                break
        else:
            time = seconds(lines[index][1].timestamp)
            if born is None or time is None or time > born + BURST_S:
                certain = certain and (end > 0 or not meta.forked_from_id)
                break
            certain = certain and time < born
        end = index + 1
    # Old versions write a response after its usage, so the replay runs on to the next prompt or snapshot.
    while end and end < len(lines) and not _begins_own(lines[end][1]):
        end += 1
    return Split(lines[:end], iter(lines[end:]), marked=False, certain=certain)


def _begins_own(line: Line) -> bool:
    payload = line.payload
    if payload is None:
        return False
    starts = payload.role == "user" or payload.type in ("task_started", "user_message")
    return starts or line.type == "token_usage_record" or _state(line) is not None


def _state(line: Line) -> tuple[Counts | None, Counts | None] | None:
    info = line.payload and line.payload.info
    return (counts_of(info.total_token_usage), counts_of(info.last_token_usage)) if info else None


def _states_of(thread_id: str, source: Source) -> set[object] | None:
    rollout = find_rollout(source, thread_id)
    broken: list[int] = []
    try:
        lines = rollout.records(DECODER, lambda number, *_: broken.append(number)) if rollout else ()
        states: set[object] = {_state(line) for _, line in lines}
    except UNREADABLE:
        return None
    return states if rollout and not broken else None
