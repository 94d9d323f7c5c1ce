"""One trial's folder as evidence."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from fullcount.formats.atif.converters import TERMINUS
from fullcount.formats.atif.terminus import uncounted_calls
from fullcount.formats.evidence import Agent, Evidence, Outcome
from fullcount.formats.harbor import native
from fullcount.formats.harbor.artifacts import check_artifacts
from fullcount.formats.harbor.converted import read_converted
from fullcount.formats.harbor.judge import read_verifier
from fullcount.formats.harbor.outcome import ending_of, outcome_of
from fullcount.formats.harbor.results import CONFIG, TRIAL, Stage, Trial, duration
from fullcount.formats.harbor.seeds import drop_seed, starts_with_resume
from fullcount.formats.harbor.session import Session
from fullcount.formats.kit.counts import has_usage, zero_total
from fullcount.formats.kit.documents import extract_once, parse
from fullcount.formats.kit.fields import digest, seconds
from fullcount.formats.kit.nested import adopt, give_role
from fullcount.formats.kit.runs import variant
from fullcount.formats.kit.sellers import provider_and_model
from fullcount.formats.source import UNDECODABLE, Source, decode_cause

LOG = "trial.log"
NO_MODEL = ("oracle", "nop")
REGRADED = "a regrade's agent, whose calls are its source trial's"
HAD_RETRIES = re.compile(rb'"n_retries":\s*[1-9]')
RETRY = re.compile(rb"Trial (\S+) failed with exception .*Retrying")


def read_trial(source: Source, evidence: Evidence) -> None:
    folder = source.parent
    trial, concluded = _load_trial(source, evidence)
    config = trial.config
    model = provider_and_model(config.agent.model_name)[1]
    run = Agent(
        agent_id=trial.trial_name,
        arm=config.trials_dir.replace("\\", "/").rstrip("/").rpartition("/")[2] or folder.parent.name,
        variant=variant(
            config.agent.name or config.agent.import_path or "", model, digest(config.agent.kwargs or None)[:6]
        ),
        instance=trial.task_name,
        # A named task is the same task whichever folder it was loaded from; a number is not.
        suite=trial.source.rpartition("/")[2] if trial.source and trial.task_name.isdigit() else None,
        batch=f"{trial.started_at or 'unfinished'} {trial.trial_name}",
        finished=concluded,
    )
    evidence.agents.append(run)
    steps = trial.step_results or [Stage(step_name=step.name) for step in (folder / "steps").children()]
    stages = [(step, folder / "steps" / step.step_name.rpartition("/")[2]) for step in steps] or [(trial, folder)]

    listed = {place.name for _, place in stages}
    if any((step / "agent").children() for step in (folder / "steps").children() if step.name not in listed):
        reason = "a step has logs, and the trial's result does not list it"
        evidence.gap(run.agent_id, reason, unit="run", closable=False)

    if config.source_trial:
        run.unlogged = REGRADED
        evidence.add(zero_total(run.agent_id, "harbor"))
    elif concluded and not steps and _never_started(trial, trial.environment_setup):
        evidence.add(zero_total(run.agent_id, "harbor"))
    else:
        started = [(stage, place) for stage, place in stages if not (steps and _never_started(stage, concluded))]
        times = [duration(stage.agent_execution) for stage, _ in started]
        run.duration_s = None if None in times else sum(filter(None, times))
        _read_work(source, trial, run, started, evidence)
    for stage, place in stages:
        name = "/".join(filter(None, (run.agent_id, stage.step_name, "judge")))
        read_verifier(place / "verifier", replace(run, agent_id=name, role="judge", unlogged=None), evidence)
    if not config.source_trial:
        for place in {place.path: place for place in (folder, *(place for _, place in stages))}.values():
            check_artifacts(place / "artifacts", run, seconds(trial.started_at), evidence)
    outcome = outcome_of(trial) if concluded else Outcome(agent_id=trial.trial_name, reason="no result")
    if concluded and not config.source_trial:
        drivers = [agent for agent in evidence.agents if not (agent.parent_id or agent.role == "judge")]
        outcome.ending = ending_of(trial, drivers)
    evidence.outcomes.append(outcome)


def _load_trial(source: Source, evidence: Evidence) -> tuple[Trial, bool]:
    """The trial's result; failing that, what its configuration or its folder's name says of it."""
    if source.name == LOG:
        name = source.parent.name
        evidence.problem("unreadable", "the trial's result.json and config.json are missing or damaged")
        return Trial(trial_name=name, task_name=name.rpartition("__")[0]), False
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


def _never_started(stage: Stage, was_prepared: object) -> bool:
    return bool(stage.exception_info and was_prepared and not (stage.agent_execution or stage.agent_result))


def _read_work(
    source: Source, trial: Trial, run: Agent, stages: list[tuple[Stage, Source]], evidence: Evidence
) -> None:
    folder = source.parent
    log = folder.find(LOG)
    sessions = list(_sessions(source, trial, run, stages))
    if all(session.name in NO_MODEL and not session.custom for session in sessions):
        evidence.add(zero_total(run.agent_id, "harbor"))
        return
    if trial.config.agent.load_trajectory or (log and sessions[0].name != TERMINUS and starts_with_resume(log.read())):
        sessions[0].seeded = True
    evidence.agents += [session.row for session in sessions[1:]]
    turns = 0
    for session in sessions:
        found = Evidence()
        turns += _read_session(session, found)
        if session.row.role:  # all that a simulated user spends is in its role, its helpers and summaries too
            give_role(found, session.row.role)
        evidence.merge(found)

    if log:  # any agent may be built on Terminus
        evidence.gaps += uncounted_calls(log, run.agent_id, turns)
    elif any(session.name == TERMINUS for session in sessions):
        reason = "trial.log is missing, and nothing else shows replies that were cut off"
        evidence.gap(run.agent_id, reason, closable=False)
    if _was_retried(folder, trial):
        evidence.gap(run.agent_id, "Harbor deletes a failed try before it retries", unit="run", closable=False)
    last = stages[-1][0]
    if trial.exception_info and not (last.exception_info or last.verifier):  # cancelled during a step
        run.finished = False


def _sessions(source: Source, trial: Trial, run: Agent, stages: list[tuple[Stage, Source]]) -> Iterator[Session]:
    agent, user = trial.config.agent, trial.config.user_agent
    name = agent.name or trial.agent_info.name or agent.import_path or ""
    began = seconds(trial.started_at)
    # With a simulated user, the totals in the result are the user's.
    own = [(replace(stage, agent_result=None) if user else stage, place / "agent") for stage, place in stages]
    if own and own[-1][0] is not trial and not own[-1][1].children():  # a step's logs move to its folder once it ends
        own[-1] = own[-1][0], source.parent / "agent"
    for number, parts in enumerate([own] if agent.resume_trajectory and own else [[stage] for stage in own]):
        # The trial's own time holds every session's.
        row = replace(run, agent_id=f"{run.agent_id}/{parts[0][0].step_name}", duration_s=0.0) if number else run
        yield Session(source, row, name, agent, trial.agent_info.version, parts, began)
    if user:
        row = replace(run, agent_id=f"{run.agent_id}/user", role="judge")
        parts = [(stage, place / "user-agent") for stage, place in stages]
        yield Session(source, row, user.name or user.import_path or "", user, None, parts, began)


def _read_session(session: Session, evidence: Evidence) -> int:
    """From the agent's own logs if they hold usage. Returns how many turns Terminus should have logged."""
    found, unread = native.read_own_logs(session)
    if has_usage(found):
        native.compare_with_harbor(session, found)
        drop_seed(session, found)
        native.doubt_beside_logs(session, unread, found)
        session.add_billing(found)
        adopt(found, session.row, evidence)
        return 0
    converted = Evidence(problems=found.problems)
    tree = read_converted(session, converted)
    native.doubt_beside_conversion(session, unread, tree.visited, converted)
    converted.assign_gaps(session.row.agent_id)
    session.add_billing(converted)
    evidence.merge(converted)
    return tree.turns if session.name == TERMINUS else 0


def _was_retried(folder: Source, trial: Trial) -> bool:
    """If the job had retries and its log does not say whose, any trial may have been."""
    job = folder.find("../result.json")
    if not (job and HAD_RETRIES.search(job.head)):
        return False
    log = folder.find("../job.log")
    retried = extract_once(log, _retried) if log and log.head else None
    return not retried or trial.trial_name.encode() in retried


def _retried(job_log: Source) -> frozenset[bytes]:
    return frozenset(RETRY.findall(job_log.read()))
