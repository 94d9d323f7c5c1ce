"""Forked processes that read batches of files. Each has its own pipe, so one that dies costs only its batch."""

import gc
import os
import signal
import threading
import warnings
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from multiprocessing import Pipe

import msgspec

from fullcount.read.discover import Job
from fullcount.read.one_file import Part, fatal, read_batch


class Worker:
    """Forking needs no `__main__` guard in the user's script. A worker never touches Polars or its threads."""

    def __init__(self, hashed: bool) -> None:
        self.pipe, far_end = Pipe()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
            self.pid = os.fork()
        if self.pid:
            far_end.close()
            return
        try:
            self.pipe.close()  # so that the parent's end, however it comes, is ours too
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            gc.freeze()
            gc.set_threshold(200_000)
            while True:
                far_end.send_bytes(msgspec.msgpack.encode(read_batch(far_end.recv(), hashed)))
        finally:
            os._exit(0)

    def read(self, batch: list[Job]) -> list[Part] | None:
        """None if the worker died."""
        try:
            self.pipe.send(batch)
            return msgspec.msgpack.decode(self.pipe.recv_bytes(), type=list[Part])
        except Exception:
            return None


@contextmanager
def read_in_forks(batches: list[list[Job]], hashed: bool, count: int) -> Iterator[Iterator[list[Part]]]:
    """The parts of each batch, in order. Threads feed the workers, so the caller is free meanwhile."""
    answers: list[Future[list[Part] | None]] = [Future() for _ in batches]
    waiting = deque(zip(batches, answers, strict=True))
    workers: list[Worker] = []
    threads: list[threading.Thread] = []

    def fork() -> Worker:
        workers.append(Worker(hashed))
        return workers[-1]

    def feed(worker: Worker) -> None:
        with suppress(IndexError):
            while True:
                batch, answer = waiting.popleft()
                answer.set_result(parts := worker.read(batch))
                if parts is None:
                    return

    def start(worker: Worker) -> None:
        threads.append(threading.Thread(target=feed, args=(worker,), daemon=True))
        threads[-1].start()

    def one_by_one(batch: list[Job]) -> list[Part]:
        """Read a dead worker's files again, to find the one, if any, that killed it."""
        parts, worker = [], fork()
        for job in batch:
            again = worker.read([job])
            parts += again or [fatal(job)]
            worker = worker if again else fork()
        start(worker)
        return parts

    try:
        for worker in [fork() for _ in range(count)]:
            start(worker)
        yield (answer.result() or one_by_one(batch) for batch, answer in zip(batches, answers, strict=True))
    finally:
        waiting.clear()
        for worker in workers:
            with suppress(ProcessLookupError, ChildProcessError):  # a host that ignores SIGCHLD has reaped it
                os.kill(worker.pid, signal.SIGKILL)
                os.waitpid(worker.pid, 0)
        for thread in threads:
            thread.join()
        for worker in workers:
            worker.pipe.close()
