"""Delimited text, JSON, Parquet and spreadsheets, each as a grid."""

import io
from contextlib import suppress
from typing import Any

from fullcount.common import limits
from fullcount.common.errors import InputError, LimitError
from fullcount.formats.source import Source
from fullcount.formats.table import columns, delimited, grid, json_rows
from fullcount.formats.table.grid import Grid, above_header, find_header
from fullcount.study import ReadOptions

SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")


def load(source: Source, head_only: bool = False) -> Grid:
    """With `head_only`, as little as shows the header."""
    name = source.name.lower()
    if source.head.startswith(b"PAR1"):
        return _parquet(source, head_only)
    if name.endswith(SPREADSHEETS) or source.head.startswith(b"PK\x03\x04"):
        return _spreadsheet(source)
    if json_rows.is_json(source):
        return json_rows.read(source, head_only)
    content = source.head.decode(errors="replace").encode() if head_only else source.read()
    try:
        if not content.isascii():
            content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{source.label}:{line}: not UTF-8 text; save it as CSV UTF-8") from None
    return delimited.read(content, source.options)


def _parquet(source: Source, head_only: bool) -> Grid:
    import pyarrow
    import pyarrow.parquet

    from fullcount.formats.table.arrays import from_parquet

    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(source.read()))
        if head_only:
            is_ours = any(key.startswith(b"fullcount") for key in file.metadata.metadata or ())
            return Grid(() if is_ours else file.schema_arrow.names)
        if file.metadata.num_rows * file.metadata.num_columns > limits.TABLE_CELLS:
            raise LimitError(f"it has over {limits.TABLE_CELLS:,} cells, past the limit")
        table = file.read(use_threads=False).flatten()
        values = [from_parquet(column, len(table) >= grid.LARGE_ROWS) for column in table.columns]
    except pyarrow.ArrowException:
        raise OSError("not a whole Parquet file") from None
    return Grid(table.column_names, None, values, range(1, len(table) + 1))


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

    usable = [name for name, each in grids.items() if columns.suffices(columns.match(each.header, options), options)]
    named = [name for name in usable if columns.plain(name) == options.section]
    if len(named or usable) > 1:
        fix = f'say which with sheet = "{usable[0]}" in a study file'
        raise InputError(f"{source.label}: the sheets {', '.join(usable)} could each be the table; {fix}")
    return next((grids[name] for name in named or usable or grids), Grid())


def _sheet_grid(rows: list[list[Any]], merges: list[Any], options: ReadOptions) -> Grid:
    index = find_header(rows, options)[1]
    # A name in merged cells holds for each of their rows. A figure does not: it would count once a row.
    found = columns.match(rows[index], options)
    naming = {found.get(name) for name in (*columns.RUN, "role", "provider", "model", "basis")}
    for (top, column), (bottom, _) in merges:
        if column in naming and top > index:
            for row in rows[top + 1 : bottom + 1]:
                row[column] = rows[top][column]
    values = [column[1:] for column in zip(*rows[index:], strict=True)]
    above = above_header(enumerate(rows[:index], 1), found)
    return Grid(rows[index], index + 1, values, range(index + 2, len(rows) + 1), above)
