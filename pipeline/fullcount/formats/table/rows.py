"""Which rows are data. People add empty rows, notes, totals and averages, and join files with their headers."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property
from statistics import fmean, median

from fullcount.errors import InputError
from fullcount.formats.table import cells, columns
from fullcount.formats.table.grid import is_blank
from fullcount.formats.table.sheet import Sheet

TOTALS = {"total", "totals", "grand total", "subtotal"}
SUMMARIES = TOTALS | {"sum", "mean", "average", "avg", "median", "overall", "all"}
SUMMARY_WORD = re.compile(rf"(?<![^\s(])(?:{'|'.join(sorted(SUMMARIES))})(?![^\s:.)])", re.IGNORECASE)
KEYS: tuple[str, ...] = ("arm", "instance")
NAMING = (*columns.RUN, "agent_id", "call_id", "provider", "model")
SUMMARY_NOTE = "a row of totals; the rows above are added up instead"


def keep_data_rows(sheet: Sheet) -> None:
    """Leave only data in the sheet, and only the damage that may have been data. List the rest."""
    grid = sheet.grid
    keys = [name for name in KEYS if name in sheet.found and name not in sheet.options.placed]
    grid.drop({index for index in _odd_rows(sheet, keys) if not _is_data(sheet, keys, index)})

    summaries = _summaries(sheet)
    for index in summaries:
        sheet.evidence.problem("skipped", SUMMARY_NOTE, sheet.lines[index])
    grid.drop(set(summaries))

    for damage in grid.damage:
        if damage.is_note:
            sheet.evidence.problem("skipped", "a line of text that is no row", damage.line)
        else:
            sheet.evidence.problem("broken_line", damage.cause, damage.line)
    grid.damage = [damage for damage in grid.damage if not damage.is_note]


def _odd_rows(sheet: Sheet, keys: list[str]) -> Iterable[int]:
    """The rows that need a closer look, because their arm or instance is blank, a heading or a total."""
    if not keys:  # then only empty rows and headers are no data, and neither begins with a number
        return [index for index, text in enumerate(sheet.texts(0)) if not (text and text.isdecimal())]
    rows: set[int] = set()
    for column in keys:
        texts = sheet.texts(sheet.found[column])
        headings = {columns.plain(sheet.name(column)), *columns.OURS}
        odd = {text for text in set(texts) if _word(text) in {"", *TOTALS} or columns.plain(text) in headings}
        if odd:
            rows.update(index for index, text in enumerate(texts) if text in odd)
    return sorted(rows)


def _is_data(sheet: Sheet, keys: list[str], index: int) -> bool:
    row, line = sheet.grid.row(index), sheet.lines[index]
    if is_blank(row) or _plain(row) == _plain(sheet.grid.header):
        return False
    names = {column: cells.label(row[sheet.found[column]]) for column in keys}
    blank = [column for column, name in names.items() if not name]
    is_summary = any(_word(cell) in SUMMARIES for cell in (*names.values(), row[0]))
    if _word(names.get("instance")) in TOTALS or (blank and is_summary):
        sheet.evidence.problem("skipped", SUMMARY_NOTE, line)
        return False
    figures = (row[sheet.found[name]] for name in columns.SPEND + columns.RESULTS if name in sheet.found)
    if any(map(_is_value, figures)):
        if blank:
            raise InputError(f"{sheet.place(line)}: {sheet.name(blank[0])} is blank; fill it in on every row")
    elif blank:
        sheet.evidence.problem("skipped", "a row with no run and no figures", line)
        return False
    elif len(found := columns.match(row, sheet.options)) > 1 and columns.suffices(found, sheet.options):
        raise InputError(f"{sheet.place(line)}: a second table begins here, with other columns; give it its own file")
    return True


def _summaries(sheet: Sheet) -> list[int]:
    """Rows that name their run and yet restate others, as with the model `Total` or the instance `Average`."""
    marks = _marks(sheet)
    if not marks:
        return []
    names = {sheet.found[column]: sheet.labels(column) for column in (*NAMING, "role") if column in sheet.found}

    @cache
    def grouped_by(positions: tuple[int, ...]) -> dict[object, Group]:
        groups: dict[object, Group] = defaultdict(lambda: Group(sheet))
        for index in range(len(sheet.lines)):
            if index not in marks:
                groups[tuple(names[position][index] for position in positions)].rows.append(index)
        return groups

    found = []
    for index, marked in sorted(marks.items()):
        # A summary is of the rows that agree with it in the other names that it gives.
        given = {position: name for position in names if position not in marked and (name := names[position][index])}
        group = grouped_by(tuple(given))[tuple(given.values())]
        is_total = any(_word(sheet.grid.columns[position][index]) in TOTALS for position in marked)
        if group.rows and (is_total or group.is_restated_by(index)):
            found.append(index)
    return found


def _marks(sheet: Sheet) -> dict[int, set[int]]:
    """By row, the positions of the names that hold a word such as `total` or `mean`."""
    positions = {sheet.found[column] for column in NAMING if column in sheet.found}
    if 0 not in sheet.found.values():
        positions.add(0)
    marks = defaultdict(set)
    for position in positions:
        texts = sheet.texts(position)
        if marked := {text for text in set(texts) if text and SUMMARY_WORD.search(text)}:
            for index, text in enumerate(texts):
                if text in marked:
                    marks[index].add(position)
    return marks


class Group:
    """Rows that another may sum up."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        self.rows: list[int] = []

    @cached_property
    def figures(self) -> dict[str, list[float]]:
        """For each column of counts, what a summary might say."""
        found = {}
        for column in (column for column in columns.COUNTS if column in self.sheet.found):
            values = [float(value) for row in self.rows if (value := self.sheet.number(column, row)) is not None]
            if len(set(values)) > 1:  # among equal rows, one more would pass for their mean
                found[column] = [sum(values), fmean(values), median(values)]
            elif len(values) > 1:
                found[column] = [sum(values)]
        return found

    def is_restated_by(self, index: int) -> bool:
        """A task may well be called `median`, so its counts must prove it, to the nearest token."""
        fits = [
            any(abs(float(count) - figure) <= 0.5 for figure in figures)
            for column, figures in self.figures.items()
            if (count := self.sheet.number(column, index))
        ]
        return bool(fits) and all(fits)


def _plain(row: Iterable[object]) -> list[str]:
    return [columns.plain(str(cell)) for cell in row]


def _word(cell: object) -> str:
    return (cells.keyword(cell) or "").rstrip(":")


def _is_value(cell: object) -> bool:
    word = _word(cell)
    return word in cells.YES or word in cells.NO or any(map(str.isdigit, word))
