"""A verifier's model calls: those that Harbor's Reward Kit lists, or else those in the logs that it left."""

import re
from collections.abc import Iterator
from typing import Any

from fullcount.formats.evidence import Agent, Evidence, Total, amount
from fullcount.formats.kit import clearing, writers
from fullcount.formats.kit.counts import convert, counts_in
from fullcount.formats.kit.documents import ANYTHING, parse
from fullcount.formats.kit.fields import mapping, text
from fullcount.formats.kit.nested import adopt, doubt_unread, files_below, give_role, read_logs
from fullcount.formats.kit.sellers import provider_and_model
from fullcount.formats.source import UNDECODABLE, Source, decode_cause

# Tests may print anything, such as a fixture of a response.
TEST_OUTPUT = re.compile(r"test-std(?:out|err)\.txt|rewards?\.(?:txt|json)|ctrf\.json")
KINDS = ("input", "output", "cache_read_input", "cache_creation_input", "reasoning_output", "total")
FIELDS = [f"{kind}_tokens" for kind in KINDS]


def read_verifier(folder: Source, agent: Agent, evidence: Evidence) -> None:
    if details := folder.find("reward-details.json"):
        _read_details(details, agent, evidence)
        return
    found = Evidence()
    logs = files_below(folder, lambda file: TEST_OUTPUT.fullmatch(file.name))
    for file, _ in read_logs(logs, found, leave=("harbor",), own=("responses",)):
        if file.name.endswith(clearing.LOGS) and file.start.strip():
            doubt_unread(file, found)
    graded = {row.agent_id for row in evidence.agents}  # a verifier may keep a copy of the agent's logs
    for rows in (found.agents, found.calls, found.totals, found.gaps):
        rows[:] = [row for row in rows if row.agent_id not in graded]  # type: ignore[misc]
    if found.calls or found.totals or found.gaps:
        give_role(found, "judge")
        adopt(found, agent, evidence)
        evidence.agents.append(agent)


def _read_details(details: Source, agent: Agent, evidence: Evidence) -> None:
    found = Evidence()
    try:
        for number, judged in enumerate(_judgements(parse(ANYTHING, details.read()))):
            _add(judged, agent.agent_id, f"{agent.agent_id}/{number}", details, found)
    except UNDECODABLE as error:
        found.problem("unreadable", decode_cause(error))
        found.gap(agent.agent_id, "a file could not be read", closable=False)
    if found.totals or found.gaps:
        found.agents.append(agent)
    evidence.merge(found, details.label)


def _judgements(detail: object) -> Iterator[dict[str, Any]]:
    """Rewards nest in groups, to any depth."""
    if isinstance(detail, dict) and "judge" in detail and isinstance(detail.get("kind"), str):
        yield detail
    elif isinstance(detail, dict | list):
        for part in detail.values() if isinstance(detail, dict) else detail:
            yield from _judgements(part)


def _add(judged: dict[str, Any], agent_id: str, series: str, details: Source, evidence: Evidence) -> None:
    usage = mapping(judged.get("usage"))
    if not usage or "timed out" in str(judged.get("warnings")):
        evidence.gap(agent_id, "a judge's call has no usage", closable=False)
    if not usage:
        return
    writer = writers.of(details, f"rewardkit/{judged['kind'][:20]}")
    by_model = mapping(usage.get("models")) or {text(mapping(judged["judge"]).get("model")) or "": usage}
    for name, figures in by_model.items():
        provider, model = provider_and_model(name)
        total = Total(agent_id=agent_id, series=series, provider=provider, model=model)
        total.cost_reported_usd = amount(mapping(figures).get("cost_usd")) or None
        convert(total, counts_in(mapping(figures), FIELDS, evidence), writer, evidence)
        evidence.totals.append(total)
