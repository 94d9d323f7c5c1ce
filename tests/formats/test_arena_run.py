import shutil

import pytest

from arena_data import JOURNAL, SESSIONS, by, enveloped, settled, spawned, usage, write_json, write_supervised
from support import CAPTURES, analyse, served_tokens, truth, write

OPENCODE = CAPTURES / "opencode"
DATABASE = "xdg/data/opencode/opencode.db"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "runs/task/SUP"


def figures(path):
    return analyse(path).runs.select("tokens", "tokens_known").row(0)


def test_workers_are_joined_by_directory(tmp_path, folder):
    write_supervised(folder)
    write(folder / "ws/tests/data/journal.jsonl", JOURNAL)
    result = analyse(tmp_path)
    assert result.runs.select("arm", "instance", "tokens", "wall_s", "resolved").rows() == [
        ("SUP", "task", 5900, 300, False)
    ]
    assert by(result.roles, "role", "tokens") == {"driver": 2100, "worker": 3800}
    assert by(result.agents, "name", "tokens") == {"root": 2100, "fix": 3300, "check": 500}
    assert result.problems.is_empty()
    assert not any(text in str(result.agents.rows() + result.ledger.rows()) for text in ("/tmp/", "secret"))


def test_a_real_database_with_a_worker_that_has_children(tmp_path, folder):
    home = write_supervised(folder, [e for e in JOURNAL if e["id"] != "r:s1"], sessions=None, spawned=2, settled=1)
    (home / "workers/check.ndjson").unlink()
    write(home / "workers/fix.ndjson", [{"kind": "started", "cwd": "/srv/demo"}])
    (folder / DATABASE).parent.mkdir(parents=True)
    shutil.copyfile(OPENCODE / "subagents/logs/opencode.db", folder / DATABASE)
    served = sum(served_tokens(row) for row in truth(OPENCODE / "subagents") if row["on_disk"] == "call")
    assert by(analyse(tmp_path, basis="total").roles, "role", "tokens")["worker"] == served


def test_a_real_solo_stream_counts_once_beside_its_database(tmp_path):
    folder = tmp_path / "runs/task/SOLO"
    write(folder / "oc.jsonl", (OPENCODE / "subagents-stdout/logs/stdout.jsonl").read_text())
    rows = [row for row in truth(OPENCODE / "subagents") if row["on_disk"] == "call"]
    driver = sum(served_tokens(row) for row in rows if row["role"] == "driver")
    assert analyse(tmp_path).runs.select("arm", "tokens", "tokens_known").row(0) == ("SOLO", None, driver)

    write_json(folder / "result.json", {"arm": "SOLO", "iid": "task", "usage": usage(6311, 1083, 1475, 13880)})
    (folder / DATABASE).parent.mkdir(parents=True)
    shutil.copyfile(OPENCODE / "subagents/logs/opencode.db", folder / DATABASE)
    assert figures(tmp_path) == (sum(map(served_tokens, rows)),) * 2


def test_a_solo_result_stands_in_for_a_lost_stream(tmp_path):
    result = {"arm": "SOLO", "iid": "task", "patch_lines": 0, "usage": usage(800, 150, 50, 9000)}
    write_json(tmp_path / "anywhere/result.json", result)
    assert analyse(tmp_path).runs.select("tokens", "resolved", "valid").row(0) == (10_000, False, True)


def test_a_directory_with_no_session_is_a_gap(tmp_path, folder):
    write_supervised(folder, sessions=SESSIONS[:1])
    assert figures(tmp_path) == (None, 5400)


def test_a_session_that_no_worker_claims_is_kept_as_unattributed(tmp_path, folder):
    write_supervised(folder, sessions=[*SESSIONS, ("ses_other", "/tmp/clones/fix/docs", 90, 5)])
    assert by(analyse(tmp_path).roles, "role", "tokens_known") == {"driver": 2100, "worker": 3800, "unattributed": 100}


def test_a_worker_that_reports_to_both_counts_once(tmp_path, folder):
    journal = [settled("r:s0", 3000, 300) if event == settled("r:s0") else event for event in JOURNAL]
    write_supervised(folder, journal, spentTokens=5400)
    assert figures(tmp_path) == (5900, 5900)


