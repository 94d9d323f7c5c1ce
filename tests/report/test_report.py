"""The files of a report: what they say, and that they follow from the tables alone."""

import base64
import csv
import io
import os
import random
import re
import shutil
import subprocess
import sys
import zlib

import msgspec
import polars as pl
import pytest

import fullcount
import report_cases as cases
from fullcount.report import SMALL_BATCH, contents, methods, paper, trees
from fullcount.summary import cells
from fullcount.summary.document import Table
from support import CAPTURES, EXAMPLE, ROOT, cli, write


@pytest.fixture(scope="module")
def replay():
    return cases.reported("replay")


def test_markdown_opens_with_the_answer_its_caveats_and_a_figure(replay):
    text = (replay / "reports/report.md").read_text()
    answer = text.split("\n## ")[1]
    assert all(part in answer for part in ("2.55x", "0.83x", "2.42x", "p = 0.25", "514 s", "figures/tokens.svg"))
    for picture in re.findall(r"\]\((figures/\S+)\)", text):
        assert (replay / "reports" / picture).is_file()
    assert text.count("](figures/") == 6


def test_csv_has_full_precision_and_leaves_unknown_empty(replay):
    arms = {row["arm"]: row for row in csv.DictReader((replay / "reports/tables/arms.csv").read_text().splitlines())}
    supervisor = arms["supervisor"]
    assert (supervisor["tokens"], supervisor["cost_usd"], supervisor["cost_known_usd"]) == ("1722390", "", "0.1754204")


def test_the_release_record_has_the_nine_fields():
    result = fullcount.analyse(CAPTURES / "opencode/subagents/logs")
    section = next(section for section in contents.contents(result).sections if section.name == "release")
    nine = {"Run", "Role", "Model (provider)", "Input", "Output", "Missing", "Price status", "Wall time", "Denominator"}
    assert nine <= set(section.blocks[1].headers)
    assert result.release["tokens"].sum() == result.runs["tokens"].sum()
    assert all(model in " ".join(result.release["models"]) for model in result.calls["model"].drop_nulls())


def test_methods_state_basis_denominators_tests_and_price_date(tmp_path):
    dated = cases.study(tmp_path, ["a", "b", "c"], cases.tasks(5), settings="[prices]\ndate = 2026-01-15\n")
    text = methods.methods(fullcount.analyse(dated))
    for stated in ("total basis", "raw denominator holds all 15 runs", "sign test", "Holm", "as of 2026-01-15"):
        assert stated in text


def test_a_single_arm_claims_no_test_and_says_that_nothing_is_compared(tmp_path):
    result = fullcount.analyse(cases.study(tmp_path, ["solo"], cases.tasks(3)))
    assert "sign test" not in methods.methods(result)
    assert "nothing is compared" in methods.limits(result)[0]


@pytest.mark.parametrize("case", cases.CASES)
def test_no_column_is_unknown_throughout_and_each_table_is_ready_for_a_paper(case):
    result = fullcount.load(cases.reported(case))
    document = contents.contents(result)
    tables = [block for section in document.sections for block in section.blocks if isinstance(block, Table)]
    for table in tables:
        assert not [column for column in zip(*table.rows, strict=True) if {cell.text for cell in column} == {"unknown"}]
    captioned = {table.name for table in paper.paper_tables(document, result)}
    assert {table.name for table in tables} - captioned <= {"by_instance", "release", "problems", "caveats"}


def test_estimates_are_marked_in_latex_and_have_their_own_columns_in_csv(tmp_path):
    result = fullcount.run(cases.KILLED, out=tmp_path / "out")
    tables = tmp_path / "out/reports/tables"
    assert "\\approx" in (tables / "arms.tex").read_text() and "is an estimate" in (tables / "arms.tex").read_text()
    for name in ("arms", "runs", "by_instance"):
        (row,) = csv.DictReader((tables / f"{name}.csv").read_text().splitlines())
        assert (row["tokens"], int(row["tokens_estimate"])) == ("", result.arms["tokens_estimate"].item())


