"""Teammates and workflows in a tracked run, and what the stage that grants exact does to one."""

import json
import shutil
import uuid
from itertools import product

import pytest

from fullcount import track
from support import CAPTURES, analyse, served_tokens, truth
from tracking import (
    OUTPUT,
    Child,
    Session,
    Transcript,
    accounting,
    header,
    note,
    outside_claude_code,  # noqa: F401
    spawn_tokens,
    started,
    total,
)


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


class Teammate(Session):
    """A session of its own, as in a tmux pane."""

    def __init__(self, lead, processed, prompt, team=None):
        team = team or f"session-{lead.id[:8]}"
        spawned = {"status": "teammate_spawned", "agentId": f"alpha@{team}", "name": "alpha"}
        lead.result(lead.use(processed, "Agent"), "Spawned.", toolUseResult=spawned)
        self.id = str(uuid.uuid4())
        Transcript.__init__(self, lead.path.with_stem(self.id), {"sessionId": self.id})
        self.member = {"parentUuid": None, "isSidechain": False, "teamName": team, "agentName": "alpha"}
        self.user(f'<teammate-message teammate_id="team-lead">\n{prompt}Do the work.\n</teammate-message>')

    def write(self, line):
        super().write(self.member | line)


def close(session, run):
    track.end_spawn(run, "alpha-1")
    session.bash(1, lambda: track.close(run))
    session.finish(2)


@pytest.mark.parametrize("team", [None, "review"])
def test_a_teammate_and_its_child_count_under_its_attempt(run, team):
    lead = started(run)
    track.start_spawn(run, "alpha-1")
    alpha = Teammate(lead, 10, header(run, "alpha-1"), team)
    lead.finish(20)
    alpha.delegate(1000, "Look.", 5000)
    alpha.finish(2000)
    lead.user("Alpha is idle.")
    close(lead, run)
    assert (total(run), spawn_tokens(run)) == ((8133, "exact"), {"alpha-1": 8000})
    assert accounting(run)["conductor_tokens"]["legs"] == 1
    alpha.end()
    lead.end()
    shutil.rmtree(lead.path.parent)
    roles = analyse(run, basis="processed").roles
    assert dict(roles["role", "tokens"].rows()) == {"driver": 133, "worker": 8000}


def test_real_teammates_in_panes_join_the_run_that_their_prompts_name(run, tmp_path):
    capture = CAPTURES / "claude-code" / "teammates-tmux"
    logs = shutil.copytree(capture / "logs", tmp_path / "projects")
    track.start(run)
    sessions = {}
    for name, transcript in product(("alpha", "beta", "driver"), logs.glob("*/*.jsonl")):
        prompt, text = f"the demo files. [[{name}]]", transcript.read_text()
        if prompt in next(line for line in text.splitlines() if '"type":"user"' in line):
            lines = "\n" + header(run, None if name == "driver" else f"{name}-1")
            transcript.write_text(text.replace(prompt, prompt + json.dumps(lines)[1:-1]))
            sessions[name] = {"session_id": transcript.stem, "transcript_path": str(transcript)}
    for name in ("alpha", "beta"):
        track.start_spawn(run, f"{name}-1")
        track.handle_hook(sessions[name] | {"hook_event_name": "Stop"})
        track.end_spawn(run, f"{name}-1")
    track.close(run)
    track.handle_hook(sessions["driver"] | {"hook_event_name": "SessionEnd"})

    def processed(*agents):
        return sum(served_tokens(row) - int(row["output"]) for row in truth(capture) if row["agent"] in agents)

    assert spawn_tokens(run) == {"alpha-1": processed("alpha"), "beta-1": processed("beta", "delta")}
    assert total(run) == (processed("driver", "alpha", "beta", "delta"), "exact")
    assert accounting(run)["conductor_tokens"]["legs"] == 1


def test_a_teammate_that_names_no_run_is_unattributed(run):
    lead = started(run)
    Teammate(lead, 10, "").finish(2000)
    lead.user("Alpha is idle.")
    lead.bash(1, lambda: track.close(run))
    lead.finish(2)
    assert total(run) == (2113, "exact")
    assert accounting(run)["tokens"]["unattributed_total"]["value"] == 2000


