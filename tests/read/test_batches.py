"""Files that are read together, or side by side, give what each gives alone."""

import threading
from concurrent.futures import ThreadPoolExecutor

from fullcount.formats.source import Source
from fullcount.read import one_file
from fullcount.read.discover import Job, discover
from fullcount.storage import files
from fullcount.study import ReadOptions
from support import CAPTURES, write


def test_a_batch_gives_each_file_its_own_part(tmp_path, monkeypatch):
    monkeypatch.setattr(one_file, "FILES_TOGETHER", 3)
    (study,) = discover([CAPTURES / "claude-code/subagents", CAPTURES / "codex/subagents"])
    study.jobs.insert(1, Job(str(tmp_path / "absent.jsonl"), "absent.jsonl", ReadOptions()))
    parts = one_file.read_batch(study.jobs, hashed=True)
    assert parts == [one_file.read_file(job, hashed=True) for job in study.jobs]
    assert [index for index, part in enumerate(parts) if not part.lasting] == [1]


def test_threads_fetch_their_files_at_the_same_time(tmp_path, monkeypatch):
    both_fetching, open_bytes = threading.Barrier(2, timeout=60), files.open_bytes

    def fetch(path):
        both_fetching.wait()
        return open_bytes(path)

    sources = [Source(str(write(tmp_path / name, "{}")), name, ReadOptions()) for name in "ab"]
    monkeypatch.setattr(files, "open_bytes", fetch)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda source: source.head, sources)) == [b"{}", b"{}"]
