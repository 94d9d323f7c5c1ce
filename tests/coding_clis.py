"""What the tests of OpenCode, Codex and Gemini CLI share."""

import json
import shutil

import damage
from support import CAPTURES, analyse, write


def captures(harness):
    return sorted((CAPTURES / harness).iterdir())


def copy_logs(name, folder):
    """A capture's logs in a folder that the test may change."""
    return shutil.copytree(CAPTURES / name / "logs", folder, dirs_exist_ok=True)


def load(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def count(*paths):
    return analyse(*paths, basis="total")


def as_one_run(folder):
    """All that `logs` holds, as a study file's one run, so that any doubtful file in it makes the run partial."""
    write(folder / "study.toml", '[[transcripts]]\npath = "logs"\narm = "a"\ninstance = "i"\n')
    return count(folder)


def exact(result):
    """All runs' tokens, or None unless every run is exact."""
    assert result.runs.height
    return None if result.runs["tokens"].has_nulls() else result.runs["tokens"].sum()


def known(result):
    return result.runs["tokens_known"].sum()


def by_role(result):
    return {role: tokens for role, tokens in result.roles.select("role", "tokens_known").iter_rows() if tokens}


def gaps(result):
    return sorted(result.ledger.filter(kind="gap")["reason"])


def assert_side_files_are_passed_over(folder, home, names, tokens):
    """Whatever they hold: here, counts."""
    for name in names:
        write(home / name, '{"total_tokens": 99}')
    result = as_one_run(folder)
    assert (exact(result), result.problems.height) == (tokens, 0)


def assert_damage_is_never_exact_and_wrong(capture, scratch):
    """These formats repeat enough that a dropped line or a renamed field leaves a trace too."""
    seeds = range(100, 148)
    found, still_exact = damage.faults(capture, seeds, scratch)
    assert found == []
    assert 0 < still_exact < len(seeds)
