"""The map over forked workers, and a reader's bug seen through it."""

import os
import signal
from multiprocessing.connection import Connection

import pytest

from fullcount import formats
from fullcount.read.forked import fork_map
from support import CAPTURES, analyse


def test_an_answer_arrives_while_later_tasks_still_run():
    with fork_map(lambda task: task or signal.pause(), [7, 0], 2, print) as answers:
        assert next(answers) == 7


@pytest.mark.parametrize("count", [1, 3])
def test_a_worker_that_raises_or_dies_even_in_mid_answer_costs_only_its_task(count):
    def send_half(self, data):
        os.write(self.fileno(), data[: len(data) // 2])
        if len(data) > 4:  # past the header
            os.kill(os.getpid(), signal.SIGKILL)

    def work(task):
        if task == "torn":
            Connection._send = send_half
        if task == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        return task * 1000

    tasks = ["a", "torn", "b", None, "killed", "killed", "c", "torn"]
    with fork_map(work, tasks, count, lambda task: "lost") as answers:
        assert [answer[:4] for answer in answers] == ["aaaa", "lost", "bbbb", "lost", "lost", "lost", "cccc", "lost"]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_readers_bug_shows_its_traceback_on_request(monkeypatch, capfd, workers):
    read = formats.modules()["claude_code"].read

    def read_with_a_bug(source, evidence):
        read(source, evidence)
        raise KeyError("usage")

    monkeypatch.setattr(formats.modules()["claude_code"], "read", read_with_a_bug)
    logs = CAPTURES / "claude-code/hooks/logs"
    assert analyse(logs, workers=workers).arms["tokens"].item() is None
    assert capfd.readouterr().err == ""
    monkeypatch.setenv("FULLCOUNT_TRACEBACK", "1")
    analyse(logs, workers=workers)
    assert 'in read_with_a_bug\n    raise KeyError("usage")' in capfd.readouterr().err
