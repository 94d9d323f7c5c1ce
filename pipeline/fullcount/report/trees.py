"""Each run's agents, parents before their children."""

from collections import Counter
from datetime import datetime
from itertools import groupby
from operator import itemgetter

import polars as pl

from fullcount import views
from fullcount.report.wording import verdict
from fullcount.result import Result
from fullcount.stages.counts import KINDS
from fullcount.summary import cells
from fullcount.summary.cells import Row, plural
from fullcount.summary.document import Cell
from fullcount.text import printable

HEADERS = ["Agent", "Role", "Model (provider)", "Input", "Cache write", "Cache read", "Output", "Tokens", "Dollars"]
MOST_AGENTS, MOST_IN_A_RUN = 60_000, 500  # past these a page is slow to open, and `fullcount explain` has the rest

Shown = str | tuple[str, str]  # a figure's text, or any other cell's text and state


def in_order(agents: list[Row]) -> list[tuple[int, Row]]:
    """One run's agents with their depths, depth first, and siblings by start."""
    known = {agent["agent_id"] for agent in agents}
    agents = sorted(agents, key=lambda a: (a["role"] != "driver", a["start"] is None, a["start"], a["agent_id"]))
    children: dict[str | None, list[Row]] = {}
    for agent in agents:
        children.setdefault(agent["parent_id"] if agent["parent_id"] in known else None, []).append(agent)
    ordered: dict[str, tuple[int, Row]] = {}
    # The second helping is for agents that damaged logs have made their own ancestors.
    pending = [(0, agent) for agent in reversed([*children.get(None, ()), *agents])]
    while pending:
        depth, agent = pending.pop()
        if agent["agent_id"] not in ordered:
            ordered[agent["agent_id"]] = depth, agent
            pending += [(depth + 1, child) for child in reversed(children.get(agent["agent_id"], ()))]
    return list(ordered.values())


def names(agents: list[Row]) -> dict[str, str]:
    """By id: each agent's name or role, numbered in the given order where several share it."""
    shared = Counter(agent["name"] or agent["role"] for agent in agents)
    seen: Counter[str] = Counter()
    named = {}
    for agent in agents:
        name = agent["name"] or agent["role"]
        seen[name] += 1
        named[agent["agent_id"]] = f"{name} {seen[name]}" if shared[name] > 1 else name
    return named


def is_timed(agent: Row) -> bool:
    return agent["start"] is not None and agent["end"] is not None


def seconds(agent: Row, first: datetime) -> tuple[float, float] | None:
    return (
        ((agent["start"] - first).total_seconds(), (agent["end"] - first).total_seconds()) if is_timed(agent) else None
    )


def for_page(result: Result, rows: pl.DataFrame) -> list[list[Row]]:
    """For each of these rows of `by_instance`, its runs as the page's script shows them."""
    runs = result.runs.join(rows.select("instance", "arm").with_row_index("row"), on=["instance", "arm"])
    runs = runs.sort("row", "attempt", "try_number")
    agents = (
        result.agents.join(runs.select("run_id").with_row_index("position"), on="run_id")
        .join(views.models(result.ledger, ["run_id", "agent_id"]), on=["run_id", "agent_id"], how="left")
        .sort("position", "agent_id")
        .with_row_index("count")
    )
    agents = agents.filter(pl.col("count").max().over("run_id") < MOST_AGENTS)
    by_run = {run: list(group) for run, group in groupby(agents.iter_rows(named=True), itemgetter("run_id"))}
    has_agents = set(result.agents["run_id"].unique())
    gaps: dict[str, list[str]] = {}
    reasons = result.ledger.filter(kind="gap").group_by("run_id", "role", "reason").len().sort("role", "reason")
    for run_id, role, reason, count in reasons.iter_rows():
        gaps.setdefault(run_id, []).append(f"Missing, {role}: {reason}" + f" ({count:,} times)" * (count > 1) + ".")

    listed: list[list[Row]] = [[] for _ in range(rows.height)]
    for run in runs.iter_rows(named=True):
        members = by_run.get(run["run_id"], [])
        notes = gaps.get(run["run_id"], [])
        if run["run_id"] in has_agents and not 0 < len(members) <= MOST_IN_A_RUN:
            notes.append("This page has no room for all of its agents; fullcount explain lists them.")
        elif members and (rest := run["tokens_known"] - sum(agent["tokens_known"] for agent in members)):
            notes.append(f"The run also counts {plural(rest, 'token')} from a total that names no single agent.")
        if run["rejudged"]:
            notes.append(f"Re-judged: {run['rejudged']}.")
        entry = {
            "id": printable(run["run_id"]),
            "facts": _facts(run),
            "agents": _agents(members),
            "notes": list(map(printable, notes)),
        }
        listed[run["row"]].append(entry)
    return listed


def _facts(run: Row) -> list[tuple[str, Shown]]:
    denominator = (
        "none: a later try replaced it" if run["superseded"] else "raw and valid" if run["valid"] else "raw only"
    )
    facts = {
        "Outcome": verdict(run),
        "Denominator": Cell(denominator),
        "Tokens": cells.tokens(run),
        "Dollars": cells.dollars(run),
        "Price status": Cell(run["price_status"]),
        "Wall time": cells.seconds(run["wall_s"]),
    }
    if run["rework_tokens"] is not None:
        facts["Rework tokens"] = cells.number(run["rework_tokens"])
    if run["wait_s"] is not None:
        facts["Waiting for a person"] = cells.seconds(run["wait_s"])
    return [(label, _shown(cell)) for label, cell in facts.items()]


def _agents(agents: list[Row]) -> list[list[object]]:
    """For each agent: its depth, id, name, remarks, cells, and its span as percentages of the run's."""
    timed = list(filter(is_timed, agents))
    first = min((agent["start"] for agent in timed), default=datetime.min)
    length = max(((agent["end"] - first).total_seconds() for agent in timed), default=0)
    listed: list[list[object]] = []
    ordered = in_order(agents)[:MOST_IN_A_RUN]
    name = names([agent for _, agent in ordered])
    for depth, agent in ordered:
        remarks = {"no log": not agent["logged"], "unfinished": agent["finished"] is False, "rework": agent["rework"]}
        figures = [
            Cell(agent["role"]),
            Cell(agent["models"]) if agent["models"] else cells.UNKNOWN,
            *(cells.number(agent[kind]) for kind in KINDS),
            cells.tokens(agent),
            cells.dollars(agent),
        ]
        span = seconds(agent, first) if length else None
        bar = span and [*(round(100 * moment / length, 1) for moment in span), cells.seconds(span[1] - span[0]).text]
        said = [remark for remark, applies in remarks.items() if applies]
        listed.append(
            [
                depth,
                printable(agent["agent_id"]),
                printable(name[agent["agent_id"]]),
                said,
                list(map(_shown, figures)),
                bar,
            ]
        )
    return listed


def _shown(cell: Cell) -> Shown:
    return cell.text if cell.state == "figure" else (printable(cell.text), cell.state)
