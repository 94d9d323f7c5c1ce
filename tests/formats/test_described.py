"""Any JSON by description: rows, names, what the counts mean, and calls."""

import json
import random

import pytest

import fullcount
from support import analyse, write


def described(folder, files, entry, section="runs"):
    for name, content in files.items():
        write(folder / name, content if isinstance(content, str) or name.endswith(".jsonl") else json.dumps(content))
    return analyse(write(folder / "study.toml", f"[[{section}]]\n{entry}"))


def counts(fresh, output=10, read=0):
    return {"input_tokens": fresh, "output_tokens": output, "cache_read_tokens": read}


def runs(result, *more):
    return result.runs["run_id", "tokens", *more].rows()


def test_names_come_from_the_path_keys_and_the_objects_around(tmp_path):
    def system(name, fresh):
        tries = {"run-1": {"ok": True, "usage": counts(fresh)}, "run-2": {"ok": False, "usage": counts(fresh + 1)}}
        return {"name": name, "total": counts(9999), "tasks": {"v1.2": tries}}

    entry = """path = "{model}.json"
        rows = "systems.*.tasks.{instance}.{attempt}"
        arm = "{model}/{../../name}"
        [runs.columns]
        resolved = "ok"
        input_tokens = "usage.input_tokens"
        output_tokens = "usage.output_tokens"
        cache_read_tokens = "usage.cache_read_tokens"
    """
    result = described(tmp_path, {"m.json": {"systems": [system("a", 100), system("b", 200)]}}, entry)
    assert result.runs["arm", "instance", "attempt", "tokens", "resolved"].rows() == [
        ("m/a", "v1.2", 1, 110, True),
        ("m/a", "v1.2", 2, 111, False),
        ("m/b", "v1.2", 1, 210, True),
        ("m/b", "v1.2", 2, 211, False),
    ]


def test_where_and_verdict_words_and_repeats_in_order(tmp_path):
    lines = [{"type": "run", "task": "t", "end": end, **counts(5)} for end in ("PASS", "error", None)]
    entry = """path = "r.jsonl"
        where = { type = "run" }
        attempt = "{nth}"
        columns = { resolved = "end" }
        resolved_if = ["pass"]
    """
    result = described(tmp_path, {"r.jsonl": [*lines, {"type": "sum", "task": "t", **counts(15)}]}, entry)
    assert result.runs["attempt", "tokens", "resolved"].rows() == [(1, 15, True), (2, 15, False), (3, 15, None)]


def test_a_map_of_bare_verdicts(tmp_path):
    entry = 'path = "g.json"\nrows = "{instance}"\ncolumns = { resolved = "value" }'
    result = described(tmp_path, {"g.json": {"a": True, "b": False}}, entry, "outcomes")
    assert result.runs["instance", "resolved"].rows() == [("a", True), ("b", False)]


def test_prompt_names_a_task_only_by_its_digest(tmp_path):
    records = [{"prompt": "my secret question", **counts(5)}]
    result = described(tmp_path, {"r.json": records}, 'path = "r.json"\ninstance = "{#prompt}"')
    assert result.runs["tokens"].to_list() == [15]
    assert "secret" not in str([table.rows() for table in result.tables.values()])


@pytest.mark.parametrize(
    ("meaning", "figures"),
    [
        ("input_holds_cache = true", (1010, 1010, 1010)),
        ("input_holds_cache = false", (1910, 1910, 1910)),
        ('input_holds_cache = "maybe"', (None, 1010, None)),
        ("input_holds_cache = true\nestimated = true", (None, 0, 1010)),
    ],
)
def test_what_the_counts_mean(tmp_path, meaning, figures):
    table = "task,prompt_tokens,cache_read_tokens,output_tokens\nt,1000,900,10\n"
    result = described(tmp_path, {"r.csv": table}, f'path = "r.csv"\n{meaning}')
    assert result.runs["tokens", "tokens_known", "tokens_estimate"].row(0) == figures


def test_parts_are_summed_and_one_without_counts_is_a_gap(tmp_path):
    records = [
        {"task": "whole", **counts(2), "phases": [counts(100), counts(2)]},
        {"task": "torn", "phases": [counts(100), {"error": "killed"}]},
    ]
    columns = ", ".join(f'{name} = "phases.*.{name}"' for name in counts(0))
    result = described(tmp_path, {"r.json": records}, f'path = "r.json"\ncolumns = {{ {columns} }}')
    assert runs(result, "tokens_known") == [("default/torn/1", None, 110), ("default/whole/1", 122, 122)]


def turn(prompt=None, **more):
    usage = {"prompt_tokens": prompt, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 40}}
    return {"role": "assistant", **({"usage": usage} if prompt else {}), **more}


