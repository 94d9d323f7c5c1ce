"""A file that no reader took is cleared by what it is, or stops a run or a study from being exact."""

import json
import random
import shutil
import subprocess

import pytest

from claude_lines import copy_logs
from operations import CALL_TOKENS, log
from support import CAPTURES, FULLCOUNT, analyse, write

WHOLE = 3 * CALL_TOKENS
RUNS = '[[transcripts]]\npath = "runs/{arm}/{instance}"\n'
FILLER = "x" * 300_000
QUOTED = log("quoted", calls=1)
NOISE = random.Random(0).randbytes(2000)

CLEARED = {
    "shot.png": b"\x89PNG\r\n" + NOISE,
    "screenshot": b"\x89PNG\r\n" + NOISE,
    "fix.patch": f"--- a\n+++ b\n+{QUOTED}",
    "model_patch.txt": f"diff --git a b\n--- a\n+++ b\n+{QUOTED}",
    "client.py": f'EXAMPLE = """\n{QUOTED}"""\nusage = {{"input_tokens": 5}}\n',
    "README.md": f"For example:\n\n```json\n{QUOTED}```\n",
    "test_output.txt": "FAILED test_a - assert {'a': 1} == {}\n" * 9000 + 'got {"status": 404}\n',
    "stderr.txt": "",
    ".gitkeep": "",
    "grade.json": '{"pass": true, "reason": "ok", "score": NaN}',
    "judge_output.txt": '{"pass": true, "reason": "it said "done""}',
    "config.json": json.dumps({"max_tokens": 4096, "maxOutputTokens": 9, "eos_token_id": 2, "input_cost_per_token": 1}),
    "params.yaml": "model: gpt-5\nmax_output_tokens: 4096\n",
    "auth.json": '{"access_token": "1a", "token": "2b"}',
    "preds.jsonl": '{"id": "a", "model_patch": "x"}\n{"id": "b", "model_patch": ""}\n',
    "timings.csv": "step,seconds\n1,2\n",
    "workspace/empty.json": "",
    "workspace/assets.zip": b"PK\x03\x04" + NOISE,
    "project/package.json": "{}",
    "project/tsconfig.base.json": '{ // a comment\n "strict": true }',
    "project/tests/reply.json": '{"usage": {"input_tokens": 5}}',
    "weights.bin": NOISE,
    ".cache/dconf/user": b"\0\0",
}
LOGS = {
    "late.jsonl": json.dumps({"a": FILLER}) + '\n{"promptTokenCount": 5}\n',
    "no-counts.jsonl": '{"role": "user"}\n{"role": "assistant"}\n',
    "docker.log": (json.dumps({"log": QUOTED, "stream": "stdout"}) + "\n") * 2,
    "console.log": "text\n" * 90_000 + 'INFO {"llm": {"prompt_tokens": 5}}\nbye\n',
    "cut.jsonl": '{"id": "a", "te',
    "garbled.jsonl": NOISE,
    "workspace/run.jsonl": '{"n": 1}\n{"usage": {"in": 5}}\n',
}
OTHER_SPEND = {
    "step2.json": "",
    "agent-output.jsonl": "",
    "worker_output.txt": "",
    "trajectory.json": json.dumps({"task": FILLER, "steps": [{"input_tokens": 5}]}, indent=1),
    "chat.json": '[{"role": "assistant", "content": "hi"}]',
    "wrapped.json": json.dumps({"stdout": QUOTED}),
    "cost.json": '{"total_cost": 0.5}',
    "cut.json": '{"task": "abc',
    "aider.txt": "Tokens: 2.3k sent, 100 received.\n",
    "python.log": "Usage(prompt_tokens=5, completion_tokens=1)\n",
    "calls.csv": "time,prompt_tokens\n1,5\n",
    "logs.zip": b"PK\x03\x04" + NOISE,
    "store.db": b"SQLite format 3\0" + b"\0" * 300_000 + b"CREATE TABLE calls (input_tokens)",
}


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.mark.parametrize("study_file", [RUNS, ""], ids=["in a run", "loose"])
def test_what_cannot_hold_usage_leaves_a_run_exact(tmp_path, study_file):
    put(tmp_path / "runs/a/i", CLEARED | {"log.jsonl": log("s")})
    result = analyse(write(tmp_path / "study.toml", study_file))
    assert (result.runs["tokens"].to_list(), result.studies["tokens"].item()) == ([WHOLE], WHOLE)


