"""Delimited text, JSON, Parquet and spreadsheets, each as a header and columns of cells."""

import importlib.util
import io
import json
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import compress, islice
from typing import Any, NamedTuple

import msgspec
import stringzilla

from fullcount.common import limits
from fullcount.common.errors import InputError, LimitError
from fullcount.formats.kit.documents import OBJECT
from fullcount.formats.source import HEAD_BYTES, Source
from fullcount.formats.table import cells, columns
from fullcount.formats.table.column import Column
from fullcount.study import ReadOptions

Row = Sequence[Any]
ONE_WORD = re.compile(r"[\w./@+-]+")  # alone on a line, it may be the start of a row
SPLIT_NUMBER = re.compile(r"(?:^|,)[1-9]\d{0,2},\d{3}[,.]")  # 1,200 with no quotes around it
SEPARATORS = ",;\t|"
REMARK = ("# ", "// ")
LARGE_ROWS = 5000  # below this, importing Arrow takes longer than it saves
ABOVE_HEADER = 30  # rows of titles and notes
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
FIELD = re.compile(rb'"([^"]+)"\s*:\s*("[^"\\]*"|\d+)\s*[,}]')
COMMENT = re.compile(rb"\s*(?://|#|```)")
JSON_START = re.compile(rb'\s*(?:\{\s*["}]|\[\s*[{\]])')


@dataclass
class Damage:
    """A line that is no whole row. `cells` are those before the damage."""

    line: int
    cause: str
    cells: Row = ()
    is_note: bool = False


@dataclass
class Grid:
    header: Row = ()
    header_line: int | None = None
    columns: Sequence[Sequence[Any]] = ()  # one for each name in the header
    lines: Sequence[int] = ()  # of each row
    damage: list[Damage] = field(default_factory=list)
    separator: str | None = None  # of delimited text

    @property
    def is_large(self) -> bool:
        return len(self.lines) >= LARGE_ROWS

    def column(self, position: int) -> Column:
        """From the first time that it is asked for, a large table's is held by Arrow."""
        if not isinstance(cells := self.columns[position], Column):
            cells = _arrays().compact(cells) if self.is_large else Column(cells)
            self.columns = [*self.columns[:position], cells, *self.columns[position + 1 :]]
        return cells

    def row(self, index: int) -> Row:
        return [column[index] for column in self.columns]

    def drop(self, rows: Container[int]) -> None:
        if rows:
            kept = [index not in rows for index in range(len(self.lines))]
            self.columns = [self.column(position).kept(kept) for position in range(len(self.columns))]
            self.lines = list(compress(self.lines, kept))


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
    content = source.read()
    try:
        return _tidy_delimited(content, source.options) or _delimited(content.decode(), source.options)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{source.label}:{line}: not UTF-8 text; save it as CSV UTF-8") from None


def _arrays() -> Any:
    return importlib.import_module("fullcount.formats.table.arrays")


def is_blank(row: Iterable[Any]) -> bool:
    return all(cell is None or (isinstance(cell, str) and not cell.strip()) for cell in row)


class Merit(NamedTuple):
    """How like a header a row is."""

    suffices: bool = False
    known_columns: int = 0
    width: int = 0


def _find_header(rows: Iterable[Row], options: ReadOptions) -> tuple[Merit, int]:
    """The best header among the first rows, and its position. With no known column, it is the first filled row."""
    best, position = Merit(), 0
    for index, row in enumerate(islice(rows, ABOVE_HEADER)):
        found = columns.match(row, options)
        width = sum(not is_blank([cell]) for cell in row)
        merit = Merit(columns.suffices(found, options), len(found), width)
        if merit > best and (found or not best.width):
            best, position = merit, index
        elif best.suffices and best.known_columns > 1 and width > 1:
            break  # the data has begun, and a later header must not hide it
    return best, position


@cache
def _csv() -> Any:
    """An instance of the `csv` module's parser that is ours alone, since its limit on a cell is a global setting."""
    spec = importlib.util.find_spec("_csv")
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(limits.LINE_BYTES)
    return module


def _split(lines: list[str], separator: str) -> Iterator[tuple[int, list[str] | None]]:
    """Each row with its first line. An unclosed quote costs that line, as None, and not those after it."""
    csv, start = _csv(), 0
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


def _tidy_delimited(content: bytes, options: ReadOptions) -> Grid | None:
    """A large file with nothing but whole rows below its header, which Arrow can split."""
    has_bare_returns = b"\r" in content and stringzilla.count(content, b"\r") > stringzilla.count(content, b"\r\n")
    if has_bare_returns or stringzilla.count(content, b"\n") < LARGE_ROWS:
        return None
    grid = _delimited(content[: content.rfind(b"\n", 0, HEAD_BYTES) + 1].decode(), options)
    if not (grid.header_line and grid.separator and grid.lines) or grid.damage or len(grid.header) < 2:
        return None
    start, end = 0, len(content)
    for _ in range(grid.lines[0] - 1):
        start = content.index(b"\n", start) + 1
    while content[end - 1] in b"\r\n":
        end -= 1
    found = _arrays().split(memoryview(content)[start:end], grid.separator, len(grid.header))
    if not found or any(text.startswith(REMARK) for text in found[0].distinct()):
        return None
    grid.columns, grid.lines = found, range(grid.lines[0], grid.lines[0] + len(found[0]))
    return grid


