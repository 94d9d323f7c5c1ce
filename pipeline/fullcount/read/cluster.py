"""The read stage on a Dask cluster. Workers run the same readers, and all evidence comes back here to be counted."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fullcount.common.errors import InputError
from fullcount.read.cache import code_version
from fullcount.read.discover import Job
from fullcount.read.one_file import Part, fatal, read_batch
from fullcount.storage import files

CONNECT_S = 10.0
NO_WORKER_S = 300.0  # long enough for a cluster that starts workers on demand
POLL_S = 1.0


@contextmanager
def read_on_cluster(batches: list[list[Job]], hashed: bool, address: str) -> Iterator[Iterator[list[Part]]]:
    """The parts of each batch, in order. The scheduler gives a lost worker's batches to the others."""
    try:
        import distributed
    except ImportError:
        raise InputError("reading on a cluster needs fullcount's `dask` extra: pip install distributed") from None
    if not address.strip():  # Dask would start a cluster of its own
        raise InputError("give the scheduler's address, such as tcp://scheduler:8786")
    try:
        client = distributed.Client(address, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None

    def submit(work: list[list[Job]]) -> list[Any]:
        tasks = [_Task(batch, hashed) for batch in work]
        return list(client.map(_Task.run, tasks, key="fullcount-read", pure=False))

    def collect(batch: list[Job], future: Any) -> list[Part]:
        try:
            return list(map(_checked, batch, _wait(client, future)))
        except distributed.KilledWorker:
            # Dask gave up on a batch that killed several workers. Find the file that does it.
            if len(batch) == 1:
                return [fatal(batch[0])]
            return [part for job in batch for part in collect([job], *submit([[job]]))]
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"the cluster at {address} failed: {type(error).__name__}: {error}") from None

    with client:
        futures = deque(submit(batches))
        yield (collect(batch, futures.popleft()) for batch in batches)  # a dropped future frees the worker's copy


def _wait(client: Any, future: Any) -> list[Part]:
    staffed = time.monotonic()
    while True:
        try:
            parts: list[Part] = future.result(timeout=POLL_S)
        except TimeoutError:
            if client.nthreads():
                staffed = time.monotonic()
            elif time.monotonic() - staffed > NO_WORKER_S:
                raise InputError(f"the cluster has had no worker for {NO_WORKER_S:g} seconds") from None
        else:
            return parts


def _checked(job: Job, part: Part) -> Part:
    if part.seen.get(".", "").startswith("absent") and files.status(job.path):
        raise InputError(f"a worker cannot see {job.path}; keep the logs on a shared file system or an object store")
    return part


class _Task:
    """One batch. Dask would search a plain list of jobs for things to compute."""

    def __init__(self, batch: list[Job], hashed: bool) -> None:
        self.batch, self.hashed, self.code = batch, hashed, code_version()

    def run(self) -> list[Part]:
        if self.code != code_version():
            raise InputError("a worker has another version of fullcount; install the same one on all machines")
        with files.snapshot():
            return read_batch(self.batch, self.hashed)
