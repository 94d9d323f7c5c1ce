import json

import pytest

from coding_clis import (
    as_one_run,
    assert_damage_is_never_exact_and_wrong,
    assert_side_files_are_passed_over,
    by_role,
    captures,
    copy_logs,
    count,
    exact,
    gaps,
    known,
    load,
)
from support import CAPTURES, analyse, assert_matches_truth, write

GEMINI = CAPTURES / "gemini"
LOGGED, ROUTING = 70_310, 14_233  # in the capture with subagents
HEADER = {"sessionId": "session", "projectHash": "0", "startTime": "2026-03-01T10:00:00.000Z"}
TOKENS = {"input": 14_918, "output": 60, "cached": 9000, "thoughts": 863, "tool": 0, "total": 15_841}
RESUME = {"$set": {"sessionId": "session"}}


def message(number, kind="gemini", **fields):
    usage = {"tokens": TOKENS, "model": "gemini-2.5-pro"} if kind == "gemini" else {}
    return {"id": f"m{number}", "timestamp": f"2026-03-01T10:00:{number:02}.000Z", "type": kind} | usage | fields


def tool(name, status="success", **fields):
    return {"name": name, "status": status} | fields


def session(folder, *records):
    return count(write(folder / "chat.jsonl", [HEADER, message(0, "user", content="Go."), *records]))


def document(folder, *messages):
    return write(folder / "chat.json", json.dumps(HEADER | {"messages": messages}, indent=2))


@pytest.mark.parametrize("capture", captures("gemini"), ids=lambda path: path.name)
def test_captures(capture):
    assert assert_matches_truth(capture).problems.is_empty()


@pytest.mark.parametrize(
    "change", [{}, {"input": 5918}, {"input": 14_900, "tool": 18}], ids=["gross", "net of cache", "tool prompt"]
)
def test_cached_input_counts_once_and_thoughts_are_output(tmp_path, change):
    result = session(tmp_path, message(1, tokens=TOKENS | change))
    assert result.calls.select("input_tokens", "cache_read_tokens", "output_tokens").row(0) == (5918, 9000, 923)
    assert exact(result) == 15_841


@pytest.mark.parametrize(
    "tokens",
    [
        dict.fromkeys(TOKENS, 0),
        TOKENS | {"total": 99},
        TOKENS | {"input": "many"},
        {"prompt": 5, "reply": 1},
        "15841",
        TOKENS | {"input": 0, "cached": 0, "total": 923},
        TOKENS | {"tool": "18", "total": None},
    ],
    ids=["zeros", "wrong total", "mistyped", "renamed", "text", "no prompt", "mistyped, with no total"],
)
def test_unsound_usage_is_never_exact(tmp_path, tokens):
    assert exact(session(tmp_path, message(1, tokens=tokens))) is None


def test_a_local_model_is_named_without_its_folders(tmp_path):
    assert session(tmp_path, message(1, model="/home/me/gemma.gguf")).calls["model"].item() == "gemma.gguf"


def test_usage_may_arrive_after_its_message(tmp_path):
    assert exact(session(tmp_path, message(1, tokens=None), message(1))) == 15_841


def test_an_old_document_and_the_lines_it_was_migrated_to_count_once(tmp_path):
    messages = message(0, "user", content="Go."), message(1, toolCalls=[tool("read_file")]), message(2)
    assert exact(count(document(tmp_path, *messages))) == 2 * 15_841
    session(tmp_path, *messages[1:], RESUME, message(3, "user", content="More."), message(4))
    assert exact(count(tmp_path)) == 3 * 15_841


def test_a_cut_document_is_a_gap(tmp_path):
    path = document(tmp_path, message(1), message(2))
    path.write_text(path.read_text()[:-40])
    result = count(copy_logs("gemini/solo", tmp_path))
    assert exact(result) is None
    assert result.problems["kind"].to_list() == ["unreadable"]


