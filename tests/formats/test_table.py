import csv
import io
import json
import random

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from arena_data import by
from fullcount.common.errors import InputError
from support import analyse, write

HEADER = ["arm", "instance", "role", "input_tokens", "output_tokens", "cost_usd", "resolved", "wall_s"]
ROWS = [
    ["solo", "007", "driver", 12000, 300, 0.125, True, 10.5],
    ["team", "007", "driver", 1200, 3000, 1.5, False, 1200.25],
    ["team", "007", "worker", 1234567, 30, 2.25, False, 1200.25],
]
EXPECTED = [("solo", "007", 12_300, 0.125, True, 10.5), ("team", "007", 1_238_797, 3.75, False, 1200.25)]


def delimited(rows, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
    return text.getvalue()


def respelled(spell, separator):
    return delimited([HEADER, *([*row[:3], *map(spell, row[3:6]), row[6], spell(row[7])] for row in ROWS)], separator)


def summary(path):
    return figures(analyse(path).runs)


def figures(runs):
    return runs.select("arm", "instance", "tokens", runs["cost_reported_usd"].round(9), "resolved", "wall_s").rows()


def study(folder, text, section="usage", settings="", name="t.csv"):
    write(folder / name, text)
    return write(folder / "study.toml", f'[[{section}]]\npath = "{name}"\n{settings}')


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


CLEAN = delimited([HEADER, *ROWS])
SAVED = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "tabs": delimited([HEADER, *ROWS], "\t"),
    "decimal commas": "sep=;\n" + respelled(lambda number: str(number).replace(".", ","), ";"),
    "thousands commas": respelled("{:,}".format, ","),
    "thousands points": respelled(lambda number: f"{number:,}".translate(str.maketrans(",.", ".,")), ";"),
    "thousands spaces": respelled(lambda number: f"{number:,}".translate(str.maketrans(",.", "\u202f,")), ";"),
    "floats": respelled("{:.3f}".format, ","),
    "header in words": delimited([[name.replace("_", " ").title() + " " for name in HEADER], *ROWS]),
    "title and empty rows": "Results, by arm\n\n" + CLEAN.replace("\nteam", "\n,,,,,,,\n\nteam"),
    "totals and a note": CLEAN + "Total,,,1247767,3330,3.875,,\nExported on Monday\n",
    "two files joined": CLEAN + CLEAN,
    "verdicts as words": CLEAN.replace("True", "Pass").replace("False", "0"),
    "units and spaces": CLEAN.replace("0.125", "$0.125").replace("10.5", "10.5 s").replace(",", ", "),
}


def test_as_people_save_it(tmp_path):
    for name, text in SAVED.items():
        study(tmp_path / name, text, settings='[[outcomes]]\npath = "t.csv"')
    runs = analyse(tmp_path).runs
    assert {name: figures(runs.filter(study=name)) for name in SAVED} == dict.fromkeys(SAVED, EXPECTED)


def test_json_parquet_and_spreadsheets(tmp_path):
    records = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "t.parquet")
    paths = [
        write(tmp_path / "t.jsonl", records),
        write(tmp_path / "t.json", json.dumps(records, indent=1)),
        tmp_path / "t.parquet",
        workbook(tmp_path / "t.xlsx", notes=[["About"]], data=[["Results"], [], HEADER, ROWS[0], [], *ROWS[1:]]),
    ]
    assert [summary(path) for path in paths] == [EXPECTED] * 4


def test_merged_names_hold_for_each_row(tmp_path):
    book = openpyxl.load_workbook(workbook(tmp_path / "t.xlsx", data=[HEADER, *ROWS]))
    for cells in ("A3:A4", "B2:B4", "G3:G4"):
        book["data"].merge_cells(cells)
    book.save(tmp_path / "t.xlsx")
    assert summary(tmp_path) == EXPECTED


def test_the_sheet_is_never_guessed(tmp_path):
    workbook(tmp_path / "t.xlsx", old=[HEADER, ROWS[0]], new=[HEADER, *ROWS])
    with pytest.raises(InputError, match="old, new could each"):
        analyse(tmp_path / "t.xlsx")
    chosen = write(tmp_path / "study.toml", '[[usage]]\npath = "t.xlsx"\nsheet = "old"')
    assert analyse(chosen).runs["tokens"].to_list() == [12_300]


