"""`fullcount run` and `fullcount.run` on every format and on awkward shapes, at one size and at ten times it.

usage: python benchmarks/shapes.py [NAME...]
"""

import importlib
import pkgutil
import random
import shutil
import sys
import tempfile
from pathlib import Path

import corpora
from corpora import arena_and_tables, claude_code
from measure import FULLCOUNT, machine, timed

API = "import fullcount, sys; fullcount.run(sys.argv[1], out=sys.argv[2], report=False)"
MEGABYTES = 100


def arena_folders(folder, count):
    for number in range(count):
        arena_and_tables.paired_ledger(folder, number)
    return folder


def wide_study(folder, instances):
    """50 arms with 5 attempts at each instance."""
    chance = random.Random(1)
    folder.mkdir()
    with (folder / "runs.csv").open("w") as file:
        file.write("arm,instance,attempt,role,input_tokens,cache_read_tokens,output_tokens,resolved,wall_s\n")
        for arm in range(50):
            for instance in range(instances):
                for attempt in range(1, 6):
                    counts = ",".join(str(chance.randint(100, 90_000)) for _ in range(3))
                    outcome = f"{chance.random() < 0.6},{chance.randint(9, 900)}"
                    file.write(f"arm-{arm},task-{instance},{attempt},driver,{counts},{outcome}\n")
    return folder / "runs.csv"


def cases():
    """Name to generator, unit and larger size."""
    modules = [importlib.import_module(f"corpora.{module.name}") for module in pkgutil.iter_modules(corpora.__path__)]
    formats = {name: (generate, "MB", MEGABYTES) for module in modules for name, generate in module.GENERATORS.items()}
    return formats | {
        "small-files": (claude_code.small_files, "files", 100_000),
        "one-file": (claude_code.one_file, "MB", 2000),
        "children": (claude_code.many_children, "children", 10_000),
        "arena-folders": (arena_folders, "studies", 10_000),
        "wide-study": (wide_study, "instances", 5000),
    }


def main(names):
    print(machine())
    for name, (generate, unit, large) in cases().items():
        for size in (large // 10, large) if not names or name in names else ():
            with tempfile.TemporaryDirectory() as scratch:
                home = Path(scratch)
                logs = generate(home / "logs", size)
                command = timed([FULLCOUNT, "run", logs, "--out", home / "out", "--no-report"], home)
                shutil.rmtree(home / "out")
                api = timed([sys.executable, "-c", API, logs, home / "out"], home)
                print(f"{name:20}{size:8,} {unit:10} command {command}   Python {api.wall_s:6.2f} s", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
