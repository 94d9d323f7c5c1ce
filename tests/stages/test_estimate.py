"""An estimate comes from the run's own evidence, and stands beside the null, never in it."""

import importlib
import random
import runpy
import tarfile

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from claude_lines import prompt, reply, spawn, tool_result, usage
from support import CAPTURES, PUBLIC, ROOT, analyse, needs_public, served_tokens, truth, write

GROWTH, SIZE, AROUND = "growth of the next prompt", "size of the reply", "calls around it"
STOPPED = "stopped with its log"


def text(size):
    """A block of that many bytes on disk, quotes included."""
    return {"type": "text", "text": "x" * (size - 2)}


def step(name, fresh, output=None, *, wrote=300, result=600, time=1, **fields):
    """A call to a tool, and its result. Without `output`, the count on disk is a placeholder."""
    blocks = [text(wrote - 102), {"type": "tool_use", "id": name, "name": "Bash", "input": {}}]
    counts = usage(fresh, output=output or 1)
    return [
        reply(name, counts, stop=output and "tool_use", content=blocks, time=time, **fields),
        tool_result(name, text="x" * (result - 2), time=time, **fields),
    ]


def answer(fresh, output=50, time=9, **fields):
    return reply("answer", usage(fresh, output=output), content=[text(90)], time=time, **fields)


def note(kind, time=5, **fields):
    return {"type": kind, "sessionId": "s1", "timestamp": f"2026-06-01T10:00:{time:02}.000Z"} | fields


def count(folder, *lines):
    write(folder / "s1.jsonl", [prompt(), *lines])
    return analyse(folder, basis="total")


def estimates(result):
    return result.ledger.filter(kind="gap").select("estimate_method", "tokens_estimate").rows()


def test_a_placeholder_takes_its_share_of_the_next_prompts_growth(tmp_path):
    result = count(tmp_path, *step("a", 1000), answer(1360))
    assert estimates(result) == [(GROWTH, 119)]  # a third of 360, less the placeholder
    assert result.runs.select("tokens", "tokens_known", "tokens_estimate").row(0) == (None, 2411, 2530)
    cost = result.runs.row(0, named=True)
    assert cost["cost_usd"] is None
    assert cost["cost_estimate_usd"] - cost["cost_known_usd"] == pytest.approx(119 * 15e-6)


@pytest.mark.parametrize(
    ("result", "grown", "output"),
    [(600, 50_000, 200), (900_000, 1600, 50), (900_000, 30, 30)],
    ids=["text that is in no result", "an image", "never more than the growth"],
)
def test_the_share_must_fit_the_size_of_the_reply(tmp_path, result, grown, output):
    assert estimates(count(tmp_path, *step("a", 1000, result=result), answer(1000 + grown))) == [(GROWTH, output - 1)]


def test_with_no_next_prompt_a_token_is_three_bytes(tmp_path):
    last = reply("a", usage(1000, output=1), stop=None, content=[text(600)])
    assert estimates(count(tmp_path, last)) == [(SIZE, 199)]


def test_hidden_thinking_is_measured_by_its_signature(tmp_path):
    thinking = {"type": "thinking", "thinking": "", "signature": "x" * 1198}
    last = reply("a", usage(1000, output=1), stop=None, content=[thinking, text(300)])
    assert estimates(count(tmp_path, last)) == [(SIZE, 399)]


def test_an_estimate_is_never_below_the_placeholder(tmp_path):
    last = reply("a", usage(1000, output=500), stop=None, content=[text(30)])
    assert estimates(count(tmp_path, last)) == [(SIZE, 0)]


def test_another_models_prompt_is_no_measure(tmp_path):
    assert estimates(count(tmp_path, *step("a", 1000), answer(1360, model="claude-opus-4-6"))) == [(SIZE, 99)]


def test_a_log_written_twice_gives_the_same_estimate(tmp_path):
    lines = [*step("a", 1000), reply("b", usage(1360, output=1), stop=None, content=[text(600)], time=3)]
    assert estimates(count(tmp_path / "twice", *lines, *lines)) == estimates(count(tmp_path / "once", *lines))


def test_a_failed_request_was_as_large_as_its_retry(tmp_path):
    failure = note("system", subtype="api_error", error={"status": 504})
    assert estimates(count(tmp_path, *step("a", 1000, 100), failure, answer(1300, 60))) == [(AROUND, 1300 + 80)]


def test_an_unanswered_last_request_held_the_last_call_and_its_results(tmp_path):
    lines = *step("a", 1000, 100), *step("b", 1300, 100, result=450, time=2), note("api-request", id="r")
    assert set(estimates(count(tmp_path, *lines))) == {(AROUND, 1300 + 100 + 150 + 100), (STOPPED, 0)}


def test_a_compaction_read_the_context_and_wrote_what_replaced_it(tmp_path):
    calls = *step("a", 1000, 100), *step("b", 9000, 100, time=2)
    result = count(tmp_path, *calls, note("system", subtype="compact_boundary"), answer(1700))
    assert estimates(result) == [(AROUND, 9000 + 100 + 200 + 700)]
    assert result.roles.filter(role="side")["tokens_estimate"].to_list() == [10_000]