def test_nothing_is_missing_in_the_tree_of_an_exact_run():
    result = fullcount.analyse(CAPTURES / "claude-code/stream-json/logs")
    assert result.agents["missing"].sum() > result.runs["missing"].item() == 0
    shown = msgspec.json.encode(trees.for_page(result, result.by_instance)).decode()
    assert "total is exact" in shown and "missing" not in shown.lower()
    assert "missing)" not in repr(fullcount.explain(result, run=result.runs["run_id"][0])).partition("\nRun ")[2]


def test_hostile_names_stay_text_in_markdown_and_csv():
    reports = cases.reported("hostile") / "reports"
    for path in reports.rglob("*.md"):
        assert "<script>" not in path.read_text()
        assert not re.search(r"(?<!\\)\$x", path.read_text())
    table = (reports / "tables/arms.md").read_text().split("\n\n")[0]
    assert len({len(re.findall(r"(?<!\\)\|", line)) for line in table.splitlines()}) == 1
    for path in reports.rglob("*.csv"):
        fields = [field for row in csv.reader(io.StringIO(path.read_text())) for field in row]
        assert not [field for field in fields if re.match(r"[=+@]|-\D", field)]
    arms = {row["arm"] for row in csv.DictReader(io.StringIO((reports / "tables/arms.csv").read_text()))}
    assert arms == {"'=1+1" if name == "=1+1" else name for name in cases.HOSTILE}


def test_no_file_holds_an_absolute_path_or_a_prompt():
    out = cases.reported("session")
    logs = b"".join(path.read_bytes() for path in cases.SESSION.rglob("*.jsonl"))
    prompts = set(re.findall(rb'"text":"([\w :.,]{12,60})', logs))
    assert prompts
    files = cases.files(out / "reports")
    packed = re.findall(rb'(?:data-rows="|id="runs">)([^"<]+)', files["report.html"])
    assert len(packed) == files["report.html"].count(b'<div class="table"') + 1
    for data in (*files.values(), *(zlib.decompress(base64.b64decode(text)) for text in packed)):
        assert not any(private in data for private in (bytes(ROOT), bytes(out), *prompts))


def test_another_run_and_a_rebuild_from_tables_give_the_same_bytes(replay, tmp_path):
    moved = shutil.copytree(EXAMPLE, tmp_path / "elsewhere" / EXAMPLE.name)
    write(tmp_path / "matplotlibrc", "font.size: 30\nlines.linewidth: 9\n")
    home = tmp_path / "home"
    home.mkdir()
    environment = os.environ | {"HOME": str(home), "TZ": "Asia/Tokyo", "MATPLOTLIBRC": str(tmp_path)}
    assert cli("run", moved, "--out", "again", cwd=tmp_path, env=environment).returncode == 0
    assert cases.files(tmp_path / "again/reports") == cases.files(replay / "reports")
    assert not list(home.iterdir())

    published = tmp_path / "published"
    published.mkdir()
    for table in (replay / "derived").glob("*.parquet"):
        shutil.copy(table, published)
    shutil.rmtree(moved)
    done = cli("report", published, "--out", tmp_path / "rebuilt")
    assert done.stdout == f"{tmp_path}/rebuilt/reports/report.html\n"
    assert cases.files(tmp_path / "rebuilt/reports") == cases.files(replay / "reports")


def test_no_report_imports_no_plotting_or_template_library(tmp_path):
    script = (
        "import sys; from fullcount.cli import main; main(['run', *sys.argv[1:], '--no-report']);"
        "sys.exit(bool({'matplotlib', 'jinja2', 'fullcount.report'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", script, EXAMPLE, "--out", tmp_path], capture_output=True, text=True)
    assert (done.returncode, "1,722,390" in done.stdout) == (0, True)


