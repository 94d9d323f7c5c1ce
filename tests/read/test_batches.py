"""Reading in batches, threads and blocks gives what reading each file whole and alone does."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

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


def test_blocks_hold_every_byte_and_end_with_a_line_however_the_chunks_fall():
    rng = random.Random(0)
    for _ in range(500):
        content = bytes(rng.choices(b"ab\n", k=rng.randint(4, 30)))
        cuts = [0, *sorted(rng.sample(range(1, len(content)), 3)), len(content)]
        blocks = list(map(bytes, Source.line_blocks(content[start:end] for start, end in pairwise(cuts))))
        assert b"".join(blocks) == content
        assert blocks[-1]
        assert all(block.endswith(b"\n") for block in blocks[:-1])
