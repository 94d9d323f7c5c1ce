"""Teams, workflows, fallbacks, failures, sellers and appended runs, on what the real client wrote."""

import json
import random
import shutil

import pytest

from claude_lines import (
    CLAUDE,
    by_role,
    copy_logs,
    edit_lines,
    prompt,
    reasons,
    reply,
    session_file,
    spawn,
    tool_result,
    usage,
)
from support import ROOT, analyse, served_tokens, truth, write

RUNS = ROOT / "tests" / "claude_runs"
FAILED = "request failed, and may have been billed"
LEAD, ALPHA = "eea71dc4-8044-41cb-91ec-b985dc933601", "ab826fbe-bb7f-49f5-bb53-d6450b005673"
# What the server sent, and which parts of the run give it exactly.
SERVED = {
    "bedrock": (53_949, "logs", "stdout"),
    "clear": (45_996, "stdout"),
    "no-cache-counts": (4_625, "stdout"),
    "overloaded": (22_115, "logs", "stdout"),
    "refused": (0, "logs", "stdout"),
    "server-fallback": (114_555, "logs"),
    "teammate-shutdown": (235_639, "logs"),
    "us-only": (32_303, "logs", "stdout"),
    "v2.1.226-client-fallback": (35_686, "stdout"),
    "v2.1.226-server-fallback": (95_746, "logs"),
    "v2.1.290-fork": (57_485, "logs", "stdout"),
    "v2.1.76-fork": (113_598, "stdout"),
    "v2.1.76-max-turns": (14_335, "stdout"),
    "vertex": (30_150, "logs", "stdout"),
    "workflow": (104_010, "logs", "stdout"),
}


def tokens(*paths):
    return analyse(*paths, basis="total").studies["tokens"].item()


def served(capture, **where):
    return sum(served_tokens(row) for row in truth(CLAUDE / capture) if where.items() <= row.items())


def without_totals(folder):
    for log in folder.glob("*/*.jsonl"):
        edit_lines(log, lambda records: [record for record in records if record["type"] != "cost-state"])
    return folder


def result(session, own, total, **fields):
    """A `result` whose counts are all uncached input. `total` is by model."""
    zeros = {"outputTokens": 0, "cacheReadInputTokens": 0, "cacheCreationInputTokens": 0}
    if fields.pop("taken_over", False):
        zeros = {"outputTokens": 0, "thinkingTokens": 0} | zeros
    by_model = {model: {"inputTokens": count} | zeros for model, count in total.items()}
    event = {"type": "result", "subtype": "success", "session_id": session, "duration_api_ms": 1}
    return event | {"usage": usage(own, output=0), "modelUsage": by_model} | fields


@pytest.mark.parametrize("name", SERVED)
def test_each_part_of_a_run_is_right_or_not_exact_and_the_whole_is_right(tmp_path, name):
    right, *exact = SERVED[name]
    parts = [part.name for part in (RUNS / name).iterdir()]
    for part in ("", *parts):
        write(shutil.copytree(RUNS / name / part, tmp_path / (part or "whole")) / "study.toml", "")
    studies = analyse(tmp_path, basis="total").studies
    expected = {"whole": right} | {part: right if part in exact else None for part in parts}
    assert dict(studies["study", "tokens"].rows()) == expected
    assert studies["tokens_known"].max() == right


@pytest.mark.parametrize("part", ["final-504/logs", "final-504/stdout", "retried-504/stdout"])
def test_a_timeout_is_a_gap_that_no_total_closes(part):
    assert reasons(analyse(RUNS / part)) == [FAILED]


def test_json_stdout_shows_a_final_timeout(tmp_path):
    last = (RUNS / "final-504/stdout/run1.jsonl").read_text().splitlines()[-1]
    assert reasons(analyse(write(tmp_path / "out.json", last))) == [FAILED]


@pytest.mark.parametrize(
    ("text", "error", "expected"),
    [
        ("API Error: 504 Gateway timeout", None, None),
        ("Request timed out", "unknown", None),
        ("API Error: Connection error.", "unknown", None),
        ("API Error: Repeated 529 Overloaded errors", "unknown", 15),
        ("Prompt is too long", "invalid_request", 15),
        ("API Error: Claude's response exceeded the 32000 output token maximum.", "max_output_tokens", 15),
    ],
)
def test_an_older_client_words_its_failures(tmp_path, text, error, expected):
    note = reply("x", model="<synthetic>", content=[{"type": "text", "text": text}], error=error)
    assert tokens(write(tmp_path / "s1.jsonl", [prompt(), reply("a"), prompt(), note])) == expected


