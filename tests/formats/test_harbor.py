import json
import random
import shutil

import polars as pl
import pytest

from atif_support import spend, step, trajectory, vouch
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
STEPS = CAPTURES / "harbor" / "steps"
TOKENS = sum(served_by_run(LINEAR).values())


@pytest.fixture
def trial(tmp_path):
    return next(copy_logs(LINEAR, tmp_path).glob("jobs/*/answer-*"))


def reasons(path):
    return set(analyse(path).ledger.filter(kind="gap")["reason"])


def run_by(trial, **agent):
    """Make the trial another agent's, with no logs yet."""
    shutil.rmtree(trial / "agent")
    write(trial / "trial.log", "")
    with editing(trial / "result.json") as result:
        result["config"]["agent"].update(agent)
        result["agent_result"] = None


@pytest.mark.parametrize("capture", [JOB, LINEAR], ids=lambda capture: capture.name)
def test_real_jobs(capture):
    result = assert_matches_truth(capture)
    assert_runs_match(capture, result)
    assert result.problems.is_empty()
    assert set(result.calls["role"]) == {"driver", "side"}
    assert "aggregate" not in result.ledger["kind"]


@pytest.mark.parametrize("name", ["trajectory.cont-1.json", "trajectory.summarization-1-summary.json"])
def test_the_trials_total_is_a_floor_for_a_lost_trajectory(trial, name):
    (trial / "agent" / name).unlink()
    assert spend(trial) == [(None, TOKENS)]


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
    gaps = analyse(vouch(trial, "mine:Agent")).ledger.filter(pl.col("kind") == "gap")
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


@pytest.mark.parametrize("agent", [{"name": None, "import_path": "mine:Agent"}, {"name": "mine:Agent"}])
def test_a_custom_agent_is_an_estimate_whatever_it_calls_itself(trial, agent):
    with editing(trial / "result.json") as result:
        result["config"]["agent"].update(agent)
    assert analyse(trial).runs.select("tokens", "tokens_estimate").rows() == [(None, TOKENS)]
    assert reasons(trial) == {"the counts are from mine:Agent, which is not verified"}
    assert spend(vouch(trial, "mine:Agent")) == [(TOKENS, TOKENS)]


def test_a_custom_agent_named_oracle_is_not_free(trial):
    run_by(trial, name="oracle")
    assert spend(trial) == [(0, 0)]
    with editing(trial / "result.json") as result:
        result["config"]["agent"].update(name=None, import_path="mine:Oracle")
        result["agent_info"]["name"] = "oracle"
    assert spend(trial) == [(None, 0)]


def test_a_regrade_spends_nothing(trial):
    regrade = shutil.copytree(trial, trial.parent.with_name("regrade") / "answer-2__bbbbbbb")
    with editing(regrade / "result.json") as result:
        result.update(trial_name=regrade.name, verifier_result={"rewards": {"reward": 0}}, agent_execution=None)
        result["config"].update(trials_dir="jobs/regrade", source_trial={"action": "regrade", "type": "hub"})
    runs = analyse(trial.parent.parent).runs.sort("arm")
    assert runs.select("arm", "tokens", "resolved").rows() == [("regrade", 0, False), ("summarizing", TOKENS, True)]
    assert "source trial" in runs["unlogged"][0]


def test_real_trials_of_several_steps():
    assert_runs_match(STEPS, analyse(STEPS / "logs"))


@pytest.mark.parametrize(
    ("agent", "running"), [("opencode", False), ("gemini-cli", True), ("new", False), ("new", True)]
)
def test_resumed_steps_with_running_totals_or_their_own(trial, agent, running):
    run_by(trial, name=agent, resume_trajectory=True)
    first, second = step(100, 10, timestamp="2027-01-01T00:00:01Z"), step(200, 20, timestamp="2027-01-01T00:00:02Z")
    write(trial / "steps/a/agent/trajectory.json", json.dumps(trajectory(first, agent=agent)))
    write(trial / "steps/b/agent/trajectory.json", json.dumps(trajectory(*[first] * running, second, agent=agent)))
    with editing(trial / "result.json") as result:
        result["step_results"] = [
            {"step_name": name, "agent_execution": result["agent_execution"], "agent_result": totals(10 * size, size)}
            for name, size in (("a", 10), ("b", 30 if running else 20))
        ]
    runs = analyse(vouch(trial, f"atif/{agent}")).runs
    assert runs.select("tokens", "wall_s").rows() == [(330, pytest.approx(2 * 3.738785))]


def totals(prompt, output):
    return {"n_input_tokens": prompt, "n_cache_tokens": 0, "n_output_tokens": output}


def test_resumed_steps_that_state_only_totals_add_up(trial):
    run_by(trial, name="copilot-cli", resume_trajectory=True)
    for name in "ab":
        reply = {"metrics": {"completion_tokens": 7}, "message": name}
        write(trial / f"steps/{name}/agent/trajectory.json", json.dumps(trajectory(reply, agent="copilot-cli")))
    with editing(trial / "result.json") as result:
        result["step_results"] = [
            {"step_name": n, "agent_result": totals(9 * k, k)} for n, k in (("a", 1000), ("b", 1500))
        ]
    assert analyse(trial).runs.select("tokens", "tokens_estimate").rows() == [(None, 25_000)]


