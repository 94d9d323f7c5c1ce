"""Damage that may leave no mark: a cut after any line, any one file removed or garbled, the writer renamed.

An escape is a total that is wrong and still exact. To count them: python tests/escapes.py MOST FOLDER_OF_CAPTURES...
"""

import random
import re
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import damage
from fullcount.formats.source import COMPRESSED, Source
from fullcount.study import ReadOptions

WRITER = re.compile(rb'("(?:scope|agent|agent_info)": ?\{\s*"name": ?")[^"]*')
PROMPT_COUNT = re.compile(
    rb'((?:input_tokens|prompt_tokens|token_count\.prompt)"(?:, ?"value": ?\{"intValue")?: ?"?)([1-9]\d*)'
)


def content_of(path):
    return Source(str(path), "", ReadOptions()).read()


def rewrite(path, content):
    path.unlink()
    (path.with_suffix("") if path.name.endswith(COMPRESSED) else path).write_bytes(content)


def cut(folder, file, lines):
    rewrite(folder / file, b"".join(content_of(folder / file).splitlines(keepends=True)[:lines]))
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
    for path in (folder / file for file in files_of(folder)):
        other, names = WRITER.subn(rb"\1someone-else", content_of(path))
        if names:
            rewrite(path, PROMPT_COUNT.sub(lambda found: found[1] + b"%d" % (int(found[2]) + 7), other))
    return "renamed", "every file"


def files_of(folder):
    return [path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file()]


def changes(logs, most):
    """At most so many of each kind. A cut picks its file first, or long documents would take them all."""
    rng, contents = random.Random(0), {file: content_of(logs / file) for file in files_of(logs)}
    lengths = {file: content.count(b"\n") for file, content in contents.items() if b"\0" not in content}
    cuts = [
        (rank + rng.random(), partial(cut, file=file, lines=lines))
        for file, length in lengths.items()
        for rank, lines in enumerate(rng.sample(range(length), min(length, most)))
    ]
    found = [change for _, change in sorted(cuts, key=lambda pair: pair[0])[:most]]
    for kind in (removed, garbled):
        found += [partial(kind, file=file) for file in rng.sample(list(contents), min(len(contents), most))]
    return found + [renamed] * any(map(WRITER.search, contents.values()))


def escapes(capture, scratch, most):
    """The escapes, and the kind of each change that was tried."""
    tried = changes(capture / "logs", most)
    found, _ = damage.faults_of(capture, [(change, True) for change in tried], scratch)
    return found, [getattr(change, "func", change).__name__ for change in tried]


if __name__ == "__main__":
    escaped, trials = Counter(), Counter()
    recorded = (file.parent for folder in sys.argv[2:] for file in Path(folder).rglob("truth.csv"))
    for capture in sorted(folder for folder in recorded if (folder / "logs").is_dir()):
        with tempfile.TemporaryDirectory() as temporary:
            found, kinds = escapes(capture, Path(temporary), int(sys.argv[1]))
        trials.update((capture.parent.name, kind) for kind in kinds)
        escaped.update((capture.parent.name, kind, fault) for fault, kind, _ in found)
        for fault in found:
            print(*capture.parts[-2:], *fault, file=sys.stderr, flush=True)
    for key, count in sorted(trials.items()):
        print(*key, f"of {count}:", *(f"{escaped[*key, fault]} {fault};" for fault in ("wrong", "runs lost", "crash")))
