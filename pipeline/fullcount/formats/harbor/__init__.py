"""Harbor jobs: a folder per trial, with its result, its log and the agent's ATIF trajectories."""

import re

from fullcount.formats.evidence import Agent, Evidence, Outcome
from fullcount.formats.harbor.outcome import main_reward
from fullcount.formats.harbor.results import JOB
from fullcount.formats.harbor.trial import LOG, read_trial
from fullcount.formats.kit.documents import parse
from fullcount.formats.kit.runs import finite, verdict
from fullcount.formats.kit.signs import entry_named
from fullcount.formats.source import Source

TRIAL_NAME = re.compile(r".__[0-9A-Za-z]{7}$")
TRIAL_FILES = ("result.json", "config.json")
JOB_SIGNS = {
    "result.json": b'"n_total_trials"',
    "config.json": b'"job_name"',
    "lock.json": b'"n_concurrent_trials"',
}


def entry(folder: Source, names: set[str]) -> str | None:
    for name in TRIAL_FILES:
        if found := entry_named(name, folder, names, _is_trial_file):
            return found
    return LOG if LOG in names and TRIAL_NAME.search(folder.name) else None  # the others are lost


def recognises(source: Source) -> bool:
    if source.name == LOG:
        return entry(source.parent, source.parent.names()) == LOG
    if source.name == "job.log":
        config = source.parent.find("config.json")
        return config is not None and recognises(config)
    return _is_trial_file(source) or (source.name in JOB_SIGNS and JOB_SIGNS[source.name] in source.head)


def read(source: Source, evidence: Evidence) -> None:
    if source.name == LOG or _is_trial_file(source):
        if source.name == "result.json" or not _has_result(source.parent):
            read_trial(source, evidence)
    elif source.name == "result.json":
        _read_job(source, evidence)


def _is_trial_file(file: Source) -> bool:
    if file.name not in TRIAL_FILES or b'"trial_name"' not in file.head:
        return False
    return JOB_SIGNS["result.json"] not in file.head and (b'"task_name"' in file.head or b'"task"' in file.head)


def _has_result(trial: Source) -> bool:
    result = trial.find("result.json")
    return result is not None and _is_trial_file(result)


def _read_job(source: Source, evidence: Evidence) -> None:
    """A job lists its trials, which shows whose folder is gone."""
    job = source.parent
    for evaluation in parse(JOB, source.read()).stats.evals.values():
        by_reward = main_reward(evaluation.reward_stats) or {}
        rewards = {name: finite(reward) for reward, names in by_reward.items() for name in names}
        errored = {name for names in evaluation.exception_stats.values() for name in names}
        for name in sorted(errored | rewards.keys()):
            if "/" in name or any((job / name).find(file) for file in (*TRIAL_FILES, LOG)):
                continue
            instance = name.rpartition("__")[0] or name
            evidence.agents.append(Agent(agent_id=name, logged=False, arm=job.name, instance=instance, batch=name))
            if (reward := rewards.get(name)) is not None:
                evidence.outcomes.append(Outcome(agent_id=name, resolved=verdict(reward), score=reward))
