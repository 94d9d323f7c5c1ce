"""The orchestrator's commands, and the accounting that follows from them."""

import json
import random
import shutil
from datetime import datetime

import pytest

from fullcount import InputError, track
from support import analyse, cli, write
from tracking import (
    OUTPUT,
    Session,
    accounting,
    events,
    header,
    note,
    outside_claude_code,  # noqa: F401
    spawn_tokens,
    started,
    total,
)


@pytest.fixture
def run(tmp_path):
    return tmp_path / "runs" / "feature one"


def figures(document):
    if isinstance(document, dict):
        if "confidence" in document:
            yield document
        document = list(document.values())
    for item in document if isinstance(document, list) else ():
        yield from figures(item)


def seconds(first, last):
    return (datetime.fromisoformat(last["at"]) - datetime.fromisoformat(first["at"])).total_seconds()


def test_the_articles_first_instrumented_run(run):
    session = started(run, 270_000)
    with (run / "log.md").open("a") as log:  # these spawns predate the hooks and the time stamps
        for number in range(27):
            spawn = {"role": "mage", "attempt": number, "attempt_id": f"mage-{number}"}
            log.write(f"SPAWN-EVENT: {json.dumps(spawn | {'status': 'started', 'rework': number < 5})}\n")
            log.write(f"SPAWN-EVENT: {json.dumps(spawn | {'status': 'complete'})}\n")
    for _ in range(105):
        session.bash(270_000, str)
    session.delegate(270_000, header(run) + "Review.", 2_000_000)
    session.delegate(270_000, header(run) + "Fix.", 2_435_932)
    session.bash(29_478_263 - 108 * 270_000, lambda: track.close(run))

    assert total(run) == (33_914_195, "partial")
    assert [(leg["final"], leg["turns"]) for leg in events(run, "CONDUCTOR-TOKEN-EVENT")] == [(False, 109)]
    assert accounting(run)["conductor_tokens"]["confidence"] == "partial"
    assert track.active_runs() == [str(run)]

    for _ in range(11):
        session.bash(390_000, str)
    session.finish(4_698_545 - 11 * 390_000)

    result = accounting(run)
    tokens, conductor = result["tokens"], result["conductor_tokens"]
    assert total(run) == (38_612_740, "partial")
    assert note(run) == "27 spawns have no matched token event"
    assert (conductor["tokens"]["processed"], conductor["confidence"]) == (34_176_808, "exact")
    assert (conductor["turns"], conductor["legs"]) == (121, 1)
    assert round(tokens["conductor_share"]["value"], 3) == 0.885
    assert tokens["unattributed_total"]["value"] == 4_435_932
    assert len(tokens["unattributed_records"]) == 2
    for unobserved in (tokens["rework_ratio"], result["wall_clock"]["active_spawn_time_s"]):
        assert (unobserved["value"], unobserved["confidence"]) == (None, "unavailable")
    assert all(("_note" in figure) == (figure["confidence"] != "exact") for figure in figures(result))
    assert track.active_runs() == []
    assert analyse(run, basis="processed").runs.select("tokens", "tokens_known").row(0) == (None, 38_612_740)


def test_a_whole_run_turns_exact_at_the_next_stop_and_then_stays_as_it_is(run):
    session = started(run, 100, arm="team", instance="task-1")
    session.spawn(run, "analyst-1", 100, 1000)
    session.spawn(run, "analyst-2", 100, 500, rework=True)
    track.raise_checkpoint(run, "design")
    session.finish(100)
    assert not (run / "accounting.json").exists()
    session.user("Approved.")
    track.resolve_checkpoint(run, "design")
    session.bash(50, lambda: track.close(run))
    assert total(run) == (1950, "partial")

    session.finish(50)
    result, spawns = accounting(run), events(run, "SPAWN-EVENT")
    wait = seconds(*events(run, "CHECKPOINT-EVENT"))
    assert {figure["confidence"] for figure in figures(result)} == {"exact"}
    assert {name: figure["value"] for name, figure in result["tokens"].items() if "value" in figure} == {
        "processed_total": 2000,
        "output_total": 8 * OUTPUT,
        "turns": 8,
        "conductor_share": 0.25,
        "rework_ratio": 0.25,
        "unattributed_total": 0,
    }
    assert spawn_tokens(run) == {"analyst-1": 1000, "analyst-2": 500}
    assert result["wall_clock"]["active_spawn_time_s"]["value"] == round(seconds(*spawns[:2]) + seconds(*spawns[2:]), 3)
    assert result["checkpoints"]["human_wait_total_s"]["value"] == round(wait, 3)

    before = {file: file.read_bytes() for file in run.iterdir()}
    session.stop()
    session.user("Something else.")
    session.delegate(9000, "Look around.", 9000)
    session.finish(9000)
    session.end()
    assert {file: file.read_bytes() for file in run.iterdir()} == before

    tables = analyse(run.parent)
    expected = ("team", "task-1", 2000 + 8 * OUTPUT, 500 + OUTPUT, wait)
    assert tables.runs.select("arm", "instance", "tokens", "rework_tokens", "wait_s").rows() == [expected]
    assert tables.arms.select("rework_tokens", "wait_s", "resolved_raw").rows() == [(*expected[3:], None)]
    assert tables.exclusions.is_empty() and tables.problems.is_empty()


