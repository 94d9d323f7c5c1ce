"""A harness's total is held against its calls. What they do not explain is an aggregate."""

from stage_support import agent, call, runs, tables, total

LOST_CHILD = {"parent_id": "a", "logged": False}


def entries(*records):
    return tables(*records)["ledger"]["kind", "role", "tokens_known"].rows()


def test_a_total_that_equals_its_calls_adds_nothing():
    assert entries(agent("a"), call("1", "a"), total("a", 100, 10)) == [("call", "driver", 110)]


def test_what_a_total_has_beyond_its_calls_is_an_aggregate():
    found = entries(agent("a"), call("1", "a"), total("a", 150, 15))
    assert found == [("call", "driver", 110), ("aggregate", "driver", 55)]


def test_a_total_makes_good_a_placeholder():
    assert runs(agent("a"), call("1", "a", output=None, output_floor=1), total("a", 100, 40)) == [("default/a/1", 140)]


def test_a_total_covers_a_lost_child_only_if_it_has_room_for_one():
    records = agent("a"), agent("b", **LOST_CHILD), call("1", "a")
    assert entries(*records, total("a", 2100, 10, scope="session"))[1] == ("aggregate", "worker", 2000)
    assert entries(*records, total("a", 100, 10, scope="session"))[1] == ("gap", "worker", 0)


def test_nested_totals_count_once():
    totals = total("b", 700, 0), total("a", 800, 10, scope="session")
    assert runs(agent("a"), agent("b", parent_id="a"), call("1", "a"), *totals) == [("default/a/1", 810)]


def test_only_the_latest_state_of_a_counter_stands():
    assert runs(agent("a"), total("a", 100, 10, series="s"), total("a", 300, 30, series="s")) == [("default/a/1", 330)]


def test_a_total_below_its_calls_is_stale_and_one_that_also_exceeds_them_is_a_gap():
    assert runs(agent("a"), call("1", "a"), total("a", 50, 5)) == [("default/a/1", 110)]
    assert runs(agent("a"), call("1", "a"), total("a", 50, 99)) == [("default/a/1", None)]
