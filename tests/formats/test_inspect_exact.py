"""What makes an Inspect run exact and priced."""

import json
import shutil
import tarfile

import polars as pl
import pytest

from eval_support import by_run, copy_logs, served_by_run
from support import CAPTURES, PUBLIC, analyse, assert_matches_truth, needs_public, write

INSPECT = CAPTURES / "inspect"
SINGLE = INSPECT / "single-calls"
FIELDS = ("input_tokens", "output_tokens", "total_tokens", "input_tokens_cache_read", "reasoning_tokens")


def usage(*counts, **more):
    return dict(zip(FIELDS, counts, strict=False)) | more


def edited(model="openai/gpt-5-mini", figures=None, version="0.3.299", spec=(), event=(), output=(), sample=()):
    """A real log of one call, as another provider or version would have written it."""
    log = json.loads((SINGLE / "flex.json").read_text())
    figures = figures or usage(1000, 100, 1100)
    log["eval"] |= {"model": model, "packages": {"inspect_ai": version}, "model_args": {}, "model_base_url": None}
    log["eval"].update(spec)
    [only] = log["samples"]
    only["model_usage"] = log["stats"]["model_usage"] = {model: figures}
    only.update(sample)
    call = next(event for event in only["events"] if event["event"] == "model")
    call |= {"model": model, "call": None} | dict(event)
    call["output"] |= {"model": model.rpartition("/")[2], "usage": figures} | dict(output)
    return log


def check(tmp_path, columns, cases):
    """Each case is a log and what its run must show."""
    for number, (log, _) in enumerate(cases):
        write(tmp_path / f"{number:02}/log.json", json.dumps(log))
        write(tmp_path / f"{number:02}/study.toml", "")
    runs = analyse(tmp_path, basis="total").runs.sort("study")
    assert runs.select(columns).rows() == [pytest.approx(expected) for _, expected in cases]


def test_work_outside_inspect_is_never_exact(tmp_path):
    capture = INSPECT / "outside"
    result, served = assert_matches_truth(capture), served_by_run(capture)

    def right(*names):
        return {run: tokens if run[1] in names else None for run, tokens in served.items()}

    assert by_run(result, "tokens") == right("inside", "copied")
    assert by_run(result, "tokens_estimate") == right("inside", "copied", "stated", "both")
    vouching = '[[writers]]\nname = "an Inspect solver"\ninput_holds_cache = false'
    vouched = analyse(write(copy_logs(capture, tmp_path) / "study.toml", vouching))
    assert by_run(vouched, "tokens") == right("inside", "copied", "stated", "both")


