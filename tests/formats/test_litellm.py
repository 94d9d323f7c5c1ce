"""A gateway's log: alone, and beside the harness's own."""

import json
import random
import shutil

import pytest

from support import CAPTURES, analyse, assert_matches_truth, write

ALONE, BESIDE = CAPTURES / "litellm/alone", CAPTURES / "litellm/beside-sessions"


def payload(number, tool=None, session="session-0001", **changes):
    usage = {"prompt_tokens": 100 + number, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 40}}
    message = {"content": "a secret", "tool_calls": [{"function": {"name": tool}}] if tool else None}
    return {
        "id": f"chatcmpl-{number:020}",
        "trace_id": session or f"trace-{number}",
        "call_type": "acompletion",
        "status": "success",
        "custom_llm_provider": "openai",
        "startTime": 1_790_000_000 + number,
        "endTime": 1_790_000_001 + number,
        "model": "openai/gpt-5",
        "metadata": {"usage_object": usage, "requester_custom_headers": {"x-litellm-trace-id": session}},
        "response": {"model": "an-alias", "choices": [{"message": message}]},
    } | changes


def failure(number, code):
    return payload(number, status="failure", metadata={}, response={}, error_information={"error_code": code})


def runs(folder, records, *columns):
    write(folder / "litellm.jsonl", records)
    return analyse(folder).runs.select(columns or ("tokens", "tokens_known")).rows()


@pytest.mark.parametrize("capture", [ALONE, BESIDE], ids=["alone", "beside"])
def test_each_call_counts_once_and_the_title_is_inside(capture):
    result = assert_matches_truth(capture)
    assert result.runs["tokens", "tokens_known", "unlogged"].rows() == [(None, result.runs["tokens_known"][0], None)]
    assert result.calls.filter(role="side")["total_tokens"].to_list() == [11_318]
    assert dict(result.calls.drop_nulls("call_id")["role"].value_counts().rows()) == {
        "driver": 4,
        "worker": 6,
        "side": 1,
    }


def test_the_gateway_stands_in_for_a_lost_childs_log(tmp_path):
    logs = shutil.copytree(BESIDE / "logs", tmp_path / "logs")
    next(logs.rglob("agent-ada6*.jsonl")).unlink()
    result, whole = analyse(logs), analyse(BESIDE / "logs")
    assert sorted(result.ledger["reason"].drop_nulls()) == sorted(whole.ledger["reason"].drop_nulls())
    assert sorted(result.calls["role", "call_id"].rows(), key=str) == sorted(
        whole.calls["role", "call_id"].rows(), key=str
    )


def test_one_gateway_log_serves_the_runs_that_the_study_file_places(tmp_path):
    shutil.copytree(BESIDE / "logs/-srv-demo", tmp_path / "runs/team/task")
    shutil.copy(ALONE / "logs/litellm.jsonl", tmp_path)
    write(
        tmp_path / "study.toml", '[[transcripts]]\npath = "runs/{arm}/{instance}"\n[[transcripts]]\npath = "*.jsonl"\n'
    )
    result = analyse(tmp_path)
    assert result.runs["arm", "instance", "unlogged"].rows() == [("team", "task", None)]
    assert result.runs["tokens_known"][0] == analyse(BESIDE / "logs").runs["tokens_known"][0]


def relayed(logs, session=None):
    """The harness's calls as a gateway would have seen them, under ids of its own."""
    records = []
    for number, call in enumerate(analyse(logs).calls.drop_nulls(["total_tokens", "call_id"]).iter_rows(named=True)):
        details = {"cached_tokens": call["cache_read_tokens"], "cache_write_tokens": call["cache_write_tokens"]}
        usage = {"prompt_tokens": call["total_tokens"] - call["output_tokens"], "prompt_tokens_details": details}
        metadata = {"usage_object": usage | {"completion_tokens": call["output_tokens"]}}
        changes = {"startTime": call["timestamp"].timestamp() - 2, "model": call["model"], "id": f"gate-{number:020}"}
        records.append(payload(number, session=None, session_id=session, metadata=metadata, **changes))
    return records


def copied(name, tmp_path):
    """A capture's logs, its one run, and the name of that run's session."""
    logs = shutil.copytree(CAPTURES / name / "logs", tmp_path / "logs")
    result = analyse(logs)
    [run] = result.runs.iter_rows(named=True)
    return logs, run, result.calls.filter(role="driver")["agent_id"][0]


@pytest.mark.parametrize("is_named", [True, False])
def test_calls_with_other_ids_join_exactly_only_in_a_named_session(tmp_path, is_named):
    logs, before, session = copied("gemini/solo", tmp_path)
    session = session if is_named else None
    records = relayed(logs, session)
    records.append(payload(50, session=None, session_id=session, startTime=records[0]["startTime"] - 1))
    assert before["unlogged"]
    sure, guessed = (before["tokens"] + 160, before["tokens"] + 160, None), (None, before["tokens"], before["unlogged"])
    assert runs(logs, records, "tokens", "tokens_known", "unlogged") == [sure if is_named else guessed]


def test_a_call_whose_counts_differ_in_the_two_logs_does_not_count_twice(tmp_path):
    logs, before, session = copied("gemini/solo", tmp_path)
    records = relayed(logs, session)
    records[-1]["metadata"]["usage_object"]["completion_tokens"] += 1
    assert runs(logs, records) == [(None, before["tokens"])]


