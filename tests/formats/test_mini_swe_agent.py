import json
import random
import shutil
import tarfile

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
from support import CAPTURES, PUBLIC, analyse, assert_matches_truth, needs_public, truth, write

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


def edited(tmp_path, usage=(), response=(), **config):
    """The first run, with these in each response and in the model's settings."""
    with editing(write(tmp_path / FIRST, (BATCH / "logs" / FIRST).read_text())) as document:
        document["info"]["config"]["model_type"] = config.pop("model_type", "")
        document["info"]["config"]["model"].update(config)
        for message in responses(document):
            message["extra"]["response"]["usage"].update(usage)
            message["extra"]["response"].update(response)
    return analyse(tmp_path)


OPENROUTER = "minisweagent.models.openrouter_model.OpenRouterModel"


@pytest.mark.parametrize(
    ("usage", "usd"),
    [({"cost": 0.01}, 0.01), ({"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, 0.21)],
)
def test_openrouter_is_the_seller_and_states_the_bill(tmp_path, usage, usd):
    result = edited(tmp_path, usage, {"model": "openai/gpt-5"}, model_type=OPENROUTER, model_name="openai/gpt-5")
    assert result.runs.select("confidence", "price_status").rows() == [("exact", "estimated")]
    assert set(result.calls["provider"]) == {"openrouter"}
    assert result.calls["cost_reported_usd"].unique().item() == pytest.approx(usd)


@pytest.mark.parametrize("served", ["deepseek/deepseek-r1:free", "deepseek/deepseek-r1"])
def test_a_free_variant_is_not_priced_as_its_paid_model(tmp_path, served):
    name = "deepseek/deepseek-r1:free"
    result = edited(tmp_path, {"cost": 0}, {"model": served}, model_type=OPENROUTER, model_name=name)
    assert result.runs["cost_usd"].item() == 0


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({}, "priced"),
        ({"model_kwargs": {"api_base": "http://localhost:4000"}}, "priced"),
        ({"model_kwargs": {"api_base": "https://eu.api.openai.com/v1"}}, "estimated"),
        ({"model_kwargs": {"api_base": "https://key@llm.corp.example/v1"}}, "estimated"),
        ({"model_kwargs": {"api_base": "http://127.0.0.1:8000"}, "model_name": "openai/gpt-oss-120b"}, "unpriced"),
        ({"usage": {"completion_tokens_details": {"audio_tokens": 5}}}, "estimated"),
    ],
)
def test_what_bears_on_the_price(tmp_path, change, status):
    result = edited(tmp_path, **change)
    assert result.runs.select("confidence", "price_status").rows() == [("exact", status)]
    assert "corp" not in result.calls.write_csv()


def test_litellms_own_count_for_a_provider_that_gives_none_is_an_estimate(tmp_path):
    runs = edited(tmp_path, model_name="replicate/meta/llama-3").runs
    assert runs.select("tokens", "tokens_estimate").rows() == [(None, served_by_run(BATCH)[RUN])]


def version_1(status, *usages):
    messages = [{"role": "user"}]
    for usage in usages:
        messages += [{"role": "assistant", "extra": {"response": {"usage": usage}}}, {"role": "user"}]
    return json.dumps(
        {"info": {"exit_status": status, "model_stats": {"api_calls": len(usages)}}, "messages": messages}
    )


@pytest.mark.parametrize(("status", "tokens"), [("LimitsExceeded", 110), ("RateLimitError", 110), ("Timeout", None)])
def test_version_1_does_not_count_the_request_that_it_died_on(tmp_path, status, tokens):
    write(tmp_path / "a.traj.json", version_1(status, {"prompt_tokens": 100, "completion_tokens": 10}))
    assert analyse(tmp_path).runs["tokens"].item() == tokens


def test_one_call_shows_that_old_litellm_left_writes_out_of_them_all(tmp_path):
    def usage(fresh, write, read):
        counts = {"prompt_tokens": fresh + read, "completion_tokens": 10, "total_tokens": fresh + read + 10}
        return counts | {"cache_creation_input_tokens": write, "cache_read_input_tokens": read}

    path = write(tmp_path / "a.traj.json", version_1("Submitted", usage(5, 2000, 0), usage(400, 100, 2000)))
    assert analyse(path).runs["tokens"].item() == 2015 + 2510
    assert analyse(write(path, version_1("Submitted", usage(400, 100, 2000)))).runs["tokens"].item() is None


@needs_public
def test_the_published_batch_of_version_1(tmp_path):
    with tarfile.open(PUBLIC / "mini-swe-agent-v1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    result = analyse(tmp_path)
    assert (result.arms["tokens"].item(), result.calls.height) == (15_383_400, 812)
