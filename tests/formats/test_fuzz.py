"""Damage never crashes a reader or gives a wrong total labelled exact; order, copies and workers change nothing."""

import random
import shutil

import polars as pl
import pytest

import damage
import escapes
from arena_data import JOURNAL, ledger_row, write_supervised
from fullcount import api
from fullcount.read import workers
from harness_data import openhands_row, save, swe_agent_run, tau2_launch, tau2_simulation
from operations import assert_same_tables
from support import CAPTURES, EXAMPLE, analyse, write

# With those in each reader's own tests, a capture for every reader that a real harness feeds.
# `python tests/damage.py` takes them all.
FUZZED = [
    "claude-code/subagents",
    "claude-code/resume-fork",
    "claude-code/stream-json",
    "codex/subagents-stdout",
    "opencode/subagents",
    "opencode/subagents-stdout",
    "otel/delegate",
    "inspect/graded",
    "harbor/linear-history",
    "mini-swe-agent/batch",
    "litellm/alone",
    "litellm/beside-sessions",
    "responses/clients",
    "pi/branch-fork",
    "copilot-cli/resume-compact",
    "openhands/task-condenser",
    "promptfoo/two-arms",
    "terminal-bench/terminus",
]
SEEDS = range(36)


@pytest.mark.parametrize("name", FUZZED)
def test_damage_is_never_a_crash_or_exact_and_wrong(tmp_path, name):
    found, still_exact = damage.faults(CAPTURES / name, SEEDS, tmp_path)
    assert [fault for fault in found if fault[0] == "crash" or fault[1] not in damage.TRACELESS] == []
    assert still_exact < len(SEEDS)


@pytest.mark.parametrize(
    "name",
    [
        "claude-code/subagents",
        "codex/subagents-stdout",
        "opencode/subagents",
        "otel/triple-wrapped",
        "inspect/graded",
        "harbor/seeded",
        "harbor/steps",
        "mini-swe-agent/batch",
        "litellm/beside-sessions",
        "responses/clients",
        "pi/compaction",
        "openhands/task-condenser",
        "promptfoo/two-arms",
        "terminal-bench/terminus",
    ],
)
def test_a_cut_a_lost_file_or_another_writer_leaves_no_run_exact_and_wrong(tmp_path, name):
    found, tried = escapes.escapes(CAPTURES / name, tmp_path, most=8)
    assert [fault for fault in found if fault[0] != "runs lost"] == []
    assert {"removed", "garbled"} <= set(tried)


# Damage that needs a reader to connect two distant signs. Dropped records and renamed fields leave a trace in these.
HARD = {
    "codex/no-usage": (43, 160, 2111),
    "codex/old-no-usage": (97, 2005),
    "codex/v0.46-compaction": (67,),
    "codex/v0.63-resume": (7, 31),
    "opencode/resume-fork": (22, 35, 47, 104, 124, 136, 146),
    "opencode/subagents": (23,),
    "otel/delegate": (4, 29, 34),
    "harbor/steps": (46,),
    "inspect/eval-retry": range(0, 60, 6),
}


@pytest.mark.parametrize("name", HARD)
def test_damage_that_is_hard_to_see(tmp_path, name):
    assert damage.faults(CAPTURES / name, HARD[name], tmp_path)[0] == []


@pytest.mark.parametrize("name", ["codex/v0.63-resume", "codex/v0.46-compaction", "codex/old-subagents-v1"])
def test_spliced_lines_leave_a_trace_in_a_rollout(tmp_path, name):
    assert damage.faults(CAPTURES / name, range(1100, 1130), tmp_path, [damage.spliced])[0] == []


@pytest.mark.parametrize("torn", ["a,i1worker,5", "a,", "a,i1,wor"])
@pytest.mark.parametrize("rest", ["", "a,i2,driver,5,total\na,i2,worker,5,total\n"])
def test_a_torn_row_leaves_its_run_in_doubt(tmp_path, torn, rest):
    rows = "a,i0,driver,5,total\na,i0,worker,5,total\na,i1,driver,5,total\n"
    table = write(tmp_path / "usage.csv", f"arm,instance,role,tokens,basis\n{rows}{torn}\n{rest}")
    assert analyse(table).runs.filter(instance="i1")["tokens", "tokens_known"].rows() == [(None, 5)]


@pytest.mark.parametrize(
    "make",
    [
        lambda logs: write_supervised(logs / "runs/i1/SUP"),
        lambda logs: write(logs / "ledger.jsonl", [ledger_row(f"i{number}") for number in range(3)]),
        lambda logs: write(logs / "journal.jsonl", JOURNAL),
        lambda logs: save(logs / "results.json", tau2_launch([tau2_simulation("a"), tau2_simulation("b", task="1")])),
        lambda logs: [save(logs / f"arm/i{number}.traj", swe_agent_run(sent=900 + number)) for number in range(2)],
        lambda logs: write(logs / "output.jsonl", [openhands_row("i1"), openhands_row("i2")]),
    ],
    ids=["run folder", "ledger", "journal", "tau2", "swe-agent", "openhands output"],
)
def test_damage_to_formats_that_have_no_capture(tmp_path, make):
    make(tmp_path / "capture/logs")
    found = damage.faults(tmp_path / "capture", SEEDS, tmp_path)[0]
    assert [fault for fault in found if fault[0] == "crash" or fault[1] not in damage.TRACELESS] == []


