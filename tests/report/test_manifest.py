"""The manifest, and what `fullcount verify` notices."""

import gzip
import hashlib
import json
import shutil

import polars as pl
import pytest

import fullcount
import report_cases as cases
from claude_lines import session_file, usage
from fullcount.storage.marker import EARLIER
from support import CAPTURES, EXAMPLE, cli, write


@pytest.fixture
def study(tmp_path):
    return shutil.copytree(EXAMPLE, tmp_path / "renamed")


@pytest.fixture
def out(tmp_path):
    return shutil.copytree(cases.reported("replay"), tmp_path / "deeper/out")


def found(*paths):
    return {(item.what, item.name, item.change) for item in fullcount.verify(*paths).differences}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_the_manifest_hashes_every_input_table_and_report(out):
    manifest = json.loads((out / "reports/manifest.json").read_text())
    read = ("instances.csv", "outcomes.csv", "study.toml", "usage.csv")
    assert {item["file"]: item["sha256"] for item in manifest["inputs"]} == {n: digest(EXAMPLE / n) for n in read}
    assert manifest["tables"] == {path.name: digest(path) for path in (out / "derived").glob("*.parquet")}
    reports = set(cases.files(out / "reports")) - {"manifest.json", ".fullcount"}
    assert manifest["outputs"] == {name: digest(out / "reports" / name) for name in reports}
    assert manifest["versions"]["fullcount"] == fullcount.__version__
    assert manifest["options"]["basis"] is None


def test_an_untouched_result_verifies_against_moved_inputs_and_nothing_is_written(out, study, tmp_path):
    before = cases.files(tmp_path)
    done = cli("verify", out, study, cwd=tmp_path)
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "Verified: the result follows from its inputs.")
    assert cases.files(tmp_path) == before


def test_a_changed_input_is_named_with_the_tables_that_it_changes(out, study):
    edit(study / "usage.csv", "36119", "36118")
    done = cli("verify", out, study, "--json")
    differences = {(item["what"], item["name"]) for item in json.loads(done.stdout)["differences"]}
    assert done.returncode == 1
    assert {("input", "usage.csv"), ("table", "arms"), ("table", "ratios")} <= differences
    assert ("table", "comparisons") not in differences


def test_a_change_that_moves_no_figure_is_still_a_change(out, study):
    edit(study / "study.toml", "every key", "EVERY key")
    assert found(out, study) == {("input", "study.toml", "changed")}


def test_an_input_that_the_study_cannot_do_without_is_missing(out, study):
    (study / "outcomes.csv").unlink()
    assert {item for item in found(out, study) if item[0] == "input"} == {("input", "outcomes.csv", "missing")}


def test_added_and_missing_logs_are_found_where_the_inputs_were(tmp_path):
    logs = shutil.copytree(cases.SESSION, tmp_path / "logs")
    fullcount.run(logs, out=tmp_path / "out", report=False)
    assert fullcount.verify(tmp_path / "out")
    lost = max(logs.rglob("*.jsonl"))
    lost.unlink()
    shutil.copy(next((CAPTURES / "codex/solo/logs").rglob("*.jsonl")), logs / "new.jsonl")
    inputs = {item[1:] for item in found(tmp_path / "out") if item[0] == "input"}
    assert inputs == {(str(lost.relative_to(logs)), "missing"), ("new.jsonl", "added")}


def test_edited_and_deleted_outputs_are_found(out, study):
    edit(out / "reports/numbers.tex", "2.55", "1.55")
    (out / "reports/figures/cost.pdf").unlink()
    pl.read_parquet(out / "derived/arms.parquet").head(1).write_parquet(out / "derived/arms.parquet")
    assert found(out, study) == {
        ("report", "numbers.tex", "changed since it was written"),
        ("report", "figures/cost.pdf", "missing"),
        ("table", "arms.parquet", "changed since it was written"),
    }


def test_a_report_edited_together_with_its_manifest_is_found(out, study):
    honest = digest(out / "reports/report.md")
    edit(out / "reports/report.md", "2.55", "1.55")
    edit(out / "reports/manifest.json", honest, digest(out / "reports/report.md"))
    assert found(out, study) == {("report", "report.md", "is not what the tables give")}


def test_reports_published_without_their_tables_verify_against_the_inputs(out, study):
    shutil.rmtree(out / "derived")
    assert fullcount.verify(out / "reports", study)


def test_without_its_inputs_a_result_is_never_called_verified(tmp_path):
    table = write(tmp_path / "in.csv", "arm,instance,wall_s\na,x,1\n")
    fullcount.run(table, out=tmp_path / "out")
    table.unlink()
    done = cli("verify", tmp_path / "out")
    assert (done.returncode, done.stdout.startswith("Not verified")) == (2, True)
    assert "fullcount verify RESULT PATH" in done.stdout


def test_a_damaged_manifest_is_a_clear_error(out):
    (out / "reports/manifest.json").write_text("{")
    with pytest.raises(fullcount.InputError, match=r"manifest\.json is damaged"):
        fullcount.verify(out)


def test_hashes_are_of_the_stored_bytes_however_a_file_is_read(tmp_path):
    logs = tmp_path / "logs"
    small = session_file(logs, "small", usage())
    small.write_bytes(b"\xef\xbb\xbf" + small.read_bytes())
    session_file(logs, "large", *[usage()] * 2000)
    packed = session_file(logs, "packed", usage())
    packed.with_suffix(".jsonl.gz").write_bytes(gzip.compress(packed.read_bytes()))
    packed.unlink()
    inputs = fullcount.run(logs, out=tmp_path / "out").inputs
    assert dict(inputs["file", "sha256"].rows()) == {
        file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in logs.iterdir()
    }


def test_an_edited_paper_is_the_users_and_the_new_one_is_checked(tmp_path):
    fullcount.run(write(tmp_path / "t.csv", "arm,instance,wall_s\na,x,1\n"), out=tmp_path / "out")
    reports = tmp_path / "out/reports"
    write(reports / "paper.tex", "my own words")
    assert "run fullcount report" in repr(fullcount.verify(tmp_path / "out"))
    fullcount.write_report(tmp_path / "out")
    assert fullcount.verify(tmp_path / "out")
    write(reports / "paper.new.tex", "other figures")
    assert [item.name for item in fullcount.verify(tmp_path / "out").differences] == ["paper.new.tex"]


@pytest.mark.parametrize("origin_is_known", [True, False])
def test_a_report_written_elsewhere_keeps_another_inputs_result(tmp_path, origin_is_known):
    for name, seconds in (("one", 1), ("two", 2)):
        table = write(tmp_path / f"{name}.csv", f"arm,instance,wall_s\na,x,{seconds}\n")
        fullcount.run(table, out=tmp_path / name, report=False)
        if not origin_is_known:
            shutil.rmtree(tmp_path / name / "derived/.cache")
    for name in ("one", "two", "two"):
        fullcount.write_report(tmp_path / name, out=tmp_path / "site")
    (earlier,) = (tmp_path / "site" / EARLIER).iterdir()
    assert [fullcount.load(out).runs["wall_s"].item() for out in (earlier, tmp_path / "site")] == [1, 2]
    assert (earlier / "reports/report.html").is_file()
