"""tau2-bench: one results file per launch. The simulated user is a model too, and counts as a judge."""

import math
import re
from collections import Counter
from typing import Any

import msgspec
from msgspec import Raw, Struct

from fullcount.formats.evidence import Agent, Call, Ending, Evidence, Label, Outcome, Role, amount
from fullcount.formats.kit import writers
from fullcount.formats.kit.documents import ABSENT, parse
from fullcount.formats.kit.fields import digest, mapping, objects, text
from fullcount.formats.kit.responses import add_response
from fullcount.formats.kit.runs import finite, variant
from fullcount.formats.kit.sellers import provider_and_model, seller
from fullcount.formats.kit.tools import ToolLog
from fullcount.formats.kit.usage import add_usage
from fullcount.formats.source import Source

IS_RESULTS = re.compile(rb'\A\s*\{[^{]*"info":\s*\{[^{]*"num_trials":[^{]*"(?:user|agent)_info":')
BUILT_IN = ("llm_agent", "llm_agent_gt", "llm_agent_solo", "user_simulator", "dummy_user")
ENDINGS: dict[object, Ending] = {
    "user_stop": "finished",
    "agent_stop": "finished",
    "max_steps": "limit",
    "too_many_errors": "limit",
    "context_window_exceeded": "limit",
    "timeout": "timeout",
    "agent_error": "crash",
    "unexpected_error": "crash",
    "infrastructure_error": "provider_error",
}
ENDS_BETWEEN_CALLS = ("user_stop", "agent_stop", "max_steps", "too_many_errors", "timeout", "agent_error", "user_error")


class Participant(Struct):
    implementation: Any = None
    llm: Any = None
    llm_args: Any = None


class Info(Struct):
    agent_info: Participant
    user_info: Participant
    environment_info: dict[str, Any] = {}


class Task(Struct, gc=False):
    id: str | int
    initial_state: Any = None


class Message(Struct, gc=False):
    role: str
    id: Any = None  # of the tool use that it answers
    content: Raw = ABSENT
    tool_calls: Any = None
    turn_idx: Any = None
    timestamp: Any = None
    cost: Any = None
    usage: Any = None
    raw_data: Any = None  # the whole response; in older versions only its first choice


class Simulation(Struct):
    id: str
    task_id: str | int
    trial: int | None = None
    duration: Any = None
    termination_reason: str | None = None
    agent_cost: Any = None
    user_cost: Any = None
    reward_info: Any = None
    messages: list[Message] | None = None
    review: Any = None
    user_only_review: Any = None
    hallucination_check: Any = None
    hallucination_retries_used: Any = None


class Results(Struct):
    info: Info
    timestamp: Any = None
    tasks: list[Task] = []
    simulations: list[Simulation] = []
    simulation_index: list[Simulation] | None = None  # where each simulation has a file of its own


RESULTS, SIMULATION = msgspec.json.Decoder(Results), msgspec.json.Decoder(Simulation)


def recognises(source: Source) -> bool:
    if IS_RESULTS.match(source.head):
        return True
    results = source.path.endswith(f"/simulations/{source.name}") and source.find("../../results.json")
    return bool(results and IS_RESULTS.match(results.head))


def read(source: Source, evidence: Evidence) -> None:
    if not IS_RESULTS.match(source.head):
        return
    launch = parse(RESULTS, source.read())
    info, domain = launch.info, text(launch.info.environment_info.get("domain_name"))
    apart = (source.parent / "simulations").children() if source.name == "results.json" else []
    stored = [parse(SIMULATION, file.read()) for file in apart if not IS_RESULTS.match(file.head)]
    simulations = {run.id: run for run in (*(launch.simulation_index or ()), *launch.simulations, *stored)}
    preloaded = {task.id: len(objects(mapping(task.initial_state).get("message_history"))) for task in launch.tasks}
    assistant, user = info.agent_info, info.user_info
    model, user_model = (provider_and_model(text(side.llm))[1] for side in (assistant, user))
    setup = variant(text(assistant.implementation), digest(assistant.llm_args)[:6], user_model and f"user {user_model}")
    repeats: Counter[object] = Counter()  # launches that were merged into one file number their trials alike
    for run in simulations.values():
        repeats[run.task_id, run.trial] += 1
        instance = f"{domain}/{run.task_id}" if domain else str(run.task_id)
        agent = Agent(agent_id=run.id, name=text(assistant.implementation), variant=setup, instance=instance)
        agent.arm, agent.attempt = model or agent.name, str((run.trial or 0) + 1)
        agent.batch = f"{launch.timestamp or source.label} {repeats[run.task_id, run.trial]:06}"
        agent.finished, agent.duration_s = run.termination_reason in ENDS_BETWEEN_CALLS, amount(run.duration)
        evidence.agents.append(agent)
        evidence.labels += [Label(instance=instance, name="domain", value=domain)] if domain else []
        _add_outcome(run, evidence)
        _add_calls(run, info, preloaded.get(run.task_id, 0), source, evidence)
        _add_gaps(run, evidence)


