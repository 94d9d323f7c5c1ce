"""`fullcount explain`."""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("result", metavar="RESULT", help="a folder that `fullcount run` wrote")
    add("target", nargs="?", metavar="NAME", help="an arm, run, role or instance (default: everything)")
    for name in ("arm", "run", "role", "instance", "study"):
        add(f"--{name}", help=f"only this {name}")
    add("--all", dest="everything", action="store_true", help="list every run, call and gap, however many")


def main(arguments: argparse.Namespace) -> int:
    from fullcount.output import stored
    from fullcount.tools.explain import explain

    options = {name: value for name, value in vars(arguments).items() if name not in ("result", "main")}
    print(explain(stored(arguments.result)[0], **options))
    return 0