def test_an_old_document_that_merged_two_responses_is_partial(tmp_path):
    tools = [tool("read_file", timestamp=f"2026-03-01T10:00:0{second}.000Z") for second in (1, 5)]
    result = count(document(tmp_path, message(1, toolCalls=tools), message(9)))
    assert gaps(result) == ["responses were merged into one message"]


def test_rewound_messages_were_paid_for(tmp_path):
    later = message(3, "user", content="Again."), message(4)
    result = session(
        tmp_path, message(1), message(2), {"$rewindTo": "m2"}, {"$set": {"messages": [message(1)]}}, *later
    )
    assert exact(result) == 3 * 15_841


def test_a_history_replaced_by_a_summary_is_a_compaction(tmp_path):
    result = session(tmp_path, message(1), {"$set": {"messages": [message(2, "user", content="Summary")]}}, message(3))
    assert (known(result), set(gaps(result))) == (2 * 15_841, {"compaction has no usage"})


def test_a_request_lost_before_a_resume_stays_a_gap(tmp_path):
    result = session(tmp_path, RESUME, message(1, "user", content="Again."), message(2))
    assert gaps(result) == ["request was not answered"]


@pytest.mark.parametrize("name", ["google_web_search", "codebase_investigator"])
def test_a_tool_that_calls_a_model_without_a_log_is_a_gap(tmp_path, name):
    result = session(tmp_path, message(1, toolCalls=[tool(name)]), message(2))
    assert (known(result), len(gaps(result))) == (2 * 15_841, 1)


def test_a_session_named_alone_brings_its_children_and_misses_a_lost_one(tmp_path):
    child, _, parent = sorted(copy_logs("gemini/subagents", tmp_path).rglob("*.jsonl"))
    assert exact(count(parent)) == LOGGED
    child.unlink()
    assert exact(count(parent)) is None


def test_a_killed_child_is_missed_with_or_without_its_file(tmp_path):
    child, _ = sorted(copy_logs("gemini/killed-child", tmp_path).rglob("*.jsonl"))
    assert count(tmp_path).ledger.filter(kind="gap", role="worker").height == 1
    child.unlink()
    assert count(tmp_path).ledger.filter(kind="gap", role="worker").height == 1


def test_an_import_keeps_its_history_when_the_original_is_gone():
    logs = CAPTURES / "gemini" / "resume-fork" / "logs"
    assert exact(count(sorted(logs.rglob("*.jsonl"))[0])) == exact(count(logs)) == 55_414


def test_stdout_beside_the_session_adds_only_the_unlogged_calls(tmp_path):
    copy_logs("gemini/subagents", tmp_path)
    assert count(tmp_path).runs["unlogged"].is_not_null().all()
    copy_logs("gemini/subagents-stdout", tmp_path)
    copy_logs("gemini/subagents-stdout", tmp_path / "again")
    result = count(tmp_path)
    assert exact(result) == LOGGED + ROUTING
    assert by_role(result)["worker"] == 50_290


def solo_lines():
    return load(next((CAPTURES / "gemini" / "solo").rglob("*.jsonl")))


@pytest.mark.parametrize("kept", [6, 7, 12, 18, 19])
def test_a_session_cut_between_a_response_and_its_tools_is_partial(tmp_path, kept):
    assert exact(count(write(tmp_path / "chat.jsonl", solo_lines()[:kept]))) is None


@pytest.mark.parametrize(("first", "last"), [(4, 5), (8, 15), (10, 11), (10, 17), (12, 15)])
def test_lost_lines_break_the_order_of_a_session(tmp_path, first, last):
    lines = solo_lines()
    del lines[first - 1 : last]
    assert "lines are unreadable or missing" in gaps(count(write(tmp_path / "chat.jsonl", lines)))


def test_an_older_versions_session_may_be_resumed_by_a_newer_one(tmp_path):
    older = message(1, toolCalls=[tool("read_file")]), message(2)
    assert exact(session(tmp_path, *older, RESUME, *solo_lines()[3:])) == 2 * 15_841 + 28_031


