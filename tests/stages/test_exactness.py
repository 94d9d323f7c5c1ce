"""Exact is earned: a reader that says nothing gets no exact run, and each condition can fail alone."""

import types

import polars as pl
import pytest

import fullcount
from fullcount import formats
from fullcount.formats.evidence import Agent, Call, Total
from fullcount.formats.kit import writers
from fullcount.formats.kit.failures import was_free
from fullcount.study import Writer
from support import analyse, cli, write

MODEL = "claude-sonnet-4-5"


def call(name="c1", fresh=100, read=0, output=10, **more):
    counts = {"input_tokens": fresh, "cache_write_tokens": 0, "cache_read_tokens": read, "output_tokens": output}
    return Call(call_id=name, agent_id="a", model=MODEL, **counts | more)


def total(fresh, output=10, **more):
    counts = {"input_tokens": fresh, "cache_write_tokens": 0, "cache_read_tokens": 0, "output_tokens": output}
    return Total(agent_id="a", scope="session", model=MODEL, **counts | more)


@pytest.fixture
def counted(tmp_path, monkeypatch):
    """The result of a reader that reports these records."""

    def count(*records, writer="table", finished=True, study=""):
        def read(source, evidence):
            evidence.writer = writer
            evidence.agents.append(Agent(agent_id="a", finished=finished))
            for record in records:
                getattr(evidence, f"{type(record).__name__.lower()}s").append(record)

        reader = types.SimpleNamespace(recognises=lambda source: True, read=read)
        monkeypatch.setattr(formats, "modules", lambda: {"made_up": reader})
        write(tmp_path / "log.txt", "log")
        write(tmp_path / "study.toml", f'[[transcripts]]\npath = "log.txt"\n{study}')
        return analyse(tmp_path, workers=1)

    return count


def figures(result):
    return result.runs["tokens", "tokens_known", "tokens_estimate"].row(0)


def reasons(result):
    return sorted(result.ledger.filter(kind="gap")["reason"])


def test_a_reader_that_says_nothing_gets_no_exact_run(counted):
    result = counted(call(), writer=None, finished=None)
    assert result.runs["confidence"].item() == "unavailable"
    assert reasons(result) == ["session shows no end", "the counts are from an unnamed writer, which is not verified"]
    assert figures(counted(call())) == (110, 110, 110)


def test_an_unverified_count_is_an_estimate_and_never_a_floor(counted):
    result = counted(call(), writer="my-agent")
    assert figures(result) == (None, 0, 110)
    assert result.runs["cost_usd", "cost_known_usd", "cost_estimate_usd"].row(0) == (None, 0, 0.00045)
    assert result.calls["usage_status", "total_tokens"].row(0) == ("unverified", None)
    assert result.ledger["kind", "estimate_method"].rows() == [("gap", "as stated")]


def test_the_study_file_can_vouch_for_a_writer(counted):
    assert figures(counted(call(), writer="my-agent", study='[[writers]]\nname = "my-agent"')) == (110, 110, 110)


def test_an_unverified_writers_own_dollars_stay_a_record(counted):
    runs = counted(call(cost_reported_usd=0.5), writer="my-agent").runs
    assert runs["tokens", "cost_usd", "cost_known_usd", "price_status"].row(0) == (None, 0.5, 0.5, "estimated")


def test_a_verified_total_is_an_end_and_makes_unverified_calls_right(counted):
    assert figures(counted(call(), total(100), finished=None)) == (110, 110, 110)
    assert figures(counted(call(writer="converter"), total(150))) == (160, 160, 160)


def test_an_unverified_total_proves_nothing(counted):
    placeholder = call(output=None, output_floor=1)
    assert figures(counted(placeholder, total(100, 1, writer="converter")))[:2] == (None, 101)
    assert figures(counted(placeholder, total(100, 40, writer="converter"))) == (None, 101, 140)


