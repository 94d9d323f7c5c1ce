"""`fullcount verify`."""

import argparse

EXIT_STATUS = {"verified": 0, "differs": 1, "unchecked": 2}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits 0 if it does, 1 if anything differs, and 2 if that cannot be told."
    add = parser.add_argument
    add("path", metavar="RESULT", help="a result's derived or reports folder, or the one given to run as --out")
    add("inputs", nargs="*", metavar="PATH", help="the inputs, as given to run (default: where they were then)")
    add("--json", action="store_true", help="print the findings as JSON")


def main(arguments: argparse.Namespace) -> int:
    import dataclasses
    import json

    from fullcount.tools.verify import verify

    found = verify(arguments.path, *arguments.inputs)
    print(json.dumps({"status": found.status, **dataclasses.asdict(found)}, indent=1) if arguments.json else found)
    return EXIT_STATUS[found.status]
