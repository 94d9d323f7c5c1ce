"""A transcript that is still being written, read from its end: has it caught up with the turn that a hook saw?"""

import hashlib
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

import msgspec

from fullcount.formats.claude_code.records import LINE, Block, Line, Message
from fullcount.formats.kit.fields import moment
from fullcount.formats.source import UNDECODABLE, decode

Content = mmap.mmap | bytes
NO_TEXT = "any"
COMPARED_CHARACTERS = 64


@contextmanager
def mapped(path: str) -> Iterator[Content]:
    """A local file's bytes; none if it is absent or empty."""
    if not os.path.isfile(path) or not os.path.getsize(path):
        yield b""
        return
    with open(path, "rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        yield content


def lines_before(content: Content, end: int) -> Iterator[Line]:
    """Each readable line that ends by `end`, from the last to the first."""
    while end > 0:
        start = content.rfind(b"\n", 0, end) + 1
        try:
            line = decode(LINE.decode, content[start:end])
        except UNDECODABLE:
            pass  # the reader reports broken lines
        else:
            yield line
        end = start - 1


def blocks(line: Line) -> list[Block]:
    content = line.message.content if isinstance(line.message, Message) else None
    return content if isinstance(content, list) else []


def last_activity(path: str, kinds: tuple[str, ...] = ("user", "assistant")) -> datetime | None:
    with mapped(path) as content:
        times = (moment(line.timestamp) for line in lines_before(content, len(content)) if line.type in kinds)
        return next(filter(None, times), None)


def digest(message: object) -> str:
    """Stands for a message in the log, which holds no response text."""
    ending = "".join(message.split())[-COMPARED_CHARACTERS:] if isinstance(message, str) else ""
    return hashlib.sha256(ending.encode(errors="replace")).hexdigest()[:12] if ending else NO_TEXT


def holds_reply(path: str, awaited: str, stopped: datetime) -> bool:
    """Whether the file ends with the reply that `awaited` digests, or has gone on past the Stop that named it."""
    texts: list[str] = []
    reply: Message | None = None
    with mapped(path) as content:
        for line in lines_before(content, len(content)):
            if line.type == "cost-state" and reply is None:
                return True
            if line.type in ("system", "user") and (time := moment(line.timestamp)) and time > stopped:
                return True
            if not isinstance(line.message, Message):
                continue
            reply = reply or line.message
            if line.type != "assistant" or line.message.id != reply.id:
                break
            texts[:0] = [str(decode(msgspec.json.decode, bytes(block.text) or b'""')) for block in blocks(line)]
    if reply is None or reply.stop_reason is None:
        return False
    return reply.stop_reason != "tool_use" if awaited == NO_TEXT else digest("".join(texts)) == awaited