def test_a_total_closes_a_lost_child_only_if_it_has_room_for_one(counted):
    child = Agent(agent_id="b", parent_id="a", logged=False)
    assert figures(counted(call(), child, total(150)))[0] is None
    assert figures(counted(call(), child, total(5000)))[0] == 5010


def test_no_work_is_done_on_zero_tokens(counted):
    assert figures(counted(total(0, 0))) == (None, 0, None)
    assert figures(counted(call(fresh=0))) == (None, 0, None)
    assert figures(counted(total(0, 0, true_zero=True))) == (0, 0, 0)


@pytest.mark.parametrize(
    "prompts",
    [[(7000, 7000), (9002, 9000)], [(5000, 1000), (7000, 4990), (9000, 6990), (12000, 8990)]],
    ids=["equal to it", "read back by the next call"],
)
def test_an_input_is_not_its_own_cache_again(counted, prompts):
    calls = [call(f"c{line}", fresh, read, line=line) for line, (fresh, read) in enumerate(prompts)]
    assert figures(counted(*calls)) == (None, 0, sum(fresh + 10 for fresh, _ in prompts))


def test_a_long_conversation_behind_a_cached_system_prompt_is_possible(counted):
    calls = [call(f"c{line}", 4000 + 300 * line, 3900, line=line) for line in range(6)]
    assert figures(counted(*calls))[0] == 51_960


def test_a_cut_off_runs_timestamps_are_a_lower_bound(counted):
    times = {"started": "2026-01-01T00:00:00Z", "ended": "2026-01-01T00:01:00Z"}
    for finished, wall in ((True, 60), (False, None)):
        result = counted(call(), Agent(agent_id="a", **times), finished=finished)
        assert result.runs["wall_s", "wall_known_s"].row(0) == (wall, 60)
        assert result.arms["wall_s", "wall_known_s"].row(0) == (wall, 60)


@pytest.mark.parametrize(
    ("provider", "model", "more", "status", "dollars"),
    [
        (None, MODEL + "-20250929", {}, "priced", 0.3),
        ("anthropic", "claude-opus-4-6", {"modifier": "region:us"}, "priced", 0.55),
        (None, "us.anthropic.claude-sonnet-4-5-20250929-v1:0", {}, "priced", 0.33),
        ("amazon-bedrock", "global.anthropic.claude-sonnet-4-5-20250929-v1:0", {}, "priced", 0.3),
        ("azure", "gpt-5", {}, "priced", 0.125),
        ("anthropic", "claude-opus-4-8-fast", {}, "priced", 1.0),
        ("aws.bedrock", "anthropic.claude-sonnet-4-5-20250929-v1:0", {}, "estimated", None),
        ("my-gateway", MODEL, {}, "estimated", 0.3),
        ("openrouter", "anthropic/claude-sonnet-4.5", {}, "estimated", 0.3),
        (None, MODEL + "-distilled", {}, "estimated", 0.3),
        (None, "glm-5.1", {}, "estimated", None),
        ("openai", "gpt-5", {"modifier": "audio tokens"}, "estimated", 0.125),
        ("ollama", "deepseek-r1", {}, "unpriced", None),
        (None, "deepseek-r1:14b", {}, "unpriced", None),
    ],
)
def test_priced_is_earned(counted, provider, model, more, status, dollars):
    row = call(fresh=100_000, output=0, provider=provider, **more)
    row.model = model
    run = counted(row).runs.row(0, named=True)
    assert run["price_status"] == status
    assert run["cost_known_usd"] == (run["cost_usd"] if status == "priced" else 0)
    assert dollars is None or run["cost_usd"] == pytest.approx(dollars)


