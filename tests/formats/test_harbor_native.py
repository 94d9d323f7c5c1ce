"""Trials that hold an agent's own logs."""

import json
import random
import shutil
from types import SimpleNamespace

import pytest

from atif_support import spend, step, trajectory
from eval_support import assert_exact_runs_are_right, assert_runs_match, copy_logs, editing, served_by_run
from fullcount import formats
from fullcount.formats.evidence import Agent, Call
from support import CAPTURES, analyse, write

SEEDED, STEPS = CAPTURES / "harbor/seeded", CAPTURES / "harbor/steps"
USAGE = {"prompt_tokens": 90, "completion_tokens": 10}
AGENTS = {
    "claude-code": "claude-code/subagents",
    "codex": "codex/subagents",
    "gemini-cli": "gemini/subagents",
    "opencode": "opencode/subagents",
    "pi": "pi/compaction",
    "copilot-cli": "copilot-cli/resume-compact",
    "openhands-sdk": "openhands/task-condenser",
    "mini-swe-agent": "mini-swe-agent/batch/logs/claude/demo__repo-1",
}


def trial_of(folder, name, stated=None, **agent):
    config = {"trials_dir": "jobs/job", "agent": {"name": name, "model_name": "openai/gpt-5", **agent}}
    timing = {"started_at": "2027-01-01T00:00:00Z", "finished_at": "2027-01-01T00:01:00Z"}
    result = {"trial_name": "task__a", "task_name": "task", "config": config, "agent_execution": timing}
    result |= {"agent_result": stated, "verifier_result": {"rewards": {"reward": 1}}}
    return write(folder / "task__a/result.json", json.dumps(result)).parent


def with_logs(trial, agent):
    """Returns their tokens, when read alone."""
    logs = CAPTURES / AGENTS[agent]
    logs = logs / "logs" if (logs / "logs").exists() else logs
    shutil.copytree(logs, trial / "agent/any/where")
    return analyse(logs, basis="total").runs["tokens"].sum()


def seeded(tmp_path, job):
    return next(copy_logs(SEEDED, tmp_path).glob(f"jobs/{job}/*")), served_by_run(SEEDED)[job, "one", 1]


@pytest.mark.parametrize("agent", AGENTS)
def test_own_logs_are_read_instead_of_their_conversion(tmp_path, agent):
    trial = trial_of(tmp_path, agent, {"n_input_tokens": 100, "n_output_tokens": 10})
    write(trial / "agent/trajectory.json", json.dumps(trajectory(step(100, 10), agent=agent)))
    tokens = with_logs(trial, agent)
    result = analyse(trial, basis="total")
    assert result.runs.select("arm", "instance", "tokens", "resolved", "wall_s").rows() == [
        ("job", "task", tokens, True, 60)
    ]
    assert result.calls["file"].str.starts_with("agent/any/where/").all()


def test_a_new_reader_works_in_a_trial(tmp_path, monkeypatch):
    def read(source, evidence):
        evidence.writer = "table"
        evidence.agents.append(Agent(agent_id="new", instance="its own name", finished=True))
        kinds = {"input_tokens": 1, "cache_write_tokens": 0, "cache_read_tokens": 0}
        evidence.calls.append(Call(call_id=source.name, agent_id="new", output_tokens=int(source.read()), **kinds))

    reader = SimpleNamespace(
        entry=lambda folder, names: "first.new" if "first.new" in names else None,
        recognises=lambda source: source.name.endswith(".new"),
        read=read,
    )
    registry = formats.modules() | {"new": reader}
    monkeypatch.setattr(formats, "modules", lambda: registry)
    trial = trial_of(tmp_path, "new")
    write(trial / "agent/state/first.new", "41")
    write(trial / "agent/state/not-an-entry.new", "1000")
    assert analyse(trial, workers=1).runs.select("instance", "tokens").rows() == [("task", 42)]
    write(trial / "agent/other.new", "no number")
    result = analyse(trial, workers=1)
    assert result.runs.select("tokens", "tokens_known").rows() == [(None, 42)]
    assert result.problems["file"].to_list() == ["agent/other.new"]


def test_logs_that_hold_less_than_harbor_counted_are_not_whole(tmp_path):
    trial = trial_of(tmp_path, "codex", {"n_input_tokens": 10**7, "n_output_tokens": 10})
    tokens = with_logs(trial, "codex")
    assert spend(trial) == [(None, tokens)]