def test_a_log_that_stops_in_mid_task_stopped_with_its_agent(tmp_path):
    result = count(tmp_path, *step("a", 1000, 100))
    assert estimates(result) == [(STOPPED, 0)]
    assert result.runs.select("tokens", "tokens_estimate").row(0) == (None, 1100)


def test_a_log_with_no_call_gives_nothing_to_go_on(tmp_path):
    assert count(tmp_path, note("api-request", id="r")).runs["tokens_estimate"].to_list() == [None]


@pytest.mark.parametrize(("parent_saw_it_finish", "expected"), [(True, None), (False, 1100 + 550)])
def test_a_childs_cut_log_is_a_lost_stretch_if_the_child_finished(tmp_path, parent_saw_it_finish, expected):
    child = [prompt(agentId="c1"), *step("c", 500, 50, agentId="c1")]
    write(tmp_path / "s1/subagents/agent-c1.jsonl", child)
    write(tmp_path / "s1/subagents/agent-c1.meta.json", [{"toolUseId": "toolu_1"}])
    rest = [tool_result(agentId="c1", status="completed"), answer(1200)] if parent_saw_it_finish else []
    result = count(tmp_path, reply("a", usage(1000, output=100), stop="tool_use", content=[spawn()]), *rest)
    assert result.runs.select("tokens", "tokens_estimate").rows() == [(None, expected)]


def test_a_lost_child_has_none_and_other_runs_do_not_stand_in(tmp_path):
    write(tmp_path / "s2.jsonl", [prompt(session="s2"), reply("z", session="s2")])
    asks = reply("a", stop="tool_use", content=[spawn()])
    result = count(tmp_path, asks, tool_result(agentId="c1", status="completed"), answer(1200))
    assert estimates(result) == [(None, None)]
    assert result.runs.sort("instance")["tokens_estimate"].to_list() == [None, 15]
    assert result.arms["tokens_estimate"].to_list() == [None]


@pytest.mark.parametrize(
    "name",
    ["claude-code/timeout-504", "codex/no-usage", "codex/cut-stream", "gemini/no-usage", "opencode/cut-stream"],
)
def test_a_real_harnesss_lost_call_is_estimated_near_what_was_served(name):
    run = analyse(CAPTURES / name / "logs", basis="total").runs.row(0, named=True)
    served = sum(served_tokens(row) for row in truth(CAPTURES / name) if row["agent"] not in ("title", "router"))
    assert run["tokens"] is None
    assert run["tokens_estimate"] > run["tokens_known"]
    assert run["tokens_estimate"] == pytest.approx(served, rel=0.15)


def damaged_study(folder, seed):
    chance = random.Random(seed)
    for arm in "ab":
        for task in range(6):
            session, lines, size = f"{arm}{task}", [], 1000
            for time in range(1, chance.randint(3, 6)):
                output = chance.choice([None, 80, 200]) if arm == "b" else 100
                lines += step(f"{session}-{time}", size, output, time=time, session=session)
                size += chance.randint(200, 900)
            if arm == "b" and chance.random() < 0.5:
                lines.append(note("api-request", 7, id=session, sessionId=session))
            else:
                lines.append(reply(session, usage(size), time=9, session=session))
            write(folder / f"{arm}/{task}/{session}.jsonl", [prompt(session=session), *lines])
    write(folder / "grades.csv", "arm,instance,resolved\n" + "".join(f"{a},{t},true\n" for a in "ab" for t in range(6)))
    return write(folder / "study.toml", '[[transcripts]]\npath = "{arm}/{instance}"\n[[outcomes]]\npath = "grades.csv"')


@pytest.mark.parametrize("seed", range(2))
def test_no_estimate_enters_a_count_a_ratio_or_a_bound(tmp_path, monkeypatch, seed):
    """With other estimates, every figure that is not called an estimate stays as it was."""
    study = damaged_study(tmp_path, seed)
    first = analyse(study)
    monkeypatch.setattr(importlib.import_module("fullcount.stages.ledger.estimate"), "BYTES_PER_TOKEN", 30)
    second = analyse(study)
    assert first.runs["tokens_estimate"].sum() > second.runs["tokens_estimate"].sum()
    for name in ("ledger", "calls", "runs", "roles", "arms", "ratios"):
        one, other = (getattr(result, name).select(pl.exclude("^.*estimate.*$")) for result in (first, second))
        assert_frame_equal(one, other)

    partial = first.runs.filter(pl.col("confidence") != "exact")
    assert partial.height > 2
    assert partial["tokens"].count() == partial["cost_usd"].count() == 0
    assert (partial["tokens_estimate"] > partial["tokens_known"]).all()
    ratios = first.ratios.filter(pl.col("metric").is_in(["tokens", "cost_usd"]))
    assert (ratios["ratio"].count(), ratios["estimate"].null_count()) == (0, 0)


@needs_public
def test_real_sessions_have_estimates_and_pass_the_back_test(tmp_path):
    with tarfile.open(PUBLIC / "claude-code-wild.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    runs = analyse(tmp_path).runs
    assert runs.height == 76
    assert runs["tokens_estimate"].count() >= 40
    backtest = runpy.run_path(str(ROOT / "benchmarks" / "backtest.py"))
    errors = backtest["overall"](backtest["backtest"](tmp_path, rounds=1))
    assert errors.height == 4
    assert errors["tokens"].abs().max() < 0.005
    assert errors["usd"].abs().max() < 0.03
