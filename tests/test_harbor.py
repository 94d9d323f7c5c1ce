import json
import random
import shutil

import polars as pl
import pytest

from eval_support import (
    assert_exact_runs_are_right,
    assert_runs_match,
    by_run,
    copy_logs,
    damage_a_count,
    editing,
    served_by_run,
)
from support import CAPTURES, analyse, assert_matches_truth, write

JOB = CAPTURES / "harbor" / "job"
LINEAR = CAPTURES / "harbor" / "linear-history"
TOKENS = sum(served_by_run(LINEAR).values())


@pytest.fixture
def trial(tmp_path):
    return next(copy_logs(LINEAR, tmp_path).glob("jobs/*/answer-*"))


def trajectory(*steps, agent="an-agent", **rest):
    numbered = [{"step_id": number, "source": "agent", **step} for number, step in enumerate(steps, 1)]
    return {"schema_version": "ATIF-v1.7", "session_id": "s", "agent": {"name": agent}, "steps": numbered, **rest}


def step(prompt, completion, **rest):
    return {"metrics": {"prompt_tokens": prompt, "completion_tokens": completion, "cached_tokens": 0}, **rest}


def spend(path):
    return analyse(path, basis="total").runs.select("tokens", "tokens_known").rows()


@pytest.mark.parametrize("capture", [JOB, LINEAR], ids=lambda capture: capture.name)
def test_real_jobs(capture):
    result = assert_matches_truth(capture)
    assert_runs_match(capture, result)
    assert result.problems.is_empty()
    assert set(result.calls["role"]) == {"driver", "side"}
    assert "aggregate" not in result.ledger["kind"]


def test_trajectories_without_their_trial(trial):
    result = analyse(trial / "agent", basis="total")
    assert result.runs.select("tokens", "calls").rows() == [(TOKENS, 9)]
    assert result.calls["role"].to_list().count("driver") == 6
    assert "cut off" in result.runs["unlogged"].item()
    assert spend(trial / "agent/trajectory.json") == [(TOKENS, TOKENS)]
    (trial / "agent/trajectory.cont-1.json").unlink()
    assert spend(trial / "agent")[0][0] is None


@pytest.mark.parametrize("name", ["trajectory.cont-1.json", "trajectory.summarization-1-summary.json"])
def test_the_trials_total_covers_a_lost_trajectory(trial, name):
    (trial / "agent" / name).unlink()
    assert spend(trial) == [(TOKENS, TOKENS)]


def test_a_copied_job_changes_nothing(trial):
    shutil.copytree(trial.parent, trial.parent.with_name("backup"))
    result = analyse(trial.parent.parent)
    assert_runs_match(LINEAR, result)
    assert result.runs["wall_s"].item() == pytest.approx(3.738785)


def test_a_killed_trial_is_partial_and_ungraded(trial):
    (trial / "result.json").unlink()
    runs = analyse(trial).runs
    assert runs.select("arm", "instance", "tokens", "tokens_known", "resolved").rows() == [
        ("summarizing", "answer-2", None, TOKENS, None)
    ]


def test_a_deleted_trial_is_a_graded_run_with_no_log(trial):
    shutil.rmtree(trial)
    assert analyse(trial.parent).runs.select("instance", "confidence", "resolved").rows() == [
        ("answer-2", "unavailable", True)
    ]


def test_a_retried_trial_has_lost_its_first_try(tmp_path):
    job = copy_logs(JOB, tmp_path) / "jobs/summarizing"
    with editing(job / "result.json") as document:
        document["stats"]["n_retries"] = 1
    write(job / "job.log", "Trial answer-1__ssAaUdg failed with exception ApiError. Retrying in 1.00 seconds...\n")
    assert [run for run, tokens in by_run(analyse(job), "tokens").items() if not tokens] == [
        ("summarizing", "answer-1", 2)
    ]


def test_an_agent_built_on_terminus_loses_cut_replies_too(trial):
    with editing(trial / "result.json") as result:
        result["config"]["agent"].update(name=None, import_path="mine:Agent")
        result["agent_info"]["name"] = "mine"
    write(trial / "trial.log", "Trajectory dumped\nOutput length exceeded: Model hit max_tokens limit.\n")
    gaps = analyse(trial).ledger.filter(pl.col("kind") == "gap")
    assert gaps.select("file", "line").rows() == [("trial.log", 2)]


