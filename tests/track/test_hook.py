"""The hook on real payloads, under concurrency and kills, and its installation."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fullcount import InputError, track
from fullcount.track import markers, state
from support import CAPTURES, analyse, assert_matches_truth, cli, served_tokens, truth, write
from tracking import (
    CAPTURE,
    Session,
    accounting,
    events,
    header,
    hook_notes,
    outside_claude_code,  # noqa: F401
    spawn_tokens,
    started,
    total,
)

AT_ONCE = """
import json, os, sys
import fullcount.track.count, fullcount.track.update
from fullcount.track import handle_hook
fullcount.track.state.LOCK_WAIT_S = 3600  # however busy the machine is
gate, opener = os.pipe()
for payload in json.load(sys.stdin):
    if os.fork() == 0:
        os.close(opener)
        os.read(gate, 1)
        handle_hook(payload)
        os._exit(0)
os.close(opener)
try:
    while True:
        os.wait()
except ChildProcessError:
    pass
"""


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


def replay(fires, logs, run, config, hook):
    """Replay a capture's hooks over the files as they then stood. Only the prompts change, to name the run."""

    def place(file, target):
        text = file.read_text()
        for name in ("alpha", "beta", "gamma"):
            prompt = f"Check the demo files. [[{name}]]"
            text = text.replace(prompt, json.dumps(header(run, f"{name}-1") + prompt)[1:-1])
        write(target, text)

    track.start(run)
    for name in ("alpha", "beta", "gamma"):
        track.start_spawn(run, f"{name}-1")
    final = {file.name: file for file in logs.rglob("*.*") if file.is_file()}
    target = {name: config / "projects" / file.relative_to(logs) for name, file in final.items()}
    for name in final:  # beta is under way when the hook of its own child fires
        if name.startswith("agent-a8e1") and name.endswith(".jsonl"):
            place(final[name], target[name])
            write(target[name], "".join(target[name].read_text().splitlines(keepends=True)[:15]))
    folders = sorted(fires.iterdir())
    for folder in folders:
        text = (folder / "payload.json").read_text().replace("/srv/config", str(config))
        snapshots = list(folder.glob("snapshot/*"))
        for file in snapshots:
            place(file, target[file.name])
        if folder is folders[-2]:
            for name in ("alpha", "beta", "gamma"):
                track.end_spawn(run, f"{name}-1")
            track.close(run)
            assert total(run)[1] == "partial"
        hook(text)
        yield folder.name
        for file in snapshots:
            if file.name.startswith("agent-"):
                place(final[file.name], target[file.name])


def processed(rows, *agents):
    return sum(served_tokens(row) - int(row["output"]) for row in rows if not agents or row["agent"] in agents)


def test_real_payloads_and_transcripts_give_what_the_server_recorded(run, tmp_path):
    def hook(text):
        done = cli("hook", input=text)
        assert (done.returncode, done.stdout) == (0, "")

    rows, written = truth(CAPTURE), 0
    for name in replay(CAPTURE / "hooks", CAPTURE / "logs", run, tmp_path / "config", hook):
        written += name.endswith("SubagentStop")
        assert len(events(run, "SPAWN-TOKEN-EVENT")) == written
        assert bool(track.active_runs()) == (name < "10-Stop")
    assert [(event["attempt_id"], event["tokens"]["processed"]) for event in events(run, "SPAWN-TOKEN-EVENT")] == [
        (None, processed(rows, "delta")),
        *((f"{name}-1", processed(rows, name)) for name in ("alpha", "beta", "gamma")),
    ]
    assert total(run) == (processed(rows), "exact")
    assert accounting(run)["tokens"]["output_total"]["value"] == sum(int(row["output"]) for row in rows)
    assert accounting(run)["conductor_tokens"]["tokens"]["processed"] == processed(rows, "driver")
    assert spawn_tokens(run)["beta-1"] == processed(rows, "beta", "delta")
    assert_matches_truth(CAPTURE, analyse(run))


def test_a_client_that_writes_late_is_partial_at_stop_and_exact_at_exit(run, tmp_path):
    capture = CAPTURES / "claude-code" / "v2.1.76-subagents"
    for name in replay(CAPTURE / "hooks-v2.1.76", capture / "logs", run, tmp_path / "config", track.handle_hook):
        if name == "08-Stop":
            assert "not yet on disk" in accounting(run)["tokens"]["processed_total"]["_note"]
    assert total(run) == (processed(truth(capture)), "exact")
    assert len(events(run, "SPAWN-TOKEN-EVENT")) == 3
    shutil.rmtree(tmp_path / "config")
    assert track.status(run)["tokens"]["processed_total"]["value"] == processed(truth(capture))