def test_a_refusal_does_not_excuse_an_earlier_timeout_or_a_damaged_one(tmp_path):
    logs = copy_logs("timeout-504", tmp_path)
    (log,) = logs.glob("*/*.jsonl")
    whole = log.read_text()
    log.write_text(whole.replace('"status":504', '"status":529'))
    assert tokens(logs) == served("timeout-504", on_disk="call")
    log.write_text(whole.replace('"status":504', '"status":5"4'))
    assert FAILED in reasons(analyse(logs))


@pytest.mark.parametrize("seed", range(5))
def test_requests_pair_with_their_answers_in_any_order(tmp_path, seed):
    def scatter(records):
        chance, moved = random.Random(seed), [record for record in records if record["type"] == "api-request"]
        rest = [record for record in records if record not in moved]
        for record in moved:
            rest.insert(chance.randrange(5, len(rest) - 1), record)
        return rest

    edit_lines(next(copy_logs("solo", tmp_path).glob("*/*.jsonl")), scatter)
    assert tokens(tmp_path) == served("solo")


def test_a_declined_attempt_is_priced_at_its_own_model():
    calls = analyse(RUNS / "v2.1.226-server-fallback/logs").calls
    assert dict(calls["model", "cost_usd"].rows()) == pytest.approx(
        {"claude-fable-5": 0.16053, "claude-opus-4-8": 0.075015}
    )


def test_an_attempt_declined_before_any_output_costs_nothing(tmp_path):
    declined = {"type": "message", "model": "claude-fable-5", **usage(3, 7000, 41_000, 0)}
    serving = {"type": "fallback_message", "model": "claude-opus-4-8", **usage(3, 0, 45_000, 2100)}
    counts = usage(3, 0, 45_000, 2100, iterations=[declined, serving])
    calls = analyse(session_file(tmp_path, "s1", counts, model="claude-fable-5")).calls
    assert calls["model", "total_tokens"].rows() == [("claude-opus-4-8", 47_103)]


def test_side_calls_in_a_total_do_not_swallow_the_declined_attempt_that_it_lacks(tmp_path):
    def add_side_calls(records):
        counts = next(iter(records[-1]["modelUsage"].values()))
        for kind in ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"):
            counts[kind] += 50_000
        return records

    edit_lines(next(shutil.copytree(RUNS / "server-fallback/logs", tmp_path / "a").glob("*/*.jsonl")), add_side_calls)
    assert tokens(tmp_path) == SERVED["server-fallback"][0] + 200_000


@pytest.mark.parametrize("part", ["logs", "stdout"])
@pytest.mark.parametrize(
    ("name", "status", "dollars"),
    # A regional profile and US-only inference each cost 1.1 times the list price.
    [("bedrock", "priced", 0.05589905 * 1.1), ("us-only", "priced", 0.08973745), ("vertex", "estimated", 0.0627978)],
)
def test_sellers_and_regions(name, part, status, dollars):
    assert analyse(RUNS / name / part).runs["price_status", "cost_usd"].row(0) == (status, pytest.approx(dollars))


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({}, "priced"),
        ({"id": "msg_bdrk_01AAAAAAAAAAAAAAAAAAAAAA"}, "estimated"),  # the profile is not named
        ({"id": "gen-1767225600-AAAAAAAAAAAA"}, "estimated"),
        ({"id": "chatcmpl-AAAAAAAAAAAAAAAA"}, "estimated"),
        ({"requestId": None}, "estimated"),
    ],
)
def test_a_custom_endpoint_is_a_seller_unless_it_passes_on_anthropics_ids(tmp_path, fields, status):
    route = {"type": "api-request-route", "provider": "customEndpoint", "sessionId": "s1"}
    runs = analyse(write(tmp_path / "s1.jsonl", [route, reply("a", **fields)])).runs
    assert runs["tokens", "price_status"].row(0) == (15, status)


def test_an_arn_leaves_its_account_out_of_the_tables(tmp_path):
    arn = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc123"
    assert analyse(write(tmp_path / "out.json", [result("s1", 9, {arn: 9})])).ledger["model"].to_list() == ["abc123"]


@pytest.mark.parametrize(
    ("absent", "expected"),
    [
        (["cache_read_input_tokens"], None),
        (["cache_creation_input_tokens"], 15),
        (["cache_creation_input_tokens", "cache_read_input_tokens"], 15),
    ],
)
def test_a_gateway_may_have_no_cache_but_one_that_counts_writes_counts_reads(tmp_path, absent, expected):
    counts = {name: count for name, count in usage().items() if name not in absent}
    assert tokens(session_file(tmp_path, "s1", counts)) == expected


def call(name):
    return reply("b", content=[{"type": "tool_use", "id": "t", "name": name}], stop="tool_use")


