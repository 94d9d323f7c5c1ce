"""Where files are read and groups of runs counted: here, in forked processes, in threads, or on a cluster."""

import contextvars
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import chain
from typing import TypeVar

from fullcount.common.ahead import ahead
from fullcount.common.errors import InputError
from fullcount.read.discover import Job
from fullcount.read.one_file import Part, fatal, read_batch
from fullcount.storage import files

WORTH_FORKING_BYTES = 4 * 2**20  # from here on, even one worker pays: imports go on beside it
FILE_COST_BYTES = 100_000  # opening and recognising a file takes as long as reading this much
BATCH_BYTES = 16 * 2**20
REMOTE_THREADS = 16
MOST_THREADS = 4  # for counting: each holds a group in memory, and Polars has threads of its own
Task = TypeVar("Task")
Answer = TypeVar("Answer")
Reads = AbstractContextManager[Iterator[list[Part]]]


def batches(jobs: list[Job]) -> tuple[list[list[Job]], int]:
    """Runs of files, and the work in all."""
    sizes = list(map(_work, jobs))
    total = left = sum(sizes)
    result: list[list[Job]] = []
    room = 0
    for job, size in zip(jobs, sizes, strict=True):
        if room <= 0:
            result.append([])
            # Large batches save round trips, and small ones at the end let the workers finish together.
            room = min(max(left // 16, BATCH_BYTES), 8 * BATCH_BYTES) if not files.is_remote(job.path) else BATCH_BYTES
        result[-1].append(job)
        room, left = room - size, left - size
    return result or [[]], total


def _work(job: Job) -> int:
    try:
        return BATCH_BYTES // 4 if files.is_remote(job.path) else os.stat(job.path).st_size + FILE_COST_BYTES
    except OSError:
        return FILE_COST_BYTES


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def reading(
    jobs: list[Job],
    hashed: bool,
    workers: int | None,
    cluster: str | None,
    while_busy: Callable[[], object] = object,
) -> Iterator[Iterator[list[Part]]]:
    """Start reading, and give the parts of each batch in order. `while_busy` runs once workers are busy."""
    work, size = batches(jobs)
    if cluster is not None and jobs:
        from fullcount.read.cluster import cluster_map

        with _surviving(partial(cluster_map, address=cluster), work, hashed) as results:
            while_busy()
            yield map(_seen_by_worker, work, results)
        return
    remote = any(files.is_remote(job.path) for job in jobs)
    if workers is None:
        workers = REMOTE_THREADS if remote else cores() if size > WORTH_FORKING_BYTES else 1
    if workers <= 1 or not jobs or not (remote or hasattr(os, "fork")):
        yield (read_batch(batch, hashed) for batch in work)
        return
    with (_in_threads if remote else _in_forks)(work, hashed, workers) as results:
        while_busy()
        yield results


def _in_forks(work: list[list[Job]], hashed: bool, count: int) -> Reads:
    from fullcount.read.forked import fork_map

    return _surviving(partial(fork_map, count=count), work, hashed)


def _surviving(spread: Callable[..., Reads], work: list[list[Job]], hashed: bool) -> Reads:
    read = partial(read_batch, hashed=hashed)

    def one_by_one(batch: list[Job]) -> list[Part]:
        """Read a dead worker's files again, to find the one, if any, that killed it."""
        with spread(read, [[job] for job in batch], if_lost=lambda alone: [fatal(*alone)]) as again:
            return list(chain.from_iterable(again))

    return spread(read, work, if_lost=one_by_one)


def _seen_by_worker(batch: list[Job], parts: list[Part]) -> list[Part]:
    for job, part in zip(batch, parts, strict=True):
        if part.seen.get(".", "").startswith("absent") and files.status(job.path):
            raise InputError(
                f"a worker cannot see {job.path}; keep the logs on a shared file system or an object store"
            )
    return parts


@contextmanager
def _in_threads(work: list[list[Job]], hashed: bool, count: int) -> Iterator[Iterator[list[Part]]]:
    pool = ThreadPoolExecutor(count)
    try:
        # The context holds the store's listings.
        futures = [pool.submit(contextvars.copy_context().run, read_batch, batch, hashed) for batch in work]
        yield (future.result() for future in futures)
    finally:
        pool.shutdown(cancel_futures=True)


def computing(
    function: Callable[[Task], Answer], tasks: Iterator[Task], workers: int | None, cluster: str | None
) -> Iterator[Answer]:
    """`function(task)` for each task in order, on a cluster or in threads. Polars lets threads run side by side."""
    if cluster is not None:
        from fullcount.read.cluster import cluster_map

        with cluster_map(function, tasks, cluster, if_lost=function) as answers:
            yield from answers
        return
    count = min(workers or cores(), MOST_THREADS)
    with ThreadPoolExecutor(count) as pool:
        for future in ahead((pool.submit(function, task) for task in tasks), lambda: count):
            yield future.result()
