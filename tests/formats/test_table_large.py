"""A large table is read by columns. It must give the evidence that reading each row gives."""

import csv
import json
import random

import polars as pl
import pytest

from fullcount.formats.table import grid, json_rows, records
from fullcount.read import one_file
from fullcount.read.discover import Job, Study
from fullcount.read.frames import to_frames
from fullcount.study import ReadOptions, Table, Writer
from support import analyse, write

KINDS = ["input_tokens", "cache_write_tokens", "cache_read_tokens", "output_tokens"]
SHAPES = [
    KINDS,
    [*KINDS, "total_tokens", "reasoning_tokens", "cache_write_1h_tokens"],
    [*KINDS, "tokens", "basis", "may_hold_cache"],
    ["input_tokens", "output_tokens"],
    ["input_tokens", "output_tokens", "total_tokens", "reasoning_tokens"],
    ["input_tokens", "output_tokens", "cache_read_tokens"],
    ["tokens", "basis"],
    [],
]
ODD_NUMBERS = [None, 0, -1, 2.5, 7.0, "n/a", "1,200", " 12", "x", 10**15]
OTHERS = {
    "attempt": lambda draw, run: run % 2 + 1,
    "role": lambda draw, run: draw.choice(["driver", "worker", "worker-2", "judge", "total", "cook", None]),
    "agent_id": lambda draw, run: draw.choice([None, f"w{draw.randrange(99)}", "-home-ann-x"]),
    "model": lambda draw, run: draw.choice(["gpt-5"] * 9 + ["claude-haiku-4-5", "/models/own", None]),
    "cost_usd": lambda draw, run: draw.choice([0, 0.25, draw.random(), None, 3]),
    "timestamp": lambda draw, run: draw.choice(["2026-01-02 03:04", "soon", None]),
    "caveat": lambda draw, run: draw.choice([None] * 20 + ["recovered"]),
    "unlogged": lambda draw, run: draw.choice([None, "titles"]),
    "workers_spawned": lambda draw, run: draw.choice([None, 0, 0, 0, 0, 2]),
    "seed": lambda draw, run: run,
    "wall_ms": lambda draw, run: run * 1.1,
    "score": lambda draw, run: draw.choice([run / 7, -1, None]),
}


def random_rows(draw, shape):
    others = [name for name in OTHERS if draw.random() < 0.4]
    rows = []
    for run in range(60):
        for part in range(draw.randint(1, 3) if "role" in others else 1):
            counts = {name: draw.randint(1, 900) for name in KINDS if name in shape}
            counts |= dict.fromkeys(("tokens", "total_tokens"), sum(counts.values()) or 500)
            counts |= {"reasoning_tokens": draw.randrange(99), "cache_write_1h_tokens": draw.randrange(99)}
            counts = {name: draw.choice(ODD_NUMBERS) if draw.random() < 0.04 else n for name, n in counts.items()}
            counts["basis"] = draw.choice(["total", "total", "io", "processed"])
            counts["may_hold_cache"] = draw.choice([None, None, None, True, False])
            instance = "/home/ann/task" if run == 9 else f"task {run // 2}"
            row = {"arm": f"arm{run % 2}", "instance": instance, "resolved": run % 3 == 0, "call_id": part}
            rows.append(row | {name: counts[name] for name in shape} | {n: OTHERS[n](draw, run) for n in others})
    return [*rows, draw.choice(rows)]


def saved(folder, rows, form):
    path = folder / f"table.{form.split()[-1]}"
    if form == "jsonl":
        return write(path, rows)
    if form == "parquet":
        pl.from_dicts(json.loads(json.dumps(rows)), infer_schema_length=None, strict=False).write_parquet(path)
        return path
    with path.open("w", newline="") as file:
        quoting = csv.QUOTE_NONNUMERIC if "quoted" in form else csv.QUOTE_MINIMAL
        writer = csv.DictWriter(file, rows[0], delimiter="\t" if form.endswith("tsv") else ",", quoting=quoting)
        writer.writeheader()
        writer.writerows(rows)
        file.write("a,torn" if "torn" in form else "")
    return path


