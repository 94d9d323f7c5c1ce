"""`init` on results as people lay them out: the file that it writes gives every run, once."""

import json
import random
import tarfile
import uuid
from typing import NamedTuple

import polars as pl
import pytest

import fullcount
from claude_lines import session_file, usage
from fullcount.analysis.tables import Tables
from fullcount.cli import main
from fullcount.tools.init.advice import advice
from support import EXAMPLE, PUBLIC, analyse, needs_public, write

ARMS, TASKS = ("no-index", "index"), ("parse-dates", "fix-the-cache", "rename")


class Run(NamedTuple):
    arm: str
    task: str
    number: int
    fresh: int
    passed: bool
    id: str

    @property
    def counts(self):
        return {"tokensIn": self.fresh, "tokensOut": self.fresh + 5}

    @property
    def record(self):
        return {"problem": self.task, "setup": self.arm, "usage": self.counts, "all_passed": self.passed}

    def log(self, path):
        session_file(path.parent, self.id, usage(self.fresh, 0, 0, self.fresh + 5)).rename(path)


def save(path, value):
    write(path, json.dumps(value))


def file_per_run(folder, runs):
    for run in runs:
        save(folder / f"raw/{run.id}.json", run.record | {"run_id": run.id})
    save(folder / "raw/summary.json", {arm: {"total_tokens": 9} for arm in ARMS})


def repeats_with_no_number_and_a_copy(folder, runs):
    for name in ("results.jsonl", "latest.jsonl"):
        write(folder / name, [run.record for run in runs])


def nested_maps(folder, runs):
    nested = {}
    for run in runs:
        tries = nested.setdefault(run.arm, {}).setdefault(run.task, {})
        tries[f"run-{run.number}"] = {"result": {"passed": run.passed}, "usage": run.counts}
    save(folder / "all.json", {"version": 1, "results": nested})


def phases_with_the_last_at_the_top(folder, runs):
    for run in runs:
        last = {"tokensIn": 1, "tokensOut": 1}
        first = {name: count - 1 for name, count in run.counts.items()}
        home = folder / run.arm / run.task / f"trial{run.number}"
        save(home / "result.json", last | {"phases": [first, last]})
        write(home / "verdict.txt", "PASS\n" if run.passed else "FAIL\n")


def logs_with_joined_names(folder, runs):
    for run in runs:
        run.log(folder / f"out/{run.task}-{run.arm}-r{run.number}.jsonl")
    rows = (f"{run.arm},{run.task},{run.number},{run.passed}\n" for run in runs)
    write(folder / "grades.csv", "approach,challenge,run,solved\n" + "".join(rows))


def logs_named_by_a_side_file(folder, runs):
    for run in runs:
        run.log(folder / f"runs/{run.id}/out.jsonl")
        save(folder / f"runs/{run.id}/meta.json", run.record)
    write(folder / "runs/plots/a.svg", "<svg/>")


def logs_named_by_a_tables_ids(folder, runs):
    for run in runs:
        run.log(folder / f"kept/{run.id}.jsonl")
    partial = {"usage": {"tokensIn": 1, "tokensOut": 1}}
    write(folder / "all.jsonl", [run.record | partial | {"conversation": run.id} for run in runs])


def attempts_from_zero_and_from_one(folder, runs):
    for run in runs:
        run.log(folder / f"{run.arm}/{run.task}/run{run.number}.jsonl")
    rows = (f"{run.arm},{run.task},{run.number - 1},{run.passed}\n" for run in runs)
    write(folder / "grades.csv", "approach,challenge,trial,unit_passed\n" + "".join(rows))


def traces_that_repeat_a_table(folder, runs):
    names = [f"{run.task}-t{run.number}-{1794100000 + at}" for at, run in enumerate(runs)]
    write(
        folder / "all.jsonl", [run.record | {"trace": f"traces/{n}.jsonl"} for run, n in zip(runs, names, strict=True)]
    )
    for run, name in zip(runs, names, strict=True):
        write(folder / f"traces/{name}.jsonl", [{"step": step} | run.counts for step in (1, 2)])


def a_checkpoint_of_one_run(folder, runs):
    save(folder / "all.json", [run.record for run in runs])
    save(folder / "checkpoint.json", [runs[0].record])


