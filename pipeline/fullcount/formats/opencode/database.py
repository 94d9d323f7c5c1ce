"""The evidence in `opencode.db`: every session's calls, with a fork's copies traced to their originals."""

import re
from collections import defaultdict
from collections.abc import Iterator

from fullcount.formats.evidence import Agent, Call, Evidence, Total, amount
from fullcount.formats.kit import sqlite
from fullcount.formats.kit.counts import zero_total
from fullcount.formats.kit.fields import digest, from_ms, text
from fullcount.formats.kit.gaps import lost_child
from fullcount.formats.kit.sellers import custom_terms
from fullcount.formats.opencode import steps, tables
from fullcount.formats.opencode.steps import UNLOGGED, Counts, Part
from fullcount.formats.opencode.tables import Message, Session
from fullcount.formats.source import Source

# OpenCode lists each billing mode of these providers as a model of its own.
MODE_NAME = re.compile(r"(.+)-(fast|ultrafast|flex)")
MODE_PROVIDERS = ("openai", "anthropic")


def holds_sessions(source: Source) -> bool:
    try:
        with sqlite.connect(source) as (connection, _):
            return {"id", "parent_id", "directory"} <= sqlite.columns(connection, "session")
    except sqlite.Unreadable:
        return False


def read_database(source: Source, evidence: Evidence) -> dict[str, list[str]]:
    """Append the database's evidence. Returns each working directory's top-level sessions, as agent ids.

    Raises OSError, with nothing appended, if the database cannot be read.
    """
    with sqlite.connect(source) as (connection, log):
        sessions = tables.load(connection)

    add_sessions(sessions, source, evidence)
    roots = [session for session in sessions if not session.parent_id]
    if log.is_damaged:
        evidence.problem("unreadable", "its write-ahead log is missing, cut short or damaged")
        affected: list[str | None] = [root.id for root in roots]
        for agent_id in affected or [None]:
            evidence.gap(agent_id, "damaged write-ahead log", unit="run", closable=False)

    by_directory = defaultdict(list)
    for root in roots:
        if isinstance(root.directory, str):
            by_directory[root.directory].append(root.id)
    return dict(by_directory)


def add_sessions(sessions: list[Session], source: Source, evidence: Evidence) -> None:
    reader = Reader(sessions, source, evidence)
    for session in sessions:
        reader.add_session(session)