def _delimited(text: str, options: ReadOptions) -> Grid:
    lines = io.StringIO(text, newline="").readlines()
    marks = [",", *(mark for mark in SEPARATORS[1:] if mark in text)]
    tried = {mark: _find_header((row or () for _, row in _split(lines, mark)), options) for mark in marks}
    separator = max(tried, key=lambda mark: tried[mark][0])
    rows = _split(lines, separator)
    above = [(line, row or ()) for line, row in islice(rows, tried[separator][1])]
    header_line, header = next(rows, (None, None))
    header = header or []
    width = len(header)
    # A row may stop early, as long as it reaches the last column that is read.
    found = columns.match(header, options)
    needed = max(found.values(), default=0) + 1
    cut_line = None if text.endswith(("\n", "\r")) else len(lines)
    flat: list[str] = []  # one list for all rows, since one for each would keep the garbage collector busy
    numbers: list[int] = []
    damage, overlong = _above_header(above, found), {}
    has_remarks = any(mark in text for mark in REMARK)
    for line, row in rows:
        if row is None:
            damage.append(Damage(line, "a quote is not closed"))
            continue
        if has_remarks and row and row[0].startswith(REMARK):
            damage.append(Damage(line, "a remark", is_note=True))
            continue
        if len(row) == 1 < width and line != cut_line:
            row = _split_otherwise(row[0], width, found) or row
        if len(row) != width:
            if is_blank(row):
                continue
            is_cut = line == cut_line and len(row) < width
            whole_cells = len(row) - 1 if is_cut else len(row)
            if whole_cells < needed or not is_blank(row[width:]):
                damage.append(_misfit(row, line, width, is_cut))
                continue
            if len(row) > width:
                overlong[len(numbers)] = row
            row = row[:width] + [""] * (width - len(row))
        flat += row
        numbers.append(line)
    grid = Grid(header, header_line, [flat[start::width] for start in range(width)], numbers, damage, separator)
    if overlong and separator == ",":
        _drop_shifted(grid, overlong)
    return grid


def _has_figures(row: Row, found: dict[str, int]) -> bool:
    """Whether the cells under the columns of figures are numbers, verdicts or blank, and not all blank."""
    filled = [row[at] for name, at in found.items() if name in columns.FIGURES and at < len(row)]
    filled = [cell for cell in filled if cells.keyword(cell)]
    return bool(filled) and all(map(cells.is_value, filled))


def _above_header(rows: Iterable[tuple[int, Row]], found: dict[str, int]) -> list[Damage]:
    """Sorting a file moves its header down among the rows. A title has no figures under our columns."""
    names = [found[name] for name in ("arm", "instance") if name in found]
    return [
        Damage(line, "a row lies above the header")
        for line, row in rows
        if _has_figures(row, found) and all(at < len(row) and cells.label(row[at]) for at in names)
    ]


def _split_otherwise(text: str, width: int, found: dict[str, int]) -> list[str] | None:
    """A whole row that was pasted in with another separator, or within quotes."""
    rows = (row for mark in SEPARATORS if mark in text for _, row in _split([text], mark))
    return next((row for row in rows if row and len(row) == width and _has_figures(row, found)), None)


def lone_text(text: str, line: int, width: int) -> Damage:
    """A line with one cell is a note, unless it could be a row or the start of one."""
    text = text.strip()
    splits = [text.split(mark) for mark in SEPARATORS]
    if len(words := text.split()) == width or (words and sum(map(cells.is_value, words)) > max(1, len(words) / 2 - 1)):
        splits.append(words)
    is_row = ONE_WORD.fullmatch(text) or any(cells.is_value(cell) for split in splits for cell in split[1:])
    return Damage(line, f"the row has 1 cell, and the header has {width}", is_note=not is_row)


def _misfit(row: list[str], line: int, width: int, is_cut: bool = False) -> Damage:
    if len(row) == 1:
        damage = lone_text(row[0], line, width)
        damage.is_note &= not is_cut
        return damage
    return Damage(line, f"the row has {len(row)} cells, and the header has {width}", row[: min(len(row) - 1, width)])


def _drop_shifted(grid: Grid, overlong: dict[int, list[str]]) -> None:
    """A spare empty cell is harmless, unless a thousands comma may have pushed the row's own last cell out there."""
    if all(cell for index, cell in enumerate(grid.columns[-1]) if index not in overlong):
        return
    shifted = {index: row for index, row in overlong.items() if SPLIT_NUMBER.search(",".join(row))}
    grid.damage += [_misfit(row, grid.lines[index], len(grid.header)) for index, row in shifted.items()]
    grid.drop(shifted)


