import json

import pytest

from support import CAPTURES, analyse, assert_matches_truth, write

PI = CAPTURES / "pi"


def entries(capture="compaction"):
    [file] = (PI / capture / "logs").rglob("2027*.jsonl")
    return [json.loads(line) for line in file.read_text().splitlines()]


def replies(log):
    return [entry["message"] for entry in log if entry.get("message", {}).get("role") == "assistant"]


def reasons(result):
    return set(result.ledger.filter(kind="gap")["reason"])


@pytest.mark.parametrize("name", ["aborted", "branch-fork", "compaction"])
def test_real_sessions(name):
    assert assert_matches_truth(PI / name).problems.is_empty()


def test_the_session_and_its_stream_each_give_the_whole_run(tmp_path):
    for file in (write(tmp_path / "session.jsonl", entries()), PI / "compaction/logs/stdout.jsonl"):
        result = assert_matches_truth(PI / "compaction", analyse(file, basis="total"))
        assert result.runs["ending"].to_list() == ["finished"]
        assert result.tables["tools"]["tool", "uses"].rows() == [("bash", 3)]


def test_an_early_versions_entries_need_no_id(tmp_path):
    log = [{name: value for name, value in entry.items() if name not in ("id", "parentId")} for entry in entries()]
    change = {"type": "thinking_level_change", "timestamp": "2027-06-01T00:00:00.000Z", "thinkingLevel": "off"}
    result = analyse(write(tmp_path / "session.jsonl", [entries()[0], *log[1:], change]))
    assert result.runs["wall_s"].item() != analyse(write(tmp_path / "short.jsonl", entries())).runs["wall_s"].item()


def test_rpc_events_need_no_header_but_a_log_that_starts_midway_is_partial(tmp_path):
    lines = (PI / "compaction/logs/stdout.jsonl").read_text().splitlines(keepends=True)
    for lost, tokens in ((1, 195_885), (3, None)):
        assert (
            analyse(write(tmp_path / "rpc.jsonl", "".join(lines[lost:])), basis="total").runs["tokens"].item() == tokens
        )


def test_a_fork_alone_keeps_the_history_that_it_copied():
    origin, fork = sorted((PI / "branch-fork/logs").rglob("*.jsonl"))
    both = analyse(PI / "branch-fork/logs", basis="total").runs["tokens"].to_list()
    assert analyse(origin, basis="total").runs["tokens"].item() == both[0]
    assert analyse(fork, basis="total").runs["tokens"].item() > both[1]


def test_a_compaction_without_usage_is_a_gap(tmp_path):
    log = entries()
    del next(entry for entry in log if entry["type"] == "compaction")["usage"]
    result = analyse(write(tmp_path / "s.jsonl", log), basis="total")
    assert result.runs["tokens", "tokens_known"].row(0) == (None, 195_885 - 17_699)
    assert result.runs["tokens_estimate"].item() > 195_885 - 17_699


def test_a_lost_entry_is_a_gap(tmp_path):
    log = [entry for entry in entries() if entry["id"] != "22d04001"]
    assert reasons(analyse(write(tmp_path / "s.jsonl", log))) == {"an entry is missing"}


def test_output_that_may_hold_reasoning_twice_is_an_estimate(tmp_path):
    log = entries()
    for reply in replies(log):
        reply["usage"].pop("reasoning", None)
    run = analyse(write(tmp_path / "s.jsonl", log), basis="total").runs
    assert run["tokens", "tokens_estimate"].row(0) == (None, 195_885)


@pytest.mark.parametrize("kept", [True, False])
def test_a_subagent_counts_as_a_worker_or_as_a_gap(tmp_path, kept):
    log = entries()
    child = replies(log)[-1] | {"responseId": "chatcmpl-of-the-child-000000"}
    result = next(entry["message"] for entry in log if entry.get("message", {}).get("role") == "toolResult")
    result |= {"toolName": "subagent", "details": {"results": [{"messages": [child]}] if kept else []}}
    found = analyse(write(tmp_path / "s.jsonl", log), basis="total")
    assert found.runs["tokens"].item() == (195_885 + 19_127 if kept else None)
    assert found.calls.filter(role="worker")["total_tokens"].to_list() == [19_127] * kept
