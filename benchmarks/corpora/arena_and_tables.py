"""SWE arena folders, journals, SWE-bench reports and tables of any size."""

import csv
import json
import random
import sqlite3
from collections.abc import Callable
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
SOLO_STREAM = ROOT / "tests/captures/opencode/subagents-stdout/logs/stdout.jsonl"
WORKER_DATABASE = ROOT / "tests/captures/opencode/subagents/logs/opencode.db"
REPLAY_INSTANCES = 12
Write = Callable[[Path, int], int]  # writes the numbered piece, and returns its bytes


def save(path: Path, content: Any) -> int:
    """Text as it is, a list as JSON lines, and anything else as one document."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, list):
        content = "".join(json.dumps(record) + "\n" for record in content)
    return path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))


def repeated(write: Write) -> Callable[[Path, int], Path]:
    def generate(folder: Path, megabytes: int) -> Path:
        written, numbers = 0, count()
        while written < megabytes * 1e6:
            written += write(folder, next(numbers))
        return folder

    return generate


def paired_ledger(folder: Path, number: int) -> int:
    """One arena folder of the replay's size."""
    draw = random.Random(number).randrange
    folder /= f"arena-{number}"
    names = [f"org__repo-{index}" for index in range(REPLAY_INSTANCES)]
    rows = []
    for name in names:
        usage = {"in": draw(20_000, 90_000), "out": draw(9000), "reasoning": draw(9000)}
        tokens, workers = sum(usage.values()), draw(1, 5)
        row = {"iid": name, "solo_tokens": tokens, "sup_spentTokens": draw(10_000, 99_000), "sup_spentUsd": 0.02}
        cache = {"cache_w": 0, "cache_r": draw(10**6)}
        row["solo_usage"] = usage | {"steps": 30, **cache, "oc_cost": 0, "total_io": tokens}
        row |= {"sup_spawned": workers + 1, "sup_workers": workers, "sup_settled": workers, "sup_status": "completed"}
        row |= {"sup_subtasks": [f"apply-and-verify-the-fix-{index}" for index in range(workers)]}
        for arm in ("solo", "sup"):
            row |= {f"{arm}_resolved": draw(2) == 1, f"{arm}_verify_pass": True, f"{arm}_wall_s": draw(30, 1700)}
            row |= {f"{arm}_patch_lines": draw(99), f"{arm}_patch": f"patches/{name}.{arm}.patch"}
        rows.append(row)
    tags = ("gold", "solo-final", "sup-final")
    verdicts = [{"iid": name, "tag": tag, "resolved": draw(4) > 0, "secs": 60} for name in names[:5] for tag in tags]
    sessions = {row["iid"]: {"worker_sessions": row["sup_workers"], "worker_tok": draw(1, 10**5)} for row in rows}
    return (
        save(folder / "ledger.jsonl", rows)
        + save(folder / "rejudge.jsonl", verdicts)
        + save(folder / "sup-journal-true.json", {row["iid"]: row["sup_spentTokens"] for row in rows})
        + save(folder / "worker-tokens.json", sessions)
    )


def journal_events(root: str, calls: int, workers: int, reporting: bool) -> list[dict[str, Any]]:
    draw = random.Random(root).randrange

    def event(kind: str, node: str, seq: int, **fields: Any) -> dict[str, Any]:
        return {"kind": kind, "id": node, **fields, "seq": seq, "at": f"2026-07-20T10:{seq % 60:02}:00.000Z"}

    def spend(scale: int) -> dict[str, Any]:
        fresh, read = scale * draw(1, 2000), scale * draw(40_000)
        tokens = {"input": fresh + read, "output": scale * draw(900), "freshInput": fresh, "cacheRead": read}
        return {"iterations": 1, "tokens": tokens | {"cacheWrite": 0}, "usd": 0, "usdKnown": False, "ms": 0}

    events = [event("spawned", root, 0, label="root", runtime="inline")]
    events += [event("metered", root, seq, spend=spend(1)) for seq in range(calls)]
    for seq in range(workers):
        node = f"{root}:s{seq}"
        events.append(event("spawned", node, seq, parent=root, label=f"w-{seq}", runtime="cli"))
        events += [event("progress", node, 4 * seq + step, spend=spend(reporting)) for step in range(4)]
        events.append(event("settled", node, seq, status="done", spent=spend(reporting)))
    return events


def journal(folder: Path, number: int) -> int:
    root = f"run-{number}"
    lines = [{"kind": "event", "root": root, "event": event} for event in journal_events(root, 60, 8, reporting=True)]
    return save(folder / f"{root}.spawn-journal.jsonl", [{"kind": "begin", "root": root}, *lines])