def test_a_step_that_never_started_is_free_and_one_that_was_cancelled_is_not(tmp_path):
    trial = next(copy_logs(STEPS, tmp_path).glob("jobs/terminus-steps/*"))
    tokens = served_by_run(STEPS)["terminus-steps", "two", 1]
    with editing(trial / "result.json") as result:
        result["step_results"].append({"step_name": "c", "exception_info": {"exception_type": "HealthcheckError"}})
    assert spend(trial) == [(tokens, tokens)]
    (trial / "steps/b/agent").rename(trial / "agent")
    with editing(trial / "result.json") as result:
        result["step_results"].pop()
        result["step_results"][1]["verifier"] = None
        result["exception_info"] = {"exception_type": "CancelledError"}
    assert spend(trial) == [(None, tokens)]


def test_a_trial_log_that_is_cut_hides_no_cut_reply(tmp_path):
    logs = copy_logs(JOB, tmp_path)
    log = next(path for path in logs.glob("jobs/*/*/trial.log") if "Output length" in path.read_text())
    lines = log.read_text().splitlines(keepends=True)
    for kept in range(next(number for number, line in enumerate(lines) if "Output length" in line) + 1):
        log.write_text("".join(lines[:kept]))
        assert spend(log.parent)[0][0] is None


@pytest.mark.parametrize(("key", "less"), [("n_output_tokens", 1), ("n_cache_tokens", 1000)])
def test_a_total_below_its_steps_is_a_gap(trial, key, less):
    with editing(trial / "result.json") as result:
        result["agent_result"][key] -= less
    assert reasons(trial) == {"a total disagrees with its steps"}


@pytest.mark.parametrize(
    ("agent", "provider", "status"),
    [
        ({"kwargs": {}}, "openai", "priced"),
        ({"kwargs": {"use_responses_api": True}}, "openai", "estimated"),
        ({"kwargs": {"api_base": "https://llm.corp.example/v1"}}, "gateway", "estimated"),
    ],
)
def test_the_trials_settings_bear_on_the_price(tmp_path, agent, provider, status):
    trial = next(copy_logs(STEPS, tmp_path).glob("jobs/terminus-steps/*"))
    with editing(trial / "result.json") as result:
        result["config"]["agent"].update(agent)
    result = analyse(trial)
    assert result.runs.select("confidence", "price_status").rows() == [("exact", status)]
    assert set(result.calls["provider"]) == {provider}


def test_terminus_may_lose_the_reasoning_of_xais_models(trial):
    with editing(trial / "result.json") as result:
        result["config"]["agent"]["model_name"] = "xai/grok-4"
    assert spend(trial) == [(None, TOKENS)]


def test_the_trial_names_the_model_where_the_converter_does_not(trial):
    run_by(trial, name="openhands", model_name="openai/gpt-5")
    second_tool_call = {"metrics": {}}
    write(trial / "agent/trajectory.json", json.dumps(trajectory(step(1000, 100), second_tool_call, agent="openhands")))
    assert analyse(trial).runs.select("tokens_estimate", "cost_estimate_usd").rows() == [(1100, 0.00225)]


def test_the_results_totals_are_the_simulated_users(trial):
    (trial / "agent").rename(trial / "user-agent")
    write(trial / "agent/trajectory.json", json.dumps(trajectory(step(100, 10))))
    with editing(trial / "result.json") as result:
        result["config"]["user_agent"] = dict(result["config"]["agent"])
        result["config"]["agent"]["name"] = "an-agent"
    roles = analyse(vouch(trial, "atif/an-agent")).roles
    assert dict(roles.filter(pl.col("tokens") > 0).select("role", "tokens").rows()) == {"driver": 110, "judge": TOKENS}


def test_a_verifiers_judge_is_part_of_the_run(trial):
    usage = {"input_tokens": 900, "output_tokens": 100, "total_tokens": 1000, "cache_read_input_tokens": 400}
    judged = {"kind": "llm", "judge": {"model": "openai/gpt-5"}, "usage": usage | {"models": {"openai/gpt-5": usage}}}
    parts = [{"detail": judged}, {"detail": {"kind": "programmatic"}}]
    path = trial / "verifier/reward-details.json"
    write(path, json.dumps({"reward": {"kind": "group", "components": parts}, "style": judged}))
    result = analyse(trial)
    assert result.runs.select("tokens", "wall_s").rows() == [(TOKENS + 2000, pytest.approx(3.738785))]
    assert result.roles.filter(role="judge")["tokens"].item() == 2000
    write(path, json.dumps({"reward": judged | {"warnings": ["judge timed out after 300s"]}}))
    assert spend(trial) == [(None, TOKENS + 1000)]
    write(path, json.dumps({"reward": {"kind": "llm", "judge": {}}}))
    assert spend(trial) == [(None, TOKENS)]


def test_a_trial_that_has_only_its_logs_is_not_exact(trial):
    (trial / "config.json").unlink()
    (trial / "result.json").write_text("")
    runs = analyse(trial.parent, basis="total").runs
    assert runs.select("instance", "tokens", "tokens_estimate").rows() == [("answer-2", None, TOKENS)]
