"""Evidence from an earlier run, reused only while every file behind it, and the code that read it, is unchanged."""

import hashlib
import zlib
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import msgspec
import stringzilla
from msgspec import Struct

from fullcount.formats.source import state
from fullcount.read.discover import Job
from fullcount.read.one_file import Part
from fullcount.storage import files
from fullcount.storage.content import Content, in_scratch, scratch_file, taken_from
from fullcount.storage.privacy import hide_path

CHECKSUM_BYTES = 4
CODE = [Path(spec.origin).parent for spec in map(find_spec, ("fullcount", "fullcount_schemas")) if spec and spec.origin]


class Stored(Struct, array_like=True):
    code: str
    parts: dict[bytes, Part]


@cache
def code_version() -> str:
    """Changes with any of fullcount's code, so that a mended reader never meets stale evidence."""
    digest = hashlib.sha256(f"{msgspec.__version__} {stringzilla.__version__}".encode())
    for path in sorted(path for folder in CODE for kind in ("*.py", "*.toml") for path in folder.rglob(kind)):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def job_key(job: Job) -> bytes:
    """A digest, since the cache sits beside publishable tables and must hold no absolute path."""
    return hashlib.blake2b(msgspec.msgpack.encode(job), digest_size=16).digest()


def _names_a_home(job: Job, part: Part) -> bool:
    """Whether the way from the file to another that it depends on passes a name that no output may hold."""
    for relative in (*part.seen, *part.follow):
        if relative.startswith("../../") or hide_path(relative) != relative:
            path = files.join(job.path, relative)
            if files.relative(hide_path(path), hide_path(job.path)) != files.relative(path, job.path):
                return True
    return False


class Cache:
    def __init__(self, stored: bytes = b"") -> None:
        self.parts: dict[bytes, Part] = {}
        self.used: dict[bytes, Part] = {}
        self.changed = False
        body = memoryview(stored)[CHECKSUM_BYTES:]
        if stored and zlib.crc32(body).to_bytes(CHECKSUM_BYTES) == stored[:CHECKSUM_BYTES]:
            try:
                earlier = msgspec.msgpack.decode(body, type=Stored)
            except msgspec.DecodeError:
                return
            if earlier.code == code_version():
                self.parts = earlier.parts

    def get(self, job: Job, hashed: bool) -> Part | None:
        if not self.parts:
            return None
        key = job_key(job)
        part = self.parts.get(key)
        if part is None or (hashed and any(digest is None for _, _, digest in part.opened)):
            return None
        try:
            for relative, earlier in part.seen.items():
                path = job.path if relative == "." else files.join(job.path, relative)
                if state(path, files.status(path)) != earlier:
                    return None
        except OSError:
            return None
        self.used[key] = part
        if hashed or not any(digest for _, _, digest in part.opened):
            return part
        return msgspec.structs.replace(part, opened=[(label, size, None) for label, size, _ in part.opened])

    def put(self, job: Job, part: Part) -> None:
        if part.lasting and "." in part.seen and not _names_a_home(job, part):
            self.used[job_key(job)] = part
            self.changed = True

    def dump(self) -> Content | None:
        """What to store, or None if the stored cache still holds."""
        if not self.changed and len(self.used) == len(self.parts):
            return None
        body = msgspec.msgpack.encode(Stored(code_version(), self.used))
        with in_scratch():
            file = scratch_file()
            file.writelines([zlib.crc32(body).to_bytes(CHECKSUM_BYTES), body])
            return taken_from(file)

    def clear(self) -> None:
        """Let go of the evidence, which is large."""
        self.parts, self.used = {}, {}
