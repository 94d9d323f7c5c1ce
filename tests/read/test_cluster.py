"""Reading and counting on a real Dask scheduler with worker processes, all on loopback."""

import os
import signal
import socket
import sys
import time

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import fullcount
from fullcount.common.errors import InputError
from fullcount.read import cluster, workers
from fullcount.stages import partition
from fullcount.storage import files
from operations import CALL_TOKENS, assert_same_tables, log, make_study, tokens_by_run
from support import CAPTURES, analyse, write

distributed = pytest.importorskip("distributed")
dask = pytest.importorskip("dask")
pytestmark = pytest.mark.xdist_group("cluster")
LOG = "runs/solo/i0/log.jsonl"


def start(**options):
    # No dashboard, and the scheduler's own status port is on loopback too.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0", "allowed_failures": 1}
    return distributed.LocalCluster(
        host="127.0.0.1", dashboard_address=None, threads_per_worker=1, scheduler_kwargs=scheduler, **options
    )


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with dask.config.set(temporary_directory=str(tmp_path_factory.mktemp("dask"))), start(n_workers=2) as local:
        yield local


@pytest.fixture
def client(running, monkeypatch):
    monkeypatch.setattr(workers, "BATCH_BYTES", workers.FILE_COST_BYTES * 3 // 2)  # two small files to a batch
    with distributed.Client(running, set_as_default=False) as connected:
        connected.wait_for_workers(2)
        yield connected


def die_on(client, label, deaths, times):
    """Make whichever worker reads this file die of SIGKILL, so many times, as if it ran out of memory."""

    class Deadly(distributed.WorkerPlugin):
        def setup(self, worker):
            from fullcount.read import one_file

            self.original = original = one_file.OneFile

            def read(job, hashed):
                if job.label == label and len(os.listdir(deaths)) < times:
                    (deaths / str(os.getpid())).touch()
                    time.sleep(1)  # Dask does not replace a worker that dies while it is still starting
                    os.kill(os.getpid(), signal.SIGKILL)
                return original(job, hashed)

            one_file.OneFile = read

        def teardown(self, worker):
            from fullcount.read import one_file

            one_file.OneFile = self.original

    deaths.mkdir()
    client.register_plugin(Deadly(), name="deadly")


def test_real_logs_give_the_local_tables(client):
    logs = sorted(CAPTURES.glob("*/subagents/logs"))
    assert_same_tables(analyse(logs, cluster=client.scheduler.address), analyse(logs))


def test_a_killed_worker_changes_nothing_and_copies_count_once(client, tmp_path):
    study = make_study(tmp_path / "study", instances=6)
    for number in range(6):
        write(study / f"runs/solo/i0/copy{number}.jsonl", log("solo0"))
    die_on(client, LOG, tmp_path / "deaths", times=1)
    result = analyse(study, cluster=client.scheduler.address)
    assert len(os.listdir(tmp_path / "deaths")) == 1
    assert set(tokens_by_run(result).values()) == {3 * CALL_TOKENS}
    assert_same_tables(result, analyse(study))


def test_groups_are_counted_on_the_workers_and_one_may_die_at_it(client, tmp_path, monkeypatch):
    visits = tmp_path / "visits"
    visits.mkdir()

    def die_at_first_group():
        from fullcount.analysis import count

        def ledger_of(group, original=count.ledger_of):
            is_first = group.runs["run_id"][0] == "solo/i0/1" and not any(visits.glob("solo-i0-*"))
            (visits / "{arm}-{instance}-{pid}".format(**group.runs.row(0, named=True), pid=os.getpid())).touch()
            if is_first:
                os.kill(os.getpid(), signal.SIGKILL)
            return original(group)

        count.ledger_of = ledger_of

    study = make_study(tmp_path / "study")
    whole = analyse(study)
    client.run(die_at_first_group)
    monkeypatch.setattr(partition, "GROUP_ROWS", 0.1)
    assert_same_tables(analyse(study, cluster=client.scheduler.address), whole)
    assert len(list(visits.iterdir())) > 1
    assert any(visits.glob("solo-i0-*"))


def test_a_file_that_kills_every_worker_is_a_gap(client, tmp_path):
    die_on(client, LOG, tmp_path / "deaths", times=99)
    result = analyse(make_study(tmp_path / "study"), cluster=client.scheduler.address)
    client.unregister_worker_plugin("deadly")
    assert [run for run, tokens in tokens_by_run(result).items() if tokens is None] == [("solo", "i0")]
    assert result.problems["file"].to_list() == [LOG]


def test_a_worker_with_other_code_is_refused(client, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "code_version", lambda: "older")
    with pytest.raises(InputError, match="another version of fullcount"):
        analyse(make_study(tmp_path / "study"), cluster=client.scheduler.address)


def test_files_that_only_this_machine_has_are_a_clear_error(client, tmp_path, monkeypatch):
    study = make_study(tmp_path / "study")
    (study / LOG).unlink()
    (study / LOG).symlink_to("elsewhere")
    status = files.status
    monkeypatch.setattr(files, "status", lambda path: status(path.replace("solo/i0/log", "solo/i1/log")))
    with pytest.raises(InputError, match=f"a worker cannot see .*{LOG}"):
        analyse(study, cluster=client.scheduler.address)


def test_a_cluster_without_workers_is_not_awaited_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "NO_WORKER_S", 0.1)
    monkeypatch.setattr(cluster, "POLL_S", 0.1)
    with start(n_workers=0) as empty, pytest.raises(InputError, match="no worker"):
        analyse(make_study(tmp_path / "study"), cluster=empty.scheduler_address)


def test_an_absent_scheduler_is_a_clear_error_and_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_S", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held, but not listening
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(InputError, match=f"cannot reach a Dask scheduler at {address}"):
            fullcount.run(make_study(tmp_path / "study"), cluster=address)
    assert os.listdir() == []


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"pip install distributed"):
        analyse(make_study(tmp_path / "study"), cluster="unused")


@pytest.mark.parametrize("height", [0, 1, 3])
def test_a_table_arrives_as_it_was_sent(height):
    columns = {"same": ["a"] * 3, "some": [1, None, 1], "none": [None] * 3, "lists": [["x"], [], None]}
    table = pl.DataFrame(columns, schema_overrides={"none": pl.Float64}).head(height)
    for sent in (table, table.select("same", "none")):
        restore, pieces = cluster._compactly(sent)
        assert_frame_equal(restore(*pieces), sent)
