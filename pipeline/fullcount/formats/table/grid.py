"""Delimited text, JSON, Parquet and spreadsheets, each as a header and numbered rows."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import msgspec

from fullcount import limits
from fullcount.errors import InputError
from fullcount.formats.table import columns
from fullcount.source import UNDECODABLE, Source, decode
from fullcount.study import ReadOptions

Row = Sequence[Any]
SEPARATORS = ",;\t|"
ABOVE_HEADER = 30  # rows of titles and notes
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
OBJECT = msgspec.json.Decoder(dict[str, Any])
DOCUMENT = msgspec.json.Decoder(list[dict[str, Any]] | dict[str, Any])
JSON_START = re.compile(rb'\s*(?:\{\s*["}]|\[\s*[{\]])')


@dataclass
class Damage:
    """A line that is no whole row. `cells` are those before the damage."""

    line: int
    cause: str
    cells: Row = ()


@dataclass
class Grid:
    header: Row = ()
    header_line: int | None = None
    rows: list[Row] = field(default_factory=list)  # as wide as the header
    lines: list[int] = field(default_factory=list)
    damage: list[Damage] = field(default_factory=list)
    separator: str | None = None  # of delimited text


def load(source: Source, head_only: bool = False) -> Grid:
    """With `head_only`, as little as shows the header."""
    name = source.name.lower()
    if source.head.startswith(b"PAR1"):
        return _parquet(source, head_only)
    if name.endswith(SPREADSHEETS) or source.head.startswith(b"PK\x03\x04"):
        return _spreadsheet(source)
    if JSON_START.match(source.head) or name.endswith((".jsonl", ".ndjson", ".json")):
        return _json(source, head_only)
    if head_only:
        return _delimited(source.head.decode(errors="replace"), source.options)
    try:
        return _delimited(source.read().decode(), source.options)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{source.label}:{line}: not UTF-8 text; save it as CSV UTF-8") from None


def is_blank(row: Iterable[Any]) -> bool:
    return all(cell is None or (isinstance(cell, str) and not cell.strip()) for cell in row)


def _find_header(rows: Iterable[Row], options: ReadOptions) -> tuple[tuple[int, int], int]:
    """How good the best header among the first rows is, and its position."""
    best = ((0, 0), 0)
    for index, row in enumerate(islice(rows, ABOVE_HEADER)):
        found = columns.match(row, options)
        width = sum(not is_blank([cell]) for cell in row)
        merit = (len(found) + 100 * columns.suffices(found, options), width if found or not best[0][1] else 0)
        if merit > best[0]:
            best = (merit, index)
    return best


def _split(lines: list[str], separator: str) -> Iterator[tuple[int, list[str] | None]]:
    """Each row with its first line. An unclosed quote costs that line, as None, and not those after it."""
    csv.field_size_limit(limits.LINE_BYTES)
    start = 0
    while start < len(lines):
        rest = map(lines.__getitem__, range(start, len(lines)))
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        first = start
        try:
            for row in reader:
                yield start + 1, row
                start = first + reader.line_num
        except csv.Error:
            yield start + 1, None
            start += 1


def _delimited(text: str, options: ReadOptions) -> Grid:
    lines = io.StringIO(text, newline="").readlines()
    tried = {mark: _find_header((row or () for _, row in _split(lines, mark)), options) for mark in SEPARATORS}
    separator = max(tried, key=lambda mark: tried[mark][0])
    rows = islice(_split(lines, separator), tried[separator][1], None)
    header_line, header = next(rows, (None, None))
    grid = Grid(header or (), header_line, separator=separator)
    width = len(grid.header)
    # A row may stop early, as long as it reaches the last column that is read.
    needed = max(columns.match(grid.header, options).values(), default=0) + 1
    for line, row in rows:
        if row is None:
            grid.damage.append(Damage(line, "a quote is not closed"))
            continue
        if len(row) != width:
            if is_blank(row):
                continue
            is_cut = line == len(lines) and not text.endswith(("\n", "\r")) and len(row) < width
            if len(row) - is_cut < needed or not is_blank(row[width:]):
                cause = f"the row has {len(row)} cell{'s' * (len(row) > 1)}, and the header has {width}"
                grid.damage.append(Damage(line, cause, row[: min(len(row) - 1, width)] or row))
                continue
            row = row[:width] + [""] * (width - len(row))
        grid.rows.append(row)
        grid.lines.append(line)
    return grid


def _json(source: Source, head_only: bool) -> Grid:
    """One object a line, a list of objects, or one object."""
    grid = Grid()

    def on_broken(line: int, _: bytes, cause: str) -> None:
        grid.damage.append(Damage(line, cause))

    records: list[tuple[int, dict[str, Any]]] = []
    first_line = source.head.lstrip().partition(b"\n")[0].strip()
    if not (first_line.startswith(b"{") and first_line.endswith(b"}")) and not source.name.endswith("jsonl"):
        try:
            document = decode(DOCUMENT.decode, source.read())
            records = list(enumerate(document if isinstance(document, list) else [document], 1))
        except UNDECODABLE:
            if len(first_line) < 3 or first_line.startswith(b"["):
                raise
    records = records or list(islice(source.records(OBJECT, on_broken), ABOVE_HEADER if head_only else None))
    return _from_records(grid, records)


def _from_records(grid: Grid, records: list[tuple[int, dict[str, Any]]]) -> Grid:
    flat = [_flatten(record) if dict in map(type, record.values()) else record for _, record in records]
    grid.header = header = list({name: None for record in flat for name in record})
    grid.rows = [list(map(record.get, header)) for record in flat]
    grid.lines = [line for line, _ in records]
    return grid


def _flatten(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested fields get dotted names, as in `usage.input_tokens`."""
    flat: dict[str, Any] = {}
    for name, value in record.items():
        flat |= _flatten(value, f"{prefix}{name}.") if isinstance(value, dict) and value else {prefix + name: value}
    return flat