@pytest.mark.parametrize(
    ("last_lines", "is_exact"),
    [
        ([call("Read")], False),
        ([call("Read"), tool_result("t")], False),
        ([reply("b", content=[{"type": "text", "text": "Now I will read."}], stop="tool_use")], False),
        ([reply("b"), prompt()], False),
        ([reply("b"), prompt("Stop hook feedback:\nGo on.", isMeta=True)], False),
        ([reply("b"), prompt("<command-message>review</command-message>")], False),
        ([reply("b"), prompt("<command-name>/exit</command-name>"), prompt("<local-command-stdout>")], True),
        ([call("StructuredOutput"), tool_result("t")], True),
        ([call("StructuredOutput"), tool_result("t", is_error=True)], False),
        ([call("mcp__submit"), tool_result("t") | {"toolEndsTurn": True}], True),
        ([call("Bash"), tool_result("t"), prompt("[Request interrupted by user for tool use]")], True),
        ([call("Read"), tool_result("t"), {"type": "attachment", "attachment": {"type": "max_turns_reached"}}], True),
    ],
)
def test_where_a_session_can_end(tmp_path, last_lines, is_exact):
    runs = analyse(write(tmp_path / "s1.jsonl", [prompt(), reply("a"), *last_lines])).runs
    assert runs["tokens", "tokens_known"].row(0) == (30 if is_exact else None, 30)


def test_a_child_that_its_parent_saw_finish_may_still_have_lost_its_last_lines(tmp_path):
    done = tool_result(agentId="a1", status="completed")
    write(tmp_path / "s1.jsonl", [reply("a", content=[spawn()], stop="tool_use"), done, reply("c")])
    write(tmp_path / "s1/subagents/agent-a1.jsonl", [call("Read") | {"agentId": "a1", "isSidechain": True}])
    assert reasons(analyse(tmp_path)) == ["child's log stops in mid-work"]


def test_a_session_has_no_end_while_a_child_is_yet_to_wake_it(tmp_path):
    lines = [reply("a", content=[spawn()], stop="tool_use"), tool_result(agentId="a1", status="async_launched")]
    write(tmp_path / "s1/subagents/agent-a1.jsonl", [reply("child", agentId="a1")])
    write(tmp_path / "s1.jsonl", [*lines, reply("b")])
    assert reasons(analyse(tmp_path)) == ["session shows no end"]
    fetched = "<retrieval_status>success</retrieval_status><task_id>a1</task_id><status>completed</status>"
    write(tmp_path / "s1.jsonl", [*lines, tool_result("t2", text=fetched), reply("b")])
    assert tokens(tmp_path) == 45


@pytest.mark.parametrize("lost", [(), ("journal.jsonl",), ("journal.jsonl", "wf_*.json")])
def test_a_workflows_lost_agent_shows_in_its_journal_its_record_or_its_notification(tmp_path, lost):
    for name in ("workflow", "workflow-lost-agent"):
        logs = without_totals(copy_logs(name, tmp_path / name))
        write(logs / "study.toml", "")
        for pattern in lost:
            next(logs.rglob(pattern)).unlink()
    result = analyse(tmp_path)
    assert result.studies["tokens", "missing"].rows() == [(served("workflow"), 0), (None, 1)]
    assert result.problems.is_empty()


def test_a_workflow_on_stdout_is_workers_spend_and_must_finish(tmp_path):
    assert by_role(analyse(RUNS / "workflow/stdout")) == {"driver": 56_262, "worker": 47_748}
    log = shutil.copy(RUNS / "workflow/stdout/run1.jsonl", tmp_path / "out.jsonl")
    edit_lines(log, lambda events: [event for event in events if event.get("subtype") != "task_notification"])
    assert reasons(analyse(log)) == ["workflow did not finish"]


def test_teammates_in_panes_are_workers_of_their_leads_run():
    result = analyse(CLAUDE / f"teammates-tmux/logs/-srv-demo/{LEAD}.jsonl")
    assert result.runs["instance", "tokens", "wall_s"].rows() == [(LEAD, served("teammates-tmux"), 22.958)]
    assert by_role(result)["worker"] == served("teammates-tmux", role="worker")


def test_a_teammate_in_another_project_folder_still_joins(tmp_path):
    logs = copy_logs("teammates-tmux", tmp_path)
    (logs / "-srv-other").mkdir()
    shutil.move(logs / f"-srv-demo/{ALPHA}.jsonl", logs / "-srv-other")
    assert analyse(logs).runs["tokens"].to_list() == [served("teammates-tmux")]


