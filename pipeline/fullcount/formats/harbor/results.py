"""Harbor's result and configuration files."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct, field


class Timing(Struct):
    started_at: datetime | None = None
    finished_at: datetime | None = None


class Policy(Struct):
    has_valid_reward: bool = True


class Failure(Struct):
    exception_type: str = "error"
    exception_message: str = ""
    policy: Policy = field(default_factory=Policy)


class Context(Struct):
    n_input_tokens: Any = None
    n_cache_tokens: Any = None
    n_output_tokens: Any = None
    cost_usd: Any = None
    metadata: dict[str, Any] | None = None


class Verdict(Struct):
    rewards: dict[str, Any] | None = None


class Stage(Struct, kw_only=True):
    """One period of the agent's work: a whole trial, or a step of one."""

    step_name: str = ""
    agent_result: Context | None = None
    exception_info: Failure | None = None
    agent_execution: Timing | None = None
    verifier: Timing | None = None


class AgentConfig(Struct):
    name: str | None = None
    import_path: str | None = None
    model_name: str | None = None
    kwargs: Any = None
    env: Any = None
    base_url: Any = None
    model_api_format: Any = None
    resume_trajectory: bool = False
    load_trajectory: Any = None
    version: Any = None


class TaskConfig(Struct):
    name: str | None = None
    path: str | None = None
    source: str | None = None


class Config(Struct):
    trial_name: str = ""
    trials_dir: str = ""
    task: TaskConfig = field(default_factory=TaskConfig)
    agent: AgentConfig = field(default_factory=AgentConfig)
    user_agent: AgentConfig | None = None
    source_trial: Any = None  # the trial whose work this one grades again


class Trial(Stage, kw_only=True):
    trial_name: str
    task_name: str
    source: str | None = None
    config: Config = field(default_factory=Config)
    agent_info: AgentConfig = field(default_factory=AgentConfig)
    verifier_result: Verdict | None = None
    reward_valid: bool | None = None
    started_at: str | None = None
    environment_setup: Timing | None = None
    step_results: list[Stage] | None = None


class Evaluation(Struct):
    reward_stats: dict[str, dict[str, list[str]]] = {}
    exception_stats: dict[str, list[str]] = {}


class JobStats(Struct):
    evals: dict[str, Evaluation] = {}


class Job(Struct):
    stats: JobStats


TRIAL, CONFIG, JOB = msgspec.json.Decoder(Trial), msgspec.json.Decoder(Config), msgspec.json.Decoder(Job)


def elapsed(stages: Sequence[Stage]) -> float | None:
    """From the start of the agent's first stage to the end of its last."""
    first, last = stages[0].agent_execution, stages[-1].agent_execution
    return duration(Timing(first.started_at, last.finished_at)) if first and last else None


def duration(timing: Timing | None) -> float | None:
    if timing and timing.started_at and timing.finished_at:
        return max(timing.finished_at.timestamp() - timing.started_at.timestamp(), 0)
    return None
