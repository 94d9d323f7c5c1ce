"""Find another thread's rollout: `sessions/YYYY/MM/DD/rollout-<local time>-<thread id>.jsonl`."""

import os
import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import lru_cache

from fullcount.formats.kit.fields import seconds
from fullcount.formats.source import COMPRESSED, UNREADABLE, Source
from fullcount.storage import files
from fullcount.storage.forms import SYSTEM_FILE

UUID7 = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")
NAME = re.compile(r"rollout-(\d{4})-(\d\d)-(\d\d)T(\d\d)-(\d\d)-(\d\d)-(.+)\.jsonl")
IN_TREE = re.compile(r"/\d{4}/\d\d/\d\d/[^/]+$")
FIRST_ID = re.compile(rb'"id"\s*:\s*"([^"]+)"')
LINE_TIME = re.compile(rb'^\{"timestamp": ?"([\w:.+-]+)", ?"ordinal"', re.MULTILINE)
TAIL_BYTES = 2**14


def created_ms(thread_or_turn_id: str | None) -> int | None:
    """A UUIDv7 begins with the time at which it was made."""
    if thread_or_turn_id and UUID7.fullmatch(thread_or_turn_id):
        return int(thread_or_turn_id[:13].replace("-", ""), 16)
    return None


def first_child(thread_id: str) -> str:
    """What stdout calls a child that it shows only signs of, and that the thread's rollout names."""
    return f"{thread_id}/child"


def find_rollout(source: Source, thread_id: str) -> Source | None:
    time = _local_time(source, thread_id)
    if time:  # the name can be worked out, which saves listing a folder of thousands
        for moment in (time, time + timedelta(seconds=1), time - timedelta(seconds=1)):
            folder = f"../../../../{moment:%Y/%m/%d}" if IN_TREE.search(source.path) else ".."
            if found := source.find(f"{folder}/rollout-{moment:%Y-%m-%dT%H-%M-%S}-{thread_id}.jsonl"):
                return found
    listed = ((folder, *entry) for folder in _folders(source, time) for entry in _listing(folder))
    candidates = (folder / name for folder, name, made in listed if made is None or thread_id in name)
    return next((file for file in candidates if file.path != source.path and _is_of(file, thread_id)), None)


def reviewers(source: Source, thread_id: str, start: float, end: float) -> Iterator[Source]:
    """Threads that approve commands. Only their own headers link them to the thread, while it ran."""
    began = _local_time(source, thread_id)
    days = range(int(end - start) // 86_400 + 2) if began and IN_TREE.search(source.path) else ()
    folders = [source / f"../../../../{began + timedelta(days=day):%Y/%m/%d}" for day in days if began]
    mention = re.compile(rb'"parent_thread_id"\s*:\s*"%b"' % re.escape(thread_id).encode())
    for folder in folders or [source.parent]:
        meanwhile = (folder / name for name, made in _listing(folder) if made and start <= made <= end)
        yield from (file for file in meanwhile if mention.search(_header(file)))


def stops_before(rollout: Source | None, time: object) -> bool:
    """Whether a rollout's last line is older than something that its thread is known to have lived to see.

    Only numbered lines are trusted to be as Codex wrote them, and only a plain file has an end that is cheap to read.
    """
    if rollout is None or rollout.path.endswith(COMPRESSED):
        return False
    try:
        with rollout.open_raw() as stream:
            stream.seek(max(stream.seek(0, os.SEEK_END) - TAIL_BYTES, 0))
            times = LINE_TIME.findall(stream.read())
    except UNREADABLE:
        return False
    last = seconds(times[-1].decode()) if times else None
    return last is not None and last < (seconds(time) or 0)


def _local_time(source: Source, thread_id: str) -> datetime | None:
    name = NAME.fullmatch(source.name)
    own, other = created_ms(name[7]) if name else None, created_ms(thread_id)
    if not (name and own and other):
        return None
    try:
        year, month, day, hour, minute, second = map(int, name.groups()[:6])
        return datetime(year, month, day, hour, minute, second) + timedelta(seconds=other // 1000 - own // 1000)
    except (ValueError, OverflowError):
        return None


def _folders(source: Source, time: datetime | None) -> Iterator[Source]:
    yield source.parent
    if IN_TREE.search(source.path):
        root = source / "../../../.."
        if time:
            yield from (root / f"{time + timedelta(days=days):%Y/%m/%d}" for days in (0, -1, 1))
        else:
            yield from (day for year in root.children() for month in year.children() for day in month.children())
        yield root / "../archived_sessions"


def _listing(folder: Source) -> list[tuple[str, float | None]]:
    """Each file's name, and when its thread was made if the name says. Every rollout in the folder may ask."""
    status = folder.status()
    return _listing_in_state(folder.path, folder.seen[folder.path]) if status and status.is_folder else []


@lru_cache(maxsize=16)
def _listing_in_state(path: str, state: str) -> list[tuple[str, float | None]]:
    def made(name: str) -> float | None:
        found = NAME.fullmatch(name.rpartition(".")[0] if name.endswith(COMPRESSED) else name)
        return milliseconds / 1000 if found and (milliseconds := created_ms(found[7])) else None

    return [(entry.name, made(entry.name)) for entry in files.entries(path) if not SYSTEM_FILE.fullmatch(entry.name)]


def _is_of(file: Source, thread_id: str) -> bool:
    if NAME.fullmatch(file.name) or not file.name.endswith(".jsonl"):
        return file.name.endswith(f"-{thread_id}.jsonl")
    first = _header(file)
    found = FIRST_ID.search(first)
    return b'"session_meta"' in first and found is not None and found[1] == thread_id.encode()


def _header(file: Source) -> bytes:
    try:
        return file.head.partition(b"\n")[0]
    except UNREADABLE:
        return b""
