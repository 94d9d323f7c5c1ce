"""The Python API keeps the promise too, and leaves the caller's process as it found it."""

import csv
import gc
import os
import signal
import subprocess
import sys
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import product

import duckdb
import numpy as np
import pandas as pd
import pandera.polars as pa
import polars as pl
import pytest
from pandera.config import config_context
from pandera.errors import SchemaError

import fullcount
from fullcount import formats
from fullcount.common.errors import InputError
from fullcount.formats.evidence import Agent, Call
from fullcount.regroup import add_up
from fullcount_schemas import TABLES
from fullcount_schemas.base import Model, screens_of
from support import EXAMPLE, FULLCOUNT, analyse, write

RUN = {"arm": ["a", "b"], "instance": ["x", "x"]}


@pytest.mark.parametrize(("count", "tokens"), [(5, 105), (5.0, 105), (5.9, None), ("5", None), (1e30, None)])
def test_a_readers_count_that_is_no_whole_number_is_unknown(tmp_path, monkeypatch, count, tokens):
    def read(source, evidence):
        kinds = {"input_tokens": 100, "cache_write_tokens": 0, "cache_read_tokens": 0, "output_tokens": count}
        evidence.writer = "table"
        evidence.agents.append(Agent(agent_id="a", finished=True))
        evidence.calls.append(Call(call_id="c", agent_id="a", **kinds))

    monkeypatch.setattr(formats.modules()["table"], "read", read)
    runs = analyse(write(tmp_path / "t.csv", "instance,total_tokens\na,1\n"), workers=1).runs
    assert runs["tokens", "tokens_known"].row(0) == (tokens, tokens or 100)


def test_tokens_on_two_bases_are_not_added(tmp_path):
    write(tmp_path / "one/study.toml", 'basis = "total"')
    write(tmp_path / "two/study.toml", 'basis = "io"')
    for name in ("one", "two"):
        write(tmp_path / name / "t.csv", "instance,input_tokens,cache_read_tokens,output_tokens\na,10,100,1\n")
    runs = analyse(tmp_path).runs
    assert add_up(runs, ["study"])["tokens", "basis"].rows() == [(111, "total"), (11, "io")]
    for on in (["arm"], []):
        with pytest.raises(InputError, match="io and total cannot be added"):
            add_up(runs, on)


@pytest.mark.parametrize(
    "frame",
    [
        RUN | {"wall_s": [timedelta(minutes=1.5), None]},
        RUN | {"wall_s": [np.timedelta64(90_000, "ms"), pd.NaT]},
        RUN | {"wall_s": np.array([90, "NaT"], "timedelta64[s]")},
        RUN | {"wall_s": [Decimal(90), pd.NA]},
        [{"arm": "a", "instance": "x", "wall_s": timedelta(seconds=90)}, {"arm": "b", "instance": "x"}],
        pd.DataFrame(RUN | {"wall_s": pd.to_timedelta([90, None], unit="s"), "other": [object(), 1]}).set_index("arm"),
        pl.LazyFrame(RUN | {"wall_s": pl.Series([90_000, None], dtype=pl.Duration("ms"))}),
        pl.DataFrame(RUN | {"wall_s": pl.Series(["90", None], dtype=pl.Categorical)}),
        duckdb.sql("from (values ('a', 'x', interval 90 second), ('b', 'x', null)) t(arm, instance, wall_s)"),
    ],
)
def test_a_duration_of_any_library_is_read_in_seconds(frame):
    assert fullcount.from_runs(frame).runs["wall_s"].to_list() == [90, None]


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("tokens", [1, timedelta(seconds=1)]),
        ("tokens", [1, True]),
        ("tokens", [np.int64(1), np.float64(2.5)]),
        ("tokens", [1, [2]]),
        ("wall_s", [1, time(0, 1, 30)]),
        ("wall_s", [1, timedelta(seconds=-1)]),
        ("wall_s", np.array(["NaT", "2026-01-01"], "datetime64[ns]")),
        ("cost_usd", [1, date(2026, 1, 1)]),
        ("score", [1, 2j]),
        ("resolved", ["true", "maybe"]),
        ("arm", ["a", {"name": "b"}]),
    ],
)
def test_a_value_of_another_type_is_refused_with_its_row(column, values):
    with pytest.raises(InputError, match=f"row 2: {column} is"):
        fullcount.from_runs(RUN | {"tokens": [1, 2], column: values})


def test_an_id_that_became_a_float_is_the_same_instance():
    runs = fullcount.from_runs({"arm": ["a", "b"], "instance": [7, 7.0], "tokens": 5}).runs
    assert runs["instance", "tokens"].rows() == [("7", 5), ("7", 5)]


def test_a_frames_names_are_not_respelt():
    names = [("A", "01"), ("a", "1."), ("a", "X"), ("b", "x")]
    frame = pl.DataFrame(names, ["arm", "instance"], orient="row").with_columns(tokens=1)
    assert fullcount.from_runs(frame).runs["arm", "instance"].rows() == names


def test_a_frames_names_do_not_spell_out_a_home_folder():
    runs = fullcount.from_runs({"arm": "/home/ann/a", "instance": ["/home/ann/b", "c"], "tokens": 5}).runs
    assert runs["tokens"].to_list() == [5, 5]
    assert not runs["run_id"].str.contains("ann").any()


@pytest.mark.parametrize(("column", "bad"), [("tokens", -1), ("tokens", 10**14), ("cost_usd", float("inf"))])
def test_a_bad_cell_in_a_column_of_the_right_type_is_named(column, bad):
    with pytest.raises(fullcount.InputError, match=f"row 2: {column}"):
        fullcount.from_runs(pl.DataFrame({"arm": "a", "instance": ["b", "c"], column: [type(bad)(1), bad]}))