def logs_named_by_ids_in_a_file_per_run(folder, runs):
    for at, run in enumerate(runs):
        run.log(folder / f"kept/{run.id}.jsonl")
        save(folder / f"graded/{1794100000 + at}.json", run.record | {"conversation": run.id})


def bare_names_and_checks_passed(folder, runs):
    rows = (f"{r.arm},{r.task},{r.fresh},{r.fresh + 5},0,{6 + r.passed},7\n" for r in runs)
    write(folder / "all.csv", "arm,task,input_sum,out,cache_read,hidden_pass,hidden_total\n" + "".join(rows))


def records_with_fields_of_a_clients_result(folder, runs):
    copied = {"subtype": "success", "duration_api_ms": 5}
    write(folder / "all.jsonl", [run.record | copied | {"session_id": run.id, "rep": run.number} for run in runs])


def ids_that_sound_like_arms_and_calls(folder, runs):
    rows = [run.record | {"experiment_id": run.id} for run in runs]
    write(folder / "all.jsonl", [rows[0] | {"request_id": "r"}, *rows[1:]])


def quoting(run):
    """A record whose own counts leave out a second model's."""
    models = {"large-1": (run.fresh - 3, run.fresh + 4), "small-1": (3, 1)}
    quoted = {"modelUsage": {name: {"inputTokens": i, "outputTokens": o} for name, (i, o) in models.items()}}
    return run.record | {"usage": {"tokensIn": run.fresh - 3, "tokensOut": run.fresh + 4}, "reply": quoted}


def one_arm_quotes_a_fuller_result(folder, runs):
    write(folder / "all.jsonl", [quoting(run) if run.arm == ARMS[0] else run.record for run in runs])


def chunks_of_a_run(folder, runs):
    rows = []
    for run in runs:
        small = [{"tokensIn": 1, "tokensOut": 2}] * (run.fresh % 3)
        rest = {"tokensIn": run.fresh - len(small), "tokensOut": run.fresh + 5 - 2 * len(small)}
        rows += [run.record | {"thread": run.id, "chunk_no": n, "usage": own} for n, own in enumerate([rest, *small])]
    save(folder / "all.json", {"rows": rows})


def a_verdict_under_any_name(folder, runs):
    rows = (f"{r.arm},{r.task},{r.fresh},{r.fresh + 5},{'PASS' if r.passed else 'FAIL'},PASS\n" for r in runs)
    write(folder / "all.csv", "arm,task,tokens_in,tokens_out,oracle,expected\n" + "".join(rows))


def a_match_as_the_verdict(folder, runs):
    rows = (f"{r.arm},{r.task},{r.fresh},{r.fresh + 5},{r.passed},{r.fresh % 2 == 0}\n" for r in runs)
    write(folder / "all.csv", "arm,task,tokens_in,tokens_out,diff_matches,warm\n" + "".join(rows))


def answers_correct_of_a_total(folder, runs):
    rows = (f"{r.arm},{r.task},{r.fresh},{r.fresh + 5},{2 + r.passed},3,90\n" for r in runs)
    write(folder / "all.csv", "arm,task,tokens_in,tokens_out,correct,total_riddles,total_bytes\n" + "".join(rows))


def paths_to_logs_of_which_one_is_lost(folder, runs):
    for run in runs[1:]:
        run.log(folder / f"kept/{run.id}/out.jsonl")
    write(folder / "all.jsonl", [run.record | {"sandbox": f"/scratch/{run.id}/"} for run in runs])


def short_names_and_two_input_counts(folder, runs):
    rows = (f"{r.arm},{r.task},{r.fresh + 3},{r.fresh - 4},7,{r.fresh + 2},{r.passed}\n" for r in runs)
    header = "cond,task,input_total,uncached_input,cache_read,output,oracle_ok\n"
    write(folder / "all.csv", header + "".join(rows))


def medians_beside_the_runs(folder, runs):
    file_per_run(folder, runs)
    write(folder / "table.csv", "label,n_runs,input_tokens,output_tokens\nOld way,9,500,70\nNew way,9,400,60\n")