def test_a_conversion_that_repeats_its_replies_casts_no_doubt(tmp_path):
    trial = trial_of(tmp_path, "claude-code", {"n_input_tokens": 10**7, "n_output_tokens": 1000})
    tokens = with_logs(trial, "claude-code")
    write(trial / "agent/trajectory.json", json.dumps(trajectory(*[step(10**5, 10)] * 100, agent="claude-code")))
    assert spend(trial) == [(tokens, tokens)]


def test_a_custom_agent_may_have_spent_more_than_the_cli_that_it_ran(tmp_path):
    trial = trial_of(tmp_path, None, import_path="mine:Agent")
    tokens = with_logs(trial, "codex")
    assert spend(trial) == [(tokens, tokens)]
    trial_of(tmp_path, None, {"n_input_tokens": 100, "n_output_tokens": 3}, import_path="mine:Agent")
    assert spend(trial) == [(None, tokens)]


def test_real_seeded_trials_spend_only_their_own_calls():
    result = analyse(SEEDED / "logs")
    assert_runs_match(SEEDED, result)
    assert set(result.runs["wall_source"]) == {"harness"}
    assert result.problems.is_empty()


@pytest.mark.parametrize("job", ["claude-native", "codex-native"])
def test_a_sandbox_whose_clock_is_behind_keeps_its_own_calls(tmp_path, job):
    trial, tokens = seeded(tmp_path, job)
    write(trial / "result.json", (trial / "result.json").read_text().replace("T18:", "T19:"))
    assert spend(trial) == [(tokens, tokens)]


@pytest.mark.parametrize("job", ["claude-native", "codex-native"])
def test_stdout_alone_may_hold_the_seed(tmp_path, job):
    trial, tokens = seeded(tmp_path, job)
    shutil.rmtree(trial / "agent/sessions")
    [(exact, known)] = spend(trial)
    assert exact in (None, tokens)
    assert known <= tokens


def test_a_conversion_alone_is_estimated_without_the_seed(tmp_path):
    trial, tokens = seeded(tmp_path, "claude-native")
    shutil.rmtree(trial / "agent/sessions")
    (trial / "agent/claude-code.txt").unlink()
    assert analyse(trial).runs.select("tokens", "tokens_estimate").rows() == [(None, tokens)]


def test_history_that_a_task_brings_is_known_without_the_trials_log(tmp_path):
    logs = copy_logs(SEEDED, tmp_path)
    for log in logs.glob("jobs/*-task*/*/trial.log"):
        log.unlink()
    assert_runs_match(SEEDED, analyse(logs))


def test_a_request_that_timed_out_and_was_retried_is_a_gap(tmp_path):
    capture = CAPTURES / "harbor/retried-request"
    trial, tokens = next(copy_logs(capture, tmp_path).glob("jobs/*/*")), served_by_run(capture).total()
    assert spend(trial) == [(None, tokens)]
    console = trial / "agent/mini-swe-agent.txt"
    write(console, console.read_text().replace("Timeout", "RateLimitError"))
    assert spend(trial) == [(tokens, tokens)]


def test_a_step_whose_logs_are_gone_is_a_gap(tmp_path):
    trial = next(copy_logs(STEPS, tmp_path).glob("jobs/codex-resumed/*"))
    shutil.rmtree(trial / "steps/b")
    assert spend(trial)[0][0] is None
    with editing(trial / "result.json") as result:
        result["step_results"][1]["agent_result"] = None
    assert spend(trial)[0][0] is None


@pytest.mark.parametrize("capture", [SEEDED, STEPS], ids=lambda capture: capture.name)
@pytest.mark.parametrize("seed", range(2))
def test_a_cut_or_lost_file_never_gives_a_wrong_exact_total(tmp_path, capture, seed):
    rng = random.Random(seed)
    logs = copy_logs(capture, tmp_path)
    for trial in sorted(logs.glob("jobs/*/*")):
        path = rng.choice(sorted(path for path in trial.rglob("*.*") if path.name != "result.json"))
        lines = path.read_bytes().splitlines(keepends=True)
        path.unlink()
        if rng.random() < 0.7:
            path.write_bytes(b"".join(lines[: rng.randrange(len(lines))]))
    assert_exact_runs_are_right(capture, analyse(logs))


