"""No file in an output folder names a working directory or a home folder."""

import contextlib
import shutil
import zlib

import polars as pl
import pytest

import fullcount
from claude_lines import CLAUDE
from fullcount.storage import privacy
from operations import let_file_times_pass, log
from support import analyse, assert_matches_truth, cli, write

PROJECT = "-home-alicesmith-clients-acmemerger"


def holders(folder, *words):
    """The files below a folder that have one of the words in their name or, decompressed, their content."""
    found = []
    for path in (path for path in folder.rglob("*") if path.is_file()):
        content = pl.read_parquet(path).write_csv().encode() if path.suffix == ".parquet" else path.read_bytes()
        with contextlib.suppress(zlib.error):
            content = zlib.decompress(content)
        if any(word.encode() in content or word in str(path.relative_to(folder)) for word in words):
            found.append(path.name)
    return found


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "home/alicesmith/.claude/projects" / PROJECT
    shutil.copytree(CLAUDE / "fork-agent-and-followup/logs/-srv-demo", folder)
    let_file_times_pass()
    return folder


@pytest.mark.parametrize("above", [0, 1, 3, 5])
def test_a_project_folder_reaches_no_output(project, tmp_path_factory, monkeypatch, above):
    monkeypatch.chdir(out := tmp_path_factory.mktemp("out"))
    result = fullcount.run([project, *project.parents][above], report=above == 0)
    assert_matches_truth(CLAUDE / "fork-agent-and-followup", result)
    derived = out / "data/derived" / result.name
    assert (derived / ".cache/evidence").stat().st_size > 1000
    assert holders(out, "alicesmith", "acmemerger") == []
    assert fullcount.verify(derived).status == "verified"


def test_explain_points_into_the_hidden_folder(project, tmp_path):
    fullcount.run(project.parent, out=tmp_path / "out", report=False)
    shown = cli("explain", tmp_path / "out", "--all").stdout
    assert f"{privacy.hide_name(PROJECT)}/{next(project.glob('*.jsonl')).name}:" in shown


def test_folders_as_instances_stay_apart_and_find_their_grades(tmp_path):
    names = ["-home-alicesmith-a", "--home-alicesmith-a--", "C--Users-alicesmith-a", "%2Fhome%2Falicesmith"]
    for index, name in enumerate(names):
        write(tmp_path / "s/logs" / name / "log.jsonl", log(f"s{index}"))
    write(tmp_path / "s/o.csv", "instance,resolved\n" + "".join(f"{name},1\n" for name in names))
    write(tmp_path / "s/study.toml", '[[transcripts]]\npath = "logs/{instance}"\n[[outcomes]]\npath = "o.csv"')
    result = fullcount.run(tmp_path / "s", out=tmp_path / "out", report=False)
    assert result.runs["tokens", "resolved"].rows() == [(330, True)] * 4
    assert holders(tmp_path / "out", "alicesmith") == []


@pytest.mark.parametrize("name", ["home-assistant__core-1", "-O2", "--no-cache", "-no-tools", "home"])
def test_ordinary_names_stay(tmp_path, name):
    write(tmp_path / f"runs/{name}/{name}/log.jsonl", log("s"))
    result = analyse(write(tmp_path / "study.toml", '[[transcripts]]\npath = "runs/{arm}/{instance}"'))
    assert result.runs["arm", "instance"].rows() == [(name, name)]


@pytest.mark.parametrize(
    "path",
    ["/home/alicesmith/nope.csv", "/data/alicesmith/my files/nope.csv", "~alicesmith/nope.csv", "/Users/alicesmith"],
)
def test_a_failed_studys_error_holds_no_path(tmp_path, path):
    write(tmp_path / "batch/good/log.jsonl", log("s"))
    write(tmp_path / "batch/bad/study.toml", f'[[usage]]\npath = "{path}"')
    result = fullcount.run(tmp_path / "batch", out=tmp_path / "out", report=False)
    assert "matches nothing" in result.studies["error"].drop_nulls().item()
    assert holders(tmp_path / "out", "alicesmith") == []


@pytest.mark.parametrize("start", ["..", "{tmp}", "~/../.."])
def test_files_outside_the_study_have_distinct_labels_without_a_home(tmp_path, monkeypatch, start):
    monkeypatch.setenv("HOME", str(tmp_path / "people/alicesmith"))
    entries = ""
    for index, folder in enumerate(("people/alicesmith", "home/bobjones")):
        write(tmp_path / folder / "log.jsonl", log(f"s{index}"))
        entries += f'[[transcripts]]\npath = "{start.format(tmp=tmp_path)}/{folder}/log.jsonl"\n'
    let_file_times_pass()
    result = fullcount.run(write(tmp_path / "s/study.toml", entries), out=tmp_path / "out", report=False)
    assert result.calls["file"].n_unique() == 2
    assert holders(tmp_path / "out", "alicesmith", "bobjones", str(tmp_path)) == []
    assert fullcount.verify(tmp_path / "out")


@pytest.mark.parametrize("name", ["-alicesmith", "--wsl-localhost-Ubuntu-home-alicesmith-p", "--nas-alicesmith-p"])
def test_a_project_at_the_root_or_on_a_share_is_hidden(tmp_path, name):
    write(tmp_path / "s/projects" / name / "log.jsonl", log("s"))
    write(tmp_path / "s/study.toml", '[[transcripts]]\npath = "projects/{instance}"')
    fullcount.run(tmp_path / "s", out=tmp_path / "out", report=False)
    assert holders(tmp_path / "out", "alicesmith") == []


def test_an_absolute_path_is_no_name_for_an_instance_or_agent(tmp_path):
    names = ["/mnt/alicesmith/a", "D:\\alicesmith\\a", "/api/users"]
    rows = [{"instance": name, "agent_id": name, "input_tokens": 5, "output_tokens": 1} for name in names]
    result = fullcount.run(write(tmp_path / "usage.jsonl", rows), out=tmp_path / "out", report=False)
    assert (result.runs.height, "/api/users" in result.runs["instance"]) == (3, True)
    assert holders(tmp_path / "out", "alicesmith") == []


@pytest.mark.parametrize("count", [2, 3000])
def test_a_path_in_a_tables_free_text_is_hidden(tmp_path, count):
    path = "/home/secret/proxy"
    row = {"arm": "a", "tokens": 5, "unlogged": f"calls in {path}"}
    rows = [row | {"instance": f"t{number}"} for number in range(count)]
    table = write(tmp_path / "usage.jsonl", [row | {"provider": path, "basis": "total"} for row in rows])
    for result in (analyse(table), fullcount.from_runs(rows)):
        assert set(result.runs["unlogged"]) == {"calls in …/proxy"}
        assert "secret" not in result.ledger.write_csv()
