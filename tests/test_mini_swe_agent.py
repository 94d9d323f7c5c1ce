import json
import random
import shutil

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
from support import CAPTURES, analyse, assert_matches_truth, truth, write

BATCH = CAPTURES / "mini-swe-agent" / "batch"
FIRST = "gpt/demo__repo-1/demo__repo-1.traj.json"
RUN = ("gpt", "demo__repo-1", 1)


def responses(document):
    return [message for message in document["messages"] if "response" in message.get("extra", {})]


def test_a_real_batch():
    result = assert_matches_truth(BATCH)
    assert_runs_match(BATCH, result)
    assert result.problems.is_empty()
    assert result.runs["resolved"].is_null().all()
    assert result.calls["cache_write_tokens"].sum() == sum(int(row["cache_write"] or 0) for row in truth(BATCH))


def test_a_deleted_or_cut_trajectory_is_a_gap_in_its_own_run(tmp_path):
    logs = copy_logs(BATCH, tmp_path)
    shutil.rmtree(logs / "claude/demo__repo-2")
    (logs / FIRST).write_text((logs / FIRST).read_text()[:-200])
    tokens = by_run(analyse(logs), "tokens")
    assert len(tokens) == 8
    assert {run[:2] for run in tokens if tokens[run] is None} == {
        ("claude", "demo__repo-2"),
        ("gpt", "demo__repo-1"),
        ("gpt", "demo__repo-3"),
    }


def test_a_copy_counts_once_and_a_second_launch_is_a_second_attempt(tmp_path):
    text = (BATCH / "logs" / FIRST).read_text()
    write(tmp_path / "monday" / FIRST, text)
    write(tmp_path / "backup" / FIRST, json.dumps(json.loads(text)))
    write(tmp_path / "tuesday" / FIRST, text.replace("chatcmpl-", "chatcmpl-2"))
    tokens = served_by_run(BATCH)[RUN]
    assert by_run(analyse(tmp_path), "tokens") == {RUN: tokens, ("gpt", "demo__repo-1", 2): tokens}


def test_responses_api_messages(tmp_path):
    with editing(write(tmp_path / FIRST, (BATCH / "logs" / FIRST).read_text())) as document:
        for message in responses(document):
            response = message["extra"].pop("response")
            usage = json.dumps(response["usage"]).replace("prompt_", "input_").replace("completion_", "output_")
            message.update(object="response", id=response["id"], usage=json.loads(usage))
            del message["role"]
    assert by_run(analyse(tmp_path), "tokens") == {RUN: served_by_run(BATCH)[RUN]}


@pytest.mark.parametrize(
    ("status", "unanswered", "exact"),
    [("AuthenticationError", 1, True), ("Timeout", 1, False), ("Submitted", 1, False), ("", 0, False)],
)
def test_how_a_run_ended(tmp_path, status, unanswered, exact):
    with editing(write(tmp_path / FIRST, (BATCH / "logs" / FIRST).read_text())) as document:
        document["info"]["exit_status"] = status
        document["info"]["model_stats"]["api_calls"] += unanswered
    runs = analyse(tmp_path).runs
    assert runs["tokens_known"].item() == served_by_run(BATCH)[RUN]
    assert (runs["confidence"].item() == "exact") == exact


def test_an_old_trajectory_with_no_responses_is_not_free(tmp_path):
    info = {"exit_status": "Submitted", "submission": "x" * 70_000, "model_stats": {"api_calls": 2}}
    write(tmp_path / "a.traj.json", json.dumps({"info": info, "messages": [{"role": "assistant"}] * 2}))
    assert analyse(tmp_path).runs.select("confidence", "missing").rows() == [("unavailable", 2)]


def test_an_unsound_count_of_calls_proves_no_zero(tmp_path):
    info = {"exit_status": "Submitted", "model_stats": {"api_calls": -1}}
    write(tmp_path / "a.traj.json", json.dumps({"info": info, "messages": []}))
    assert analyse(tmp_path).runs["tokens"].to_list() == [None]


def test_damaged_counts_never_give_a_wrong_exact_total(tmp_path):
    rng = random.Random(1)
    logs = copy_logs(BATCH, tmp_path)
    for path in sorted(logs.rglob("*.traj.json")):
        with editing(path) as document:
            damage_a_count(document, rng, lambda key: key.endswith(("_tokens", "_details", "usage", "response")))
    result = analyse(logs, basis="total")
    assert result.runs["tokens"].null_count() > 1
    assert_exact_runs_are_right(BATCH, result)
