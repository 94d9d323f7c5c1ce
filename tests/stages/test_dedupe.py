"""A call counts once, however many records repeat it."""

from stage_support import agent, call, runs, tables


def test_two_records_of_a_call_are_one_call():
    calls = tables(agent("a"), call("1", "a"), call("1", "a"))["calls"]
    assert calls["total_tokens", "records"].rows() == [(110, 2)]


def test_the_record_with_final_counts_wins_over_a_placeholder():
    assert runs(agent("a"), call("1", "a", output=None, output_floor=1), call("1", "a")) == [("default/a/1", 110)]


def test_a_fork_does_not_pay_again_for_the_history_that_it_copied():
    records = agent("a"), agent("b"), call("1", "a"), call("1", "b", copy=True), call("2", "b", 200)
    assert runs(*records) == [("default/a/1", 110), ("default/b/1", 210)]


def test_a_call_that_two_runs_claim_counts_in_the_earlier_and_is_listed():
    early, late = call("1", "b", timestamp="2026-01-01T00:00:00Z"), call("1", "a", timestamp="2026-01-01T00:00:09Z")
    result = tables(agent("a"), agent("b"), late, early, call("2", "a", 200))
    assert result["runs"]["tokens_known"].to_list() == [210, 110]
    assert result["problems"]["kind"].to_list() == ["shared_usage"]


def test_an_id_that_a_gateway_reused_is_told_apart_by_its_prompt():
    records = call("1", "a", 100, reusable_id=True), call("1", "a", 300, reusable_id=True)
    assert runs(agent("a"), *records) == [("default/a/1", 420)]


def test_records_that_disagree_are_listed():
    result = tables(agent("a"), call("1", "a", output=10), call("1", "a", output=30))
    assert (result["calls"].height, result["problems"]["kind"].to_list()) == (1, ["disagreement"])
