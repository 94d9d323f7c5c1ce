"""Paths and shortcuts that the tests share."""

import csv
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import fullcount

ROOT = Path(__file__).resolve().parent.parent
CAPTURES = ROOT / "tests" / "captures"
EXAMPLE = ROOT / "data" / "raw" / "swe-replay"
SHARED = ROOT.parent / "shared"
PUBLIC = SHARED / "public"
FULLCOUNT = Path(sys.executable).with_name("fullcount")

needs_public = pytest.mark.skipif(not PUBLIC.is_dir(), reason="other people's data is not part of the project")


def analyse(*paths, **options):
    """The tables for some input, with nothing written."""
    return fullcount.analyse(*paths, **options)


def cli(*arguments, **options):
    return subprocess.run([FULLCOUNT, *map(str, arguments)], capture_output=True, text=True, check=False, **options)


def write(path, content):
    """Write text, or a list of records as JSON lines, making the folders."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else "".join(json.dumps(item) + "\n" for item in content))
    return path


def served_tokens(row):
    return sum(int(row.get(kind) or 0) for kind in ("input", "cache_write", "cache_read", "output"))


def truth(capture):
    with (capture / "truth.csv").open() as file:
        return list(csv.DictReader(file))


def assert_matches_truth(capture, result=None):
    """Hold a result against what the model server recorded while the real harness wrote the capture."""
    result = result or analyse(capture / "logs", basis="total")
    rows = truth(capture)
    expected = json.loads((capture / "expected.json").read_text())["confidence"]
    exact = (result.runs["confidence"] == "exact").all()
    assert expected in ("either", "exact" if exact else "not exact")

    known = result.runs["tokens_known"].sum()
    logged = [row for row in rows if row["on_disk"] in ("call", "total")]
    cut_streams = sum(1 for row in rows if row["input"] and not row["output"])
    assert sum(map(served_tokens, logged)) <= known <= sum(map(served_tokens, rows)) + 50 * cut_streams
    if exact:
        assert known == sum(map(served_tokens, logged))
    per_call = Counter(served_tokens(row) for row in rows if row["on_disk"] == "call")
    assert not per_call - Counter(result.calls["total_tokens"])
    return result
