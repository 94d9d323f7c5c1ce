"""`map` in forked processes, which survives the death of any of them.

The workers of `concurrent.futures`, loky and Pebble share one pipe for their results, so those pools hang when a worker
is killed while it sends one. Here each worker has its own pipe.
"""

import gc
import os
import pickle
import signal
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import TypeVar

from fullcount.common.errors import show_traceback

Task = TypeVar("Task")
Answer = TypeVar("Answer")


@contextmanager
def fork_map(
    function: Callable[[Task], Answer], tasks: Sequence[Task], count: int, if_lost: Callable[[Task], Answer]
) -> Iterator[Iterator[Answer]]:
    """Start `count` workers, and give `function(task)` for each task in order, as the answers arrive.

    Threads feed the workers, so the caller is free in between. Only the answers are pickled. Where a worker dies or
    `function` raises, the answer is `if_lost(task)`, called in this process.
    """
    answers: deque[Future[bytes | None]] = deque(Future() for _ in tasks)
    waiting = deque(enumerate(answers))

    def feed(pipe: Connection) -> None:
        with suppress(IndexError):  # nothing is waiting
            while True:
                index, answer = waiting.popleft()
                try:
                    pipe.send(index)
                    answer.set_result(pipe.recv_bytes())
                except (EOFError, OSError, MemoryError):
                    return answer.set_result(None)

    def start(workers: int) -> None:
        for pipe in [_fork(lambda index: function(tasks[index]), kills, pipes) for _ in range(workers)]:
            feeder = threading.Thread(target=feed, args=(pipe,), daemon=True)
            feeder.start()
            pipes.callback(feeder.join)

    def in_order() -> Iterator[Answer]:
        for task in tasks:
            if (answer := answers.popleft().result()) is None:
                start(min(1, len(waiting)))
            yield if_lost(task) if answer is None else pickle.loads(answer)

    with ExitStack() as pipes, ExitStack() as kills:  # killing the workers frees the threads that wait for them
        start(min(count, len(tasks)))
        yield in_order()


def _fork(work: Callable[[int], object], kills: ExitStack, pipes: ExitStack) -> Connection:
    """Forking needs no `__main__` guard in the user's script. Polars' threads do not survive it."""
    pipe, far_end = Pipe()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
        pid = os.fork()
    if pid:
        far_end.close()
        kills.callback(_kill, pid)
        return pipes.enter_context(pipe)
    try:
        pipe.close()  # so that the parent's end, however it comes, is ours too
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        gc.freeze()
        gc.set_threshold(200_000)
        while True:
            far_end.send(work(far_end.recv()))
    except (EOFError, ConnectionError):  # the parent has gone
        pass
    except Exception:
        show_traceback()
    finally:
        os._exit(0)


def _kill(pid: int) -> None:
    with suppress(ProcessLookupError, ChildProcessError):  # a host that ignores SIGCHLD has reaped it
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
