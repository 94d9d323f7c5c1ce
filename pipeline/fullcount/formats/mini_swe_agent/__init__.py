"""mini-swe-agent: one JSON document per run, in `<arm>/<instance>/<instance>.traj.json` for a batch."""

import re

from fullcount.formats.evidence import Agent, Evidence
from fullcount.formats.kit.documents import FIELDS, parse
from fullcount.formats.mini_swe_agent.trajectory import CONSOLE, IN_HARBOR, SUFFIX, read_trajectory
from fullcount.formats.source import Source

TRAJECTORY = re.compile(rb'\A\s*\{\s*"info":\s*\{.*"(?:mini_version|api_calls)":', re.DOTALL)
FORMAT = re.compile(rb'"trajectory_format":\s*"mini-swe-agent')
PREDICTIONS = re.compile(rb'\A\s*\{\s*"[^"]*":\s*\{\s*"model_name_or_path":')


def recognises(source: Source) -> bool:
    return _is_trajectory(source) or _is_predictions(source) or _is_bookkeeping(source)


def read(source: Source, evidence: Evidence) -> None:
    if _is_trajectory(source):
        read_trajectory(source, evidence)
    elif _is_predictions(source):
        _read_predictions(source, evidence)


def _is_trajectory(source: Source) -> bool:
    # The format's name comes last in the file, and before version 2 a patch of any length comes first.
    head = source.head
    by_name = source.name.endswith((SUFFIX, IN_HARBOR)) and (b'"info":' in head or not head)
    return by_name or bool(TRAJECTORY.match(head) or FORMAT.search(head))


def _is_predictions(source: Source) -> bool:
    return source.name == "preds.json" and bool(PREDICTIONS.match(source.head))


def _is_bookkeeping(source: Source) -> bool:
    return source.name in ("minisweagent.log", CONSOLE) or source.head.startswith(b"instances_by_exit_status:")


def _read_predictions(source: Source, evidence: Evidence) -> None:
    """A batch lists every instance that it ran, which shows whose trajectory is gone."""
    batch = source.parent
    instances = [name for name in parse(FIELDS, source.read()) if not name.startswith("/")]
    absent = [name for name in instances if not (batch.find(f"{name}/{name}{SUFFIX}") or batch.find(name + SUFFIX))]
    if len(absent) < len(instances):
        for name in absent:
            agent_id = f"mini-swe-agent:{batch.name}/{name}"
            evidence.agents.append(Agent(agent_id=agent_id, logged=False, arm=batch.name, instance=name))