def test_a_frame_gets_the_tables_that_logs_get():
    runs = {"arm": list("aabb"), "instance": list("xyxy"), "tokens": [10, 30, 80, 160], "calls": [1, 3, 4, 4]}
    result = fullcount.from_runs(runs | {"driver_tokens": [10, 30, 20, 20], "ending": ["finished"] * 3 + ["timeout"]})
    ratios = dict(result.ratios.filter(denominator="raw")["metric", "ratio"].rows())
    assert (ratios["tokens"], ratios["calls"], ratios["tokens_per_call"]) == (6, 2, 3)
    assert result.endings.filter(arm="b")["ending", "tokens"].rows() == [("finished", 80), ("timeout", 160)]
    assert "worker" in result.differences["part"]
    with pytest.raises(InputError, match="row 1: ending is 'done', but must be one of finished, timeout"):
        fullcount.from_runs(runs | {"ending": "done"})


@pytest.mark.parametrize("basis", ["total", "io", "processed"])
def test_each_figure_of_a_frame_comes_back_as_given(basis):
    choices = {
        "tokens": [None, 0, 100],
        "driver_tokens": [None, 0, 40, 100],
        "cost_usd": [None, 0.0, 1.5],
        "cost_known_usd": [None, 0.5],
        "valid": [True, False],
    }
    rows = pl.DataFrame(list(product(*choices.values())), list(choices), orient="row")
    rows = rows.filter((pl.col("driver_tokens") <= pl.col("tokens")).fill_null(True))
    rows = rows.with_columns(
        arm=pl.lit("a"), instance=pl.lit("x"), attempt=pl.int_range(1, pl.len() + 1), resolved=True
    )
    expected = rows.with_columns(
        cost_known_usd=pl.coalesce("cost_usd", "cost_known_usd", 0),
        driver_tokens=pl.when(tokens=0).then(0).otherwise("driver_tokens"),
        basis=pl.lit(basis),
    )
    result = fullcount.from_runs(rows, basis=basis)
    assert result.runs[expected.columns].rows() == expected.rows()
    assert fullcount.from_runs(result.runs).runs.equals(result.runs)


class Bounded(Model):
    n: int = pa.Field(ge=0)


class Distinct(Model):
    n: int = pa.Field(unique=True)


class Keyed(Model):
    n: int

    class Config:
        unique = ("study", "n")


class ByColumn(Model):
    n: int

    @pa.check("n")
    def positive(cls, data):
        return data.lazyframe.select(pl.col("n") > 0)


class ByFrame(Model):
    n: int

    @pa.dataframe_check
    def positive(cls, data):
        return data.lazyframe.select(pl.col("n") > 0)


@pytest.mark.parametrize("model", [Bounded, Distinct, Keyed, ByColumn, ByFrame])
@pytest.mark.parametrize("enabled", [True, False])
def test_an_ordinary_pandera_check_is_run(model, enabled):
    with config_context(validation_enabled=enabled):
        assert model.checked(pl.DataFrame({"study": "s", "n": [1.0, 2.0]}))["n"].to_list() == [1, 2]
        for bad in ([-1, -1], [1.0, 5.9]):
            with pytest.raises(SchemaError):
                model.checked(pl.DataFrame({"study": "s", "n": bad}))


def test_each_models_types_are_those_that_pandera_finds():
    models = [Model]
    for model in models:
        models += model.__subclasses__()
        columns = model.to_schema().columns
        assert list(model.dtypes().items()) == [(name, column.dtype.type) for name, column in columns.items()]


def test_our_own_tables_are_all_checked_the_quick_way():
    assert [name for name, model in TABLES.items() if screens_of(model) is None] == []


def test_a_call_leaves_the_callers_settings_alone_and_does_not_depend_on_them(tmp_path):
    def settings():
        interpreter = gc.get_threshold(), gc.isenabled(), signal.getsignal(signal.SIGINT), sys.stdout, [*sys.meta_path]
        return csv.field_size_limit(), dict(os.environ), os.getcwd(), pl.Config.state(), interpreter

    table = write(tmp_path / "t.csv", f"instance,total_tokens,notes\na,5,{'x' * 200_000}\n")
    usual = csv.field_size_limit(1000)
    try:
        before = settings()
        assert fullcount.run(table, out=tmp_path / "out").runs["tokens"].item() == 5
        assert settings() == before
    finally:
        csv.field_size_limit(usual)


def shell(line, *arguments):
    return subprocess.run(["sh", "-c", f'"$0" "$@" {line}', FULLCOUNT, *arguments], capture_output=True, text=True)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize(("redirection", "cause"), [(">/dev/full", "No space left"), (">&-", "Bad file descriptor")])
def test_a_full_or_closed_stdout_is_one_line_and_the_result_is_still_written(redirection, cause):
    for arguments in (["--help"], ["run", EXAMPLE, "--out", "out", "--no-report"]):
        done = shell(redirection, *arguments)
        assert (done.returncode, "Traceback" in done.stderr) == (2, False)
        assert done.stderr.splitlines()[-1].startswith(f"fullcount: cannot write to standard output: {cause}")
    assert fullcount.load("out").runs.height == 24


def test_a_closed_stderr_costs_only_its_messages():
    done = shell("2>&-", "run", EXAMPLE, "--out", "out", "--no-report", "--json")
    assert (done.returncode, done.stdout[0], done.stdout.strip()[-1]) == (0, "{", "}")


def test_a_reader_that_has_gone_ends_the_command_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([FULLCOUNT, "--help"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")
