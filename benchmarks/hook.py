"""Time `fullcount hook` as Claude Code runs it: a whole process, from start to exit.

usage: python benchmarks/hook.py [REPEATS]     Exits 1 if a median is over its budget.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

from corpora.tracked import live_run
from fullcount import track
from fullcount.track.settings import executable

LARGE = 50_000_000
SMALL = 100_000


def fire(payload: dict[str, Any]) -> tuple[float, float]:
    """Wall and CPU seconds."""
    cpu, start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    subprocess.run([executable(), "hook"], input=json.dumps(payload), text=True, check=True)
    return time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu


def measure(folder: Path, repeats: int) -> list[tuple[str, float, list[tuple[float, float]]]]:
    def first_fires(run: Path, payload: dict[str, Any], sign: str) -> list[tuple[float, float]]:
        """Each fire meets the log as it was, and must leave its event there."""
        log, times = run / "log.md", []
        before = log.read_bytes()
        for _ in range(repeats):
            log.write_bytes(before)
            track.state.activate(str(run))
            times.append(fire(payload))
            if sign not in log.read_text():
                sys.exit(f"the hook wrote no {sign}")
        return times

    run = folder / "large-child"
    child, stop = live_run(run, folder / "projects", SMALL, [LARGE])
    rows = [("SubagentStop, 50 MB child", 1.0, first_fires(run, child, "SPAWN-TOKEN-EVENT"))]
    track.close(run)
    fire(stop)

    run = folder / "large-conductor"
    child, stop = live_run(run, folder / "projects", LARGE, [SMALL])
    before = (run / "log.md").read_bytes()
    track.close(run)
    closing = [line for line in (run / "log.md").read_bytes().splitlines(keepends=True) if b'"closed"' in line]
    (run / "log.md").write_bytes(before + closing[0])  # the slowest case: this Stop is the first to see the session
    rows.append(("final Stop, 50 MB conductor", 1.0, first_fires(run, stop, '"final":true')))
    if track.active_runs() or track.status(run)["tokens"]["processed_total"]["confidence"] != "exact":
        sys.exit("the runs did not turn exact")

    unrelated = child | {"agent_transcript_path": str(folder / "unrelated.jsonl")}
    (folder / "unrelated.jsonl").write_text(Path(child["agent_transcript_path"]).read_text().replace("RUN_DIR", "DIR"))
    idle = [("Stop", stop), ("SubagentStop", unrelated)]
    return [(f"{name}, no active run", 0.1, [fire(payload) for _ in range(repeats)]) for name, payload in idle] + rows


def main(repeats: int = 7) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        with patch.dict(os.environ, FULLCOUNT_HOME=str(folder / "state"), CLAUDE_CODE_SESSION_ID=""):
            rows = measure(folder, repeats)
    print("| Hook | Wall ms | CPU ms | Budget ms |\n|---|--:|--:|--:|")
    over = False
    for name, budget, times in rows:
        wall, cpu = (statistics.median(column) for column in zip(*times, strict=True))
        print(f"| {name} | {1000 * wall:.0f} | {1000 * cpu:.0f} | {1000 * budget:.0f} |")
        over |= wall > budget
    return int(over)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
