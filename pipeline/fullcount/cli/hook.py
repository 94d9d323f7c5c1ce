"""`fullcount hook`."""

import argparse
import sys

from fullcount import track
from fullcount.common.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With no action it reads a hook's payload on stdin, and always exits 0."
    actions = parser.add_subparsers(metavar="ACTION", dest="action")
    summaries = {
        "install": "add the hooks to a project's settings",
        "remove": "take the hooks out of a project's settings",
        "doctor": "prove that the installed hooks turn a real transcript into a real event",
    }
    for name, summary in summaries.items():
        command = actions.add_parser(name, help=summary, description=summary)
        command.add_argument("project", nargs="?", default=".", metavar="PROJECT", help="default: this folder")
        if name == "install":
            command.add_argument("--local", action="store_true", help="use settings.local.json, which is not shared")


def main(arguments: argparse.Namespace) -> int:
    if arguments.action is None:
        # Exit status 2 would block the agent, and stdout would be read as a decision.
        track.handle_hook(b"" if sys.stdin is None or sys.stdin.isatty() else sys.stdin.buffer.read())
        return 0
    passed = True
    if arguments.action == "install":
        lines = [f"The hooks are in {track.install_hooks(arguments.project, local=arguments.local)}."]
    elif arguments.action == "remove":
        lines = [f"Removed the hooks from {file}." for file in track.remove_hooks(arguments.project)]
    else:
        checks = track.doctor(arguments.project)
        lines = [f"{'ok  ' if check.passed else 'FAIL'}  {check.detail}" for check in checks]
        passed = all(check.passed for check in checks)
    print(*map(printable, lines or ["No hooks were installed."]), sep="\n")
    return 0 if passed else 1
