"""Time and memory of whole runs at many calls, on this machine and with a Dask cluster on loopback.

usage: python benchmarks/scale.py [--calls 10000000] [--workers N] [--folder DIR]

Each call takes about 0.5 kB of scratch disk. The logs hold next to no text, so this measures what grows with the
number of calls; reading speed by the byte is the other benchmark's subject.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import distributed
import polars as pl
import psutil

CALLS_PER_RUN = 1000
ARMS = ("solo", "team")
FULLCOUNT = Path(sys.executable).with_name("fullcount")
LINE = (
    '{"type":"assistant","sessionId":"%(session)s","uuid":"%(id)s","requestId":"req_%(id)s",'
    '"timestamp":"2026-01-01T00:%(minute)02d:%(second)02dZ","message":{"id":"msg_%(id)s","role":"assistant",'
    '"model":"claude-sonnet-4-5","content":[{"type":"text","text":"done"}],"stop_reason":"end_turn",'
    '"usage":{"input_tokens":%(input)d,"cache_creation_input_tokens":%(write)d,"cache_read_input_tokens":%(read)d,'
    '"output_tokens":%(output)d}}}\n'
)


def write_study(folder: Path, calls: int) -> int:
    """Claude Code logs of so many calls, with one log in fifty copied. Returns their tokens."""
    tokens = 0
    for run, first in enumerate(range(0, calls, CALLS_PER_RUN)):
        lines = []
        for number in range(first, min(first + CALLS_PER_RUN, calls)):
            counts = {
                "input": 1 + number % 97,
                "write": number % 1013,
                "read": number % 90_001,
                "output": 1 + number % 811,
            }
            minute, second = divmod(number - first, 60)
            names = {"session": f"{run:036}", "id": f"{number:024}", "minute": minute, "second": second}
            lines.append(LINE % (counts | names))
            tokens += sum(counts.values())
        home = folder / "runs" / ARMS[run % 2] / f"task-{run // 2}"
        home.mkdir(parents=True)
        for name in ("log.jsonl", "copy.jsonl") if run % 50 == 0 else ("log.jsonl",):
            (home / name).write_text("".join(lines))
    (folder / "study.toml").write_text('[[transcripts]]\npath = "runs/{arm}/{instance}"\n')
    return tokens


def resident_bytes(processes: list[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def measure(study: Path, out: Path, options: list[str], cluster: list[psutil.Process]) -> dict[str, float]:
    """One `fullcount run`. Memory is the peak of its largest process, and of the cluster's processes together."""
    command = [FULLCOUNT, "run", study, "--out", out, "--no-report", *options]
    start, cluster_bytes = time.perf_counter(), 0
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        cluster_bytes = max(cluster_bytes, resident_bytes(cluster))
        time.sleep(0.05)
    process.returncode = os.waitstatus_to_exitcode(ended[1])
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    peak = ended[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    figures = {"wall_s": time.perf_counter() - start, "peak_gb": peak / 1e9, "cluster_gb": cluster_bytes / 1e9}
    return {name: round(value, 2) for name, value in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--calls", type=int, default=10_000_000)
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--folder", type=Path, help="where to keep the scratch files (default: the temporary folder)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        study = Path(scratch, "study")
        tokens = write_study(study, arguments.calls)

        def report(case: str, out: str, options: list[str], cluster: list[psutil.Process]) -> float:
            figures = measure(study, Path(scratch, out), options, cluster)
            counted = pl.read_parquet(Path(scratch, out, "derived/arms.parquet"))["tokens"].sum()
            if counted != tokens:
                sys.exit(f"{case}: counted {counted:,} tokens of {tokens:,}")
            print(json.dumps({"case": case, "calls": arguments.calls, **figures}), flush=True)
            return figures["wall_s"]

        local = ["--workers", str(arguments.workers)]
        seconds = report("local, filling the cache", "local", local, [])
        report("local, cached", "local", local, [])
        with distributed.LocalCluster(
            host="127.0.0.1",
            n_workers=arguments.workers,
            threads_per_worker=1,
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=scratch,
        ) as cluster:
            processes = [psutil.Process(), *psutil.Process().children(recursive=True)]  # the scheduler runs in ours
            victim = next(iter(cluster.workers.values())).pid
            threading.Timer(0.85 * seconds, os.kill, (victim, signal.SIGKILL)).start()  # by then it is counting
            report("cluster, a worker killed", "cluster", ["--cluster", cluster.scheduler_address], processes)


if __name__ == "__main__":
    main()
