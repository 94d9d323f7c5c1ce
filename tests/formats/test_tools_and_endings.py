"""The tools that the coding CLIs' logs name, and how their sessions ended."""

import pytest

from claude_lines import prompt, reply, tool_result
from coding_clis import copy_logs, count, load
from support import CAPTURES, ROOT, write

CLAUDE_RUNS = ROOT / "tests" / "claude_runs"


@pytest.mark.parametrize(
    ("name", "uses"),
    [
        ("claude-code/solo", {"Read": 5, "Bash": 1}),
        ("claude-code/v2.1.76-subagents", {"Agent": 3, "Read": 6, "Bash": 1}),  # its children's calls are relayed too
        ("codex/solo", {"exec_command": 4}),
        ("codex/old-subagents-v1", {"exec_command": 4, "spawn_agent": 2, "wait_agent": 2}),
        ("codex/v0.63-resume", {"update_plan": 4}),  # usage comes before the response
        ("gemini/solo", {"read_file": 3, "list_directory": 1}),
        ("opencode/subagents", {"read": 4, "task": 3}),
        ("opencode/subagents-stdout", {"read": 1, "task": 3}),
    ],
)
def test_each_use_counts_once(name, uses):
    tools = count(CAPTURES / name / "logs").tools
    assert dict(tools.select("tool", "uses").iter_rows()) == uses
    assert tools["tokens_estimate"].sum() > 0


@pytest.mark.parametrize(
    ("logs", "ending"),
    [
        (CAPTURES / "claude-code/solo/logs", "finished"),
        (CAPTURES / "claude-code/sigterm/logs", None),  # it wrote its total all the same
        (CLAUDE_RUNS / "v2.1.76-max-turns", "limit"),
        (CLAUDE_RUNS / "final-504/logs", "provider_error"),
        (CLAUDE_RUNS / "final-504/stdout", "provider_error"),
        (CAPTURES / "codex/solo/logs", "finished"),
        (CAPTURES / "codex/cut-stream/logs", "provider_error"),
        (CAPTURES / "codex/killed-child/logs", None),
        (CAPTURES / "gemini/solo/logs", "finished"),
        (CAPTURES / "gemini/turn-limit/logs", "limit"),
        (CAPTURES / "opencode/solo-anthropic/logs", "finished"),
        (CAPTURES / "opencode/killed-child/logs", None),
    ],
    ids=lambda value: "/".join(getattr(value, "parts", ())[-3:]),
)
def test_ending(logs, ending):
    assert count(logs).runs["ending"].to_list() == [ending]


def test_a_full_context_is_a_limit_and_not_the_providers_error(tmp_path):
    said = [{"type": "text", "text": "Prompt is too long"}]
    last = reply("b", model="<synthetic>", content=said, error="invalid_request", apiErrorStatus=400)
    write(tmp_path / "s1.jsonl", [prompt(), reply("a", stop="tool_use"), tool_result(), last])
    assert count(tmp_path).runs["ending"].to_list() == ["limit"]


def test_an_earlier_copy_does_not_say_how_a_resumed_session_ended(tmp_path):
    first = [prompt(), reply("a")]
    write(tmp_path / "copy" / "s1.jsonl", first)
    write(tmp_path / "s1.jsonl", [*first, prompt(time=5)])
    assert count(tmp_path).runs["ending"].to_list() == [None]


def test_codexs_tools_go_with_the_call_that_asked_for_them(tmp_path):
    """The first result is in each of the three later prompts."""
    rollout = next(copy_logs("codex/solo", tmp_path).rglob("*.jsonl"))
    lines = load(rollout)
    next(line for line in lines if line["payload"].get("type") == "function_call")["payload"]["name"] = "first"
    result = count(write(rollout, lines))
    asked, after, *_ = (line["payload"]["usage"] for line in lines if line["type"] == "token_usage_record")
    added = after["input_tokens"] - asked["total_tokens"]
    assert result.tools.filter(tool="first").select("uses", "tokens_estimate").rows() == [(1, 3 * added)]


def test_a_run_that_the_provider_refused_outright_is_no_loss(tmp_path):
    write(tmp_path / "grades.csv", "arm,instance,resolved\na,i,false\n")
    logs = f'[[transcripts]]\npath = "{CLAUDE_RUNS / "refused"}"\narm = "a"\ninstance = "i"\n'
    result = count(write(tmp_path / "study.toml", logs + '[[outcomes]]\npath = "grades.csv"\n'))
    assert result.runs.select("ending", "tokens", "valid").rows() == [("provider_error", 0, False)]
