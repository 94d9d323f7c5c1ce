"""What each tool's results add to later prompts, and what the cache missed."""

import random

import pytest

from claude_lines import prompt, reply, tool_result, usage
from support import analyse, write

INPUT, WRITE, READ = 3e-6, 3.75e-6, 0.3e-6  # dollars a token


def step(name, counts, time, **results):
    """A call that uses these tools, then their results in reverse order, of so many bytes on disk."""
    uses = [{"type": "tool_use", "id": name + tool, "name": tool, "input": {"path": "secret"}} for tool in results]
    return [
        reply(name, counts, stop="tool_use" if uses else "end_turn", content=uses, time=time),
        *(tool_result(name + tool, text="x" * (size - 2), time=time) for tool, size in reversed(results.items())),
    ]


def count(folder, *steps):
    write(folder / "s1.jsonl", [prompt(), *(line for lines in steps for line in lines)])
    return analyse(folder, basis="total")


def tools(result, column="uses"):
    return dict(result.tools.select("tool", column).iter_rows())


def test_a_result_is_paid_for_in_each_later_prompt(tmp_path):
    result = count(
        tmp_path,
        step("a", usage(0, 1000, 0, 100), 1, Read=900),
        step("b", usage(0, 400, 1000, 100), 2, Bash=150),
        step("c", usage(0, 150, 1400, 10), 3),
    )
    assert tools(result, "tokens_estimate") == {"Read": 2 * 300, "Bash": 50}
    assert tools(result, "cost_estimate_usd") == pytest.approx({"Read": 300 * (WRITE + READ), "Bash": 50 * WRITE})
    assert result.runs.select("peak_context_tokens", "cache_miss_tokens", "cache_miss_usd").row(0) == (1550, 0, 0)


def test_parallel_results_share_the_growth_by_their_sizes(tmp_path):
    result = count(tmp_path, step("a", usage(1000, output=100), 1, Read=900, Grep=300), step("b", usage(1500), 2))
    assert tools(result, "tokens_estimate") == {"Read": 300, "Grep": 100}


def test_a_compaction_takes_results_out_of_the_prompt(tmp_path):
    sizes = 1000, 1400, 1500, 600, 700
    steps = [
        step(f"c{i}", usage(size, output=100), i + 1, **{"Read": 9} if i == 0 else {}) for i, size in enumerate(sizes)
    ]
    assert tools(count(tmp_path, *steps), "tokens_estimate") == {"Read": 2 * 300}


def test_a_cache_miss_costs_what_a_hit_would_have_saved(tmp_path):
    result = count(tmp_path, step("a", usage(0, 1000, 0), 1, Read=9), step("b", usage(0, 1100, 200), 2))
    assert result.runs.select("cache_miss_tokens", "cache_miss_usd").row(0) == (
        800,
        pytest.approx(800 * (WRITE - READ)),
    )


def test_a_use_counts_once_however_often_it_is_written(tmp_path):
    first, last = step("a", usage(1000), 1, Read=90), step("b", usage(1200), 2, Bash=9)[:1]
    write(tmp_path / "copy" / "s1.jsonl", [prompt(), *first])
    assert tools(count(tmp_path, first, first, last)) == {"Read": 1, "Bash": 1}


def test_uses_that_a_gateway_gave_one_id_all_count(tmp_path):
    use = {"type": "tool_use", "id": "call_0", "name": "Bash", "input": {}}
    calls = [reply(name, usage(1000), stop="tool_use", content=[use]) for name in "abc"]
    assert tools(count(tmp_path, [calls[0], tool_result("call_0"), *calls[1:]])) == {"Bash": 3}


def test_arguments_in_a_tools_name_are_not_kept(tmp_path):
    result = count(tmp_path, step("a", usage(1000), 1, **{'Bash command="cat secret"\n': 9}))
    assert tools(result) == {"(malformed name)": 1}


@pytest.mark.parametrize("seed", range(3))
def test_tools_never_account_for_more_than_the_prompts_hold(tmp_path, seed):
    chance, size, steps, uses = random.Random(seed), 1000, [], 0
    for time in range(1, 30):
        results = {
            tool: chance.randint(2, 5000) for tool in chance.sample(["Read", "Bash", "Grep"], chance.randint(0, 3))
        }
        steps.append(step(f"c{time}", usage(size, output=chance.randint(1, 300)), time, **results))
        size, uses = 1000 if chance.random() < 0.1 else size + chance.randint(0, 2000), uses + len(results)
    result = count(tmp_path, *steps)
    assert result.tools["uses"].sum() == uses
    assert 0 < result.tools["tokens_estimate"].sum() < result.calls["input_tokens"].sum()
    assert result.tools["cost_estimate_usd"].sum() == pytest.approx(
        result.tools["tokens_estimate"].sum() * INPUT, rel=1e-3
    )


def test_what_a_tool_added_is_unknown_where_the_next_prompt_has_no_count(tmp_path):
    lost = step("b", usage(), 2)
    lost[0]["message"].pop("usage")
    result = count(tmp_path, step("a", usage(1000), 1, Bash=300), lost)
    assert result.tools["tool", "uses", "tokens_estimate", "cost_estimate_usd"].rows() == [("Bash", 1, None, None)]
