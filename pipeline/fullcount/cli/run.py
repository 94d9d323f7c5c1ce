"""`fullcount run`."""

import argparse
import re
import shlex
import sys
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="a study, an arena folder, logs, or a folder of any of these")
    add("--out", metavar="DIR", help="write to DIR/derived and DIR/reports (default: data/derived and reports)")
    add(
        "--basis",
        choices=("total", "io", "processed"),
        help="which kinds of token count (default: total, or io if a source lacks cache counts)",
    )
    add("--no-report", dest="report", action="store_false", help="write only the tables")
    add("--full", action="store_true", help="print the whole summary, not only its first screen")
    add("--json", action="store_true", help="print the summary as JSON")
    add("--baseline", metavar="ARM", help="the arm that the others are compared with")
    add("--all-pairs", action="store_true", help="compare every pair of arms")
    add("--detect", type=float, metavar="DIFF", help="give the instances needed to detect this difference, such as 0.1")
    add("--pool", action="store_true", help="analyse several studies as one")
    add("--no-cache", dest="cache", action="store_false", help="read every file again, and store no cache")
    add("--workers", type=int, metavar="N", help="how many cores read and count (default: all; up to 4 count)")
    add("--cluster", metavar="ADDRESS", help="read and count on the workers of this Dask scheduler")


def main(arguments: argparse.Namespace) -> int:
    from fullcount.api import run
    from fullcount.common.errors import InputError
    from fullcount.common.text import printable
    from fullcount.output import choose
    from fullcount.output.folders import shown

    options = {name: value for name, value in vars(arguments).items() if name not in ("paths", "full", "json", "main")}
    folder = _without_a_study_file(arguments.paths)
    try:
        result = run(arguments.paths, progress=True, **options)
    except InputError as error:
        if folder is None or not re.search(r"holds counts|study file|nothing usable.*\.(?:json|csv)", str(error)):
            raise
        raise InputError(f"{error}\nTo have a study file written for this folder: fullcount init {folder}") from None

    from fullcount import summary

    print(summary.as_json(result) if arguments.json else summary.as_text(result, arguments.full))
    target = choose(result.name, arguments.out, arguments.paths)
    written = {"Tables": target.derived, "Reports": target.reports} if arguments.report else {"Tables": target.derived}
    for what, place in written.items():
        print(f"{what}: {shown(place)}", file=sys.stderr)
    if not (arguments.json or arguments.full or result.studies.height > 1):
        print("Add --full for the rest: reasons, tests, budgets, incomplete runs and prices.", file=sys.stderr)
    if folder is not None:
        from fullcount.tools.init.advice import advice

        if said := advice(result, arguments.paths[0]):
            print(printable(f"{said} Next: fullcount init {folder}"), file=sys.stderr)
    return 0


def _without_a_study_file(paths: list[str]) -> str | None:
    """The one folder that was given, as it is typed in a shell."""
    is_bare = len(paths) == 1 and Path(paths[0]).is_dir() and not Path(paths[0], "study.toml").exists()
    return shlex.quote(paths[0]) if is_bare else None