def stream():
    return load(CAPTURES / "gemini" / "subagents-stdout" / "logs" / "stdout.jsonl")


def test_stdout_alone_does_not_claim_that_workers_spent_nothing():
    roles = count(CAPTURES / "gemini" / "subagents-stdout" / "logs").roles
    assert roles.filter(role="worker", confidence="exact").is_empty()


def test_each_process_reports_only_its_own_usage(tmp_path):
    resumed = [event | {"timestamp": event["timestamp"].replace("T07", "T08")} for event in stream()]
    assert exact(count(write(tmp_path / "out.jsonl", stream() + resumed))) == 2 * (LOGGED + ROUTING)
    assert exact(count(write(tmp_path / "out.jsonl", stream()[:-1] + resumed))) is None
    assert exact(count(write(tmp_path / "out.jsonl", stream() + resumed[:-1]))) is None


def test_an_old_stream_has_neither_models_nor_a_cache_count(tmp_path):
    stats = {"total_tokens": 1300, "input_tokens": 1000, "output_tokens": 100}
    assert exact(count(write(tmp_path / "out.jsonl", [stream()[0], stream()[-1] | {"stats": stats}]))) == 1300


def test_json_output_after_a_warning(tmp_path):
    tokens = {"input": 600, "prompt": 1000, "candidates": 100, "total": 1300, "cached": 400, "thoughts": 200, "tool": 0}
    models = {name: {"tokens": tokens, "roles": {role: {}}} for name, role in (("a", "main"), ("b", "utility_router"))}
    text = json.dumps({"session_id": "s", "response": "{\n}", "stats": {"models": models}}, indent=2)
    result = count(write(tmp_path / "out.json", f"Loaded cached credentials.\n{text}\n"))
    assert (exact(result), by_role(result)) == (2600, {"driver": 1300, "side": 1300})


def test_the_rest_of_the_home_folder_is_passed_over(tmp_path):
    names = ["settings.json", "projects.json", "history/demo/.project_root", "extensions/a/gemini-extension.json"]
    names += [f"tmp/demo/{name}" for name in ("logs.json", "checkpoint-a.json", "tool-outputs/session-1/shell.txt")]
    assert_side_files_are_passed_over(tmp_path, copy_logs("gemini/solo", tmp_path / "logs/.gemini"), names, 28_031)


@pytest.mark.parametrize("name", ["subagents", "subagents-stdout"])
def test_damage(tmp_path, name):
    assert_damage_is_never_exact_and_wrong(CAPTURES / "gemini" / name, tmp_path)


def test_an_old_result_that_names_no_session_completes_the_runs_session(tmp_path):
    copy_logs("gemini/v0.10-merged", tmp_path / "logs")
    copy_logs("gemini/v0.10-json-stdout", tmp_path / "logs")
    assert exact(as_one_run(tmp_path)) == 107_546


def test_a_result_line_without_its_header_is_not_added_to_the_sessions(tmp_path):
    write(copy_logs("gemini/subagents", tmp_path / "logs") / "result.jsonl", stream()[-1:])
    assert exact(as_one_run(tmp_path)) == LOGGED + ROUTING


def test_only_stdout_shows_that_a_session_stopped_at_its_turn_limit(tmp_path):
    (chat,) = copy_logs("gemini/turn-limit", tmp_path).rglob("session-*")
    assert (exact(count(chat)), exact(count(tmp_path))) == (None, 28_172)


@pytest.mark.parametrize("later", [[], [message(3, toolCalls=[tool("read_file")])]], ids=["prompt", "tool call"])
def test_an_earlier_result_does_not_end_a_resume_that_was_killed(tmp_path, later):
    stats = {"total_tokens": 15_841, "input_tokens": 14_918, "output_tokens": 60, "cached": 9000}
    init = {"type": "init", "session_id": "session", "timestamp": message(0)["timestamp"]}
    write(tmp_path / "out.jsonl", [init, {"type": "result", "timestamp": message(1)["timestamp"], "stats": stats}])
    session(tmp_path, message(1))
    assert exact(count(tmp_path)) == 15_841
    session(tmp_path, message(1), RESUME, message(2, "user", content="More."), *later)
    assert exact(count(tmp_path)) is None