def test_anything_else_is_a_gap_of_its_run(tmp_path):
    for number, (name, content) in enumerate((LOGS | OTHER_SPEND).items()):
        put(tmp_path / f"runs/{name.replace('/', '-')}/i", {name: content, "log.jsonl": log(f"s{number}")})
    result = analyse(write(tmp_path / "study.toml", RUNS))
    assert result.runs.height == len(LOGS | OTHER_SPEND)
    assert result.runs.drop_nulls("tokens")["arm"].to_list() == []
    assert set(result.runs["tokens_known"]) == {WHOLE}


def test_outside_a_run_a_log_is_a_run_and_other_spend_is_unplaced(tmp_path):
    put(tmp_path, LOGS | OTHER_SPEND | {"log.jsonl": log("s")})
    result = analyse(tmp_path)
    assert set(result.runs.filter(confidence="unavailable")["instance"]) == {f"file:{name}" for name in LOGS}
    assert set(result.problems.filter(kind="unplaced")["file"]) == set(OTHER_SPEND)
    assert result.studies["tokens", "tokens_known"].row(0) == (None, WHOLE)


def test_a_log_that_passes_for_a_summary_is_unplaced(tmp_path):
    trajectory = {"task": "i", "success": True, "messages": [{"role": "assistant", "usage": {"input_tokens": 5}}]}
    put(tmp_path, {"log.jsonl": log("s"), "trajectory.json": json.dumps(trajectory)})
    assert analyse(tmp_path).studies["tokens", "unplaced"].row(0) == (None, 1)


def test_a_projects_test_data_is_not_its_runs_spend(tmp_path):
    put(tmp_path / "runs/a/i", {"log.jsonl": log("s"), "repo/tests/session.jsonl": log("t"), "repo/w.jsonl": log("w")})
    assert analyse(write(tmp_path / "study.toml", RUNS)).runs["tokens"].item() == 2 * WHOLE


@pytest.mark.parametrize(
    ("name", "start"), [("answer.md", "Starting"), ("out.log", f"diff --git a b\n+{FILLER}")], ids=["prose", "patch"]
)
def test_a_log_that_looks_like_prose_or_a_patch_is_read(tmp_path, name, start):
    write(tmp_path / name, f"{start}\n" + log("s"))
    assert analyse(tmp_path).studies["tokens"].item() == WHOLE


def test_our_own_redirected_output_is_no_spend(tmp_path):
    write(tmp_path / "logs/log.jsonl", log("s"))
    for name in ("result.json", "result2.json"):
        with (tmp_path / "logs" / name).open("w") as out:
            subprocess.run([FULLCOUNT, "run", tmp_path / "logs", "--no-report", "--json"], stdout=out, check=True)
        assert json.loads((tmp_path / "logs" / name).read_text())["studies"][0]["tokens"] == WHOLE