def test_workers_that_share_a_label_or_have_numbered_logs(tmp_path, folder):
    home = write_supervised(folder, [event | {"label": "again"} for event in JOURNAL])
    assert figures(tmp_path) == (5900, 5900)
    logs = sorted((home / "workers").iterdir())
    write(home / "workers/again.ndjson", "".join(log.read_text() for log in logs))
    for log in logs:
        log.unlink()
    assert figures(tmp_path) == (5900, 5900)


@pytest.mark.parametrize(("sessions", "tokens"), [(2, 5900), (1, None)])
def test_without_the_database_the_recovered_sums_stand(tmp_path, folder, sessions, tokens):
    write_supervised(folder, sessions=None, recoveredSpend={"workerSessions": sessions, "workerTokSqlite": 3800})
    assert figures(tmp_path) == (tokens, 5900)


def test_with_neither_each_worker_is_a_gap(tmp_path, folder):
    write_supervised(folder, sessions=None, recoveredSpend={"workerSessions": None, "workerTokSqlite": None})
    write(folder / DATABASE, "not a database")
    result = analyse(tmp_path)
    assert result.runs.select("tokens_known", "missing").row(0) == (2100, 2)
    assert result.problems["file"].to_list() == [f"runs/task/SUP/{DATABASE}"]


@pytest.mark.parametrize("journal", [JOURNAL[:-1], []], ids=["cut", "empty"])
def test_the_stated_total_covers_what_the_journal_lost(tmp_path, folder, journal):
    write_supervised(folder, journal)
    assert figures(tmp_path) == (5900, 5900)


@pytest.mark.parametrize("state", ['{"status": "running"}', '{"status": "runn'], ids=["whole", "cut"])
def test_a_killed_run_has_no_result_and_is_not_exact(tmp_path, folder, state):
    home = write_supervised(folder)
    write(home / "state.json", state)
    for name in ("result.json", "judge.json", "params.json"):
        (folder / name).unlink()
    assert analyse(tmp_path).runs.select("arm", "instance", "tokens", "tokens_known").rows() == [
        ("SUP", "task", None, 5900)
    ]


def test_a_driver_that_metered_nothing_is_a_gap(tmp_path, folder):
    home = write_supervised(folder, [spawned("r")], sessions=None, spawned=1, settled=0, spentTokens=0)
    shutil.rmtree(home / "workers")
    assert figures(tmp_path) == (None, 0)


def test_the_newer_layout(tmp_path, folder):
    home = write_supervised(folder)
    write(home / "spawn-journal.jsonl", enveloped("r", JOURNAL))
    (folder / "ws/.loops").rename(folder / "ws/.agent")
    assert figures(tmp_path) == (5900, 5900)


def test_candidates_are_arms_and_repetitions_are_attempts(tmp_path):
    for candidate, repetition, verdict in (("aaa", 0, True), ("aaa", 1, None), ("bbb", 0, False)):
        sessions = [(f"{name}{candidate}{repetition}", *rest) for name, *rest in SESSIONS]
        write_supervised(tmp_path / f"arm-runs/{candidate}/rep-{repetition}/runs/task/R4", JOURNAL, sessions, verdict)
    result = analyse(tmp_path)
    assert result.runs.select("arm", "attempt", "tokens", "valid").rows() == [
        ("R4@aaa", 0, 5900, True),
        ("R4@aaa", 1, 5900, False),
        ("R4@bbb", 0, 5900, True),
    ]
    assert result.exclusions["reason"].to_list() == ["the judge was inconclusive"]


def test_another_log_in_the_folder_is_a_gap(tmp_path, folder):
    write_supervised(folder)
    write(folder / "brain.jsonl", [{"completion_tokens": 40}])
    write(folder / "notes.txt", "tried twice")
    assert figures(tmp_path) == (5900, 5900)
    shutil.copyfile(OPENCODE / "subagents-stdout/logs/stdout.jsonl", folder / "first-try.txt")
    assert figures(tmp_path) == (None, 5900)
