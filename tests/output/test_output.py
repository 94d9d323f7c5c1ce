"""Output is replaced whole, and only fullcount's own files are."""

import errno
import itertools
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fullcount
from fullcount.common.errors import InputError
from fullcount.output import folders, swap
from operations import assert_same_tables, log, make_study
from support import FULLCOUNT, write

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
OLD = {"derived": {"a": b"old a", "gone": b"old"}, "reports": {"r": b"old r", "figures/f": b"old f"}}
NEW = {"derived": {"a": b"new a", "added": b"new"}, "reports": {"r": b"new r", "tex/t": b"new t"}}
NONE = {"derived": {}, "reports": {}}
CHANGES = ("os.rename", "os.symlink", "os.link", "os.remove", "os.mkdir", "os.rmdir")


def put(out, contents):
    folders.replace({str(out / name): files for name, files in contents.items()})


def visible(folder):
    """What any program finds under the usual names."""
    paths = [path for path in Path(folder).rglob("*") if path.is_file()]
    named = {str(path.relative_to(folder)): path for path in paths}
    return {name: path.read_bytes() for name, path in named.items() if "/." not in f"/{name}"}


def both(out):
    return {name: visible(out / name) for name in NONE}


def interrupted(step, fault, action):
    """Run `action` in a child that meets `fault` at its step-th change to the disk. False if it had fewer."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, 9)
        return status == 9
    steps, status = itertools.count(), 1

    def watch(event, arguments):
        if (event in CHANGES or (event == "open" and arguments[2] & os.O_WRONLY)) and next(steps) == step:
            fault()

    try:
        sys.addaudithook(watch)
        try:
            action()
        except InputError as error:
            assert "No space left" in str(error)
        status = 9 if next(steps) > step else 0
    finally:
        os._exit(status)


def kill():
    os._exit(9)


def full_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def unsupported(*arguments, **options):
    raise OSError(errno.EPERM, os.strerror(errno.EPERM))


@pytest.mark.parametrize(
    ("before", "after", "fault", "hard_links"),
    [
        (OLD, NEW, kill, True),
        (OLD, NEW, kill, False),
        (OLD, NEW, full_disk, True),
        (NONE, NEW, kill, True),
        (OLD, NEW | {"reports": {}}, kill, True),
    ],
)
def test_a_fault_at_any_step_leaves_one_whole_result(tmp_path, monkeypatch, before, after, fault, hard_links):
    if not hard_links:
        monkeypatch.setattr(os, "link", unsupported)
    met, is_usual = [], (before, after, fault, hard_links) == (OLD, NEW, kill, True)
    for step in itertools.count(step=1 if is_usual else 4):
        out = tmp_path / str(step)
        put(out, before)
        if not interrupted(step, fault, lambda out=out: put(out, after)):
            break
        met.append(both(out))
        assert met[-1] in (before, after)
        assert set(os.listdir(out)) <= set(NONE)
        put(out, OLD)
        assert both(out) == OLD
        assert not [path for path in out.rglob("*") if path.is_symlink() or "work" in path.name]
    assert before in met
    assert after in met


def test_a_kill_while_clearing_up_after_a_kill(tmp_path, monkeypatch):
    put(tmp_path / "killed", OLD)
    with monkeypatch.context() as patch:  # as if killed just after the switch
        patch.setattr(swap, "settle", lambda folders: None)
        patch.setattr(shutil, "rmtree", lambda *arguments, **options: None)
        put(tmp_path / "killed", NEW)
    assert (tmp_path / "killed/derived/a").is_symlink()
    for step in range(0, 40, 2):
        out = shutil.copytree(tmp_path / "killed", tmp_path / str(step), symlinks=True)
        assert interrupted(step, kill, lambda out=out: put(out, OLD))
        assert both(out) in (NEW, OLD)


@pytest.mark.parametrize("fault", [kill, full_disk])
def test_without_links_files_may_be_missing_but_never_mixed(tmp_path, monkeypatch, fault):
    monkeypatch.setattr(os, "symlink", unsupported)
    for step in itertools.count():
        out = tmp_path / str(step)
        put(out, OLD)
        if not interrupted(step, fault, lambda out=out: put(out, NEW)):
            break
        loaded = folders.read_whole(str(out / "derived"), visible)
        assert loaded in (OLD["derived"], NEW["derived"])
        standing = OLD if loaded == OLD["derived"] else NEW
        assert visible(out / "reports").items() <= standing["reports"].items()
        assert any(all(both(out)[name].items() <= side[name].items() for name in side) for side in (OLD, NEW))
        put(out, NEW)
        assert both(out) == NEW
    assert step > 20
    assert len(os.listdir(out / "derived/.fullcount-work")) == 1


@pytest.mark.parametrize("locks", [True, False])
def test_runs_into_one_folder_leave_one_of_their_results(tmp_path, monkeypatch, locks):
    if not locks:
        monkeypatch.setattr(swap, "lock", lambda *arguments, **options: False)
    results = [{name: dict.fromkeys("abc", b"%d" % number) for name in NONE} for number in range(3)]
    results[0]["reports"] = {}
    put(tmp_path, results[1])

    def run(result):
        put(tmp_path, result)
        read = folders.read_whole(str(tmp_path / "derived"), lambda at: {n: Path(at, n).read_bytes() for n in "abc"})
        assert len(set(read.values())) == 1

    with ThreadPoolExecutor(3) as pool:
        for _ in range(15):
            list(pool.map(run, results))
            assert both(tmp_path) in results


def test_other_files_stay_as_they_are_even_in_the_current_folder(tmp_path, monkeypatch):
    put(tmp_path, OLD)
    mine = write(tmp_path / "reports/figures/mine", "mine")
    before = mine.stat()
    monkeypatch.chdir(tmp_path / "reports")
    put(tmp_path, NEW)
    assert visible(".") == NEW["reports"] | {"figures/mine": b"mine"}
    assert (mine.stat().st_ino, mine.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


@pytest.mark.parametrize("name", ["derived/added", "reports/tex", "reports/tex/t"])
def test_a_file_in_the_way_is_refused_and_nothing_changes(tmp_path, name):
    put(tmp_path, OLD)
    write(tmp_path / name, "mine")
    before = both(tmp_path)
    with pytest.raises(InputError, match=f"{name} was not written by fullcount"):
        put(tmp_path, NEW)
    assert both(tmp_path) == before


def test_a_marker_cannot_claim_files_outside_its_folder(tmp_path):
    mine = write(tmp_path / "mine", "mine")
    write(tmp_path / "derived/.fullcount", json.dumps({"files": ["../mine", str(mine)]}))
    put(tmp_path, NEW)
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("links", [True, False])
def test_reports_stay_only_while_the_tables_do(tmp_path, monkeypatch, links):
    if not links:
        monkeypatch.setattr(os, "symlink", unsupported)
    monkeypatch.setattr(
        "fullcount.report.render", lambda result, tables, **_: {"report.md": b"%d" % result.calls.height}
    )
    study, out = make_study(tmp_path / "study"), tmp_path / "out"
    fullcount.run(study, out=out)
    reports = visible(out / "reports")
    fullcount.run(study, out=out, report=False)
    assert visible(out / "reports") == reports != {}
    write(study / "runs/solo/i0/log.jsonl", log("solo0", calls=4))
    result = fullcount.run(study, out=out, report=False)
    assert visible(out / "reports") == {}
    assert_same_tables(fullcount.load(out), result)


def test_reports_of_tables_that_were_replaced_meanwhile_are_refused(tmp_path):
    put(tmp_path, NEW)
    derived, reports = str(tmp_path / "derived"), str(tmp_path / "reports")
    with pytest.raises(InputError, match="another run replaced"):
        folders.replace({reports: OLD["reports"]}, made_from={derived: OLD["derived"]})
    assert both(tmp_path) == NEW
    folders.replace({reports: {"r": b"again"}}, made_from={derived: NEW["derived"]})
    assert both(tmp_path) == NEW | {"reports": {"r": b"again"}}


def test_output_among_the_inputs_is_not_read_and_hides_none(tmp_path):
    write(tmp_path / "reports/log.jsonl", log("a"))
    first = fullcount.run(tmp_path, out=tmp_path)
    assert first.calls.height == 3
    assert_same_tables(fullcount.run(tmp_path, out=tmp_path), first)


@pytest.mark.parametrize("given", ["out/derived/runs.parquet", "link.parquet"])
def test_an_input_is_never_replaced(tmp_path, given):
    study = make_study(tmp_path / "study")
    fullcount.run(study, out=tmp_path / "out", report=False)
    (tmp_path / "link.parquet").symlink_to("out/derived/runs.parquet")
    with pytest.raises(InputError, match="is an input"):
        fullcount.run(study, tmp_path / given, out=tmp_path / "out")


def test_an_out_that_is_a_file_is_a_clear_error(tmp_path):
    with pytest.raises(InputError, match=r"cannot write to .*Not a directory"):
        fullcount.run(make_study(tmp_path / "study"), out=write(tmp_path / "file", "mine"), report=False)


def test_a_mount_point_that_fills_up(tmp_path):
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace of its own")
    make_study(tmp_path / "small")
    make_study(tmp_path / "large", instances=3)
    script = """
        mkdir -p out/derived && mount -t tmpfs -o size=2m none out/derived || exit 77
        $0 run small --out out --no-report && cp -r out before || exit 1
        head -c 2000000 /dev/zero > out/derived/filler
        $0 run large --out out --no-report; echo "status $?" >&2
        rm out/derived/filler && diff -r out before && $0 run large --out out --no-report
    """
    done = subprocess.run([*private, "sh", "-c", script, FULLCOUNT], cwd=tmp_path, capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("cannot mount")
    assert done.returncode == 0, done.stderr
    assert "derived: No space left on device\nstatus 2" in done.stderr
