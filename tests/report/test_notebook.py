"""The Python API that a notebook uses, and the shipped notebook."""

import datetime
import random

import duckdb
import nbformat
import pandas as pd
import polars as pl
import pytest
from nbclient import NotebookClient
from polars.testing import assert_frame_equal

import fullcount
import report_cases as cases
from fullcount import InputError
from support import CAPTURES, EXAMPLE, ROOT, write

SUMMED = ("studies", "arms", "roles", "runs", "run_roles", "exclusions", "comparisons", "ratios", "rates", "frontier")


@pytest.fixture(scope="module")
def replay():
    return fullcount.analyse(EXAMPLE)


def assert_same(one, other, names):
    for name in names:
        assert_frame_equal(one.tables[name], other.tables[name])


def test_the_shipped_notebook_runs_and_reproduces_the_replay():
    notebook = nbformat.read(ROOT / "notebooks/replay.ipynb", as_version=4)
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": ROOT / "notebooks"}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert not [output for output in outputs if output.get("name") == "stderr"]
    shown = [output.get("data", {}) for output in outputs]
    assert "2.55x the tokens" in shown[0]["text/html"]
    assert sum("image/png" in data for data in shown) == 8


def test_a_result_displays_its_summary_with_names_as_text():
    result = fullcount.load(cases.reported("hostile"))
    assert "&lt;script&gt;" in result._repr_html_() and "<script" not in result._repr_html_()
    assert "hostile: 6 arms" in repr(result) and "runs (36)" in repr(result)
    assert len(repr(result)) < len(str(result))


def test_keeping_every_run_changes_no_table():
    logs = [path for harness in ("codex", "gemini", "inspect") for path in sorted((CAPTURES / harness).glob("*/logs"))]
    for result in (fullcount.analyse(EXAMPLE, *logs), fullcount.load(cases.reported("hostile"))):
        assert_same(result.filter(pl.lit(True)), result, result.tables)


def test_filtering_equals_analysing_the_smaller_input(tmp_path):
    whole = fullcount.analyse(cases.study(tmp_path / "s", ["solo", "b", "c"], cases.tasks(6), attempts=2, blank=0.1))
    tables = {path: path.read_text().splitlines() for path in (tmp_path / "s").glob("*.csv")}
    for seed in range(3):
        kept = [run for run in whole.runs["run_id"] if random.Random(f"{seed}{run}").random() < 0.6]
        for path, (header, *rows) in tables.items():
            write(path, "\n".join([header, *(row for row in rows if "/".join(row.split(",")[:3]) in kept)]))
        assert_same(whole.filter(pl.col("run_id").is_in(kept)), fullcount.analyse(tmp_path / "s"), SUMMED)


def test_a_filter_sees_instance_labels_and_the_result_says_that_it_is_a_selection(replay, tmp_path):
    sympy = replay.filter(repository="sympy/sympy")
    assert (sympy.arms["n_raw"].to_list(), sympy.exclusions.height) == ([2, 2], 0)
    assert sympy.ledger["tokens"].sum() == sympy.arms["tokens"].sum() == sympy.studies["tokens"].item()
    sympy.write(tmp_path, report=False)
    assert "a selection of 4 of the 24 runs" in repr(fullcount.load(tmp_path))
    assert fullcount.verify(tmp_path, EXAMPLE).status == "unchecked"


def test_a_filter_that_drops_the_baseline_or_everything(replay):
    assert replay.filter(arm="supervisor").studies["baseline"].item() == "supervisor"
    with pytest.raises(InputError, match="none of the 24 runs"):
        replay.filter(arm="nobody")


def test_earlier_tries_follow_their_run(tmp_path):
    rows = "arm,instance,try,resolved,total_tokens\na,x,1,false,5\na,x,2,true,7\na,y,1,false,11\n"
    arm = fullcount.analyse(write(tmp_path / "t.csv", rows)).filter(resolved=True).arms.row(0, named=True)
    assert (arm["tokens"], arm["superseded_tokens"], arm["n_raw"]) == (7, 5, 1)


