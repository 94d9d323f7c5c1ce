"""`fullcount report`."""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", metavar="RESULT", help="a folder of fullcount's Parquet tables, or the one given to run as --out")
    add("--out", metavar="DIR", help="write to DIR/reports, with a copy of the tables in DIR/derived")
    add(
        "--study",
        dest="studies",
        action="append",
        default=[],
        metavar="NAME",
        help="in a batch, add this study's full report",
    )
    add("--all", dest="every_study", action="store_true", help="in a batch, write every study's full report")


def main(arguments: argparse.Namespace) -> int:
    from fullcount.common.text import printable
    from fullcount.tools.report import write_report

    for page in write_report(
        arguments.path, out=arguments.out, studies=arguments.studies, every_study=arguments.every_study
    ):
        print(printable(page))
    return 0
