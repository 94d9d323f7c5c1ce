import json
import shutil

import pytest

from atif_support import spend, step, trajectory, vouch
from eval_support import copy_logs, editing, served_by_run
from support import CAPTURES, analyse, write

LINEAR = CAPTURES / "harbor" / "linear-history"
TOKENS = sum(served_by_run(LINEAR).values())


def tool(name):
    return {"tool_calls": [{"function_name": name}]}


def vouched(folder, document, more=""):
    write(folder / "trajectory.json", json.dumps(document))
    return vouch(folder, f"atif/{document['agent']['name']}", more)


@pytest.fixture
def logs(tmp_path):
    return next(copy_logs(LINEAR, tmp_path).glob("jobs/*/answer-*/agent"))


def test_trajectories_without_their_trial(logs, tmp_path):
    alone = shutil.copytree(logs, tmp_path / "alone")
    result = analyse(alone, basis="total")
    assert result.runs.select("tokens", "calls").rows() == [(TOKENS, 9)]
    assert result.calls["role"].to_list().count("driver") == 6
    assert "cut off" in result.runs["unlogged"].item()
    assert spend(alone / "trajectory.json") == [(TOKENS, TOKENS)]
    (alone / "trajectory.cont-1.json").unlink()
    assert spend(alone)[0][0] is None


def test_a_trajectory_in_a_trials_folder_is_held_against_its_log(logs):
    assert analyse(logs).runs.select("tokens", "unlogged").rows() == [(TOKENS, None)]
    with (logs.parent / "trial.log").open("a") as log:
        log.write("Output length exceeded: Model hit max_tokens limit.\n")
    assert spend(logs) == [(None, TOKENS)]


def test_terminus_has_not_finished_until_it_confirms(logs):
    with editing(logs / "trajectory.cont-1.json") as document:
        last = document["steps"].pop()["metrics"]
        for kind in ("prompt_tokens", "completion_tokens", "cached_tokens"):
            document["final_metrics"][f"total_{kind}"] -= last.get(kind, 0)
    assert analyse(logs).ledger.filter(kind="gap")["reason"].to_list() == ["session shows no end"]


def test_terminus_with_raw_content_ends_on_its_replies(tmp_path):
    done = step(100, 10, message='{"commands": [], "task_complete": true}')
    path = write(tmp_path / "t.json", json.dumps(trajectory(done, done, agent="terminus-2")))
    assert spend(path) == [(220, 220)]


@pytest.mark.parametrize("agent", ["an-agent", "claude-code", "terminus-3"])
def test_an_unverified_writers_counts_are_an_estimate(tmp_path, agent):
    document = trajectory(step(100, 10), agent=agent)
    path = write(tmp_path / "trajectory.json", json.dumps(document))
    assert analyse(path).runs.select("tokens", "tokens_known", "tokens_estimate").rows() == [(None, 0, 110)]
    assert spend(vouched(tmp_path, document)) == [(110, 110)]


def test_a_trajectory_ends_on_an_answer_or_its_writers_finishing_tool(tmp_path):
    final = {"total_prompt_tokens": 100, "total_completion_tokens": 10}
    document = trajectory(step(100, 10, **tool("submit")), final_metrics=final)
    assert spend(vouched(tmp_path, document)) == [(None, 110)]
    assert spend(vouched(tmp_path, document, 'finishing_tools = ["submit"]')) == [(110, 110)]
    assert spend(vouched(tmp_path, trajectory(step(100, 10), {"source": "user"}))) == [(None, 110)]


def test_subagents_embedded_and_in_line(tmp_path):
    sidechain = step(40, 4, extra={"is_sidechain": True, "agent_id": "a"})
    steps = step(100, 10, **tool("Task")), step(200, 20, **tool("Task")), sidechain, step(100, 10)
    document = trajectory(*steps, subagent_trajectories=[trajectory(step(20, 2), trajectory_id="child")])
    roles = analyse(vouched(tmp_path, document)).roles
    assert dict(roles.select("role", "tokens").rows()) == {"driver": 440, "worker": 66}
    assert spend(vouched(tmp_path, document | {"subagent_trajectories": None})) == [(None, 484)]


@pytest.mark.parametrize("name", ["invoke_agent", "google_web_search"])
def test_geminis_conversion_loses_what_its_tools_spend(tmp_path, name):
    document = trajectory(step(100, 10, **tool(name)), step(200, 20), agent="gemini-cli")
    assert spend(vouched(tmp_path, document)) == [(None, 330)]


def test_a_reply_in_several_steps_is_one_call(tmp_path):
    document = trajectory(step(10_000, 2), step(10_000, 1000), {}, step(12_000, 500), agent="claude-code")
    assert analyse(vouched(tmp_path, document)).calls["total_tokens"].sort().to_list() == [11_000, 12_500]


@pytest.mark.parametrize(
    ("extra", "counts"),
    [
        ({"cache_write_tokens": 50, "reasoning_tokens": 5}, (100, 50, 15)),
        ({}, (100, 0, 10)),
        ({"cache_write_tokens": -5}, (None, None, None)),
        ({"reasoning_tokens": "x"}, (None, None, None)),
    ],
)
def test_opencodes_conversion_leaves_writes_and_reasoning_out(tmp_path, extra, counts):
    metrics = {"prompt_tokens": 100, "completion_tokens": 10, "extra": extra}
    calls = analyse(vouched(tmp_path, trajectory({"metrics": metrics}, agent="opencode"))).calls
    assert calls.select("input_tokens", "cache_write_tokens", "output_tokens").rows() == [counts]


def test_totals_and_pooled_steps_are_not_calls(tmp_path):
    final = {"total_prompt_tokens": 700, "total_completion_tokens": 70}
    write(tmp_path / "a.json", json.dumps(trajectory({}, {}, final_metrics=final)))
    study = vouched(tmp_path, trajectory(step(500, 50, llm_call_count=3), {"llm_call_count": 0}))
    result = analyse(study, basis="total")
    assert sorted(result.runs["tokens"]) == [550, 770]
    assert result.calls.is_empty()


def test_a_reference_never_leaves_the_folder(tmp_path):
    outside = write(tmp_path / "outside.json", json.dumps(trajectory(step(900, 9))))
    references = [{"trajectory_path": path} for path in (str(outside), "../outside.json")]
    spawning = step(100, 10, observation={"results": [{"subagent_trajectory_ref": references}]})
    document = trajectory(spawning, continued_trajectory_ref="trajectory.json")
    assert spend(vouched(tmp_path / "run", document)) == [(None, 110)]
