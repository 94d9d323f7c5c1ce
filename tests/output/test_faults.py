"""Logs that change or cannot be read, and workers that die, give problems and gaps."""

import gzip
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

import fullcount
from fullcount import api
from fullcount.common.errors import InputError
from fullcount.formats import source
from fullcount.read import one_file, workers
from fullcount.storage import files
from operations import CALL_TOKENS, assert_same_tables, log, make_study, tokens_by_run
from support import CAPTURES, FULLCOUNT, analyse, write

WHOLE = 3 * CALL_TOKENS
LOG = "runs/solo/i0/log.jsonl"


@pytest.fixture
def study(tmp_path):
    return make_study(tmp_path / "study")


def assert_only_first_run_suffers(result, cause):
    tokens = tokens_by_run(result)
    assert tokens.pop(("solo", "i0")) is None
    assert list(tokens.values()) == [WHOLE] * 3
    assert result.problems["detail"].str.contains(cause).any()


@pytest.mark.parametrize("gone", [LOG, "runs/solo/i0"])
def test_a_log_deleted_after_it_was_found(study, monkeypatch, gone):
    discover = api.discover

    def then_delete(paths):
        found = discover(paths)
        (shutil.rmtree if (study / gone).is_dir() else os.unlink)(study / gone)
        return found

    monkeypatch.setattr(api, "discover", then_delete)
    assert_only_first_run_suffers(analyse(study), "No such file")


def change_on_each_read(monkeypatch, path, change):
    open_bytes, reads = files.open_bytes, itertools.count()

    class Watched:
        def __init__(self):
            self.file = open(path, "rb", buffering=0)  # noqa: SIM115
            self.seek = self.file.seek

        def __enter__(self):
            return self

        def __exit__(self, *details):
            self.file.close()

        def read(self, size):
            data = self.file.read(size)
            if next(reads):  # the first only recognises the format
                change()
            return data

    monkeypatch.setattr(source, "BLOCK_BYTES", len(log("solo0", calls=1)))
    monkeypatch.setattr(files, "open_bytes", lambda name: Watched() if name == str(path) else open_bytes(name))


def test_a_log_that_grows_faster_than_it_is_read(study, monkeypatch):
    content = log("solo0", calls=500)
    sizes = iter(range(len(log("solo0")) + 100, len(content), 1000))
    write(study / LOG, content[: next(sizes)])
    change_on_each_read(monkeypatch, study / LOG, lambda: write(study / LOG, content[: next(sizes)]))
    result = analyse(study)
    assert_only_first_run_suffers(result, "truncated")
    assert result.calls.height == 12


def test_a_log_cut_at_a_line_end_while_it_is_read(study, monkeypatch):
    change_on_each_read(monkeypatch, study / LOG, lambda: write(study / LOG, log("solo0", calls=1)))
    assert_only_first_run_suffers(analyse(study), "shrank")


@pytest.mark.parametrize("name", ["child.jsonl", "stdout.txt"])
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (os.mkfifo, "not a regular file"),
        (lambda path: path.symlink_to("nowhere"), "No such file"),
        (lambda path: path.symlink_to(path.name), "symbolic links"),
    ],
    ids=["pipe", "dangling", "loop"],
)
def test_what_is_no_file_beside_a_log(study, make, cause, name):
    make(study / "runs/solo/i0" / name)
    assert_only_first_run_suffers(analyse(study), cause)


@pytest.mark.parametrize("pattern", ["runs/{arm}/{instance}", "runs/{arm}/{instance}/log.jsonl"])
@pytest.mark.parametrize("broken", [LOG, "runs/solo/i0"])
@pytest.mark.parametrize(("target", "cause"), [("nowhere", "No such file"), (None, "symbolic links")])
def test_a_broken_link_on_a_patterns_way(study, pattern, broken, target, cause):
    write(study / "study.toml", f'[[transcripts]]\npath = "{pattern}"\n')
    (shutil.rmtree if (study / broken).is_dir() else os.unlink)(study / broken)
    (study / broken).symlink_to(target or study / broken)
    assert_only_first_run_suffers(analyse(study), cause)


def test_links_to_folders_are_followed_once(tmp_path):
    write(tmp_path / "logs/a/log.jsonl", log("a"))
    write(tmp_path / "far/inner/log.jsonl", log("b"))
    write(tmp_path / "far/log.jsonl", log("c"))
    links = {"logs/a/up": "..", "logs/b": "../far/inner", "logs/c": "../far", "far/back": "../logs", "far/self": "."}
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    result = analyse(tmp_path / "logs")
    assert result.runs["tokens"].to_list() == [WHOLE] * 3
    assert sorted(result.problems["file"]) == ["a/up", "c/back", "c/self"]


