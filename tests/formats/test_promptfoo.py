import csv
import json

import pytest

from harness_data import save
from support import CAPTURES, analyse, assert_matches_truth, write

TWO_ARMS = CAPTURES / "promptfoo/two-arms"


@pytest.fixture
def launch():
    return json.loads((TWO_ARMS / "logs/launch-1.json").read_text())


@pytest.mark.parametrize("name", ["no-usage", "two-arms"])
def test_real_launches(name):
    capture = CAPTURES / "promptfoo" / name
    result = assert_matches_truth(capture)
    with (capture / "outcomes.csv").open() as file:
        graded = {(*row[:2], int(row[2]), {"1": True, "0": False}.get(row[3])) for row in list(csv.reader(file))[1:]}
    assert set(result.runs["arm", "instance", "attempt", "resolved"].rows()) == graded


def test_graders_are_judges_and_a_refusal_is_free():
    result = analyse(TWO_ARMS / "logs", basis="total")
    assert result.calls.filter(role="judge")["total_tokens"].sum() == 169_373
    assert result.runs.filter(ending="provider_error")["tokens", "valid"].rows() == [(0, False)]


def test_rows_alone_give_the_same_runs(tmp_path, launch):
    columns = "arm", "instance", "attempt", "tokens", "resolved"
    rows = analyse(write(tmp_path / "out.jsonl", launch["results"]["results"])).runs[columns]
    assert rows.equals(analyse(TWO_ARMS / "logs").runs[columns])


def test_a_replay_is_no_spend_and_not_free(tmp_path, launch):
    row = launch["results"]["results"][0]
    row["response"] |= {"cached": True, "tokenUsage": {"cached": 6687, "total": 6687}}
    run = analyse(save(tmp_path / "out.json", launch), basis="total").runs.filter(arm="gpt", instance="q1", attempt=1)
    assert run["tokens", "tokens_known", "tokens_estimate"].rows() == [(None, 6057, 6057 + 6687)]


def test_prompts_part_arms_and_their_text_and_paths_stay_out(tmp_path, launch):
    labels = ["Tell me a SECRET {{q}}", "/home/SECRET/prompts/terse.txt: Be SECRET"]
    for row in launch["results"]["results"]:
        row["provider"] = {"id": "file:///home/SECRET/agent.py", "label": ""}
        row["prompt"]["label"] = labels[row["promptIdx"]]
    result = analyse(save(tmp_path / "out.json", launch))
    plain, named = sorted(set(result.runs["arm"]))
    assert (plain[:16], named) == ("agent.py/prompt-", "agent.py/terse.txt")
    assert result.runs["tokens"].count() == 0  # a script's word is not verified
    assert not any("SECRET" in str(table.rows()) for table in result.tables.values())


def test_a_missing_row_leaves_the_studys_total_unknown(tmp_path, launch):
    del launch["results"]["results"][0]
    assert analyse(save(tmp_path / "out.json", launch)).studies["tokens"].item() is None
