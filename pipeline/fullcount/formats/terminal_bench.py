"""Terminal-Bench 1: a run's `results.json` and `run_metadata.json`, and a folder per trial with the agent's logs."""

import re
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw, Struct

from fullcount.formats.evidence import Agent, Call, Ending, Evidence, Outcome, Total
from fullcount.formats.kit import writers
from fullcount.formats.kit.counts import Counts, convert, has_usage, known_tokens, zero_total
from fullcount.formats.kit.documents import beside_named, extract_once, parse, stored_names
from fullcount.formats.kit.fields import digest, mapping, seconds, text
from fullcount.formats.kit.nested import adopt, doubt_unread, files_below, read_logs
from fullcount.formats.kit.responses import add_response
from fullcount.formats.kit.runs import variant
from fullcount.formats.kit.sellers import provider_and_model, seller
from fullcount.formats.kit.signs import entry_named
from fullcount.formats.source import UNDECODABLE, Source

RESULTS, METADATA = "results.json", "run_metadata.json"
TRIAL_START = rb'\{\s*(?:"id":\s*"[^"]*",\s*)?"trial_name":\s*"[^"]*",\s*"task_id":'
IS_TRIAL = re.compile(rb"\A\s*" + TRIAL_START)
IS_RUN = re.compile(rb'\A\s*\{[^{]*"results":\s*\[\s*' + TRIAL_START)
IS_METADATA = re.compile(rb'\A\s*\{\s*"run_id":.*"agent_name":.*"no_rebuild":', re.DOTALL)
TRIAL_NAME = re.compile(r".*\.(\d{1,6})-of-\d+\.(.*)")
RENAMED = re.compile(r"(?:results?[_.-])?(.*?)(?:[_.-]?(?:(?:run_)?meta(?:data)?|results?))?\.json")
UNNAMED = re.compile(r"\d{4}-\d\d-\d\d__[\d-]+|(?:run|attempt|trial)?[_-]?\d*|runs|results|outputs?|logs|\.*")
NO_LOG = re.compile(r"panes|episode-\d+|results\.json|commands\.txt|tests\.log|.*\.cast")
COMPLETE = re.compile(r"task_complete\W{1,9}true")
OWN_AGENTS = ("terminus", "terminus-1", "terminus-2", "mcp-terminus", "naive")
MOST_EPISODES = 50  # the default of Terminus 1
NO_MODEL = ("oracle", "nop")
ENDINGS: dict[object, Ending] = {
    "unset": "finished",
    "none": "finished",
    "test_timeout": "finished",
    "agent_timeout": "timeout",
    "context_length_exceeded": "limit",
    "output_length_exceeded": "limit",
    "fatal_llm_parse_error": "crash",
    "unknown_agent_error": "crash",
    "agent_installation_failed": "crash",
}


class Trial(Struct, gc=False):
    trial_name: str
    task_id: str
    id: Any = None
    is_resolved: bool | None = None
    failure_mode: str | None = None
    total_input_tokens: Any = None
    total_output_tokens: Any = None
    agent_started_at: Any = None
    agent_ended_at: Any = None


class Results(Struct):
    results: list[Trial]


class Launch(Struct):
    agent_name: Any = None
    model_name: Any = None


class Request(Struct):
    """LiteLLM's record of an episode's last request. The rest of it holds settings."""

    messages: list[Raw] = []
    original_response: Any = None
    litellm_params: Any = None


TRIAL, RUN, LAUNCH, REQUEST = (msgspec.json.Decoder[Any](kind) for kind in (Trial, Results, Launch, Request))


def entry(folder: Source, names: set[str]) -> str | None:
    return entry_named(RESULTS, folder, names, _is_trial)


def _is_trial(file: Source) -> bool:
    return bool(IS_TRIAL.match(file.head)) and b'"instruction":' in file.head


def recognises(source: Source) -> bool:
    if source.name == "run.log":
        return any(map(source.parent.find, (METADATA, "tb.lock")))
    return _is_trial(source) or bool(IS_RUN.match(source.head) or IS_METADATA.match(source.head))


def read(source: Source, evidence: Evidence) -> None:
    if _is_trial(source):
        trial: Trial = parse(TRIAL, source.read())
        in_own_folder = source.parent.name == trial.trial_name
        results = source / (f"../../../{RESULTS}" if in_own_folder else f"../{RESULTS}")
        _add_trial(trial, *_launch(results), source, in_own_folder or source.name == RESULTS, evidence)
    elif IS_RUN.match(source.head):
        launch, arm = _launch(source)
        tasks = set(extract_once(source.parent, stored_names))
        for trial in {(trial.id, trial.trial_name): trial for trial in parse(RUN, source.read()).results}.values():
            own = trial.task_id in tasks and source.parent.find(f"{trial.task_id}/{trial.trial_name}/{RESULTS}")
            if own and _is_trial(own):
                evidence.follow.append(own.path)
            else:
                _add_trial(trial, launch, arm, source, False, evidence)


def _launch(results: Source) -> tuple[Launch, str]:
    """The run's settings, and its arm: the name that the user gave its file or folder, else the agent's."""
    renamed = RENAMED.fullmatch(results.name)
    stem, folder = renamed[1] if renamed else results.name, results.parent
    beside = beside_named(results, stem) if stem else []
    launch = Launch()
    for file in filter(None, (folder.find(METADATA), *sorted(beside, key=lambda file: -len(file.name)))):
        if file.name.endswith(".json") and IS_METADATA.match(file.head):
            with suppress(*UNDECODABLE):
                launch = parse(LAUNCH, file.read())
    names = (stem, *reversed(folder.label.split("/")))
    given = next((name for name in names if not UNNAMED.fullmatch(name)), None)
    return launch, given or text(launch.agent_name) or folder.name


