"""A run loses neither the result of another input nor what people changed in our files."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fullcount
from fullcount import output
from fullcount.output import swap
from fullcount.read import schedule
from support import cli, write


def logs(name, tokens):
    return write(Path(name, "t.csv"), f"arm,instance,total_tokens\nsolo,a,{tokens}\n").parent


def tokens(folder):
    return fullcount.load(folder).runs["tokens"].sum()


def results():
    return {folder.name: tokens(folder) for folder in Path("data/derived").iterdir()}


@pytest.fixture(params=["links", "no links"])
def any_disk(request, monkeypatch):
    if request.param == "no links":
        monkeypatch.setattr(swap, "has_links", lambda folder: False)


def test_two_inputs_of_one_name_keep_a_result_each():
    assert "Tables: data/derived/logs\n" in cli("run", logs("exp1/logs", 1)).stderr
    second = cli("run", logs("exp2/logs", 2)).stderr
    assert "Tables: data/derived/exp2-logs\nReports: reports/exp2-logs\n" in second
    assert results() == {"logs": 1, "exp2-logs": 2}
    assert fullcount.verify("reports/logs")
    assert fullcount.verify("reports/exp2-logs")
    fullcount.write_report("reports/logs")
    shutil.rmtree("data")
    assert "Reports: reports/exp3-logs\n" in cli("run", logs("exp3/logs", 3)).stderr


@pytest.mark.usefixtures("any_disk")
def test_a_rerun_replaces_its_own_result_and_reuses_its_cache(monkeypatch):
    for name, count in (("exp1/logs", 1), ("exp2/logs", 2), ("old/exp2/logs", 3), ("exp2/logs", 20), ("exp1/logs", 10)):
        fullcount.run(logs(name, count), report=False)
    found = results()
    assert (found.pop("logs"), found.pop("exp2-logs"), [*found.values()]) == (10, 20, [3])

    fullcount.run("exp2/logs", report=False)
    reading, read = schedule.reading, []
    monkeypatch.setattr(schedule, "reading", lambda jobs, *more: read.extend(jobs) or reading(jobs, *more))
    shutil.rmtree("data/derived/logs")
    fullcount.run("exp2/logs", report=False)
    assert (read, "logs" in results()) == ([], False)


def test_an_input_is_the_same_however_it_is_named_and_wherever_the_project_moves(tmp_path, monkeypatch):
    fullcount.run(logs("exp/logs", 1), report=False)
    write(Path("exp/logs/study.toml"), "")
    fullcount.run(Path("exp/logs/study.toml").absolute(), report=False)
    monkeypatch.chdir(shutil.copytree(".", tmp_path / "moved"))
    fullcount.run(f"./{logs('exp/logs', 2)}/", report=False)
    assert results() == {"logs": 2}
    assert "exp" not in Path("data/derived/logs/.fullcount").read_text()


def test_a_list_of_files_that_grows_is_a_rerun_and_another_list_is_not():
    a, b, c, d = (write(Path(f"{name}.csv"), f"instance,total_tokens\n{name},1\n") for name in "abcd")
    for paths in ([a, b], [a, b, c], [c, d]):
        fullcount.run(paths, report=False)
    assert sorted(results().values()) == [2, 3]


def test_inputs_that_are_run_at_once_keep_a_result_each():
    inputs = [logs(f"exp{number}/logs", number) for number in (1, 2, 3)]
    with ThreadPoolExecutor(3) as pool:
        assert [done.returncode for done in pool.map(lambda path: cli("run", path, "--no-report"), inputs)] == [0] * 3
    assert sorted(results().values()) == [1, 2, 3]


def test_a_folder_that_is_taken_at_the_last_moment_is_left(monkeypatch):
    replace = output.folders.replace

    def overtaken(*arguments, **options):
        monkeypatch.setattr(output.folders, "replace", replace)
        fullcount.run(logs("exp1/logs", 1), report=False)
        replace(*arguments, **options)

    monkeypatch.setattr(output.folders, "replace", overtaken)
    fullcount.run(logs("exp2/logs", 2), report=False)
    assert results() == {"logs": 1, "exp2-logs": 2}


@pytest.mark.usefixtures("any_disk")
def test_an_out_folder_takes_the_new_result_and_keeps_the_other_inputs(caplog):
    fullcount.run(logs("exp1/logs", 1), out="exp2/logs/out")
    for count in (2, 3):
        assert fullcount.run(logs("exp2/logs", count), out="exp2/logs/out", report=False).inputs.height == 1
    (earlier,) = Path("exp2/logs/out/.fullcount-earlier").iterdir()
    assert (tokens("exp2/logs/out"), tokens(earlier)) == (3, 1)
    assert fullcount.verify(earlier, "exp1/logs")
    assert caplog.messages == [f"exp2/logs/out held the result of another input, which is kept in {earlier}"]


REWRITES = {
    "run": lambda: fullcount.run(logs("logs", 2), out="out"),
    "report": lambda: fullcount.write_report("out"),
    "write": lambda: fullcount.load("out").write("out"),
}


def edit(name, text="% mine\n"):
    path = Path("out", name)
    return write(path, path.read_text() + text).read_text()


@pytest.mark.parametrize("rewrite", REWRITES)
def test_edits_outlive_each_way_of_writing_again(rewrite, caplog):
    fullcount.run(logs("logs", 1), out="out")
    paper, table = edit("reports/paper.tex"), edit("reports/tables/arms.tex")
    REWRITES[rewrite]()
    reports = Path("out/reports")
    assert ((reports / "paper.tex").read_text(), (reports / "tables/arms.edited.tex").read_text()) == (paper, table)
    assert "mine" not in (reports / "paper.new.tex").read_text() + (reports / "tables/arms.tex").read_text()
    assert len(caplog.messages) == 2
    assert not (Path("out") / ".fullcount-earlier").exists()


@pytest.mark.usefixtures("any_disk")
def test_edits_outlive_later_edits_and_the_reports_themselves():
    def put(**reports):
        new = {f"{name}.tex": text.encode() for name, text in reports.items()}
        output.folders.replace({"out/derived": {"a": repr(reports).encode()}, "out/reports": new})
        return {path.name: path.read_text() for path in Path("out/reports").glob("*.tex")}

    assert put(paper="1", numbers="1") == {"paper.tex": "1", "numbers.tex": "1"}
    assert put(paper="2", numbers="2") == {"paper.tex": "2", "numbers.tex": "2"}
    kept = {"paper.tex": edit("reports/paper.tex"), "numbers.edited.tex": edit("reports/numbers.tex")}
    assert put(paper="3", numbers="3") == kept | {"paper.new.tex": "3", "numbers.tex": "3"}
    kept["numbers.edited-2.tex"] = edit("reports/numbers.tex")
    assert put() == kept
    assert put(paper="4") == kept | {"paper.new.tex": "4"}
    Path("out/reports/paper.tex").unlink()
    assert put(paper="5") == kept | {"paper.tex": "5"}


def test_a_folder_from_before_markers_had_digests_is_as_safe():
    fullcount.run(logs("exp1/logs", 1))
    for marker in Path().glob("**/.fullcount"):
        marker.write_text(json.dumps({"files": json.loads(marker.read_text())["files"]}))
    paper = write(Path("reports/logs/paper.tex"), "mine")
    fullcount.run(logs("exp2/logs", 2), report=False)
    fullcount.run(logs("exp1/logs", 3))
    assert (results(), paper.read_text()) == ({"logs": 3, "exp2-logs": 2}, "mine")
    assert not list(Path().glob("**/*.edited*"))
