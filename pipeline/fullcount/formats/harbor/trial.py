"""One trial's folder as evidence."""

import re
from collections.abc import Iterator
from functools import partial

import msgspec

from fullcount.evidence import Agent, Evidence, Gap, Outcome, Role
from fullcount.formats.atif.document import Metrics, Producer
from fullcount.formats.atif.tree import TERMINUS, Tree
from fullcount.formats.harbor.native import read_native_logs
from fullcount.formats.harbor.results import CONFIG, GRADING_FAILURE, TRIAL, Context, Stage, Trial, duration, outcome_of
from fullcount.formats.kit.counts import zero_total
from fullcount.formats.kit.eval_harness import parse, provider_and_model, rejected, variant
from fullcount.formats.kit.fields import digest
from fullcount.source import UNDECODABLE, Source, decode_cause

NO_MODEL = ("oracle", "nop")
# Terminus 2 makes these calls and counts them nowhere. A line break is much quicker to search for than `^`.
FAILED = rb"Unknown Error in LLM interaction|Even fallback chat failed|Error in proactively summarizing"
UNCOUNTED: tuple[tuple[re.Pattern[bytes], str, Role | None], ...] = (
    (re.compile(rb"\nOutput length exceeded.*"), "a reply was cut off at the output limit", None),
    (re.compile(rb"\nSUMMARIZATION: Short summary succeeded"), "a short summary has no usage", "side"),
    (
        re.compile(rb"\n(?:%b|SUMMARIZATION: \w+ summary failed).*" % FAILED),
        "a request failed, and may have been billed",
        None,
    ),
)
HAD_RETRIES = re.compile(rb'"n_retries":\s*[1-9]')
RETRY = re.compile(rb"Trial (\S+) failed with exception .*Retrying")
LATER_TRAJECTORY = re.compile(r"trajectory\.(summarization|cont)-.*\.json")


def read_trial(source: Source, evidence: Evidence) -> None:
    folder = source.parent
    trial, concluded = _load_trial(source, evidence)
    config = trial.config
    configured = config.agent.name or config.agent.import_path or ""
    name = configured if config.agent.name else trial.agent_info.name or configured
    model = provider_and_model(config.agent.model_name)[1]
    placement = Agent(
        agent_id=trial.trial_name,
        arm=config.trials_dir.replace("\\", "/").rstrip("/").rpartition("/")[2] or folder.parent.name,
        variant=variant(configured, model, digest(config.agent.kwargs or None)[:6]),
        instance=trial.task_name,
        # A named task is the same task whichever folder it was loaded from; a number is not.
        suite=trial.source.rpartition("/")[2] if trial.source and trial.task_name.isdigit() else None,
        batch=f"{trial.started_at or 'unfinished'} {trial.trial_name}",
    )
    steps = trial.step_results or [Stage(step_name=step.name) for step in (folder / "steps").children()]
    evidence.agents.append(placement)
    for stage in steps or [trial]:
        logs = (folder / "steps" / stage.step_name.rpartition("/")[2] if steps else folder) / "agent"
        # A resumed agent's later trajectories repeat the earlier ones, so they are one session.
        apart = steps and not config.agent.resume_trajectory and stage is not steps[0]
        session = f"{trial.trial_name}/{stage.step_name}" if apart else trial.trial_name
        if apart:  # the trial's own time holds this step's
            evidence.agents.append(msgspec.structs.replace(placement, agent_id=session, duration_s=0.0))
        if name in NO_MODEL or (concluded and not steps and _never_started(trial)):
            evidence.totals.append(zero_total(session))
        elif not read_native_logs(logs, name, placement, evidence):
            _read_stage(source, evidence, stage, logs, session, Producer(name, config.agent.model_name))
    spells = [duration(stage.agent_execution) for stage in steps or [trial]]
    placement.duration_s = None if None in spells else sum(filter(None, spells))
    placement.finished = concluded

    if not _never_started(trial):
        evidence.gaps += _uncounted_calls(folder, trial, name)
    if name not in NO_MODEL and _was_retried(folder, trial):
        reason = "Harbor deletes a failed try before it retries"
        evidence.gaps.append(Gap(agent_id=trial.trial_name, reason=reason, unit="run", closable=False))
    if config.user_agent:
        _read_simulated_user(source, evidence, trial.trial_name)
    evidence.outcomes.append(outcome_of(trial) if concluded else Outcome(agent_id=trial.trial_name, reason="no result"))