@pytest.mark.parametrize(
    "layout",
    [
        file_per_run,
        repeats_with_no_number_and_a_copy,
        nested_maps,
        phases_with_the_last_at_the_top,
        logs_with_joined_names,
        logs_named_by_a_side_file,
        logs_named_by_a_tables_ids,
        logs_named_by_ids_in_a_file_per_run,
        traces_that_repeat_a_table,
        a_checkpoint_of_one_run,
        records_with_fields_of_a_clients_result,
        bare_names_and_checks_passed,
        attempts_from_zero_and_from_one,
        ids_that_sound_like_arms_and_calls,
        one_arm_quotes_a_fuller_result,
        chunks_of_a_run,
        a_verdict_under_any_name,
        a_match_as_the_verdict,
        answers_correct_of_a_total,
        paths_to_logs_of_which_one_is_lost,
        medians_beside_the_runs,
        short_names_and_two_input_counts,
    ],
)
def test_no_run_is_merged_or_lost(tmp_path, layout):
    draw = random.Random(layout.__name__)
    runs = [
        Run(arm, task, number, draw.randint(10, 99_999), draw.random() < 0.5, str(uuid.UUID(int=draw.getrandbits(128))))
        for arm in ARMS
        for task in TASKS
        for number in range(1, draw.randint(3, 5))
    ]
    layout(tmp_path, runs)
    started = fullcount.init(tmp_path)
    assert (sum(started.arms.values()), started.graded) == (len(runs), len(runs))
    found = analyse(tmp_path).runs["arm", "instance", "tokens", "resolved"].rows()
    assert sorted(found) == sorted((run.arm, run.task, 2 * run.fresh + 5, run.passed) for run in runs)