def test_a_pipe_as_the_only_input_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="pipe: not a regular file"):
        analyse(tmp_path / "pipe")


def test_a_cut_archive_that_discovery_looks_into(tmp_path):
    write(tmp_path / "logs/log.jsonl", log("a"))
    (tmp_path / "logs/result.json.gz").write_bytes(gzip.compress(b"{}")[:10])
    result = analyse(tmp_path / "logs")
    assert (result.calls.height, result.problems["file"].to_list()) == (3, ["result.json.gz"])
    assert result.arms["tokens"].to_list() == [None]


def test_files_and_folders_without_permission(tmp_path):
    # Root may read anything, unless it gives up that power.
    ordinary = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    if ordinary and (not shutil.which("setpriv") or subprocess.run([*ordinary, "true"]).returncode):
        pytest.skip("cannot run without root's powers")
    study = make_study(tmp_path / "study", instances=3)
    write(study / "runs/third/i0/log.jsonl", log("third"))
    write(study / "runs/solo/i2/more/log.jsonl", log("more"))
    closed = [LOG, "runs/solo/i1", "runs/solo/i2/more", "runs/third"]
    for name in closed:
        (study / name).chmod(0)
    done = subprocess.run([*ordinary, FULLCOUNT, "run", study, "--out", "out", "--no-report"], capture_output=True)
    for name in closed:
        (study / name).chmod(0o700)
    assert done.returncode == 0, done.stderr
    result = fullcount.load("out")
    assert dict(result.arms["arm", "tokens"].iter_rows()) == {"solo": None, "team": 3 * WHOLE, "third": None}
    assert result.problems["file", "detail"].rows() == [(name, "Permission denied") for name in closed]
    assert fullcount.run(study, out="out", report=False).arms["tokens"].null_count() == 0


@pytest.fixture
def deadly(monkeypatch, tmp_path):
    """Makes a worker die when it reads the first run's log, so many times."""
    original, parent = one_file.OneFile, os.getpid()

    def arm(times):
        def read(job, hashed):
            if job.label == LOG and os.getpid() != parent and len(list(tmp_path.glob("died-*"))) < times:
                (tmp_path / f"died-{os.getpid()}").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return original(job, hashed)

        monkeypatch.setattr(one_file, "OneFile", read)
        monkeypatch.setattr(workers, "BATCH_BYTES", workers.FILE_COST_BYTES * 3 // 2)

    return arm


def test_a_worker_that_dies_costs_nothing(tmp_path, study, deadly):
    deadly(1)
    assert_same_tables(analyse(study, workers=2), analyse(study, workers=1))
    assert len(list(tmp_path.glob("died-*"))) == 1


def test_a_file_that_kills_every_worker_is_a_gap_and_not_cached(study, deadly):
    deadly(99)
    assert_only_first_run_suffers(fullcount.run(study, report=False, workers=2), "died")
    assert tokens_by_run(fullcount.run(study, report=False, workers=1))["solo", "i0"] == WHOLE


def test_workers_end_with_a_killed_run(study):
    script = """
import os, sys
from fullcount.read.forked import fork_map

with fork_map(bytes, [10**6] * 50, 3, print) as results:
    next(results)
    os.kill(os.getpid(), 9)
"""
    # The workers hold the output pipe, so this returns only once all of them have gone.
    done = subprocess.run([sys.executable, "-c", script, study], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (-signal.SIGKILL, b"")


def test_an_unreadable_result_costs_one_trial_and_not_its_job(tmp_path):
    logs = shutil.copytree(CAPTURES / "harbor/job/logs", tmp_path / "logs")
    whole = analyse(logs)
    result = next(path for path in sorted(logs.rglob("result.json")) if "trial_name" in json.loads(path.read_text()))
    result.unlink()
    os.mkfifo(result)
    damaged = analyse(logs)
    assert damaged.calls.height == whole.calls.height
    assert "not a regular file" in damaged.problems["detail"]


def test_a_study_that_fails_late_leaves_the_others_of_its_batch_as_they_were(tmp_path):
    for name in "abc":
        make_study(tmp_path / name)
    write(tmp_path / "a/study.toml", 'baseline = "nobody"\n' + (tmp_path / "a/study.toml").read_text())
    result = analyse(tmp_path)
    assert result.studies.drop_nulls("error")["study"].to_list() == ["a"]
    assert result.runs.equals(analyse(tmp_path / "b", tmp_path / "c").runs)
