"""No row of a table is dropped, merged or added on a guess, and no file is taken for a table on one."""

import json
import random
import shutil

import pytest

from fullcount.common.errors import InputError
from support import CAPTURES, analyse, write

TASKS = "arm,instance,total_tokens\nx,add,100\nx,mul,205\n"
ARMS = TASKS + "y,add,1000\ny,mul,3000\n"
ROLES = "instance,role,workers_spawned,total_tokens\n"
KINDS = "instance,model,input_tokens,cache_read_tokens,output_tokens\n"
SESSION = next((CAPTURES / "claude-code/errors/logs").iterdir())

# By table: the exact total or None, and the lower bound.
CASES = {
    "zero row": ("instance,input_tokens,output_tokens\na,0,0\nb,5,5\n", None, 10),
    "zero total": ("instance,total_tokens,cost_usd\na,0,0.5\n", None, 0),
    "zero with a caveat": ("instance,total_tokens,caveat\na,0,it never started\nb,5,\n", 5, 5),
    "zero with no real caveat": ("instance,total_tokens,caveat\na,0,n/a\nb,5,-\n", None, 5),
    "zero call": ("instance,step,total_tokens\na,1,5\na,2,0\n", None, 5),
    "output from no input": ("instance,input_tokens,output_tokens\na,0,7\n", None, 7),
    "zero workers": (ROLES + "a,driver,3,100\na,worker,,0\n", None, 100),
    "zero for nobody": (ROLES + "a,driver,0,100\na,worker,,0\n", 100, 100),
    "too few numbered workers": (ROLES + "a,driver,3,100\na,worker-1,,5\na,worker-2,,6\n", None, 111),
    "too few plain workers": (ROLES + "a,driver,3,100\na,worker,,5\na,worker,,6\n", None, 111),
    "all workers": (ROLES + "a,driver,2,100\na,worker-1,,5\na,worker-2,,6\n", 111, 111),
    "a worker's own workers": (ROLES + "a,driver,2,100\na,worker-1,2,5\na,worker-2,0,6\n", None, 111),
    "the run's number on each row": (ROLES + "a,driver,2,100\na,worker-1,2,5\na,worker-2,2,6\n", 111, 111),
    "a whole run with workers": ("instance,workers_spawned,total_tokens\na,3,100\n", 100, 100),
    "equal workers": (ROLES + "a,driver,,100\na,worker,,5\na,worker,,5\n", None, 105),
    "equal workers, both spawned": (ROLES + "a,driver,2,100\na,worker,,5\na,worker,,5\n", 110, 110),
    "a run pasted twice": (ROLES + "a,driver,,100\na,worker,,5\n" * 2, 105, 105),
    "a request logged twice": (
        "instance,request_id,at,total_tokens\na,req_0123456789,1,5\na,req_0123456789,2,5\n",
        5,
        5,
    ),
    "no role, the sum": (ROLES + "a,driver,,100\na,worker,,5\na,,,105\n", 105, 105),
    "no role, above the sum": (ROLES + "a,driver,,100\na,worker,,5\na,,,300\n", None, 300),
    "no step, the sum": ("instance,step,total_tokens\na,1,5\na,2,6\na,,11\n", 11, 11),
    "no model, not the sum": ("instance,model,total_tokens\na,m,5\na,n,6\na,,30\n", 41, 41),
    "total": (TASKS + "x,Total,305\n", 305, 305),
    "total on top": ("instance,total_tokens\n**TOTAL**,305\nadd,100\nmul,205\n", 305, 305),
    "total, then more rows": (TASKS + "x,total,305\nx,div,7\n", 312, 312),
    "totals of arms": (ARMS + "x,x_total,305\ny,y_total,4000\nAll,Grand total,4305\nTotal,add,1100\n", 4305, 4305),
    "only totals": ("arm,instance,total_tokens\nx,total,5\ny,total,6\n", 11, 11),
    "total too high": (TASKS + "x,Total,900\n", None, 305),
    "total too low": (TASKS + "x,Total,250\n", None, 305),
    "total of no run, too high": (TASKS + "Total,,900\n", None, 305),
    "total of models, too high": ("instance,model,total_tokens\na,m,5\na,n,6\na,Total,30\n", None, 11),
    "total with no figures": (TASKS + "x,Total,\n", 305, 305),
    "task total among others": (TASKS + "x,total,5000\nx,div,7\n", 5312, 5312),
    "task total among equals": ("instance,total_tokens\na,100\ntotal,100\nb,100\n", 300, 300),
    "task total with a verdict": ("instance,resolved,total_tokens\na,true,5\nb,true,6\ntotal,false,70\n", 81, 81),
    "task total with a caveat": ("instance,total_tokens,caveat\na,5,\nb,6,\ntotal,70,a task\n", 81, 81),
    "task sum and a total": ("instance,total_tokens\nadd,5\nsum,7\nmul,9\nTotal,21\n", 21, 21),
    "task mean between two": ("instance,total_tokens\nadd,100\nmean,200\nmul,300\n", 600, 600),
    "tasks with such words": (TASKS + "x,two-sum,305\nx,max,9\nx,count,77\n", 696, 696),
    "an arm called all": (TASKS + "all,add,100\nall,mul,900\n", 1305, 1305),
    "rounded average": ("instance,total_tokens\na,10123\nb,20456\nAverage,15300\n", 30579, 30579),
    "stale average": (TASKS + "x,Average,120\n", None, 305),
    "describe": (TASKS + "x,count,2\nx,mean,152.5\nx,std,74.25\nx,min,100\nx,max,205\n", 305, 305),
    "another separator": (TASKS + "x;div;7\nx\tneg\t8\n", 320, 320),
    "a row in quotes": (TASKS + '"x,div,7"\n', 312, 312),
    "another separator, short": (TASKS + "x;7\n", None, 305),
    "another separator, padded": (TASKS + "x;div;7,,\n", None, 305),
    "spaces": (TASKS + "x div 7\n", None, 305),
    "notes": (TASKS + "Exported on Monday\nRun on 3 machines\n# x,div,7\n# first, a pilot\n", 305, 305),
    "a padded note": ("instance,total_tokens\na,5\nExported on Monday,\n", 5, 5),
    "a name of two words": ("instance,total_tokens\ntask one,5\ntask two,\n", None, 5),
    "sorted below a row": ("a,add,7\n" + TASKS, None, 305),
    "Claude with no writes": (KINDS + "a,claude-sonnet-4-5,12,9000,40\n", None, 9052),
    "GPT with no writes": (KINDS + "a,gpt-5,12,9000,40\n", 9052, 9052),
    "input just above the cache": (KINDS + "a,m,9100,9000,1\nb,m,5200,5000,1\nc,m,7300,7000,1\n", None, 21603),
    "input once below the cache": (KINDS + "a,m,9100,9000,1\nb,m,5200,5000,1\nc,m,300,7000,1\n", 35603, 35603),
    "said to hold cache": ("instance,input_tokens,cache_read,output_tokens,may_hold_cache\na,90,80,1,true\n", None, 91),
}