@pytest.mark.parametrize(
    ("last", "tokens"),
    [({"role": "user"}, 220), (turn(), None), (turn(error="Error code: 400"), 220), (turn(error="timed out"), None)],
)
def test_calls_and_which_items_without_usage_are_gaps(tmp_path, last, tokens):
    record = {"model": "gpt-5", "messages": [{"role": "user"}, turn(100), turn(100), last]}
    result = described(tmp_path, {"a/t.json": record}, 'path = "{arm}/{instance}.json"\ncalls = "messages.*"')
    assert runs(result, "tokens_known") == [("a/t/1", tokens, 220)]
    calls = result.calls.drop_nulls("input_tokens")
    assert calls["model", "input_tokens", "cache_read_tokens", "output_tokens"].rows() == [("gpt-5", 60, 40, 10)] * 2


def test_a_runs_own_total_is_held_against_its_calls_and_not_added(tmp_path):
    record = {"task": "t", "passed": True, **counts(150, 30, 80), "messages": [turn(100), turn(100)]}
    result = described(tmp_path, {"r.json": [record]}, 'path = "r.json"\ncalls = "messages.*"')
    assert (runs(result, "resolved"), result.calls.height) == ([("default/t/1", 260, True)], 2)


def test_each_line_is_a_call_under_names_of_its_own(tmp_path):
    roles = enumerate(("lead", "worker", "worker"))
    lines = [{"step": step, "who": who, "in": 100, "hit": 50, "out": 5} for step, who in roles]
    entry = """path = "{instance}.jsonl"
        calls = "."
        call_columns = { role = "who", input_tokens = "in", cache_read_tokens = "hit", output_tokens = "out" }
        input_holds_cache = true
    """
    result = described(tmp_path, {"t.jsonl": lines, "u.jsonl": lines}, entry)
    assert result.roles["role", "tokens"].rows() == [("driver", 210), ("worker", 420)]


def test_a_crashed_or_cut_record_is_never_dropped(tmp_path):
    files = {"a.json": {"usage": counts(5)}, "b.json": {"error": "killed"}, "c.json": '{"usage": {"inp'}
    columns = ", ".join(f'{name} = "usage.{name}"' for name in counts(0))
    result = described(tmp_path, files, f'path = "{{instance}}.json"\ncolumns = {{ {columns} }}')
    assert runs(result) == [("default/a/1", 15), ("default/b/1", None), ("default/c/1", None)]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('rows = "result.*"', r"`rows = result\.\*` finds no row; its keys are results"),
        (
            'rows = "results.*"\ncolumns = { input_tokens = "input_tokenz" }',
            'Try columns = { input_tokens = "input_tokens" }',
        ),
        ('rows = "results.*"\ncalls = "."\ncall_columns = { input = "x" }', "`input` in `call_columns`"),
    ],
)
def test_a_wrong_description_is_named(tmp_path, entry, message):
    with pytest.raises(fullcount.InputError, match=message):
        described(tmp_path, {"r.json": {"results": [{"task": "t", **counts(5)}]}}, f'path = "r.json"\n{entry}')


@pytest.mark.parametrize(
    ("table", "line"),
    [
        ("problem,setup,total_input_tokens,total_output_tokens\np,a,5,1\np,b,7,1\n", 'instance = "problem"'),
        ("task,modality,input_tokens,output_tokens\np,a,5,1\np,b,7,1\n", 'arm = "modality"'),
    ],
)
def test_the_line_that_an_error_proposes_mends_the_table(tmp_path, table, line):
    with pytest.raises(fullcount.InputError, match=line) as error:
        described(tmp_path, {"t.csv": table}, 'path = "t.csv"', "usage")
    proposed = str(error.value)[str(error.value).rindex("columns = ") :]
    assert runs(described(tmp_path, {}, f'path = "t.csv"\n{proposed}', "usage")) == [("a/p/1", 6), ("b/p/1", 8)]


@pytest.mark.parametrize("seed", range(3))
def test_nesting_changes_no_run(tmp_path, seed):
    chance, expected, nested = random.Random(seed), [], {}
    for arm in "ab":
        for task in chance.sample(range(10, 99), 4):
            tries = [counts(chance.randint(1, 999)) for _ in range(chance.randint(1, 3))]
            nested.setdefault(arm, {})[f"t.{task}"] = tries
            expected += [(f"{arm}/t.{task}/{n}", row["input_tokens"] + 10) for n, row in enumerate(tries, 1)]
    result = described(tmp_path, {"r.json": nested}, 'path = "r.json"\nrows = "{arm}.{instance}.{attempt}"')
    assert runs(result) == sorted(expected)
