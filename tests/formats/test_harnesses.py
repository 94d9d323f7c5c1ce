"""What holds for every harness's reader: cut logs, Harbor trials and published studies."""

import json
import shutil
import tarfile

import polars as pl
import pytest

from harness_data import save, swe_agent_run
from support import CAPTURES, PUBLIC, analyse, needs_public, served_tokens, truth, write


def is_end(record):
    """Whether the agent had nothing under way once this was written, so that a log may end here."""
    message, data = record.get("message", {}), record.get("data", {})
    if record["type"] in ("message", "message_end") and message["role"] != "system":
        return message.get("stopReason") in ("stop", "error")
    if record["type"] == "assistant.message" and "agentId" not in record:
        return not data["toolRequests"]
    if record["type"] in ("session.shutdown", "compaction_end"):
        return True
    return False if record["type"] in ("user.message", "agent_start") or "compaction_start" in record["type"] else None


@pytest.mark.parametrize(
    ("capture", "pattern"),
    [
        ("pi/compaction", "2027*.jsonl"),
        ("pi/compaction", "stdout.jsonl"),
        ("copilot-cli/resume-compact", "events.jsonl"),
        ("copilot-cli/old-resume", "events.jsonl"),
    ],
)
def test_a_log_cut_at_any_line_is_exact_only_between_turns_and_then_right(tmp_path, capture, pattern):
    [log] = (CAPTURES / capture / "logs").rglob(pattern)
    lines, may_end, ends = log.read_text().splitlines(keepends=True), False, set()
    for kept, line in enumerate(lines, 1):
        may_end = may_end if (found := is_end(json.loads(line))) is None else found
        ends |= {f"cut{kept}"} if may_end else set()
        for name, content in ((f"cut{kept}", lines[:kept]), (f"torn{kept}", [*lines[:kept], line[: len(line) // 2]])):
            write(tmp_path / name / "log.jsonl", "".join(content))
            write(tmp_path / name / "study.toml", '[[transcripts]]\npath = "log.jsonl"\n')
    exact = analyse(tmp_path, basis="total", workers=1).runs.drop_nulls("tokens")
    served = list(map(served_tokens, truth(CAPTURES / capture)))
    assert f"cut{len(lines)}" in set(exact["study"]) <= ends
    assert set(exact["tokens"]) <= {sum(served[:calls]) for calls in range(1, len(served) + 1)}


@pytest.mark.parametrize(
    ("agent", "capture", "prompt", "tokens"),
    [
        ("pi", "pi/compaction", 165_865, 195_885),
        ("copilot-cli", "copilot-cli/resume-compact", 49_844, 64_305),
        ("openhands-sdk", "openhands/task-condenser", 166_726, 254_557),
        ("swe-agent", None, 9000, None),
    ],
)
def test_inside_a_harbor_trial(tmp_path, agent, capture, prompt, tokens):
    trial = tmp_path / "job/task__1"
    result = {"task_name": "task", "trial_name": trial.name, "config": {"agent": {"name": agent}}}
    result |= {"agent_result": {"n_input_tokens": prompt}, "verifier_result": {"rewards": {"reward": 1.0}}}
    save(trial / "result.json", result)
    if capture:
        shutil.copytree(CAPTURES / capture / "logs", trial / "agent")
    else:
        for name in ("swe-agent.trajectory.json", "swe-agent-output/ab12/ab12.traj"):
            save(trial / "agent" / name, swe_agent_run())
    if agent == "copilot-cli":
        save(trial / "agent/copilot-usage.json", {"modelMetrics": {"gpt-5-mini": {"usage": {"inputTokens": prompt}}}})
    runs = analyse(tmp_path, basis="total").runs
    assert runs["arm", "instance", "resolved", "tokens", "tokens_estimate"].rows() == [
        ("job", "task", True, tokens, tokens or 9070)
    ]


@needs_public
@pytest.mark.parametrize(
    ("name", "runs", "arms", "resolved", "exact", "column", "tokens"),
    [
        ("terminal-bench", 5680, 20, 763, 0, "tokens_estimate", 504_228_367),
        ("tau2", 29, 1, 14, 29, "tokens", 634_100 + 118_870),
        ("mini-swe-agent-v1", 20, 1, 16, 20, "tokens", 15_383_400),
        ("pi-sessions", 2, 1, 0, 0, "tokens_known", 104_180_485),
        ("swe-agent", 3, 3, 0, 0, "tokens_estimate", 184_552),
    ],
)
def test_published_studies(tmp_path, name, runs, arms, resolved, exact, column, tokens):
    with tarfile.open(PUBLIC / f"{name}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    counted = pl.len(), pl.col("arm").n_unique(), pl.sum("resolved"), pl.count("tokens").alias("exact"), pl.sum(column)
    assert analyse(tmp_path, basis="total").runs.select(counted).row(0) == (runs, arms, resolved, exact, tokens)


@pytest.mark.parametrize(
    ("writer", "capture"),
    [("Pi", "pi/compaction"), ("Copilot CLI", "copilot-cli/resume-compact"), ("OpenHands", "openhands/task-condenser")],
)
def test_the_study_files_word_on_a_writer_wins(tmp_path, writer, capture):
    shutil.copytree(CAPTURES / capture / "logs", tmp_path / "logs")
    whole = analyse(tmp_path).runs["tokens"].item()
    write(tmp_path / "study.toml", f'[[writers]]\nname = "{writer}"\ntokenizer = true\n')
    assert analyse(tmp_path).runs["tokens", "tokens_estimate"].row(0) == (None, whole)


@pytest.mark.parametrize("is_used", [True, False])
def test_the_study_files_word_on_pi_may_be_for_one_provider(tmp_path, is_used):
    shutil.copytree(CAPTURES / "pi/compaction/logs", tmp_path / "logs")
    provider = analyse(tmp_path).calls["provider"][0] if is_used else "another"
    write(tmp_path / "study.toml", f'[[writers]]\nname = "Pi"\nproviders = ["{provider}"]\ntokenizer = true\n')
    assert (analyse(tmp_path).runs["tokens"].item() is None) == is_used
