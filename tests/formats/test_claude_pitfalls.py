"""The ways in which other tools have miscounted Claude Code's logs."""

import pytest

from claude_lines import SONNET, by_role, prompt, reasons, reply, session_file, spawn, tool_result, usage
from support import analyse, write


def test_last_streamed_line_has_the_output(tmp_path):
    lines = [reply("a", usage(output=n), stop=stop) for n, stop in ((9, None), (9, None), (159, "end_turn"))]
    result = analyse(write(tmp_path / "s1.jsonl", lines))
    assert result.calls.select("output_tokens", "records", "usage_status").rows() == [(159, 3, "known")]
    assert result.runs["naive_tokens"].item() == 30 + 9 + 9 + 159


def test_call_with_only_a_placeholder_has_a_lower_bound(tmp_path):
    result = analyse(write(tmp_path / "s1.jsonl", [reply("a", usage(100, 20, 3000, 2), stop=None)] * 2))
    assert result.calls.select("input_tokens", "output_tokens", "output_floor", "total_tokens").rows() == [
        (100, None, 2, None)
    ]
    figures = result.runs.select("tokens", "tokens_known", "cache_read_tokens", "output_tokens", "cost_usd")
    assert figures.row(0) == (None, 3122, 3000, None, None)
    assert analyse(tmp_path, basis="processed").runs.select("tokens", "cost_usd").row(0) == (3120, None)


@pytest.mark.parametrize("request_id", ["", None])
@pytest.mark.parametrize("ids", ["msg_01{:022}", "chatcmpl-{:012}", "m{}"])
def test_lines_with_no_request_id_still_join(tmp_path, request_id, ids):
    lines = [
        reply(n, usage(100 + n), id=ids.format(n), requestId=request_id, time=n + k) for n in range(5) for k in range(3)
    ]
    assert analyse(write(tmp_path / "s1.jsonl", lines)).runs["input_tokens"].item() == 510


@pytest.mark.parametrize("shared_id", ["ocgo", "msg_01AlwaysTheSameIdFromThisProxy"])
def test_proxy_ids_copies_and_missing_request_ids_together(tmp_path, shared_id):
    def proxied(session, *sizes):
        return [reply("x", usage(size), id=shared_id, requestId=None, session=session) for size in sizes]

    write(tmp_path / "s1.jsonl", [*proxied("s1", 100, 100, 200, 200), reply("real", usage(1000))])
    write(tmp_path / "s2.jsonl", [*proxied("s2", 100, 300), reply("real", usage(1000), session="s2", time=50)])
    write(tmp_path / "s3.jsonl", proxied("s3", 400))
    write(tmp_path / "s4.jsonl", proxied("s4", 500))
    assert sorted(analyse(tmp_path).calls["input_tokens"]) == [100, 100, 200, 300, 400, 500, 1000]


def test_response_copied_into_several_sessions_counts_once_and_is_listed(tmp_path):
    for time, session in enumerate(("s2", "s1", "s3")):
        write(
            tmp_path / f"{session}.jsonl",
            [reply("shared", session=session, time=time), reply(session, session=session)],
        )
    result = analyse(tmp_path)
    assert dict(result.runs["instance", "tokens"].iter_rows()) == {"s1": 15, "s2": 30, "s3": 15}
    assert result.problems["kind"].to_list() == ["shared_usage"] * 2


def test_side_question_that_replays_its_parent(tmp_path):
    write(tmp_path / "s1.jsonl", [reply("a", usage(100), time=9)])
    child = {"agentId": "aside_question-1"}
    replay = reply("a", usage(100, read=50_000), requestId="req_other", **child)
    write(tmp_path / "s1/subagents/agent-aside_question-1.jsonl", [replay, reply("b", usage(7), **child)])
    assert by_role(analyse(tmp_path)) == {"driver": 105, "worker": 12}


def test_children_at_any_depth_and_with_one_id_in_two_sessions(tmp_path):
    for session in ("s1", "s2"):
        session_file(tmp_path, session, usage())
        for folder, child in (("", "a1"), ("workflows/run-1/", "a2")):
            line = reply(f"{session}{child}", usage(100), session=session, agentId=child)
            write(tmp_path / f"{session}/subagents/{folder}agent-{child}.jsonl", [line])
    result = analyse(tmp_path)
    assert result.runs["tokens"].to_list() == [225, 225]
    assert result.agents.height == 6


