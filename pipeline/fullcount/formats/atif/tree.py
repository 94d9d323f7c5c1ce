"""One session's trajectories as evidence: its steps, its subagents and its continuations."""

from fullcount import files
from fullcount.evidence import Agent, Call, Evidence, Gap, Role, Total, amount
from fullcount.formats.atif.document import Document, FinalMetrics, Metrics, Producer, Step, beside, load
from fullcount.formats.atif.metrics import WRITES_APART, as_written, mended
from fullcount.formats.kit.counts import Counts, add_call, add_hourly_writes, keep_open, settle
from fullcount.formats.kit.eval_harness import provider_and_model
from fullcount.formats.kit.fields import digest, mapping, text
from fullcount.source import UNDECODABLE, UNREADABLE, Source, decode_cause

SPAWNING_TOOLS = ("task", "Task", "Agent", "spawn_agent")
TERMINUS = "terminus-2"


class Tree:
    """One session's trajectories, read into evidence and then held against the session's total."""

    def __init__(self, origin: Source, evidence: Evidence, session: str, *, second_hand: bool = False) -> None:
        self.origin, self.evidence, self.session = origin, evidence, session
        self.second_hand = second_hand  # the other files are also read on their own
        self.visited: set[str] = set()
        self.counted: set[str] = set()
        self.tokens = 0  # prompt + completion as written, like the totals
        self.subagent_tokens = 0
        self.subagent_calls = 0
        self.final: FinalMetrics | None = None
        self.producer = Producer()
        self.doubts: list[Gap] = []  # gaps, unless a total accounts for them
        self.has_subagents = False
        self.lost = False  # a whole trajectory is missing
        self.is_whole = True  # no continuation is missing, so `final` is the last word

    def add_file(self, source: Source, agent_id: str, *, as_child: bool = False) -> None:
        """Read a file as the agent's own steps, or as a subagent of it."""
        if source.path in self.visited:
            return
        self.visited.add(source.path)
        try:
            document = load(source)
        except (*UNDECODABLE, *UNREADABLE) as error:
            cause = decode_cause(error) if isinstance(error, UNDECODABLE) else files.cause(error)
            self.evidence.problem("unreadable", cause, file=source.label)
            self.has_subagents |= as_child
            # It may hold a step with no usage, which no total makes up for.
            gap = Gap(agent_id=agent_id, reason="an unreadable trajectory", unit="run", closable=False)
            gap.role, gap.file = "unattributed" if as_child else None, source.label
            self.evidence.gaps.append(gap)
            return
        if as_child:
            self._add_child(document, agent_id)
            return
        if self.second_hand and document.name != agent_id:  # read alone it looks like a session, so say whose it is
            role: Role | None = "driver" if agent_id == self.session else None
            self.evidence.agents.append(Agent(agent_id=document.name, parent_id=agent_id, role=role, file=source.label))
        self.add(document, agent_id)

    def add(self, document: Document, agent_id: str) -> None:
        trajectory, source, _ = document
        self.visited.add(source.path)
        if agent_id == self.session:
            self.final, self.producer = trajectory.final_metrics, trajectory.agent
        steps = [step for step in trajectory.steps if not step.is_copied_context]
        times = sorted(step.timestamp for step in steps if step.timestamp) or [""]
        self.evidence.agents.append(
            Agent(
                agent_id=agent_id,
                name=trajectory.agent.name or None,
                started=times[0] or None,
                ended=times[-1] or None,
                file=self._label(source),
            )
        )
        numbers = {step.step_id for step in trajectory.steps}
        if len(numbers) < max(numbers, default=1):
            self.doubts.append(Gap(agent_id=agent_id, reason="steps are missing", file=self._label(source)))
        sidechains = self._add_steps(document, steps, agent_id)
        children = self._add_children(document, steps, agent_id) + sidechains
        spawns = sum(call.function_name in SPAWNING_TOOLS for step in steps for call in step.tool_calls or ())
        for _ in range(spawns - children):
            reason = "a subagent's calls are not in the trajectory"
            self.evidence.gaps.append(
                Gap(agent_id=agent_id, reason=reason, role="worker", unit="worker", closable=False)
            )

        if reference := trajectory.continued_trajectory_ref:
            if continuation := beside(source, reference):
                self.add_file(continuation, agent_id)
            else:
                self.lose("a missing continuation", agent_id, as_child=False)

    def close(self, claim: Metrics | FinalMetrics | None, *, covers_all: bool = False) -> None:
        """Hold the steps against a total. `covers_all` says that it comes from outside the trajectories."""
        counts = as_written(claim, self.producer.name, None, self.evidence) if claim else Counts()
        claimed = counts.tokens if counts.prompt and counts.output is not None else 0
        # The format leaves open whether a total holds the subagents. Terminus's does.
        comparable = (covers_all or self.is_whole) and (self.producer.name == TERMINUS or not self.has_subagents)
        if claim and claimed > self.tokens:
            provider, model = provider_and_model(self.producer.model_name)
            total = Total(agent_id=self.session, scope="session", series=self.session, provider=provider, model=model)
            total.role = "unattributed" if self.has_subagents else None
            total.cost_reported_usd = amount(claim.cost_usd) or None
            settle(total, counts, self.evidence, inclusive=True)
            self.evidence.totals.append(total)
            keep_open(self.evidence.calls)
            if self.producer.name in WRITES_APART:
                reason = "this agent's total leaves cache writes out"
                self.evidence.gaps.append(Gap(agent_id=self.session, reason=reason, closable=False))
        elif 0 < claimed < self.tokens - self.subagent_tokens:
            self.evidence.problem(
                "disagreement", f"steps hold {self.tokens:,} tokens, and their total says {claimed:,}"
            )
        if not (comparable and claimed and claimed >= self.tokens + self.lost):
            for doubt in self.doubts:
                doubt.closable = False
            self.evidence.gaps += self.doubts

    def _add_steps(self, document: Document, steps: list[Step], agent_id: str) -> int:
        """Returns how many subagents have their steps in line."""
        trajectory, source, name = document
        file = self._label(source)
        asked = [step for step in steps if step.metrics or (step.source == "agent" and step.llm_call_count != 0)]
        if not any(step.metrics for step in asked):
            if asked:
                self.doubts.append(Gap(agent_id=agent_id, reason="steps have no usage", unit="run", file=file))
            return 0
        everything = (trajectory.final_metrics, *(step.metrics for step in asked))
        reports_cache = any(metrics and metrics.cached_tokens is not None for metrics in everything)
        agent_provider = provider_and_model(trajectory.agent.model_name)[0]
        sidechains: dict[str, Agent] = {}
        for step in asked:
            metrics = step.metrics or Metrics()
            provider, model = provider_and_model(step.model_name or trajectory.agent.model_name)
            call = Call(
                call_id=f"{name}/{step.step_id}/{digest(step.timestamp, metrics.prompt_tokens)[:8]}",
                agent_id=agent_id,
                role="side" if step.source == "system" else None,
                provider=provider or agent_provider,
                model=model,
                timestamp=step.timestamp,
                cost_reported_usd=amount(metrics.cost_usd) or None,
                copy=self.second_hand and file is not None,
                file=file,
            )
            if step.extra and step.extra.is_sidechain:
                call.agent_id = f"{name}/{text(step.extra.agent_id) or 'sidechain'}"
                sidechains[call.agent_id] = Agent(agent_id=call.agent_id, parent_id=agent_id, file=file)
            counts = as_written(metrics, trajectory.agent.name, file, self.evidence)
            self._tally(call.call_id, counts, agent_id)
            if reports_cache and metrics.cached_tokens is None and counts.prompt:
                counts = counts._replace(cache_read=0)
            counts = mended(counts, trajectory.agent.name)
            if (step.llm_call_count or 1) > 1:
                self._add_pooled(call, counts)
            else:
                add_call(self.evidence, call, counts, inclusive=True)
                add_hourly_writes(call, mapping(metrics.extra).get("cache_creation"), self.evidence)
        self.evidence.agents += sidechains.values()
        return len(sidechains)

    def _tally(self, call_id: str, counts: Counts, agent_id: str) -> None:
        if call_id not in self.counted:
            self.counted.add(call_id)
            self.tokens += counts.tokens
            if agent_id != self.session:
                self.subagent_tokens += counts.tokens
                self.subagent_calls += 1

    def _add_pooled(self, step: Call, counts: Counts) -> None:
        """A step that stands for several calls is an aggregate, in a scope of its own."""
        role: Role = "driver" if step.agent_id == self.session else "worker"
        self.evidence.agents.append(Agent(agent_id=step.call_id, parent_id=step.agent_id, role=role, file=step.file))
        total = Total(agent_id=step.call_id, series=step.call_id, provider=step.provider, model=step.model)
        total.cost_reported_usd, total.file = step.cost_reported_usd, step.file
        if counts.prompt and counts.output is not None:
            settle(total, counts, self.evidence, inclusive=True)
            self.evidence.totals.append(total)
        else:
            self.evidence.gaps.append(Gap(agent_id=step.call_id, reason="a step has no usage", closable=False))

    def _add_children(self, document: Document, steps: list[Step], agent_id: str) -> int:
        trajectory, source, name = document
        embedded = trajectory.subagent_trajectories or []
        for number, child in enumerate(embedded):
            self._add_child(Document(child, source, f"{name}/{child.trajectory_id or number}"), agent_id)
        inside = {child.trajectory_id for child in embedded}
        results = (result for step in steps if step.observation for result in step.observation.results)
        references = dict.fromkeys(ref for result in results for ref in result.subagent_trajectory_ref or ())
        outside = [ref for ref in references if ref.trajectory_id is None or ref.trajectory_id not in inside]
        for reference in outside:
            if found := beside(source, reference.trajectory_path):
                self.add_file(found, agent_id, as_child=True)
            else:
                self.lose("a missing subagent trajectory", agent_id, as_child=True)
        return len(embedded) + len(outside)

    def _add_child(self, child: Document, parent_id: str) -> None:
        self.has_subagents = True
        role: Role = "side" if "summarization" in child.trajectory.agent.name else "worker"
        file = self._label(child.source)
        self.evidence.agents.append(Agent(agent_id=child.name, parent_id=parent_id, role=role, file=file))
        self.add(child, child.name)

    def lose(self, reason: str, agent_id: str, *, as_child: bool) -> None:
        self.has_subagents |= as_child
        self.is_whole &= as_child
        self.lost = True
        role: Role | None = "worker" if as_child else None
        self.doubts.append(Gap(agent_id=agent_id, reason=reason, role=role, unit="worker" if as_child else "run"))

    def _label(self, source: Source) -> str | None:
        return None if source.path == self.origin.path else source.label
