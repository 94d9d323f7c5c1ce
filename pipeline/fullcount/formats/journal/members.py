"""Who a journal says ran, and what each spent, with nested drivers counted once."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache

from fullcount.formats.evidence import Agent, Call, Evidence, Gap, Total, amount
from fullcount.formats.journal.ending import CLOSES, Close, stops_at_an_end
from fullcount.formats.journal.events import Event, Events
from fullcount.formats.kit import writers
from fullcount.formats.kit.counts import Counts, convert, known_tokens
from fullcount.formats.kit.fields import digest, short_digest, text

WRITER = "agent-runtime"
# Anything longer or looser may be the task itself, which tables must not hold.
NAME = re.compile(r"[\w.:-]{1,64}")
IN_PROCESS = (None, "inline", "driver")  # these meter each call; other runtimes meter a whole session
RESTATING = ("progress", "execution-result")
FIELDS = [(name, f"tokens.{name}") for name in ("input", "output", "freshInput", "cacheRead", "cacheWrite")]
COUNTED = ("metered", "settled", "cancelled", "reconciled")
LOSSES = {
    "execution-abandoned": "an invocation was abandoned, and its spend is unknown",
    "root-reentered": "the process died and was resumed, so a call may be unmetered",
}


@dataclass
class Member:
    """An agent with its spend, held back so that a better record of it can take its place."""

    agent: Agent
    names: tuple[str, ...] = ()  # its label and its id in the journal
    usage: list[Call | Total] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    delegates: bool = False

    @property
    def tokens(self) -> int:
        return sum(map(known_tokens, self.usage))

    @property
    def is_leaf(self) -> bool:
        return self.agent.parent_id is not None and not self.delegates

    def gap(self, reason: str, line: int | None = None, *, is_call: bool = False) -> None:
        agent = self.agent
        gap = Gap(agent_id=agent.agent_id, reason=reason, closable=False, file=agent.file, line=line or agent.line)
        gap.unit = "worker" if agent.parent_id else "run"
        gap.lost = "reply" if is_call else None
        self.gaps.append(gap)

    def close(self, close: Close) -> None:
        """Take the word of the record that closed a driver's run."""
        agent = self.agent
        agent.started, agent.ended = close.started or agent.started, close.ended or agent.ended
        agent.finished = agent.finished if close.finished is None else close.finished
        agent.ending = close.ending or agent.ending
        if close.is_floor and not self.gaps:
            self.gap("the runtime marks its total as incomplete")

    def add_to(self, evidence: Evidence) -> None:
        evidence.agents.append(self.agent)
        for row in self.usage:
            evidence.add(row)
        evidence.gaps += self.gaps


