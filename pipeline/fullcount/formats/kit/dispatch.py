"""Give a file to its reader. A study's files and the logs inside a run's folder all go this way."""

from fullcount import formats
from fullcount.common.errors import show_traceback
from fullcount.formats.evidence import Evidence
from fullcount.formats.kit import clearing, foreign, mixed
from fullcount.formats.source import HEAD_BYTES, UNDECODABLE, UNREADABLE, Source, decode_cause
from fullcount.storage import files, forms


def format_of(source: Source, *, named: bool = False, outright: bool = False) -> str | None:
    """`named`: the user's path or pattern ends at this file. `outright`: with no wildcard."""

    def by(head: bytes) -> str | None:
        source.head = head
        return next((name for name, module in formats.modules().items() if module.recognises(source)), None)

    is_table = source.options.table is not None
    if not (is_table or outright) and clearing.is_no_log(source):
        source.unwrapped_head = b""
        return by(b"")  # a reader may still know it by name
    if forms.unread_form(source.start) or source.start.startswith(forms.ZIP_START):
        return by(source.start[:HEAD_BYTES].partition(b'{"')[0])  # an archive may show the records that it stores
    if source.unwrapped_head:
        name = by(source.unwrapped_head)
        # A row that a program happened to print is no table.
        if name and (named or is_table or name not in formats.by_hand()):
            return name
        source.unwrapped_head = b""
    return by(source.start[:HEAD_BYTES])


def read_as(source: Source, name: str | None, evidence: Evidence) -> list[str]:
    """Read a file in its format. If others wrote to it too, read only the first one's share, and return them all."""
    if name:
        source.is_log = True
        formats.modules()[name].read(source, evidence)
    names, has_unknown = mixed.formats_in(source, name)
    shares = [] if names == [name] else names
    if shares:
        evidence.clear()
        mixed.read_share(source, evidence, shares[0], shares)
    if has_unknown:
        foreign.add_gap(evidence)
    return shares


def failure_cause(error: Exception, name: str | None = None) -> str:
    """Why a reader stopped. `name` is its format's."""
    if isinstance(error, UNREADABLE):
        return files.cause(error)
    if isinstance(error, UNDECODABLE):
        return decode_cause(error)
    if isinstance(error, MemoryError):
        return "there is not enough memory to read it"
    show_traceback()
    return f"{f'the {name}' if name else 'its'} reader could not make sense of it ({type(error).__name__})"


def add_unreadable(cause: str, evidence: Evidence, *, may_be_log: bool = True) -> None:
    evidence.problem("unreadable", cause)
    if may_be_log:
        evidence.gap(None, "a file could not be read", closable=False, unit="run")