def tables(folder, texts, settings=""):
    for name, text in texts.items():
        write(folder / name / "t.csv", text)
        write(folder / name / "study.toml", f'[[usage]]\npath = "t.csv"\n{settings}')
    return analyse(folder)


def test_each_total_is_right_or_not_exact(tmp_path):
    studies = tables(tmp_path, {name: text for name, (text, *_) in CASES.items()}).studies
    found = {
        name: (error or tokens, known)
        for name, error, tokens, known in studies["study", "error", "tokens", "tokens_known"].rows()
    }
    assert found == {name: tuple(expected) for name, (_, *expected) in CASES.items()}


def test_a_task_with_any_name_or_a_summary_in_any_place_is_right_or_not_exact(tmp_path):
    generator, texts, truths = random.Random(12), {}, {}
    for case in range(120):
        counts = [generator.randrange(1000, 90_000) for _ in range(generator.randint(2, 6))]
        rows = [f"t{number},{count}" for number, count in enumerate(counts)]
        word = generator.choice(["total", "sum", "mean", "average", "median", "all"])
        if is_task := case % 2:
            counts.append(generator.randrange(1000, 90_000))
            row = f"{word},{counts[-1]}"
        else:
            figure = sum(counts) if word in ("total", "sum", "all") else round(sum(counts) / len(counts), -2)
            row = f"{word.title()},{figure:.0f}"
        rows.insert(generator.choice([0, len(rows), generator.randrange(len(rows)) if is_task else 0]), row)
        texts[str(case)], truths[str(case)] = "\n".join(["instance,total_tokens", *rows, ""]), sum(counts)
    studies = tables(tmp_path, texts).studies
    for name, tokens, known in studies["study", "tokens", "tokens_known"].rows():
        assert known <= truths[name]
        assert tokens == truths[name] or (tokens is None and int(name) % 2), texts[name]
    assert studies["tokens"].null_count() < 20


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("instance,seed,total_tokens\na,1,5\na,2,5\n", 'another `seed`.*attempt = "seed"'),
        ("instance,run,total_tokens\na,1,5\na,2,6\n", 'different usage.*attempt = "run"'),
        ("instance,step,seed,total_tokens\na,1,1,5\na,1,2,5\n", "another `seed`"),
        ("instance,timestamp,total_tokens\na,2026-01-01,5\na,2026-01-02,5\n", "another `timestamp`"),
        ("instance,seed,resolved\na,1,true\na,2,true\n", 'an outcome each.*attempt = "seed"'),
        ("instance,attempt,total_tokens\na,1,5\na,,6\n", "t.csv:3: attempt is blank, but line 2 has one"),
        (TASKS + "max effort,add,5\nmax effort,,6\n", "t.csv:5: instance is blank"),
        ("instance,score\na,0.5\nb,0.7\nAverage,0.9\n", "t.csv:4: this row is named like a summary"),
    ],
)
def test_rows_that_could_be_one_run_or_two_stop_with_the_fix(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        analyse(write(tmp_path / "t.csv", text))


@pytest.mark.parametrize("summary", ["Total,1/2,", "Average,50%,0.6", "Total,1,1.2"])
def test_a_summary_of_verdicts_is_no_run(tmp_path, summary):
    text = f"instance,resolved,score\na,1,0.5\nb,0,0.7\n{summary}\n"
    assert analyse(write(tmp_path / "t.csv", text)).runs["instance"].to_list() == ["a", "b"]


def test_dollars_alone_give_a_dollar_ratio(tmp_path):
    rows = "solo,a,0.25\nsolo,b,0.5\nsolo,Average,0.38\nteam,a,1\nteam,b,0.5\nteam,Total,1.5\n"
    result = analyse(write(tmp_path / "t.csv", "arm,instance,cost_usd\n" + rows))
    assert result.ratios.filter(metric="cost_usd", denominator="raw")["ratio"].item() == 2
    assert result.arms["tokens", "cost_usd"].rows() == [(None, 0.75), (None, 1.5)]


@pytest.mark.parametrize(
    ("names", "more", "tokens"),
    [
        ("", "", None),
        (', input_tokens = "input_tokens"', "", 171),
        ("", '[[writers]]\nname = "table"\ninput_holds_cache = true', 91),
    ],
)
def test_the_user_says_whether_input_holds_its_cached_part(tmp_path, names, more, tokens):
    text = "instance,input_tokens,input_tokens_cached,output_tokens\na,90,80,1\n"
    settings = f'columns = {{ cache_read_tokens = "input_tokens_cached"{names} }}\n{more}'
    assert tables(tmp_path, {"s": text}, settings).runs["tokens", "tokens_known"].row(0) == (tokens, tokens or 91)


@pytest.mark.parametrize(("top", "tokens"), [(30, 30), (20, None)])
def test_a_record_must_hold_the_phases_that_it_lists(tmp_path, top, tokens):
    record = {"task_id": "a", "total_tokens": top, "phases": [{"total_tokens": 10}, {"total_tokens": 20}]}
    assert analyse(write(tmp_path / "r.json", json.dumps(record))).runs["tokens"].item() == tokens


def test_equal_counts_under_two_paths_are_two_runs_and_a_copy_under_one_is_not(tmp_path):
    for name in ("run1/r.json", "run1/copy.json", "run2/r.json"):
        write(tmp_path / name, '{"task_id": "a", "total_tokens": 50}')
    path = write(tmp_path / "study.toml", '[[usage]]\npath = "run{attempt}/*.json"')
    assert analyse(path).runs["tokens"].to_list() == [50, 50]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("instance,step,total_tokens\na,1,5\na,2,6\n", "instance,total_tokens\na,11\n", "may sum up the other"),
        ("arm,instance,attempt,total_tokens\nx,a,1,5\n", "instance,total_tokens\na,5\n", "may sum up the other"),
        ("instance,run_id,total_tokens\na,p,5\n", "instance,run_id,total_tokens\na,q,5\n", "seed or run_id"),
        ("instance,cost_usd\na,1\n", "instance,cost_usd\na,2\n", "dollars: 1 and 2"),
    ],
)
def test_two_tables_of_one_run_are_not_added_or_merged_on_a_guess(tmp_path, first, second, message):
    write(tmp_path / "a.csv", first)
    write(tmp_path / "b.csv", second)
    with pytest.raises(InputError, match=rf"a.csv:2 and b.csv:2.*{message}|a.csv:3 and b.csv:2.*{message}"):
        analyse(tmp_path)


