"""Real logs after people have handled them: tailed, joined, packed into an array, or copied between systems."""

import base64
import gzip
import html
import json
import pickle
import shutil
from urllib.parse import quote

import pytest

from support import CAPTURES, analyse, assert_matches_truth, write

ONE_RUN = '[[transcripts]]\npath = "{instance}/logs"\n'


def copy_of(capture, tmp_path):
    return shutil.copytree(CAPTURES / capture / "logs", tmp_path / "logs")


def lines_of(path):
    return (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode().splitlines(True)


def tails(lines, name, tmp_path):
    """The run that is left by each `tail`, from the whole log down."""
    for lost in range(len(lines)):
        write(tmp_path / f"s{lost:03}/log" / name, "".join(lines[lost:]))
        write(tmp_path / f"s{lost:03}/study.toml", "")
    return analyse(tmp_path, basis="total").runs.sort("study")


def test_a_session_with_no_total_that_lost_its_start_is_right_or_not_exact(tmp_path):
    (log,) = CAPTURES.glob("claude-code/solo/logs/*/*.jsonl")
    tokens = tails([line for line in lines_of(log) if '"cost-state"' not in line], log.name, tmp_path)["tokens"]
    assert set(tokens) == {tokens[0], None}


def test_a_fork_that_lost_its_start_does_not_count_its_origins_total(tmp_path):
    logs = copy_of("claude-code/resume-fork", tmp_path)
    whole = analyse(logs).runs["tokens"].sum()
    fork = next(log for log in logs.glob("*/*.jsonl") if log.name.startswith("7b670fcc"))
    write(fork, "".join(lines_of(fork)[31:]))
    runs = analyse(logs).runs
    assert runs["tokens_known"].sum() <= whole
    assert runs["tokens"].has_nulls()


def test_a_resumed_copilot_session_that_lost_its_start_is_right_or_not_exact(tmp_path):
    (log,) = CAPTURES.glob("copilot-cli/old-resume/logs/**/events.jsonl*")
    tokens = tails(lines_of(log), "events.jsonl", tmp_path)["tokens"]
    assert set(tokens) == {tokens[0], None}


def test_opencode_output_that_begins_inside_a_step_is_not_exact(tmp_path):
    lines = lines_of(CAPTURES / "opencode/subagents-stdout/logs/stdout.jsonl")
    runs = analyse(write(tmp_path / "out.jsonl", "".join(lines[12:]))).runs
    assert runs["tokens", "missing"].rows() == [(None, 1)]


def test_a_rollout_that_was_appended_twice_counts_once(tmp_path):
    logs = copy_of("codex/subagents", tmp_path)
    for log in logs.rglob("*.jsonl"):
        write(log, log.read_text() * 2)
    assert_matches_truth(CAPTURES / "codex/subagents", analyse(logs, basis="total"))


def test_sessions_saved_as_arrays_keep_their_last_total(tmp_path):
    logs = copy_of("claude-code/teammates-tmux", tmp_path)
    for log in logs.rglob("*.jsonl"):
        write(log, json.dumps(list(map(json.loads, lines_of(log))), indent=2))
    assert_matches_truth(CAPTURES / "claude-code/teammates-tmux", analyse(logs, basis="total"))


def test_a_runners_own_records_before_the_output_are_no_session(tmp_path):
    capture = CAPTURES / "claude-code/stream-json"
    output = (capture / "logs/run1.stream.jsonl").read_text()
    log = write(tmp_path / "out.jsonl", '{"level":"info","message":"starting"}\n' + output)
    assert_matches_truth(capture, analyse(log, basis="total"))


@pytest.mark.parametrize("capture", ["gemini/subagents", "openhands/task-condenser", "claude-code/subagents"])
def test_what_macos_and_windows_leave_changes_nothing(tmp_path, capture):
    logs = copy_of(capture, tmp_path / "t")
    for file in [path for path in logs.rglob("*") if path.is_file()]:
        file.with_name(f"._{file.name}").write_bytes(b"\0\5\x16\7" + bytes(200))
        file.with_name(f"{file.name}:Zone.Identifier").write_text("[ZoneTransfer]\r\nZoneId=3\r\n")
        file.with_name("Thumbs.db").write_bytes(b"\xd0\xcf\x11\xe0" + bytes(200))
    result = analyse(write(tmp_path / "study.toml", ONE_RUN), basis="total")
    assert_matches_truth(CAPTURES / capture, result)
    assert result.problems.is_empty()


def test_a_harbor_job_with_each_document_compressed(tmp_path):
    logs = copy_of("harbor/linear-history", tmp_path)
    for file in list(logs.rglob("*.json")):
        file.with_suffix(".json.gz").write_bytes(gzip.compress(file.read_bytes()))
        file.unlink()
    assert_matches_truth(CAPTURES / "harbor/linear-history", analyse(logs, basis="total"))


@pytest.mark.parametrize(
    ("name", "header", "wrap"),
    [
        ("worker.jsonl", "", lambda line: json.dumps({"at": 1, "event": json.loads(line)})),
        ("worker.csv", "at,message\n", lambda line: '1,"' + line.strip().replace('"', '""') + '"'),
    ],
)
@pytest.mark.parametrize("log", ["stream-json/logs/*.jsonl", "resume-fork/logs/*/2353*.jsonl"])
def test_a_log_inside_a_log_services_export_is_a_gap(tmp_path, name, header, wrap, log):
    logs = copy_of("claude-code/solo", tmp_path / "t")
    lines = lines_of(next(CAPTURES.glob(f"claude-code/{log}")))
    write(logs / name, header + "".join(wrap(line) + "\n" for line in lines))
    assert analyse(write(tmp_path / "study.toml", ONE_RUN)).runs["confidence"].to_list() == ["partial"]


def test_a_cut_stream_took_no_longer_than_the_whole_one_with_its_background_children(tmp_path):
    lines = lines_of(CAPTURES / "claude-code/stream-json/logs/run1.stream.jsonl")
    whole, cut = (analyse(write(tmp_path / "out.jsonl", "".join(part))).runs for part in (lines, lines[:-2]))
    assert whole["wall_s"].item() == cut["wall_known_s"].item() == 7.266  # the two turns alone took 5.735


@pytest.mark.parametrize("stripped", ["7b670fcc", "2353d7f2", ""], ids=["fork", "origin", "both"])
def test_a_session_with_only_its_totals_is_not_counted_twice(tmp_path, stripped):
    logs = copy_of("claude-code/resume-fork", tmp_path)
    whole = analyse(logs).studies["tokens"].item()
    for log in logs.glob(f"*/{stripped}*.jsonl"):
        write(log, "".join(line for line in lines_of(log) if '"cost-state"' in line))
    study = analyse(logs).studies
    assert study["tokens"].item() is None
    assert 0 < study["tokens_known"].item() <= whole


def test_a_log_that_was_escaped_or_pickled_is_a_gap_and_a_page_that_quotes_one_is_not(tmp_path):
    text = (CAPTURES / "claude-code/stream-json/logs/run1.stream.jsonl").read_text()
    records = list(map(json.loads, text.splitlines()))
    forms = {
        "named.log": html.escape(text).encode(),
        "numbered.txt": text.replace('"', "&#34;").encode(),
        "twice.xml": html.escape(html.escape(text)).encode(),
        "page.html": f"<html><pre>{html.escape(text)}</pre></html>".encode(),
        "dotnet.log": text.replace('"', "\\u0022").encode(),
        "late.log": ('{"note": "started"}\n' + html.escape(text)).encode(),
        "url.log": quote(text).encode(),
        "base64.log": base64.encodebytes(text.encode()),
        "junit.xml": b'<testsuite><failure message="assert {&quot;input_tokens&quot;: 5} == {}"/></testsuite>',
        "server.log": b"GET /api?filter=%7B%22tokens%22%3A5%7D 200",
        "quoting.html": ("<p>Prose.</p>\n" * 200 + html.escape(text)).encode(),
    } | {f"protocol{number}.pkl": pickle.dumps(records, number) for number in range(6)}
    for name, content in forms.items():
        (copy_of("claude-code/solo", tmp_path / name / "t") / name).write_bytes(content)
        write(tmp_path / name / "study.toml", f'name = "{name}"\n{ONE_RUN}')
    result = analyse(tmp_path)
    assert len(result.runs) == len(forms)
    assert result.runs.filter(confidence="exact")["study"].to_list() == ["junit.xml", "quoting.html", "server.log"]
    assert "the file is HTML-escaped JSON; unescape it" in result.problems["detail"]


@pytest.mark.parametrize("quote_marks", [True, False])
@pytest.mark.parametrize("capture", ["solo", "stream-json"])
def test_a_page_that_exports_a_log_is_no_gap_if_its_calls_are_counted(tmp_path, capture, quote_marks):
    logs = copy_of("claude-code/solo", tmp_path)
    whole = analyse(logs).studies["tokens"].item()
    log = min((CAPTURES / "claude-code" / capture / "logs").rglob("*.jsonl"))
    write(logs / "view.html", f"<html><body><pre>\n{html.escape(log.read_text(), quote_marks)}</pre></body></html>")
    assert (analyse(logs).studies["tokens"].item() == whole) == (capture == "solo")


def test_a_page_that_shows_a_request_which_the_log_lacks_stays_a_gap(tmp_path):
    logs = copy_of("codex/solo", tmp_path)
    assert analyse(logs).studies["tokens"].item()
    lines = min(logs.rglob("*.jsonl")).read_text().splitlines()
    asked = json.dumps({"type": "event_msg", "payload": {"type": "task_started"}})
    aborted = json.dumps({"type": "event_msg", "payload": {"type": "turn_aborted"}})
    write(logs / "view.html", f"<pre>{html.escape(chr(10).join([*lines, asked, aborted]))}</pre>")
    assert analyse(logs).studies["tokens"].item() is None


@pytest.mark.parametrize("kind", ["output_tokens", "cache_read_input_tokens"])
def test_a_page_with_other_counts_under_the_logs_ids_stays_a_gap(tmp_path, kind):
    logs = copy_of("claude-code/solo", tmp_path)
    text = min(logs.rglob("*.jsonl")).read_text().replace(f'"{kind}":', f'"{kind}":1')
    write(logs / "view.html", f"<pre>{html.escape(text)}</pre>")
    assert analyse(logs).studies["tokens"].item() is None