class Reader:
    def __init__(self, sessions: list[Session], source: Source, evidence: Evidence) -> None:
        self.find_writer = steps.writers_of(source)
        self.writer = self.find_writer(None, None)
        evidence.writer = self.writer.name
        self.evidence = evidence
        self.session_ids = {session.id for session in sessions}
        self.originals: dict[str, tuple[str, str]] = {}  # session and message, by fingerprint
        # A copy keeps its original's time, which still pairs them when damage has changed one of the two.
        self.made_at = defaultdict(list)
        self.has_undated = False
        for session in sessions:
            for message in session.messages.values():
                self.has_undated |= message.role != "user" and not message.time.created
                if message.role != "user" and not _is_copy(message, session):
                    self.originals[_fingerprint(message)] = session.id, message.id
                    self.made_at[message.time.created].append((session.id, message.id))

    def add_session(self, session: Session) -> None:
        messages = sorted(session.messages.values(), key=lambda message: (message.time.created or 0, message.id))
        own = [message for message in messages if not _is_copy(message, session)]
        agents = self.add_agent(session, own)
        for cause in session.broken:
            self.evidence.problem("broken_line", cause)
            self.evidence.gap(session.id, "unreadable row")
        if session.newer_responses > sum(message.role == "assistant" for message in messages):
            self.evidence.problem("skipped", f"session {session.id}: `session_message` is not read")
            self.evidence.gap(session.id, "messages are in a table that is not read", closable=False)
        first_role = next((message.role for message in messages if message.role), None)
        if first_role == "assistant" and not any(session.counter):  # a counter would make up for them
            self.evidence.gap(session.id, "session's first messages are missing")
        if len(own) < len(messages) and any(self.is_untraceable(message, session) for message in messages):
            self.doubt_copies(session)
        calls = [pair for message in messages if message.role != "user" for pair in self.add_message(session, message)]
        if self.add_counter(session, calls):
            if own and agents[0].finished is None:  # the counter runs, so it is no sign of an end
                agents[0].finished = False
            return
        if any(not call.copy for call, _ in calls):
            return
        if messages:
            self.evidence.totals.append(zero_total(session.id))
        else:
            self.evidence.gap(session.id, "session has no messages and no usage", unit="worker")

    def original_of(self, copy: Message) -> tuple[str, str] | None:
        twins = self.made_at.get(copy.time.created, [])
        return self.originals.get(_fingerprint(copy)) or (twins[0] if len(twins) == 1 else None)

    def is_untraceable(self, message: Message, fork: Session) -> bool:
        """Whether a lost row or time hides that this message and another are one call."""
        if message.role == "user" or not self.has_undated:
            return False
        return not message.time.created or (_is_copy(message, fork) and not self.original_of(message))

    def doubt_copies(self, session: Session) -> None:
        reason = "fork's own calls cannot be told from its source's"
        self.evidence.gap(session.id, reason, closable=False)

    def add_agent(self, session: Session, own: list[Message]) -> list[Agent]:
        parent_id = text(session.parent_id)
        agents = [
            Agent(
                agent_id=session.id,
                parent_id=parent_id,
                name=text(session.agent),
                started=from_ms(start),
                ended=from_ms(end),
                unlogged=None if parent_id else UNLOGGED,
            )
            for start, end in _spans(own) or [(session.time_created, session.time_updated)]
        ]
        # A fork that was never prompted has nothing to finish.
        agents[0].finished = self.is_end(own[-1]) if own else bool(session.messages) or None
        if own and agents[0].finished:
            agents[0].ending = steps.ending_after(own[-1].error)
        self.evidence.agents += agents
        return agents

    def is_end(self, last: Message) -> bool | None:
        """None between two steps, where a copy that lacks the latest commits may stop, and stdout may go on."""
        if last.role != "assistant":
            return False if last.role else None
        if not (last.time.completed or last.finish or last.error):
            return False
        goes_on = last.finish == "tool-calls" or (last.finish and any(part.is_local_tool for part in last.parts))
        if goes_on and not (last.error or any(part.ends_turn(self.writer) for part in last.parts)):
            return None
        return True

    def add_message(self, session: Session, message: Message) -> list[tuple[Call, Counts]]:
        message.parts.sort(key=lambda part: part.id or "")
        copy = _is_copy(message, session)
        owner = (session.id, message.id)
        if copy:
            owner = self.original_of(message) or ("opencode-fork", _fingerprint(message))
        calls = []
        model, mode = _model_and_mode(message.provider, message.model)
        old = self.find_writer(text(session.version), message.provider) if message.provider else None
        for index, finish in enumerate(_steps(message)):
            call = Call(
                call_id=steps.step_id(*owner, index),
                agent_id=session.id,
                role="side" if message.summary is True else None,
                provider=message.provider,
                model=model,
                mode=mode,
                modifier=custom_terms(message.provider),
                timestamp=from_ms(message.time.created),
                copy=copy,
            )
            counts = steps.add_usage(call, finish, self.writer, old, self.evidence)
            if call.output_tokens is None:  # it explains none of the counter's output
                counts = counts._replace(output=None, reasoning=None)
            calls.append((call, counts))
            self.evidence.calls.append(call)
        step = -1
        for part in message.parts:
            step += part.type == "step-start"
            if calls:
                steps.add_part(calls[min(max(step, 0), len(calls) - 1)][0], part)
            child_id = part.child_id(self.writer)
            if child_id and not copy:
                child = Agent(agent_id=child_id, parent_id=session.id, logged=False)
                child.finished = False if part.state and part.state.status in ("pending", "running") else None
                self.evidence.agents.append(child)
            elif child_id and child_id not in self.session_ids and calls:
                self.evidence.gaps.append(lost_child(calls[-1][0]))
        return calls

    def add_counter(self, session: Session, calls: list[tuple[Call, Counts]]) -> bool:
        """Add a total if the session's counter holds more than its messages do, as when rows were pruned."""
        named = zip(session.counter, tables.COUNTER, strict=False)
        counter = [self.evidence.count(value, name) for value, name in named]
        explained = [sum(counts[kind] or 0 for _, counts in calls) for kind in range(len(counter))]
        rest = [None if count is None else max(count - part, 0) for count, part in zip(counter, explained, strict=True)]
        if not any(rest):
            return False
        if any(call.copy and None in counts for call, counts in calls):  # the rest may be that copy's
            self.doubt_copies(session)
            return False
        fresh, output, reasoning, cache_read, cache_write = rest
        own = [call for call, _ in calls if not call.copy and call.role is None]  # a total covers one role

        def with_own(count: int | None, kind: str) -> int | None:
            return None if count is None else count + sum(getattr(call, kind) or 0 for call in own)

        models = {(call.provider, call.model, call.mode) for call in own}
        provider, model = (None, None) if own else tables.model_of(session)
        provider, model, mode = models.pop() if len(models) == 1 else (provider, *_model_and_mode(provider, model))
        total = Total(
            agent_id=session.id,
            series=session.id,
            provider=provider,
            model=model,
            mode=mode,
            modifier=custom_terms(provider),
            input_tokens=with_own(fresh, "input_tokens"),
            output_tokens=with_own(
                None if output is None or reasoning is None else output + reasoning, "output_tokens"
            ),
            reasoning_tokens=with_own(reasoning, "reasoning_tokens"),
            cache_read_tokens=with_own(cache_read, "cache_read_tokens"),
            cache_write_tokens=with_own(cache_write, "cache_write_tokens"),
            cost_reported_usd=(amount(session.cost) or None) if len(own) == len(calls) else None,
            timestamp=from_ms(session.time_created),
        )
        self.evidence.totals.append(total)
        return True