@needs_public
def test_a_study_whose_solver_ran_claude_code(tmp_path):
    with tarfile.open(PUBLIC / "inspect-subprocess.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    runs = analyse(next(tmp_path.rglob("logs"))).runs
    assert runs.filter(confidence="exact").select(pl.len(), pl.col("tokens").min() > 0).row(0) == (28 + 90, True)
    assert runs["tokens_known"].sum() == 389_601
    assert runs.filter(tokens_known=0)["tokens_estimate"].sum() == 9_694_678


def test_a_solver_whose_program_would_not_start_spent_nothing(tmp_path):
    def graded(answer, seconds):
        log = edited()
        [sample] = log["samples"]
        call = next(event for event in sample["events"] if event["event"] == "model")
        sample["output"] = {"choices": [{"message": {"content": answer}}]}
        sample["events"] = [
            {"event": "span_begin", "id": "a", "type": "solver", "timestamp": "2026-01-01T00:00:00+00:00"},
            {"event": "span_end", "id": "a", "timestamp": f"2026-01-01T00:00:{seconds:05.2f}+00:00"},
            {"event": "span_begin", "id": "b", "type": "scorer"},
            call | {"span_id": "b"},
        ]
        return log

    absent = "Error: [Errno 2] No such file or directory: 'claude'"
    cases = [(graded(absent, 0.02), (1100,)), (graded(absent, 3), (None,)), (graded("Paris", 0.02), (None,))]
    check(tmp_path, "tokens", cases)


def test_which_stated_counts_are_other_spend(tmp_path):
    other = {"prompt_tokens": 500, "completion_tokens": 70}
    from_dataset = edited(sample={"metadata": other})
    from_dataset["samples"][0]["events"].insert(0, {"event": "sample_init", "sample": {"metadata": other}})
    parts = [other, {"input_tokens": 200, "output_tokens": 40}, {"inputTokens": 700, "outputTokens": 110}]
    cases = [
        (from_dataset, (1100, 1100)),
        (edited(sample={"store": {"budget": {"max_tokens": 4000}}}), (1100, 1100)),
        (edited(sample={"store": {"child": other}}), (None, 1670)),
        (edited(sample={"store": {"steps": parts[:2], "total": parts[2]}}), (None, 1910)),
        (edited(sample={"scores": {"judge": {"value": "C", "metadata": {"usage": other}}}}), (None, 1670)),
    ]
    check(tmp_path, ("tokens", "tokens_estimate"), cases)


def test_a_zero_needs_proof(tmp_path):
    def without_calls(seconds, **sample):
        begin = {"event": "span_begin", "id": "s", "type": "solver", "timestamp": "2027-01-02T10:00:00+00:00"}
        events = [begin, {"event": "span_end", "timestamp": f"2027-01-02T10:00:{seconds:02}+00:00"}]
        log = edited()
        log["samples"][0] |= {"events": events, "output": {}, "model_usage": {}} | sample
        return log | {"stats": {}}

    replayed = edited(event={"cache": "read"}, sample={"model_usage": {}}) | {"stats": {}}
    crash = {"message": "KeyError()"}
    recovered = {"message": "CancelledError()", "traceback": "CancelledError: recovered from crashed eval\n"}
    cases = [
        (replayed, (0,)),
        (without_calls(0, error=crash), (0,)),
        (without_calls(30, error=crash), (None,)),
        (without_calls(0), (None,)),
        (edited(sample={"error": recovered}), (None,)),
    ]
    check(tmp_path, ("tokens",), cases)


def test_a_retry_by_the_providers_client_is_free_only_after_a_refusal():
    capture = INSPECT / "client-retries"
    exact = {
        run: tokens for run, tokens in by_run(assert_matches_truth(capture), "tokens").items() if tokens is not None
    }
    assert exact == {("demo", "refused", 1): served_by_run(capture)["demo", "refused", 1]}


@pytest.mark.parametrize(
    ("name", "tokens", "usd"),
    [("thinking-in-total", 4000, 0.024), ("flex", 21_500, 0.004), ("hourly-cache", 40_510, 0.24753)],
)
def test_real_calls(name, tokens, usd):
    runs = analyse(SINGLE / f"{name}.json").runs
    assert runs.select("tokens", "cost_usd", "price_status").row(0) == (tokens, pytest.approx(usd), "priced")


def test_conventions_by_version_and_provider(tmp_path):
    """Each call has a prompt of 1,000, of which 400 are cached, and 100 of output, of which 30 are reasoning."""
    gemini, whole = "google/gemini-2.5-pro", (1100, 400, 100)
    raw = {"call": {"response": {"usage": {"prompt_tokens": 1000, "total_tokens": 1100}}}}
    cases = [
        (edited(figures=usage(1000, 100, 1100, 400, 30), version="0.3.183"), whole),
        (edited(figures=usage(600, 100, 1100, 400, 30), version="0.3.185"), whole),
        (edited(figures=usage(600, 100, 1100, 400, 30), version="1.2.0.dev3+gabc"), whole),
        (edited(gemini, usage(1000, 70, 1100), "0.3.80"), (1100, None, 100)),
        (edited(gemini, usage(600, 70, 1100, 400, 30), "0.3.244"), whole),
        (edited(gemini, usage(600, 100, 1100, 400, 30), "0.3.245"), whole),
        (edited("grok/grok-4", usage(600, 70, 1100, 400, 30), "0.3.230"), whole),
        (edited("mistral/mistral-large", usage(1000, 100, 1100), "0.3.230"), (1100, None, 100)),
        (edited("mockllm/model", usage(1000, 100, 1100)), (1100, 0, 100)),
        (edited("mockllm/model", usage(1000, len("ok"), 1002)), (None, None, None)),
        (edited("hf/org/model", version="0.3.150"), (None, None, None)),
        (edited("extension/model"), (None, None, None)),
        (edited("extension/model", event=raw), (1100, 0, 100)),
    ]
    check(tmp_path, ("tokens", "cache_read_tokens", "output_tokens"), cases)


def test_what_inspect_leaves_out_of_an_anthropic_call(tmp_path):
    def claude(version="0.3.299", **changes):
        return edited("anthropic/claude-sonnet-4-6", version=version, **changes)

    paused = {"call": {"response": {"stop_reason": "pause_turn"}}}
    served = {"type": "fallback_message", "input_tokens": 1000, "output_tokens": 100}
    compacted = [{"input_tokens": 900, "cache_read_input_tokens": 5000, "output_tokens": 60}, usage(100, 40)]

    def fallback(output):
        steps = [{"type": "message", "input_tokens": 990, "output_tokens": output}, served]
        return {"fallback": {"fallback_model": "claude-haiku-4-5", "metadata": {"iterations": steps}}}

    cases = [
        (claude("0.3.281", event=paused), (None, 1100)),
        (claude("0.3.282", event=paused), (1100, 1100)),
        (
            claude(event={"call": {"response": {"stop_reason": "end_turn", "usage": {"iterations": compacted}}}}),
            (None, 1100),
        ),
        (claude(output=fallback(0)), (1100, 1100)),
        (claude(output=fallback(10)), (2100, 2100)),
        (claude(event={"error": "overloaded in mid-stream"}), (None, 1100)),
    ]
    check(tmp_path, ("tokens", "tokens_known"), cases)

    uses_a_tool = {"choices": [{"message": {"role": "assistant", "tool_calls": [{"id": "1", "function": "bash"}]}}]}
    log = write(tmp_path / "tool/log.json", json.dumps(claude(output=fallback(10) | uses_a_tool)))
    assert analyse(log).run_tools["tool", "uses"].rows() == [("bash", 1)]


def test_prices(tmp_path):
    mini, sonnet, writes = 450e-6, "anthropic/claude-sonnet-4-6", usage(0, 100, 1100, input_tokens_cache_write=1000)

    def response(**fields):
        return {"call": {"response": fields}}

    def after_a_pause(version):
        log = edited(sonnet, writes, version, sample={"model_usage": None})
        events = log["samples"][0]["events"]
        index, call = next((index, event) for index, event in enumerate(events) if event["event"] == "model")
        events.insert(index, call | {"uuid": "first", "timestamp": "2027-01-02T10:00:00+00:00"})
        return log | {"stats": {}}

    cases = [
        (edited("openai/azure/gpt-5", output={"model": "gpt-5-mini-2025-08-07"}), ("priced", mini)),
        (edited(event={"config": {"batch": True}}), ("priced", mini / 2)),
        (edited(spec={"model_args": {"service_tier": "flex"}}), ("priced", mini / 2)),
        (
            edited(spec={"model_args": {"service_tier": "flex"}}, event=response(service_tier="default")),
            ("priced", mini),
        ),
        (edited(spec={"model_base_url": "https://api.openai.com/v1"}), ("priced", mini)),
        (edited(spec={"model_base_url": "https://gateway.example.com/v1"}), ("estimated", mini)),
        (edited(event=response(usage={"prompt_tokens_details": {"audio_tokens": 90}})), ("estimated", mini)),
        (edited("ollama/deepseek-r1"), ("unpriced", None)),
        (edited("openai/deepseek-r1", spec={"model_base_url": "http://localhost:8000/v1"}), ("unpriced", None)),
        (edited(sonnet, writes), ("priced", 0.00525)),
        (edited(sonnet, writes, spec={"model_args": {"cache_ttl": "1h"}}), ("priced", 0.0075)),
        (after_a_pause("0.3.263"), ("priced", 0.0105)),
        (after_a_pause("0.3.264"), ("estimated", 0.0105)),
        (edited(sonnet, event=response(usage={"inference_geo": "us"})), ("priced", 0.0045 * 1.1)),
        (edited(sonnet, event=response(usage={"server_tool_use": {"web_search_requests": 2}})), ("priced", 0.0245)),
    ]
    check(tmp_path, ("price_status", "cost_usd"), cases)


def test_appended_logs(tmp_path):
    both = "\n".join((SINGLE / f"{name}.json").read_text() for name in ("flex", "hourly-cache"))
    assert sorted(analyse(write(tmp_path / "all.json", both)).runs["tokens"]) == [21_500, 40_510]


def test_a_listed_log_that_is_gone_is_named(tmp_path):
    logs = copy_logs(INSPECT / "eval-set", tmp_path)
    shutil.copy(SINGLE / "flex.json", logs)
    assert "unplaced" not in analyse(logs).problems["kind"]
    (lost := next(logs.glob("*.eval"))).unlink()
    assert lost.name in analyse(logs).problems.filter(kind="unplaced")["detail"].item()


def test_a_completed_sample_that_is_gone_is_a_gap_even_if_inspect_saw_no_spend(tmp_path):
    log = edited()
    log["eval"]["dataset"]["sample_ids"].append("lost")
    log["results"]["completed_samples"] = 2
    assert analyse(write(tmp_path / "log.json", json.dumps(log))).runs["tokens"].sort().to_list() == [None, 1100]
