"""`fullcount example`."""

import argparse
import shlex


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", default="swe-replay", help="a new folder (default: swe-replay)")


def main(arguments: argparse.Namespace) -> int:
    from fullcount.tools.example import example

    folder = shlex.quote(str(example(arguments.folder)))
    print(f"Copied the SWE replay study to {folder}. Next: fullcount run {folder}")
    return 0
