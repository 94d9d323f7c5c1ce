"""The developer's recipes work."""

import re
from types import ModuleType

import polars as pl
import pytest

import fullcount
from fullcount import formats
from fullcount.analysis import views
from fullcount.analysis.tables import Tables
from fullcount.output import parquet
from fullcount_schemas import metrics
from support import EXAMPLE, ROOT, analyse, write

CALL = {"acme_session": "s1", "response": {"usage": {"prompt_tokens": 100, "completion_tokens": 5}}}
END = {"acme_session": "s1", "done": True}


@pytest.mark.parametrize(
    ("lines", "tokens"),
    [([CALL, CALL, END], 210), ([CALL, CALL], None), ([CALL, CALL, CALL | {"response": "?"}, END], None)],
)
def test_the_recipes_reader_is_exact_only_on_a_whole_log(tmp_path, monkeypatch, lines, tokens):
    reader = ModuleType("acme")
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/development.md").read_text(), re.S)[1], vars(reader))
    readers = {"acme": reader} | formats.modules()
    monkeypatch.setattr(formats, "modules", lambda: readers)
    assert analyse(write(tmp_path / "log.jsonl", lines)).runs["tokens", "tokens_known"].rows() == [(tokens, 210)]


def test_the_recipes_metric_reaches_each_instance(monkeypatch):
    entry = re.findall(r"```python\n(.*?)```", (ROOT / "docs/development.md").read_text(), re.S)[1]
    result = analyse(EXAMPLE)
    metric = eval(entry, dict(vars(metrics)))
    monkeypatch.setitem(metrics.METRICS, metric.name, metric)
    monkeypatch.setattr(views, "WHOLES", [*metrics.WHOLES, metric.name])
    runs = result.runs.with_columns(wait_s=pl.when(pl.col("arm") == "solo").then(2.0).otherwise(3.0))
    assert set(views.by_instance(runs, result.studies).filter("paired")["wait_s_ratio"]) == {1.5}


def test_a_result_that_was_stored_before_a_table_and_a_metric_were_added_still_works(tmp_path):
    now = analyse(EXAMPLE)
    earlier = {name: table for name, table in now.tables.items() if name != "outcomes"}
    earlier["ratios"] = now.ratios.filter(pl.col("metric") != "wall_s")
    for name, content in parquet.encode(Tables(now.name, earlier, now.options)).items():
        (tmp_path / name).write_bytes(content)
    stored = fullcount.load(tmp_path)
    assert stored.outcomes.is_empty()
    assert "2.55x" in str(stored)
    assert "run it again" in fullcount.check(stored, ratios={"wall_s": 9}).failures[-1]
    assert stored.compare(all_pairs=True).ratios.equals(now.ratios)
