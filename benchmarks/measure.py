"""Time a whole process, with a scratch HOME and no network."""

import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

FULLCOUNT = Path(sys.executable).with_name("fullcount")
SAMPLE_SECONDS = 0.25


class Timing(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float
    printed: str

    def __str__(self):
        return f"{self.wall_s:7.2f} s {self.cpu_s:7.2f} CPU s {self.peak_mb:6.0f} MB"


def machine():
    libraries = ", ".join(f"{name} {version(name)}" for name in ("polars", "msgspec", "pandera"))
    return f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {libraries}"


def tree_megabytes(pid):
    """Resident memory of a process and its descendants. Pages that they share count once for each."""
    with suppress(OSError):
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
        return own + sum(map(tree_megabytes, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
    return 0


def timed(command, home, statuses=(0,), **variables):
    offline = [shutil.which("unshare"), "--net", "--map-root-user"]
    environment = {"HOME": str(home), "PATH": os.environ["PATH"], **variables}
    peak, done = 0, threading.Event()

    def watch():
        nonlocal peak
        while not done.wait(SAMPLE_SECONDS):
            peak = max(peak, tree_megabytes(process.pid))

    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(
            [*offline, *map(str, command)], env=environment, cwd=home, stdout=output, stderr=errors
        )
        threading.Thread(target=watch).start()
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        done.set()
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0), errors.seek(0)
        if process.returncode not in statuses:
            sys.exit(f"{command} ended with {process.returncode}: {errors.read()[-2000:]}")
        return Timing(wall, usage.ru_utime + usage.ru_stime, max(peak, usage.ru_maxrss * 1024 / 1e6), output.read())


def median(timings):
    walls, cpus, peaks, printed = zip(*timings, strict=True)
    return Timing(statistics.median(walls), statistics.median(cpus), max(peaks), printed[0])