def test_one_json_file_per_run_with_nested_fields(tmp_path):
    write(tmp_path / "solo/a/grade.json", json.dumps({"grade": {"ok": True}, "durationMs": 1500}, indent=1))
    entry = '[[outcomes]]\npath = "{arm}/{instance}/grade.json"\ncolumns = { resolved = "grade.ok" }'
    runs = analyse(write(tmp_path / "study.toml", entry)).runs
    assert runs.select("arm", "instance", "resolved", "wall_s").rows() == [("solo", "a", True, 1.5)]


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("instance;total_tokens;cost_usd\na;5;1,234\n", "", r"t.csv:2: cost_usd is `1,234`.*decimal"),
        ("instance,total_tokens\na,12.000\n", "", r"t.csv:2.*decimal"),
        ("instance,tokens\na,5\n", "", r"t.csv:2.*basis"),
        ("instance,tokens,basis\na,5,everything\n", "", "total, io, processed"),
        ("arm,instance,total_tokens\nx,a,5\n,b,6\n", "", "t.csv:3: arm is blank"),
        ("name,total_tokens\na,5\n", "", "no column for instance; its columns are name, total_tokens"),
        ("instance,total_tokens\na,5\n", 'columns = { arm = "setup" }', "no column `setup`"),
        ("instance,total_tokens\na,5\n", 'columns = { instanse = "instance" }', "did you mean `instance`"),
        ("instance,tokens,Tokens\na,5,6\n", "", "two columns"),
        ("instance,prompt_tokens,cache_read_tokens\na,5,4\n", "", "count twice"),
        ("instance,total_tokens\na,5\nb,1\na,6\n", "", "t.csv:2 and t.csv:4 give different usage"),
        ("instance,role,worker,total_tokens\na,worker,x,5\na,worker,x,6\n", "", "t.csv:2 and t.csv:3"),
        ("instance,total_tokens\na,5\ntotal_tokens,instance\n6,7\n", "", "t.csv:3: a second table"),
        ("instance,total_tokens,x\na,5,\ninstance,total_tokens,usd\nb,6,1\n", "", "t.csv:3: a second table"),
    ],
)
def test_what_is_ambiguous_is_an_error_that_names_the_cause(tmp_path, text, settings, message):
    with pytest.raises(InputError, match=message):
        analyse(study(tmp_path, text, settings=settings))


def test_text_that_is_not_utf8_and_a_verdict_that_is_neither(tmp_path):
    path = study(tmp_path, "instance,resolved\na,true\nb,error\n", "outcomes")
    with pytest.raises(InputError, match=r"t.csv:3: resolved is `error`"):
        analyse(path)
    (tmp_path / "t.csv").write_bytes("instance,resolved\nné,true\n".encode("cp1252"))
    with pytest.raises(InputError, match=r"t.csv:2: not UTF-8"):
        analyse(path)


def test_the_decimal_mark_can_be_stated(tmp_path):
    path = study(tmp_path, "instance;total_tokens;cost_usd\na;5.000;1,234\n", settings='decimal = ","')
    assert analyse(path).runs.select("tokens", "cost_reported_usd").row(0) == (5000, 1.234)


def test_a_blank_or_bad_count_is_a_gap_and_never_zero(tmp_path):
    cells = ["", "n/a", "-5", "12.5", "1O0", "#REF!", "inf", "1e99", "TRUE"]
    rows = [[f"i{index}", 100, cell] for index, cell in enumerate(cells)]
    result = analyse(study(tmp_path, delimited([["instance", "input_tokens", "output_tokens"], *rows])))
    assert set(result.runs.select("tokens", "tokens_known", "missing").rows()) == {(None, 100, 1)}
    assert result.problems.filter(kind="invalid_count")["line"].to_list() == list(range(4, 11))


