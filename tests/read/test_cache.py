"""A second run reads only what changed, and gives the tables of a cold run."""

import os
import shutil
import zlib

import pytest

import fullcount
from fullcount.formats import source
from fullcount.read import cache, one_file
from fullcount.storage import files
from operations import CALL_TOKENS, assert_same_tables, let_file_times_pass, log, make_study, tokens_by_run
from support import CAPTURES, analyse, write

LOG = "runs/solo/i0/log.jsonl"


@pytest.fixture
def rerun(tmp_path, monkeypatch):
    """Runs into one folder, holds the tables against a cold run's, and gives them with the files that were read."""
    read, original = [], one_file.OneFile
    monkeypatch.setattr(one_file, "OneFile", lambda job, hashed: read.append(job.label) or original(job, hashed))

    def run(path, compare=True, **options):
        let_file_times_pass()
        read.clear()
        result = fullcount.run(path, out=tmp_path / "out", report=False, workers=1, **options)
        labels = list(read)
        if compare:
            assert_same_tables(result, analyse(path))
        return result, labels

    return run


@pytest.fixture
def study(tmp_path, rerun):
    folder = make_study(tmp_path / "study")
    assert len(rerun(folder, compare=False)[1]) == 4
    return folder


def same_size_and_time(path):
    before = path.stat()
    with path.open("r+") as file:
        file.write(log("solo0", output=20))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (path.stat().st_size, path.stat().st_mtime_ns) == (before.st_size, before.st_mtime_ns)


def test_unchanged_files_are_not_read_again(study, rerun):
    assert rerun(study)[1] == []
    assert rerun(study, compare=False)[1] == []
    assert len(rerun(study, compare=False, cache=False)[1]) == 4


@pytest.mark.parametrize(
    ("change", "tokens", "read"),
    [
        (lambda path: write(path, log("solo0", calls=5)), 5 * CALL_TOKENS, [LOG]),
        (lambda path: write(path, log("solo0", calls=1)), CALL_TOKENS, [LOG]),
        (same_size_and_time, 3 * (CALL_TOKENS + 10), [LOG]),
        (os.unlink, None, []),
    ],
    ids=["grows", "shrinks", "rewritten", "vanishes"],
)
def test_only_a_changed_file_is_read_again(study, rerun, change, tokens, read):
    change(study / LOG)
    result, labels = rerun(study)
    assert (tokens_by_run(result)["solo", "i0"], labels) == (tokens, read)


def test_a_change_to_the_study_file_takes_effect(study, rerun):
    write(study / "study.toml", '[[transcripts]]\npath = "runs/{instance}/{arm}"\n')
    assert rerun(study)[0].arms["arm"].to_list() == ["i0", "i1"]


def test_a_sidecar_that_goes_comes_back_or_changes(tmp_path, rerun):
    logs = shutil.copytree(CAPTURES / "harbor/job/logs", tmp_path / "logs")
    whole, everything = rerun(logs, compare=False)
    sidecar = min(logs.rglob("trajectory.json"))
    content = sidecar.read_text()
    sidecar.unlink()
    assert rerun(logs)[0].calls.height < whole.calls.height
    write(sidecar, content)
    result, read = rerun(logs)
    assert result.calls.height == whole.calls.height
    assert 0 < len(read) < len(everything)
    write(sidecar, content[: len(content) // 2])
    assert rerun(logs)[0].calls.height < whole.calls.height


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data.replace(b"sonnet", b"sonnez"),
        lambda data: zlib.crc32(b"\x01").to_bytes(4) + b"\x01",
    ],
    ids=["cut", "retyped", "another layout"],
)
def test_a_damaged_cache_is_ignored_and_mended(tmp_path, study, rerun, damage):
    stored = tmp_path / "out/derived/.cache/evidence"
    stored.write_bytes(damage(stored.read_bytes()))
    assert len(rerun(study)[1]) == 4
    assert rerun(study, compare=False)[1] == []


@pytest.mark.parametrize("mended", ["fullcount/formats/codex/usage.py", "fullcount_schemas/metrics.py"])
def test_a_new_version_of_a_reader_or_metric_reads_everything_again(tmp_path, study, rerun, monkeypatch, mended):
    skip = shutil.ignore_patterns("*.pyc")
    monkeypatch.setattr(
        cache, "CODE", [shutil.copytree(code, tmp_path / code.name, ignore=skip) for code in cache.CODE]
    )
    monkeypatch.setattr(cache, "code_version", cache.code_version.__wrapped__)
    rerun(study, compare=False)
    assert rerun(study, compare=False)[1] == []
    with (tmp_path / mended).open("r+") as file:
        file.write("# mended\n")
    assert len(rerun(study)[1]) == 4


def test_a_passing_failure_is_not_remembered_even_if_the_reader_carried_on(tmp_path, rerun, monkeypatch):
    logs = shutil.copytree(CAPTURES / "harbor/job/logs", tmp_path / "logs")
    open_bytes = files.open_bytes

    def failing(path):
        if path.endswith("trajectory.json"):
            raise OSError(24, "Too many open files")
        return open_bytes(path)

    with monkeypatch.context() as patch:
        patch.setattr(files, "open_bytes", failing)
        assert "Too many open files" in rerun(logs, compare=False)[0].problems["detail"]
    assert "Too many open files" not in rerun(logs)[0].problems["detail"]


def test_a_file_changed_within_a_coarse_clocks_tick_is_not_trusted(monkeypatch):
    found = files.Status(False, 1, "same", changed_ns=100 * 10**9)
    times = iter((100.5e9, 101e9, 103e9, 104e9))
    monkeypatch.setattr(source.time, "time_ns", lambda: int(next(times)))
    early, later, settled, still = (source.state("log", found) for _ in range(4))
    assert len({early, later, settled}) == 3
    assert settled == still


def test_no_file_of_the_output_holds_an_absolute_path(tmp_path, rerun):
    logs = shutil.copytree(CAPTURES / "codex/subagents/logs", tmp_path / "logs")
    rerun(logs, compare=False)
    stored = tmp_path / "out/derived/.cache"
    assert b"rollout-" in (stored / "evidence").read_bytes()
    for content in ((stored / "evidence").read_bytes(), zlib.decompress((stored / "origin").read_bytes())):
        assert tmp_path.name.encode() not in content