@pytest.mark.parametrize(("session", "kept"), [(ALPHA, 0), (ALPHA, 50), (LEAD, 0), (LEAD, 45), (LEAD, 63)])
def test_no_total_stands_in_for_another_session_of_the_team(tmp_path, session, kept):
    log = copy_logs("teammates-tmux", tmp_path) / f"-srv-demo/{session}.jsonl"
    edit_lines(log, lambda records: records[:kept]) if kept else log.unlink()
    assert tokens(tmp_path) is None


def test_teams_with_one_name_keep_their_own_teammates(tmp_path):
    for start, digit in ((0, "1"), (100, "2")):
        lead, mate = digit * 36, digit * 35 + "a"
        spawned = tool_result(session=lead, time=start + 2, status="teammate_spawned", agentId="coder@team")
        asks = reply(f"ask{digit}", content=[spawn()], stop="tool_use", session=lead, time=start + 1)
        write(tmp_path / f"{lead}.jsonl", [asks, spawned, reply(f"end{digit}", session=lead, time=start + 9)])
        member = {"parentUuid": None, "isSidechain": False, "teamName": "team", "agentName": "coder"}
        work = reply(f"work{digit}", usage(1000 * int(digit)), session=mate, time=start + 3)
        write(tmp_path / f"{mate}.jsonl", [member | work])
    assert analyse(tmp_path).runs["tokens"].to_list() == [1035, 2035]


def test_unlogged_names_model_hooks_and_suggestions_unless_a_total_holds_them(tmp_path):
    assert analyse(CLAUDE / "teammates/logs").runs["unlogged"].item() is None
    unlogged = analyse(without_totals(copy_logs("teammates", tmp_path))).runs["unlogged"].item()
    assert "model hooks" in unlogged and "prompt suggestions" in unlogged


@pytest.mark.parametrize(
    ("folder", "right"),
    [
        (CLAUDE / "resume-fork/stdout", 266_099),
        (RUNS / "v2.1.290-fork/stdout", 57_485),
        (RUNS / "v2.1.76-fork/stdout", 113_598),
    ],
    ids=["2.1.358", "2.1.290", "2.1.76"],
)
def test_runs_appended_to_one_file_give_what_they_give_apart(tmp_path, folder, right):
    runs = [[json.loads(line) for line in file.read_text().splitlines()] for file in sorted(folder.iterdir())]
    forms = {
        "lines": [event for run in runs for event in run],
        "arrays": runs,
        "one array": json.dumps([event for run in runs for event in run], indent=2),
    }
    apart = analyse(folder).runs["tokens"].to_list()
    assert sum(apart) == right
    for name, content in forms.items():
        assert analyse(write(tmp_path / name / "all.json", content)).runs["tokens"].to_list() == apart, name


def test_an_appended_fork_whose_children_use_the_drivers_model(tmp_path):
    origin = result("origin", 100, {"m": 100}, result_index=0)
    fork = result("fork", 20, {"m": 100 + 20 + 500}, result_index=0, taken_over=True)
    stranger = result("other", 20, {"m": 620}, result_index=0)
    assert tokens(write(tmp_path / "all.jsonl", [origin, fork, stranger])) == 100 + 520 + 620


@pytest.mark.parametrize(("version", "second"), [("2.1.276", 20 + 7), ("2.1.277", 150 + 20 + 7)])
def test_totals_run_on_across_resumes_from_2_1_277(tmp_path, version, second):
    init = {"type": "system", "subtype": "init", "session_id": "s1", "claude_code_version": version}
    write(tmp_path / "run1.jsonl", [init, result("s1", 100, {"m": 150}, result_index=0)])
    write(tmp_path / "run2.jsonl", [init, result("s1", 20, {"m": second}, result_index=0)])
    assert tokens(tmp_path) == 177


@pytest.mark.parametrize(("second", "expected"), [({"m": 20, "small": 900}, 1020), ({"m": 920}, None)])
def test_an_older_clients_appended_resume_is_not_taken_for_the_same_counter(tmp_path, second, expected):
    assert tokens(write(tmp_path / "all.jsonl", [result("s1", 100, {"m": 100}), result("s1", 20, second)])) == expected


def test_a_killed_run_stays_a_gap_when_its_resume_is_appended(tmp_path):
    stream = (RUNS / "us-only/stdout/run1.jsonl").read_text().splitlines(keepends=True)
    killed = write(tmp_path / "all.jsonl", "".join([*stream[:3], stream[0], *stream[3:]]))
    assert reasons(analyse(killed)) == ["a run stops in mid-turn, with no result"]


def test_a_results_dollars_must_fit_its_models(tmp_path):
    event = json.loads((CLAUDE / "resume-fork/stdout/run1.json").read_text())
    del event["modelUsage"]["claude-haiku-5-5"]
    assert tokens(write(tmp_path / "out.json", [event])) is None
