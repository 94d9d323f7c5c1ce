import gzip
import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing

import fsspec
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
from fullcount.common.compression import zstd
from fullcount.common.errors import InputError
from fullcount.formats.evidence import Evidence
from fullcount.formats.kit import sqlite
from fullcount.formats.opencode import read_database
from fullcount.formats.opencode.tables import COUNTER
from fullcount.formats.source import Source
from fullcount.study import ReadOptions
from support import CAPTURES, assert_matches_truth, write

STDOUT = CAPTURES / "opencode" / "subagents-stdout" / "logs" / "stdout.jsonl"
DRIVER, WORKERS = 22_749, 37_535  # in the capture with subagents
ROOT = "ses_d2ac841d1ffeahUZ8CAZ3IrTKp"
OLD, OLD_TOTAL = CAPTURES / "opencode" / "v1.0-storage" / "logs", 109_517
LAST_MESSAGE = "msg_2d537c8d0001GF03vJ4Q0gqrOE"  # 6,438 tokens
NO_COUNTER = "; ".join(f"ALTER TABLE session DROP COLUMN {name}" for name in COUNTER)  # as in older versions


def edited(folder, script="", name="subagents"):
    path = copy_logs(f"opencode/{name}", folder) / "opencode.db"
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"PRAGMA foreign_keys = ON; {script}")
    return path


@pytest.fixture
def killed(tmp_path):
    """A database as a kill leaves it: every row, and the schema too, only in the write-ahead log."""
    with closing(sqlite3.connect(edited(tmp_path / "whole"))) as whole:
        dump = "\n".join(whole.iterdump())
    live = tmp_path / "live"
    live.mkdir()
    with closing(sqlite3.connect(live / "opencode.db")) as database:
        database.executescript(f"PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 0; {dump}")
        return shutil.copytree(live, tmp_path / "killed")