def evidence(path, options):
    job = Job(str(path), path.name, options)
    part = one_file.read_file(job, hashed=False)
    stated = to_frames([], [(Study(name="s", root=""), job, part)])
    frames = (getattr(stated, kind) for kind in ("agents", "totals", "gaps", "outcomes", "problems"))
    in_blocks = sum(rows.length - rows.listed for rows in part.rows.values())
    return part.error, [sorted(map(repr, rows.select(sorted(rows.columns)).rows())) for rows in frames], in_blocks


@pytest.mark.parametrize("shape", range(len(SHAPES)))
@pytest.mark.parametrize("form", ["tsv", "quoted tsv", "torn csv", "jsonl", "parquet"])
def test_columns_give_what_rows_give(tmp_path, monkeypatch, shape, form):
    in_blocks = 0
    monkeypatch.setattr(records, "ROWS_AT_ONCE", 32)
    for seed in range(4):
        draw = random.Random(f"{shape}{form}{seed}")
        path = saved(tmp_path, random_rows(draw, SHAPES[shape]), form)
        writers = [Writer(name="table", input_holds_cache=True)] if seed == 3 else []
        options = ReadOptions(table=Table(path=path.name), writers=writers)
        monkeypatch.setattr(grid, "LARGE_ROWS", 10**9)
        by_row = evidence(path, options)
        monkeypatch.setattr(grid, "LARGE_ROWS", 1)
        by_column = evidence(path, options)
        assert by_column[:2] == by_row[:2], seed
        in_blocks += by_column[2]
    assert in_blocks


def test_a_large_table_with_one_odd_run(tmp_path):
    rows = "".join(f"a,t{number},driver,{number + 1},total,true\n" for number in range(grid.LARGE_ROWS))
    write(tmp_path / "usage.csv", f"arm,instance,role,tokens,basis,resolved\n{rows}a,t7,worker,?,total,true\n")
    runs = analyse(tmp_path).runs
    assert runs["tokens_known"].sum() == sum(range(grid.LARGE_ROWS + 1))
    assert runs.filter(pl.col("tokens").is_null())["instance"].to_list() == ["t7"]
    assert runs["resolved"].all()


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_a_described_table_gives_the_same_in_any_form_and_size(tmp_path, monkeypatch, form):
    rows = [
        {"name": f"a{n % 2}", "task": f"t{n // 4}", "trial": n // 2 % 2, "kind": "run" if n % 5 else "warm-up"}
        | {"in": n + 1, "out": 3, "think": None if n == 7 else 2}
        for n in range(40)
    ]
    path = saved(tmp_path, rows, form)
    entry = 'arm = "{name}"\nattempt = "{trial + 1}"\nwhere = { kind = "run" }\ninput_holds_cache = false\n'
    entry += 'columns = { input_tokens = "in", output_tokens = "out + think" }'
    study = write(tmp_path / "study.toml", f'[[runs]]\npath = "{path.name}"\n{entry}')
    expected = sorted(
        (row["name"], row["task"], row["trial"] + 1, row["think"] and row["in"] + 5)
        for row in rows
        if row["kind"] == "run"
    )
    monkeypatch.setattr(json_rows, "RECORDS_AT_ONCE", 7)
    for least in (1, 10**9):
        monkeypatch.setattr(grid, "LARGE_ROWS", least)
        assert sorted(analyse(study, basis="io").runs["arm", "instance", "attempt", "tokens"].rows()) == expected


def test_fields_that_only_some_records_have_keep_their_rows(monkeypatch):
    draw = random.Random(0)
    values = [1, "x", None, [2], {}, {"b": 3}, {"c": {"d": 4}}]
    given = [{name: draw.choice(values) for name in draw.sample("wxyz", draw.randrange(3))} for _ in range(60)]
    monkeypatch.setattr(json_rows, "RECORDS_AT_ONCE", 4)
    flat = list(map(grid.flatten, given))
    assert json_rows.flat_columns(given) == {name: [row.get(name) for row in flat] for name in set().union(*flat)}
