"""Every command and its Python call, as whole processes, on studies of 24, 1,000 and 10,000 runs.

usage: python benchmarks/commands.py
"""

import shutil
import sys
import tempfile
from pathlib import Path

from corpora.claude_code import turn
from measure import FULLCOUNT, machine, median, timed

EXAMPLE = Path(__file__).resolve().parents[1] / "data" / "raw" / "swe-replay"
LOADED = "fullcount.load('out')"
# In order, since the later ones need the result of `run`.
COMMANDS = {
    "run --no-report": (
        "run study --out out --no-report --no-cache",
        "run('study', out='out', report=False, cache=False)",
    ),
    "run": ("run study --out out --no-cache", "run('study', out='out', cache=False)"),
    "report": ("report out", "write_report('out')"),
    "verify": ("verify out", "verify('out')"),
    "explain": ("explain out solo", f"explain({LOADED}, 'solo').__repr__()"),
    "check": ("check out", f"check({LOADED})"),
    "diff": ("diff out out", "diff('out', 'out').__repr__()"),
    "init": ("init study --out new.toml --force", "init('study', out='new.toml', force=True)"),
}


def write_study(folder, runs):
    """Two arms of Claude Code logs, ten calls a run, with outcomes."""
    rows = ["arm,instance,resolved"]
    for run in range(runs):
        arm, instance = ("solo", "team")[run % 2], f"task-{run // 2}"
        (home := folder / "runs" / arm / instance).mkdir(parents=True)
        (home / "log.jsonl").write_text("".join(turn(f"s{run}", 10 * run + call, 2000) for call in range(10)))
        rows.append(f"{arm},{instance},{run % 3 > 0}")
    (folder / "outcomes.csv").write_text("\n".join(rows))
    (folder / "study.toml").write_text(
        '[[transcripts]]\npath = "runs/{arm}/{instance}"\n[[outcomes]]\npath = "outcomes.csv"'
    )


def main():
    print(machine())
    for runs in (24, 1000, 10_000):
        with tempfile.TemporaryDirectory() as scratch:
            home = Path(scratch)
            if runs == 24:
                shutil.copytree(EXAMPLE, home / "study")
                print(f"{'--help':28}command {median([timed([FULLCOUNT, '--help'], home) for _ in range(5)])}")
            else:
                write_study(home / "study", runs)
            for name, (words, call) in COMMANDS.items():
                both = ([FULLCOUNT, *words.split()], [sys.executable, "-c", f"import fullcount; fullcount.{call}"])
                statuses, repeats = (0, 1) if name == "check" else (0,), 3 if runs == 24 else 1
                command, api = (median([timed(one, home, statuses) for _ in range(repeats)]) for one in both)
                print(f"{name:16}{runs:6,} runs command {command}   Python {api.wall_s:6.2f} s", flush=True)


if __name__ == "__main__":
    main()