def _steps(message: Message) -> Iterator[Part]:
    """The part that ended each of a message's calls; an empty one for a call that never ended."""
    ends: list[Part | None] = []
    for part in message.parts:
        if part.type == "step-start":
            ends.append(None)
        elif part.ends_step:
            if ends and ends[-1] is None:
                ends.pop()
            ends.append(part)
    tokens = message.tokens
    has_usage = isinstance(tokens, dict) and any(tokens.get(kind) for kind in ("input", "output", "total"))
    if has_usage and not (ends and ends[-1]):  # the message repeats its last step's usage
        ends[-1:] = [Part(tokens=tokens, cost=None if any(ends) else message.cost)]
    # A shell command or a subtask that the user started is filed as a message with a tool and no model call.
    by_user = bool(message.parts) and all(part.type == "tool" for part in message.parts)
    if not ends and message.role and not by_user and not steps.was_free(message.error):
        ends.append(None)
    return (step or Part() for step in ends)


def _is_copy(message: Message, session: Session) -> bool:
    """A fork copies messages under new ids, and leaves their times as they were."""
    created = amount(session.time_created)
    return bool(created and message.time.created and message.time.created < created)


def _fingerprint(message: Message) -> str:
    return digest(message.time.created, message.time.completed, message.provider, message.model, message.tokens)


def _model_and_mode(provider: str | None, name: str | None) -> tuple[str | None, str | None]:
    found = MODE_NAME.fullmatch(name or "") if provider in MODE_PROVIDERS else None
    if found is None:
        return name, None
    return found[1], "priority" if (provider, found[2]) == ("openai", "fast") else found[2]


def _spans(messages: list[Message]) -> list[tuple[float, float]]:
    """From each prompt to the end of its answer."""
    spans: list[tuple[float, float]] = []
    busy = False
    for message in messages:
        if (start := message.time.created) is None:
            continue
        end = message.time.completed or start
        if spans and (busy or message.role != "user"):
            spans[-1] = (spans[-1][0], max(spans[-1][1], end))
        else:
            spans.append((start, end))
        busy = message.finish == "tool-calls" or message.summary is True
    return spans