def _add_outcome(run: Simulation, evidence: Evidence) -> None:
    reward = finite(mapping(run.reward_info).get("reward"))
    outcome = Outcome(agent_id=run.id, ending=ENDINGS.get(run.termination_reason))
    if run.termination_reason == "infrastructure_error":
        outcome.kind, outcome.reason = "exclude_run", "the simulation's infrastructure failed"
    elif reward is not None:
        outcome.resolved, outcome.score = abs(reward - 1) <= 1e-6, reward
    evidence.outcomes.append(outcome)


def _add_calls(run: Simulation, info: Info, preloaded: int, source: Source, evidence: Evidence) -> None:
    tools = ToolLog()
    for number, message in enumerate(run.messages or ()):
        if message.role == "tool":
            tools.answered(text(message.id), len(message.content))
        is_scripted = not message.usage and number < (preloaded or int(message.role == "assistant"))
        if message.role in ("tool", "system") or is_scripted:
            continue
        speaker = info.user_info if message.role == "user" else info.agent_info
        provider, model = provider_and_model(text(speaker.llm))
        # Anyone's own agent may make several calls for one message, and pass on the usage of one.
        name = "tau2-bench" if speaker.implementation in BUILT_IN else f"tau2-bench/{text(speaker.implementation)}"
        writer = writers.of(source, name, provider=provider)
        call_id, response = f"{run.id}/{message.turn_idx or number}", mapping(message.raw_data)
        call = add_response(evidence, response, run.id, call_id, writer=writer) if response.get("usage") else None
        if call is None:
            evidence.calls.append(call := Call(call_id=call_id, agent_id=run.id))
            add_usage(call, message.usage, evidence, writer)
        call.role, call.model = "judge" if message.role == "user" else None, call.model or model
        call.provider = call.provider or seller(provider, model, mapping(speaker.llm_args).get("api_base"))
        call.timestamp, call.tools = text(message.timestamp), None
        call.cost_reported_usd = call.cost_reported_usd or amount(message.cost) or None
        call.reply_bytes = len(message.content) + (len(str(message.tool_calls)) if message.tool_calls else 0)
        for use in objects(message.tool_calls) if call.role is None else ():
            tools.used(call, text(use.get("id")), str(use.get("name")))
    tools.finish()


def _add_gaps(run: Simulation, evidence: Evidence) -> None:
    def add(reason: str, role: Role | None = None) -> None:
        evidence.gap(run.id, reason, role=role, unit="run", closable=False)

    messages = run.messages or []
    if not any(message.usage for message in messages):
        add("the simulation holds no usage")
    elif any(message.turn_idx not in (None, number) for number, message in enumerate(messages)):
        add("messages are missing or repeated")
    elif not (_adds_up(messages, "assistant", run.agent_cost) and _adds_up(messages, "user", run.user_cost)):
        add("a total disagrees with its calls")
    judged = mapping(run.reward_info).get("nl_assertions")
    if judged or run.review or run.user_only_review or run.hallucination_check:
        add("tau2-bench does not log its judge's usage", "judge")
    if run.hallucination_retries_used:
        add("a simulation that was run again is not kept")


def _adds_up(messages: list[Message], role: str, stated: object) -> bool:
    spent = sum(amount(message.cost) or 0 for message in messages if message.role == role)
    return math.isclose(spent, amount(stated) or spent, rel_tol=1e-4, abs_tol=1e-6)
