import json
import shutil

import polars as pl
import pytest

from harness_data import openhands_row, save
from support import CAPTURES, analyse, assert_matches_truth, write

OPENHANDS = CAPTURES / "openhands"
TOKENS, BY_ROLE = 254_557, {"driver": 180_125, "worker": 69_521, "side": 4_911}


@pytest.fixture
def conversation(tmp_path):
    [folder] = (OPENHANDS / "task-condenser/logs/conversations").iterdir()
    return shutil.copytree(folder, tmp_path / folder.name)


def by_role(result):
    return dict(result.calls.group_by("role").agg(pl.sum("total_tokens")).rows())


@pytest.mark.parametrize("name", ["killed-child", "task-condenser"])
def test_real_conversations(name):
    assert assert_matches_truth(OPENHANDS / name).problems.is_empty()


def test_a_parents_copy_stands_in_for_a_childs_folder(conversation):
    assert by_role(analyse(conversation)) == BY_ROLE
    shutil.rmtree(conversation / "subagents")
    result = analyse(conversation, basis="total")
    assert (result.runs["tokens"].item(), by_role(result)) == (TOKENS, BY_ROLE)


@pytest.mark.parametrize("key", ["condenser", "task:task_00000002"])
def test_events_show_usage_that_the_state_lacks(conversation, key):
    shutil.rmtree(conversation / "subagents")
    state = json.loads((conversation / "base_state.json").read_text())
    del state["stats"]["usage_to_metrics"][key]
    save(conversation / "base_state.json", state)
    assert analyse(conversation).runs["tokens"].item() is None


@pytest.mark.parametrize("report", ["output.report.json", "OpenHands.run1.json"])
def test_a_benchmarks_output_and_its_report(tmp_path, report):
    failed = {"instance_id": "repo__task-2", "test_result": {}, "history": [], "metrics": None, "error": "Timeout"}
    write(tmp_path / "sonnet/output.jsonl", [openhands_row(), failed])
    save(tmp_path / "sonnet" / report, {"resolved_ids": ["repo__task-1"], "error_ids": ["repo__task-2"]})
    result = analyse(tmp_path, basis="total")
    assert result.runs["arm", "instance", "tokens", "resolved", "ending"].rows() == [
        ("sonnet", "repo__task-1", TOKENS, True, "finished"),
        ("sonnet", "repo__task-2", None, False, "timeout"),
    ]
    assert by_role(result) == BY_ROLE


@pytest.mark.parametrize("kept", [True, False])
def test_every_try_counts_once(tmp_path, kept):
    final = write(tmp_path / "output.jsonl", [openhands_row(attempt=2)])
    for attempt in (1, 2) if kept else ():
        write(tmp_path / f"output.critic_attempt_{attempt}.jsonl", [openhands_row(attempt=attempt)])
    for path in (tmp_path, final):
        assert analyse(path, basis="total").studies["tokens"].item() == (2 * TOKENS if kept else None)


def old_row(metrics):
    """Of OpenHands 0.x, with a LiteLLM that left cache writes out of the prompt count."""
    history = []
    for number, (read, written) in enumerate([(0, 3000), (3000, 200)]):
        usage = {"prompt_tokens": 4 + read, "completion_tokens": 50, "cache_creation_input_tokens": written}
        usage["prompt_tokens_details"] = {"cached_tokens": read}
        response = {"id": f"chatcmpl-{number:020}", "usage": usage}
        event = {
            "timestamp": f"2025-01-01T00:00:0{number}",
            "tool_call_metadata": {
                "function_name": "execute_bash",
                "tool_call_id": f"u{number}",
                "model_response": response,
            },
        }
        history += [event | {"action": "run"}, event | {"observation": "run", "content": "ok"}]
    metadata = {"agent_class": "CodeActAgent", "llm_config": {"model": "anthropic/claude-3-5-sonnet-20241022"}}
    result = {"git_patch": "diff", "report": {"resolved": True}}
    return {"instance_id": "i1", "test_result": result, "metadata": metadata, "history": history, "metrics": metrics}


@pytest.mark.parametrize(("priced", "tokens"), [(2, 6308), (3, None)])
def test_old_output_is_read_from_its_stored_responses(tmp_path, priced, tokens):
    result = analyse(write(tmp_path / "output.jsonl", [old_row({"costs": [{"cost": 0.01}] * priced})]), basis="total")
    assert result.runs["tokens", "tokens_known", "resolved"].rows() == [(tokens, 6308, True)]
    assert result.tables["tools"]["tool", "uses"].rows() == [("execute_bash", 2)]


def test_a_broken_line_leaves_the_studys_total_unknown(tmp_path):
    whole = write(tmp_path / "output.jsonl", [openhands_row("i1"), openhands_row("i2")])
    whole.write_text(whole.read_text()[:-100])
    result = analyse(tmp_path, basis="total")
    assert (result.runs["tokens"].to_list(), result.studies["tokens"].item()) == ([TOKENS], None)