def test_the_run_waits_for_a_teammate_that_is_still_at_work(run):
    lead = started(run)
    track.start_spawn(run, "alpha-1")
    alpha = Teammate(lead, 10, header(run, "alpha-1"))
    alpha.bash(1000, str)
    close(lead, run)
    assert total(run) == (1113, "partial")
    alpha.finish(2000)
    lead.user("Alpha is idle.")
    lead.finish(30)
    assert total(run) == (3143, "exact")


def test_a_teammate_may_conduct_a_run_of_its_own(run, monkeypatch):
    alpha = Teammate(Session(), 10, "")
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", alpha.id)
    alpha.bash(100, lambda: track.start(run))
    alpha.bash(1, lambda: track.close(run))
    alpha.finish(2)
    assert total(run) == (103, "exact")


def test_a_workflows_agent_takes_its_attempt_from_its_task_and_the_run_waits_for_the_workflow(run):
    lead = started(run)
    track.start_spawn(run, "alpha-1")
    running = [{"id": "w1", "type": "workflow", "status": "running"}]
    track.end_spawn(run, "alpha-1")
    track.start_spawn(run, "alpha-2")
    agent = Child(lead, f"[Workflow harness — user request] Relayed:\n  RUN_DIR: {run}\n  Attempt ID: alpha-1", None)
    agent.user(f"[Workflow harness — computed task] The task:\n  RUN_DIR: {run}\n  Attempt ID: alpha-2\n  Check.")
    agent.say(1000)
    agent.stop()
    track.end_spawn(run, "alpha-2")
    lead.bash(1, lambda: track.close(run))
    lead.say(2)
    track.handle_hook(lead.payload(background_tasks=running))
    assert spawn_tokens(run) == {"alpha-1": None, "alpha-2": 1000}
    assert "final leg" in note(run)


def test_a_session_that_exits_in_mid_work_has_no_end(run):
    lead = started(run)
    lead.bash(1, lambda: track.close(run))
    lead.end()
    assert (total(run), note(run)) == ((101, "partial"), "session shows no end")


def rewrite_calls(session, change):
    lines = [json.loads(line) for line in session.path.read_text().splitlines()]
    for line in lines:
        if line["type"] == "assistant":
            change(line["message"]["usage"])
    session.path.write_text("".join(json.dumps(line) + "\n" for line in lines))


def test_counts_that_cannot_be_true_are_doubted_live_as_in_a_batch(run):
    lead = started(run, 5000)
    lead.bash(6000, lambda: track.close(run))
    lead.say(7000)
    rewrite_calls(lead, lambda usage: usage.update(input_tokens=usage["cache_read_input_tokens"]))
    lead.stop()
    assert "seems to hold the cached tokens" in note(run)
    assert analyse(run).runs["tokens"].item() is None
    lead.path.unlink()
    assert analyse(run).runs["tokens"].item() is None


def test_a_region_outlives_the_transcript(run):
    lead = started(run, 5000)
    lead.bash(6000, lambda: track.close(run))
    lead.say(7000)
    rewrite_calls(lead, lambda usage: usage.update(inference_geo="us"))
    lead.stop()
    before = analyse(run).runs["cost_usd"].item()
    lead.path.unlink()
    assert analyse(run).runs["cost_usd"].item() == pytest.approx(before)


def test_a_run_that_is_not_over_has_an_estimate_and_one_that_is_has_an_ending(run):
    session = started(run, 100)
    session.spawn(run, "analyst-1", 200, 1000)
    track.start_spawn(run, "builder-1")
    session.delegate(300, header(run, "builder-1"), 2000)
    session.finish(400)
    figures = ("tokens", "tokens_known", "tokens_estimate", "ending")
    so_far = 4000 + 6 * OUTPUT
    assert analyse(run).runs[figures].row(0) == (None, so_far, so_far, None)

    track.end_spawn(run, "builder-1")
    session.bash(500, lambda: track.close(run))
    session.stop(last_assistant_message="Not on disk yet.")
    tokens, known, estimate, ending = analyse(run).runs[figures].row(0)
    assert (tokens, known, ending) == (None, so_far + 500 + OUTPUT, "finished")
    assert 500 + 2 * OUTPUT <= estimate - known < 600  # one more call, on the last prompt, reply and result
