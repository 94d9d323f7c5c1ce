"""Where batches of files are read: here, in forked processes, or in threads for an object store."""

import gc
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from fullcount import files
from fullcount.discover import Job
from fullcount.read.one_file import Part, read_batch

WORTH_FORKING_BYTES = 16 * 2**20
FILE_COST_BYTES = 100_000  # opening and recognising a file takes as long as reading this much
BATCH_BYTES = 16 * 2**20
REMOTE_THREADS = 16


def batches(jobs: list[Job]) -> tuple[list[list[Job]], int]:
    """Runs of files of about equal work, and the work in all."""
    result: list[list[Job]] = [[]]
    total = in_batch = 0
    for job in jobs:
        if in_batch >= BATCH_BYTES:
            result.append([])
            in_batch = 0
        try:
            size = BATCH_BYTES // 4 if files.is_remote(job.path) else os.stat(job.path).st_size + FILE_COST_BYTES
        except OSError:
            size = FILE_COST_BYTES
        result[-1].append(job)
        in_batch += size
        total += size
    return result, total


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def reading(jobs: list[Job], hashed: bool, workers: int | None, cluster: str | None) -> Iterator[Iterator[list[Part]]]:
    """Start reading, and give the parts of each batch in order."""
    work, size = batches(jobs)
    if cluster is not None and jobs:
        from fullcount.read.cluster import read_on_cluster

        with read_on_cluster(work, hashed, cluster) as results:
            yield results
        return
    remote = any(files.is_remote(job.path) for job in jobs)
    if workers is None:
        workers = REMOTE_THREADS if remote else cores() if size > WORTH_FORKING_BYTES else 1
    if min(workers, len(work)) <= 1 or not (remote or hasattr(os, "fork")):
        yield (read_batch(batch, hashed) for batch in work)
        return

    import multiprocessing
    from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor

    pool: Executor
    if remote:
        pool = ThreadPoolExecutor(workers)
    else:
        # Forking needs no `__main__` guard in the user's script. Workers never touch Polars or its threads.
        context = multiprocessing.get_context("fork")
        pool = ProcessPoolExecutor(min(workers, len(work)), context, initializer=_start_worker, initargs=(os.getpid(),))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
            results = pool.map(read_batch, work, [hashed] * len(work))
        yield results
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(parent: int) -> None:
    import signal
    import threading
    import time

    def leave_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=leave_with_parent, daemon=True).start()
    gc.freeze()
    gc.set_threshold(50_000)
