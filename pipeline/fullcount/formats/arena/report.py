"""The SWE arena's report of one supervised run, and its rollup of many."""

import re
from collections import Counter
from typing import Any

from fullcount.formats.arena.cell import Cell, head_count
from fullcount.formats.evidence import Agent, Evidence, Total, amount
from fullcount.formats.journal.ending import ending_of, has_finished
from fullcount.formats.journal.members import WRITER as RUNTIME
from fullcount.formats.journal.members import Member
from fullcount.formats.kit import writers
from fullcount.formats.kit.counts import Counts, convert
from fullcount.formats.kit.documents import OBJECT, load_object
from fullcount.formats.kit.fields import mapping, objects, short_digest, text
from fullcount.formats.opencode.steps import UNLOGGED
from fullcount.formats.source import Source, decode

SCHEMA = re.compile(rb'"schema"\s*:\s*"(?:swe-arena\\?/run-report|tangle\.supervisor-run)(?P<rollup>-rollup)?@\d+"')
SECTIONS = ("economics", "orchestration", "outcome")
SESSIONS = re.compile(r"sessions \(n=(\d{1,6})\)")
WRITER = "agent-eval"
CONVERTER = "agent-eval's converter"  # it can also report on other harnesses' logs, by a reading of its own


def recognises(source: Source) -> bool:
    return bool(SCHEMA.search(source.head))


def read(source: Source, evidence: Evidence) -> None:
    evidence.writer = WRITER
    for report in decode(OBJECT.decode_lines, source.read()):  # several, where reports were appended to one file
        if "rollup" in str(report.get("schema")):
            _read_rollup(source, report, evidence)
        else:
            _read_report(source, report, evidence)


def _measured(record: dict[str, Any]) -> dict[str, Any]:
    """Any metric may be `{"unavailable": reason}`. The reasons hold absolute paths, so they are dropped."""
    return {
        name: _measured(value) if isinstance(value, dict) else value
        for name, value in record.items()
        if not (isinstance(value, dict) and "unavailable" in value)
    }


def _names(record: dict[str, Any]) -> tuple[str, str | None]:
    return text(record.get("arm")) or "supervisor", text(record.get("instanceId"))


def _read_report(source: Source, report: dict[str, Any], evidence: Evidence) -> None:
    status, report = mapping(report.get("outcome")).get("supStatus"), _measured(report)
    economics, orchestration, outcome = (mapping(report.get(name)) for name in SECTIONS)
    content = short_digest(report.get("supervisorId"), economics.get("brain"), economics.get("workers"))
    arm, instance = _names(report)
    place = text(report.get("cellDir")) or text(report.get("runRef")) or ""
    cell = Cell.at(place, arm, instance or f"run-{content}", evidence, source.label, content)

    driver = Member(cell.agent("driver"))
    # A report can be made of a run that is still going. Its status is then unavailable, or says so.
    driver.agent.finished = status is None or bool(has_finished(status))
    driver.agent.ending = ending_of(status)
    if total := _role_total(cell, driver.agent, mapping(economics.get("brain")), from_journal=True):
        driver.usage.append(total)
    else:
        driver.gap("driver has no token count")
    driver.add_to(evidence)
    pool = _add_workers(cell, driver.agent, economics, orchestration)
    origin = text(mapping(economics.get("workers")).get("source")) or ""
    if (SESSIONS.search(origin) and "opencode sessions" not in origin) or (total and total.writer == CONVERTER):
        for usage in (*driver.usage, *pool.usage):
            usage.writer = CONVERTER

    wall_ms = amount(orchestration.get("supervisorWallMs"))
    driver.agent.duration_s = None if wall_ms is None else wall_ms / 1000
    cell.grade(outcome.get("judgeResolved"), outcome.get("judgeScore"), absent="the report has no verdict")