def test_two_tables_of_different_roles_or_runs_add(tmp_path):
    write(tmp_path / "a.csv", "instance,role,total_tokens\na,driver,5\nb,driver,1\n")
    write(tmp_path / "b.csv", "instance,role,model,total_tokens\na,worker,m,6\nc,driver,m,2\n")
    assert analyse(tmp_path).runs["tokens"].to_list() == [11, 1, 2]


@pytest.mark.parametrize(("spawned", "tokens"), [(2, 11_100), (3, None)])
def test_spawned_workers_are_held_against_another_tables_rows(tmp_path, spawned, tokens):
    write(tmp_path / "a.csv", ROLES + f"a,driver,{spawned},100\n")
    write(tmp_path / "b.csv", "instance,role,agent_id,total_tokens\na,worker,x,5000\na,worker,y,6000\n")
    assert analyse(tmp_path).runs["tokens"].item() == tokens


@pytest.mark.parametrize("study_file", [None, "", '[[transcripts]]\npath = "**/*.*"'])
def test_files_beside_logs_are_listed_and_change_no_run(tmp_path, study_file):
    shutil.copytree(SESSION, tmp_path / "project")
    alone = analyse(tmp_path).runs
    strays = {
        "todo.json": '[{"task": "write the docs", "passed": true}]',
        "tests.csv": "task,passed\nunit,12\n",
        "twice.jsonl": '{"task_id": "a", "success": true}\n{"task_id": "a", "success": false}\n',
        "times.csv": "task,duration_s\nbuild,3\n",
    }
    for name, text in strays.items():
        write(tmp_path / name, text)
    if study_file is not None:
        write(tmp_path / "study.toml", study_file)
    result = analyse(tmp_path)
    assert result.runs["instance", "tokens", "resolved"].equals(alone["instance", "tokens", "resolved"])
    listed = result.problems.filter(
        result.problems["detail"].str.contains("[[outcomes]]", literal=True), kind="skipped"
    )
    assert set(listed["file"]) == set(strays)