def test_parents_summary_of_a_child_never_stands_in_for_it(tmp_path):
    summary = tool_result(agentId="a1", status="completed", usage=usage(9000), totalTokens=9005)
    write(tmp_path / "s1.jsonl", [reply("a", content=[spawn()], stop="tool_use"), summary, reply("b")])
    result = analyse(tmp_path)
    assert (by_role(result), result.runs["tokens_known"].item()) == ({"driver": 30, "worker": None}, 30)
    write(tmp_path / "s1/subagents/agent-a1.jsonl", [reply(name, usage(9000), agentId="a1") for name in "cd"])
    assert by_role(analyse(tmp_path)) == {"driver": 30, "worker": 18_010}


def test_figure_says_that_it_covers_logged_calls_only(tmp_path):
    result = analyse(session_file(tmp_path, "s1", usage()))
    assert result.runs["confidence"].item() == "exact"
    assert "/btw" in result.arms["unlogged"].item()


def test_advisor_call_is_a_second_row_at_its_own_price(tmp_path):
    advisor = {"type": "advisor_message", "model": "claude-opus-4-7", **usage(159_419, output=7805)}
    counts = usage(2, output=491, iterations=[{"type": "message", **usage(2, output=491)}, advisor])
    result = analyse(write(tmp_path / "s1.jsonl", [reply("a", counts, stop=None), reply("a", counts)]))
    assert result.calls.select("model", "total_tokens").rows() == [("claude-opus-4-7", 167_224), (SONNET, 493)]
    assert result.calls["cost_usd"][0] == pytest.approx((159_419 * 5 + 7805 * 25) / 1e6)


def test_nested_null_model_does_not_drop_the_line(tmp_path):
    counts = usage(output=4435, iterations=[{"type": "message", "model": None, **usage(output=4435)}])
    assert analyse(session_file(tmp_path, "s1", counts)).calls.select("model", "output_tokens").rows() == [
        (SONNET, 4435)
    ]


def test_zero_usage_for_a_real_reply_is_a_gap(tmp_path):
    result = analyse(session_file(tmp_path, "s1", usage(), usage(0, 0, 0, 0)))
    assert (result.runs["tokens_known"].item(), reasons(result)) == (15, ["call has no usage"])


def test_rejected_request_and_refused_spawn_cost_nothing(tmp_path):
    rejected = reply("x", usage(0, 0, 0, 0), model="<synthetic>", apiErrorStatus=429, session="s2")
    write(tmp_path / "s2.jsonl", [prompt(session="s2"), rejected])
    refusal = tool_result(text="<tool_use_error>InputValidationError</tool_use_error>", is_error=True)
    write(tmp_path / "s1.jsonl", [reply("a", content=[spawn()], stop="tool_use"), refusal, reply("b")])
    assert analyse(tmp_path).runs["tokens"].to_list() == [30, 0]


def test_wall_time_leaves_out_pauses_and_does_not_add_overlapping_workers(tmp_path):
    write(tmp_path / "s1.jsonl", [prompt(time=0), reply("a", time=30), prompt(time=1000), reply("b", time=1010)])
    for child, start, end in (("a1", 5, 25), ("a2", 10, 45)):
        write(
            tmp_path / f"s1/subagents/agent-{child}.jsonl",
            [prompt(time=start, agentId=child), reply(child, time=end, agentId=child)],
        )
    assert analyse(tmp_path).runs.select("wall_s", "wall_source").row(0) == (55, "timestamps")


@pytest.mark.parametrize(
    ("queued", "is_exact"),
    [
        ([("enqueue", "Go on.")], False),
        ([("enqueue", "Go on."), ("dequeue", None)], False),
        ([("enqueue", "/compact"), ("dequeue", None)], False),
        ([("enqueue", "Go on."), ("remove", None)], True),
        ([("enqueue", "/clear"), ("dequeue", None)], True),
        ([("enqueue", "<task-notification>")], True),
    ],
)
def test_a_log_that_stops_on_a_queued_prompt_has_no_end(tmp_path, queued, is_exact):
    queue = [
        {"type": "queue-operation", "operation": name, "sessionId": "s1", "content": text} for name, text in queued
    ]
    runs = analyse(write(tmp_path / "s1.jsonl", [reply("a", usage(), stop="end_turn"), *queue])).runs
    assert (runs["confidence"].item() == "exact") is is_exact
