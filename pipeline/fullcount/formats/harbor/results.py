"""Harbor's result and configuration files, and the outcome that a trial's result records."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct, field

from fullcount.formats.evidence import Agent, Ending, Outcome
from fullcount.formats.kit.failures import ending_with, was_free
from fullcount.formats.kit.fields import mapping
from fullcount.formats.kit.runs import finite, verdict

AGENT_FAILURE = re.compile(
    "AgentTimeout|NonZeroAgentExitCode|Context(Window|Length)Exceeded|Output(Token|Length)Exceeded|SafetyRefusal"
)
OUTSIDE_FAILURE = re.compile("(?i)^api|Cancelled|Environment|Sandbox|Setup|Connection|^Timeout$")
GRADING_FAILURE = re.compile("Verifier|Reward|AddTests|Regrade")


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
    """One spell of the agent's work: a whole trial, or a step of one."""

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


def outcome_of(trial: Trial) -> Outcome:
    outcome = Outcome(agent_id=trial.trial_name)
    rewards = (trial.verifier_result.rewards if trial.verifier_result else None) or {}
    reward = finite(main_reward(rewards))
    stages = [trial, *(trial.step_results or ())]
    failed = next((stage for stage in stages if stage.exception_info), None)
    cause = failed.exception_info.exception_type[:80] if failed and failed.exception_info else None
    if reward is not None and trial.reward_valid is not False:
        outcome.resolved, outcome.score = verdict(reward), reward
    elif failed and _is_agents_fault(failed):
        outcome.resolved, outcome.score, outcome.reason = False, 0.0, cause
    elif cause:
        outcome.reason = f"the trial ended with {cause}"
    else:
        outcome.reason = "none of the rewards is a number named `reward`" if rewards else "the trial has no reward"
    return outcome


def ending_of(trial: Trial, drivers: list[Agent]) -> Ending | None:
    """The agent's own logs know why it exited, and Harbor knows what stopped it."""
    logged = next((agent.ending for agent in reversed(drivers) if agent.ending), None)
    stages = [trial, *(trial.step_results or ())]
    for stage in stages:
        failure = stage.exception_info
        if failure is None or GRADING_FAILURE.search(failure.exception_type):
            continue
        ending = ending_with(failure.exception_type, failure.exception_message)
        if ending != "provider_error" and not _is_agents_fault(stage):
            return None
        return logged if ending == "crash" and logged not in (None, "finished") else ending
    if not any(stage.agent_execution for stage in stages) or any(agent.finished is False for agent in drivers):
        return logged
    settings, notes = mapping(trial.config.agent.kwargs), mapping((stages[-1].agent_result or Context()).metadata)
    most = settings.get("max_turns") or settings.get("max_episodes")
    return logged or ("limit" if most and notes.get("n_episodes") == most else "finished")


def _is_agents_fault(stage: Stage) -> bool:
    failure = stage.exception_info or Failure()
    kind = failure.exception_type
    if AGENT_FAILURE.search(kind):
        return True
    outside = OUTSIDE_FAILURE.search(kind) or GRADING_FAILURE.search(kind) or was_free(kind)
    return bool(stage.agent_execution and not stage.verifier and failure.policy.has_valid_reward and not outside)


def main_reward(rewards: dict[str, Any]) -> Any:
    return next(iter(rewards.values())) if len(rewards) == 1 else rewards.get("reward")


def elapsed(stages: Sequence[Stage]) -> float | None:
    """From the start of the agent's first spell to the end of its last."""
    first, last = stages[0].agent_execution, stages[-1].agent_execution
    return duration(Timing(first.started_at, last.finished_at)) if first and last else None


def duration(timing: Timing | None) -> float | None:
    if timing and timing.started_at and timing.finished_at:
        return max(timing.finished_at.timestamp() - timing.started_at.timestamp(), 0)
    return None
