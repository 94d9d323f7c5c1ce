"""Delimited text, as people and spreadsheets save it."""

import importlib.util
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any

import stringzilla

from fullcount.common import limits
from fullcount.formats.table import cells, columns, grid
from fullcount.formats.table.grid import Damage, Grid, above_header, find_header, has_figures, is_blank
from fullcount.study import ReadOptions

ONE_WORD = re.compile(r"[\w./@+-]+")  # alone on a line, it may be the start of a row
SPLIT_NUMBER = re.compile(r"(?:^|,)[1-9]\d{0,2},\d{3}[,.]")  # 1,200 with no quotes around it
SEPARATORS = ",;\t|"
REMARK = ("# ", "// ")
Split = tuple[int, list[str] | None, int]  # a row's first line, its cells, and its last line


def read(content: bytes, options: ReadOptions) -> Grid:
    """In a large file Arrow splits the plain lines, and only the others are looked at here."""
    count = stringzilla.count
    large = None
    if count(content, b"\n") >= grid.LARGE_ROWS and count(content, b"\r") == count(content, b"\r\n"):
        from fullcount.formats.table.lines import Lines

        large = Lines(content)
    lines = large or io.StringIO(content.decode(), newline="").readlines()
    marks = [",", *(mark for mark in SEPARATORS[1:] if mark.encode() in content)]
    tried = {mark: find_header((row or () for _, row, _ in _split(lines, mark)), options) for mark in marks}
    separator = max(tried, key=lambda mark: tried[mark][0])
    rows = _split(lines, separator)
    above = [(line, row or ()) for line, row, _ in islice(rows, tried[separator][1])]
    header_line, header, last = next(rows, (None, None, 0))
    table = Grid(header or [], header_line, separator=separator)
    found = columns.match(table.header, options)
    table.damage = above_header(above, found)
    cut_line = None if content.endswith((b"\n", b"\r")) else len(lines)
    if large and len(table.header) > 1:
        odd = list(_split(lines, separator, large.split(last, separator, len(table.header), REMARK)))
        overlong = _add_rows(table, odd, found, cut_line)
        within_quotes = [index for line, _, last in odd for index in range(line, last)]
        table.columns, table.lines = large.merged(table.columns, table.lines, within_quotes)
    else:
        overlong = _add_rows(table, rows, found, cut_line)
    if overlong and separator == ",":
        _drop_shifted(table, overlong)
    return table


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


def _split(lines: Sequence[str], separator: str, starts: Iterable[int] | None = None) -> Iterator[Split]:
    """The rows that begin at these positions, or all. An unclosed quote costs its line, as None, and no other."""
    csv, reader, first, end = _csv(), None, 0, 0
    for start in range(len(lines)) if starts is None else starts:
        if start < end:
            continue
        if reader is None or start > end:
            first, rest = start, map(lines.__getitem__, range(start, len(lines)))
            reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            row, end = next(reader), first + reader.line_num
        except csv.Error:
            row, end, reader = None, start + 1, None
        yield start + 1, row, end


def _add_rows(table: Grid, rows: Iterable[Split], found: dict[str, int], cut_line: int | None) -> dict[int, list[str]]:
    """Returns, by line, the rows that had spare empty cells."""
    width = len(table.header)
    # A row may stop early, once it has reached the last column that is read. A missing `ending` loses no count.
    needed = max((at for name, at in found.items() if name != "ending"), default=0) + 1
    flat: list[str] = []  # one list for all rows, since one for each would keep the garbage collector busy
    lines, overlong = [], {}
    for line, row, _ in rows:
        if row is None:
            table.damage.append(Damage(line, "a quote is not closed"))
            continue
        if row and row[0].startswith(REMARK):
            table.damage.append(Damage(line, "a remark", is_note=True))
            continue
        if len(row) == 1 < width and line != cut_line:
            row = _split_otherwise(row[0], width, found) or row
        if len(row) != width:
            if is_blank(row):
                continue
            is_cut = line == cut_line and len(row) < width
            whole_cells = len(row) - 1 if is_cut else len(row)
            if whole_cells < needed or not is_blank(row[width:]):
                table.damage.append(_misfit(row, line, width, is_cut))
                continue
            if len(row) > width:
                overlong[line] = row
            row = row[:width] + [""] * (width - len(row))
        flat += row
        lines.append(line)
    table.columns, table.lines = [flat[start::width] for start in range(width)], lines
    return overlong


def _split_otherwise(text: str, width: int, found: dict[str, int]) -> list[str] | None:
    """A whole row that was pasted in with another separator, or within quotes."""
    rows = (row for mark in SEPARATORS if mark in text for _, row, _ in _split([text], mark))
    return next((row for row in rows if row and len(row) == width and has_figures(row, found)), None)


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


def _drop_shifted(table: Grid, overlong: dict[int, list[str]]) -> None:
    """A spare empty cell is harmless, unless a thousands comma may have pushed the row's own last cell out there."""
    if all(cell for line, cell in zip(table.lines, table.columns[-1], strict=True) if line not in overlong):
        return
    shifted = {line: row for line, row in overlong.items() if SPLIT_NUMBER.search(",".join(row))}
    table.damage += [_misfit(row, line, len(table.header)) for line, row in shifted.items()]
    table.drop([index for index, line in enumerate(table.lines) if line in shifted])