def _add_trial(trial: Trial, launch: Launch, arm: str, source: Source, has_logs: bool, evidence: Evidence) -> None:
    name, (provider, model) = text(launch.agent_name), provider_and_model(text(launch.model_name))
    numbered = TRIAL_NAME.fullmatch(trial.trial_name)
    attempt, run_id = numbered.groups() if numbered else (None, trial.trial_name)
    start, end = seconds(trial.agent_started_at), seconds(trial.agent_ended_at)
    prompt = evidence.count(trial.total_input_tokens, "total_input_tokens")
    output = evidence.count(trial.total_output_tokens, "total_output_tokens")
    # A failure to parse the tests' output overwrites the agent's own, but only an agent that returned has tokens.
    ending = ENDINGS.get(trial.failure_mode, "finished" if prompt else None) if start else None
    run = Agent(
        agent_id=f"{trial.trial_name}:{digest(trial.id, trial.agent_started_at)[:8]}",
        name=name,
        arm=arm,
        variant=variant(name, model),
        instance=trial.task_id,
        attempt=attempt,
        batch=run_id,
        finished=True,
        duration_s=end - start if start and end and end >= start else None,
    )
    evidence.agents.append(run)
    reason = None if trial.is_resolved is not None else f"the tests gave no verdict ({_failure(trial)})"
    evidence.outcomes.append(Outcome(agent_id=run.agent_id, resolved=trial.is_resolved, ending=ending, reason=reason))

    found = _read_logs(source.parent, launch, run, ending) if has_logs else None
    counter = "terminus" if name in OWN_AGENTS else name or "unnamed"
    writer = writers.of(source, f"terminal-bench/{counter}")
    if found:
        logged = sum(map(known_tokens, (*found.calls, *found.totals)))
        if not writer.tokenizer and (prompt or 0) > logged:
            reason = "the agent states usage that the logs in its folder do not show"
            found.gap(None, reason, role="unattributed", unit="run", closable=False)
        adopt(found, run, evidence)
    elif prompt:
        total = Total(agent_id=run.agent_id, series=run.agent_id, provider=provider, model=model)
        convert(total, Counts(prompt, output), writer, evidence)
        evidence.totals.append(total)
    elif name in NO_MODEL:
        evidence.totals.append(zero_total(run.agent_id, "terminal-bench"))
    else:
        reason = "the trial states no tokens" + ("" if ending == "finished" else f" ({_failure(trial)})")
        evidence.gap(run.agent_id, reason, unit="run", closable=False)


def _failure(trial: Trial) -> str:
    mode = trial.failure_mode or ""
    return mode.replace("_", " ") if mode in (*ENDINGS, "parse_error") else "unknown failure"


def _read_logs(folder: Source, launch: Launch, run: Agent, ending: Ending | None) -> Evidence | None:
    """The calls in a trial's folder, or None if nothing there holds usage."""
    found = Evidence()
    places = (folder / "agent-logs", folder / "sessions")
    logs = (file for place in places for file in files_below(place, lambda file: NO_LOG.fullmatch(file.name)))
    unread = read_logs(logs, found, leave=("terminal_bench",))
    _read_episodes(folder / "agent-logs", launch, Agent(agent_id=f"{run.agent_id}/terminus"), ending, found)
    if not has_usage(found):
        return None
    for file, _ in unread:
        doubt_unread(file, found)
    return found


def _read_episodes(logs: Source, launch: Launch, agent: Agent, ending: Ending | None, found: Evidence) -> None:
    """Terminus keeps one response an episode. A request with more or fewer messages than are due shows lost calls."""
    numbered = {folder.name.removeprefix("episode-"): folder for folder in logs.children()}
    episodes = [numbered[number] for number in sorted(filter(str.isdecimal, numbered), key=int)]
    if not episodes:
        return
    provider, model = provider_and_model(text(launch.model_name))
    due, said_done = 1, 0
    for episode in episodes:
        file, own, request, response = episode.find("debug.json"), Evidence(), Request(), None
        with suppress(*UNDECODABLE):
            request = parse(REQUEST, file.read()) if file else request
            response = request.original_response
            response = msgspec.json.decode(response) if isinstance(response, str) else response
        call_id = f"{agent.agent_id}/{episode.name}"
        if not (call := add_response(own, response, agent.agent_id, call_id)):
            own.calls.append(call := Call(call_id=call_id, agent_id=agent.agent_id))
        call.model = call.model or model
        call.provider = call.provider or seller(provider, model, mapping(request.litellm_params).get("api_base"))
        if response and len(request.messages) != due:
            gap = own.gap(agent.agent_id, "Terminus keeps no record of a retried reply or a summary", closable=False)
            gap.lost = "reply" if len(request.messages) > due else "compaction"
        said_done = said_done + 1 if COMPLETE.search(str(request.original_response)) else 0
        due = (len(request.messages) or due) + 2
        found.merge(own, (file or episode).label)
    is_done = said_done >= (2 if launch.agent_name == "terminus-2" else 1)  # Terminus 2 asks the model to confirm
    agent.finished = ending == "finished" and (is_done or len(episodes) == MOST_EPISODES)
    found.agents.append(agent)