def test_a_file_in_no_known_format_beside_the_logs_may_hold_usage(tmp_path):
    trial = trial_of(tmp_path, "codex")
    tokens = with_logs(trial, "codex")
    write(trial / "agent/codex.txt", "total tokens: 5,000\n")
    write(trial / "agent/notes.json", json.dumps({"plan": "none"}))
    assert spend(trial) == [(tokens, tokens)]
    write(trial / "agent/planner.jsonl", [{"role": "assistant", "usage": {"prompt_tokens": 5}}])
    result = analyse(trial)
    assert result.runs.select("tokens", "tokens_known").rows() == [(None, tokens)]
    assert result.ledger.filter(kind="gap")["file"].to_list() == ["agent/planner.jsonl"]


@pytest.mark.parametrize(
    ("name", "content"),
    [("helper/trajectory.json", trajectory(step(100, 10))), ("helper.json", {"usage": {"prompt_tokens": 5}})],
)
def test_a_stray_log_beside_terminus_is_a_gap(tmp_path, name, content):
    trial = next(copy_logs(STEPS, tmp_path).glob("jobs/terminus-steps/*"))
    write(trial / "steps/a/agent" / name, json.dumps(content))
    assert spend(trial) == [(None, served_by_run(STEPS)["terminus-steps", "two", 1])]


def test_a_console_log_that_two_agents_wrote_to(tmp_path):
    trial = trial_of(tmp_path, None, import_path="mine:Agent")
    logs = [CAPTURES / f"{agent}/logs" for agent in ("claude-code/stream-json", "codex/subagents-stdout")]
    lines = [line for folder in logs for path in folder.rglob("*.jsonl") for line in path.read_text().splitlines()]
    write(trial / "agent/console.txt", "".join(f"2027-01-01T00:00:00Z {line}\n" for line in lines))
    known = sum(analyse(folder).runs["tokens_known"].sum() for folder in logs)
    assert analyse(trial).runs["tokens_known"].to_list() == [known]


def test_a_verifiers_own_logs_are_a_judges(tmp_path):
    trial = trial_of(tmp_path, "codex")
    tokens = with_logs(trial, "codex")
    usage = {"prompt_tokens": 90, "completion_tokens": 10, "total_tokens": 100}
    reply = {"id": "chatcmpl-1", "object": "chat.completion", "model": "gpt-5", "usage": usage}
    reply["choices"] = [{"message": {"role": "assistant", "content": "pass"}, "finish_reason": "stop"}]
    write(trial / "verifier/test-stdout.txt", [reply | {"id": "a fixture"}])
    write(trial / "verifier/grading.json", [reply])
    write(trial / "verifier/results.json", "")
    shutil.copytree(trial / "agent", trial / "verifier/copy")
    result = analyse(trial, basis="total")
    assert result.runs["tokens"].to_list() == [tokens + 100]
    assert result.tables["roles"].filter(role="judge")["tokens"].to_list() == [100]
    write(trial / "verifier/second-opinion.json", [{"verdict": "pass", "tokens_used": 500}])
    assert spend(trial) == [(None, tokens + 100)]


@pytest.mark.parametrize(
    ("name", "record", "is_exact"),
    [
        ("helper.jsonl", {"object": "chat.completion", "created": 1_798_761_610, "usage": USAGE}, False),
        ("helper.jsonl", {"role": "assistant", "usage": USAGE}, False),
        ("given.jsonl", {"object": "chat.completion", "created": 1_700_000_000, "usage": USAGE}, True),
        ("app/tests/reply.jsonl", {"object": "chat.completion", "usage": USAGE}, True),
        ("dataset.jsonl", {"role": "assistant", "content": "hello"}, True),
    ],
)
def test_calls_that_only_the_artifacts_hold_are_a_gap(tmp_path, name, record, is_exact):
    trial = trial_of(tmp_path, "codex")
    with editing(trial / "result.json") as result:
        result["started_at"] = "2027-01-01T00:00:00Z"
    tokens = with_logs(trial, "codex")
    shutil.copytree(trial / "agent", trial / "artifacts/copy")
    write(trial / "artifacts" / name, [record])
    assert spend(trial) == [(tokens if is_exact else None, tokens)]
