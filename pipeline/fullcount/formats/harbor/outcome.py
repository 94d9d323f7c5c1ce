"""A trial's grade, and how its agent ended."""

import re
from typing import Any

from fullcount.formats.evidence import Agent, Ending, Outcome
from fullcount.formats.harbor.results import Context, Failure, Stage, Trial
from fullcount.formats.kit.failures import ending_with, was_free
from fullcount.formats.kit.fields import mapping
from fullcount.formats.kit.runs import finite, verdict

AGENT_FAILURE = re.compile(
    "AgentTimeout|NonZeroAgentExitCode|Context(Window|Length)Exceeded|Output(Token|Length)Exceeded|SafetyRefusal"
)
OUTSIDE_FAILURE = re.compile("(?i)^api|Cancelled|Environment|Sandbox|Setup|Connection|^Timeout$")
GRADING_FAILURE = re.compile("Verifier|Reward|AddTests|Regrade")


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