@pytest.mark.parametrize(
    ("text", "resolved"),
    [
        ("instance,resolved\nID,true\n", 1),
        ("instance,success\nID,true\n", 0),
        ("instance,resolved\nID,true\nID,false\n", 0),
        ("arm,instance,resolved\nx,ID,true\ny,ID,true\n", 0),
        ("instance,resolved\nID,true\nother,true\nanother,true\n", 0),
    ],
)
def test_grades_beside_logs_are_read_only_if_they_name_the_logs_own_runs(tmp_path, text, resolved):
    shutil.copytree(SESSION, tmp_path / "project")
    alone = analyse(tmp_path).runs
    write(tmp_path / "a.csv", text.replace("ID", alone["instance"][0]))
    runs = analyse(tmp_path).runs
    assert (runs.height, runs["resolved"].sum()) == (alone.height, resolved)
    write(tmp_path / "b.csv", f"instance,resolved\n{alone['instance'][0]},false\n")
    assert analyse(tmp_path).runs["resolved"].sum() == resolved


@pytest.mark.parametrize(("verdict", "tokens"), [("true", 5), ("false", None)])
def test_usage_beside_a_report_is_read_unless_it_conflicts(tmp_path, verdict, tokens):
    write(tmp_path / "model.run.json", '{"resolved_ids": ["a"]}')
    write(tmp_path / "t.csv", f"instance,resolved,total_tokens\na,{verdict},5\n")
    assert analyse(tmp_path).runs["resolved", "tokens"].row(0) == (True, tokens)


@pytest.mark.parametrize(
    "record",
    [
        {"task": "Fix it. " * 50, "success": True, "steps": [{"usage": {"input_tokens": 5}}]},
        {"task_id": "fix-1", "total_tokens": 5},
    ],
)
def test_another_agents_record_that_passes_for_a_table_is_not_forgotten(tmp_path, record):
    shutil.copytree(SESSION, tmp_path / "solo/fix-1")
    write(tmp_path / "other/fix-1/run.json", json.dumps(record))
    assert analyse(tmp_path).problems.filter(file="other/fix-1/run.json")["kind"].to_list() == ["unplaced"]


