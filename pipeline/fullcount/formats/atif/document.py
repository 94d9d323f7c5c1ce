"""A trajectory file, decoded to the fields that accounting needs."""

from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field

from fullcount.formats.kit.documents import ABSENT, parse
from fullcount.formats.kit.fields import digest
from fullcount.formats.source import Source


class Metrics(Struct, gc=False):
    prompt_tokens: Any = None
    completion_tokens: Any = None
    cached_tokens: Any = None
    cost_usd: Any = None
    extra: dict[str, Any] | None = None


class FinalMetrics(Struct):
    prompt_tokens: Any = field(default=None, name="total_prompt_tokens")
    completion_tokens: Any = field(default=None, name="total_completion_tokens")
    cached_tokens: Any = field(default=None, name="total_cached_tokens")
    cost_usd: Any = field(default=None, name="total_cost_usd")


class Reference(Struct, frozen=True, gc=False):
    trajectory_id: str | None = None
    session_id: str | None = None
    trajectory_path: str | None = None


class Result(Struct, gc=False):
    source_call_id: Any = None
    content: msgspec.Raw = ABSENT
    subagent_trajectory_ref: list[Reference] | None = None


class Observation(Struct, gc=False):
    results: list[Result] = []


class ToolCall(Struct, gc=False):
    function_name: Any = None
    tool_call_id: Any = None
    arguments: msgspec.Raw = ABSENT


class StepExtra(Struct, gc=False):
    is_sidechain: Any = None
    agent_id: Any = None


class Step(Struct, gc=False):
    step_id: int
    source: str
    timestamp: str | None = None
    model_name: str | None = None
    message: msgspec.Raw = ABSENT
    reasoning_content: msgspec.Raw = ABSENT
    metrics: Metrics | None = None
    is_copied_context: bool | None = None
    llm_call_count: int | None = None
    tool_calls: list[ToolCall] | None = None
    observation: Observation | None = None
    extra: StepExtra | None = None

    @property
    def tools(self) -> list[Any]:
        return [call.function_name for call in self.tool_calls or ()]


class Producer(Struct):
    name: str = ""
    version: Any = None
    model_name: str | None = None


class Trajectory(Struct):
    steps: list[Step]
    agent: Producer = field(default_factory=Producer)
    session_id: str | None = None
    trajectory_id: str | None = None
    final_metrics: FinalMetrics | None = None
    continued_trajectory_ref: str | None = None
    subagent_trajectories: "list[Trajectory] | None" = None


class Document(NamedTuple):
    trajectory: Trajectory
    source: Source
    name: str  # the same wherever the trajectory is met: alone, through its parent, or as a copy


DECODER = msgspec.json.Decoder(Trajectory)


def load(source: Source) -> Document:
    content = source.read()
    trajectory = parse(DECODER, content)
    # Session ids are optional, and a run's subagents may share one.
    began = next((step.timestamp for step in trajectory.steps if step.timestamp and not step.is_copied_context), None)
    identity = digest(trajectory.session_id, trajectory.trajectory_id, trajectory.agent.name, began or content)
    label = (trajectory.trajectory_id or trajectory.session_id or "atif").rpartition("/")[2]
    return Document(trajectory, source, f"{label[:80]}:{identity[:10]}")


def beside(source: Source, reference: str | None) -> Source | None:
    """A reference may be a URL, or a path on the machine that ran the agent. Only this folder is searched."""
    if not reference:
        return None
    is_below = not (reference.startswith("/") or "://" in reference or ".." in reference.split("/"))
    return source.find("../" + (reference if is_below else reference.rpartition("/")[2]))