def test_the_command_line_records_a_run(run):
    for words in (
        ("start", run),
        ("spawn", "start", run, "critic-2", "--rework"),
        ("spawn", "end", run, "critic-2", "--status", "failed"),
        ("checkpoint", "raise", run, "ship"),
    ):
        assert cli("track", *words).returncode == 0
    assert [(event["role"], event["status"], event.get("rework")) for event in events(run, "SPAWN-EVENT")] == [
        ("critic", "started", True),
        ("critic", "failed", None),
    ]
    assert cli("track", "status").stdout == f"{run}\n"
    assert "1 spawn has no matched token event" in cli("track", "close", run).stdout
    shown = json.loads(cli("track", "status", run, "--json").stdout)
    assert shown["tokens"]["processed_total"]["value"] is None
    assert shown["checkpoints"]["human_wait_total_s"]["value"] is None
    for option in ("--tokens", "--at"):
        assert cli("track", "checkpoint", "resolve", run, "ship", option, "5").returncode == 2


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda run: track.start_spawn(run, "a-1"), "already recorded"),
        (lambda run: track.start_spawn(run, "two\nlines"), "letters and digits"),
        (lambda run: track.end_spawn(run, "a-2"), "never opened; open now: a-1"),
        (lambda run: track.end_spawn(run, "a-1", status="started"), "ends as"),
        (lambda run: track.resolve_checkpoint(run, "x"), "never opened"),
        (lambda run: track.start(run, arm="other"), "another arm"),
        (lambda run: track.start(run / "log.md"), "log.md"),
        (lambda run: track.close(run.parent), "no run was started"),
    ],
)
def test_a_mistake_is_refused_and_changes_nothing(run, mistake, message):
    track.start(run)
    track.start_spawn(run, "a-1")
    before = (run / "log.md").read_bytes()
    with pytest.raises(InputError, match=message):
        mistake(run)
    assert (run / "log.md").read_bytes() == before
    assert track.active_runs() == [str(run)]


def test_a_log_keeps_its_prose(run):
    write(run / "log.md", "# Plan\nNo newline at the end")
    track.start(run)
    assert (run / "log.md").read_text().startswith("# Plan\nNo newline at the end\nRUN-EVENT: ")


def test_a_spawn_that_never_ended_keeps_the_total_partial(run):
    session = started(run)
    track.start_spawn(run, "a-1")
    session.delegate(100, header(run, "a-1"), 1000)
    track.close(run)
    session.finish(100)
    assert (total(run), note(run)) == ((1300, "partial"), "spawn has not ended")
    assert accounting(run)["conductor_tokens"]["confidence"] == "exact"


def test_a_placeholder_output_leaves_processed_tokens_exact(run):
    session = started(run)
    child = session.launch(100, "Look around.")
    child.say(1000, final=False)
    child.stop()
    session.collect(child)
    track.close(run)
    session.finish(100)
    assert total(run) == (1300, "exact")
    assert accounting(run)["tokens"]["output_total"]["confidence"] == "partial"


@pytest.mark.parametrize(("earlier_work", "expected"), [(False, (5200, "exact")), (True, (200, "partial"))])
def test_the_sessions_own_total_fills_a_gap_only_if_the_run_has_the_whole_session(run, earlier_work, expected):
    session = Session()
    if earlier_work:
        session.bash(40, str)
    session.bash(100, lambda: track.start(run))
    session.result(session.use(50, "WebSearch"), "Found.")
    track.close(run)
    session.finish(50)
    assert total(run) == (200, "partial")
    usage = {"inputTokens": 5003, "cacheCreationInputTokens": 0, "cacheReadInputTokens": 197 + 40 * earlier_work}
    session.write({"type": "cost-state", "modelUsage": {"claude-opus-5-6": usage | {"outputTokens": 100}}})
    session.end()
    assert total(run) == expected
    assert track.active_runs() == []