class Accountant:
    """Turns trees of events into members. `scope` tells apart journals that reuse their ids."""

    def __init__(self, events: Events, file: str, evidence: Evidence, scope: str = "", model: str | None = None):
        self.trees = dict(events.trees)
        self.counts_cache = events.counts_cache
        self.file = file
        self.evidence = evidence
        self.scope = scope
        self.driver_model = model
        self.prefix = ""
        self.writer = writers.find(WRITER)

    def sessions(self) -> list[list[Member]]:
        """The members of each top-level tree, its root first."""
        found = []
        while self.trees:
            name = next(iter(self.trees))  # a tree begins before those that it owns
            if events := self.trees.pop(name):
                root = _root_of(name, events)
                self.prefix = short_digest(self.scope, root, events[0].at)
                driver = self.member(root, None, [event for event in events if event.id == root])
                times = [time for event in events if (time := text(event.at))]
                driver.agent.started, driver.agent.ended = min(times, default=None), max(times, default=None)
                driver.agent.finished = stops_at_an_end(root, events) or None
                found.append([driver, *self.tree(name, events, root, driver)])
        return found

    def member(self, node: str, parent_id: str | None, events: list[Event]) -> Member:
        spawn = next((event for event in events if event.kind == "spawned"), None)
        label = text(spawn.label) if spawn else None
        agent = Agent(
            agent_id=self.agent_id(node),
            parent_id=parent_id,
            name=label if label and NAME.fullmatch(label) else None,
            started=text(spawn.at) if spawn else None,
            file=self.file,
            line=events[0].line if events else None,
        )
        return Member(agent, (label, node) if label else (node,))

    def agent_id(self, node: str) -> str:
        return f"{node if NAME.fullmatch(node) else short_digest(node)}@{self.prefix}"

    def tree(self, name: str | None, events: list[Event], root: str, owner: Member) -> list[Member]:
        """Give the owner its own calls, and return everyone below it."""
        by_node = defaultdict(list)
        for event in events:
            by_node[root if event.id == name else event.id or root].append(event)
        own = by_node.pop(root, [])
        self.add_own_calls(owner, own, events)

        spawns = {event.id: event for event in events if event.kind == "spawned"}
        tree_names = {node: _owned_tree(name, node, spawns.get(node)) for node in by_node}
        owned = {node: self.trees.pop(tree) for node, tree in tree_names.items() if tree in self.trees}
        # What a deeper driver metered may be copied up under its own id.
        home = {event.id: node for node, inner in owned.items() for event in inner if event.id not in spawns}
        for node in [node for node in by_node if node not in owned and node in home]:
            by_node[home[node]] += [event for event in by_node.pop(node) if event.kind == "metered"]

        members = []
        parents = {spawn.parent for spawn in spawns.values()}
        for node, told in by_node.items():
            spawn = spawns.get(node)
            if spawn is None and not any(event.amounts or event.kind in COUNTED for event in told):
                continue
            parent = spawn.parent if spawn and spawn.parent in by_node and spawn.parent != node else None
            child = self.member(node, self.agent_id(parent) if parent else owner.agent.agent_id, told)
            child.delegates = node in owned or node in parents
            self.add_child_spend(child, told)
            members.append(child)
            if node in owned:
                members += self.nested(child, node, tree_names[node], owned[node])
            if child.agent.finished and not child.usage and not child.gaps:
                child.gap("worker reported no usage")
        return members

    def add_own_calls(self, owner: Member, own: list[Event], tree: list[Event]) -> None:
        runtime = next((event.runtime for event in own if event.kind == "spawned"), None)
        model = _model(own) or (None if owner.agent.parent_id else self.driver_model)
        metered = [event for event in own if event.kind == "metered"]
        for event in metered:
            self.add_spend(owner, event, model, is_call=runtime in IN_PROCESS and not event.accounting_only)
        self.check_kinds(owner, own)
        has_calls = owner.usage or any(not event.accounting_only for event in metered)
        if not has_calls and not (runtime == "inline" and any(event.kind == "edge" for event in tree)):
            owner.gap("driver metered no calls")  # only a graph, which code drives, needs none
        # Newer runtimes number each kind of event from 0, so a hole among the metered ones is a lost line.
        numbers = {event.seq for event in metered if type(event.seq) is int}
        is_numbered_by_kind = runtime is not None and sum(event.seq == 0 for event in tree) > 2
        if is_numbered_by_kind and numbers and len(numbers) == len(metered) <= max(numbers):
            owner.gap("metered events are missing from their sequence")

    def add_child_spend(self, child: Member, events: list[Event]) -> None:
        model = _model(events)
        for event in events:
            if event.kind == "metered":
                self.add_spend(child, event, model, is_call=False)
        self.check_kinds(child, events)
        closes = [event for event in events if event.kind in CLOSES]
        floors = [event for event in events if event.kind == "reconciled"]
        child.agent.finished = bool(closes)
        if closes:
            child.agent.ended = text(closes[-1].at)
        reports = [event for event in closes if event.amounts] or floors[-1:]
        if len({repr(event.tokens) for event in reports}) > 1:
            detail = f"{child.agent.agent_id} settles more than once, with different counts; the last stands"
            self.evidence.problem("disagreement", detail, reports[-1].line, self.file)
            child.gap("worker settled twice with different counts", reports[-1].line)
        if reports:
            self.add_spend(child, reports[-1], model, is_call=False)
        if closes and not child.gaps:
            if closes[-1].kind == "cancelled":
                child.gap("worker was cancelled", closes[-1].line)
            elif not any(event.amounts for event in closes):
                child.gap("worker reported no usage", closes[-1].line)

    def nested(self, child: Member, node: str, name: str, events: list[Event]) -> list[Member]:
        """A child driver's own tree has the detail of what its parent's tree restates in sum."""
        inside = Member(child.agent)
        below = self.tree(name, events, node, inside)
        detail = inside.tokens + sum(member.tokens for member in below)
        if child.agent.finished and detail != child.tokens:
            message = (
                f"{child.agent.agent_id} spent {detail:,} tokens by its own tree, {child.tokens:,} by its parent's"
            )
            self.evidence.problem("disagreement", message, child.agent.line, self.file)
        if detail >= child.tokens:
            explained = inside.gaps or any(member.gaps or not member.agent.finished for member in below)
            child.usage, child.gaps = inside.usage, inside.gaps if explained else child.gaps
        else:  # the tree has lost lines, so only the sum can be trusted
            for member in below:
                member.usage = []
        return below

    def check_kinds(self, member: Member, events: list[Event]) -> None:
        for event in events:
            if event.kind in LOSSES:
                member.gap(LOSSES[event.kind], event.line)
            elif event.kind not in COUNTED and event.kind not in RESTATING and any(event.tokens.values()):
                self.evidence.problem("skipped", "an event of an unknown kind holds usage", event.line, self.file)
                member.gap("usage in an event of an unknown kind", event.line)

    def add_spend(self, member: Member, event: Event, model: str | None, is_call: bool) -> None:
        tokens, amounts, agent_id = event.tokens, event.amounts, member.agent.agent_id
        count, line, file = self.evidence.count, event.line, self.file
        prompt, output, *parts = [count(tokens.get(name), path, line, file) for name, path in FIELDS]
        is_floor = amounts.get("tokensKnown") is False or tokens.get("tokensKnown") is False
        if is_floor:
            member.gap("the runtime marks its count as incomplete", line, is_call=is_call and not prompt)
        if not prompt and not output:
            is_inference = event.kind == "metered" and not event.accounting_only
            if not is_floor and (prompt is None or output is None or is_inference):
                member.gap("event has no usable counts", line, is_call=is_call)
            return

        identity = f"{agent_id}/{digest(event.kind, event.seq, event.at, tokens)}"
        row = Call(call_id=identity, agent_id=agent_id) if is_call else Total(agent_id=agent_id, series=identity)
        row.file, row.line, row.timestamp = file, line, text(event.at)
        row.provider, row.model = provider_and_model(event.model or model)
        # A figure that is neither a receipt nor an estimate covers an unknown part of the work.
        if amounts.get("usdKnown") is not False or amounts.get("usdEstimated"):
            row.cost_reported_usd = amount(amounts.get("usd")) or None
        split = self.cache_split(member, event, prompt, parts)
        convert(row, Counts(prompt, output, *split), self.writer, self.evidence)
        if prompt and not self.counts_cache:
            row.input_tokens, row.may_hold_cache, row.unsplit_tokens, row.unsplit_basis = prompt, True, None, None
        member.usage.append(row)

    def cache_split(self, member: Member, event: Event, prompt: int | None, parts: list[int | None]) -> tuple[int, ...]:
        """Reads and writes, if known. An absent part is zero only if the others make up the whole prompt."""
        fresh, read, write = parts
        if prompt is None:
            return ()
        if fresh is None and read is not None and write is not None:
            fresh = max(prompt - read - write, 0)
        added = (fresh or 0) + (read or 0) + (write or 0)
        if added > prompt:
            self.evidence.problem("disagreement", "tokens.input is less than its parts", event.line, self.file)
            member.gap("counts disagree with their total", event.line)
        is_whole = added == prompt and event.tokens.get("cacheBreakdownKnown") is not False
        return (read or 0, write or 0) if is_whole else ()


def _owned_tree(name: str | None, node: str, spawn: Event | None) -> str:
    """The name of the tree that a child would have if it were a driver itself."""
    return spawn.owned_tree_root if spawn and spawn.owned_tree_root else f"{name}/{node}"


@cache
def provider_and_model(route: str | None) -> tuple[str | None, str | None]:
    """From `model`, `provider/model` or `router/provider/model`."""
    before, _, model = (route or "").rpartition("/")
    return before.rpartition("/")[2] or None, model or None


def _root_of(name: str | None, events: list[Event]) -> str:
    spawns = [event for event in events if event.kind == "spawned"]
    spawned = {event.id for event in spawns}
    candidates = (
        *(event.id for event in spawns if event.parent is None),
        name,
        *(event.parent for event in spawns if event.parent not in spawned),
        *(event.id for event in events if event.kind == "metered"),
    )
    return next(filter(None, candidates), "root")


def _model(events: list[Event]) -> str | None:
    models = {event.model for event in events if event.model}
    return models.pop() if len(models) == 1 else None
