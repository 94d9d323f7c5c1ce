"""Damage that leaves a well-formed log: a cut after any line, any one file removed or garbled, the writer renamed.

An escape is a total that is wrong and still exact. To count them all: python tests/escapes.py FOLDER_OF_CAPTURES...
"""

import random
import re
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import damage

WRITER = re.compile(rb'("(?:scope|agent|agent_info)": ?\{\s*"name": ?")[^"]*')
PROMPT_COUNT = re.compile(
    rb'((?:input_tokens|prompt_tokens|token_count\.prompt)"(?:,"value":\{"intValue")?: ?"?)([1-9]\d*)'
)


def cut(folder, file, lines):
    path = folder / file
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:lines]))
    return "cut", f"{file} after line {lines}"


def removed(folder, file):
    (folder / file).unlink()
    return "removed", str(file)


def garbled(folder, file):
    path = folder / file
    path.write_bytes(random.Random(str(file)).randbytes(min(path.stat().st_size, 20_000)))
    return "garbled", str(file)


def renamed(folder):
    """Another program's logs, whose counts are not the provider's."""
    for path in files_of(folder):
        other = WRITER.sub(rb"\1someone-else", (folder / path).read_bytes())
        (folder / path).write_bytes(PROMPT_COUNT.sub(lambda found: found[1] + b"%d" % (int(found[2]) + 7), other))
    return "renamed", "every file"


def files_of(folder):
    return [path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file()]


def changes(capture):
    logs = capture / "logs"
    found = []
    for file in files_of(logs):
        content = (logs / file).read_bytes()
        found += [partial(removed, file=file), partial(garbled, file=file)]
        if content.startswith(b"{") and not damage.parses(content):
            found += [partial(cut, file=file, lines=lines) for lines in range(content.count(b"\n"))]
    if any(WRITER.search((logs / file).read_bytes()) for file in files_of(logs)):
        found.append(renamed)
    return found


def escapes(capture, scratch, most=None):
    """The escapes among at most so many changes, and the kind of each change that was tried."""
    tried = changes(capture)
    if most is not None and len(tried) > most:
        tried = random.Random(0).sample(tried, most)
    found, _ = damage.faults_of(capture, [(change, True) for change in tried], scratch)
    return found, [getattr(change, "func", change).__name__ for change in tried]


if __name__ == "__main__":
    escaped, trials = Counter(), Counter()
    for capture in sorted(logs.parent for folder in sys.argv[1:] for logs in Path(folder).rglob("truth.csv")):
        with tempfile.TemporaryDirectory() as temporary:
            found, kinds = escapes(capture, Path(temporary))
        trials.update((capture.parent.name, kind) for kind in kinds)
        escaped.update((capture.parent.name, kind) for _, kind, _ in found)
        for fault in found:
            print(*capture.parts[-2:], *fault, file=sys.stderr)
    for key, count in sorted(trials.items()):
        print(*key, f"{escaped[key]} of {count}")