def test_a_large_batch_gets_an_index_and_full_reports_on_request(tmp_path):
    for number in range(SMALL_BATCH + 1):
        write(tmp_path / f"batch/s {number}/study.toml", '[[outcomes]]\npath = "outcomes.csv"\n')
        write(tmp_path / f"batch/s {number}/outcomes.csv", "arm,instance,wall_s\na,x,1\n")
    write(tmp_path / "batch/broken/study.toml", "nonsense")
    fullcount.run(tmp_path / "batch", out=tmp_path / "out")
    reports = tmp_path / "out/reports"
    assert not (reports / "studies").exists()
    assert "--study NAME" in (reports / "report.html").read_text()

    fullcount.write_report(tmp_path / "out", studies="s 1")
    assert fullcount.write_report(tmp_path / "out", studies=["s 2"]) == [f"{reports}/studies/s-2/report.html"]
    links = re.findall(r'href="(studies/[^"]+)"', (reports / "report.html").read_text())
    assert set(links) == {"studies/s-1/report.html", "studies/s-2/report.html"}
    assert all((reports / link).is_file() for link in links)
    assert fullcount.verify(tmp_path / "out")
    with pytest.raises(fullcount.InputError, match="no study s2; did you mean `s 2`"):
        fullcount.write_report(tmp_path / "out", studies="s2")
    with pytest.raises(fullcount.InputError, match="could not be read"):
        fullcount.write_report(tmp_path / "out", studies="broken")


def test_earlier_tries_and_waiting_are_shown_where_present(tmp_path):
    rows = "arm,instance,try,resolved,total_tokens,wait_s\na,x,1,false,5,\na,x,2,true,7,30\n"
    result = fullcount.analyse(write(tmp_path / "t.csv", rows))
    assert {"superseded", "tracked"} <= {table.name for table in paper.paper_tables(contents.contents(result), result)}
    facts = trees.for_page(result, result.by_instance)["runs"]["facts"]
    earlier, last = (
        {label: column.cells[column.at[run]].text for label, column in facts.items() if not column.counts}
        for run in (0, 1)
    )
    assert "a later try" in earlier["Denominator"]
    assert (earlier["Waiting for a person"], last["Waiting for a person"]) == ("", "30.0 s")
    assert result.release["denominator"].to_list() == ["neither", "raw and valid"]


def test_bounds_round_in_the_direction_that_keeps_them_true():
    assert cells.sided_ratio(1.999, 1).text == "at least 1.99x"
    assert cells.sided_ratio(1.991, -1).text == "at most 2.00x"
    assert cells.sided_ratio(0.01299, 1).text == "at least 0.012x"


def test_agents_come_parent_first_and_a_loop_loses_none():
    agents = pl.DataFrame({"agent_id": list("abcdxy"), "parent_id": ["c", None, "b", "b", "y", "x"]}).with_columns(
        role=pl.lit("worker"),
        name=pl.lit(None, pl.String),
        start=pl.lit(None, pl.Datetime),
        end=pl.lit(None, pl.Datetime),
    )
    ordered = trees.in_order(pl.concat(agents.with_columns(run_id=pl.lit(run)) for run in ("one", "other")))
    assert ordered["depth", "agent_id"].rows() == [(0, "b"), (1, "c"), (2, "a"), (1, "d"), (0, "x"), (1, "y")] * 2
    assert ordered["label"].to_list() == [f"worker {number}" for number in range(1, 7)] * 2


@pytest.mark.parametrize(("column", "unit"), [("cost_usd", "usd"), ("wall_s", "s")])
@pytest.mark.parametrize("sign", ["", "≈", "≥"])
def test_amounts_that_are_worded_once_do_read_alike(column, unit, sign):
    chance = random.Random(0)
    amounts = [0.0, *(round(10 ** chance.uniform(-4, 3), chance.randint(1, 9)) for _ in range(20_000))]
    keys, texts = pl.DataFrame({column: amounts}).select(trees.as_read(column)).to_series(), {}
    for key, amount in zip(keys, amounts, strict=True):
        assert texts.setdefault(key, text := cells.amount(amount, unit, sign).text) == text, amount
    assert len(texts) < len(set(amounts))
