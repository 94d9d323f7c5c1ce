"""A file to which several harnesses wrote: which formats it holds, and each one's lines."""

import re
from collections.abc import Iterable, Iterator, Sequence

from fullcount import formats
from fullcount.formats.evidence import Evidence
from fullcount.formats.kit import foreign
from fullcount.formats.kit.clearing import has_counts
from fullcount.formats.kit.documents import FIELDS
from fullcount.formats.kit.failures import CUT_OFF
from fullcount.formats.source import UNDECODABLE, Source
from fullcount.storage.console import Piece, as_lines

SESSION = re.compile(rb'"session_?(?i:id)": ?"[\w-]{16,}"')
IN_MANY_FORMATS = frozenset(("type", "timestamp", "message", "usage", "id", "model", "role", "content"))


def formats_in(source: Source, own: str | None) -> tuple[list[str], bool]:
    """By the records that were sampled: the formats, `own` first, and whether counts in no known format are there."""
    if not source.samples or own in formats.by_hand():
        return [], False
    names = [name for name in formats.modules() if name not in formats.by_hand()]
    names.sort(key=lambda name: name != own)
    owners: dict[bytes, str | None] = {}
    session = None
    for record in source.samples.values():
        if not (session and session[0] in record):  # more of a session that has shown its format
            owners[record] = _format_of(record, names, source)
            session = SESSION.search(record) if owners[record] else session
    found = [name for name in names if name == own or name in owners.values()]
    unknown = [record for record, name in owners.items() if name is None]
    if not unknown:
        return found, False
    # A format is not recognised by each of its records, but they have fields in common.
    known = {field for record, name in owners.items() if name for field in _fields(record)} - IN_MANY_FORMATS
    unrelated = (record for record in unknown if (fields := _fields(record)) and known.isdisjoint(fields))
    return found, bool(known) and any(map(has_counts, unrelated))


def read_share(source: Source, evidence: Evidence, name: str, names: Sequence[str]) -> None:
    """Read one format's lines alone. A line that shows no format goes with the one before it."""
    first = next((piece.text for piece in source.pieces() if _is_in(piece, names, source)), b"")

    # Among saved responses, a printed error or an earlier request may be all that is left of a call.
    needs_all = name == "responses"
    spent: list[int] = []  # the lines that were left out, and may have cost something

    def may_open(piece: Piece) -> bool:
        """Above the first record of any format. A program's own heading is left out, but not a failed request."""
        if not piece.is_record:
            return name == names[0]
        if needs_all and _is_in(piece._replace(text=piece.text + b"\n" + first), [name], source):
            return True
        if name == names[0] and (foreign.shows_spend(piece.text) or (needs_all and CUT_OFF.search(piece.text))):
            spent.append(piece.line)
        return False

    def own(pieces: Iterable[Piece]) -> Iterator[Piece]:
        current = None
        for piece in pieces:
            if piece.is_record:
                current = _format_of(piece.text, sorted(names, key=lambda other: other != current), source) or current
            if current == name or (current is None and may_open(piece)):
                yield piece

    formats.modules()[name].read(source.holding(as_lines(own(source.pieces()), messages=needs_all)), evidence)
    if spent:
        foreign.add_gap(evidence, spent[0])


def _is_in(piece: Piece, names: Sequence[str], source: Source) -> bool:
    return piece.is_record and _format_of(piece.text, names, source) is not None


def _format_of(record: bytes, names: Iterable[str], source: Source) -> str | None:
    alone = Source(f"{source.path}/record", "", source.options)  # under a name that says nothing
    alone.head = alone.start = record
    modules = formats.modules()
    return next((name for name in names if modules[name].recognises(alone)), None)


def _fields(record: bytes) -> set[str]:
    try:
        return set(FIELDS.decode(record))
    except UNDECODABLE:
        return set()
