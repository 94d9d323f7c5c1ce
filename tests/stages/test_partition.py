"""The tables are the same wherever the runs are cut into groups, and whichever groups are reused."""

import pickle
import random
import shutil

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import fullcount
from fullcount.analysis import count
from fullcount.output import stream
from fullcount.stages import partition
from fullcount.storage import content
from operations import make_study
from support import CAPTURES, EXAMPLE, analyse, write

LOGS = ["claude-code/resume-fork", "claude-code/sigkill", "codex/subagents", "harbor/job", "otel/double-wrapped"]


def assert_same(one, other):
    for name, table in one.tables.items():
        assert_frame_equal(table, other.tables[name], check_exact=True)


@pytest.fixture
def counted(monkeypatch):
    """The runs of each group that is counted, with groups as small as they can be."""
    groups, count_group = [], count.count_group
    monkeypatch.setattr(partition, "GROUP_ROWS", 0.1)
    monkeypatch.setattr(stream, "WORTH_KEEPING", 0)
    monkeypatch.setattr(
        count, "count_group", lambda group: groups.append(list(group.runs["instance"])) or count_group(group)
    )
    return groups


def session(folder, name, *calls):
    usage = {"input_tokens": 5, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 0, "output_tokens": 7}
    reply = {"role": "assistant", "model": "claude-sonnet-4-5", "stop_reason": "end_turn", "usage": usage}
    lines = [
        {"type": "assistant", "sessionId": name, "uuid": name + call, "requestId": f"req_{call}"}
        | {"message": reply | {"id": f"msg_{call}", "content": [{"type": "text", "text": "done"}]}}
        for call in calls
    ]
    write(folder / f"{name}.jsonl", lines)


def test_real_logs_give_the_same_tables_in_one_group_and_in_many(monkeypatch, tmp_path):
    shutil.copytree(EXAMPLE, tmp_path / "in/replay")
    for name in LOGS:
        shutil.copytree(CAPTURES / name / "logs", tmp_path / "in/logs" / name)
    whole = analyse(tmp_path / "in")
    monkeypatch.setattr(partition, "GROUP_ROWS", 10)
    monkeypatch.setattr(content, "MOST_IN_MEMORY", 1000)
    assert_same(whole, analyse(tmp_path / "in", workers=1))
    streamed = fullcount.run(tmp_path / "in", out=tmp_path / "out", report=False, cache=False, workers=2)
    assert_same(whole, fullcount.load(tmp_path / "out"))
    shutil.rmtree(tmp_path / "out")
    assert_same(whole, streamed)


def test_a_result_whose_tables_are_on_disk_can_be_pickled(monkeypatch, tmp_path):
    monkeypatch.setattr(content, "MOST_IN_MEMORY", 1000)
    session(tmp_path / "logs", "a", "1")
    for _ in ("counted", "reused"):
        result = fullcount.run(tmp_path / "logs", out=tmp_path / "out", report=False)
        assert pickle.loads(pickle.dumps(result)).calls.height == 1


def test_runs_that_share_a_call_are_counted_together(tmp_path, counted):
    for name, calls in {"a": "12", "b": "3", "c": "24", "d": "45"}.items():
        session(tmp_path, name, *calls)
    assert analyse(tmp_path, workers=1).studies["tokens_known"].item() == 5 * 12
    assert counted == [["a", "c", "d"], ["b"]]


def test_only_the_groups_that_changed_are_counted_again(tmp_path, counted):
    logs = tmp_path / "logs"
    for name in "bcd":
        session(logs, name, f"{name}1", f"{name}2")

    def rerun():
        counted.clear()
        result = fullcount.run(logs, out=tmp_path / "out", report=False, workers=1)
        groups = list(counted)
        assert_same(result, analyse(logs))
        return groups

    assert rerun() == [["b"], ["c"], ["d"]]
    session(logs, "c", "c1", "c2", "c3")
    assert rerun() == [["c"]]
    session(logs, "a", "a1", "d1")  # a new file takes a call from a run whose own file is as it was
    assert rerun() == [["a", "d"]]
    (tmp_path / "out/derived/calls.parquet").write_bytes(b"damaged")
    session(logs, "b", "b1")
    assert len(rerun()) == 3


def test_a_fault_in_a_late_group_ends_only_its_study(tmp_path, counted):
    session(tmp_path / "in/a", "a", "1")
    write(tmp_path / "in/a/study.toml", '[[transcripts]]\npath = "*.jsonl"\n')
    write(tmp_path / "in/b/study.toml", '[[usage]]\npath = "*.csv"\nbasis = "total"\n')
    for name, tokens in (("one", 5), ("two", 6)):
        write(tmp_path / f"in/b/{name}.csv", f"arm,instance,attempt,role,tokens\nx,i,1,driver,{tokens}\n")
    result = fullcount.run(tmp_path / "in", out=tmp_path / "out", report=False, workers=1)
    assert result.studies["error"].str.contains("conflict over one run's usage").to_list() == [None, True]
    assert (result.calls.height, result.ledger["entry"].to_list()) == (1, [1])


@pytest.mark.parametrize("seed", range(20))
def test_connected_runs_are_found_as_by_scipy(seed):
    from scipy.sparse import coo_array, csgraph

    dice = random.Random(seed)
    pairs = np.array([[dice.randrange(60) for _ in range(2)] for _ in range(dice.randint(1, 70))])
    first = partition._first_connected(60, [pl.DataFrame(pairs, schema=["run", "other"], orient="row")])
    _, labels = csgraph.connected_components(coo_array((np.ones(len(pairs)), pairs.T), shape=(60, 60)), directed=False)
    assert first.tolist() == [labels.tolist().index(label) for label in labels]


def test_a_loaded_result_outlives_a_copy_over_its_files(tmp_path, monkeypatch):
    monkeypatch.setattr(content, "MOST_IN_MEMORY", 1000)
    for name, instances in (("first", 2), ("second", 3)):
        fullcount.run(make_study(tmp_path / f"{name}-study", instances=instances), out=tmp_path / name, report=False)
    loaded = fullcount.load(tmp_path / "first")
    shutil.copytree(tmp_path / "second", tmp_path / "first", dirs_exist_ok=True)
    assert loaded.ledger["run_id"].n_unique() == loaded.runs.height == 4