def test_rows_for_different_workers_models_and_calls_add(tmp_path):
    rows = ["driver,m1,,1", "driver,m2,,2", "Worker-A,,,4", "worker-b,,,8", "worker,,,16", "worker,,,32"]
    rows += ["judge,,c1,64", "judge,,c2,64", "judge,,c2,64", "planner,,,256", ",,,51"]
    text = "instance,role,model,call_id,total_tokens\n" + "".join(f"a,{row}\n" for row in rows)
    result = analyse(study(tmp_path, text))
    assert by(result.roles, "role", "tokens_known") == {"driver": 3, "worker": 60, "judge": 128, "unattributed": 307}
    assert result.runs["tokens"].item() == 498
    assert result.problems.filter(kind="duplicate")["line"].to_list() == [10]


def test_one_unknown_worker_beside_a_known_one(tmp_path):
    text = "instance,role,agent_id,total_tokens\na,driver,,150\na,worker,x,250\na,worker,y,\n"
    assert analyse(study(tmp_path, text)).runs.select("tokens", "tokens_known", "missing").row(0) == (None, 400, 1)


def test_a_copied_table_changes_nothing_and_a_conflicting_one_is_an_error(tmp_path):
    write(tmp_path / "a.csv", CLEAN)
    write(tmp_path / "b.csv", CLEAN)
    assert summary(tmp_path) == EXPECTED
    write(tmp_path / "b.csv", CLEAN.replace("12000", "13000"))
    with pytest.raises(InputError, match=r"a.csv:2.*b.csv:2"):
        analyse(tmp_path)


def test_what_the_count_columns_mean(tmp_path):
    cases = [
        ("input_tokens,output_tokens", "10,5", (15, "io", True)),
        ("input_tokens,output_tokens,may_hold_cache", "10,5,false", (15, "io", False)),
        ("input_tokens,output_tokens,total_tokens", "10,5,15", (15, "total", False)),
        ("input_tokens,output_tokens,total_tokens", "10,5,115", (115, "total", False)),
        ("input_tokens,output_tokens,cache_read_tokens", "10,5,100", (115, "total", False)),
        ("input_tokens,output_tokens,cache_read_tokens,cache_write_tokens", "10,5,100,", (None, "total", False)),
        ("input_tokens,output_tokens,cache_read_tokens,total_tokens", "110,5,100,115", (None, "total", False)),
        ("input_tokens,output_tokens,reasoning_tokens", "10,5,50", (None, "io", True)),
        ("tokens,basis", "15,IO", (15, "io", True)),
        ("tokens,basis,output_tokens", "110,processed,5", (115, "total", False)),
        ("input_tokens,output_tokens,total_tokens", "500,,0", (None, "total", False)),
        ("cache_read_tokens,total_tokens", "9000,115", (None, "total", False)),
        ("input_tokens,output_tokens,cache_read_tokens,Cache creation (5m)", "10,5,100,20", (None, "total", False)),
        ("input_tokens,output_tokens,cache_read_tokens,cache_write_cost", "10,5,100,0", (115, "total", False)),
        ("total_tokens", "1.23E+06", (None, "total", False)),
        ("total_tokens", "1.234567E+06", (1_234_567, "total", False)),
        ("total_tokens", "1e+05", (100_000, "total", False)),
    ]
    for index, (columns, cells, _) in enumerate(cases):
        study(tmp_path / f"{index:02}", f"instance,{columns}\na,{cells}\n")
    runs = analyse(tmp_path).runs.sort("study")
    assert runs.select("tokens", "basis", "may_hold_cache").rows() == [expected for *_, expected in cases]


def tokens_by_case(folder, cases, settings=""):
    for case, text in cases.items():
        study(folder / case, text, settings=settings)
    return by(analyse(folder).arms, "study", "tokens")


def test_a_row_that_restates_others_is_not_added_to_them(tmp_path):
    tasks = "arm,instance,total_tokens\nx,a,100\nx,b,205\n"
    cases = {
        "average": tasks + "x,Average,153\n",
        "sum": tasks + "x,Total (2 runs),305\n",
        "models": "instance,model,total_tokens\na,m1,100\na,m2,200\na,Total,300\nb,Total,5\n",
        "real tasks": tasks + "x,median,7\nx,total order,8\n",
        "equal tasks": "instance,total_tokens\na,100\nb,100\nmean,100\n",
    }
    expected = {"average": 305, "sum": 305, "models": 305, "real tasks": 320, "equal tasks": None}
    assert tokens_by_case(tmp_path / "whole", cases) == expected

    one_run = {"steps": "step,total_tokens\n1,100\n2,205\nTotal,305\n"}
    assert tokens_by_case(tmp_path / "placed", one_run, settings='instance = "a"') == {"steps": 305}


