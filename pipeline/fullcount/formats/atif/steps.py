"""A session's steps as calls, with a tally to compare with its total."""

from collections.abc import Callable, Iterable, Sequence

import msgspec
from msgspec import Struct

from fullcount.formats.atif.converters import Converter, as_written, converter, writer_name
from fullcount.formats.atif.document import Document, Metrics, Producer, Step
from fullcount.formats.evidence import Agent, Call, Evidence, Role, Total, amount
from fullcount.formats.kit.counts import Counts, convert, keep_open, set_hourly_writes
from fullcount.formats.kit.fields import digest, mapping, seconds, text
from fullcount.formats.kit.sellers import billing_mode, provider_and_model
from fullcount.formats.kit.tools import add_tool
from fullcount.study import Writer

HOURLY = "ephemeral_1h_input_tokens"
MAY_HOLD_SEED = "the counts may hold the history that the trial was seeded with"


class Launch(Struct):
    """What the harness that ran the agent knows, and a trajectory does not say."""

    producer: Producer
    writer: str
    reports_cache: bool = True  # False where a zero stands for "not reported"
    # Only if the agent was given an earlier run's history. It takes the steps' times, and gives that history's end.
    own_start: Callable[[Iterable[str | None]], float] | None = None


class Steps:
    def __init__(self, evidence: Evidence, session: str, launch: Launch | None, vouched: Sequence[Writer]) -> None:
        self.evidence, self.session, self.launch, self.vouched = evidence, session, launch, vouched
        self.counted: set[str] = set()
        self.calls: list[Call] = []
        self.tokens = 0  # prompt + completion as written, like the totals
        self.prompt_tokens = 0
        self.cached = 0
        self.seeded_until = 0.0
        self.subagent_tokens = 0
        self.subagent_calls = 0
        self.set_producer(launch.producer if launch else Producer())

    def set_producer(self, agent: Producer) -> None:
        launched = self.launch.producer if self.launch else Producer()
        self.producer = agent.name
        provider, model = provider_and_model(agent.model_name or launched.model_name)
        self.provider, self.model = provider_and_model(launched.model_name)[0] or provider, model
        name = self.launch.writer if self.launch else writer_name(agent.name)
        version = text(launched.version) or text(agent.version)
        self.writer: Converter = converter(agent.name, name, version, self.provider, self.vouched)

    def note_seed(self, steps: list[Step]) -> None:
        if self.launch and self.launch.own_start:
            self.seeded_until = self.launch.own_start(step.timestamp for step in steps)

    def is_seeded(self, step: Step) -> bool:
        until = self.seeded_until
        return bool(until and (seconds(step.timestamp) or until) < until)

    def add(self, document: Document, asked: list[Step], agent_id: str, file: str | None) -> int:
        """Returns how many subagents have their steps among these."""
        trajectory, _, name = document
        everything = (trajectory.final_metrics, *(step.metrics for step in asked))
        reports_cache = any(metrics and metrics.cached_tokens is not None for metrics in everything)
        sidechains: dict[str, Agent] = {}
        replies: dict[str, tuple[int | None, Call]] = {}  # each agent's last, with its prompt count
        for step in asked:
            metrics = step.metrics or Metrics()
            extra = mapping(metrics.extra)
            provider, model = provider_and_model(step.model_name or trajectory.agent.model_name)
            if provider and self.provider not in (None, provider):  # through a router: `anthropic/claude-sonnet-4.5`
                model = f"{provider}/{model}"
            call = Call(
                call_id=f"{name}/{step.step_id}/{digest(step.timestamp, metrics.prompt_tokens)[:8]}",
                agent_id=agent_id,
                role="side" if step.source == "system" else None,
                provider=self.provider or provider,
                model=model or self.model,
                mode=billing_mode(extra.get("service_tier")),
                timestamp=step.timestamp,
                cost_reported_usd=amount(metrics.cost_usd) or None,
                copy=not self.launch and file is not None,
                file=file,
            )
            counts = as_written(metrics, self.writer, file, self.evidence)
            self._tally(call.call_id, counts, agent_id)
            if self.is_seeded(step):
                continue
            if step.extra and step.extra.is_sidechain:
                call.agent_id = f"{name}/{text(step.extra.agent_id) or 'sidechain'}"
                child = sidechains.setdefault(
                    call.agent_id, Agent(agent_id=call.agent_id, parent_id=agent_id, file=file)
                )
                child.finished = not step.tool_calls or None
            if self.writer.splits_replies and not step.llm_call_count:
                prompt, reply = replies.get(call.agent_id, (None, call))
                if counts.prompt in (None, prompt):
                    reply.output_tokens = counts.output or reply.output_tokens
                    _add_content(reply, step)
                    continue
                replies[call.agent_id] = counts.prompt, call
            if reports_cache and metrics.cached_tokens is None and counts.prompt:
                counts = counts._replace(cache_read=0)
            counts = self._cache_as_known(counts)
            if self.writer.writes_apart and counts.prompt is not None:
                counts = counts._replace(prompt=counts.prompt + (counts.cache_write or 0))
            if (step.llm_call_count or 1) > 1:
                self._add_pooled(call, counts)
            else:
                convert(call, counts, self.writer, self.evidence)
                if call.cache_write_tokens:
                    hourly = mapping(extra.get("cache_creation")).get(HOURLY)
                    set_hourly_writes(call, self.evidence.count(hourly, HOURLY, file=file))
                _add_content(call, step)
                self.calls.append(call)
                self.evidence.calls.append(call)
        self.evidence.agents += sidechains.values()
        return len(sidechains)

    def _tally(self, call_id: str, counts: Counts, agent_id: str) -> None:
        if call_id not in self.counted:
            self.counted.add(call_id)
            self.tokens += counts.tokens
            self.prompt_tokens += counts.prompt or 0
            self.cached += counts.cache_read or 0
            if agent_id != self.session:
                self.subagent_tokens += counts.tokens
                self.subagent_calls += 1

    def _add_pooled(self, step: Call, counts: Counts) -> None:
        """A step that stands for several calls is an aggregate, in a scope of its own."""
        role: Role = "driver" if step.agent_id == self.session else "worker"
        scope = Agent(agent_id=step.call_id, parent_id=step.agent_id, role=role, finished=True, file=step.file)
        self.evidence.agents.append(scope)
        total = Total(agent_id=step.call_id, series=step.call_id, provider=step.provider, model=step.model)
        total.cost_reported_usd, total.file = step.cost_reported_usd, step.file
        if counts.prompt and counts.output is not None:
            convert(total, counts, self.writer, self.evidence)
            self.evidence.totals.append(total)
        else:
            self.evidence.gap(step.call_id, "a step has no usage", closable=False)

    def add_total(self, counts: Counts, cost: float | None, role: Role | None) -> None:
        total = Total(agent_id=self.session, scope="session", series=self.session, provider=self.provider)
        total.model, total.role = self.model, role
        total.cost_reported_usd = cost or None
        if self.launch and self.launch.own_start:
            total.doubt = MAY_HOLD_SEED
        # No total states its cache writes, whatever the steps do.
        writer = msgspec.structs.replace(self.writer, absent_cache="unsplit")
        convert(total, self._cache_as_known(counts), writer, self.evidence)
        self.evidence.totals.append(total)
        keep_open(self.calls)
        if self.writer.writes_apart:
            self.evidence.gap(self.session, "this agent's total leaves cache writes out", closable=False)

    def _cache_as_known(self, counts: Counts) -> Counts:
        return counts._replace(cache_read=None) if self.launch and not self.launch.reports_cache else counts


def _add_content(call: Call, step: Step) -> None:
    """A result that names no tool is split among them all, as is Terminus's screen after several commands."""
    uses, results = step.tool_calls or [], step.observation.results if step.observation else []
    written = (step.message, step.reasoning_content, *(use.arguments for use in uses))
    call.reply_bytes = (call.reply_bytes or 0) + sum(map(len, written))
    joint = sum(len(result.content) for result in results if result.source_call_id is None)
    for use in uses:
        own = sum(len(result.content) for result in results if result.source_call_id == (use.tool_call_id or ""))
        add_tool(call, str(use.function_name), own + joint // len(uses) if results else None)
