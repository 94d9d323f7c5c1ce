"""The `fullcount` command. Only the chosen command's module is imported, so help and the hook start at once."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Callable, Sequence

from fullcount import __version__
from fullcount.common.collector import rare_collections
from fullcount.common.errors import InputError
from fullcount.common.text import printable

# Each is a module of `fullcount.cli` with `configure(parser)` and `main(arguments) -> exit status`.
COMMANDS = {
    "run": "count, price and compare; write tables and reports",
    "example": "copy the SWE replay study here, to run or to start from",
    "init": "look at a folder and write a study.toml for it",
    "explain": "trace a figure down to calls, files and lines",
    "check": "fail unless a result is exact, priced, within budget and as claimed",
    "diff": "compare a new result with an old one, each arm against itself",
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
            module = importlib.import_module(f"fullcount.cli.{name}")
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


class Stream:
    """Stdout or stderr, which may be full or closed. The command goes on, and `failure` keeps the cause."""

    def __init__(self, stream: io.TextIOWrapper | None, descriptor: int) -> None:
        if stream is None:  # closed. Hold its number, or the next file that we open would get what is printed.
            os.dup2(os.open(os.devnull, os.O_RDONLY), descriptor)
            stream = open(descriptor, "w", closefd=False)  # noqa: SIM115
        stream.reconfigure(errors="backslashreplace")
        self.stream = stream
        self.failure: OSError | None = None

    def write(self, text: str) -> int:
        self._try(self.stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._try(self.stream.flush)

    def _try(self, action: Callable[..., object], *arguments: str) -> None:
        try:
            if self.failure is None:
                action(*arguments)
        except OSError as error:
            self.failure = error

    def __getattr__(self, name: str) -> object:
        return getattr(self.stream, name)


def entry() -> None:
    """The console script. It skips the interpreter's teardown, which takes longer than a small study."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # no matrix work here, and its threads spin at import
    if not any(word.startswith("--cluster") for word in sys.argv):
        sys.meta_path.insert(0, WithoutPandas())
    sys.stdout = stdout = Stream(sys.__stdout__, 1)
    sys.stderr = Stream(sys.__stderr__, 2)
    with rare_collections():
        try:
            status = main()
        except SystemExit as end:  # from argparse
            status = int(end.code or 0)
        except KeyboardInterrupt:
            status = 130
        stdout.flush()
        if isinstance(stdout.failure, BrokenPipeError):  # as after `| head`, where a message would be noise
            status = status or 141
        elif stdout.failure:
            print(f"fullcount: cannot write to standard output: {stdout.failure.strerror}", file=sys.stderr)
            status = status or 2
        sys.stderr.flush()
        os._exit(status)