def test_transcripts_win_while_they_exist_and_the_log_stands_in_afterwards(run, tmp_path):
    session = started(run)
    child = session.spawn(run, "a-1", 100, 1000, rework=True)
    track.close(run)
    session.finish(100)
    cost = analyse(run).runs["cost_known_usd"][0]
    log = (run / "log.md").read_text()
    edited = write(tmp_path / "edited" / "log.md", log.replace('"cache_read":999', '"cache_read":5'))
    assert analyse(edited.parent, basis="processed").runs["tokens"].to_list() == [1300]

    shutil.rmtree(session.path.parent)
    assert analyse(edited.parent).runs["confidence"].to_list() == ["partial"]
    moved = run.rename(tmp_path / "archive")
    assert track.status(moved)["tokens"]["turns"] == {"value": 4, "confidence": "exact"}
    assert total(moved) == (1300, "exact")
    assert analyse(moved).runs.select("rework_tokens", "cost_known_usd").row(0) == (1000 + OUTPUT, pytest.approx(cost))
    assert events(moved, "SPAWN-TOKEN-EVENT")[0]["agent_id"] == child.id


def test_a_transcript_that_lost_calls_is_not_exact(run):
    session = started(run)
    child = session.spawn(run, "a-1", 100, 1000)
    child.user("One more thing.")
    child.say(500)
    child.stop()
    track.close(run)
    session.finish(100)
    assert total(run) == (1800, "exact")
    child.path.write_text("".join(child.path.read_text().splitlines(keepends=True)[:3]))
    for _ in range(2):
        assert track.status(run)["tokens"]["processed_total"]["confidence"] == "partial"


def test_tables_hold_no_path_or_text_and_a_copy_changes_nothing(run, tmp_path):
    session = started(run)
    session.spawn(run, "a-1", 100, 1000)
    track.close(run)
    session.finish(100)
    shutil.copytree(run, tmp_path / "backup" / run.name)
    result = analyse(tmp_path, basis="processed")
    assert result.runs["tokens"].to_list() == [1300]
    written = [getattr(result, name).write_csv() for name in ("calls", "agents", "ledger", "runs", "problems")]
    for text in (*written, (run / "accounting.json").read_text()):
        assert str(tmp_path.parent) not in text and "Do the work" not in text
    assert session.last_text not in (run / "log.md").read_text()
    assert analyse(run, session.path.parent, basis="processed").runs["tokens_known"].sum() == 1300


def test_damage_to_the_log_never_gives_a_wrong_exact_total(run, tmp_path):
    session = started(run)
    session.spawn(run, "a-1", 100, 1000)
    session.delegate(100, "Look around.", 300)
    track.close(run)
    session.finish(100)
    lines = (run / "log.md").read_text().splitlines()
    chance = random.Random(0)
    for trial in range(60):
        damaged, position = list(lines), chance.randrange(len(lines))
        line = lines[position]
        damaged[position : position + 1] = chance.choice([[], [line, line], [line[: chance.randrange(len(line))]]])
        write(tmp_path / "trials" / str(trial) / "log.md", "\n".join(damaged))
        write(tmp_path / "trials" / str(trial) / "study.toml", 'basis = "processed"')
    tokens = analyse(tmp_path / "trials").runs["tokens"]
    assert set(tokens) == {1700, None}


def test_a_lost_grandchild_is_its_attempts_gap_even_after_the_transcripts_are_gone(run):
    session = started(run)
    track.start_spawn(run, "a-1", rework=True)
    child = session.launch(100, header(run, "a-1"))
    child.result(child.use(1000, "Agent", prompt="Help."), "Done. agentId: a0lost")
    child.say(1000)
    child.stop()
    session.collect(child)
    track.end_spawn(run, "a-1")
    track.close(run)
    session.finish(100)
    for _ in range(2):
        assert total(run) == (2300, "partial")
        assert accounting(run)["specialist_spawns"][0]["tokens"]["processed"]["confidence"] == "partial"
        assert analyse(run).runs["rework_tokens"].to_list() == [None]
        shutil.rmtree(session.path.parent, ignore_errors=True)
        track.status(run)
    assert track.active_runs() == []


def test_a_study_compares_tracked_runs_with_their_rework_and_wait(tmp_path):
    for arm, rework in (("solo", False), ("team", True)):
        session = started(run := tmp_path / "study" / "runs" / arm / "task")
        session.spawn(run, "a-1", 100, 4321 - OUTPUT, rework=rework)
        track.close(run)
        session.finish(100)
    write(tmp_path / "study" / "outcomes.csv", "arm,instance,resolved\nsolo,task,0\nteam,task,1\n")
    study = '[[transcripts]]\npath = "runs/{arm}/{instance}"\n[[outcomes]]\npath = "outcomes.csv"'
    result = analyse(write(tmp_path / "study" / "study.toml", study))
    assert result.arms.select("arm", "resolved_raw", "rework_tokens", "wait_s").rows() == [
        ("solo", 0, 0, 0),
        ("team", 1, 4321, 0),
    ]
