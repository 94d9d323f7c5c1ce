"""The `fullcount` command. Only the chosen command's module is imported, so help and the hook start at once."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from fullcount import __version__
from fullcount.collector import rare_collections
from fullcount.errors import InputError
from fullcount.text import printable

# Each is a module of `fullcount.commands` with `configure(parser)` and `main(arguments) -> exit status`.
COMMANDS = {
    "run": "count, price and compare; write tables and reports",
    "example": "copy the SWE replay study here, to run or to start from",
    "init": "look at a folder and write a study.toml for it",
    "explain": "trace a figure down to calls, files and lines",
    "check": "fail unless a result is exact, priced, within budget and as claimed",
    "report": "rebuild the reports from the tables alone",
    "verify": "say whether a result still follows from its inputs",
    "track": "record a live run's spawns, checkpoints and close-out",
    "hook": "take a Claude Code hook event; install, remove or test the hooks",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="fullcount",
        description="Compare AI-agent designs, counting every model call of every child worker.",
        epilog="New here? Try: fullcount example && fullcount run swe-replay",
    )
    parser.add_argument("--version", action="version", version=f"fullcount {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if words[:1] == [name]:
            module = importlib.import_module(f"fullcount.commands.{name}")
            module.configure(command)
            command.set_defaults(main=module.main)
    arguments = parser.parse_args(words)
    try:
        return int(arguments.main(arguments))
    except InputError as error:
        lines = list(map(printable, str(error).splitlines()))
        print("fullcount:", *lines, sep="\n  " if len(lines) > 1 else " ", file=sys.stderr)
        return 2


class WithoutPandas:
    """Pandera loads pandas wherever it is installed, which takes half a second and serves nothing here."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("No module named 'pandas'", name=name)


def entry() -> None:
    """The console script. It skips the interpreter's teardown, which takes longer than a small study."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # no matrix work here, and its threads spin at import
    if not any(word.startswith("--cluster") for word in sys.argv):
        sys.meta_path.insert(0, WithoutPandas())
    with rare_collections():
        try:
            status = main()
            sys.stdout.flush()
        except KeyboardInterrupt:
            status = 130
        except BrokenPipeError:
            status = 141
        sys.stderr.flush()
        os._exit(status)
