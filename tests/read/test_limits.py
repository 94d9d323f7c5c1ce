"""Input past a limit is refused, clearly, by a process that has little memory and time."""

import gzip
import json
import resource
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fullcount.common import limits
from fullcount.common.compression import zipfile, zstd
from operations import CALL_TOKENS, call, log
from support import analyse, write

MIB = 2**20
MEMORY_BYTES, CPU_S = 600 * MIB, 20
LOG = log("a").encode()
TRAJECTORY = b'{"schema_version":"ATIF-v1.6","session_id":"a","steps":['
# The read stage alone: Polars reserves address space by the core, which no fixed cap would fit.
READ = """
import sys
from fullcount.read.discover import discover
from fullcount.read.one_file import read_file

(study,) = discover(sys.argv[1:])
for job in study.jobs:
    part = read_file(job, False)
    print(part.error or part.column("problems", "detail")[-1], "gap" * ("gaps" in part.rows))
print(study.error)
"""


def packed(head, unit, mebibytes, compress=zstd.compress):
    return lambda path: path.write_bytes(compress(head) + compress(unit * (8 * MIB // len(unit))) * (mebibytes // 8))


def sparse(head):
    def make(path):
        with path.open("wb") as file:
            file.write(head)
            file.truncate(5 * 2**30)

    return make


def plain(content):
    return lambda path: path.write_bytes(content)


def many_rows(path):
    rows = pa.table({name: pa.nulls(10**6, pa.bool_()) for name in ("arm", "instance", "resolved")})
    with pq.ParquetWriter(path, rows.schema) as writer:
        for _ in range(34):
            writer.write_table(rows)


def large_workbook(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as book, book.open("xl/worksheets/sheet1.xml", "w") as sheet:
        for _ in range(520):
            sheet.write(b" " * MIB)


def under_caps(path):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_S, CPU_S))

    done = subprocess.run([sys.executable, "-c", READ, path], preexec_fn=cap, capture_output=True, text=True)
    path.unlink()
    assert done.returncode == 0, done.stderr[-500:]
    return done.stdout


CASES = {
    "long.jsonl": (sparse(LOG), "a line is over the limit of 128 MiB"),
    "long.jsonl.zst": (packed(LOG, b"x", 256), "a line is over the limit of 128 MiB"),
    "large.json": (sparse(TRAJECTORY), "a single document is over the limit of 2,048 MiB"),
    "large.csv": (sparse(b"arm,instance,resolved\n"), "a single document is over the limit of 2,048 MiB"),
    "bomb.jsonl.zst": (packed(LOG, b"{}\n", 64_000), "decompresses to over 512 MiB"),
    "bomb.jsonl.gz": (packed(LOG, b"\n", 4_000, gzip.compress), "decompresses to over 512 MiB"),
    "bomb.json.zst": (packed(TRAJECTORY, b" ", 64_000), "decompresses to over 512 MiB"),
    "broken.jsonl.zst": (packed(LOG, b'{"usage":\n', 256), "over 250,000 lines are not JSON"),
    "bomb.parquet": (many_rows, "over 100,000,000 cells"),
    "bomb.xlsx": (large_workbook, "decompresses to 520 MiB"),
    "deep.jsonl": (plain(LOG + b'{"type":"assistant","message":{"usage":' + b"[" * MIB), "nested past the limit"),
    "deep.json": (plain(TRAJECTORY + b'{"x":' + b"[" * MIB + b"]" * MIB + b"}]}"), "nested past the limit"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_refusal_names_the_limit_and_leaves_a_gap(tmp_path, name):
    make, cause = CASES[name]
    make(tmp_path / name)
    said = under_caps(tmp_path / name)
    assert cause in said
    assert " gap\n" in said


@pytest.mark.parametrize(("make", "cause"), [(sparse(b""), "over the limit"), (plain(b"a=" + b"[" * MIB), "nested")])
def test_a_study_file_past_a_limit(tmp_path, make, cause):
    make(tmp_path / "study.toml")
    assert cause in under_caps(tmp_path / "study.toml")


def test_what_came_before_a_refusal_still_counts(tmp_path):
    packed(LOG, b"\n", 1024)(tmp_path / "log.jsonl.zst")
    assert analyse(tmp_path).arms["tokens", "tokens_known"].rows() == [(None, 3 * CALL_TOKENS)]


def test_long_lines_deep_nesting_and_repetitive_content_are_read(tmp_path):
    records = [call("a", number) for number in range(3)]
    records[0]["message"]["content"][0]["text"] = "x" * 32 * MIB
    records[1]["extra"] = json.loads("[" * 300 + "]" * 300)
    (tmp_path / "log.jsonl.zst").write_bytes(zstd.compress("\n\n".join(map(json.dumps, records)).encode()))
    result = analyse(tmp_path)
    assert result.runs["tokens"].to_list() == [3 * CALL_TOKENS]
    assert result.calls["line"].to_list() == [1, 3, 5]


@pytest.mark.parametrize(("spare", "tokens"), [(0, CALL_TOKENS), (-1, None)])
def test_the_line_limit_is_exact(tmp_path, monkeypatch, spare, tokens):
    line = log("a", calls=1)
    monkeypatch.setattr(limits, "LINE_BYTES", len(line) - 1 + spare)
    write(tmp_path / "a.jsonl", line)
    table = write(tmp_path / "outcomes.csv", "arm,instance,resolved\nother,i,true\n")
    assert dict(analyse(tmp_path, table).arms["arm", "tokens"].iter_rows())["default"] == tokens
