"""Time fullcount against Inspect's own `events_df` on the same `.eval` logs.

usage: python benchmarks/inspect_peer.py PEER_PYTHON [--megabytes N] [--repeats N]

PEER_PYTHON has inspect-ai, pandas and pyarrow. Each side is a whole process, imports included, and starts with no
cache. Inspect gives a table of model events; fullcount also reconciles, prices, compares and writes its tables.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import polars as pl

from corpora.eval_harnesses import inspect_eval
from measure import FULLCOUNT, median, timed

TARGET = 5
PEER = """
import sys
from inspect_ai import __version__
from inspect_ai.analysis import EventColumn, events_df

def is_model(event):
    return event.event == "model"

columns = [EventColumn("tokens", path="output.usage.total_tokens"), EventColumn("cache", path="cache")]
events = events_df(sys.argv[1], columns, filter=is_model, parallel=sys.argv[2] == "True", quiet=True)
print(__version__, len(events), int(events["tokens"][events["cache"].fillna("") != "read"].sum()))
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peer_python", type=os.path.abspath)
    parser.add_argument("--megabytes", type=int, default=200, help="of JSON inside the archives")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        logs = inspect_eval(home / "logs", options.megabytes)
        timings = {}
        for repeat in range(options.repeats):
            commands = {
                "fullcount run": [FULLCOUNT, "run", logs, "--out", home / f"out{repeat}", "--no-report"],
                "events_df": [options.peer_python, "-c", PEER, logs, False],
                "events_df(parallel=True)": [options.peer_python, "-c", PEER, logs, True],
            }
            for name, command in commands.items():
                timings.setdefault(name, []).append(timed(command, home))
        ours = pl.read_parquet(home / "out0/derived/runs.parquet")["tokens_known"].sum()

    version, events, theirs = timings["events_df"][0].printed.split()
    print(f"inspect-ai {version}; {options.megabytes} MB of JSON, {int(events):,} model events")
    print(f"Tokens without cache replays: fullcount {ours:,}, events_df {int(theirs):,}")
    walls = {name: median(runs).wall_s for name, runs in timings.items()}
    for name, runs in timings.items():
        print(f"{name:26}{median(runs)}")
    our_wall = walls.pop("fullcount run")
    ratio = min(walls.values()) / our_wall
    print(f"fullcount is {ratio:.1f}x as fast as the faster of the two (target {TARGET}x)")
    return 0 if ours == int(theirs) and ratio >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
