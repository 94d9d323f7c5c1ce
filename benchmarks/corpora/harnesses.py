"""Input of any size for the other harnesses' readers: captures and test documents, repeated under fresh ids."""

import json
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from corpora.eval_harnesses import CAPTURES, fill, renew, write

sys.path.append(str(CAPTURES.parent))
from harness_data import openhands_row, swe_agent_run, tau2_launch, tau2_simulation

UUID = re.compile(r"()([0-9a-f]{8})(?=-[0-9a-f]{4}-)")
SUMMARY = re.compile(r"()(Summary so far)")
RESULT = "a line of a tool's output\n" * 150


def copies(capture: str, folder: Path, megabytes: int) -> Path:
    logs = CAPTURES / capture / "logs"
    texts = (path for path in logs.rglob("*") if path.is_file() and path.suffix != ".gz")
    files = {str(path.relative_to(logs)): path.read_text() for path in texts}

    def add_copy(copy: int) -> int:
        def fresh(text: str) -> str:
            text = renew(text, copy, UUID, SUMMARY).replace("resp_", f"resp_{copy}.")
            return re.sub(r'\b(hello|sort)(?=[./"])|(?<="description": ")q\d', rf"\g<0>-{copy}", text)

        return sum(write(folder / f"{copy:06}" / fresh(name), fresh(text)) for name, text in files.items())

    fill(megabytes, add_copy)
    return folder


def swe_agent(folder: Path, megabytes: int) -> Path:
    def add_copy(copy: int) -> int:
        run = swe_agent_run(sent=9000 + copy, observation=RESULT * 50)
        return write(folder / f"arm{copy % 2}/i{copy // 2}/i{copy // 2}.traj", json.dumps(run, indent=2))

    fill(megabytes, add_copy)
    return folder


def tau2(folder: Path, megabytes: int) -> Path:
    def add_copy(copy: int) -> int:
        runs = [tau2_simulation(f"{copy}.{task}", task=f"{copy // 2}.{task}", result=RESULT * 4) for task in range(100)]
        return write(folder / f"{copy:06}.json", json.dumps(tau2_launch(runs, model=f"gpt-{4 + copy % 2}"), indent=2))

    fill(megabytes, add_copy)
    return folder


def openhands_output(folder: Path, megabytes: int) -> Path:
    row = json.dumps(openhands_row("INSTANCE")) + "\n"

    def add_copy(copy: int) -> int:
        lines = (row.replace("INSTANCE", f"i{copy}-{number}") for number in range(100))
        return write(folder / f"arm{copy}/output.jsonl", "".join(lines))

    fill(megabytes, add_copy)
    return folder


GENERATORS: dict[str, Callable[[Path, int], Path]] = {
    "pi": partial(copies, "pi/compaction"),
    "copilot": partial(copies, "copilot-cli/resume-compact"),
    "openhands": partial(copies, "openhands/task-condenser"),
    "openhands-output": openhands_output,
    "promptfoo": partial(copies, "promptfoo/two-arms"),
    "terminal-bench": partial(copies, "terminal-bench/terminus"),
    "swe-agent": swe_agent,
    "tau2": tau2,
}