def _load_trial(source: Source, evidence: Evidence) -> tuple[Trial, bool]:
    """The trial's result; failing that, what its configuration says of it."""
    config_file = source
    if source.name == "result.json":
        try:
            return parse(TRIAL, source.read()), True
        except UNDECODABLE as error:
            if not (found := source.parent.find("config.json")):
                raise
            config_file = found
            evidence.problem("unreadable", decode_cause(error))
    config = parse(CONFIG, config_file.read())
    task = config.task.name or (config.task.path or "").rstrip("/").rpartition("/")[2]
    name = config.trial_name
    return Trial(trial_name=name, task_name=task or name, source=config.task.source, config=config), False


def _never_started(trial: Trial) -> bool:
    return bool(trial.exception_info and trial.environment_setup and not (trial.agent_execution or trial.agent_result))


def _read_stage(source: Source, evidence: Evidence, stage: Stage, logs: Source, session: str, agent: Producer) -> None:
    tree = Tree(source, evidence, session)
    tree.producer = agent
    if first := logs.find("trajectory.json"):
        tree.add_file(first, session)
    # A summary that failed half-way, or a trial that was killed, leaves files that nothing refers to.
    for file in logs.children():
        if part := LATER_TRAJECTORY.fullmatch(file.name):
            tree.add_file(file, session, as_child=part[1] == "summarization")

    result = stage.agent_result or Context()
    stated = Metrics(result.n_input_tokens, result.n_output_tokens, result.n_cache_tokens, result.cost_usd)
    if not first:
        tree.lose("the trial has no trajectory", session, as_child=False)
    tree.close(stated if stated.prompt_tokens else tree.final, covers_all=bool(stated.prompt_tokens))

    failure = stage.exception_info
    refused = failure is not None and rejected(f"{failure.exception_type} {failure.exception_message}")
    if refused and first and not tree.tokens:
        evidence.totals.append(zero_total(session))
    if failure and not refused and not GRADING_FAILURE.search(failure.exception_type):
        notes = result.metadata or {}
        asked, answers = notes.get("n_episodes"), notes.get("api_request_times_msec")
        all_answered = type(asked) is int and isinstance(answers, list) and len(answers) - tree.subagent_calls >= asked
        if not all_answered:
            reason = "the agent was stopped, perhaps during a call"
            evidence.gaps.append(Gap(agent_id=session, reason=reason, closable=False))


def _read_simulated_user(source: Source, evidence: Evidence, session: str) -> None:
    user = f"{session}/user"
    trajectory = source.parent.find("user-agent/trajectory.json")
    evidence.agents.append(Agent(agent_id=user, parent_id=session, role="side", logged=trajectory is not None))
    if trajectory:
        tree = Tree(source, evidence, user)
        tree.add_file(trajectory, user)
        tree.close(None)


def _uncounted_calls(folder: Source, trial: Trial, agent: str) -> Iterator[Gap]:
    """What only the trial's plain-text log shows. Any agent may be built on Terminus."""
    gap = partial(Gap, agent_id=trial.trial_name, closable=False)
    log = folder.find("trial.log")
    if log is None:
        if agent == TERMINUS:
            yield gap(reason="trial.log is missing, and nothing else shows replies that were cut off")
        return
    lines = b"\n" + log.read()
    for pattern, reason, role in UNCOUNTED:
        for match in pattern.finditer(lines):
            if not rejected(match[0].decode("latin-1")):
                yield gap(reason=reason, role=role, file=log.label, line=lines.count(b"\n", 0, match.end()))


def _was_retried(folder: Source, trial: Trial) -> bool:
    """If the job had retries and its log does not say whose, any trial may have been."""
    job = folder.find("../result.json")
    if not (job and HAD_RETRIES.search(job.head)):
        return False
    log = folder.find("../job.log")
    retried = RETRY.findall(log.read()) if log else []
    return not retried or trial.trial_name.encode() in retried