@pytest.mark.parametrize(("code", "tokens"), [(429, LOGGED + ROUTING), (504, None)])
def test_a_process_that_ended_on_a_refusal_lost_nothing(tmp_path, code, tokens):
    error = {"type": "Error", "message": f"[API Error: {json.dumps({'error': {'code': code}})}]"}
    lines = [*stream()[:-1], stream()[-1] | {"status": "error", "error": error}]
    assert exact(count(write(tmp_path / "out.jsonl", lines))) == tokens


@pytest.mark.parametrize(("kind", "is_exact"), [("ApiError", True), ("TypeError", False)])
def test_a_retry_after_a_dropped_connection_is_a_gap(tmp_path, kind, is_exact):
    text = (GEMINI / "appended-json-stdout/logs/stdout.json").read_text()
    text = text.replace('"errorsByType": {}', f'"errorsByType": {{"{kind}": 1}}', 1)
    assert (exact(count(write(tmp_path / "out.json", text))) is not None) == is_exact


def test_a_search_has_a_fee_that_the_tokens_do_not_show(tmp_path):
    text = (GEMINI / "v0.10-json-stdout/logs/stdout.json").read_text()
    for name, status in (("run_shell_command", "priced"), ("google_web_search", "estimated")):
        runs = count(write(tmp_path / "out.json", text.replace("run_shell_command", name))).runs
        assert runs["tokens", "price_status"].row(0) == (107_546, status)


def test_a_document_that_stops_before_a_responses_tools_is_partial(tmp_path):
    assert exact(count(document(tmp_path, message(0, "user", content="Go."), message(1, content="")))) is None


@pytest.mark.parametrize("step", [1, -1])
def test_sessions_joined_in_one_file_give_the_same_result(tmp_path, step):
    files = [*sorted((GEMINI / "subagents").rglob("*.jsonl")), *(GEMINI / "solo").rglob("*.jsonl")][::step]
    result = count(write(tmp_path / "all.jsonl", "".join(file.read_text() for file in files)))
    assert (sorted(result.runs["tokens"]), by_role(result)["worker"]) == ([28_031, LOGGED], 50_290)


@pytest.mark.parametrize("kept", [71, 100])
def test_a_whole_result_does_not_cover_the_cut_one_after_it(tmp_path, kept):
    lines = (GEMINI / "appended-json-stdout/logs/stdout.json").read_text().splitlines(keepends=True)
    result = count(write(tmp_path / "out.json", "".join(lines[:kept])))
    assert (exact(result), known(result)) == (None, 20_517)


def test_a_childs_file_shows_a_cut_between_a_replys_text_and_its_tool_call(tmp_path):
    def session(name, time, kind):
        return [
            {"sessionId": name, "projectHash": "p", "startTime": time, "kind": kind},
            {"id": f"{name}-1", "type": "user", "timestamp": time, "content": "Go."},
            {"id": f"{name}-2", "type": "gemini", "timestamp": time, "content": "Text.", "model": "gemini-2.5-pro"}
            | {"tokens": {"input": 100, "output": 10, "cached": 0, "thoughts": 0, "tool": 0, "total": 110}},
        ]

    for second, tokens in ((4, 220), (6, None)):
        chats = tmp_path / str(second) / "chats"
        write(chats / "parent.jsonl", session("parent", "2027-01-01T00:00:05.000Z", "main"))
        write(chats / "parent/child.jsonl", session("child", f"2027-01-01T00:00:0{second}.000Z", "subagent"))
        assert analyse(chats, basis="total").runs["tokens"].to_list() == [tokens]