def test_comparing_again_equals_running_with_those_options(replay):
    again = replay.compare(baseline="supervisor", detect=0.1)
    assert_same(again, fullcount.analyse(EXAMPLE, baseline="supervisor", detect=0.1), replay.tables)
    with pytest.raises(InputError, match="its arms are solo, supervisor"):
        replay.compare(baseline="Solo")


@pytest.mark.parametrize(
    "convert", [lambda frame: frame, pl.DataFrame.to_pandas, pl.DataFrame.to_arrow, pl.DataFrame.to_dicts]
)
def test_a_few_columns_of_runs_reproduce_the_replay(replay, convert):
    frame = replay.runs.select("arm", "instance", "resolved", "valid", "tokens", "driver_tokens", "wall_s")
    own = fullcount.from_runs(convert(frame), name=replay.name, basis="io")
    assert_same(own, replay, ["comparisons", "rates"])
    figures = ["metric", "denominator", "ratio", "low", "high"]
    assert_frame_equal(own.ratios[figures], replay.ratios[figures])
    assert own.roles["role", "tokens"].rows() == replay.roles["role", "tokens"].rows()


def test_unknown_in_a_frame_stays_unknown():
    frame = pd.DataFrame({"arm": list("aabb"), "instance": [1, 2, 1, 2], "tokens": [10, 20, 90, None], "cost_usd": 0.5})
    result = fullcount.from_runs(frame)
    assert result.arms["tokens", "tokens_known", "cost_usd"].rows() == [(30, 30, 1.0), (None, 90, 1.0)]
    ratio = result.ratios.filter(metric="tokens", denominator="raw").row(0, named=True)
    assert (ratio["ratio"], ratio["bound_low"]) == (None, 3.0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tokens": [1, -2]}, "row 2: tokens is -2"),
        ({"tokens": ["1", "many"]}, "row 2: tokens is 'many'"),
        ({"resolved": [0.5, 1]}, "row 1: resolved is 0.5, but must be true or false"),
        ({"instance": ["x", "x"]}, "row 2: instance is 'x', but must be new to its arm"),
        ({"arm": ["a", None]}, "row 2: arm is None"),
        ({"driver_tokens": [9, 0]}, "row 1: driver_tokens is 9, but must be at most"),
        ({"basis": ["io", "total"]}, "one basis"),
        ({"study": ["s", "t"]}, "several studies"),
    ],
)
def test_a_bad_frame_is_refused_with_its_row(change, message):
    with pytest.raises(InputError, match=message):
        fullcount.from_runs({"arm": ["a", "a"], "instance": ["x", "y"], "tokens": [1, 2]} | change)


def test_the_parquet_opens_in_pandas_and_duckdb_with_sensible_types():
    derived = cases.reported("session") / "derived"
    for path in derived.glob("*.parquet"):
        types = {str(kind) for kind in duckdb.read_parquet(str(path)).types}
        assert types <= {"VARCHAR", "BIGINT", "DOUBLE", "BOOLEAN", "DATE", "TIMESTAMP WITH TIME ZONE"}
        assert len(pd.read_parquet(path)) == pl.read_parquet(path).height
    calls = pd.read_parquet(derived / "calls.parquet")
    assert calls["timestamp"].dt.tz.utcoffset(None) == datetime.timedelta(0)
    assert pd.api.types.is_integer_dtype(calls["total_tokens"])
    runs = duckdb.read_parquet(str(derived / "runs.parquet"))
    assert fullcount.from_runs(runs).arms["tokens"].item() == calls["total_tokens"].sum()


def test_an_arm_with_only_scores_has_no_resolve_rate():
    runs = {"arm": ["a", "b"], "instance": ["x", "x"], "tokens": [5, 7], "resolved": [True, None], "score": [1, 0.9]}
    result = fullcount.from_runs(runs)
    assert result.arms["resolved_raw", "resolved_valid"].rows() == [(1, 1), (None, None)]
    assert result.rates.filter(denominator="raw")["resolved", "rate", "score"].rows() == [(1, 1, 1), (None, None, 0.9)]
    assert "0/1" not in str(result)