def run_folders(folder: Path, number: int) -> int:
    """A solo run with a captured stream, and a supervised one whose worker is a captured database."""
    name = f"org__repo-{number}"
    solo, supervised = folder / "runs" / name / "SOLO", folder / "runs" / name / "SUP"
    home = supervised / "ws/.loops/supervisor/sup-1"
    written = save(solo / "oc.jsonl", SOLO_STREAM.read_text().replace("ses_", f"ses_a{number}x"))
    written += save(home / "journal.jsonl", journal_events(f"sup-{number}", 17, 1, reporting=False))
    written += save(home / "workers/w-0.ndjson", [{"kind": "started", "cwd": "/srv/demo"}])
    for run in (solo, supervised):
        written += save(run / "result.json", {"arm": run.name, "iid": name, "wall_s": 300 + number % 99})
        written += save(run / "judge.json", {"iid": name, "resolved": (number + len(run.name)) % 3 > 0})
    database = supervised / "xdg/data/opencode/opencode.db"
    database.parent.mkdir(parents=True)
    database.write_bytes(WORKER_DATABASE.read_bytes())
    session_ids = {"session": ("id", "parent_id"), "message": ("session_id",), "part": ("session_id", "data")}
    with closing(sqlite3.connect(database)) as connection, connection:
        for table, columns in session_ids.items():
            changes = ", ".join(f"{column} = replace({column}, 'ses_', 'ses_b{number}x')" for column in columns)
            connection.execute(f"UPDATE {table} SET {changes}")
    return written + database.stat().st_size


def run_report(folder: Path, number: int) -> int:
    draw = random.Random(number).randrange
    workers = [{"worker": f"w-{index}", "wallMs": draw(10**6), "tokensIn": 0, "tokensOut": 0} for index in range(5)]
    economics = {
        role: {"tokensIn": draw(1, 10**6), "tokensOut": draw(10**5), "usd": 0, "source": source}
        for role, source in (("brain", "journal metered events (n=17)"), ("workers", "opencode sessions (n=5)"))
    }
    report = {
        "schema": "swe-arena/run-report@1",
        "instanceId": f"task-{number // 2}",
        "arm": f"R{number % 2}",
        "orchestration": {"workersSpawned": 5, "workersSettled": 5, "supervisorWallMs": draw(10**6), "steers": workers},
        "economics": economics | {"perWorker": workers},
        "outcome": {"supStatus": "completed", "judgeResolved": draw(2) == 1},
    }
    return save(folder / f"report-{number}.json", report)


def swe_bench_report(folder: Path, number: int) -> int:
    names = [f"organisation__repository-{index}" for index in range(500)]
    resolved = set(random.Random(number).sample(names, 300))
    report = {"submitted_instances": 500, "completed_ids": names, "submitted_ids": names}
    report |= {"resolved_ids": sorted(resolved), "unresolved_ids": sorted(set(names) - resolved), "error_ids": []}
    return save(folder / f"batch-{number // 10}" / f"model-{number % 10}.run{number // 10}.json", report)


def tables(folder: Path, megabytes: int) -> Path:
    """Four arms, with a driver row, a worker row and an outcome for each run."""
    draw = random.Random(0).randrange
    save(folder / "study.toml", '[[usage]]\npath = "usage.csv"\n\n[[outcomes]]\npath = "outcomes.csv"\n')
    with (folder / "usage.csv").open("w") as usage_file, (folder / "outcomes.csv").open("w") as outcome_file:
        usage, outcomes = csv.writer(usage_file), csv.writer(outcome_file)
        kinds = [f"{kind}_tokens" for kind in ("input", "cache_write", "cache_read", "output")]
        usage.writerow(["arm", "instance", "attempt", "role", "model", *kinds, "cost_usd"])
        outcomes.writerow(["arm", "instance", "attempt", "resolved", "wall_s"])
        written, numbers = 0, count()
        while written < megabytes * 1e6:
            number = next(numbers)
            run = (f"arm-{number % 4}", f"org__repo-{number // 20}", number // 4 % 5 + 1)
            written += outcomes.writerow([*run, draw(2) == 1, draw(10**5) / 100])
            for role in ("driver", "worker"):
                counts = [draw(10**5) for _ in kinds]
                written += usage.writerow([*run, role, "claude-sonnet-4-5", *counts, draw(10**4) / 10**4])
    return folder


def described(folder: Path, megabytes: int) -> Path:
    """A file for each arm and task, with its repeats in a map and their calls in a list."""
    draw = random.Random(0).randrange
    entry = 'path = "{arm}/{instance}.json"\nrows = "runs.{attempt}"\ncalls = "steps.*.response"'
    written, numbers = save(folder / "study.toml", f"[[runs]]\n{entry}\n"), count()

    def step() -> dict[str, Any]:
        usage = {"input_tokens": draw(1, 10**4), "cache_read_input_tokens": draw(10**5), "output_tokens": draw(1, 999)}
        return {"observation": "x" * draw(3000), "response": {"model": "claude-sonnet-4-5", "usage": usage}}

    while written < megabytes * 1e6:
        number = next(numbers)
        runs = {f"run-{n}": {"passed": draw(2) == 1, "steps": [step() for _ in range(20)]} for n in range(1, 6)}
        written += save(folder / f"arm-{number % 4}" / f"task-{number // 4}.json", {"runs": runs})
    return folder


GENERATORS: dict[str, Callable[[Path, int], Path]] = {
    "arena_ledger": repeated(paired_ledger),
    "arena_run": repeated(run_folders),
    "arena_report": repeated(run_report),
    "journal": repeated(journal),
    "swe_bench": repeated(swe_bench_report),
    "table": tables,
    "described": described,
}