def _json(source: Source, head_only: bool) -> Grid:
    """One object a line, a list of objects, or one object."""
    first_line = source.head.lstrip().partition(b"\n")[0].strip()
    if first_line == b"{" or first_line.startswith(b"[") or source.name.endswith(".json"):
        match _lenient(source.read()):
            case dict() as record:
                return _from_records([(1, record)], [])
            case list() as items if all(isinstance(item, dict) for item in items):
                return _from_records(list(enumerate(items, 1)), [])
        if not first_line.endswith(b"}"):
            raise msgspec.DecodeError("not a JSON object or a list of them")

    records: list[tuple[int, dict[str, Any]]] = []
    broken = []

    def on_broken(line: int, text: bytes, cause: str) -> None:
        if isinstance(record := _lenient(text.strip().removesuffix(b",")), dict):
            records.append((line, record))
        else:
            broken.append((line, text, cause))

    for numbered in islice(source.records(OBJECT, on_broken), ABOVE_HEADER if head_only else None):
        records.append(numbered)  # in turn with those that `on_broken` mends
    return _from_records(records, broken)


def _lenient(text: bytes) -> Any:
    """Python writes an unknown float as NaN, which only its own parser reads."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _from_records(records: list[tuple[int, dict[str, Any]]], broken: list[tuple[int, bytes, str]]) -> Grid:
    flat = [flatten(record) if dict in map(type, record.values()) else record for _, record in records]
    header = list({name: None for record in flat for name in record})
    values = [[record.get(name) for record in flat] for name in header]
    grid = Grid(header, None, values, [line for line, _ in records])
    for line, text, cause in broken:
        whole = {name.decode(errors="replace"): _lenient(value) for name, value in FIELD.findall(text)}
        is_one_row = text.lstrip().startswith(b"{") and len(whole) == len(FIELD.findall(text))
        row = [whole.get(name) for name in header] if is_one_row else ()
        grid.damage.append(Damage(line, cause, row, is_note=bool(COMMENT.match(text))))
    return grid


def flatten(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested fields get dotted names, as in `usage.input_tokens`."""
    flat: dict[str, Any] = {}
    for name, value in record.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, dict) and value else {prefix + name: value}
    return flat


def _parquet(source: Source, head_only: bool) -> Grid:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(source.read()))
        if head_only:
            is_ours = any(key.startswith(b"fullcount") for key in file.metadata.metadata or ())
            return Grid(() if is_ours else file.schema_arrow.names)
        if file.metadata.num_rows * file.metadata.num_columns > limits.TABLE_CELLS:
            raise LimitError(f"it has over {limits.TABLE_CELLS:,} cells, past the limit")
        table = file.read(use_threads=False).flatten()
        # Python has no type for nanoseconds.
        values = [c.cast("string") if pyarrow.types.is_timestamp(c.type) else c for c in table.columns]
        values = [
            c.cast(pyarrow.duration("us"), safe=False) if pyarrow.types.is_duration(c.type) else c for c in values
        ]
    except pyarrow.ArrowException:
        raise OSError("not a whole Parquet file") from None
    return Grid(table.column_names, None, list(map(_arrays().from_parquet, values)), range(1, len(table) + 1))


def _spreadsheet(source: Source) -> Grid:
    import zipfile

    from python_calamine import CalamineError, CalamineWorkbook

    options = source.options
    wanted = options.table.sheet if options.table else None
    content = source.read()
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(content)) as archive:
        limits.check_archive([member.file_size for member in archive.infolist()], len(content))
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        if wanted is not None and wanted not in book.sheet_names:
            raise InputError(f"{source.label}: no sheet `{wanted}`; its sheets are {', '.join(book.sheet_names)}")
        names = book.sheet_names if wanted is None else [wanted]
        has_merges = not source.name.lower().endswith(".ods")
        grids = {}
        for name in names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=has_merges)
            if rows := sheet.to_python(skip_empty_area=False):
                grids[name] = _sheet_grid(rows, sheet.merged_cell_ranges if has_merges else [], options)
    except CalamineError:
        raise OSError("not a whole spreadsheet") from None

    usable = [name for name, grid in grids.items() if columns.suffices(columns.match(grid.header, options), options)]
    named = [name for name in usable if columns.plain(name) == options.section]
    if len(named or usable) > 1:
        fix = f'say which with sheet = "{usable[0]}" in a study file'
        raise InputError(f"{source.label}: the sheets {', '.join(usable)} could each be the table; {fix}")
    return next((grids[name] for name in named or usable or grids), Grid())


def _sheet_grid(rows: list[list[Any]], merges: list[Any], options: ReadOptions) -> Grid:
    index = _find_header(rows, options)[1]
    # A name in merged cells holds for each of their rows. A figure does not: it would count once a row.
    found = columns.match(rows[index], options)
    naming = {found.get(name) for name in (*columns.RUN, "role", "provider", "model", "basis")}
    for (top, column), (bottom, _) in merges:
        if column in naming and top > index:
            for row in rows[top + 1 : bottom + 1]:
                row[column] = rows[top][column]
    values = [column[1:] for column in zip(*rows[index:], strict=True)]
    above = _above_header(enumerate(rows[:index], 1), found)
    return Grid(rows[index], index + 1, values, range(index + 2, len(rows) + 1), above)