def test_a_job_with_two_models_is_two_arms(tmp_path):
    job = copy_logs(JOB, tmp_path) / "jobs/plain"
    with editing(job / "answer-1__fVTLV9Y/result.json") as document:
        document["config"]["agent"]["model_name"] = "openai/gpt-5"
    assert dict(analyse(job).arms.select("arm", "n_raw").rows()) == {"plain/gpt-5": 1, "plain/gpt-5-mini": 5}


def test_outcomes_follow_whose_failure_it_was(trial):
    cases = {
        "timeout": ("AgentTimeoutError", None, False),
        "timeout-but-passed": ("AgentTimeoutError", {"reward": 1}, True),
        "crash": ("KeyError", None, False),
        "lost-file": ("FileNotFoundError", None, False),
        "verifier": ("VerifierTimeoutError", None, None),
        "outage": ("ApiOverloadedError", {"reward": 0}, None),
        "partial": (None, {"accuracy": 0.5}, False),
        "unnamed": (None, {"speed": 1, "style": 0}, None),
    }
    for name, (error, rewards, _) in cases.items():
        with editing(shutil.copytree(trial, trial.parent.parent / "cases" / name) / "result.json") as result:
            result.update(trial_name=name, task_name=name, reward_valid=bool(rewards) and name != "outage")
            result.update(verifier_result={"rewards": rewards}, verifier=None)
            result["exception_info"] = error and {"exception_type": error}
    runs = analyse(trial.parent.parent / "cases").runs
    assert dict(runs.select("instance", "resolved").rows()) == {name: case[2] for name, case in cases.items()}


@pytest.mark.parametrize(("episodes", "tokens"), [(6, TOKENS), (7, None)])
def test_a_timeout_is_a_gap_only_during_a_call(trial, episodes, tokens):
    with editing(trial / "result.json") as result:
        result["exception_info"] = {"exception_type": "AgentTimeoutError"}
        result["agent_result"]["metadata"]["n_episodes"] = episodes
    assert spend(trial) == [(tokens, TOKENS)]


def test_a_refusal_does_not_make_earlier_steps_free(trial):
    shutil.rmtree(trial / "agent")
    write(trial / "agent/trajectory.json", json.dumps(trajectory(step(0, 0), step(0, 0))))
    with editing(trial / "result.json") as result:
        result.update(agent_result=None, exception_info={"exception_type": "RateLimitError"})
    assert spend(trial)[0][0] is None
    write(trial / "agent/trajectory.json", json.dumps(trajectory({"source": "user"})))
    assert spend(trial) == [(0, 0)]


@pytest.mark.parametrize("resumed", [False, True])
def test_a_trial_of_several_steps(trial, resumed):
    first, second = step(100, 10, timestamp="2027-01-01T00:00:01Z"), step(200, 20, timestamp="2027-01-01T00:00:02Z")
    write(trial / "steps/a/agent/trajectory.json", json.dumps(trajectory(first)))
    write(trial / "steps/b/agent/trajectory.json", json.dumps(trajectory(*[first] * resumed, second)))
    with editing(trial / "result.json") as result:
        result["config"]["agent"].update(name="an-agent", resume_trajectory=resumed)
        timing = result["agent_execution"]
        result.update(agent_result=None, step_results=[{"step_name": n, "agent_execution": timing} for n in "ab"])
    assert analyse(trial).runs.select("tokens", "wall_s").rows() == [(330, pytest.approx(2 * 3.738785))]


def test_an_agents_own_logs_are_preferred_to_their_conversion(trial):
    usage = {
        "input_tokens": 1,
        "cache_creation_input_tokens": 20,
        "cache_read_input_tokens": 300,
        "output_tokens": 4000,
    }
    message = {
        "id": "msg_1",
        "role": "assistant",
        "model": "claude-sonnet-4-5",
        "stop_reason": "end_turn",
        "usage": usage,
    }
    line = {"type": "assistant", "sessionId": "s", "uuid": "u", "parentUuid": None, "isSidechain": False}
    line |= {"timestamp": "2027-01-01T00:00:00Z", "message": message | {"content": []}}
    write(trial / "agent/sessions/projects/app/s.jsonl", [line])
    with editing(trial / "result.json") as result:
        result["config"]["agent"]["name"] = "claude-code"
    result = analyse(trial)
    assert result.runs.select("instance", "tokens", "resolved", "wall_s").rows() == [
        ("answer-2", 4321, True, pytest.approx(3.738785))
    ]
    assert result.calls["file"].item() == "agent/sessions/projects/app/s.jsonl"


