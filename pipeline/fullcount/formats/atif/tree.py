"""One session's trajectories as evidence: its steps, its subagents and its continuations."""

from fullcount.formats.atif import terminus
from fullcount.formats.atif.converters import TERMINUS, as_written
from fullcount.formats.atif.document import Document, FinalMetrics, Metrics, Step, beside, load
from fullcount.formats.atif.steps import Launch, Steps
from fullcount.formats.evidence import Agent, Evidence, Gap, Role, amount
from fullcount.formats.kit import writers
from fullcount.formats.kit.counts import Counts
from fullcount.formats.kit.dispatch import failure_cause
from fullcount.formats.source import UNDECODABLE, UNREADABLE, Source


class Tree:
    """One session's trajectories, read into evidence and then compared with the session's total.

    With no `launch`, the trajectories are all that there is: each must show its end, and is also read on its own.
    """

    def __init__(self, origin: Source, evidence: Evidence, session: str, launch: Launch | None = None) -> None:
        self.origin, self.evidence, self.session, self.launch = origin, evidence, session, launch
        self.visited: set[str] = set()
        self.turns = 0  # the session's own replies that used tools
        self.final: FinalMetrics | None = None
        self.open_gaps: list[Gap] = []  # dropped if a total accounts for them
        self.has_subagents = False
        self.lost = False  # a whole trajectory is missing
        self.is_whole = True  # no continuation is missing, so `final` covers every step
        self.steps = Steps(evidence, session, launch, origin.options.writers)

    def add_file(self, source: Source, agent_id: str, *, as_child: bool = False) -> None:
        """Read a file as the agent's own steps, or as a subagent of it."""
        if source.path in self.visited:
            return
        self.visited.add(source.path)
        try:
            document = load(source)
        except (*UNDECODABLE, *UNREADABLE) as error:
            self.evidence.problem("unreadable", failure_cause(error), file=source.label)
            self.has_subagents |= as_child
            # It may hold a step with no usage, which no total makes up for.
            role: Role | None = "unattributed" if as_child else None
            reason = "an unreadable trajectory"
            self.evidence.gap(agent_id, reason, role=role, unit="run", closable=False, file=source.label)
            return
        if as_child:
            self._add_child(document, agent_id, returned=True)
            return
        if not self.launch and document.name != agent_id:  # read alone it looks like a session, so say whose it is
            part = Agent(agent_id=document.name, parent_id=agent_id, finished=True, file=source.label)
            part.role = "driver" if agent_id == self.session else None
            self.evidence.agents.append(part)
        self.add(document, agent_id)

    def add(self, document: Document, agent_id: str, *, returned: bool = False) -> None:
        """`returned` says that a parent has this agent's result."""
        trajectory, source, _ = document
        self.visited.add(source.path)
        if agent_id == self.session:
            self.final = trajectory.final_metrics
            self.steps.set_producer(trajectory.agent)
            self.steps.note_seed(trajectory.steps)
        file = self._label(source)
        steps = [step for step in trajectory.steps if not step.is_copied_context]
        own = [step for step in steps if not self.steps.is_seeded(step)]
        times = sorted(step.timestamp for step in own if step.timestamp) or [""]
        agent = Agent(agent_id=agent_id, name=trajectory.agent.name or None, file=file)
        agent.started, agent.ended = times[0] or None, times[-1] or None
        if not trajectory.continued_trajectory_ref:
            has_finished = returned or self._has_finished(trajectory.agent.name, steps)
            agent.ending = "finished" if has_finished else None
            if not (self.launch and agent_id == self.session):
                agent.finished = has_finished or None
        self.evidence.agents.append(agent)
        numbers = {step.step_id for step in trajectory.steps}
        if len(numbers) < max(numbers, default=1):
            self.open_gaps.append(Gap(agent_id=agent_id, reason="steps are missing", file=file))
        asked = [step for step in steps if step.metrics or (step.source == "agent" and step.llm_call_count != 0)]
        sidechains = 0
        if any(step.metrics and step.metrics.prompt_tokens is not None for step in asked):
            sidechains = self.steps.add(document, asked, agent_id, file)
        elif asked:
            self.open_gaps.append(Gap(agent_id=agent_id, reason="steps have no usage", unit="run", file=file))
        self._check_tools(own, agent_id, self._add_children(document, own, agent_id) + sidechains)

        if reference := trajectory.continued_trajectory_ref:
            if continuation := beside(source, reference):
                self.add_file(continuation, agent_id)
            else:
                self.add_missing("a missing continuation", agent_id, as_child=False)

    def _has_finished(self, producer: str, steps: list[Step]) -> bool:
        """A total is no end here: converters write one for a killed agent too."""
        replies = [step for step in steps if step.source == "agent"]
        if producer == TERMINUS:
            return terminus.has_finished(replies, self.steps.writer.finishing_tools)
        if not replies:
            return False
        last = replies[-1]
        is_answer = last is steps[-1] and not (last.tool_calls or (last.observation and last.observation.results))
        return is_answer or any(tool in self.steps.writer.finishing_tools for tool in last.tools)

    def _check_tools(self, steps: list[Step], agent_id: str, children: int) -> None:
        """Add a gap for each use of a tool that calls a model, beyond the `children` that were found."""
        tools = [tool for step in steps for tool in step.tools]
        if agent_id == self.session:
            self.turns += sum(bool(step.tool_calls) for step in steps)
        for _ in range(sum(tool in self.steps.writer.spawning_tools for tool in tools) - children):
            reason = "a subagent's calls are not in the trajectory"
            self.evidence.gap(agent_id, reason, role="worker", unit="worker", closable=False)
        for _ in range(sum(tool in self.steps.writer.calling_tools for tool in tools)):
            self.evidence.gap(agent_id, "a tool's own model call is not in the trajectory", role="side", closable=False)

    def close(self, total: Metrics | FinalMetrics | None, *, covers_all: bool = False) -> None:
        """Compare the steps with a total. `covers_all` says that it comes from outside the trajectories."""
        tokens, cached = self.steps.tokens, self.steps.cached
        counts = as_written(total, self.steps.writer, None, self.evidence) if total else Counts()
        stated = counts.tokens if counts.prompt and counts.output is not None else 0
        # The format leaves open whether a total holds the subagents. Terminus's does.
        comparable = (covers_all or self.is_whole) and (self.steps.producer == TERMINUS or not self.has_subagents)
        least = tokens if comparable and covers_all else tokens - self.steps.subagent_tokens
        if total and stated > tokens:
            self.steps.add_total(counts, amount(total.cost_usd), "unattributed" if self.has_subagents else None)
        elif 0 < stated < least:
            self._disagree(f"steps hold {tokens:,} tokens, and their total says {stated:,}")
        elif stated and stated == tokens and counts.cache_read not in (None, cached):
            self._disagree(f"steps hold {cached:,} cached tokens, and their total says {counts.cache_read:,}")
        # Terminus sums its steps, so only the steps themselves show a call that had no usage.
        if self.steps.producer == TERMINUS or not (comparable and stated and stated >= tokens + self.lost):
            for gap in self.open_gaps:
                gap.closable = False
            self.evidence.gaps += self.open_gaps

    def _disagree(self, detail: str) -> None:
        self.evidence.problem("disagreement", detail)
        # An unverified writer's steps are an estimate already.
        if not writers.doubt(self.steps.writer.name, self.origin.options.writers):
            self.evidence.gap(self.session, "a total disagrees with its steps", closable=False)

    def _add_children(self, document: Document, steps: list[Step], agent_id: str) -> int:
        trajectory, source, name = document
        results = (result for step in steps if step.observation for result in step.observation.results)
        references = dict.fromkeys(ref for result in results for ref in result.subagent_trajectory_ref or ())
        embedded = trajectory.subagent_trajectories or []
        returned = {reference.trajectory_id for reference in references} - {None}
        for number, child in enumerate(embedded):
            part = Document(child, source, f"{name}/{child.trajectory_id or number}")
            self._add_child(part, agent_id, returned=child.trajectory_id in returned)
        inside = {child.trajectory_id for child in embedded}
        outside = [ref for ref in references if ref.trajectory_id is None or ref.trajectory_id not in inside]
        for reference in outside:
            if found := beside(source, reference.trajectory_path):
                self.add_file(found, agent_id, as_child=True)
            else:
                self.add_missing("a missing subagent trajectory", agent_id, as_child=True)
        return len(embedded) + len(outside)

    def _add_child(self, child: Document, parent_id: str, *, returned: bool) -> None:
        self.has_subagents = True
        role: Role = "side" if "summarization" in child.trajectory.agent.name else "worker"
        file = self._label(child.source)
        self.evidence.agents.append(Agent(agent_id=child.name, parent_id=parent_id, role=role, file=file))
        self.add(child, child.name, returned=returned)

    def add_missing(self, reason: str, agent_id: str, *, as_child: bool) -> None:
        self.has_subagents |= as_child
        self.is_whole &= as_child
        self.lost = True
        role: Role | None = "worker" if as_child else None
        self.open_gaps.append(Gap(agent_id=agent_id, reason=reason, role=role, unit="worker" if as_child else "run"))

    def _label(self, source: Source) -> str | None:
        return None if source.path == self.origin.path else source.label