@pytest.mark.parametrize(
    "name", ["fork-agent-and-followup", "compact-auto", "taskstop", "errors", "v1.0.128-subagents"]
)
def test_a_run_that_has_a_whole_session_agrees_with_the_batch_pipeline(run, tmp_path, name):
    logs = shutil.copytree(CAPTURES / "claude-code" / name / "logs", tmp_path / "logs")
    track.start(run)
    for transcript in logs.glob("*/*.jsonl"):
        text = transcript.read_text().replace(" [[driver]]", json.dumps("\n" + header(run))[1:-1], 1 << 10)
        transcript.write_text(text)
        track.handle_hook(
            {"hook_event_name": "SessionEnd", "session_id": transcript.stem, "transcript_path": str(transcript)}
        )
    track.close(run)
    batch, tracked = (analyse(path, basis="processed").runs for path in (logs, run))
    assert total(run) == tracked.select("tokens_known", "confidence").row(0)
    assert total(run)[0] == batch["tokens_known"].sum()
    assert (total(run)[1] == "exact") == (batch["confidence"] == "exact").all()


def test_a_started_run_is_all_that_a_child_needs(run):
    track.start(run)
    session = Session()
    session.delegate(1, header(run), 1000)
    session.delegate(2, header(run, "never-recorded"), 2000)
    session.delegate(4, "No header at all.", 4000)
    assert [(event["attempt_id"], event["_note"][:12]) for event in events(run, "SPAWN-TOKEN-EVENT")] == [
        (None, "unattributed"),
        ("never-recorded", "unattributed"),
        (None, "unattributed"),
    ]
    assert track.status(run)["tokens"]["unattributed_total"] == {"value": 7000, "confidence": "exact"}


def test_fifty_hooks_at_once_and_their_repeats_give_fifty_events(run):
    session, children = started(run), []
    for number in range(50):
        track.start_spawn(run, f"a-{number}")
        children.append(session.launch(1, header(run, f"a-{number}")))
        children[-1].say(1000 + number)
    payloads = [child.payload() for child in children + children[:6]]
    subprocess.run([sys.executable, "-c", AT_ONCE], input=json.dumps(payloads), text=True, check=True)
    expected = {f"a-{number}": 1000 + number for number in range(50)}
    written = [(event["attempt_id"], event["tokens"]["processed"]) for event in events(run, "SPAWN-TOKEN-EVENT")]
    assert sorted(written) == sorted(expected.items())
    assert hook_notes() == ""


def test_a_repeated_fire_adds_nothing_even_after_the_run_is_over(run):
    session = started(run)
    child = session.spawn(run, "a-1", 100, 1000)
    for close in (False, True):
        if close:
            track.close(run)
        session.finish(100)
        before = (run / "log.md").read_bytes()
        child.stop()
        session.stop()
        assert (run / "log.md").read_bytes() == before
    assert (total(run), track.active_runs()) == ((1400, "exact"), [])


class Killed(BaseException):
    pass