def test_a_table_that_is_named_beside_logs_is_read(tmp_path):
    shutil.copytree(SESSION, tmp_path / "project")
    instance = analyse(tmp_path).runs["instance"][0]
    table = write(tmp_path / "verdicts.csv", f"instance,resolved\n{instance},true\n")
    assert analyse(tmp_path / "project", table).runs["resolved"].sum() == 1


@pytest.mark.parametrize(("arm", "kind"), [("solo", "skipped"), ("unlogged", "unplaced")])
def test_a_stray_table_with_an_arm_that_has_no_logs_leaves_the_studys_total_open(tmp_path, arm, kind):
    shutil.copytree(SESSION, tmp_path / "solo/fix-1")
    write(tmp_path / "summary.csv", f"arm,instance,total_tokens\n{arm},fix-1,5\n")
    assert analyse(tmp_path).problems.filter(file="summary.csv")["kind"].to_list() == [kind]


def test_a_column_of_workers_tokens_is_not_left_out_in_silence(tmp_path):
    table = write(tmp_path / "t.csv", "instance,input_tokens,output_tokens,worker_tokens\na,10,5,900\n")
    with pytest.raises(InputError, match=r"t\.csv:1: `worker_tokens` would not be counted"):
        analyse(table)
    write(tmp_path / "study.toml", '[[usage]]\npath = "t.csv"\ncolumns = { input_tokens = "input_tokens" }\n')
    assert analyse(tmp_path).runs["tokens"].item() == 15
    assert analyse(write(table, "instance,total_tokens,worker_tokens\na,915,900\n")).runs["tokens"].item() == 915


@pytest.mark.parametrize("name", ["aggregate", "合计"])
def test_more_names_for_a_row_of_sums(tmp_path, name):
    assert analyse(write(tmp_path / "t.csv", f"{TASKS}x,{name},305\n")).arms["tokens"].item() == 305


@pytest.mark.parametrize(
    ("totals", "tokens"),
    [
        ("*,*,100", 100),
        ("*,,100", 100),
        ("*,total,100", 100),
        ("x,*,30\ny,*,70", 100),
        ("*,a,40\n*,b,60", 100),
        ("***,***,100", 100),
        ("*,*,120", None),
        ("*,a,55", None),
    ],
)
def test_a_star_stands_for_all(tmp_path, totals, tokens):
    text = f"arm,instance,total_tokens\nx,a,10\nx,b,20\ny,a,30\ny,b,40\n{totals}\n"
    result = analyse(write(tmp_path / "t.csv", text))
    assert result.studies["tokens", "tokens_known"].row(0) == (tokens, 100)
    assert result.runs.height == 4


@pytest.mark.parametrize("name", ["A*", "a * b", "*args"])
def test_a_name_with_a_star_is_a_name(tmp_path, name):
    text = f"arm,instance,total_tokens\nx,a,10\nx,b,10\n{name},{name},20\n"
    assert analyse(write(tmp_path / "t.csv", text)).studies["tokens"].item() == 40


@pytest.mark.parametrize(
    ("name", "text", "settings"),
    [
        ("t.csv", "solo,secret,passed,1200\nsolo,b,failed,5\n", ""),
        ("t.csv", "Dear Ann, my secret\n", ""),
        ("t.csv", "total_tokens,Please keep this a secret from all,/srv/secret,secret@example.com\n5,a,b,c\n", ""),
        ("t.csv", f"instance,total_tokens\n{'secret ' * 50},5\n", ""),
        ("t.csv", "instance,total_tokens,resolved\na,5,I found the secret in the file\n", ""),
        ("t.json", '{"What is the secret of this task?": 1}', 'rows = "runs.*"'),
    ],
)
def test_an_error_quotes_no_free_text(tmp_path, name, text, settings):
    """A failed study's error is published with the other studies' tables."""
    write(tmp_path / name, text)
    section = "runs" if "resolved" in text else "usage"
    with pytest.raises(InputError, match=name) as raised:
        analyse(write(tmp_path / "study.toml", f'[[{section}]]\npath = "{name}"\n{settings}'))
    assert "secret" not in str(raised.value)


def test_a_count_too_large_for_a_float_costs_only_its_row(tmp_path):
    rows = [{"instance": "a", "total_tokens": 5}, {"instance": "b", "total_tokens": 10**400}]
    assert analyse(write(tmp_path / "t.jsonl", rows)).runs["tokens"].to_list() == [5, None]
