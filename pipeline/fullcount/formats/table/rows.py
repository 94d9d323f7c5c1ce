"""Which rows are data. People add empty rows, notes, totals and averages, and join files with their headers."""

from collections.abc import Iterable

from fullcount.common.errors import InputError
from fullcount.formats.table import cells, columns
from fullcount.formats.table.column import rows_with
from fullcount.formats.table.delimited import lone_text
from fullcount.formats.table.grid import is_blank
from fullcount.formats.table.sheet import Sheet
from fullcount.formats.table.summaries import drop_summaries

KEYS: tuple[str, ...] = ("arm", "instance")


def keep_data_rows(sheet: Sheet) -> None:
    """Leave only data in the sheet, and only the damage that may have been data. List the rest."""
    grid = sheet.grid
    keys = [name for name in KEYS if name in sheet.found and name not in sheet.options.placed]
    if grid.header_line and len(grid.header) > 1:
        _drop_text(sheet)
    sheet.drop({index for index in _odd_rows(sheet, keys) if not _is_data(sheet, keys, index)})
    drop_summaries(sheet)
    for column in keys:
        if None in (names := sheet.labels(column)).values:
            place = sheet.place(sheet.lines[names.index(None)])
            raise InputError(f"{place}: {sheet.name(column)} is blank; fill it in on every row")

    grid.damage.sort(key=lambda damage: damage.line)
    for damage in grid.damage:
        if damage.is_note:
            sheet.evidence.problem("skipped", "a line of text that is no row", damage.line)
        else:
            sheet.evidence.problem("broken_line", damage.cause, damage.line)
    grid.damage = [damage for damage in grid.damage if not damage.is_note]


def _drop_text(sheet: Sheet) -> None:
    """A spreadsheet pads a note, or a row that was pasted into one cell, with empty cells."""
    grid, texts = sheet.grid, sheet.texts(0)
    worded = {text for text in texts.values if text and cells.SEPARATOR.search(text.strip())}
    if not worded:
        return
    rows = rows_with(texts.among(*worded))
    alone = [index for index in rows if is_blank(grid.row(index)[1:])]
    found = {index: lone_text(str(texts[index]), sheet.lines[index], len(grid.header)) for index in alone}
    # Where other names have several words too, a name with nothing beside it is a run with no figures.
    if sheet.found.get("instance") == 0 and (len(alone) < len(rows) or len(alone) == len(texts)):
        found = {index: damage for index, damage in found.items() if not damage.is_note}
    grid.damage += found.values()
    sheet.drop(found)


def _odd_rows(sheet: Sheet, keys: list[str]) -> Iterable[int]:
    """The rows that need a closer look, because their arm or instance is blank or a heading."""
    if not keys:  # then only empty rows and headers are no data, and neither has a figure
        position = next((sheet.found[name] for name in columns.FIGURES if name in sheet.found), 0)
        return rows_with(~sheet.texts(position).holds(lambda text: text and cells.is_bare_value(text)))
    rows: set[int] = set()
    for column in keys:
        texts = sheet.texts(sheet.found[column])
        headings = {columns.plain(sheet.name(column)), *columns.OURS}
        if odd := {text for text in texts.values if not cells.label(text) or columns.plain(text) in headings}:
            rows.update(rows_with(texts.among(*odd)))
    return sorted(rows)


def _is_data(sheet: Sheet, keys: list[str], index: int) -> bool:
    row, line = sheet.grid.row(index), sheet.lines[index]
    if is_blank(row) or _plain(row) == _plain(sheet.grid.header):
        return False
    if any(cells.is_figure(row[sheet.found[name]]) for name in columns.FIGURES if name in sheet.found):
        return True
    if not all(cells.label(row[sheet.found[column]]) for column in keys):
        sheet.evidence.problem("skipped", "a row with no run and no figures", line)
        return False
    if len(found := columns.match(row, sheet.options)) > 1 and columns.suffices(found, sheet.options):
        raise InputError(f"{sheet.place(line)}: a second table begins here, with other columns; give it its own file")
    return True


def _plain(row: Iterable[object]) -> list[str]:
    return [columns.plain(str(cell)) for cell in row]
