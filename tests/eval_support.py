"""What the tests of the eval-harness readers share."""

import csv
import json
import shutil
from collections import Counter
from contextlib import contextmanager

from support import served_tokens, truth

RUN = ("arm", "instance", "attempt")


def copy_logs(capture, folder):
    return shutil.copytree(capture / "logs", folder / "logs")


@contextmanager
def editing(path):
    document = json.loads(path.read_text())
    yield document
    path.write_text(json.dumps(document, indent=2))


def by_run(result, column):
    return {row[:3]: row[3] for row in result.runs.select(*RUN, column).iter_rows()}


def served_by_run(capture):
    served = Counter()
    for row in truth(capture):
        served[row["arm"], row["instance"], int(row["attempt"])] += served_tokens(row)
    return served


def assert_exact_runs_are_right(capture, result):
    served = served_by_run(capture)
    assert {run: tokens for run, tokens in by_run(result, "tokens").items() if tokens not in (None, served[run])} == {}


def assert_runs_match(capture, result):
    """Each run has the tokens that it was served, or none if the logs lack some; and the recorded outcome."""
    expected = dict(served_by_run(capture))
    for row in truth(capture):
        if row["on_disk"] == "none" and row["input"]:
            expected[row["arm"], row["instance"], int(row["attempt"])] = None
    assert by_run(result, "tokens") == expected
    if (capture / "outcomes.csv").exists():
        with (capture / "outcomes.csv").open() as file:
            recorded = {
                (row["arm"], row["instance"], int(row["attempt"])): {"1": True, "0": False, "": None}[row["resolved"]]
                for row in csv.DictReader(file)
            }
        assert by_run(result, "resolved") == recorded


def assert_roles_match(capture, result):
    served = Counter((row["role"], served_tokens(row)) for row in truth(capture) if row["on_disk"] == "call")
    assert Counter(result.calls.drop_nulls("total_tokens").select("role", "total_tokens").iter_rows()) == served


def damage_a_count(document, rng, is_count):
    """Rename, retype or drop one counter, or every counter of that name."""
    found = []

    def visit(value):
        if isinstance(value, dict):
            found.extend((value, key) for key in value if is_count(key))
        for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            visit(child)

    visit(document)
    chosen = rng.choice(found)
    change = rng.choice(("rename", "drop", "many", -1, [], 1.5))
    for holder, key in [pair for pair in found if pair[1] == chosen[1]] if rng.random() < 0.5 else [chosen]:
        value = holder.pop(key)
        if change != "drop":
            holder.update({f"new_{key}": value} if change == "rename" else {key: change})
