"""The SWE arena's report of one supervised run, and its rollup of many."""

import re
from collections import Counter
from typing import Any

from fullcount.evidence import Agent, Evidence, Gap, Total, amount
from fullcount.formats.arena.cell import OBJECT, Cell, load, number, part
from fullcount.formats.coding_cli import text
from fullcount.formats.journal.members import Member, digest
from fullcount.formats.opencode.steps import UNLOGGED
from fullcount.source import Source

SCHEMA = re.compile(rb'"schema"\s*:\s*"(?:swe-arena\\?/run-report|tangle\.supervisor-run)(-rollup)?@\d+"')
SESSIONS = re.compile(r"sessions \(n=(\d{1,6})\)")


def recognises(source: Source) -> bool:
    return bool(SCHEMA.search(source.head))


def read(source: Source, evidence: Evidence) -> None:
    report = source.document(OBJECT)
    if "rollup" in str(report.get("schema")):
        _read_rollup(source, report, evidence)
    else:
        _read_report(source, _measured(report), evidence)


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
    economics, orchestration, outcome = (part(report, name) for name in ("economics", "orchestration", "outcome"))
    content = digest(report.get("supervisorId"), economics.get("brain"), economics.get("workers"))
    arm, instance = _names(report)
    place = text(report.get("cellDir")) or text(report.get("runRef")) or ""
    cell = Cell.at(place, arm, instance or f"run-{content}", evidence, source.label)
    cell.content = content

    driver = Member(cell.agent("driver"))
    driver.agent.finished = False if outcome.get("supStatus") == "running" else None
    if total := _role_total(cell, driver.agent, part(economics, "brain"), from_journal=True):
        driver.usage.append(total)
    else:
        driver.gap("driver has no token count")
    driver.add_to(evidence)
    _add_workers(cell, driver.agent, economics, orchestration)

    wall_ms = amount(orchestration.get("supervisorWallMs"))
    driver.agent.duration_s = None if wall_ms is None else wall_ms / 1000
    cell.grade(outcome.get("judgeResolved"), outcome.get("judgeScore"), absent="the report has no verdict")


def _add_workers(cell: Cell, driver: Agent, economics: dict[str, Any], orchestration: dict[str, Any]) -> None:
    spend, rows = part(economics, "workers"), economics.get("perWorker")
    rows = [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else []
    reporting = sum(bool(amount(row.get("tokensIn"))) for row in rows)
    spawned, settled = (number(orchestration.get(name)) for name in ("workersSpawned", "workersSettled"))
    origin = text(spend.get("source")) or ""
    pool = Member(cell.agent("workers", driver))
    pool.agent.name, pool.agent.unlogged = "workers", UNLOGGED if "opencode sessions" in origin else None
    sessions = SESSIONS.search(origin)
    total = _role_total(cell, pool.agent, spend, from_journal=not sessions)
    if total is None:
        missing = 1 if spawned is None else spawned
    else:
        pool.usage.append(total)
        # The report adds up whatever it found, and does not say that a worker had nothing.
        counted = max(reporting, int(sessions[1])) if sessions else reporting or None
        unsettled = 0 if spawned is None or settled is None else spawned - settled
        missing = max(unsettled, 0 if spawned is None or counted is None else spawned - counted)
    for _ in range(missing):
        pool.gap("worker has no token count" if total is None else "worker is unsettled or has no session")
    if pool.usage or pool.gaps:
        pool.add_to(cell.evidence)


def _role_total(cell: Cell, agent: Agent, spend: dict[str, Any], from_journal: bool) -> Total | None:
    """None for absent or zero counts. A journal's input includes cached tokens; a session store's does not."""
    prompt, output, read, write = (
        cell.count(spend, name) for name in ("tokensIn", "tokensOut", "cacheRead", "cacheWrite")
    )
    if not prompt and not output:
        return None
    total = Total(agent_id=agent.agent_id, series=agent.agent_id, input_tokens=prompt, output_tokens=output)
    total.cost_reported_usd = amount(spend.get("usd")) or None
    cached = (read or 0) + (write or 0)
    if not from_journal or (prompt is not None and cached > prompt):  # too many to be a part of the input
        total.cache_read_tokens, total.cache_write_tokens = read, write
    elif read is None and write is None:
        total.may_hold_cache = True
    elif prompt is not None and read is not None and write is not None:
        total.input_tokens, total.cache_read_tokens, total.cache_write_tokens = prompt - cached, read, write
    elif prompt is not None:
        total.input_tokens, total.unsplit_tokens, total.unsplit_basis = None, prompt, "processed"
    return total


def _read_rollup(source: Source, rollup: dict[str, Any], evidence: Evidence) -> None:
    """Verdicts and the driver's dollars, with no tokens. Cells that repeat a name are attempts, in their order."""
    siblings = source.parent.children()
    if any(sibling.name in ("runs", "arm-runs") or sibling.name.startswith("rep-") for sibling in siblings):
        evidence.problem("skipped", "the rollup restates the run folders beside it, which have the tokens")
        return
    reports = (s for s in siblings if s.name.endswith(".json") and (found := SCHEMA.search(s.head)) and not found[1])
    reported = {_names(load(report, Evidence())) for report in reports}
    cells = rollup.get("perCell")
    cells = [_measured(cell) for cell in cells if isinstance(cell, dict)] if isinstance(cells, list) else []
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
        evidence.agents.append(driver)
        agent_id, reason = driver.agent_id, "a rollup has no token counts"
        if usd := amount(row.get("usd")):
            evidence.totals.append(Total(agent_id=agent_id, series=agent_id, cost_reported_usd=usd))
        evidence.gaps.append(Gap(agent_id=agent_id, reason=reason, role="unattributed", unit="run", closable=False))
        cell.grade(row.get("resolved"), absent="the rollup has no verdict")
