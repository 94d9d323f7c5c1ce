"""A benchmark's `output.jsonl`: a line per instance, with the run's events and all its models' usage together."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from fullcount.formats.evidence import Agent, Evidence, Outcome
from fullcount.formats.kit.fields import digest, mapping, objects, text
from fullcount.formats.kit.runs import arm_of
from fullcount.formats.openhands.calls import Calls, Event, ending_of
from fullcount.formats.openhands.conversation import started_children
from fullcount.formats.source import Source

# A patch of any length can come before the fields that would say more.
ROW = re.compile(
    rb'\{"instance_id": ?[^,]+, ?(?:"attempt": ?\d+, ?)?"test_result": ?\{(?:"git_patch"|.*"(?:history|metadata)":)'
    rb'|\{"(?:instance_id|attempt|error)":.*"(?:agent_class": ?"\w+Agent|kind": ?"SystemPromptEvent)"'
)
TRY = re.compile(r"output\.critic_attempt_(\d+)\.jsonl")


class Row(Struct):
    instance_id: str | int
    attempt: int | None = None
    test_result: Any = None
    report: Any = None
    metadata: Any = None
    history: list[Event | list[Event]] | None = None  # at first, pairs of an action and its observation
    metrics: dict[str, Any] | None = None
    error: Any = None
    runtime_runs: Any = None


DECODER = msgspec.json.Decoder(Row)


def is_output(source: Source) -> bool:
    return bool(ROW.match(source.head))


def read_output(source: Source, evidence: Evidence) -> None:
    """A critic may have an instance tried again. Its tries are one run, graded by the one that was kept."""
    folder = source.parent
    is_plain = source.name.startswith(("output.", "output_"))
    beside = folder.children() if is_plain else []
    tries = {found[1]: file for file in beside if (found := TRY.fullmatch(file.name))}
    arm = arm_of(folder) if is_plain else source.name.removesuffix(".jsonl")
    evidence.follow += [file.path for file in tries.values()]
    for line, row in source.records(DECODER, lambda line, _, cause: evidence.problem("unplaced", cause, line)):
        instance, resolved = str(row.instance_id), _verdict(row)
        if resolved is not None and not TRY.fullmatch(source.name):
            evidence.outcomes.append(Outcome(arm=arm, instance=instance, resolved=resolved, line=line))
        if resolved is None or row.history or row.metrics:  # else it is the evaluation's line
            agent = Agent(agent_id="", name="openhands", arm=arm, instance=instance, line=line)
            _add_run(row, agent, source, evidence)
            if (row.attempt or 0) > 1 and is_plain and not all(str(n) in tries for n in range(1, row.attempt or 0)):
                evidence.gap(agent.agent_id, "an earlier try is not kept", unit="run")


def _verdict(row: Row) -> bool | None:
    result = mapping(row.test_result)
    reports = (mapping(row.report), mapping(result.get("report")), result)
    stated = (*(report.get("resolved") for report in reports), result.get("score"), result.get("result"))
    return next((value for value in stated if isinstance(value, bool)), None)


def _add_run(row: Row, agent: Agent, source: Source, evidence: Evidence) -> None:
    events = [event for item in row.history or () for event in (item if isinstance(item, list) else [item])]
    metrics, settings = row.metrics or {}, mapping(row.metadata)
    llm = mapping(settings.get("llm") or settings.get("llm_config")) or {"model": settings.get("model_name")}
    # The final file repeats the line of one of the tries.
    began = (events[0].timestamp if events else agent.arm), objects(metrics.get("costs"))[:1]
    agent.agent_id = f"openhands:{digest(agent.instance, began, row.attempt)}"
    evidence.agents.append(agent)
    calls, before = Calls(agent, agent.agent_id, events, llm, evidence), len(evidence.calls) + len(evidence.totals)
    children = started_children(events) + sum(event.action == "delegate" for event in events)
    found = calls.add_metrics(metrics)
    named = {event.llm_response_id for event in events if text(event.llm_response_id)}
    unnamed = [call for call in found if children and named and call.call_id not in named]
    for call in unnamed:  # no event of the parent's names it, so a child made it
        call.role = "worker"
    calls.finish(source)

    agent.ending, agent.finished = ending_of(str(row.error)) if row.error else ("finished", True)
    if len(evidence.calls) + len(evidence.totals) == before:
        agent.logged, agent.finished = False, None
    if children and not unnamed:
        evidence.gap(agent.agent_id, "child has no log", role="worker", unit="worker")
    if any(event.action == "condensation" for event in events):
        calls.add_gap("a condenser's usage may be left out", "side")
    if any(run.get("retry") not in (None, 1) for run in objects(row.runtime_runs)):
        calls.add_gap("a try that failed is not kept")
