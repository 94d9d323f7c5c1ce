import json
import shutil

import pytest

from harness_data import save
from support import CAPTURES, analyse, assert_matches_truth, write

TERMINUS = CAPTURES / "terminal-bench/terminus"
HELLO = "hello/hello.1-of-1.terminus-2"


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(TERMINUS / "logs/terminus-2", tmp_path / "runs/terminus-2")


def summary(name="terminus-2", **changes):
    results = json.loads((TERMINUS / f"logs/{name}/results.json").read_text())
    return results | {"results": [trial | changes for trial in results["results"]]}


def metadata(**changes):
    return json.loads((TERMINUS / "logs/terminus-2/run_metadata.json").read_text()) | changes


def test_real_runs_are_counted_from_the_providers_responses():
    result = assert_matches_truth(TERMINUS)
    assert result.runs["arm", "instance", "resolved", "ending"].rows() == [
        (arm, task, task == "hello", "finished") for arm in ("terminus-1", "terminus-2") for task in ("hello", "sort")
    ]
    assert result.problems.is_empty()


def test_a_retry_that_overwrote_its_episode_is_a_gap():
    runs = assert_matches_truth(CAPTURES / "terminal-bench/retried").runs
    assert (runs["tokens"].count(), runs["tokens_estimate"].count()) == (0, 2)


@pytest.mark.parametrize("lost", [[0], [1], [2], [1, 2]])
def test_a_lost_episode_is_a_gap(run, lost):
    for episode in lost:
        shutil.rmtree(run / HELLO / f"agent-logs/episode-{episode}")
    assert analyse(run).runs.filter(instance="hello")["tokens"].item() is None


def test_the_runs_results_named_alone_bring_their_trials(run):
    assert analyse(run / "results.json").runs["tokens"].equals(analyse(run).runs["tokens"])


def test_totals_alone_are_an_estimate_and_a_zero_is_unknown(tmp_path):
    save(tmp_path / "whole.json", summary())
    save(tmp_path / "whole_meta.json", metadata())
    timeout = {"failure_mode": "agent_timeout", "total_input_tokens": 0, "total_output_tokens": 0}
    save(tmp_path / "late.json", summary("terminus-1", **timeout))
    runs = analyse(tmp_path).runs
    stated = sum(trial["total_input_tokens"] + trial["total_output_tokens"] for trial in summary()["results"])
    assert runs["tokens"].count() == 0
    assert runs.filter(arm="whole")["tokens_estimate"].sum() == stated
    assert runs.filter(arm="late")["tokens_estimate", "ending", "resolved"].rows() == [
        (None, "timeout", True),
        (None, "timeout", False),
    ]


def test_dated_runs_of_one_agent_are_attempts_and_the_oracle_is_free(tmp_path):
    for day in ("2025-09-01__10-00-00", "2025-09-02__10-00-00"):
        results = summary(total_input_tokens=0, total_output_tokens=0)
        write(tmp_path / day / "results.json", json.dumps(results).replace("terminus-2", day))
        save(tmp_path / day / "run_metadata.json", metadata(run_id=day, agent_name="oracle"))
    runs = analyse(tmp_path).runs.filter(instance="hello")
    assert runs["arm", "attempt", "tokens"].rows() == [("oracle", 1, 0), ("oracle", 2, 0)]


def test_an_installed_agents_own_log_is_read(run):
    shutil.rmtree(run / HELLO / "agent-logs")
    stream = CAPTURES / "pi/compaction/logs/stdout.jsonl"
    write(run / HELLO / "sessions/agent.log", "$ pi --mode json\r\n" + stream.read_text().replace("\n", "\r\n"))
    assert analyse(run, basis="total").runs.filter(instance="hello")["tokens"].item() == 195_885
