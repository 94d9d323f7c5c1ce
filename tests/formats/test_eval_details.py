"""Tools, endings and what a gap has lost, in the formats of the evaluation harnesses."""

import polars as pl
import pytest

from arena_data import JOURNAL, ledger_row, write_json
from eval_support import copy_logs, editing, served_by_run
from fullcount.formats import atif, inspect_log, mini_swe_agent, otel
from fullcount.formats.evidence import Evidence
from fullcount.formats.kit.failures import ending_with
from fullcount.formats.source import Source
from fullcount.study import ReadOptions
from otel_spans import agent, batch, chat, span
from support import CAPTURES, analyse, write


def read(reader, path):
    evidence = Evidence()
    reader.read(Source(str(path), path.name, ReadOptions()), evidence)
    return evidence


def first(capture, pattern):
    return min((CAPTURES / capture / "logs").rglob(pattern))


@pytest.mark.parametrize(
    ("capture", "uses"),
    [
        ("otel/double-wrapped", {"ask_researcher": 3, "ask_writer": 4, "lookup": 9}),
        ("otel/openai-agents-handoff-tool", {"ask_researcher": 2, "lookup": 4}),
        ("inspect/solo-json", {"lookup": 6, "submit": 6}),
        ("harbor/linear-history", {"bash_command": 4, "mark_task_complete": 2}),
        ("mini-swe-agent/batch", {"bash": 30}),
    ],
)
def test_tools_of_real_logs(capture, uses):
    tools = analyse(CAPTURES / capture / "logs").tables["tools"]
    assert dict(tools.group_by("tool").agg(pl.col("uses").sum()).rows()) == uses


def test_sizes_of_results_and_replies():
    calls = read(inspect_log, first("inspect/solo-json", "2*.json")).calls
    assert {call.result_bytes for call in calls if call.tools == "submit"} == {str(len('"42"'))}
    call = read(mini_swe_agent, first("mini-swe-agent/batch", "*.traj.json")).calls[0]
    assert int(call.result_bytes) > len("<returncode>0</returncode>")
    assert call.reply_bytes > len('"Next step."')
    call = read(atif, first("harbor/linear-history", "trajectory.json")).calls[0]
    assert int(call.result_bytes) > len("New Terminal Output")


def test_a_tool_span_goes_to_its_own_agents_last_call_once(tmp_path):
    def tool(span_id, parent, during):
        values = {"gen_ai.tool.name": "ask", "gen_ai.tool.call.result": "x" * 100}
        return span(span_id, parent, values, during=during)

    spans = [agent("a"), chat("1", "a", 10, 1), tool("outer", "a", (2, 5)), tool("inner", "outer", (2, 5))]
    spans += [chat("2", "inner", 20, 2, during=(3, 4)), tool("next", "a", (5, 6)), chat("3", "a", 30, 3, during=(7, 8))]
    calls = read(otel, write(tmp_path / "t.jsonl", [batch(*spans)])).calls
    assert {call.output_tokens: call.tools for call in calls} == {1: "ask\nask", 2: None, 3: None}
    assert all(100 < int(size) < 130 for call in calls if call.tools for size in call.result_bytes.split(","))


@pytest.mark.parametrize(
    ("kind", "message", "ending"),
    [
        ("LimitsExceeded", "", "limit"),
        ("agents.exceptions.MaxTurnsExceeded", "", "limit"),
        ("ContextWindowExceededError", "", "limit"),
        ("BadRequestError", "prompt is too long", "limit"),
        ("RateLimitError", "", "provider_error"),
        ("APITimeoutError", "", "provider_error"),
        ("AgentTimeoutError", "", "timeout"),
        ("KeyError", "status 429", "crash"),
    ],
)
def test_an_exception_gives_an_ending(kind, message, ending):
    assert ending_with(kind, message) == ending


@pytest.mark.parametrize(
    ("error", "ending"), [(None, "finished"), ("GraphRecursionError", "limit"), ("ValueError", "crash")]
)
def test_a_trace_ends_as_its_top_span(tmp_path, error, ending):
    top = agent("a", values={"error.type": error} if error else {})
    assert read(otel, write(tmp_path / "t.jsonl", [batch(top, chat("1", "a", 10, 1))])).agents[0].ending == ending


@pytest.mark.parametrize(("limit", "ending"), [("token", "limit"), ("working", "timeout"), ("operator", None)])
def test_an_inspect_limit_is_an_ending(tmp_path, limit, ending):
    log = min(copy_logs(CAPTURES / "inspect/solo-json", tmp_path).rglob("2*.json"))
    with editing(log) as document:
        document["samples"][0]["limit"] = {"type": limit, "limit": 5}
    assert [row.ending for row in read(inspect_log, log).agents if not row.parent_id][:2] == [ending, "finished"]


def test_a_simulated_user_of_inspect_is_a_judge(tmp_path):
    log = min(copy_logs(CAPTURES / "inspect/solo-json", tmp_path).rglob("2*.json"))
    with editing(log) as document:
        next(event for event in document["samples"][0]["events"] if event["event"] == "model")["role"] = "user"
    assert [call.role for call in read(inspect_log, log).calls[:2]] == ["judge", None]


@pytest.mark.parametrize(
    ("kind", "ending"),
    [("AgentTimeoutError", "timeout"), ("VerifierTimeoutError", "finished"), ("ContextLengthExceededError", "limit")],
)
def test_a_trial_ends_as_its_agent_did(tmp_path, kind, ending):
    trial = next(copy_logs(CAPTURES / "harbor/linear-history", tmp_path).glob("jobs/*/answer-*"))
    with editing(trial / "result.json") as result:
        result["exception_info"] = {"exception_type": kind}
    assert analyse(trial).runs["ending"].to_list() == [ending]


def test_endings_of_real_runs():
    batch_runs = analyse(CAPTURES / "mini-swe-agent/batch/logs").runs
    assert dict(batch_runs["ending"].value_counts().rows()) == {"finished": 6, "limit": 2}
    assert analyse(CAPTURES / "harbor/job/logs").runs["ending"].to_list().count("provider_error") == 1


def test_endings_of_the_arena(tmp_path):
    killed = {"solo_oc_rc": 124, "sup_driver_rc": 1, "sup_status": "failed"}
    write(tmp_path / "arena/ledger.jsonl", [ledger_row("i1") | killed])
    assert dict(analyse(tmp_path / "arena").runs["arm", "ending"].rows()) == {"solo": "timeout", "supervisor": "crash"}
    write(tmp_path / "run/journal.jsonl", JOURNAL)
    write_json(tmp_path / "run/result.json", {"kind": "no-winner", "reason": "budget-exhausted", "spentTotal": {}})
    assert analyse(tmp_path / "run").runs["ending"].to_list() == ["limit"]


def test_a_lost_reply_has_an_estimate_and_a_lost_trajectory_has_none(tmp_path):
    capture = CAPTURES / "harbor/linear-history"
    trial = next(copy_logs(capture, tmp_path).glob("jobs/*/answer-*"))
    with (trial / "trial.log").open("a") as log:
        log.write("Output length exceeded\n")
    tokens, estimate = analyse(trial).runs["tokens", "tokens_estimate"].row(0)
    assert tokens is None
    assert estimate > served_by_run(capture).total()
    (trial / "agent/trajectory.cont-1.json").unlink()
    assert analyse(trial).runs["tokens_estimate"].to_list() == [None]
