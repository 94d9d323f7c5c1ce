"""`map` on a Dask cluster, for reading files and for counting groups of runs."""

import io
import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

import polars as pl

from fullcount.common.ahead import ahead
from fullcount.common.errors import InputError
from fullcount.read.cache import code_version
from fullcount.storage import files

CONNECT_S = 10.0
NO_WORKER_S = 300.0  # long enough for a cluster that starts workers on demand
POLL_S = 1.0
Task = TypeVar("Task")
Answer = TypeVar("Answer")


@contextmanager
def cluster_map(
    function: Callable[[Task], Answer], tasks: Iterable[Task], address: str, if_lost: Callable[[Task], Answer]
) -> Iterator[Iterator[Answer]]:
    """`function(task)` for each task in order. The scheduler gives a lost worker's tasks to the others.

    Where a task kills several workers, the answer is `if_lost(task)`, called in this process.
    """
    try:
        import dask
        import distributed
    except ImportError:
        raise InputError("a cluster needs fullcount's `dask` extra: pip install distributed") from None
    if not address.strip():  # Dask would start a cluster of its own
        raise InputError("give the scheduler's address, such as tcp://scheduler:8786")
    try:
        client = distributed.Client(address, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None

    def submit(task: Task) -> tuple[Task, Any]:
        # Dask would rather scatter a large task's data, but that is lost with its worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            return task, client.submit(_Call.run, _Call(function, task), pure=False)

    def collect(task: Task, future: Any) -> Answer:
        try:
            answer: Answer = pickle.loads(_wait(client, future))
        except distributed.KilledWorker:
            return if_lost(task)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"the cluster at {address} failed: {type(error).__name__}: {error}") from None
        return answer

    with client:
        submitted = ahead(map(submit, tasks), lambda: 2 * max(sum(client.nthreads().values()), 2))
        yield (collect(task, future) for task, future in submitted)  # a dropped future frees the worker's copy


def _wait(client: Any, future: Any) -> Any:
    staffed = time.monotonic()
    while True:
        try:
            future.exception(timeout=POLL_S)  # only waits
            return future.result(timeout=NO_WORKER_S)  # a short time limit would cut a large answer off, each time
        except TimeoutError:
            if client.nthreads():
                staffed = time.monotonic()
            elif time.monotonic() - staffed > NO_WORKER_S:
                raise InputError(f"the cluster has had no worker for {NO_WORKER_S:g} seconds") from None


class _Call(Generic[Task, Answer]):
    """Opaque to Dask, which would search a plain task for things to compute."""

    def __init__(self, function: Callable[[Task], Answer], task: Task) -> None:
        self.function, self.task, self.code = function, task, code_version()

    def run(self) -> bytes:
        if self.code != code_version():
            raise InputError("a worker has another version of fullcount; install the same one on all machines")
        with files.snapshot():
            answer = self.function(self.task)
        pickler = pickle.Pickler(pickled := io.BytesIO())
        pickler.dispatch_table = {pl.DataFrame: _compactly}
        pickler.dump(answer)
        return pickled.getvalue()


def _compactly(table: pl.DataFrame) -> tuple[Any, ...]:
    """Polars' own pickle of a group's tables takes as long as counting them. Most columns hold one value."""
    varying = table.select(column for column in table if column.ne_missing(column.head(1)).any())
    pieces = (piece.write_ipc(None, compression="lz4").getvalue() for piece in (table.head(1), varying))
    return _restored, (table.height, *pieces)


def _restored(height: int, first: bytes, varying: bytes) -> pl.DataFrame:
    row = pl.read_ipc(first)
    constant = pl.DataFrame([one.new_from_index(0, height) for one in row]) if height else row
    return constant.with_columns(pl.read_ipc(varying).get_columns())
