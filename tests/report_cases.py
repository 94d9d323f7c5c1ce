"""Small studies that strain a report, written as a user would write them."""

import atexit
import csv
import functools
import json
import random
import shutil
import tempfile
from pathlib import Path

import pytest

import fullcount
from support import CAPTURES, EXAMPLE, write

HOSTILE = ["<script>alert(1)</script>", "a_b & 50%", "$x$", "=1+1", '[a]{b}\\c^~#|*`"', "naïve 模型"]
LONG_NAMES = [f"supervisor-with-{n}-parallel-workers_claude-sonnet-4-5_reasoning-high_v2" for n in range(1, 21)]

needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")


def table(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def study(folder, arms, instances, *, attempts=1, blank=0.0, settings="", seed=0):
    """The first arm works alone and the others have workers. `blank` is the share of workers with no count."""
    chance = random.Random(seed)
    usage, outcomes = [], []
    for position, arm in enumerate(arms):
        skill, size = chance.uniform(0.3, 0.8), chance.uniform(0.5, 2)
        for instance in instances:
            for attempt in range(1, attempts + 1):
                run = {"arm": arm, "instance": instance, "attempt": attempt}
                outcomes.append(run | {"resolved": chance.random() < skill, "wall_s": chance.randint(40, 900)})
                for number, role in enumerate(["driver", "worker", "worker"] if position else ["driver"]):
                    scale = size * chance.lognormvariate(0, 0.5)
                    typical = {"input": 900, "cache_write": 9000, "cache_read": 60_000, "output": 3000}
                    lost = role == "worker" and chance.random() < blank
                    counts = {f"{kind}_tokens": "" if lost else int(count * scale) for kind, count in typical.items()}
                    who = {"role": role, "agent_id": f"{role}-{number}", "provider": "anthropic"}
                    usage.append(run | who | {"model": "claude-sonnet-4-5"} | counts)
    table(folder / "usage.csv", usage)
    table(folder / "outcomes.csv", outcomes)
    entries = '[[usage]]\npath = "usage.csv"\n[[outcomes]]\npath = "outcomes.csv"\n'
    write(folder / "study.toml", f"baseline = {json.dumps(arms[0])}\n{entries}{settings}")
    return folder


def tasks(count):
    return [f"task-{number:04}" for number in range(count)]


def partial(folder):
    excluded = '[[exclusions]]\ninstance = "task-0003"\nreason = "the gold patch fails"\n'
    return study(folder, ["solo", "team"], tasks(10), blank=0.2, settings=excluded)


def hostile(folder):
    excluded = f"[[exclusions]]\ninstance = {json.dumps(HOSTILE[1])}\nreason = {json.dumps(HOSTILE[0])}\n"
    return study(folder, HOSTILE, HOSTILE, blank=0.03, settings=excluded)


def crowded(folder):
    return study(folder, LONG_NAMES, tasks(15), attempts=2)


KILLED = CAPTURES / "claude-code/sigkill/logs"
SESSION = CAPTURES / "codex/subagents/logs"
CASES = {
    "replay": lambda _: EXAMPLE,
    "session": lambda _: SESSION,
    "partial": partial,
    "hostile": hostile,
    "crowded": crowded,
}


@functools.cache
def reported(case):
    """The `out` folder of one of CASES, made once for all tests. Copy it before changing it."""
    folder = Path(tempfile.mkdtemp(prefix="fullcount-test-"))
    atexit.register(shutil.rmtree, folder)
    fullcount.run(CASES[case](folder / case), out=folder / "out")
    return folder / "out"


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
