import json
import random
import shutil

import pytest

from eval_support import (
    assert_exact_runs_are_right,
    assert_roles_match,
    assert_runs_match,
    by_run,
    copy_logs,
    damage_a_count,
    editing,
    served_by_run,
)
from fullcount.common import limits
from fullcount.common.compression import zipfile
from fullcount.common.errors import InputError
from support import CAPTURES, analyse, assert_matches_truth, write

INSPECT = CAPTURES / "inspect"
SOLO = INSPECT / "solo-json"
TWO_ARMS = INSPECT / "two-arm-eval"


@pytest.fixture
def log(tmp_path):
    return next(copy_logs(SOLO, tmp_path).iterdir())


def relaunched(log, name):
    """The same eval run again: nothing shares an id with the first."""
    text = log.read_text().replace("chatcmpl-", f"chatcmpl-{name}")
    for key in ("uuid", "task_id"):
        text = text.replace(f'"{key}": "', f'"{key}": "{name}')
    return write(log.with_name(f"{name}.json"), text)


def model_events(sample):
    return [event for event in sample["events"] if event["event"] == "model"]


def repack(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.mark.parametrize("capture", [TWO_ARMS, SOLO], ids=lambda capture: capture.name)
def test_real_logs(capture):
    result = assert_matches_truth(capture)
    assert_runs_match(capture, result)
    assert_roles_match(capture, result)
    assert result.problems.is_empty()


@pytest.mark.parametrize("name", ["eval-retry", "sample-retry", "killed"])
def test_retries_belong_to_their_run_and_a_killed_sample_is_a_gap(name):
    result = assert_matches_truth(INSPECT / name)
    assert_runs_match(INSPECT / name, result)
    assert result.runs["resolved"].to_list() == [True, True, None if name == "killed" else True]


def test_an_eval_set_deletes_the_log_that_held_its_failed_tries():
    result = assert_matches_truth(INSPECT / "eval-set")
    assert_exact_runs_are_right(INSPECT / "eval-set", result)
    assert by_run(result, "tokens")["demo", "q2", 1] is None
    assert result.problems.select("kind", "detail").rows() == [
        ("disagreement", "the eval's total holds 6,370 tokens that its samples do not")
    ]


def test_naming_a_retrys_log_reads_the_one_it_continues():
    assert_runs_match(INSPECT / "eval-retry", analyse(max((INSPECT / "eval-retry/logs").iterdir())))


def test_a_crash_is_a_loss_and_a_failed_grading_excludes():
    result = assert_matches_truth(INSPECT / "graded")
    assert result.runs.select("instance", "resolved", "score", "valid").rows() == [
        ("q1", False, 0.75, True),
        ("q2", None, None, False),
        ("q3", None, None, False),
        ("q4", False, 0.0, True),
    ]
    assert dict(result.exclusions.select("instance", "reason").rows())["q3"] == "the scorer failed"


def test_the_study_file_picks_a_scorer(log):
    with editing(log) as document:
        for sample in document["samples"]:
            sample["scores"]["rubric"] = {"value": {"style": 1, "depth": 3 * sample["epoch"] - 2}}
    assert analyse(log).runs["resolved"].sum() == 3
    study = write(log.parent / "study.toml", '[inspect]\nscorer = "rubric.depth"')
    assert analyse(study).runs.select("resolved", "score").rows() == [(None, 1), (None, 4)] * 3
    with pytest.raises(InputError, match=r"`rubrik`; its scorers are model_graded_qa, rubric\.style"):
        analyse(write(study, '[inspect]\nscorer = "rubrik"'))


def test_a_copy_changes_nothing(log):
    shutil.copy(log, log.with_name("copy.json"))
    result = analyse(log.parent)
    assert_runs_match(SOLO, result)
    assert result.runs["wall_s"].equals(analyse(log).runs["wall_s"])


def test_a_second_launch_adds_attempts(log):
    relaunched(log, "zzz")
    once = served_by_run(SOLO)
    again = {(arm, instance, attempt + 2): tokens for (arm, instance, attempt), tokens in once.items()}
    assert by_run(analyse(log.parent), "tokens") == {**once, **again}


def test_one_task_under_two_models_is_two_arms(log):
    with editing(relaunched(log, "other")) as document:
        document["eval"]["model"] = "vllm//data/checkpoints/mine"
    assert analyse(log.parent).arms.select("arm", "n_raw").sort("arm").rows() == [("solo/gpt-5", 6), ("solo/mine", 6)]


def test_two_datasets_may_share_sample_ids(log):
    for path, name in ((relaunched(log, "other"), "maths"), (log, "code")):
        with editing(path) as document:
            document["eval"]["dataset"]["name"] = name
    runs = analyse(log.parent).runs
    assert set(runs["instance"]) == {f"{name}/q{n}" for name in ("maths", "code") for n in (1, 2, 3)}
    assert set(runs["attempt"]) == {1, 2}


def test_older_logs_hold_the_cache_inside_input(log):
    with editing(log) as document:
        rollups = [document["stats"]["model_usage"], *(sample["model_usage"] for sample in document["samples"])]
        usages = [event["output"]["usage"] for sample in document["samples"] for event in model_events(sample)]
        for usage in (*usages, *(usage for rollup in rollups for usage in rollup.values())):
            usage["input_tokens"] += usage["input_tokens_cache_read"]
    assert_runs_match(SOLO, analyse(log))


def test_a_log_from_before_there_were_spans(tmp_path):
    """Inspect 0.3.60: a driver, a subtask and a grader in each of six runs, two of which crash before grading."""
    logs = copy_logs(INSPECT / "before-spans", tmp_path)
    # Its model provider is an extension, and nothing shows where that got its counts.
    assert analyse(logs).arms.select("tokens", "tokens_estimate").row(0) == (None, 13_881)
    result = analyse(write(logs / "study.toml", '[[writers]]\nname = "Inspect"\nproviders = ["scripted"]'))
    assert result.arms.select("tokens", "resolved_raw", "n_valid").rows() == [(13_881, 4, 6)]
    assert dict(result.roles.select("role", "calls").rows()) == {"driver": 6, "worker": 6, "judge": 4}
    assert result.runs["wall_s"].null_count() == 0


def test_a_server_that_repeats_one_response_id(log):
    with editing(log) as document:
        for sample in document["samples"]:
            for event in model_events(sample):
                event["output"]["response_id"] = "chatcmpl-000000000000000000000000"
    assert_matches_truth(SOLO, analyse(log))


@pytest.mark.parametrize(
    ("event", "exact"),
    [
        ({"error": "Error code: 429 - slow down"}, True),
        ({"output": {"choices": [{"stop_reason": "model_length"}]}}, True),
        ({"error": "Request timed out."}, False),
        ({"pending": True}, False),
    ],
)
def test_only_a_refused_request_is_free(log, event, exact):
    with editing(log) as document:
        document["samples"][0]["events"].append({"event": "model", "uuid": "extra", "model": "openai/gpt-5", **event})
    assert analyse(log).runs["tokens"].null_count() == (not exact)


def test_spend_with_no_event_is_recovered_from_the_samples_total(log):
    with editing(log) as document:
        sample = document["samples"][1]
        sample["events"].remove(model_events(sample)[0])
    result = analyse(log)
    assert_runs_match(SOLO, result)
    assert result.ledger["kind"].to_list().count("aggregate") == 1


def test_broken_missing_and_chunked_members(tmp_path):
    def change(members):
        members["samples/q1_epoch_1.json"] = members["samples/q1_epoch_1.json"][:-50]
        del members["samples/q4_epoch_2.json"]
        sample = json.loads(members.pop("samples/q5_epoch_1.json"))
        events = sample.pop("events")
        members["samples/q5_epoch_1/sample.json"] = json.dumps(sample)
        members["samples/q5_epoch_1/events/10.json"] = json.dumps(events[10:])
        members["samples/q5_epoch_1/events/0.json"] = json.dumps(events[:10])

    logs = copy_logs(TWO_ARMS, tmp_path)
    repack(next(logs.glob("*solo*")), change)
    result = analyse(logs)
    assert_exact_runs_are_right(TWO_ARMS, result)
    assert by_run(result, "resolved") == by_run(analyse(TWO_ARMS / "logs"), "resolved")
    assert by_run(result, "tokens_known")["solo", "q4", 2] == served_by_run(TWO_ARMS)["solo", "q4", 2]
    assert by_run(result, "calls")["solo", "q5", 1] == 4
    assert "samples/q1_epoch_1.json" in result.problems["detail"].item()


def test_a_cut_or_oversized_archive_is_refused_with_its_cause(tmp_path, monkeypatch):
    logs = copy_logs(TWO_ARMS, tmp_path)
    solo = next(logs.glob("*solo*"))
    solo.write_bytes(solo.read_bytes()[:-3000])
    monkeypatch.setattr(limits, "DOCUMENT_BYTES", 10_000)
    with pytest.raises(InputError, match=r"solo.*cut short.*supervisor.*past the limit"):
        analyse(logs)


@pytest.mark.parametrize("seed", range(2))
def test_damaged_counts_never_give_a_wrong_exact_total(log, seed):
    rng = random.Random(seed)
    with editing(log) as document:
        for sample in document["samples"]:
            for event in model_events(sample):
                event.pop("call", None)
            damage_a_count(sample, rng, lambda key: key.endswith(("put_tokens", "cache_read", "usage")))
    result = analyse(log, basis="total")
    assert result.runs.height == 6
    assert_exact_runs_are_right(SOLO, result)
