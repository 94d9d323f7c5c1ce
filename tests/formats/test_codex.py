import gzip
import shutil

import pytest

from coding_clis import (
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

CODEX = CAPTURES / "codex"
SUBAGENTS_DRIVER, SUBAGENTS_WORKERS = 90_958, 61_197


def line(kind, second=0, **payload):
    return {"timestamp": f"2026-03-01T10:{second // 60:02}:{second % 60:02}.000Z", "type": kind, "payload": payload}


def meta(thread="parent", second=0, parent=None, **fields):
    source = {"subagent": {"thread_spawn": {"parent_thread_id": parent}}} if parent else "exec"
    return line("session_meta", second, id=thread, source=source, model_provider="openai", **fields)


def usage(prompt, output, cached=0, reasoning=0):
    return {
        "input_tokens": prompt,
        "cached_input_tokens": cached,
        "output_tokens": output,
        "reasoning_output_tokens": reasoning,
        "total_tokens": prompt + output,
    }


def snapshot(second, total, last=None):
    info = {"total_token_usage": usage(*total), "last_token_usage": usage(*(last or total))}
    return line("event_msg", second, type="token_count", info=info)


def record(second, response, *counts):
    return line("token_usage_record", second, response_id=response, usage=usage(*counts))


def item(kind, **fields):
    return line("response_item", type=kind, **fields)


def event(kind, **fields):
    return line("event_msg", type=kind, **fields)


PROMPT = item("message", role="user", content=[{"text": "Go."}])
ANSWER = item("message", role="assistant", content=[{"text": "All done."}])
TOOL = [item("function_call", name="shell", call_id="c"), item("function_call_output", call_id="c", output="ok")]
START, END = event("task_started"), event("task_complete", last_agent_message="All done.")
TWO_CALLS = [snapshot(10, (1000, 100)), snapshot(20, (3000, 300), (2000, 200))]


def rollout(folder, *lines):
    return count(write(folder / "thread.jsonl", [meta(), *lines]))


@pytest.mark.parametrize("capture", captures("codex"), ids=lambda path: path.name)
def test_captures(capture):
    assert assert_matches_truth(capture).problems.is_empty()


def test_a_counter_written_again_is_not_a_call(tmp_path):
    first, second = TWO_CALLS
    result = rollout(tmp_path, first, snapshot(11, (1000, 100)), second, snapshot(21, (3000, 300), (2000, 200)))
    assert exact(result) == 3300
    assert result.calls.height == 2


@pytest.mark.parametrize("restamped", [True, False])
@pytest.mark.parametrize("link", [{"forked_from_id": "parent"}, {"parent": "parent"}], ids=["fork", "spawn"])
def test_only_the_prefix_that_matches_the_parent_is_dropped(tmp_path, link, restamped):
    write(tmp_path / "parent.jsonl", [meta(), *TWO_CALLS])
    replayed = [entry | {"timestamp": line("", 35)["timestamp"]} if restamped else entry for entry in TWO_CALLS]
    for twin in ("a", "b"):
        write(tmp_path / f"{twin}.jsonl", [meta(twin, 30, **link), *replayed, snapshot(40, (3500, 350), (500, 50))])
    write(tmp_path / "fresh.jsonl", [meta("fresh", 30, **link), snapshot(40, (700, 70))])
    assert exact(count(tmp_path)) == 3300 + 550 + 550 + 770


def test_a_restamped_fork_without_its_source_is_not_exact(tmp_path):
    replayed = [snapshot(30, (1000, 100)), snapshot(30, (3000, 300), (2000, 200))]
    lines = [meta("fork", 30, forked_from_id="parent"), *replayed, snapshot(40, (3500, 350), (500, 50))]
    result = count(write(tmp_path / "fork.jsonl", lines))
    assert (exact(result), known(result)) == (None, 550)


def test_a_child_alone_keeps_its_replay_out_of_the_workers_spend():
    result = count(sorted((CODEX / "old-subagents-v1").rglob("*.jsonl"))[-1])
    assert exact(result) is None
    assert by_role(result)["worker"] == 12_815 + 13_478


@pytest.mark.parametrize("lost", [slice(0, 2), slice(0, 20), slice(0, 27), slice(0, 33), slice(26, 27)], ids=str)
def test_a_replay_is_not_counted_again_when_what_marks_it_is_lost(tmp_path, lost):
    child = sorted(copy_logs("codex/old-subagents-v1", tmp_path).rglob("*.jsonl"))[-1]
    whole, lines = exact(count(tmp_path)), load(child)
    del lines[lost]
    write(child, lines)
    result = count(tmp_path)
    assert (exact(result), known(result)) == (None, whole)


def test_a_call_whose_total_is_unreadable_is_still_the_one_that_a_child_replays(tmp_path):
    parent = sorted(copy_logs("codex/old-subagents-v1", tmp_path).rglob("*.jsonl"))[0]
    whole, lines = exact(count(tmp_path)), load(parent)
    lines[18]["payload"]["info"]["total_token_usage"]["cached_input_tokens"] = "seven"
    write(parent, lines)
    result = count(tmp_path)
    assert (exact(result), known(result)) == (None, whole)


@pytest.mark.parametrize("lost", [1, 7])
def test_a_rollout_that_is_no_fork_keeps_its_calls_when_its_header_is_lost(tmp_path, lost):
    parent = sorted((CODEX / "old-subagents-v1").rglob("*.jsonl"))[0]
    result = count(write(tmp_path / parent.name, load(parent)[lost:]))
    assert (exact(result), known(result)) == (None, 59_180)


def test_a_compaction_that_the_counter_misses_is_counted_from_its_record(tmp_path):
    result = rollout(
        tmp_path,
        record(9, "resp_1", 1000, 100),
        TWO_CALLS[0],
        record(12, "resp_2", 5000, 500),
        line("compacted", message="", compaction_response_id="resp_2"),
        snapshot(13, (1000, 100), (0, 0)),
        record(19, "resp_3", 2000, 200),
        TWO_CALLS[1],
    )
    assert exact(result) == 8800
    assert by_role(result) == {"driver": 3300, "side": 5500}


def test_a_compaction_without_a_record_is_a_gap(tmp_path):
    result = rollout(tmp_path, ANSWER, TWO_CALLS[0], line("compacted", message=""), TWO_CALLS[1])
    assert (known(result), gaps(result)) == (3300, ["compaction has no usage"])


def test_an_old_compaction_that_ran_as_an_ordinary_call_is_counted(tmp_path):
    result = rollout(
        tmp_path, *TOOL, TWO_CALLS[0], ANSWER, TWO_CALLS[1], line("compacted", message="So far: All done.")
    )
    assert (exact(result), by_role(result)) == (3300, {"driver": 1100, "side": 2200})


def test_reasoning_is_a_part_of_output_and_cache_a_part_of_input(tmp_path):
    calls = rollout(tmp_path, snapshot(1, (1000, 300, 400, 250))).calls
    assert calls.select("input_tokens", "cache_read_tokens", "output_tokens", "total_tokens").row(0) == (
        600,
        400,
        300,
        1300,
    )


def test_old_versions_write_usage_before_the_response(tmp_path):
    stale = snapshot(11, (1000, 100))
    assert exact(rollout(tmp_path, PROMPT, TWO_CALLS[0], *TOOL, stale, TWO_CALLS[1], ANSWER)) == 3300
    assert exact(rollout(tmp_path, PROMPT, TWO_CALLS[0], *TOOL, stale)) is None


@pytest.mark.parametrize(
    ("later", "tokens", "is_exact"),
    [
        pytest.param([snapshot(30, (400, 40))], 3740, True, id="restarts"),
        pytest.param([snapshot(30, (1000, 100))], 4400, True, id="restarts at an earlier value"),
        pytest.param([snapshot(30, (0, 0)), snapshot(31, (400, 40))], 3740, True, id="is wiped"),
        pytest.param([snapshot(30, (3400, 340), (2000, 200))], 3740, True, id="moves while last is stale"),
        pytest.param([snapshot(30, (9000, 900), (400, 40))], 3740, False, id="jumps"),
        pytest.param([snapshot(30, (2000, 200), (400, 40))], 3740, False, id="falls"),
        pytest.param(TWO_CALLS, 3300, True, id="is copied"),
    ],
)
def test_a_running_total_that(tmp_path, later, tokens, is_exact):
    result = rollout(tmp_path, *TWO_CALLS, *later)
    assert (known(result), exact(result) is not None) == (tokens, is_exact)


def test_a_gateway_may_give_every_response_one_id(tmp_path):
    write(tmp_path / "other.jsonl", [meta("other"), record(1, "same", 500, 100)])
    rollout(tmp_path, record(9, "same", 1000, 100), TWO_CALLS[0], record(19, "same", 2000, 100))
    assert exact(count(tmp_path)) == 600 + 1100 + 2100


def test_a_refused_request_costs_nothing_and_a_dropped_one_is_unknown(tmp_path):
    def failed(info):
        return rollout(tmp_path, START, PROMPT, event("task_complete", error={"codex_error_info": info}))

    assert exact(failed("usage_limit_exceeded")) == 0
    assert exact(failed("response_stream_disconnected")) is None


def test_a_turn_that_was_killed_stays_a_gap_after_a_resume(tmp_path):
    result = rollout(tmp_path, START, PROMPT, *TOOL, TWO_CALLS[0], START, PROMPT, ANSWER, TWO_CALLS[1], END)
    assert (known(result), gaps(result)) == (3300, ["turn never ended"])


@pytest.mark.parametrize(("status", "tokens"), [(429, 0), (504, None)])
def test_a_gateways_timeout_is_no_refusal(tmp_path, status, tokens):
    errors = {"message": f"unexpected status {status}"}, {"http_connection_failed": {"http_status_code": status}}
    for error in errors:
        assert exact(rollout(tmp_path, START, PROMPT, event("task_complete", error=error))) == tokens


def test_an_empty_prompt_was_not_reported(tmp_path):
    write(tmp_path / "stdout.jsonl", stdout("parent", (1000, 150)))
    rollout(tmp_path, record(1, "a", 1000, 100), record(2, "b", 0, 50))
    result = count(tmp_path)
    assert (exact(result), known(result)) == (None, 1150)


def test_a_move_of_the_total_does_not_invent_a_cache_count(tmp_path):
    lines = [snapshot(10, (1000, 100)), snapshot(20, (3000, 300), (1000, 100))]
    for entry in lines:
        for counts in entry["payload"]["info"].values():
            del counts["cached_input_tokens"]
    assert rollout(tmp_path, *lines).calls["cache_read_tokens", "total_tokens"].rows() == [(None, 1100), (None, 2200)]


@pytest.mark.parametrize(("name", "kept"), [("v0.63-resume", 8), ("v0.63-resume", 16), ("v0.46-compaction", 15)])
def test_an_old_rollout_that_stops_in_a_turn_is_partial(tmp_path, name, kept):
    assert exact(rollout(tmp_path, *load(next((CODEX / name).rglob("*.jsonl")))[1:kept])) is None


def test_an_old_rollout_that_was_killed_stays_partial_after_a_resume(tmp_path):
    lines = load(next((CODEX / "v0.63-resume").rglob("*.jsonl")))
    assert gaps(rollout(tmp_path, *lines[1:20], *lines[25:])) == ["turn never ended"]


def test_a_full_context_window_ends_an_old_turn(tmp_path):
    later = PROMPT, snapshot(30, (400, 40)), ANSWER
    assert exact(rollout(tmp_path, PROMPT, TWO_CALLS[0], *TOOL, snapshot(11, (0, 0)), *later)) == 1540


@pytest.mark.parametrize("path", ["/home/me/qwen.gguf", r"C:\Users\me\qwen.gguf"])
def test_a_local_model_is_named_without_its_folders(tmp_path, path):
    assert rollout(tmp_path, line("turn_context", model=path), TWO_CALLS[0]).calls["model"].item() == "qwen.gguf"


def test_lines_lost_just_after_a_forks_header_are_a_gap(tmp_path):
    fork = sorted(copy_logs("codex/resume-fork", tmp_path).rglob("*.jsonl"))[-1]
    lines = load(fork)
    write(fork, [lines[0], *lines[14:]])
    assert exact(count(tmp_path)) is None


def test_the_service_tier_reaches_the_call(tmp_path):
    settings = event("thread_settings_applied", thread_settings={"model": "gpt-5", "service_tier": "priority"})
    calls = rollout(tmp_path, TWO_CALLS[0], settings, TWO_CALLS[1]).calls.sort("line")
    assert calls.select("model", "mode").rows() == [(None, None), ("gpt-5", "priority")]


@pytest.mark.parametrize("name", ["solo", "old-subagents-v1", "subagents-stdout"])
@pytest.mark.parametrize("field", ['"input_tokens"', '"output_tokens"', "usage"])
def test_renamed_usage_is_never_exact(tmp_path, name, field):
    for path in copy_logs(f"codex/{name}", tmp_path).rglob("*.jsonl"):
        path.write_text(path.read_text().replace(field, field.replace("u", "x")))
    assert exact(count(tmp_path)) is None


@pytest.mark.parametrize("name", ["subagents", "old-subagents-v1"])
def test_a_rollout_named_alone_brings_its_children_and_misses_a_lost_one(tmp_path, name):
    parent, child, _ = sorted(copy_logs(f"codex/{name}", tmp_path).rglob("*.jsonl"))
    whole = exact(count(tmp_path))
    assert exact(count(parent)) == whole
    archived = write(tmp_path / "archived_sessions" / f"{child.name}.gz", "")
    archived.write_bytes(gzip.compress(child.read_bytes()))
    child.unlink()
    assert exact(count(parent)) == whole
    archived.unlink()
    assert exact(count(parent)) is None


def test_rollouts_beside_stdout_and_their_copies_count_once(tmp_path):
    copy_logs("codex/subagents", tmp_path)
    copy_logs("codex/subagents-stdout", tmp_path)
    shutil.copytree(tmp_path / "sessions", tmp_path / "backup")
    result = count(tmp_path)
    assert exact(result) == SUBAGENTS_DRIVER + SUBAGENTS_WORKERS
    assert by_role(result) == {"driver": SUBAGENTS_DRIVER, "worker": SUBAGENTS_WORKERS}


def stdout(thread, *totals):
    turns = [[{"type": "turn.started"}, {"type": "turn.completed", "usage": usage(*total)}] for total in totals]
    return [entry for turn in turns for entry in ({"type": "thread.started", "thread_id": thread}, *turn)]


def stdout_of(lines):
    completed = {"type": "turn.completed", "usage": lines[-2]["payload"]["info"]["total_token_usage"]}
    return [{"type": "thread.started", "thread_id": lines[0]["payload"]["id"]}, {"type": "turn.started"}, completed]


def test_stdout_is_cumulative_across_resumes(tmp_path):
    write(tmp_path / "first.jsonl", stdout("t", (1000, 100)))
    write(tmp_path / "later.jsonl", stdout("t", (3000, 300), (4000, 400)))
    assert exact(count(tmp_path)) == 4400


def test_stdout_whose_total_restarts_is_partial(tmp_path):
    assert exact(count(write(tmp_path / "out.jsonl", stdout("t", (1000, 100), (3000, 50))))) is None


def test_a_forks_stdout_does_not_bring_its_sources_spend_again(tmp_path):
    fork = sorted(copy_logs("codex/resume-fork", tmp_path).rglob("*.jsonl"))[-1]
    write(tmp_path / "stdout.jsonl", stdout_of(load(fork)))
    assert exact(count(tmp_path)) == 65_816


def test_stdout_beside_a_compaction_does_not_add_it_again(tmp_path):
    lines = load(next(copy_logs("codex/compaction", tmp_path).rglob("*.jsonl")))
    write(tmp_path / "stdout.jsonl", stdout_of(lines))
    result = count(tmp_path)
    assert (exact(result), by_role(result)["side"]) == (62_835, 9569)


def test_stdout_shows_that_a_rollout_is_an_early_copy(tmp_path):
    write(tmp_path / "stdout.jsonl", stdout("parent", (3000, 300)))
    rollout(tmp_path, TWO_CALLS[0])
    assert exact(count(tmp_path)) == 3300


@pytest.mark.parametrize("ending", [[], [{"type": "turn.failed", "error": {"message": "stream closed"}}]])
def test_stdout_of_a_turn_without_a_total_is_partial(tmp_path, ending):
    result = count(write(tmp_path / "out.jsonl", [*stdout("t", (1000, 100)), {"type": "turn.started"}, *ending]))
    assert (exact(result), known(result)) == (None, 1100)


def test_stdout_that_lost_its_spawns_still_shows_that_it_had_children(tmp_path):
    events = load(CODEX / "subagents-stdout" / "logs" / "stdout.jsonl")
    left = [entry for entry in events if entry.get("item", {}).get("tool") != "spawn_agent"]
    assert gaps(count(write(tmp_path / "out.jsonl", left))) == ["child has no log of its own"]


def test_the_rest_of_the_home_folder_is_passed_over(tmp_path):
    names = ["history.jsonl", "version.json", "models_cache.json", "state_5.sqlite", "thread_history_1.sqlite-wal"]
    names += ["log/codex-tui.log", "skills/.system/imagegen/agents/openai.yaml", ".tmp/plugins/a/evals.json"]
    assert_side_files_are_passed_over(tmp_path, copy_logs("codex/solo", tmp_path / "logs"), names, 40_523)


def test_an_earlier_copy_of_a_rollout_says_nothing_new(tmp_path):
    (file,) = copy_logs("codex/solo", tmp_path).rglob("*.jsonl")
    write(tmp_path / "checkpoint" / file.name, load(file)[:20])
    assert exact(count(tmp_path)) == 40_523


@pytest.mark.parametrize("name", ["subagents", "old-subagents-v1"])
def test_damage(tmp_path, name):
    assert_damage_is_never_exact_and_wrong(CODEX / name, tmp_path)


def test_a_torn_line_of_an_unnumbered_rollout_may_hide_a_response_without_usage(tmp_path):
    (file,) = copy_logs("codex/old-no-usage", tmp_path).rglob("*.jsonl")
    whole = file.read_text()
    file.write_text(whole[: whole.index("approval_policy")] + whole[whole.rindex("_call_output") :])
    result = analyse(tmp_path)
    assert exact(result) is None
    assert "unreadable line" in gaps(result)


def captured_stdout(name):
    return load(CODEX / name / "logs" / "stdout.jsonl")


def test_a_fork_appended_to_its_sources_stdout_does_not_count_the_source_again():
    runs = count(CODEX / "appended" / "logs" / "stdout.jsonl").runs
    assert runs["tokens", "tokens_known"].rows() == [(64_175, 64_175), (None, 13_538), (7331, 7331)]


def test_a_longer_run_appended_to_a_shorter_one_is_no_fork(tmp_path):
    def run(thread, steps, *total):
        done = [{"type": "item.completed", "item": {"type": "command_execution"}}] * steps
        *start, end = stdout(thread, total)
        return [*start, *done, end]

    lines = [*run("a", 2, 20_000, 500, 9000, 100), *run("b", 9, 120_000, 3000, 90_000, 900)]
    assert exact(count(write(tmp_path / "out.jsonl", lines))) == 20_500 + 123_000


def test_an_old_total_that_rose_on_a_resume_needs_the_rollout(tmp_path):
    lines = stdout("parent", (1000, 100), (3000, 300))
    for entry in lines:
        entry.get("usage", {}).pop("reasoning_output_tokens", None)
    result = count(write(tmp_path / "out.jsonl", lines))
    assert (exact(result), known(result)) == (None, 3300)
    rollout(tmp_path, TWO_CALLS[0], snapshot(20, (3000, 300)))
    assert exact(count(tmp_path)) == 4400


@pytest.mark.parametrize("kept", [1, 3, 5, 99])
def test_the_rollout_counts_what_an_unfinished_stdout_does_not(tmp_path, kept):
    path = write(copy_logs("codex/refused", tmp_path) / "stdout.jsonl", captured_stdout("refused")[:kept])
    assert exact(count(path)) is None
    assert exact(count(tmp_path)) == 23_323


@pytest.mark.parametrize("kept", [1, 2])
def test_a_killed_resume_in_a_file_of_its_own_is_not_hidden_by_the_first_total(tmp_path, kept):
    write(tmp_path / "first.jsonl", stdout("t", (1000, 100)))
    write(tmp_path / "second.jsonl", stdout("t", (3000, 300))[:kept])
    assert exact(count(tmp_path)) is None


def test_rollouts_name_the_children_that_stdout_only_hints_at(tmp_path):
    copy_logs("codex/subagents", tmp_path)
    events = captured_stdout("subagents-stdout")
    write(tmp_path / "out.jsonl", [entry for entry in events if entry.get("item", {}).get("tool") != "spawn_agent"])
    assert exact(count(tmp_path)) == SUBAGENTS_DRIVER + SUBAGENTS_WORKERS


@pytest.mark.parametrize(("status", "tokens"), [("429 Too Many Requests", 1100), ("504 Gateway Timeout", None)])
def test_a_retry_on_stdout_is_free_only_after_a_refusal(tmp_path, status, tokens):
    *start, end = stdout("t", (1000, 100))
    retry = {"type": "error", "message": f"Reconnecting... 1/1 (unexpected status {status}: scripted failure)"}
    assert exact(count(write(tmp_path / "out.jsonl", [*start, retry, end]))) == tokens


@pytest.mark.parametrize("message", ["We're currently experiencing high demand.", '{"error": {"message": "bad"}}'])
def test_refusals_that_codex_words_without_a_status(tmp_path, message):
    failed = {"type": "turn.failed", "error": {"message": message}}
    assert exact(count(write(tmp_path / "out.jsonl", [*stdout("t", (1, 1))[:2], failed]))) == 0


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("name", ["subagents", "old-subagents-v1", "resume-fork", "review"])
def test_rollouts_joined_in_one_file_give_the_same_result(tmp_path, name, step):
    files = sorted((CODEX / name).rglob("*.jsonl"))[::step]
    apart = count(CODEX / name / "logs")
    joined = count(write(tmp_path / "all.jsonl", "".join(file.read_text() for file in files)))
    assert (sorted(joined.runs["tokens"]), by_role(joined)) == (sorted(apart.runs["tokens"]), by_role(apart))


def test_a_review_is_a_child_that_is_missed_when_lost(tmp_path):
    parent, reviewer = sorted(copy_logs("codex/review", tmp_path).rglob("*.jsonl"))
    assert by_role(count(parent)) == {"worker": 24_982}
    reviewer.unlink()
    assert exact(count(parent)) is None


def test_a_rollout_named_alone_brings_the_thread_that_approved_its_commands(tmp_path):
    (parent,) = copy_logs("codex/solo", tmp_path).rglob("*.jsonl")
    parent.write_text(parent.read_text().replace('"approvals_reviewer":"user"', '"approvals_reviewer":"auto_review"'))
    thread, guardian = load(parent)[0]["payload"]["id"], "01a2d537-a700-7000-8000-000000000000"
    header = line("session_meta", id=guardian, parent_thread_id=thread, source={"subagent": {"other": "guardian"}})
    assert exact(count(parent)) == 40_523  # and the folder's listing must not outlive the next change
    write(parent.with_name(parent.name.replace(thread, guardian)), [header, ANSWER, TWO_CALLS[0]])
    result = count(parent)
    assert (exact(result), by_role(result)) == (41_623, {"driver": 40_523, "side": 1100})


@pytest.mark.parametrize(
    ("provider", "model", "tier", "status"),
    [
        ("openai", "gpt-5", "default", "priced"),
        ("openai", "gpt-5", "ultrafast", "unpriced"),
        ("openai", "gpt-5.6-sol", None, "estimated"),  # it bills cache writes, which this version does not count
        ("gateway", "gpt-5", None, "estimated"),
        ("openai-proxy", "gpt-5", None, "estimated"),
        ("oss", "gpt-oss-20b", None, "unpriced"),
        ("lmstudio", "openai/gpt-oss-20b", None, "unpriced"),
    ],
)
def test_the_seller_and_tier_decide_the_price(tmp_path, provider, model, tier, status):
    settings = {"model": model, "model_provider_id": provider, "service_tier": tier}
    result = rollout(tmp_path, event("thread_settings_applied", thread_settings=settings), TWO_CALLS[0])
    assert result.runs["tokens", "price_status"].row(0) == (1100, status)


@pytest.mark.parametrize(
    "sign",
    [item("image_generation_call"), item("function_call", name="imagegen"), line("turn_context", realtime_active=True)],
)
def test_images_and_voice_are_spend_that_no_record_counts(tmp_path, sign):
    result = rollout(tmp_path, START, PROMPT, sign, ANSWER, TWO_CALLS[0], END)
    assert (exact(result), known(result)) == (None, 1100)


def test_only_a_search_is_billed_as_one(tmp_path):
    actions = (item("web_search_call", action={"type": kind}) for kind in ("search", "open_page", "find_in_page"))
    assert rollout(tmp_path, *actions, ANSWER, TWO_CALLS[0]).calls["web_searches"].item() == 1


def test_only_an_interactive_thread_has_unlogged_calls(tmp_path):
    assert rollout(tmp_path, TWO_CALLS[0]).runs["unlogged"].item() is None
    lines = [line("session_meta", id="t", source="cli"), TWO_CALLS[0]]
    assert "titles" in count(write(tmp_path / "thread.jsonl", lines)).runs["unlogged"].item()


@pytest.mark.parametrize(
    ("name", "index", "kept"), [("subagents-v1", 0, 23), ("subagents", 1, 25)], ids=["parent", "child"]
)
def test_a_relative_shows_that_a_rollout_lost_whole_turns(tmp_path, name, index, kept):
    file = sorted(copy_logs(f"codex/{name}", tmp_path).rglob("*.jsonl"))[index]
    lines = load(file)[:kept]
    assert lines[-1]["payload"]["type"] == "task_complete"
    write(file, lines)
    assert gaps(count(tmp_path)) == ["rollout lacks its last turns"]


def test_a_broken_header_does_not_merge_two_runs_into_one_total(tmp_path):
    path = write(tmp_path / "out.jsonl", stdout("first", (1000, 100)) + stdout("second", (3000, 300)))
    path.write_text(path.read_text().replace('"second"}', '"sec'))
    assert exact(count(path)) is None
