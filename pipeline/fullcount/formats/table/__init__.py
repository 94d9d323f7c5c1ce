"""The user's own tables of usage, outcomes and instances.

`files` loads any of them as a grid of cells, and `sheet` reads those under our column names. `rows` keeps the data, and
`reader` and `usage` turn it into evidence. Each rule works on whole columns, and Python sees only the odd rows.
"""

from fullcount.formats.evidence import Evidence
from fullcount.formats.source import UNDECODABLE, Source, decode_cause
from fullcount.formats.table import columns, files
from fullcount.formats.table.grid import Grid

BY_HAND = True
SUFFIXES = (".csv", ".tsv", ".tab", ".jsonl", ".ndjson", ".json", ".parquet", *files.SPREADSHEETS)


def recognises(source: Source) -> bool:
    name, options = source.name.lower(), source.options
    if name.startswith("~$") or (options.section == "transcripts" and options.placed):  # ~$ marks Excel's lock file
        return False
    if options.table is not None and name.endswith(SUFFIXES):
        return bool(source.head.strip()) or "instance" in options.placed or options.section != "usage"
    if options.table is None and not name.endswith((*SUFFIXES, ".txt")):
        return False
    try:
        header = files.load(source, head_only=True).header
    except UNDECODABLE:
        return False
    is_our_output = "tokens_known" in header
    return not is_our_output and columns.suffices(columns.match(header, options), options)


def near_miss(source: Source) -> str | None:
    if not source.name.lower().endswith(SUFFIXES):
        return None
    try:
        header = files.load(source, head_only=True).header
    except UNDECODABLE as error:
        return decode_cause(error)
    found = columns.match(header, source.options)
    if not columns.suffices(found, source.options) and (line := columns.mending(header, found, source.options)):
        lacking = "column of usage or outcomes" if "instance" in found else "instance column"
        return f"as a table it has no {lacking}; a study file can name one with {line}"
    if "instance" not in found:
        return 'as a table it has no instance column; a study file can name one with columns = { instance = "..." }'
    return None if columns.suffices(found, source.options) else "as a table it has no column of usage or outcomes"


def read(source: Source, evidence: Evidence) -> None:
    from fullcount.formats.table.reader import read_grid

    read_grid(source, files.load(source) if source.head.strip() else Grid(), evidence)