def test_sessions_in_one_folder_are_attempts_and_a_judge_is_none(tmp_path):
    for number in range(8):
        session_file(tmp_path / f"a/{ARMS[number % 2]}/task-{number // 4}", str(uuid.UUID(int=number)), usage())
        home = tmp_path / f"b/{ARMS[number % 2]}/task-{number // 4}"
        name = ("agent", "judge")[number // 2 % 2]
        session_file(home, f"s{number}", usage()).rename(home / f"{name}.jsonl")
    assert fullcount.init(tmp_path / "a").arms == dict.fromkeys(ARMS, 4)
    assert fullcount.init(tmp_path / "b").arms == dict.fromkeys(ARMS, 2)
    assert analyse(tmp_path / "b").roles["role", "tokens"].rows() == [("driver", 30), ("judge", 30)] * 2


def test_fields_with_unknown_names_are_told_apart_by_the_design(tmp_path):
    draw = random.Random(1)
    rows = [
        {
            "method": arm,
            "heat": heat,
            "sheet": sheet,
            "k": k,
            "hops": draw.randint(1, 3),
            "tokens": draw.randint(9, 999),
        }
        for arm, heat in (("greedy", None), ("beam", 0.5), ("beam", 1.5))
        for sheet in TASKS
        for k in range(3)
    ]
    write(tmp_path / "a/all.jsonl", [row | {"task": row["sheet"]} for row in rows])
    write(tmp_path / "b/all.jsonl", [row for row in rows if row["heat"] != 1.5])
    swept, unnamed = fullcount.init(tmp_path / "a"), fullcount.init(tmp_path / "b")
    assert swept.arms == {"greedy/none": 9, "beam/0.5": 9, "beam/1.5": 9}
    assert "# heat is read as naming the arm" in swept.path.read_text()
    assert (unnamed.arms, unnamed.instances) == ({"greedy": 9, "beam": 9}, sorted(TASKS))


def test_success_that_repeats_a_clients_error_flag_is_no_grade(tmp_path):
    rows = [{"task": task, "tokens": 5, "success": True, "raw": {"is_error": False}} for task in TASKS]
    write(tmp_path / "all.jsonl", rows)
    assert fullcount.init(tmp_path).graded == 0


def test_a_log_that_no_row_points_to_is_kept_and_two_rows_cannot_share_one(tmp_path):
    for name in ("s1", "s2"):
        session_file(tmp_path / "logs", name, usage())
    write(tmp_path / "study.toml", '[[outcomes]]\npath = "all.csv"\ntranscripts = "logs/{log}.jsonl"\n')
    write(tmp_path / "all.csv", "arm,instance,resolved,log\nsolo,t1,1,s1\nsolo,t2,0,lost\n")
    runs = analyse(tmp_path).runs["arm", "instance", "tokens"].rows()
    assert sorted(runs) == [("default", "s2", 15), ("solo", "t1", 15), ("solo", "t2", None)]
    write(tmp_path / "all.csv", "arm,instance,resolved,log\nsolo,t1,1,s1\nsolo,t2,0,s1\n")
    with pytest.raises(fullcount.InputError, match="gives this log to another run"):
        analyse(tmp_path)


def test_records_that_hold_less_than_their_logs_are_not_exact(tmp_path):
    for number in range(3):
        session_file(tmp_path / "logs", str(uuid.UUID(int=number)), usage(500, 0, 9000, 500))
    write(tmp_path / "all.jsonl", [{"task": task, "input_tokens": 500, "output_tokens": 500} for task in TASKS])
    assert fullcount.init(tmp_path).instances == sorted(TASKS)
    assert analyse(tmp_path).runs["tokens"].to_list() == [None] * 3


@pytest.mark.parametrize("sign", [{"statistic": "median"}, {"n": 5}, {"win_rate": 0.4}, {"input_tokens": 40.5}])
def test_rows_that_sum_up_runs_are_arms_and_never_exact(tmp_path, sign):
    rows = [{"lever": name, "input_tokens": 40, "output_tokens": 9} | sign for name in ("Red", "Green", "Blue")]
    write(tmp_path / "all.jsonl", rows)
    assert fullcount.init(tmp_path).arms == {"Red": 1, "Green": 1, "Blue": 1}
    assert analyse(tmp_path).runs["tokens"].to_list() == [None] * 3


@pytest.mark.parametrize(
    ("more", "tokens"),
    [
        ({"repeats": 3, "rep": 1}, 49),
        ({"token_source": "provider", "worker_tokens": 0}, 49),
        ({"token_source": "tiktoken"}, None),
        ({"usage_is_estimated": True}, None),
        ({"usage_is_estimated": False}, 49),
        ({"worker_tokens": 700}, None),
        ({"helper": {"input_tokens": 700}}, None),
        ({"again": {"input_tokens": 940}, "cache_read_tokens": 900}, 949),
        ({"cache_read_tokens": 900, "served_model": "claude-x"}, None),
        ({"cache_read_tokens": 900, "served_model": "other-x"}, 949),
        ({"helper": {"input_tokens": 7, "output_tokens": 2}}, None),
        ({"plan_output_tokens": 4, "edit_output_tokens": 5}, 49),
        ({"judge": {"modelUsage": {"large-1": {"inputTokens": 3, "outputTokens": 1}}}}, None),
        ({"subagents": [{"input_tokens": 7, "output_tokens": 2}]}, None),
        ({"subagents": [{"input_tokens": 700, "output_tokens": 20}]}, None),
        ({"steps": [{"input_tokens": 30, "output_tokens": 5}, {"input_tokens": 10, "output_tokens": 4}]}, 49),
        ({"steps": [{"input_tokens": 30, "output_tokens": 20}, {"input_tokens": 40, "output_tokens": 9}]}, 99),
        ({"steps": [{"input_tokens": 30, "output_tokens": 20}, {"input_tokens": 40, "output_tokens": 8}]}, None),
    ],
)
def test_counts_are_exact_unless_the_record_casts_doubt(tmp_path, more, tokens):
    write(tmp_path / "all.jsonl", [{"task": task, "input_tokens": 40, "output_tokens": 9} | more for task in TASKS])
    fullcount.init(tmp_path)
    assert analyse(tmp_path).runs["tokens"].to_list() == [tokens] * 3


@pytest.mark.parametrize(
    ("counts", "tokens"),
    [
        (lambda n: {"total_tokens": n}, 40),
        (lambda n: {"tokens_used": n}, None),
        (lambda n: {"input": n, "output": n + 1}, None),
        (
            lambda n: {"planner_tokens_in": n, "planner_tokens_out": 2, "coder_tokens_in": 7, "coder_tokens_out": 3},
            None,
        ),
        (lambda n: {"steps": [{"input_tokens": n * step, "output_tokens": step} for step in (1, 2)]}, None),
    ],
)
def test_a_guess_at_what_counts_mean_is_not_exact(tmp_path, counts, tokens):
    write(tmp_path / "all.jsonl", [{"task": f"t{n}"} | counts(40 + n) for n in range(3)])
    fullcount.init(tmp_path)
    first = analyse(tmp_path).runs.row(0, named=True)
    assert (first["tokens"], (first["tokens_estimate"] or first["tokens_known"]) >= 40) == (tokens, True)


@pytest.mark.parametrize("first", ["records", "logs by path", "logs by id"])
@pytest.mark.parametrize(("counts", "tokens"), [((10, 5), 15), ((100, 50), None)])
def test_a_second_account_with_other_counts_is_not_passed_over(tmp_path, first, counts, tokens):
    rows = [{"arm": arm, "task": task, "thread": f"{len(arm)}x{len(task)}"} for arm in ARMS for task in TASKS]
    for row in rows if first != "records" else ():
        folder = f"logs/{row['arm']}/{row['task']}" if first == "logs by path" else "logs"
        session_file(tmp_path / folder, row["thread"] + "s" * (first == "logs by path"), usage())
    if first == "records":
        write(tmp_path / "a.jsonl", [row | {"input_tokens": 10, "output_tokens": 5, "passed": True} for row in rows])
    write(tmp_path / "b/more.jsonl", [row | {"tokens_in": counts[0], "tokens_out": counts[1]} for row in rows])
    fullcount.init(tmp_path)
    assert analyse(tmp_path).runs["tokens"].to_list() == [tokens] * 6


@pytest.mark.parametrize(("name", "seconds"), [("elapsed", None), ("elapsed_ms", 4.5), ("elapsed_sec", 4500)])
def test_a_time_is_read_only_in_a_stated_unit(tmp_path, name, seconds):
    write(tmp_path / "all.jsonl", [{"task": task, "total_tokens": 5, name: 4500} for task in TASKS])
    is_asked = any("names no unit" in question for question in fullcount.init(tmp_path).questions)
    assert (analyse(tmp_path).runs["wall_s"].to_list(), is_asked) == ([seconds] * 3, seconds is None)


@pytest.mark.parametrize("kept_as", [json.dumps, lambda reply: [{"type": "system"}, reply]])
def test_counts_below_a_quoted_result_are_a_lower_bound(tmp_path, kept_as):
    first, second = (quoting(Run(ARMS[0], task, 1, 50, True, task)) for task in TASKS[:2])
    second["usage"] = {"tokensIn": 50, "tokensOut": 55}
    write(tmp_path / "all.jsonl", [row | {"reply": kept_as(row["reply"])} for row in (first, second)])
    names = 'instance = "problem", input_tokens = "usage.tokensIn", output_tokens = "usage.tokensOut"'
    write(tmp_path / "study.toml", f'[[runs]]\npath = "all.jsonl"\ncolumns = {{ {names} }}\n')
    assert sorted(analyse(tmp_path).runs["tokens_known", "tokens"].rows()) == [(101, None), (105, 105)]


def test_turns_of_runs_that_nothing_tells_apart_are_not_exact(tmp_path):
    rows = [
        {"task": task, "turn": turn, "input_tokens": 40 + n + 2 * turn, "output_tokens": 9}
        for task in TASKS
        for n in (1, 2)
        for turn in (1, 2)
    ]
    write(tmp_path / "all.jsonl", rows)
    assert any("tells them apart" in question for question in fullcount.init(tmp_path).questions)
    assert analyse(tmp_path).runs["tokens"].to_list() == [None] * 3


@pytest.mark.parametrize("counts", [{}, {"input_tokens": 1, "output_tokens": 1}])
def test_a_table_with_no_grades_names_the_logs(tmp_path, counts):
    rows = [{"arm": arm, "task": task, "thread": f"{len(arm)}x{len(task)}"} | counts for arm in ARMS for task in TASKS]
    write(tmp_path / "index.jsonl", rows)
    for row in rows[1:]:
        session_file(tmp_path / "kept", row["thread"], usage())
    fullcount.init(tmp_path)
    found = analyse(tmp_path).runs["arm", "instance", "tokens"].rows()
    assert sorted(found) == sorted((row["arm"], row["task"], None if row is rows[0] else 15) for row in rows)


def test_columns_for_each_model_are_added_and_for_each_arm_are_not(tmp_path):
    rows = (f"{arm},{task},100,10,20,2\n" for arm in ARMS for task in TASKS)
    header = "arm,task,opus_tokens_in,opus_tokens_out,haiku_tokens_in,haiku_tokens_out\n"
    write(tmp_path / "a/all.csv", header + "".join(rows))
    write(tmp_path / "b/all.csv", "task,plain,with_index\nt1,resolved,resolved\nt2,unresolved,resolved\n")
    assert fullcount.init(tmp_path / "a").arms == dict.fromkeys(ARMS, 3)
    assert analyse(tmp_path / "a").runs["tokens_estimate"].to_list() == [132] * 6
    fullcount.init(tmp_path / "b")
    graded = analyse(tmp_path / "b").runs["arm", "resolved"].rows()
    assert sorted(graded) == [("plain", False), ("plain", True), ("with_index", True), ("with_index", True)]


def test_an_id_made_of_task_and_arm_is_no_arm(tmp_path):
    rows = [{"id": f"{task}-{m}", "case": task, "model": m, "tokens": 5} for task in TASKS for m in ("glm", "kimi")]
    write(tmp_path / "all.jsonl", [*rows, rows[0] | {"tokens": 6}])
    assert fullcount.init(tmp_path).arms == {"glm": 4, "kimi": 3}


def test_a_harbor_job_for_each_task_and_arm(tmp_path):
    for arm in ARMS:
        for task in TASKS:
            agent = {"name": "own", "model_name": "m", "kwargs": {"cell": f"{task}--{arm}"}}
            trial = {"id": f"{task}{arm}", "task_name": task, "trial_name": f"{task}__{len(arm)}", "trial_uri": "x"}
            trial |= {"task_checksum": "0", "config": {"agent": agent}, "agent_info": {"name": "own"}}
            trial |= {"agent_result": {"n_input_tokens": 9, "n_output_tokens": 2}}
            save(tmp_path / f"cells/{task}--{arm}/job/{trial['trial_name']}/result.json", trial)
    assert fullcount.init(tmp_path).arms == dict.fromkeys(ARMS, 3)


def test_batches_of_two_models_are_two_arms(tmp_path):
    for model in ("gpt-4o", "gpt-4o-mini"):
        body = {"object": "chat.completion", "model": model, "usage": {"prompt_tokens": 9, "completion_tokens": 2}}
        rows = [
            {
                "id": f"batch_req_{task}",
                "custom_id": task,
                "response": {"body": body | {"id": f"chatcmpl-{model}{task}"}},
            }
            for task in TASKS
        ]
        write(tmp_path / f"{len(model)}.jsonl", rows)
    assert fullcount.init(tmp_path).arms == {"gpt-4o": 3, "gpt-4o-mini": 3}


def test_what_only_the_user_knows_is_asked_and_not_assumed(tmp_path):
    rows = [{"task": task, "input_tokens": 900, "cache_read_tokens": 300, "output_tokens": 5} for task in TASKS]
    write(tmp_path / "runs.jsonl", [row | {"status": "success"} for row in rows])
    started = fullcount.init(tmp_path)
    assert "# Does input_tokens include the cached tokens?" in started.path.read_text()
    assert (started.graded, analyse(tmp_path).arms["tokens", "tokens_known"].row(0)) == (0, (None, 3 * 905))


def test_nothing_is_written_for_a_folder_with_no_results(tmp_path):
    save(tmp_path / "settings.json", {"max_tokens": 5})
    with pytest.raises(fullcount.InputError, match="no study file was written"):
        fullcount.init(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["settings.json"]


@pytest.mark.parametrize(
    ("folders", "is_advised"),
    [(("solo/t1", "solo/t2", "team/t1"), True), (("", ""), False), (("shop", "shop", "blog", "blog"), False)],
)
def test_run_says_when_folders_look_like_arms(tmp_path, capsys, folders, is_advised):
    for number, name in enumerate(folders):
        session_file(tmp_path / "logs" / name, str(uuid.UUID(int=number)), usage())
    assert main(["run", str(tmp_path / "logs"), "--out", str(tmp_path / "out"), "--no-report"]) == 0
    said = capsys.readouterr().err
    assert ("arms (solo" in said, f"fullcount init {tmp_path / 'logs'}" in said) == (is_advised, is_advised)


@pytest.mark.parametrize("layout", ["r/{arm}/t{task}/log.jsonl", "t{task}/{arm}/log.jsonl"])
def test_advice_sees_every_arm_of_a_large_folder(tmp_path, layout):
    paths = [layout.format(arm=arm, task=task) for arm in ("solo", "team") for task in range(2000)]
    tables = {
        "studies": pl.DataFrame({"study": ["s"]}),
        "arms": pl.DataFrame({"arm": ["default"]}),
        "agents": pl.DataFrame({"file": paths, "parent_id": None}),
        "problems": pl.DataFrame({"kind": ["unplaced"], "detail": ["the file is empty"]}),
    }
    assert "arms (solo and team)" in advice(Tables("s", tables, {}), str(tmp_path))


@pytest.mark.parametrize(("text", "is_advised"), [("", False), ('{"solo": {"t1": {"total_tokens": 5}}}', True)])
def test_run_advises_only_on_files_that_a_study_file_could_describe(tmp_path, capsys, text, is_advised):
    session_file(tmp_path / "logs", "s1", usage())
    write(tmp_path / "logs" / ("other.json" if text else "other.jsonl"), text)
    assert main(["run", str(tmp_path / "logs"), "--out", str(tmp_path / "out"), "--no-report"]) == 0
    assert ("fullcount init" in capsys.readouterr().err) == is_advised


def test_a_table_in_our_own_columns_loses_nothing(tmp_path):
    runs = analyse(fullcount.init(EXAMPLE, out=tmp_path / "study.toml").path).runs
    assert runs["arm", "instance", "tokens"].equals(analyse(EXAMPLE).runs["arm", "instance", "tokens"])


def test_run_points_to_init_for_records_that_it_cannot_read(tmp_path, capsys):
    save(tmp_path / "r.json", {"solo": {"t1": {"total_tokens": 5}}})
    assert main(["run", str(tmp_path), "--no-report"]) == 2
    assert f"fullcount init {tmp_path}" in capsys.readouterr().err


@needs_public
@pytest.mark.parametrize(
    ("name", "by_hand", "figures"),
    [
        ("run-records", "", (3, 68, 68, 1_212_181)),
        ("iso-bench", "", (2, 20, 0, 18_230_748)),
        ("inspect-subprocess", '[[writers]]\nname = "an Inspect solver"\n', (6, 285, 96, 10_084_279)),
        ("mini-swe-agent-v1", "", (1, 20, 16, 15_383_400)),
        ("pi-sessions", "", (1, 2, 0, 104_180_485)),
        ("tau2", "", (1, 29, 14, 752_970)),
    ],
)
def test_published_studies(tmp_path, name, by_hand, figures):
    with tarfile.open(PUBLIC / f"{name}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    path = fullcount.init(tmp_path / name).path
    path.write_text(path.read_text() + by_hand)
    runs = analyse(tmp_path / name).runs
    assert (runs["arm"].n_unique(), runs.height, runs["resolved"].sum(), runs["tokens_known"].sum()) == figures


def test_a_workers_count_that_one_row_in_a_hundred_has_casts_doubt(tmp_path):
    rows = [{"task": f"t{number}", "input_tokens": 40, "output_tokens": 9} for number in range(100)]
    write(tmp_path / "all.jsonl", [*rows[1:], rows[0] | {"subagent_tokens": 50_000}])
    fullcount.init(tmp_path)
    assert analyse(tmp_path).arms["tokens"].item() is None


@pytest.mark.parametrize("unit", ["_k", " (thousands)", "_M"])
def test_counts_in_thousands_are_not_taken_for_tokens(tmp_path, unit):
    counts = {f"input_tokens{unit}": 4, f"output_tokens{unit}": 1}
    write(tmp_path / "all.jsonl", [{"task": task} | counts for task in TASKS])
    with pytest.raises(fullcount.InputError, match="no study file was written"):
        fullcount.init(tmp_path)


@pytest.mark.parametrize("own", ["", "driver_"])
def test_counts_beside_those_that_are_read_leave_a_lower_bound_where_they_are_not_zero(tmp_path, own):
    header = f"arm,task,{own}input_tokens,{own}output_tokens,worker_input_tokens,worker_output_tokens,judge_tokens\n"
    rows = "solo,t1,1000,100,0,0,0\nsolo,t2,1000,100,0,0,7\nteam,t1,1000,100,50000,4000,0\nteam,t2,1000,100,,,0\n"
    write(tmp_path / "results.csv", header + rows)
    fullcount.init(tmp_path)
    figures = ("tokens", "tokens_known", "tokens_estimate")
    assert analyse(tmp_path).runs[figures].rows() == [(1100, 1100, 1100), *[(None, 1100, None)] * 3]
    study = tmp_path / "study.toml"
    study.write_text(study.read_text().replace("+ maybe", "+"))
    assert analyse(tmp_path).runs["tokens"].to_list() == [1100, 1107, 55_100, None]


@pytest.mark.parametrize(
    "others",
    [
        lambda count: {"child_tokens": count},
        lambda count: {"sub_agent_tokens": count},
        lambda count: {"worker_tokens": [count, count] if count else 0},
        lambda count: {"children": [{"input_tokens": count, "output_tokens": count}]},
        lambda count: {"workers": {f"w{count}": {"input_tokens": count, "output_tokens": count}}},
    ],
)
def test_other_agents_counts_leave_a_lower_bound_however_they_are_written(tmp_path, others):
    own = {"input_tokens": 1000, "output_tokens": 100}
    write(tmp_path / "all.jsonl", [{"task": f"t{count}"} | own | others(count) for count in (0, 5, 7)])
    fullcount.init(tmp_path)
    assert analyse(tmp_path).runs["tokens", "tokens_known"].rows() == [(1100, 1100), (None, 1100), (None, 1100)]


@pytest.mark.parametrize("name", ["round{}/out.jsonl", "{}.jsonl"])
def test_a_second_part_that_is_added_later_stays_in_its_run(tmp_path, name):
    for number in (1, 2):
        for arm in ARMS:
            for task in TASKS:
                Run(arm, task, 1, 100, True, str(uuid.uuid4())).log(tmp_path / arm / task / name.format(number))
        if number == 1:
            fullcount.init(tmp_path)
    assert analyse(tmp_path).runs["tokens"].to_list() == [410] * 6


@pytest.mark.parametrize("grades", [None, "arm,instance,resolved", "arm,instance,resolved,attempt"])
@pytest.mark.parametrize("name", ["run{}/out.jsonl", "run{}.jsonl", "{}/-srv-demo/out.jsonl"])
def test_a_second_attempt_that_is_added_later_is_a_run_of_its_own(tmp_path, name, grades):
    def log(arm, task, number):
        Run(arm, task, number, 100, True, str(uuid.uuid4())).log(tmp_path / arm / task / name.format(number))

    cells = [(arm, task) for arm in ARMS for task in TASKS]
    for cell in cells:
        log(*cell, 1)
    if grades:
        rows = (",".join((*cell, "true", "1")[: grades.count(",") + 1]) for cell in cells)
        write(tmp_path / "grades.csv", "\n".join((grades, *rows)))
    fullcount.init(tmp_path)
    first = analyse(tmp_path).runs
    assert first["tokens", "resolved"].rows() == [(205, True if grades else None)] * 6
    if not grades:
        log(*cells[0], 2)
        assert analyse(tmp_path).runs["tokens"].to_list() == [205] * 7


@pytest.mark.parametrize("attempt", ["1", "0"])
@pytest.mark.parametrize("name", ["seed4{}/out.jsonl", "seed4{}.jsonl", "run0{}.jsonl", "seed123{}/out.jsonl"])
def test_a_lone_repeat_gets_its_grade_however_that_numbers_it(tmp_path, name, attempt):
    def log(arm, task, digit):
        Run(arm, task, 1, 100, True, str(uuid.uuid4())).log(tmp_path / arm / task / name.format(digit))

    cells = [(arm, task) for arm in ARMS for task in TASKS]
    for cell in cells:
        log(*cell, 1)
    rows = (f"{arm},{task},true,{attempt}" for arm, task in cells)
    write(tmp_path / "grades.csv", "\n".join(("arm,instance,resolved,attempt", *rows)))
    fullcount.init(tmp_path)
    assert analyse(tmp_path).runs["tokens", "resolved"].rows() == [(205, True)] * 6
    log(*cells[0], 2)
    assert analyse(tmp_path).runs["tokens"].to_list() == [205] * 7


def test_the_first_attempts_grade_is_not_given_to_a_lone_later_attempt(tmp_path):
    cells = [(arm, task) for arm in ARMS for task in TASKS]
    for arm, task in cells:
        Run(arm, task, 2, 100, True, str(uuid.uuid4())).log(tmp_path / arm / task / "run2.jsonl")
    rows = (f"{arm},{task},true,1" for arm, task in cells)
    write(tmp_path / "grades.csv", "\n".join(("arm,instance,resolved,attempt", *rows)))
    fullcount.init(tmp_path)
    assert analyse(tmp_path).runs.drop_nulls("tokens")["tokens", "resolved"].rows() == [(205, None)] * 6