def test_a_guess_leaves_a_gap_in_both_of_the_runs_that_it_joins(tmp_path):
    logs, before, _ = copied("gemini/solo", tmp_path)
    records = [*relayed(logs)[:1], payload(50, "ls", None), payload(51, None, None, startTime=1_900_000_000)]
    assert sorted(runs(logs, records), key=str) == sorted([(None, before["tokens"]), (None, 321)], key=str)


@pytest.mark.parametrize("last", [{"role": "tool"}, {"role": "user", "content": [{"type": "tool_result"}]}])
def test_a_session_whose_first_call_answers_a_tool_has_lost_calls(tmp_path, last):
    second = payload(2, messages=[{"role": "user", "content": "go"}, last])
    assert runs(tmp_path, [second]) == [(None, 112)]
    write(tmp_path / "rotated.jsonl", [payload(1, "ls", messages=[{"role": "user", "content": "go"}])])
    assert runs(tmp_path, [second]) == [(223, 223)]


def test_a_session_that_begins_with_a_child_has_lost_calls(tmp_path):
    headers = {"x-claude-code-session-id": "session-0001", "x-claude-code-agent-id": "a1"}
    child = payload(2)
    child["metadata"]["requester_custom_headers"] = headers
    assert runs(tmp_path, [child, payload(3)]) == [(None, 225)]
    assert runs(tmp_path, [payload(1, "Task"), child, payload(3)]) == [(336, 336)]


def test_a_torn_gateway_line_is_no_gap_in_a_session_that_has_its_own_log(tmp_path):
    logs = shutil.copytree(BESIDE / "logs", tmp_path / "logs")
    (logs / "litellm.jsonl").write_text((logs / "litellm.jsonl").read_text()[:-3000])
    result = analyse(logs)
    assert result.runs.height == 1
    assert "unreadable line" not in result.ledger["reason"]


def test_alone_a_session_that_ends_is_exact_and_priced(tmp_path):
    records = [payload(1, "ls"), failure(2, "429"), payload(3), payload(4, session="session-0002")]
    assert runs(tmp_path, records, "instance", "tokens", "price_status") == [
        ("session-0001", 224, "priced"),
        ("session-0002", 114, "priced"),
    ]
    assert analyse(tmp_path).calls["model"].unique().to_list() == ["gpt-5"]


@pytest.mark.parametrize(
    ("records", "known"),
    [
        ([payload(1), payload(2, "ls")], 223),
        ([payload(1, "Task"), payload(2)], 223),
        ([failure(1, "408"), payload(2)], 112),
        ([payload(1, error_str="Client disconnected"), payload(2)], 112),
        ([payload(1, stream=True, metadata={}, prompt_tokens=5, completion_tokens=5), payload(2)], 112),
        ([payload(1, custom_llm_provider="replicate"), payload(2)], 112),
    ],
    ids=["no end", "no child", "timeout", "cut", "a stream with guessed counts", "a tokenizer"],
)
def test_what_is_not_shown_is_a_gap(tmp_path, records, known):
    assert runs(tmp_path, records) == [(None, known)]


def test_an_answer_from_the_gateways_cache_costs_nothing(tmp_path):
    assert runs(tmp_path, [payload(1), payload(2, cache_hit=True)]) == [(111, 111)]


@pytest.mark.parametrize("seed", range(3))
def test_layout_and_order_change_nothing(tmp_path, seed):
    records = [payload(number, "ls" if number % 4 < 3 else None, f"session-000{number // 4}") for number in range(8)]
    expected = runs(tmp_path / "lines", records, "instance", "tokens", "wall_s")
    random.Random(seed).shuffle(records)
    write(tmp_path / "list/log.json", json.dumps(records, indent=seed or None))
    for number, record in enumerate(records):
        write(tmp_path / f"files/{number}.json", json.dumps(record, indent=seed or None))
    for layout in ("list", "files"):
        assert analyse(tmp_path / layout).runs["instance", "tokens", "wall_s"].rows() == expected
    assert [row[1] for row in expected] == [446, 462]


@pytest.mark.parametrize("is_named", [True, False])
def test_a_total_is_never_added_to_the_calls_that_it_may_hold(tmp_path, is_named):
    usage = {"input_tokens": 203, "cached_input_tokens": 80, "output_tokens": 20}
    events = [{"type": "thread.started", "thread_id": "thread-0001"}, {"type": "turn.started"}]
    write(tmp_path / "a/q1/stdout.jsonl", [*events, {"type": "turn.completed", "usage": usage}])
    session = "thread-0001" if is_named else None
    write(tmp_path / "a/q1/litellm.jsonl", [payload(1, "ls", session), payload(2, None, session)])
    write(tmp_path / "study.toml", '[[transcripts]]\npath = "{arm}/{instance}"\n')
    assert analyse(tmp_path).runs["tokens", "tokens_known"].rows() == [(223 if is_named else None, 223)]


@pytest.mark.parametrize("name", ["claude-code/v2.1.76-compact-manual", "opencode/subagents", "codex/subagents"])
@pytest.mark.parametrize("is_named", [True, False])
def test_a_gateway_that_saw_just_the_logged_calls_changes_no_count(tmp_path, name, is_named):
    logs, before, session = copied(name, tmp_path)
    records = relayed(logs, session if is_named else None)
    assert runs(logs, records) == [(before["tokens"] if is_named else None, before["tokens_known"])]
