"""`fullcount diff`."""

import argparse
import sys


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("old", metavar="OLD", help="a folder that `fullcount run` wrote")
    add("new", metavar="NEW", help="another, to compare with it")
    add(
        "--fail-on-regression",
        action="store_true",
        help="exit 1 if an arm is shown to be worse or dearer, or cannot be compared",
    )
    add(
        "--tolerance",
        type=float,
        default=0,
        metavar="SHARE",
        help="growth in spend that is no regression, such as 0.05",
    )
    add("--json", action="store_true", help="print the findings as JSON")
    add("--full", action="store_true", help="print each arm's whole summary too")
    add("--out", metavar="DIR", help="write the tables to DIR/derived and the reports to DIR/reports")


def main(arguments: argparse.Namespace) -> int:
    from fullcount import summary
    from fullcount.output import Target
    from fullcount.output.folders import shown
    from fullcount.tools.diff import diff

    found = diff(arguments.old, arguments.new, tolerance=arguments.tolerance, out=arguments.out)
    print(found.to_json() if arguments.json else summary.as_text(found, arguments.full))
    if arguments.full and not arguments.json and found.studies.height > 1:
        print("", *map(found.study, found.studies["study"]), sep="\n\n")
    if arguments.out:
        print(f"Reports: {shown(Target.of(found.name, arguments.out).reports)}", file=sys.stderr)
    return 1 if arguments.fail_on_regression and found.regressions else 0
