"""Ways in which live accounting has been seen to go wrong while still saying `exact`."""

import json

import pytest

from fullcount import track
from support import analyse
from tracking import (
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
    return tmp_path / "runs" / "first"


@pytest.fixture
def other(tmp_path):
    return tmp_path / "runs" / "second"


def batch(run):
    return dict(analyse(run.parent, basis="processed").runs.select("instance", "tokens").rows())


@pytest.mark.parametrize("stop_between", [True, False])
def test_two_runs_in_one_session_each_get_their_own_part(run, other, stop_between):
    session = Session()
    session.delegate(70_000, "Unrelated work.", 80_000)
    session.bash(1, lambda: track.start(run))
    session.spawn(run, "a-1", 2, 1000)
    session.bash(4, lambda: track.close(run))
    if stop_between:
        session.finish(8)
        session.user("Now the next.")
    else:
        session.bash(8, str)
    session.bash(16, lambda: track.start(other))
    session.spawn(other, "a-1", 32, 2000)
    session.delegate(64, "Look around.", 4000)
    session.bash(128, lambda: track.close(other))
    session.finish(256)
    assert (total(run), total(other)) == ((1015, "exact"), (6496, "exact"))
    assert batch(run) == {"first": 1015, "second": 6496}
    assert track.active_runs() == []


def test_runs_open_together_in_one_session_count_each_call_once_and_are_partial(run, other):
    session = started(run, 1)
    session.bash(2, lambda: track.start(other))
    session.spawn(run, "a-1", 4, 1000)
    session.spawn(other, "a-1", 8, 2000)
    track.close(other)
    session.finish(16)
    session.user("Go on.")
    track.close(run)
    session.finish(32)
    assert (total(run), total(other)) == ((1033, "partial"), (2030, "partial"))
    assert "cannot be split" in note(run)
    assert (spawn_tokens(run), spawn_tokens(other)) == ({"a-1": 1000}, {"a-1": 2000})


def test_concurrent_runs_keep_their_own_pointers(run, other):
    first, second = started(run, 1), started(other, 2)
    first.spawn(run, "a-1", 4, 1000)
    second.spawn(other, "a-1", 8, 2000)
    track.close(run)
    track.close(other)
    first.finish(16)
    assert (total(run), total(other)) == ((1021, "exact"), (2010, "partial"))
    assert track.active_runs() == [str(other)]
    second.finish(32)
    assert total(other) == (2042, "exact")


def test_a_session_that_reads_the_runs_files_is_no_leg(run):
    session, reader = started(run), Session("How is that run going?")
    track.close(run)
    files = [run / "log.md", session.path, *(run.home() / ".fullcount" / "active").iterdir()]
    reader.bash(9000, lambda: header(run) + "".join(file.read_text() for file in files), "cat *")
    reader.finish(9000)
    assert (total(run), track.active_runs()) == ((None, "unavailable"), [str(run)])
    session.finish(100)
    assert total(run) == (200, "exact")


@pytest.mark.parametrize(
    "quote",
    [
        lambda prompt: "Review this prompt:\n" + "".join(f"> {line}\n" for line in prompt.splitlines()),
        lambda prompt: f"Review this prompt:\n```\n{prompt}```",
        lambda prompt: "Review this prompt:\n" + "".join(f"    {line}\n" for line in prompt.splitlines()),
        lambda prompt: f"The analyst was told {json.dumps(prompt)}",
        lambda prompt: f"{prompt.splitlines()[0]}\nReview this prompt:\n{prompt}",
        lambda prompt: f"Review this prompt:\n{prompt}",
    ],
)
def test_a_child_that_quotes_a_prompt_is_not_that_attempt(run, quote):
    session = started(run)
    session.spawn(run, "analyst-1", 100, 1000)
    session.delegate(100, quote(header(run, "analyst-1")), 50_000)
    track.close(run)
    session.finish(100)
    assert [event["attempt_id"] for event in events(run, "SPAWN-TOKEN-EVENT")] == ["analyst-1", None]
    assert accounting(run)["specialist_spawns"][0]["tokens"]["processed"] == {"value": 1000, "confidence": "exact"}
    assert accounting(run)["tokens"]["unattributed_total"]["value"] == 50_000
    assert total(run) == (51_400, "exact")


def test_two_children_on_one_open_attempt_both_count_and_the_spawn_says_so(run):
    session = started(run)
    track.start_spawn(run, "a-1", rework=True)
    session.delegate(100, header(run, "a-1"), 1000)
    session.delegate(100, header(run, "a-1"), 2000)
    track.end_spawn(run, "a-1")
    track.close(run)
    session.finish(100)
    assert (total(run), spawn_tokens(run)) == ((3400, "exact"), {"a-1": 1000})
    assert "same attempt" in accounting(run)["tokens"]["rework_ratio"]["_note"]


def test_typed_times_and_counts_are_not_believed(run):
    session = started(run)
    spawn = {"attempt_id": "a-1", "role": "a"}
    counts = {"input": 5, "cache_creation": 5, "cache_read": 5, "processed": 15, "output": 5}
    typed = [
        ("SPAWN-EVENT", spawn | {"status": "started", "at": "2027-01-01T00:00:00Z"}),
        ("SPAWN-EVENT", spawn | {"status": "complete", "at": "2027-01-01T12:00:00Z"}),
        ("SPAWN-TOKEN-EVENT", spawn | {"agent_id": "x", "tokens": counts}),
        ("SPAWN-TOKEN-EVENT", spawn | {"agent_id": "y", "tokens": 52_000}),
    ]
    with (run / "log.md").open("a") as log:
        log.writelines(f"{prefix}: {json.dumps(event)}\n" for prefix, event in typed)
    track.close(run)
    session.finish(100)
    active = accounting(run)["wall_clock"]["active_spawn_time_s"]
    assert active["value"] is None and "typed" in active["_note"]
    assert (total(run), len(accounting(run)["problems"])) == ((200, "partial"), 2)


def test_an_edited_leg_or_child_line_is_a_gap(run):
    session = started(run)
    session.spawn(run, "a-1", 100, 1000)
    track.close(run)
    session.finish(100)
    assert total(run) == (1300, "exact")
    log = (run / "log.md").read_text()
    since, _ = events(run, "LEG-EVENT")[-1]["windows"][0]
    later = events(run, "SPAWN-EVENT")[-1]["at"]
    for old, new in ((since, later), ('"attempt_id":"a-1","began"', '"attempt_id":"a-1", "began"')):
        assert old in log
        (run / "log.md").write_text(log.replace(old, new))
        result = analyse(run)
        assert result.runs["confidence"].to_list() == ["partial"]
        assert "typed or edited" in result.ledger.filter(kind="gap")["reason"].item()


def test_work_between_close_out_and_stop_is_counted(run):
    session = started(run)
    session.bash(100, lambda: track.close(run))
    session.spawn(run, "late-1", 100, 15_400_000)
    assert total(run)[1] == "partial"
    session.finish(100)
    assert total(run) == (15_400_400, "exact")


@pytest.mark.parametrize("work", ["recorded spawn", "unrecorded spawn", "follow-up"])
def test_work_after_the_run_turned_exact_reopens_it(run, work):
    session = started(run, 1)
    child = session.spawn(run, "a-1", 2, 1000)
    track.close(run)
    session.finish(4)
    session.user("Something else.")
    session.finish(70_000)
    assert total(run) == (1007, "exact")

    session.user("Back to the run.")
    if work == "recorded spawn":
        session.spawn(run, "a-2", 8, 15_400_000)
    elif work == "unrecorded spawn":
        session.delegate(8, header(run), 15_400_000)
    else:
        message = session.use(8, "SendMessage")
        child.user("One more thing.")
        child.say(15_400_000)
        child.stop()
        session.result(message, "Done.")
    assert total(run) == (15_401_015, "partial")
    session.finish(16)
    assert total(run) == (15_401_031, "exact")
    assert batch(run) == {"first": 15_401_031}
    assert track.active_runs() == []


def test_a_sessions_only_stop_counts_its_first_turn(run):
    session = started(run, 1000)
    session.bash(200, lambda: track.close(run))
    session.finish(30)
    assert total(run) == (1230, "exact")


def test_a_session_is_known_by_its_environment_when_the_receipt_is_discarded(run, monkeypatch):
    session = Session()
    session.bash(70_000, str)
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", session.id)
    session.bash(100, lambda: track.start(run) and "")
    session.bash(20, lambda: track.close(run) and "")
    assert total(run) == (120, "partial")
    session.finish(3)
    assert total(run) == (123, "exact")


def test_a_script_can_start_runs_for_sessions_that_name_them(run, other):
    track.start(run)
    track.start(other)
    session = Session(header(run) + "Build it.")
    session.finish(100)
    session.end()
    track.close(run)
    session.user(header(other) + "Build the next.")
    session.finish(2000)
    session.end()
    track.close(other)
    assert (total(run), total(other)) == ((100, "exact"), (2000, "exact"))


def test_exact_needs_every_leg_final(run):
    first = started(run, 1)
    first.finish(2)
    second = started(run, 4)
    second.bash(8, lambda: track.close(run))
    second.finish(16)
    assert (total(run), note(run)) == ((31, "partial"), "conductor's final leg is not recorded")
    first.end()
    assert (total(run), accounting(run)["conductor_tokens"]["legs"]) == ((31, "exact"), 2)
    assert batch(run) == {"first": 31}


def test_a_session_that_exits_and_is_resumed_goes_on_counting(run):
    session = started(run, 1)
    session.finish(2)
    session.end()
    session.user("Go on.")
    session.bash(4, str)
    track.close(run)
    assert total(run) == (7, "partial")
    session.finish(8)
    assert total(run) == (15, "exact")


@pytest.mark.parametrize("lines_late", [1, 2, 3])
def test_a_last_message_that_is_not_on_disk_keeps_it_partial_until_a_refresh(run, lines_late):
    session = started(run, 1)
    session.say(2)
    track.close(run)
    session.user("Finish.")
    session.say(4)
    whole = session.path.read_text()
    session.path.write_text("".join(whole.splitlines(keepends=True)[:-lines_late]))
    session.stop()
    assert total(run)[1] == "partial" and "not yet on disk" in note(run)
    assert track.active_runs() == [str(run)]

    session.path.write_text(whole)
    track.status(run)
    assert (total(run), track.active_runs()) == ((7, "exact"), [])
    session.user("Something else.")
    session.finish(70_000)
    assert batch(run) == {"first": 7}


@pytest.mark.parametrize("ends_before_the_stop", [False, True])
def test_a_background_child_keeps_it_partial_until_the_conductor_has_heard(run, ends_before_the_stop):
    session = started(run, 1)
    track.start_spawn(run, "a-1")
    child = session.launch(2, header(run, "a-1"), background=True)
    child.bash(1000, str)
    track.end_spawn(run, "a-1")
    track.close(run)
    session.say(4)
    if not ends_before_the_stop:
        session.stop(child)
        assert total(run) == (1007, "partial")
    child.say(2000)
    child.stop()
    if ends_before_the_stop:
        session.stop()
    assert total(run) == (3007, "partial")
    session.notify(child)
    session.finish(8)
    assert (total(run), track.active_runs()) == ((3015, "exact"), [])


def test_a_killed_child_is_a_lasting_gap_that_does_not_hold_the_run_open(run):
    session = started(run, 1)
    child = session.launch(2, header(run), background=True)
    child.use(1000, "Bash")
    session.notify(child, "killed")
    track.close(run)
    session.finish(4)
    session.user("Something else.")
    session.finish(70_000)
    assert total(run) == (1007, "partial") and "did not finish" in note(run)