def _parquet(source: Source, head_only: bool) -> Grid:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(source.read()))
        if head_only:
            is_ours = any(key.startswith(b"fullcount") for key in file.metadata.metadata or ())
            return Grid(() if is_ours else file.schema_arrow.names)
        table = file.read(use_threads=False).flatten()
    except pyarrow.ArrowException:
        raise OSError("not a whole Parquet file") from None
    rows: list[Row] = list(zip(*(column.to_pylist() for column in table.columns), strict=True))
    return Grid(table.column_names, None, rows, list(range(1, len(rows) + 1)))


def _spreadsheet(source: Source) -> Grid:
    from python_calamine import CalamineError, CalamineWorkbook

    options = source.options
    wanted = options.table.sheet if options.table else None
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(source.read()))
        if wanted is not None and wanted not in book.sheet_names:
            raise InputError(f"{source.label}: no sheet `{wanted}`; its sheets are {', '.join(book.sheet_names)}")
        names = book.sheet_names if wanted is None else [wanted]
        sheets = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in names}
    except CalamineError:
        raise OSError("not a whole spreadsheet") from None

    grids = {}
    for name, rows in sheets.items():
        if rows:
            index = _find_header(rows, options)[1]
            grids[name] = Grid(rows[index], index + 1, list(rows[index + 1 :]), list(range(index + 2, len(rows) + 1)))
    usable = [name for name, grid in grids.items() if columns.suffices(columns.match(grid.header, options), options)]
    named = [name for name in usable if columns.plain(name) == options.section]
    if len(named or usable) > 1:
        fix = f'say which with sheet = "{usable[0]}" in a study file'
        raise InputError(f"{source.label}: the sheets {', '.join(usable)} could each be the table; {fix}")
    return next((grids[name] for name in named or usable or grids), Grid())
