"""Each session and outcome gets one run: an arm, an instance, an attempt and a try."""

import pytest

from fullcount.common.errors import InputError
from fullcount.formats.evidence import Outcome
from stage_support import agent, call, runs, tables


def session(name, **place):
    return agent(name, **place), call(name, name)


def test_a_child_is_in_its_sessions_run():
    assert runs(*session("a", arm="team", instance="x"), *session("b", parent_id="a")) == [("team/x/1", 220)]


def test_sessions_that_name_one_run_add_up_and_unnamed_ones_stay_apart():
    assert runs(*session("a", instance="x"), *session("b", instance="x")) == [("default/x/1", 220)]
    assert runs(*session("a"), *session("b")) == [("default/a/1", 110), ("default/b/1", 110)]


def test_attempt_labels_are_numbered_in_natural_order():
    late, early = session("a", instance="x", attempt="run10"), session("b", instance="x", attempt="run2")
    assert tables(*late, *early)["agents"]["agent_id", "run_id"].rows() == [("b", "default/x/1"), ("a", "default/x/2")]


def test_a_later_try_supersedes_and_takes_the_grade():
    tries = *session("a", instance="x", try_label="1"), *session("b", instance="x", try_label="2")
    found = runs(*tries, Outcome(instance="x", resolved=True), columns=["run_id", "superseded", "resolved"])
    assert found == [("default/x/1#try1", True, None), ("default/x/1", False, True)]


def test_a_grade_without_a_log_is_a_run_of_unknown_spend():
    found = runs(*session("a", instance="x"), Outcome(instance="y", resolved=True))
    assert found == [("default/x/1", 110), ("default/y/1", None)]


def test_a_grade_that_could_be_either_arms_is_refused():
    arms = *session("a", arm="solo", instance="x"), *session("b", arm="team", instance="x")
    with pytest.raises(InputError, match="log:5: the outcome of `x` names no arm"):
        tables(*arms, Outcome(instance="x", resolved=True))


def test_a_run_that_the_provider_refused_is_no_loss():
    refused = agent("a", instance="x", ending="provider_error"), Outcome(instance="x", resolved=False)
    cut_short = *session("b", instance="y", ending="provider_error"), Outcome(instance="y", resolved=False)
    result = tables(*refused, *cut_short)
    assert result["runs"]["valid"].to_list() == [False, True]
    assert result["exclusions"]["instance", "reason"].rows() == [("x", "the provider refused the run")]


def test_a_run_with_no_grade_names_the_grade_that_is_spelled_nearly_alike():
    logs = (*session("s1", arm="a", instance="fix-login"), *session("s2", arm="a", instance="other"))
    result = tables(*logs, Outcome(arm="a", instance="Fix_Login", resolved=True))
    assert result["exclusions"]["instance", "reason"].rows() == [
        ("fix-login", "no grade; is that of `a/Fix_Login/1` meant for it?"),
        ("other", "no grade"),
    ]
