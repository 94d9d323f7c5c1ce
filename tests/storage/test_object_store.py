"""Inputs and outputs on a real S3-compatible server: SeaweedFS, started here on loopback with dummy credentials."""

import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import fsspec
import pytest

import fullcount
from fullcount.common.errors import InputError
from fullcount.output import folders
from fullcount.storage import files, stores
from operations import CALL_TOKENS, assert_same_tables, log, make_study, tokens_by_run
from support import CAPTURES, EXAMPLE, analyse, cli

s3fs = pytest.importorskip("s3fs")
pytestmark = pytest.mark.xdist_group("store")
PORTS = [f"-{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
USERS = {"writer": ["Admin"], "reader": ["Read", "List"]}


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@pytest.fixture(scope="module")
def server():
    """The endpoint, with this module's environment pointing at nothing else."""
    if not (weed := shutil.which("weed")):
        pytest.skip("needs SeaweedFS: `weed` on PATH")
    ports = dict(zip(PORTS, free_ports(len(PORTS)), strict=True))
    endpoint = f"http://127.0.0.1:{ports['-s3.port']}"
    identities = [
        {"name": name, "credentials": [{"accessKey": name, "secretKey": "dummy"}], "actions": actions}
        for name, actions in USERS.items()
    ]
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
            patch.delenv(name)
        patch.setenv("HOME", home)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        patch.setenv("AWS_ACCESS_KEY_ID", "writer")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        with open(f"{home}/s3.json", "w") as file:
            json.dump({"identities": identities}, file)
        command = [
            *(weed, "server", "-s3", f"-dir={home}", f"-s3.config={home}/s3.json", "-s3.port.iceberg=0"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-master.telemetry=false"),
            *(f"-filer.localSocket={home}/filer.sock", f"-s3.localSocket={home}/s3.sock"),
            *("-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=100", "-volume.minFreeSpace=0"),
            *(f"{flag}={port}" for flag, port in ports.items()),
        ]
        with (
            open(f"{home}/log", "w+") as output,
            subprocess.Popen(command, cwd=home, env={"HOME": home}, stdout=output, stderr=output) as process,
        ):
            try:
                for attempt in itertools.count():
                    with socket.socket() as probe:
                        if probe.connect_ex(("127.0.0.1", ports["-s3.port"])) == 0:
                            break
                    if process.poll() is not None or attempt > 1200:
                        output.seek(0)
                        pytest.fail(f"SeaweedFS did not start:\n{output.read()[-2000:]}")
                    time.sleep(0.1)
                s3fs.S3FileSystem.clear_instance_cache()
                fsspec.filesystem("s3").mkdir("bucket")
                yield endpoint
            finally:
                process.kill()
                s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def store(server):
    return fsspec.filesystem("s3", use_listings_cache=False)


@pytest.fixture
def url(server):
    return f"s3://bucket/{uuid.uuid4().hex}"


@pytest.fixture
def requests(monkeypatch):
    """The S3 operation and key of each request made."""
    made, call = [], s3fs.S3FileSystem._call_s3

    async def counted(self, method, *arguments, **options):
        made.append((method, options.get("Key") or options.get("Prefix")))
        return await call(self, method, *arguments, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", counted)
    return made


def upload(store, folder, url):
    store.pipe({f"{url}/{path.relative_to(folder)}": path.read_bytes() for path in folder.rglob("*") if path.is_file()})
    return url


def visible(store, url):
    keys = {key[len(url) - len("s3:/") :]: key for key in store.find(url)}
    return {name: store.cat_file(key) for name, key in keys.items() if "/." not in f"/{name}"}


def test_every_harness_reads_as_it_does_from_disk(store, url, tmp_path):
    for harness in sorted(CAPTURES.iterdir()):
        captures = sorted(harness.glob("*/logs"), key=lambda logs: logs.parent.name != "subagents")
        for logs in captures[:1]:
            shutil.copytree(logs, tmp_path / "all" / harness.name)
    shutil.copytree(EXAMPLE, tmp_path / "all/replay")
    assert_same_tables(analyse(upload(store, tmp_path / "all", f"{url}/all")), analyse(tmp_path / "all"))


def test_the_command_reads_and_writes_a_store(store, url, tmp_path):
    study = make_study(tmp_path / "study")
    done = cli("run", upload(store, study, f"{url}/study"), "--out", f"{url}/out")
    assert done.returncode == 0, done.stderr
    assert os.listdir() == []
    assert_same_tables(fullcount.load(f"{url}/out"), analyse(study), but=["inputs"])
    assert {"derived/runs.parquet", "reports/report.md"} <= visible(store, f"{url}/out").keys()


def test_one_request_a_file_and_none_once_cached(store, url, tmp_path, requests):
    study = upload(store, make_study(tmp_path / "study", instances=10), f"{url}/study")

    def run():
        requests.clear()
        result = fullcount.run(study, out=f"{url}/out", report=False)
        return result, Counter(method for method, key in requests if "/study" in key)

    cold = run()[1]
    assert cold["get_object"] == 21
    assert cold.total() <= 21 + 5
    store.pipe_file(f"{study}/runs/solo/i0/log.jsonl", log("solo0", output=20).encode())  # the same size
    result, warm = run()
    assert warm["get_object"] == 2
    assert tokens_by_run(result)["solo", "i0"] == 3 * (CALL_TOKENS + 10)
    assert_same_tables(result, analyse(study))


def test_large_objects_are_read_by_ranges(store, url, monkeypatch):
    monkeypatch.setattr(stores, "REQUEST_BYTES", 4096)
    logs = CAPTURES / "inspect/graded/logs"
    assert_same_tables(analyse(upload(store, logs, f"{url}/logs")), analyse(logs))


def test_a_local_study_file_may_point_at_a_store(store, url, tmp_path):
    study = make_study(tmp_path / "study")
    upload(store, study / "runs", url)
    store.pipe_file(f"{url}/solo/", b"")  # as a console marks a folder
    (study / "study.toml").write_text(f'[[transcripts]]\npath = "{url}/{{arm}}/{{instance}}/*.jsonl"\n')
    assert list(tokens_by_run(analyse(study)).values()) == [3 * CALL_TOKENS] * 4


def test_an_object_deleted_after_the_listing_is_a_gap(store, url, tmp_path, monkeypatch):
    study = upload(store, make_study(tmp_path / "study"), url)
    discover = fullcount.api.discover
    monkeypatch.setattr(
        fullcount.api, "discover", lambda paths: (discover(paths), store.rm(f"{url}/runs/solo/i0/log.jsonl"))[0]
    )
    assert [run for run, tokens in tokens_by_run(analyse(study)).items() if tokens is None] == [("solo", "i0")]


def contents(url, number):
    return {f"{url}/derived": dict.fromkeys("ab", b"%d" % number), f"{url}/reports": {"r": b"%d" % number}}


def loaded(url):
    return folders.read_whole(f"{url}/derived", lambda at: {files.open_bytes(f"{at}/{name}").read() for name in "ab"})


class Killed(BaseException):
    pass


def test_a_run_that_stops_at_any_request_leaves_a_whole_result(store, url, monkeypatch):
    folders.replace(contents(url, 0))
    store.pipe_file(f"{url}/reports/mine", b"mine")
    for step in itertools.count():
        steps, before = itertools.count(), loaded(url)

        def until_killed(action, steps=steps, step=step):
            def guarded(*arguments, **options):
                if next(steps) >= step:
                    raise Killed
                action(*arguments, **options)

            return guarded

        with monkeypatch.context() as patch:
            for name in ("write", "copy", "remove"):
                patch.setattr(stores, name, until_killed(getattr(stores, name)))
            try:
                folders.replace(contents(url, step + 1))
                break
            except Killed:
                pass
        assert loaded(url) in (before, {b"%d" % (step + 1)})
        assert set(visible(store, f"{url}/reports").values()) <= loaded(url) | {b"mine"}
        assert len(set(visible(store, url).values()) - {b"mine"}) <= 1
    assert step > 10
    last = b"%d" % (step + 1)
    assert visible(store, url) == {"derived/a": last, "derived/b": last, "reports/r": last, "reports/mine": b"mine"}


def test_two_runs_into_one_prefix(store, url):
    with ThreadPoolExecutor(2) as pool:
        for turn in range(0, 4, 2):
            list(pool.map(folders.replace, [contents(url, turn), contents(url, turn + 1)]))
            assert loaded(url) in ({b"%d" % turn}, {b"%d" % (turn + 1)})
            assert list(visible(store, url).values()) == [*loaded(url)] * 3


def test_an_object_that_fullcount_did_not_write_is_not_replaced(store, url):
    store.pipe_file(f"{url}/derived/a", b"mine")
    with pytest.raises(InputError, match="derived/a was not written by fullcount"):
        folders.replace(contents(url, 0))
    assert visible(store, url) == {"derived/a": b"mine"}


@pytest.mark.parametrize(
    ("settings", "bucket", "message"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, "bucket", "refused access; check the credentials"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "bucket", "Unable to locate credentials"),
        ({}, "absent", "the bucket does not exist"),
    ],
)
def test_clear_errors(store, tmp_path, monkeypatch, settings, bucket, message):
    place = f"s3://{bucket}/place"
    with monkeypatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        try:
            for action in (
                lambda: analyse(place),
                lambda: fullcount.load(place),
                lambda: fullcount.run(make_study(tmp_path / "study"), out=place, report=False),
            ):
                with pytest.raises(InputError, match=f"{place}.*{message}"):
                    action()
        finally:
            s3fs.S3FileSystem.clear_instance_cache()
    assert not store.exists("absent")


def test_read_only_credentials_cannot_write(url, tmp_path):
    environment = os.environ | {"AWS_ACCESS_KEY_ID": "reader"}
    done = cli("run", make_study(tmp_path / "study"), "--out", url, "--no-report", env=environment)
    assert done.returncode == 2
    assert f"cannot write to {url}/derived: the store refused access" in done.stderr


def test_another_kind_of_store(tmp_path):
    url = f"memory://{uuid.uuid4().hex}"
    study = upload(fsspec.filesystem("memory"), make_study(tmp_path / "study"), f"{url}/study")
    fullcount.run(study, out=f"{url}/out", report=False)
    assert_same_tables(fullcount.load(f"{url}/out"), analyse(tmp_path / "study"))


def test_the_missing_extra_is_named():
    script = "import sys; sys.modules['s3fs'] = None; from fullcount.cli import entry; entry()"
    done = subprocess.run([sys.executable, "-c", script, "run", "s3://bucket/logs"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "pip install s3fs" in done.stderr


def test_an_unknown_kind_of_store_is_named():
    with pytest.raises(InputError, match="cannot open a store of kind `s4`"):
        analyse("s4://bucket/logs")
