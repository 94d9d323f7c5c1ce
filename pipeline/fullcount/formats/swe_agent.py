"""SWE-agent: one `.traj` document per run. It keeps only totals, which its own tokenizer counted."""

import re
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw, Struct

from fullcount.formats.evidence import Agent, Call, Ending, Evidence, Total, amount
from fullcount.formats.kit import writers
from fullcount.formats.kit.counts import convert, counts_in
from fullcount.formats.kit.documents import ABSENT, parse
from fullcount.formats.kit.fields import digest, mapping, objects, text
from fullcount.formats.kit.runs import arm_of
from fullcount.formats.kit.sellers import provider_and_model, seller
from fullcount.formats.kit.tools import ToolLog
from fullcount.formats.source import UNDECODABLE, Source

SUFFIX = ".traj"
IN_HARBOR = "swe-agent.trajectory.json"
START = re.compile(rb'\A\s*\{\s*"(?:environment|trajectory|attempts|history|info)":')
STEPS = re.compile(
    rb'\A\s*\{\s*(?:"environment":\s*"[^"]*",\s*)?(?:"attempts":\s*\[\s*\{\s*)?'
    rb'"trajectory":\s*\[\s*\{\s*"action":\s*"(?:[^"\\]++|\\.)*+",\s*"observation":'
)
DEBUG_LOG = re.compile(r"(.+)\.(?:trace|debug|info)\.log")
MOST_CALLS = 100_000
# By the first of these that the exit status holds: `submitted (exit_cost)` is a limit.
ENDINGS: dict[str, Ending] = {
    "exit_cost": "limit",
    "exit_context": "limit",
    "exit_total_execution_time": "timeout",
    "exit_command_timeout": "timeout",
    "exit_api": "provider_error",
    "exit_forfeit": "finished",
    "exit_command": "finished",
    "exit_": "crash",
    "submitted": "finished",
}


class Message(Struct, gc=False):
    role: Any = None
    content: Raw = ABSENT
    tool_calls: Any = None
    tool_call_ids: Any = None
    is_demo: Any = None


class Attempt(Struct):
    history: list[Message] | None = None


class Trajectory(Attempt):
    info: dict[str, Any] = {}
    replay_config: Any = None  # a JSON string, in newer versions
    attempts: list[Attempt] = []  # of a retry loop; `info` then sums them, with the reviewer


DECODER = msgspec.json.Decoder(Trajectory)


def recognises(source: Source) -> bool:
    return _is_trajectory(source) or _is_debug_log(source)


def _is_trajectory(source: Source) -> bool:
    head = source.head
    if source.name.endswith((SUFFIX, IN_HARBOR)):
        return bool(START.match(head)) and b'"mini_version"' not in head
    return bool(STEPS.match(head)) and (b'"response":' in head and b'"thought":' in head)


def _is_debug_log(source: Source) -> bool:
    """They repeat the running totals."""
    if log := DEBUG_LOG.fullmatch(source.name):
        return source.parent.find(log[1] + SUFFIX) is not None
    return source.name == "run_batch.log" and source.parent.find("run_batch.config.yaml") is not None


def read(source: Source, evidence: Evidence) -> None:
    if not _is_trajectory(source):
        return
    content, folder = source.read(), source.parent
    instance = source.name.removesuffix(".json").removesuffix(SUFFIX)
    agent = Agent(agent_id=f"swe-agent:{digest(content)}", name="swe-agent", instance=instance)
    agent.arm = arm_of(folder.parent if folder.name == instance else folder)
    agent.batch = None if "instance" in source.options.placed else agent.agent_id
    evidence.agents.append(agent)  # first, so that a damaged file is a gap in the right run
    run = parse(DECODER, content)
    status = text(run.info.get("exit_status"))
    agent.finished = status is not None
    agent.ending = next((ending for word, ending in ENDINGS.items() if word in (status or "")), None)

    stats, settings = mapping(run.info.get("model_stats")), _model_settings(run.replay_config)
    provider, model = provider_and_model(text(settings.get("name")))
    total = Total(agent_id=agent.agent_id, series=agent.agent_id, model=model)
    total.provider = seller(provider, model, settings.get("api_base"))
    total.cost_reported_usd = amount(stats.get("instance_cost")) or None
    counts = counts_in(stats, ("tokens_sent", "tokens_received"), evidence)
    writer = writers.of(source, "SWE-agent")
    evidence.writer = writer.name
    if counts.prompt:
        convert(total, counts, writer, evidence)
        evidence.totals.append(total)
    else:
        evidence.gap(agent.agent_id, "the trajectory states no tokens", unit="run")
    asked = min(evidence.count(stats.get("api_calls"), "api_calls") or 0, MOST_CALLS)
    calls = [
        Call(call_id=f"{agent.agent_id}/{number}", agent_id=agent.agent_id, model=model) for number in range(asked)
    ]
    _describe(calls, [message for attempt in run.attempts or [run] for message in attempt.history or []])
    evidence.calls += calls


def _model_settings(config: object) -> dict[str, Any]:
    if isinstance(config, str):
        with suppress(*UNDECODABLE):
            config = msgspec.json.decode(config)
    return mapping(mapping(mapping(config).get("agent")).get("model"))


def _describe(calls: list[Call], history: list[Message]) -> None:
    """Give each call its reply's tools and sizes. A last step that the harness made up has no call left."""
    unused, tools = iter(calls), ToolLog()
    for message in (message for message in history if not message.is_demo):
        if isinstance(message.tool_call_ids, list) and message.tool_call_ids:
            tools.answered(text(message.tool_call_ids[0]), len(message.content))
        elif message.role == "assistant" and (call := next(unused, None)):
            call.reply_bytes = len(message.content) + len(str(message.tool_calls or ""))
            for use in objects(message.tool_calls):
                tools.used(call, text(use.get("id")), str(mapping(use.get("function")).get("name")))
    tools.finish()
