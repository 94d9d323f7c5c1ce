import pytest

from harness_data import save, tau2_launch, tau2_simulation
from support import analyse


def run_of(tmp_path, simulation, **launch):
    return analyse(save(tmp_path / "results.json", tau2_launch([simulation], **launch)), basis="total")


def test_launches_give_arms_instances_and_attempts(tmp_path):
    save(tmp_path / "a.json", tau2_launch([tau2_simulation("a"), tau2_simulation("b", trial=1, reward=0.0)]))
    save(tmp_path / "b.json", tau2_launch([tau2_simulation("c")], time="2026-06-01T08:00:00"))
    save(tmp_path / "c.json", tau2_launch([tau2_simulation("d")], domain="retail"))
    save(tmp_path / "d.json", tau2_launch([tau2_simulation("e")], model="gpt-5"))
    assert analyse(tmp_path, basis="total").runs["arm", "instance", "attempt", "resolved", "tokens"].rows() == [
        ("gpt-4.1-mini", "airline/0", 1, True, 4400),
        ("gpt-4.1-mini", "airline/0", 2, False, 4400),
        ("gpt-4.1-mini", "airline/0", 3, True, 4400),
        ("gpt-4.1-mini", "retail/0", 1, True, 4400),
        ("gpt-5", "airline/0", 1, True, 4400),
    ]


def test_the_simulated_user_is_a_judge_and_the_greeting_no_call(tmp_path):
    result = run_of(tmp_path, tau2_simulation("a"))
    calls = result.calls.sort("total_tokens")["role", "model", "cache_read_tokens"].rows()
    assert calls == [
        ("judge", "gpt-4.1", 100),
        ("judge", "gpt-4.1", 150),
        *[("driver", "gpt-4.1-mini", n) for n in (250, 500)],
    ]
    assert result.tables["tools"]["tool", "uses"].rows() == [("get_user", 1)]


def test_old_results_have_a_total_and_no_cache_split(tmp_path):
    simulation = tau2_simulation("a")
    for message in simulation["messages"]:
        message["raw_data"] = {"finish_reason": "stop"}
    result = run_of(tmp_path, simulation)
    assert (result.runs["tokens"].item(), result.calls["cache_read_tokens"].count()) == (4400, 0)


@pytest.mark.parametrize(
    "change",
    [
        lambda run: run["messages"].pop(),
        lambda run: run["messages"].pop(2),
        lambda run: run["messages"][4].update(usage=None, raw_data=None),
        lambda run: run["reward_info"].update(nl_assertions=[{"met": True}]),
        lambda run: run.update(hallucination_retries_used=1),
        lambda run: run.update(termination_reason="unexpected_error"),
    ],
)
def test_spend_that_is_not_in_the_messages_is_a_gap(tmp_path, change):
    change(simulation := tau2_simulation("a"))
    assert run_of(tmp_path, simulation).runs["tokens", "resolved"].rows() == [(None, True)]


def test_a_custom_agents_counts_are_an_estimate(tmp_path):
    runs = run_of(tmp_path, tau2_simulation("a"), agent="planner").runs
    assert runs["tokens", "tokens_known", "tokens_estimate"].rows() == [(None, 1100, 4400)]


def test_an_infrastructure_error_excludes(tmp_path):
    failed = tau2_simulation("a", reward=0.0) | {"termination_reason": "infrastructure_error", "messages": []}
    assert run_of(tmp_path, failed).runs["tokens", "valid"].rows() == [(None, False)]


def test_simulations_in_files_of_their_own(tmp_path):
    index = [{"id": "a", "task_id": "0", "trial": 0}, {"id": "gone", "task_id": "1", "trial": 0}]
    save(tmp_path / "results.json", tau2_launch([]) | {"simulation_index": index})
    save(tmp_path / "simulations/a.json", tau2_simulation("a"))
    result = analyse(tmp_path, basis="total")
    assert result.runs["instance", "tokens"].rows() == [("airline/0", 4400), ("airline/1", None)]
    assert result.problems.is_empty()
