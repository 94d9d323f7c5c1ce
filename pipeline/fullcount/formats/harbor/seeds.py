"""A trial may begin from an earlier run's session. That history is in its logs, and is not its spend."""

import re
from collections import defaultdict
from collections.abc import Sequence

from fullcount.formats.atif.steps import MAY_HOLD_SEED
from fullcount.formats.codex.related import created_ms
from fullcount.formats.evidence import Call, Evidence, Record, Total, Usage
from fullcount.formats.harbor.session import Session
from fullcount.formats.kit.counts import known_tokens, without_repeats
from fullcount.formats.kit.fields import seconds

# A task may bring its own history, which the result does not record. Then the agent's first command is a resume.
RESUME = re.compile(rb" --resume [0-9a-f-]{36} | exec resume --last ")
MADE_UP_ID = re.compile(r"msg_[0-9a-f]{12}4[0-9a-f]{3}[89ab][0-9a-f]{15}")


def starts_with_resume(log: bytes) -> bool:
    return RESUME.search(log.partition(b"Starting step 2/")[0]) is not None


def drop_seed(session: Session, found: Evidence) -> None:
    """Take the history out of what the agent's own logs show."""
    made_up = _made_up(session, found.calls)
    if not (session.seeded or made_up):
        if any(_is_older(agent.agent_id, session.began) for agent in found.agents):  # a seed with no usage
            _rename(found, session.row.agent_id)
        return
    until = session.own_start(call.timestamp for call in found.calls)

    def is_earlier(timestamp: str | None) -> bool:
        return (seconds(timestamp) or until) < until

    seeded = made_up | {call.call_id for call in found.calls if is_earlier(call.timestamp)}
    history = [call for call in found.calls if call.call_id in seeded]
    last_lines = {call.file: call.line or 0 for call in sorted(history, key=lambda call: call.line or 0)}

    def in_history(row: Record, via_call: str | None) -> bool:
        return via_call in seeded if via_call else row.line is not None and row.line <= last_lines.get(row.file, 0)

    found.calls = [call for call in found.calls if call.call_id not in seeded]
    found.gaps = [gap for gap in found.gaps if not (in_history(gap, gap.via_call) or is_earlier(gap.timestamp))]
    found.agents = [
        agent
        for agent in found.agents
        if not ((agent.via_call or not agent.logged) and in_history(agent, agent.via_call))
    ]
    for agent in found.agents:
        if is_earlier(agent.started):
            agent.started = agent.ended = None

    earlier = [total for total in found.totals if is_earlier(total.timestamp)]
    found.totals = [total for total in found.totals if not is_earlier(total.timestamp)]
    _restart_counters(found, earlier, [call for call in history if call.call_id not in made_up])
    # With no start time nothing tells the history apart. A native seed whose calls are lost may still be in a total.
    unclear: list[Usage] = []
    if not (until or made_up):
        unclear = [*found.calls, *found.totals]
    elif str(session.config.load_trajectory).endswith(".jsonl") and not any(map(known_tokens, history)):
        unclear = [*found.totals]
    for usage in unclear:
        usage.doubt = MAY_HOLD_SEED
    _rename(found, session.row.agent_id)


def _is_older(session_id: str, began: float | None) -> bool:
    made = created_ms(session_id[:36])
    return bool(made and began and made / 1000 < began)


def _made_up(session: Session, calls: list[Call]) -> set[str]:
    """Harbor writes each ATIF step into Claude Code's session as a reply with a new id, no end and no cache counts."""
    alike = [call for call in calls if MADE_UP_ID.fullmatch(call.call_id)]
    if not session.seeded and len(alike) == len(calls):  # a gateway's ids may have the same form
        return set()
    real = (
        call.call_id
        for call in alike
        if call.output_tokens or call.cache_read_tokens or call.cache_write_tokens or ".jsonl" not in str(call.file)
    )
    return {call.call_id for call in alike}.difference(real)


def _restart_counters(found: Evidence, earlier: list[Total], history: list[Call]) -> None:
    """A running total goes on from the history's last. Where that is not logged, its size shows if it holds it."""
    last = {
        total.series: (total.file, total.line) for total in sorted(earlier, key=lambda total: total.timestamp or "")
    }
    baselines = [total for total in earlier if total.series and last[total.series] == (total.file, total.line)]
    snapshots: dict[object, list[Total]] = defaultdict(list)
    for total in found.totals:
        snapshots[total.agent_id, total.scope, total.series, total.file, total.line].append(total)
    found.totals = []
    for rows in snapshots.values():
        total = rows[0]
        before, since = (_tokens(calls, total) for calls in (history, found.calls))
        surplus = sum(map(known_tokens, rows)) - before - since
        if not before or surplus < 0 or (total.series and total.series in last):
            found.totals += rows
        elif surplus:
            reason = "a total is above its calls, and may hold the history that the trial was seeded with"
            found.gap(total.agent_id, reason, closable=False, file=total.file)
    for total in baselines:
        total.baseline = True
    found.totals += baselines


def _tokens(calls: list[Call], total: Total) -> int:
    in_scope = (call for call in calls if total.scope != "agent" or call.agent_id == total.agent_id)
    return sum(map(known_tokens, without_repeats(in_scope)))


def _rename(found: Evidence, trial: str) -> None:
    """Every trial that starts from one history has that history's session id."""
    names: dict[tuple[str, ...], Sequence[Record]] = {
        ("agent_id", "parent_id", "spawn_id"): found.agents,
        ("agent_id", "origin"): found.calls,
        ("agent_id", "series", "mark", "inherits"): found.totals,
        ("agent_id",): found.gaps,
    }
    for fields, rows in names.items():
        for row in rows:
            for field in fields:
                if value := getattr(row, field):
                    setattr(row, field, f"{trial}/{value}")
