"""What the logs of bare calls share: a gateway's, and a file of providers' responses.

They are listed in `formats.RELAYS`, and `stages/identify/relayed.py` joins them to the harnesses' own logs.
"""

import re
from collections.abc import Iterator
from typing import TypeVar

import msgspec

from fullcount.formats.kit.fields import digest
from fullcount.formats.source import UNDECODABLE, OnBroken, Source, decode, decode_cause

T = TypeVar("T")
UNNAMED = "calls:"  # starts the id of a session that is only a file or a folder
LIST = re.compile(rb"\s*\[\s*\{")
ITEMS = msgspec.json.Decoder(list[msgspec.Raw])


def records(source: Source, decoder: msgspec.json.Decoder[T], on_broken: OnBroken) -> Iterator[tuple[int, T]]:
    """From one record a line, a list of them, a list a line, or one alone."""
    if source.unwrapped_head or not LIST.match(source.start):
        yield from source.records(decoder, on_broken)
        return
    for number, item in enumerate(source.document(ITEMS), 1):
        try:
            yield number, decode(decoder.decode, bytes(item))
        except UNDECODABLE as error:
            on_broken(number, bytes(item), decode_cause(error))


def unnamed_session(source: Source, first_call: str, count: int) -> str:
    """Calls that name no session are one to a file. Where each has a file to itself, they are one to a folder."""
    if count == 1 and source.name.endswith(".json"):
        return UNNAMED + source.parent.label
    return UNNAMED + digest(first_call)