def _add_workers(cell: Cell, driver: Agent, economics: dict[str, Any], orchestration: dict[str, Any]) -> Member:
    spend = mapping(economics.get("workers"))
    origin = text(spend.get("source")) or ""
    sessions = int(found[1]) if (found := SESSIONS.search(origin)) else 0
    pool = Member(cell.agent("workers", driver))
    pool.agent.name, pool.agent.unlogged = "workers", UNLOGGED if "opencode sessions" in origin else None
    pool.agent.finished = True  # those that have not settled are gaps, below
    total = _role_total(cell, pool.agent, spend, from_journal=not sessions)
    if total:
        pool.usage.append(total)

    # The report adds up whatever it found, and does not say that a worker had nothing.
    rows = objects(economics.get("perWorker"))
    reporting = sum(bool(amount(row.get("tokensIn"))) for row in rows)
    spawned, settled = (head_count(orchestration.get(name)) for name in ("workersSpawned", "workersSettled"))
    if spawned is None:
        missing = 1
    elif total is None:
        missing = spawned or len(rows)
    else:
        counted = max(reporting, sessions, 1)
        missing = spawned - (counted if settled is None else min(counted, settled))
    for _ in range(missing):
        pool.gap("worker has no token count" if total is None else "worker is unsettled or has no session")
    is_nested = any(row.get("runtime") == "driver" or row.get("role") == "supervisor" for row in rows)
    if is_nested or (head_count(orchestration.get("delegationDepth")) or 0) > 1:
        pool.gap("the report leaves out the calls of nested drivers")
    reported = sum(amount(row.get("tokensIn")) or 0 for row in rows)
    if total and sessions and reporting + sessions > (spawned or 0) and 0 < reported < (total.input_tokens or 0):
        total.doubt = "the report adds the journal's counts and the sessions of the same workers"
    if pool.usage or pool.gaps:
        pool.add_to(cell.evidence)
    return pool


def _role_total(cell: Cell, agent: Agent, spend: dict[str, Any], from_journal: bool) -> Total | None:
    """None for absent or zero counts. A journal's input includes cached tokens; a session store's does not."""
    counts = Counts(*(cell.count(spend, name) for name in ("tokensIn", "tokensOut", "cacheRead", "cacheWrite")))
    if not counts.tokens:
        return None
    total = Total(agent_id=agent.agent_id, series=agent.agent_id, cost_reported_usd=amount(spend.get("usd")) or None)
    if from_journal and counts.cache_read is None and counts.cache_write is None:
        total.input_tokens, total.output_tokens, total.may_hold_cache = counts.prompt or None, counts.output, True
        return total
    convert(total, counts, writers.find(RUNTIME if from_journal else WRITER), cell.evidence)
    if from_journal and (counts.cache_read or 0) + (counts.cache_write or 0) > (counts.prompt or 0):
        total.writer = CONVERTER  # no journal has more cached tokens than input
    return total


def _is_run_report(source: Source) -> bool:
    found = SCHEMA.search(source.head) if source.name.endswith(".json") else None
    return found is not None and found["rollup"] is None


def _read_rollup(source: Source, rollup: dict[str, Any], evidence: Evidence) -> None:
    """Verdicts and the driver's dollars, with no tokens. Cells that repeat a name are attempts, in their order."""
    siblings = source.parent.children()
    if any(sibling.name in ("runs", "arm-runs") or sibling.name.startswith("rep-") for sibling in siblings):
        evidence.problem("skipped", "the rollup restates the run folders beside it, which have the tokens")
        return
    reported = {_names(load_object(sibling, Evidence())) for sibling in siblings if _is_run_report(sibling)}
    cells = list(map(_measured, objects(rollup.get("perCell"))))
    if rollup.get("cells") != len(cells):
        evidence.problem("disagreement", f"the rollup lists {len(cells)} cells, which is not its own count")
    attempts: Counter[tuple[str, str | None]] = Counter()
    for index, row in enumerate(cells, 1):
        arm, instance = names = _names(row)
        if names in reported:
            evidence.problem("skipped", f"cell {index} restates a run report beside the rollup")
            continue
        attempts[names] += 1
        cell = Cell(arm, instance or f"cell-{index}", evidence, source.label, attempt=str(attempts[names]))
        driver = cell.agent("driver")
        driver.finished = True  # its one gap is below
        evidence.agents.append(driver)
        agent_id, reason = driver.agent_id, "a rollup has no token counts"
        if usd := amount(row.get("usd")):
            evidence.totals.append(Total(agent_id=agent_id, series=agent_id, cost_reported_usd=usd))
        evidence.gap(agent_id, reason, role="unattributed", unit="run", closable=False)
        cell.grade(row.get("resolved"), absent="the rollup has no verdict")