def test_an_estimate_is_no_floor_and_makes_no_arm_certainly_dearer(tmp_path):
    write(tmp_path / "a.csv", f"arm,instance,model,input_tokens,output_tokens\na,t,{MODEL},100000,0\n")
    header = "arm,instance,model,input_tokens,cache_read_tokens,cache_write_tokens,output_tokens"
    write(tmp_path / "b.csv", f"{header}\nb,t,{MODEL},50000,0,0,0\n")
    result = analyse(tmp_path / "a.csv", tmp_path / "b.csv")
    assert result.arms["cost_usd", "cost_known_usd", "cost_upper_usd"].rows() == [(0.3, 0.03, None), (0.15,) * 3]
    ratio = result.ratios.filter(metric="cost_usd", denominator="raw").row(0, named=True)
    assert (ratio["ratio"], ratio["estimated"], ratio["cheaper_is_certain"]) == (0.5, True, False)
    assert "about $0.30" in str(result)


def graded(results):
    rows = [{"arm": arm, "instance": i, "resolved": r} for arm in results for i, r in enumerate(results[arm])]
    return fullcount.from_runs(rows, baseline="a")


def test_an_arm_with_no_grades_has_no_rate_and_no_verdict():
    result = graded({"a": [True] * 9, "b": [None] * 9})
    assert result.comparisons["verdict", "p_value"].rows() == [(None, None)] * 2
    assert result.arms["resolved_raw"].to_list() == [9, None]
    assert result.rates.filter(arm="b")["rate"].null_count() == 2
    assert "No run of b has a valid grade" in str(result)


def test_a_verdict_must_hold_without_the_ungraded_runs():
    assert graded({"a": [True] * 9, "b": [False] + [None] * 8}).comparisons["verdict"].to_list() == ["undecided"] * 2
    assert graded({"a": [True] * 9, "b": [False] * 8 + [None]}).comparisons["verdict"].to_list() == ["worse"] * 2


def test_outcomes_that_match_no_usage_are_listed(tmp_path):
    write(tmp_path / "u.csv", "instance,total_tokens\nt1,100\n")
    write(tmp_path / "o.csv", "instance,resolved\ntask-1,true\nt1,true\n")
    write(tmp_path / "study.toml", '[[usage]]\npath = "u.csv"\n[[outcomes]]\npath = "o.csv"\n')
    assert analyse(tmp_path).problems["file", "line", "kind"].rows() == [("o.csv", 2, "unmatched")]


def test_spend_in_no_run_leaves_the_study_unknown(tmp_path):
    write(
        tmp_path / "logs/u.csv",
        f"instance,model,input_tokens,cache_read,cache_write,output_tokens\nt,{MODEL},9,0,0,1\n",
    )
    write(tmp_path / "logs/other.json", '{"steps": [{"usage": {"in_tokens": 5000}}]}')
    result = fullcount.run(tmp_path / "logs", out=tmp_path / "out", report=False)
    assert result.studies["tokens", "tokens_known", "unplaced"].row(0) == (None, 10, 1)
    assert "No usage is known to be missing" not in str(result)
    assert cli("check", tmp_path / "out").returncode == 1


@pytest.mark.parametrize(
    ("error", "status", "free"),
    [
        ("", 429, True),
        ("", 504, False),
        ("RateLimitError", 408, False),
        ("Error code: 400 - too long", None, True),
        ("InternalServerError: status 504", None, False),
        ("529 overloaded", None, True),
        ("litellm.AuthenticationError: no key", None, True),
        ("connection reset", None, False),
        (None, None, False),
    ],
)
def test_only_a_refusal_is_free(error, status, free):
    assert was_free(error, status) is free


def test_a_row_covers_its_versions_and_providers_only():
    rows = [Writer(name="w", since="1.2", before="1.10", providers=["anthropic"])]

    def doubt(version, provider):
        return writers.doubt(writers.find("w", version, provider, vouched=rows).name, rows)

    assert doubt("1.9.3", "Anthropic.messages") is None
    assert all(doubt(*other) for other in [("1.10", "anthropic"), (None, "anthropic"), ("1.5", "openai")])


def test_every_verified_writer_says_how():
    assert pl.Series([row.verified for row in writers.table()]).null_count() == 0
