"""What lets a hook find its runs: one pointer for each active run, under `~/.fullcount`."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import locket

from fullcount.common.text import printable

PathLike = str | os.PathLike[str]
HOME_VARIABLE = "FULLCOUNT_HOME"
LOCK_WAIT_S = 45  # Claude Code stops the hook after 60
NOTES_BYTES = 2**20


def path(*parts: str) -> str:
    return os.path.join(os.environ.get(HOME_VARIABLE) or os.path.expanduser("~/.fullcount"), *parts)


def resolved(run_dir: PathLike) -> str:
    """The one name by which pointers, prompts and logs know a run."""
    return os.path.realpath(os.path.expanduser(run_dir))


def active_runs() -> list[str]:
    """The folders of the runs that hooks still look at."""
    try:
        names = sorted(os.listdir(path("active")))
    except FileNotFoundError:
        return []
    return list(filter(None, (_read(path("active", name)) for name in names if not name.startswith("."))))


def activate(folder: str) -> None:
    write_whole(path("active", _file_name(folder)), os.fsencode(folder))


def deactivate(folder: str) -> None:
    with suppress(FileNotFoundError):
        os.remove(path("active", _file_name(folder)))


def taken_until(session: str) -> str | None:
    """How far finished runs have used a session, so that a later run does not reach back into them."""
    return _read(path("sessions", _file_name(session)))


def take_until(session: str, until: str) -> None:
    write_whole(path("sessions", _file_name(session)), until.encode())


@contextmanager
def locked() -> Iterator[None]:
    """One writer at a time, for all runs, since runs in one session are updated together. Death releases it."""
    os.makedirs(path(), mode=0o700, exist_ok=True)
    try:
        with locket.lock_file(path("lock"), timeout=LOCK_WAIT_S):
            yield
    except locket.LockError:
        raise TimeoutError(f"other processes have held the lock for {LOCK_WAIT_S} s") from None


def write_whole(file: str, content: bytes) -> None:
    """A reader sees the old content or the new, whenever the writer dies."""
    folder, name = os.path.split(file)
    os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, f".{name}.draft")
    with open(draft, "wb") as stream:
        with suppress(FileNotFoundError):
            os.fchmod(stream.fileno(), os.stat(file).st_mode)
        stream.write(content)
    os.replace(draft, file)


def append(file: str, lines: bytes) -> None:
    """Add lines in one write, on a line of their own even if the last writer died in the middle of one."""
    with open(file, "ab+") as stream:
        size = stream.tell()
        torn = size and os.pread(stream.fileno(), 1, size - 1) != b"\n"
        stream.write(b"\n" + lines if torn else lines)


def note(text: str) -> None:
    """Record why a hook could not do its job."""
    os.makedirs(path(), mode=0o700, exist_ok=True)
    with suppress(FileNotFoundError):
        if os.path.getsize(path("hook.log")) > NOTES_BYTES:
            os.replace(path("hook.log"), path("hook.log.old"))
    append(path("hook.log"), f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())} {printable(text)}\n".encode())


def _file_name(key: str) -> str:
    import hashlib

    return hashlib.sha256(os.fsencode(key)).hexdigest()[:24]


def _read(file: str) -> str | None:
    try:
        with open(file, "rb") as stream:
            return os.fsdecode(stream.read())
    except FileNotFoundError:
        return None