def test_the_search_finds_a_wrong_total_and_a_crash(tmp_path, monkeypatch):
    from fullcount.formats import gemini

    read = gemini.read

    def faulty(source, evidence):
        read(source, evidence)
        if "/copy0/" in source.path:
            raise KeyError
        evidence.calls[0].input_tokens += 1

    monkeypatch.setattr(gemini, "read", faulty)
    monkeypatch.setattr(damage, "damage", lambda *_, **__: ("none", ""))
    assert [fault[0] for fault in damage.faults(CAPTURES / "gemini/solo", range(2), tmp_path)[0]] == ["crash", "wrong"]


def test_cut_and_repeated_tables_never_change_an_exact_run(tmp_path):
    def tokens(runs):
        return set(runs.drop_nulls("tokens")["arm", "instance", "tokens"].rows())

    for seed in range(12):
        table = shutil.copytree(EXAMPLE, tmp_path / f"seed{seed}") / "usage.csv"
        rng, lines = random.Random(seed), table.read_text().splitlines(keepends=True)
        at = rng.randrange(1, len(lines))
        cut = lines[at][: rng.choice([index for index, letter in enumerate(lines[at]) if letter == ","][2:6])]
        lines[at] = [cut + "\n", lines[at] * 2][seed % 2]
        table.write_text("".join(lines))
    result = analyse(tmp_path)
    assert not result.problems["detail"].str.contains(damage.CRASH).any()
    assert set() < tokens(result.runs) <= tokens(analyse(EXAMPLE).runs)


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    """Every capture, each a study of its own."""
    folder = tmp_path_factory.mktemp("studies")
    for logs in CAPTURES.glob("*/*/logs"):
        study = folder / "-".join(logs.parts[-3:-1])
        shutil.copytree(logs, study / "a/logs")
        (study / "study.toml").write_text('[[transcripts]]\npath = "*/logs"\n')
    return folder


@pytest.fixture(scope="module")
def expected(studies):
    return analyse(studies, workers=1)


def assert_same_figures(result, expected):
    for name, columns in {
        "runs": (
            "arm",
            "instance",
            "attempt",
            "tokens",
            "tokens_known",
            "missing",
            "cost_known_usd",
            "resolved",
            "wall_s",
        ),
        "roles": ("arm", "role", "tokens", "tokens_known", "missing"),
        "calls": ("call_id", "role", "total_tokens"),
    }.items():
        ours, theirs = (r.tables[name].select("study", *columns).sort(pl.all()).rows() for r in (result, expected))
        assert (sorted(set(ours) ^ set(theirs), key=str), len(ours)) == ([], len(theirs))


def test_the_number_of_workers_changes_nothing(studies, expected, monkeypatch):
    monkeypatch.setattr(workers, "BATCH_BYTES", 2**19)
    assert_same_tables(analyse(studies, workers=3), expected)


@pytest.mark.parametrize("seed", range(2))
def test_file_order_changes_nothing(studies, expected, monkeypatch, seed):
    discover = api.discover

    def shuffled(paths):
        found = discover(paths)
        for study in found:
            random.Random(seed).shuffle(study.jobs)
        return found

    monkeypatch.setattr(api, "discover", shuffled)
    assert_same_figures(analyse(studies), expected)


def test_a_copy_of_every_file_changes_nothing(studies, expected, tmp_path):
    for study in shutil.copytree(studies, tmp_path / studies.name).iterdir():
        shutil.copytree(study / "a", study / "b")
    assert_same_figures(analyse(tmp_path / studies.name), expected)


def test_a_copy_of_one_log_beside_it_changes_nothing(studies, expected, tmp_path):
    for study in sorted(shutil.copytree(studies, tmp_path / studies.name).iterdir()):
        logs = sorted(path for path in study.rglob("*") if path.suffix in (".jsonl", ".eval", ".db"))
        for log in random.Random(study.name).sample(logs, min(1, len(logs))):
            shutil.copy(log, log.with_stem(f"{log.stem} (copy)"))
    assert_same_figures(analyse(tmp_path / studies.name), expected)


def test_damaged_described_records(tmp_path):
    usage = {"input_tokens": 100, "output_tokens": 10, "cache_read_input_tokens": 5, "cache_creation_input_tokens": 0}
    steps = [{"usage": usage, "step": step} for step in range(2)]
    calls = [{"setup": {"name": "a"}, "case": f"c{number}", "steps": steps} for number in range(3)]
    totals = {"results": {"b": {f"c{number}": {name: 2 * n for name, n in usage.items()} for number in range(3)}}}
    entries = '[[runs]]\npath = "logs/calls.jsonl"\narm = "{setup.name}"\ninstance = "{case}"\ncalls = "steps.*"\n'
    entries += '[[runs]]\npath = "logs/totals.json"\nrows = "results.{arm}.{instance}"\n'
    applied = {}
    for seed in SEEDS:
        logs = write(tmp_path / f"seed{seed}/logs/calls.jsonl", calls).parent
        write(logs / "totals.json", [totals])
        write(logs.parent / "study.toml", entries)
        applied[f"seed{seed}"] = damage.damage(logs, seed, damage.DAMAGE)
    result = analyse(tmp_path, basis="total", workers=1)
    assert not result.problems["detail"].str.contains(damage.CRASH).any()
    wrong = {
        *result.runs.filter(pl.col("tokens") != 230)["study"],
        *result.studies.filter(pl.col("tokens") != 1380)["study"],
    }
    assert [applied[name] for name in sorted(wrong) if applied[name][0] not in damage.TRACELESS] == []
    assert 0 < result.runs["tokens"].null_count() < result.runs.height