def test_a_thousands_comma_does_not_hide_behind_an_empty_last_cell(tmp_path):
    header = "instance,input_tokens,output_tokens,note\n"
    cases = {"shifted": header + "a,900,50,\nb,1,200,300,\n", "spare commas": header + "a,900,50,,\nb,1,200,,\n"}
    assert tokens_by_case(tmp_path, cases) == {"shifted": None, "spare commas": 1151}


def test_a_named_column_that_one_runs_file_lacks_is_unknown(tmp_path):
    cases = {"a": "input_tokens,output_tokens,cache_read_tokens\n10,5,100\n"}
    settings = 'instance = "a"\ncolumns = { cache_write_tokens = "written" }'
    assert tokens_by_case(tmp_path, cases, settings=settings) == {"a": None}


def test_each_spawned_worker_without_usage_is_a_gap(tmp_path):
    rows = ["named,driver,,3,100", "named,worker,x,,10", "pooled,driver,,3,100", "pooled,worker,,,30"]
    rows += ["mistyped,driver,,some,100", "none,driver,,0,100"]
    text = "instance,role,agent_id,workers_spawned,total_tokens\n" + "\n".join(rows)
    missing = by(analyse(study(tmp_path, text)).runs, "instance", "missing")
    assert missing == {"named": 2, "pooled": 0, "mistyped": 1, "none": 0}


def test_a_total_is_not_taken_for_a_studys_narrower_basis(tmp_path):
    write(tmp_path / "t.csv", "instance,total_tokens\na,115\n")
    path = write(tmp_path / "study.toml", 'basis = "processed"\n[[usage]]\npath = "t.csv"')
    assert analyse(path, basis="total").runs["tokens"].item() == 115


def test_another_currency_is_not_read_as_dollars(tmp_path):
    runs = analyse(study(tmp_path, "instance,total_tokens,Cost (€)\na,5,2.5\n")).runs
    assert runs["cost_reported_usd"].item() is None


def test_the_last_try_stands(tmp_path):
    text = "instance,try,total_tokens,resolved\na,2,10,true\na,10,20,false\nb,1,40,true\n"
    arm = analyse(write(tmp_path / "t.csv", text)).arms
    assert arm.select("tokens", "resolved_raw", "superseded_runs", "superseded_tokens").row(0) == (60, 1, 1, 10)


def test_instance_columns_become_labels(tmp_path):
    write(tmp_path / "i.csv", 'Instance ID,repo,score,folder,statement\n007,flask,,C:\\secret,"a secret\ntask"\n')
    path = study(tmp_path, CLEAN, "outcomes", '[[instances]]\npath = "i.csv"')
    labels = str(analyse(path).instances.rows())
    assert "flask" in labels
    assert "secret" not in labels


def test_a_cut_or_spoiled_line_never_gives_a_wrong_exact_total(tmp_path):
    generator = random.Random(3)
    lines = [
        f"{arm},i{number},{role},1000,200"
        for arm in ("solo", "team")
        for number in (1, 2)
        for role in ("driver", "worker")
    ]
    for case in range(40):
        index = generator.randrange(len(lines))
        line = lines[index]
        cut = generator.randrange(1, line.rindex(",") + 2)
        spoiled = generator.choice([line[:cut], line.replace(",", ',"', 1), line.replace("1000", "1,000"), line + line])
        text = "\n".join(["arm,instance,role,input_tokens,output_tokens", *lines[:index], spoiled, *lines[index + 1 :]])
        study(tmp_path / str(case), text + "\n")
    arms = analyse(tmp_path).arms
    assert arms["study"].n_unique() == 40
    assert set(arms.filter(arms["arm"].is_in(["solo", "team"]))["tokens"]) == {None, 4800}