@pytest.mark.parametrize(
    ("pattern", "matched", "missed"),
    [
        ("{arm}/{instance}/run{attempt}", "a/i/run1/s.jsonl", "a/i/Run2/s.jsonl"),
        ("{arm}/{instance}/run{attempt}", "a/i/run1/s.jsonl", "a/i/worker.jsonl"),
        ("{arm}/{instance}/run{attempt}", "a/i/run1/s.jsonl", "a/j/retry/s.jsonl"),
        ("{arm}/{instance}/run{attempt}", "a/i/run1/s.jsonl", "a/s.jsonl"),
        ("{arm}/{instance}/out.jsonl", "a/i/out.jsonl", "a/i/worker.jsonl"),
        ("{arm}/{instance}/*.jsonl", "a/i/s.jsonl", "a/i/.claude/projects/p/s.jsonl"),
        ("{arm}/task-{instance}", "a/task-1/s.jsonl", "a/Task_2/s.jsonl"),
        ("{arm}/{instance}.jsonl", "a/i.jsonl", "a/j.json"),
        ("logs/*.jsonl", "logs/i.jsonl", "logs/j.jsonl.1"),
    ],
)
def test_a_log_that_a_pattern_narrowly_misses_is_named(tmp_path, pattern, matched, missed):
    put(tmp_path, {matched: log("s"), missed: log("t")})
    result = analyse(write(tmp_path / "study.toml", f'[[transcripts]]\npath = "{pattern}"'))
    assert result.problems["file", "kind"].rows() == [(missed, "unplaced")]
    assert (result.runs["tokens"].to_list(), result.studies["tokens"].item()) == ([WHOLE], None)


@pytest.mark.parametrize(
    ("pattern", "other"),
    [
        ("runs/a/{instance}", "runs/b/i/run1/s.jsonl"),
        ("runs/{arm}/i", "runs/a/j/run1/s.jsonl"),
        ("runs/{arm}/{instance}/run1", "runs/a/i/run2/s.jsonl"),
        ("runs/{arm}/{instance}/run{attempt}", "runs/a/i/workspace/tests/s.jsonl"),
        ('runs/{arm}/{instance}/run{attempt}"\n[[transcripts]]\npath = "runs/{arm}/{instance}/w', "runs/a/i/w/s.jsonl"),
    ],
)
def test_what_a_pattern_leaves_out_on_purpose_is_not_missed(tmp_path, pattern, other):
    put(tmp_path, {"runs/a/i/run1/s.jsonl": log("s"), other: log("t"), "runs/metrics.json": '{"total_tokens": 5}'})
    assert analyse(write(tmp_path / "study.toml", f'[[transcripts]]\npath = "{pattern}"')).studies["unplaced"][0] == 0


@pytest.mark.parametrize("pattern", ["stdout.json", "logs", "logs/*/*.jsonl"])
def test_another_file_of_the_same_session_is_not_missed_spend(tmp_path, pattern):
    copy_logs("subagents", tmp_path / "i/logs")
    shutil.copy(CAPTURES / "claude-code/subagents/stdout/run1.json", tmp_path / "i/stdout.json")
    result = analyse(write(tmp_path / "study.toml", f'[[transcripts]]\npath = "{{instance}}/{pattern}"'))
    assert result.studies["tokens"].item() == 402_042


def test_stray_files_beside_instance_folders_are_no_instances(tmp_path):
    report = json.dumps({"total_instances": 1, "resolved_ids": ["z"], "unresolved_ids": [], "schema_version": 2})
    strays = {"notes.txt": "", "summary.json": "{}", "report.json": report, "totals.json": '{"total_tokens": 5}'}
    put(tmp_path / "runs/a", strays | {"i/log.jsonl": log("s"), "j": log("t")})
    result = analyse(write(tmp_path / "study.toml", RUNS))
    assert result.runs["instance", "tokens"].rows() == [("i", WHOLE), ("j", WHOLE)]
    assert result.problems.filter(kind="unplaced")["file"].to_list() == ["runs/a/totals.json"]


def test_a_named_log_with_only_an_error_message_is_still_a_run(tmp_path):
    put(tmp_path, {"i.log": log("s"), "j.log": "bash: claude: command not found\n"})
    result = analyse(write(tmp_path / "study.toml", '[[transcripts]]\npath = "{instance}.log"'))
    assert result.runs["instance", "tokens"].rows() == [("i", WHOLE), ("j", None)]