def test_subagents_embedded_and_in_line(tmp_path):
    spawn = {"tool_calls": [{"function_name": "Task"}]}
    sidechain = step(40, 4, extra={"is_sidechain": True, "agent_id": "a"})
    child = trajectory(step(20, 2), trajectory_id="child")
    document = trajectory(step(100, 10, **spawn), step(300, 30, **spawn), sidechain, subagent_trajectories=[child])
    path = write(tmp_path / "trajectory.json", json.dumps(document))
    assert dict(analyse(path).roles.select("role", "tokens").rows()) == {"driver": 440, "worker": 66}
    assert spend(write(path, json.dumps(document | {"subagent_trajectories": None}))) == [(None, 484)]


def test_opencodes_conversion_leaves_writes_and_reasoning_out(tmp_path):
    metrics = {
        "prompt_tokens": 100,
        "completion_tokens": 10,
        "extra": {"cache_write_tokens": 50, "reasoning_tokens": 5},
    }
    path = write(tmp_path / "t.json", json.dumps(trajectory({"metrics": metrics}, agent="opencode")))
    assert analyse(path).calls.select("input_tokens", "cache_write_tokens", "output_tokens").rows() == [(100, 50, 15)]


def test_totals_and_pooled_steps_are_not_calls(tmp_path):
    final = {"total_prompt_tokens": 700, "total_completion_tokens": 70}
    write(tmp_path / "a.json", json.dumps(trajectory({}, {}, final_metrics=final)))
    write(tmp_path / "b.json", json.dumps(trajectory(step(500, 50, llm_call_count=3), {"llm_call_count": 0})))
    result = analyse(tmp_path, basis="total")
    assert sorted(result.runs["tokens"]) == [550, 770]
    assert result.calls.is_empty()


def test_a_reference_never_leaves_the_folder(tmp_path):
    outside = write(tmp_path / "outside.json", json.dumps(trajectory(step(900, 9))))
    references = [{"trajectory_path": path} for path in (str(outside), "../outside.json")]
    spawning = step(100, 10, observation={"results": [{"subagent_trajectory_ref": references}]})
    path = write(tmp_path / "run/t.json", json.dumps(trajectory(spawning, continued_trajectory_ref="t.json")))
    assert spend(path) == [(None, 110)]


@pytest.mark.parametrize("seed", range(3))
def test_damage_never_gives_a_wrong_exact_total(tmp_path, seed):
    rng = random.Random(seed)
    logs = copy_logs(JOB, tmp_path)
    for folder in sorted(logs.glob("jobs/*/*/agent")):
        path = rng.choice(sorted(folder.iterdir()))
        with editing(path) as document:
            steps = document["steps"]
            if rng.random() < 0.5:
                damage_a_count(document, rng, lambda key: key.endswith(("_tokens", "metrics")))
            else:
                counted = rng.choice([step for step in steps if any(step.get("metrics", {}).values())])
                rng.choice((steps.append, steps.remove))(counted)
    result = analyse(logs, basis="total")
    assert result.runs.filter(pl.col("confidence") == "exact").height
    assert_exact_runs_are_right(JOB, result)


@pytest.mark.parametrize(
    ("extra", "tokens"), [({}, 110), ({"cache_write_tokens": -5}, None), ({"reasoning_tokens": "x"}, None)]
)
def test_bad_count_that_a_converter_keeps_apart_is_not_zero(tmp_path, extra, tokens):
    step = {"step_id": 1, "source": "agent", "metrics": {"prompt_tokens": 100, "completion_tokens": 10, "extra": extra}}
    trajectory = {"schema_version": "ATIF-v1.8", "session_id": "s", "agent": {"name": "opencode"}, "steps": [step]}
    (tmp_path / "trajectory.json").write_text(json.dumps(trajectory))
    assert analyse(tmp_path, basis="total").runs["tokens"].item() == tokens