def test_json_lines_as_python_writes_and_as_a_crash_leaves_them(tmp_path):
    rows = [{"arm": arm, "instance": "a", "total_tokens": 5, "cost_usd": float("nan")} for arm in ("solo", "team")]
    text = "// exported\n" + "".join(json.dumps(row) + "\n" for row in rows) + '{"arm": "team", "instance": "b", "tot'
    runs = analyse(study(tmp_path, text, name="t.jsonl")).runs
    assert runs.select("arm", "instance", "tokens").rows() == [("solo", "a", 5), ("team", "a", 5), ("team", "b", None)]


def test_one_runs_empty_or_cut_file_does_not_stop_the_others(tmp_path):
    contents = {"a": '{"total_tokens": 5, "resolved": true}', "b": "", "c": '{"error": 1}', "d": '{\n "total_tok'}
    for name, content in contents.items():
        write(tmp_path / f"{name}.json", content)
    entries = "".join(f'[[{section}]]\npath = "{{instance}}.json"\n' for section in ("usage", "outcomes"))
    runs = analyse(write(tmp_path / "study.toml", entries)).runs
    assert runs.select("tokens", "valid").rows() == [(5, True), *[(None, False)] * 3]


def test_a_study_file_with_no_entries_finds_its_tables_and_lists_repeated_outcomes(tmp_path):
    write(tmp_path / "outcomes.csv", "instance,resolved\na,true\na,Pass\n")
    result = analyse(write(tmp_path / "study.toml", 'basis = "io"'))
    assert result.runs["resolved"].to_list() == [True]
    assert result.problems.select("kind", "line").rows() == [("duplicate", 3)]


@pytest.mark.parametrize(("basis", "tokens"), [("total", 115), ("io", None), ("processed", None)])
def test_one_count_for_all_kinds_is_unknown_on_a_narrower_basis(tmp_path, basis, tokens):
    run = analyse(write(tmp_path / "usage.csv", "instance,tokens,basis\na,115,total\n"), basis=basis).runs
    assert run["tokens", "missing"].row(0) == (tokens, int(tokens is None))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("runs.csv", "job,total_tokens\na,5\n", "no instance column"),
        ("runs.csv", "instance,colour\na,red\n", "no column of usage or outcomes"),
        ("runs.json", '[{"instance": "a",\n', "not a JSON object or a list"),
    ],
)
def test_a_named_file_that_is_nearly_a_table_is_told_what_it_lacks(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        analyse(write(tmp_path / name, content))


def test_a_column_of_durations_is_read_in_seconds(tmp_path):
    durations = pyarrow.array([90 * 10**9 + 1], pyarrow.duration("ns"))
    pyarrow.parquet.write_table(pyarrow.table({"instance": ["a"], "duration_ms": durations}), tmp_path / "t.parquet")
    assert analyse(tmp_path / "t.parquet").runs["wall_s"].item() == 90


@pytest.mark.parametrize("rows", [1, 2000])
def test_endings_are_read_and_a_word_that_is_not_ours_is_listed(tmp_path, rows):
    words = ["Timeout", "provider error", "", "gave up"]
    text = "".join(
        f"{arm},t{task},false,{word}\n" for task in range(rows) for arm, word in zip("abcd", words, strict=True)
    )
    result = analyse(write(tmp_path / "t.csv", "arm,instance,resolved,ending\n" + text))
    assert result.runs.filter(instance="t0")["ending"].to_list() == ["timeout", "provider_error", None, None]
    assert result.problems["kind", "line"].rows() == [("invalid_value", 5)]


@pytest.mark.parametrize("rows", [1, 12_000])
def test_a_row_may_stop_before_its_ending(tmp_path, rows):
    text = "".join(f"a{task},100,10,true\nb{task},100,10,false,limit\n" for task in range(rows))
    result = analyse(write(tmp_path / "t.csv", "instance,input_tokens,output_tokens,resolved,ending\n" + text))
    assert result.studies["tokens"].item() == 220 * rows


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("drivers", "ending"), [("finished", "finished"), ("", "crash")])
def test_a_workers_ending_is_the_runs_only_if_the_driver_has_none(tmp_path, order, drivers, ending):
    rows = [f"t,driver,true,{drivers}\n", "t,worker-2,true,crash\n"][::order]
    table = write(tmp_path / "t.csv", "instance,role,resolved,ending\n" + "".join(rows))
    assert analyse(table).runs["ending"].item() == ending