def contents(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


@pytest.mark.parametrize("capture", captures("opencode"), ids=lambda path: path.name)
def test_captures(capture):
    result = assert_matches_truth(capture)
    assert result.problems.is_empty()
    assert result.runs["unlogged"].is_not_null().all()


@pytest.mark.parametrize("large", [True, False])
@pytest.mark.parametrize("with_shm", [True, False])
def test_rows_in_the_write_ahead_log_are_read_and_nothing_is_written(killed, monkeypatch, with_shm, large):
    monkeypatch.setattr(tempfile, "tempdir", str(killed / "no such folder"))
    monkeypatch.setattr(sqlite, "LARGE_BYTES", 0 if large else 2**30)
    if not with_shm:
        (killed / "opencode.db-shm").unlink()
    assert (killed / "opencode.db").stat().st_size == 4096
    before = contents(killed), killed.stat().st_mtime_ns
    result = count(killed)
    assert exact(result) == DRIVER + WORKERS
    assert result.problems.is_empty()
    assert (contents(killed), killed.stat().st_mtime_ns) == before


def test_a_read_only_folder_with_an_odd_name(tmp_path):
    folder = edited(tmp_path / "50% of a #run?").parent
    before = contents(folder), folder.stat().st_mtime_ns
    folder.chmod(0o555)
    assert exact(count(folder)) == DRIVER + WORKERS
    assert (contents(folder), folder.stat().st_mtime_ns) == before


@pytest.mark.parametrize(("suffix", "compress"), [(".gz", gzip.compress), (".zst", zstd.compress)])
def test_a_compressed_database_and_log(killed, suffix, compress):
    for path in list(killed.iterdir()):
        path.with_name(path.name + suffix).write_bytes(compress(path.read_bytes()))
        path.unlink()
    assert exact(count(killed)) == DRIVER + WORKERS


def test_a_remote_database_and_log(killed, tmp_path):
    url = f"memory://{tmp_path.name}/logs"
    for path in killed.iterdir():
        fsspec.filesystem("memory").pipe(f"{url}/{path.name}", path.read_bytes())
    assert exact(count(url)) == DRIVER + WORKERS


def test_a_renamed_or_linked_database_keeps_its_log(killed, tmp_path):
    for path in list(killed.iterdir()):
        path.rename(path.with_name(path.name.replace("opencode", "run")))
    (tmp_path / "link.db").symlink_to(killed / "run.db")
    assert exact(count(killed)) == exact(count(tmp_path / "link.db")) == DRIVER + WORKERS


def test_a_cut_log_is_a_gap(tmp_path):
    path = edited(tmp_path)
    with closing(sqlite3.connect(path)) as database:
        database.executescript("UPDATE session SET title = 'changed'")
        log = path.with_name("opencode.db-wal").read_bytes()
    path.with_name("opencode.db-wal").write_bytes(log[:-100])
    assert gaps(count(tmp_path)) == ["damaged write-ahead log"]


@pytest.mark.parametrize("place", [10, 32, 1000, -1000], ids=["header", "frame header", "first page", "last page"])
def test_an_overwritten_log_is_a_gap(tmp_path, place):
    path = edited(tmp_path / "live")
    with closing(sqlite3.connect(path)) as database:
        database.executescript("UPDATE session SET title = 'changed'; UPDATE part SET time_updated = 1")
        log = shutil.copytree(path.parent, tmp_path / "killed") / "opencode.db-wal"
    content = bytearray(log.read_bytes())
    content[place : place + 24] = b"\xff" * 24
    log.write_bytes(content)
    assert gaps(count(log.parent)) == ["damaged write-ahead log"]


@pytest.mark.parametrize("large", [True, False])
def test_a_database_in_use_gives_what_is_committed(tmp_path, monkeypatch, large):
    """The log holds a commit, then pages of an open transaction, then frames from before its last checkpoint."""
    monkeypatch.setattr(sqlite, "LARGE_BYTES", 0 if large else 2**30)
    script = """
        CREATE TABLE filler AS SELECT zeroblob(2000000);
        CREATE TABLE saved AS SELECT * FROM session WHERE agent = 'explore';
        DELETE FROM session WHERE agent = 'explore';
        PRAGMA wal_checkpoint(RESTART);
        INSERT INTO session SELECT * FROM saved;
        PRAGMA cache_size = 1;
        BEGIN; DELETE FROM session; DELETE FROM part; DELETE FROM message; DELETE FROM event;
    """
    writer = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.executescript(sys.argv[2]); print(); input()"
    command = [sys.executable, "-uc", writer, edited(tmp_path), script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        before = contents(tmp_path)
        result = count(tmp_path)
        assert contents(tmp_path) == before
        process.communicate(b"\n")
    assert (by_role(result), gaps(result)) == ({"driver": DRIVER, "worker": WORKERS}, [])


@pytest.mark.parametrize("size", [50, 4096, 200_000])
def test_a_cut_database_is_a_problem_and_a_gap(tmp_path, size):
    path = edited(tmp_path)
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(InputError, match=r"opencode\.db: SQLite cannot read it"):
        count(tmp_path)
    result = count(write(tmp_path / "out.jsonl", [finish()]).parent)
    assert exact(result) is None
    assert result.problems["kind"].to_list() == ["unreadable"]


def test_a_forks_copies_count_once_whichever_survives(tmp_path):
    assert exact(count(edited(tmp_path, name="resume-fork"))) == 64_991
    deleted = edited(tmp_path, "DELETE FROM session WHERE id = 'ses_d2ac82eb0ffef5U5B7WoecboVR'", "resume-fork")
    assert known(count(deleted)) == 64_991


def test_two_forks_of_a_deleted_session_share_its_spend(tmp_path):
    script = """
        DELETE FROM session WHERE title NOT LIKE '%fork%';
        INSERT INTO session (id, project_id, slug, directory, title, version, time_created, time_updated)
            SELECT 'twin', project_id, slug, directory, title, version, time_created, time_updated FROM session;
        INSERT INTO message SELECT id || 't', 'twin', time_created, time_updated, data FROM message
            WHERE time_created < (SELECT min(time_created) FROM session);
        INSERT INTO part SELECT id || 't', message_id || 't', 'twin', time_created, time_updated, data FROM part
            WHERE message_id || 't' IN (SELECT id FROM message);
    """
    result = count(edited(tmp_path, script, "resume-fork"))
    assert known(result) == 64_991 - 5332 - 5986
    assert len(gaps(result)) == 1  # the child that was deleted with it


def test_an_undone_message_was_paid_for(tmp_path):
    script = f"""
        DELETE FROM message WHERE id = '{LAST_MESSAGE}';
        UPDATE session SET tokens_input = tokens_input - 702, tokens_output = tokens_output - 327,
            tokens_reasoning = tokens_reasoning - 368, tokens_cache_read = tokens_cache_read - 5041 WHERE id = '{ROOT}';
        INSERT INTO event VALUES ('evt_undo', '{ROOT}', 9999, 'message.removed.1', '{{}}');
    """
    assert exact(count(edited(tmp_path, script))) == DRIVER + WORKERS


@pytest.mark.parametrize(
    "script",
    [
        "DELETE FROM part",
        f"DELETE FROM message WHERE id = '{LAST_MESSAGE}'",
        "DROP TABLE part; DROP TABLE message",
        "PRAGMA foreign_keys = OFF; DELETE FROM message",
    ],
)
def test_lost_rows_are_made_up_from_the_other_tables(tmp_path, script):
    assert by_role(count(edited(tmp_path, script))) == {"driver": DRIVER, "worker": WORKERS}


@pytest.mark.parametrize(
    "script",
    [
        "DELETE FROM session WHERE agent = 'explore'",
        "; ".join(f"UPDATE {table} SET data = replace(data, 'tokens', 'usage')" for table in ("part", "message")),
        "UPDATE part SET data = json_set(data, '$.tokens.input', 999999) WHERE data LIKE '%step-finish%'",
        "INSERT INTO session_message SELECT id, session_id, 'assistant', rowid, 1, 1, '{}' FROM message",
    ],
    ids=["lost child", "renamed usage", "wrong total", "newer runtime"],
)
def test_what_cannot_be_made_up_is_a_gap(tmp_path, script):
    assert exact(count(edited(tmp_path, script))) is None


def test_a_local_model_is_named_without_its_folders(tmp_path):
    path = edited(tmp_path, "UPDATE message SET data = json_set(data, '$.modelID', '/home/me/qwen.gguf')")
    assert set(count(path).calls["model"]) == {"qwen.gguf"}


def test_a_broken_row_is_named(tmp_path):
    result = count(edited(tmp_path, f"UPDATE part SET data = substr(data, 1, 12) WHERE message_id = '{LAST_MESSAGE}'"))
    assert known(result) == DRIVER + WORKERS
    assert result.problems["detail"].str.contains("prt_").to_list() == [True] * 4


@pytest.mark.parametrize(("code", "is_exact"), [(429, True), (504, False), (None, False)])
def test_only_a_refused_request_is_free(tmp_path, code, is_exact):
    error, status = ("APIError", f', "data": {{"statusCode": {code}}}') if code else ("MessageAbortedError", "")
    data = f'{{"role": "assistant", "time": {{"created": 2e12}}, "error": {{"name": "{error}"{status}}}}}'
    result = count(edited(tmp_path, f"INSERT INTO message VALUES ('msg_last', '{ROOT}', 1, 1, '{data}')"))
    assert (known(result), exact(result) is not None) == (DRIVER + WORKERS, is_exact)


def test_the_database_beside_stdout_counts_once_and_supplies_the_model(tmp_path):
    edited(tmp_path / "data")
    edited(tmp_path / "backup")
    shutil.copy(STDOUT, tmp_path / "a.jsonl")
    result = count(tmp_path)
    assert (exact(result), by_role(result)) == (DRIVER + WORKERS, {"driver": DRIVER, "worker": WORKERS})
    assert not result.calls["model"].has_nulls()


def test_the_database_completes_a_stdout_that_lost_its_last_line(tmp_path):
    assert exact(count(write(tmp_path / "out.jsonl", load(STDOUT)[:-1]))) is None
    edited(tmp_path)
    assert exact(count(tmp_path)) == DRIVER + WORKERS


def finish(output=300, **fields):
    tokens = {"input": 1000, "output": output, "reasoning": 200, "cache": {"read": 50, "write": 5}}
    return {"part": {"reason": "stop", "tokens": tokens | fields}}


def test_a_stream_without_ids_counts_every_line(tmp_path):
    for name in ("a", "b"):
        write(tmp_path / f"{name}.jsonl", [finish(), finish()])
    assert count(tmp_path).runs["tokens"].to_list() == [3110, 3110]


@pytest.mark.parametrize(("total", "output"), [(1555, 500), (1355, 300)], ids=["apart", "inside output"])
def test_the_total_shows_where_reasoning_is(tmp_path, total, output):
    result = count(write(tmp_path / "out.jsonl", [finish(total=total)]))
    assert (exact(result), result.calls["output_tokens"].item()) == (total, output)


@pytest.mark.parametrize("zeros", [{"input": 0, "cache": {"read": 0, "write": 0}}, {"output": 0, "reasoning": 0}])
def test_one_side_of_the_usage_may_be_a_false_zero(tmp_path, zeros):
    assert exact(count(write(tmp_path / "out.jsonl", [finish(**zeros)]))) is None


def test_an_event_that_lost_its_part_is_a_gap(tmp_path):
    assert gaps(count(write(tmp_path / "out.jsonl", [{"type": "step_start"}, finish()]))) == ["event has no part"]


@pytest.mark.parametrize("lost", [slice(0, 1), slice(0, 3), slice(0, 14), slice(0, 15), slice(4, 14)], ids=str)
def test_whole_steps_may_be_lost_with_a_steps_start(tmp_path, lost):
    events = [event | {"part": event["part"] | {"tool": "read"}} for event in load(STDOUT)]  # so with no children
    assert exact(count(write(tmp_path / "whole.jsonl", events))) == DRIVER
    del events[lost]
    assert "lines before a step's end are missing" in gaps(count(write(tmp_path / "out.jsonl", events)))


@pytest.mark.parametrize(("counter", "tokens"), [("", DRIVER + WORKERS), (NO_COUNTER, None)], ids=["counter", "none"])
def test_a_session_that_lost_its_first_messages(tmp_path, counter, tokens):
    first = f"SELECT id FROM message WHERE session_id = '{ROOT}' ORDER BY id LIMIT 2"
    assert exact(count(edited(tmp_path / "whole", counter))) == DRIVER + WORKERS
    assert exact(count(edited(tmp_path / "cut", f"DELETE FROM message WHERE id IN ({first}); {counter}"))) == tokens


def test_damaged_stdout_is_never_exact_and_wrong(tmp_path):
    write(tmp_path / "solo/logs/out.jsonl", [event for event in load(STDOUT) if event["part"].get("tool") != "task"])
    assert_damage_is_never_exact_and_wrong(tmp_path / "solo", tmp_path)


def test_sessions_by_directory(tmp_path):
    source = Source(str(edited(tmp_path)), "opencode.db", ReadOptions())
    assert read_database(source, Evidence()) == {"/srv/demo": [ROOT]}


def test_the_rest_of_the_home_folder_is_passed_over(tmp_path):
    names = ["log/2027-01-02T070525.log", f"storage/session_diff/{ROOT}.json", "tool-output/tool_1", "auth.json"]
    names += ["../../state/opencode/prompt-history.jsonl", "../../../.cache/opencode/models.json"]
    data = edited(tmp_path / "logs/.local/share/opencode").parent
    assert_side_files_are_passed_over(tmp_path, data, names, DRIVER + WORKERS)


def test_old_stdout_is_exact_only_where_it_shows_what_its_output_holds():
    """Anthropic, with no reasoning count; Gemini and a compatible server, which stdout does not name; OpenAI."""
    runs = count(OLD / "stdout.jsonl").runs
    assert runs["tokens"].to_list() == [12_271, None, 31_465, None]
    assert runs["tokens_known"].sum() <= OLD_TOTAL == exact(count(OLD / "storage"))


@pytest.mark.parametrize("kind", ["session", "message", "part"])
def test_old_storage_with_a_file_lost_or_garbled_is_never_exact_and_wrong(tmp_path, kind):
    storage = shutil.copytree(OLD / "storage", tmp_path / "storage")
    for file in sorted((storage / kind).rglob("*.json"))[:3]:
        whole = file.read_text()
        file.unlink()
        assert exact(count(storage)) in (None, OLD_TOTAL)
        file.write_text(whole[:40])
        assert exact(count(storage)) is None
        file.write_text(whole)


def test_old_storage_left_beside_the_database_counts_once(tmp_path):
    with closing(sqlite3.connect(edited(tmp_path))) as database:
        for key, parent, created in database.execute("SELECT id, parent_id, time_created FROM session"):
            info = {"parentID": parent, "time": {"created": created}}
            write(tmp_path / f"storage/session/global/{key}.json", json.dumps(info))
        for table, owner in (("message", "session_id"), ("part", "message_id")):
            for key, folder, data in database.execute(f"SELECT id, {owner}, data FROM {table}"):
                write(tmp_path / f"storage/{table}/{folder}/{key}.json", data)
    write(tmp_path / "storage/migration", "2")
    assert exact(count(tmp_path)) == exact(count(tmp_path / "storage")) == DRIVER + WORKERS


@pytest.mark.parametrize("frames", [None, 0, 1])
def test_the_index_shows_commits_that_the_log_has_lost(tmp_path, frames):
    path = edited(tmp_path / "live")
    with closing(sqlite3.connect(path)) as database:
        database.executescript("UPDATE session SET title = 'changed'; UPDATE part SET time_updated = 1")
        log = shutil.copytree(path.parent, tmp_path / "killed") / "opencode.db-wal"
        database.execute("PRAGMA wal_checkpoint")
        copied = shutil.copytree(path.parent, tmp_path / "copied") / log.name
    for file in (log, copied):
        if frames is None:
            file.unlink()
        else:
            file.write_bytes(file.read_bytes()[: 32 + frames * (24 + 4096)])
    assert gaps(count(log.parent)) == ["damaged write-ahead log"]
    assert exact(count(copied.parent)) == DRIVER + WORKERS


LAST_STEP_GOES_ON = f"""
    DELETE FROM message WHERE id = '{LAST_MESSAGE}';
    UPDATE session SET tokens_input = 0, tokens_output = 0, tokens_reasoning = 0, tokens_cache_read = 0;
"""


@pytest.mark.parametrize(
    ("script", "tokens"),
    [
        ("", None),
        ("UPDATE message SET data = replace(data, 'tool-calls', 'stop')", None),
        ("UPDATE part SET data = json_set(data, '$.tool', 'StructuredOutput')", 53_846),
        ("UPDATE part SET data = json_set(data, '$.state.error', 'The user rejected permission')", 53_846),
    ],
    ids=["between steps", "tools under `stop`", "finishing tool", "denied"],
)
def test_a_session_that_stops_on_a_tool(tmp_path, script, tokens):
    assert exact(count(edited(tmp_path, LAST_STEP_GOES_ON + script))) == tokens


def test_stdout_completes_a_database_that_was_copied_too_early(tmp_path):
    edited(tmp_path, LAST_STEP_GOES_ON)
    shutil.copy(STDOUT, tmp_path / "out.jsonl")
    assert exact(count(tmp_path)) == DRIVER + WORKERS


def test_a_step_that_gives_no_reason_is_no_end(tmp_path):
    assert exact(count(write(tmp_path / "out.jsonl", [{"part": finish()["part"] | {"reason": None}}]))) is None


@pytest.mark.parametrize(("code", "tokens"), [(429, 3110), (504, None)])
def test_a_failed_process_between_two_others_in_one_stdout(tmp_path, code, tokens):
    failed = {"type": "error", "error": {"name": "APIError", "data": {"statusCode": code}}}
    lines = [event | {"sessionID": "ses_1"} for event in (finish(), failed, finish())]
    assert exact(count(write(tmp_path / "out.jsonl", lines))) == tokens


@pytest.mark.parametrize(
    ("provider", "name", "priced_as"),
    [
        ("openai", "gpt-5-fast", ("gpt-5", "priority", "priced")),
        ("openai", "gpt-5-flex", ("gpt-5", "flex", "priced")),
        ("openai", "gpt-5-ultrafast", ("gpt-5", "ultrafast", "unpriced")),
        ("opencode", "gpt-5", ("gpt-5", None, "estimated")),
        ("my-openai", "gpt-5", ("gpt-5", None, "estimated")),
        ("lmstudio", "gpt-5", ("gpt-5", None, "unpriced")),
    ],
)
def test_the_provider_and_a_mode_in_the_models_name_decide_the_price(tmp_path, provider, name, priced_as):
    script = f"UPDATE message SET data = json_set(data, '$.providerID', '{provider}', '$.modelID', '{name}')"
    result = count(edited(tmp_path, script))
    assert (*result.calls["model", "mode"].row(0), result.runs["price_status"].item()) == priced_as


def test_input_that_holds_the_cache_again_is_not_exact(tmp_path):
    """As stored for GPT models on Bedrock, where the total doubles the cache too."""
    steps = [(6002, 0, 6000), (9502, 6000, 3500)]
    lines = [
        finish(input=prompt, cache={"read": read, "write": written}, total=prompt + read + written + 500)
        for prompt, read, written in steps
    ]
    result = count(write(tmp_path / "out.jsonl", lines))
    assert exact(result) is None
    assert known(result) <= 6002 + 9502 + 1000


def test_a_negative_input_is_not_used(tmp_path):
    assert exact(count(write(tmp_path / "out.jsonl", [finish(input=-310, total=245)]))) is None