@pytest.mark.parametrize("fired_again", [False, True])
@pytest.mark.parametrize("write_number", range(6))
def test_a_kill_in_mid_write_loses_nothing_and_counts_nothing_twice(run, monkeypatch, write_number, fired_again):
    writes = iter(range(100))

    def dying(function, torn):
        def write_or_die(*arguments):
            if next(writes) == write_number:
                torn(*arguments)
                raise Killed
            function(*arguments)

        return write_or_die

    def fire(payload):
        append = state.append
        with monkeypatch.context() as patch:
            patch.setattr(state, "append", dying(append, lambda file, lines: append(file, lines[: len(lines) // 3])))
            if payload["hook_event_name"] == "Stop":
                patch.setattr(state, "deactivate", dying(state.deactivate, lambda folder: None))
                patch.setattr(state.os, "replace", only_accounting(dying(state.os.replace, lambda *paths: None)))
            try:
                return track.handle_hook(payload)
            except Killed:
                killed.append(payload)
        assert track.active_runs() == [str(run)]
        return track.handle_hook(payload) if fired_again else None

    def only_accounting(replace, otherwise=state.os.replace):
        return lambda draft, file: (replace if file.endswith("accounting.json") else otherwise)(draft, file)

    session, killed = started(run), []
    track.start_spawn(run, "a-1")
    child = session.launch(100, header(run, "a-1"))
    child.say(1000)
    fire(child.payload())
    child.stop(hook=False)
    session.collect(child)
    track.end_spawn(run, "a-1")
    track.close(run)
    session.say(100)
    fire(session.payload())
    session.end()
    assert len(killed) == 1
    assert (total(run), spawn_tokens(run), track.active_runs()) == ((1300, "exact"), {"a-1": 1000}, [])
    assert len(events(run, "SPAWN-TOKEN-EVENT")) == 1


def test_it_writes_only_into_started_runs_and_says_why(run):
    write(run / "log.md", "# Notes\n")
    Session().delegate(1, header(run, "a-1"), 1000)
    assert [file.read_text() for file in run.iterdir()] == ["# Notes\n"]
    assert "where no run was started" in hook_notes()


def test_a_child_with_no_transcript_is_noted_and_leaves_a_gap(run):
    session = started(run)
    child = session.launch(100, header(run))
    child.path.unlink()
    child.stop()
    assert "there is no transcript" in hook_notes()
    track.close(run)
    session.finish(100)
    assert total(run) == (300, "partial")


def test_the_clients_own_helpers_which_leave_no_transcript_do_not_spoil_a_run(run):
    session = started(run)
    helper = {"agent_id": "a0", "agent_type": "", "agent_transcript_path": str(run / "never-written.jsonl")}
    track.handle_hook(session.payload("05-SubagentStop", **helper))
    track.close(run)
    session.finish(100)
    assert total(run) == (200, "exact")


def test_a_deleted_run_loses_its_pointer_and_is_not_made_again(run):
    session = started(run)
    shutil.rmtree(run)
    session.finish(100)
    assert not run.exists() and track.active_runs() == []
    assert "log is gone" in hook_notes()


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("", "not JSON"),
        ("[1]", "no `hook_event_name`"),
        ('{"hook_event_name":"Stop"}', "no `session_id`"),
        ("[" * 10**5, "Recursion"),
    ],
    ids=["empty", "array", "incomplete", "nested"],
)
def test_a_bad_payload_never_fails_the_agent(text, why):
    done = cli("hook", input=text)
    assert (done.returncode, done.stdout) == (0, "")
    assert why in hook_notes()


def test_an_unusable_state_folder_never_fails_the_agent(tmp_path, monkeypatch):
    monkeypatch.setenv("FULLCOUNT_HOME", str(write(tmp_path / "a file", "")))
    done = cli("hook", input=json.dumps(Session().payload()))
    assert (done.returncode, done.stdout) == (0, "")
    assert "Not a directory" in done.stderr


def test_with_no_active_run_it_imports_no_library_and_writes_nothing():
    child = Session().launch(1, "Look around.")
    script = "import sys; from fullcount.cli import main; main(['hook']); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], input=json.dumps(child.payload()), text=True, capture_output=True
    )
    assert "fullcount.track.hooks" in done.stdout.split()
    assert not {"msgspec", "polars", "dataclasses", "stringzilla"} & set(done.stdout.split())
    assert not (Path.home() / ".fullcount").exists()


@pytest.mark.parametrize(
    "prompt",
    [
        "RUN_DIR: {run}\r\nAttempt ID: a-1\r\nGo.",
        "You are the analyst.\n\n- **RUN_DIR:** `{run}/`\n- **Attempt ID:** `a-1`",
        "Check the files. RUN_DIR: {run} Attempt ID: a-1. Be brief.",
        "    Attempt ID: a-1\n    RUN_DIR: my run (write there)\n    Go.",
        "```\nRUN_DIR: /elsewhere\nAttempt ID: b-9\n```\nRUN_DIR: {run}\nAttempt ID: a-1",
    ],
)
def test_markers_are_found_as_orchestrators_write_them(tmp_path, prompt):
    (run := tmp_path / "my run").mkdir()
    content = [{"type": "text", "text": prompt.format(run=run)}]
    line = {"type": "user", "cwd": str(tmp_path), "message": {"role": "user", "content": content}}
    assert markers.of_child(str(write(tmp_path / "child.jsonl", [line])))[1:] == (str(run), "a-1")


def test_install_and_remove_keep_what_else_is_there(tmp_path):
    theirs = {
        "model": "opüs",
        "hooks": {"Stop": [{"hooks": [{"type": "command", "command": "notify"}]}], "PreToolUse": []},
    }
    file = write(tmp_path / ".claude" / "settings.json", json.dumps(theirs))
    file.chmod(0o600)
    assert not track.doctor(tmp_path)[0].passed
    for _ in range(2):
        assert cli("hook", "install", tmp_path).returncode == 0
    hooks = json.loads(file.read_text())["hooks"]
    assert {event: len(groups) for event, groups in hooks.items()} == {
        "Stop": 2,
        "PreToolUse": 0,
        "SubagentStop": 1,
        "SessionEnd": 1,
    }
    assert file.stat().st_mode & 0o777 == 0o600
    local = track.install_hooks(tmp_path, local=True)
    assert track.remove_hooks(tmp_path) == [file, local]
    assert (json.loads(file.read_text()), json.loads(local.read_text())) == (theirs, {})


@pytest.mark.parametrize("text", ["{broken", "[]", '{"hooks": []}', '{"hooks": {"Stop": ["x"]}}'])
def test_settings_that_cannot_be_understood_are_left_alone(tmp_path, text):
    file = write(tmp_path / ".claude" / "settings.json", text)
    with pytest.raises(InputError, match=r"settings\.json: .*left as it is"):
        track.install_hooks(tmp_path)
    assert file.read_text() == text


@pytest.mark.parametrize(
    ("command", "status", "shown"),
    [(None, 0, "28,083 processed"), ("true fullcount", 1, "wrote 0"), ("./gone/fullcount", 1, "exits with 127")],
)
def test_the_doctor_passes_only_a_hook_that_writes_a_real_event(tmp_path, command, status, shown):
    file = track.install_hooks(tmp_path)
    if command:
        file.write_text(file.read_text().replace(track.settings.executable(), command))
    done = cli("hook", "doctor", tmp_path)
    assert done.returncode == status and shown in done.stdout
    assert track.active_runs() == []
