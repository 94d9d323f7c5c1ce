"""fullcount beside ccusage, tokscale and cat, in turn, on the same logs.

usage: python benchmarks/peers.py CORPUS --ccusage PATH [--tokscale PATH] [--repeats N]

CORPUS is a scratch home folder with logs in .claude/projects or .codex/sessions; peers keep their caches there.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

from measure import FULLCOUNT, machine, median, timed

LOGS = {"claude": ".claude/projects", "codex": ".codex/sessions"}
SETTLE_SECONDS = 0.1  # a file that changed a moment ago is not cached


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=lambda path: Path(path).resolve())
    parser.add_argument("--ccusage", type=os.path.abspath, required=True)
    parser.add_argument("--tokscale", type=os.path.abspath)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    home = options.corpus
    client, logs = next((client, home / folder) for client, folder in LOGS.items() if (home / folder).is_dir())
    files = sorted(logs.rglob("*.jsonl"))
    print(f"{sum(file.stat().st_size for file in files) / 1e9:.2f} GB in {len(files):,} files; {machine()}")

    def tokscale():
        command = [options.tokscale, "--json", "--client", client, "--no-spinner"]
        return timed(command, home, TOKSCALE_PRICING_CACHE_ONLY="1")  # or it waits for the network

    timings = {}
    if options.tokscale:
        tokscale()
    for repeat in range(options.repeats + 1):
        with tempfile.TemporaryDirectory() as out:
            ours = [FULLCOUNT, "run", logs, "--out", out, "--no-report"]
            round_ = {
                "cat": timed(["sh", "-c", 'find "$0" -type f -exec cat {} + > /dev/null', logs], home),
                "ccusage": timed([options.ccusage, client, "session", "--json", "--offline"], home),
                "fullcount, no cache": timed(ours, home),
                "fullcount, nothing changed": timed(ours, home),
            }
            if options.tokscale:
                round_["tokscale, nothing changed"] = tokscale()
            files[len(files) // 2].touch()
            time.sleep(SETTLE_SECONDS)
            round_["fullcount, one file changed"] = timed(ours, home)
            if options.tokscale:
                round_["tokscale, one file changed"] = tokscale()
        for name, timing in round_.items() if repeat else ():  # the first round fills the page cache
            timings.setdefault(name, []).append(timing)

    results = {name: median(runs) for name, runs in timings.items()}
    for name, timing in results.items():
        print(f"{name:30}{timing}")
    pairs = [("no cache", "ccusage"), ("no cache", "cat")]
    pairs += [(case, f"tokscale, {case}") for case in ("nothing changed", "one file changed") if options.tokscale]
    for case, peer in pairs:
        print(f"{case}: {results[peer].wall_s / results[f'fullcount, {case}'].wall_s:.2f}x the speed of {peer}")


if __name__ == "__main__":
    main()
