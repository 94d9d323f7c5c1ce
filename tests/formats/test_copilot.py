import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from support import CAPTURES, analyse, assert_matches_truth, write

COPILOT = CAPTURES / "copilot-cli"


def events(capture):
    [file] = (COPILOT / capture).rglob("events.jsonl")
    return [json.loads(line) for line in file.read_text().splitlines()]


def run_of(tmp_path, log):
    return analyse(write(tmp_path / "events.jsonl", log), basis="total").runs.row(0, named=True)


@pytest.mark.parametrize("name", ["killed", "old-resume", "resume-compact"])
def test_real_sessions(name):
    assert assert_matches_truth(COPILOT / name).problems.is_empty()


def test_children_tools_and_the_ending():
    result = analyse(COPILOT / "old-resume/logs")
    assert result.calls["role"].to_list().count("worker") == 2
    assert dict(result.tables["tools"]["tool", "uses"].rows()) == {"bash": 3, "task": 1}
    assert result.runs["ending"].item() == "finished"


def test_the_last_total_makes_up_for_lost_usage_records(tmp_path):
    log = [event for event in events("resume-compact") if event["type"] != "session.usage_record"]
    assert run_of(tmp_path, log)["tokens"] == 64_305


def test_a_later_total_does_not_cover_a_process_that_wrote_none(tmp_path):
    log = events("old-resume")
    log.remove(next(event for event in log if event["type"] == "session.shutdown"))
    run = run_of(tmp_path, log)
    assert (run["tokens"], run["tokens_known"]) == (None, 33_854 + 4_502 + 9_544)


@pytest.mark.parametrize(("unlogged", "tokens"), [(0, 171_342), (7, None)])
def test_totals_that_run_on_after_a_resume_are_not_added(tmp_path, unlogged, tokens):
    log = events("old-resume")
    first, last = (e["data"]["modelMetrics"]["claude-sonnet-4-5"]["usage"] for e in log if "modelMetrics" in e["data"])
    last |= {field: count + first[field] for field, count in last.items()}
    last["outputTokens"] += unlogged
    run = run_of(tmp_path, log)
    assert (run["tokens"], run["tokens_known"]) == (tokens, 171_342 + unlogged)


def test_an_earlier_total_does_not_cover_a_later_process(tmp_path):
    run = run_of(tmp_path, events("old-resume")[:-1])
    assert (run["tokens"], run["tokens_known"]) == (None, 123_442 + 9_544 + 4_502)


def test_printed_events_beside_the_session_count_once(tmp_path):
    log = events("old-resume")
    printed = [event for event in log if not event["type"].startswith("session.")]
    write(tmp_path / "stdout.jsonl", [*printed, {"type": "result", "sessionId": log[0]["data"]["sessionId"]}])
    write(tmp_path / "events.jsonl", log)
    assert analyse(tmp_path, basis="total").runs["tokens"].to_list() == [171_342]
    assert analyse(tmp_path / "stdout.jsonl", basis="total").runs["tokens"].to_list() == [None]


def test_the_store_shows_a_session_whose_events_are_gone(tmp_path):
    log = events("resume-compact")
    name = log[0]["data"]["sessionId"]
    write(tmp_path / f"session-state/{name}/events.jsonl", log)
    with closing(sqlite3.connect(tmp_path / "session-store.db")) as database, database:
        database.execute("CREATE TABLE assistant_usage_events (session_id, input_tokens)")
        database.executemany("INSERT INTO assistant_usage_events VALUES (?, 5)", [(name,), ("gone",)])
    assert dict(analyse(tmp_path, basis="total").runs["instance", "tokens"].rows()) == {name: 64_305, "gone": None}


@pytest.mark.parametrize(("lines", "tokens"), [(18, None), (31, None), (None, 64_305)])
def test_the_store_shows_a_log_that_was_cut_between_processes(tmp_path, lines, tokens):
    log = events("resume-compact")
    name = log[0]["data"]["sessionId"]
    write(tmp_path / f"session-state/{name}/events.jsonl", log[:lines])
    shutil.copy(COPILOT / "resume-compact/logs/copilot/session-store.db.gz", tmp_path)
    assert analyse(tmp_path, basis="total").runs["tokens"].to_list() == [tokens]


def test_a_garbled_store_names_its_cause(tmp_path):
    write(tmp_path / "session-state/s/events.jsonl", events("resume-compact"))
    write(tmp_path / "session-store.db", "not a database " * 100)
    assert "SQLite cannot read it: file is not a database" in analyse(tmp_path).problems["detail"]
