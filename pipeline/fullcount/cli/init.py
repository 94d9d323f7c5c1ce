"""`fullcount init`."""

import argparse
import shlex

MOST_QUESTIONS = 8


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="the folder that your harness left behind")
    parser.add_argument("--out", metavar="FILE", help="where to write (default: PATH/study.toml)")
    parser.add_argument("--force", action="store_true", help="replace an existing file")


def main(arguments: argparse.Namespace) -> int:
    from fullcount.common.text import printable
    from fullcount.summary.cells import listing, plural
    from fullcount.tools.init.start import init

    started = init(arguments.path, out=arguments.out, force=arguments.force)
    formats = [f"{name.replace('_', ' ')} ({plural(count, 'file')})" for name, count in started.formats.items()]
    arms = [f"{name} ({plural(count, 'run')})" for name, count in started.arms.items()]
    lines = [
        f"Formats: {listing(formats, 20)}",
        f"Arms ({len(arms):,}): {listing(arms, 20)}",
        f"Instances ({len(started.instances):,}): {listing(started.instances)}",
    ]
    lines.append(f"Runs: {sum(started.arms.values()):,}, of which {started.graded:,} have a grade")
    if started.unread:
        lines.append(f"Not read: {plural(started.unread, 'other file')}")
    lines += ["To check, as the file's comments say:"] if started.questions else []
    lines += [f"  {question}" for question in started.questions[:MOST_QUESTIONS]]
    lines.append(f"Wrote {started.path}. Next: fullcount run {shlex.quote(str(started.path))}")
    print(*map(printable, lines), sep="\n")
    return 0
