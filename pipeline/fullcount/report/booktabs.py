"""A table as a LaTeX float, or as several if it is too long for a page. It shrinks if it is too wide for the line."""

import math
import re
import textwrap
from dataclasses import dataclass

from fullcount.report.latex import GENERATED, escape, figure
from fullcount.report.paper import PaperTable
from fullcount.summary.document import Cell, Table

ONE_COLUMN, TEXT_WIDTH, WRAP_AT, LONGEST_BANNER = 48, 90, 30, 100  # in characters
LINES_A_PAGE = 46
LEGENDS = {"bound": " A figure after ≥ is a lower bound.", "estimate": " A figure after ≈ is an estimate."}


@dataclass(frozen=True)
class Column:
    title: list[str]
    width: int
    align: str  # l, r, or p where it wraps

    def heading(self) -> str:
        stacked = r"\\".join(map(escape, self.title))
        side = "r" if self.align == "r" else "l"
        return rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{stacked}\end{{tabular}}" if self.title[1:] else stacked

    def content(self, cell: Cell) -> str:
        if cell.state != "text":
            return rf"\textit{{{escape(cell.text)}}}" if cell.state == "unknown" else figure(cell)
        return rf"\raggedright {escape(cell.text, breakable=True)}" if self.align == "p" else escape(cell.text)

    def lines(self, cell: Cell) -> int:
        return max(1, math.ceil(len(cell.text) / self.width)) if self.align == "p" else 1


def table(paper: PaperTable, label: str = "") -> str:
    rows = paper.table.rows
    # Long names in the first column each get a line of their own, above their rows.
    longest_name = max(len(row[0].text) for row in rows)
    banners = WRAP_AT < longest_name <= LONGEST_BANNER
    columns = _columns(paper.table, banners)
    width = sum(max(column.width, *map(len, column.title)) + 2 for column in columns)
    if banners and width < longest_name:  # or the last column would take all the slack
        columns[0], width = Column(columns[0].title, longest_name - width + 5, "p"), longest_name
    float_name = "table*" if width > ONE_COLUMN else "table"
    aligns = "".join(f"p{{{column.width / 2:g}em}}" if column.align == "p" else column.align for column in columns)
    states = {cell.state for row in rows for cell in row}
    legends = "".join(text for state, text in LEGENDS.items() if state in states)
    caption = escape(paper.caption + legends, breakable=True)
    key = "tab:" + re.sub(r"[^A-Za-z0-9]+", "-", label + paper.name)

    lines = [GENERATED, r"% Needs \usepackage{booktabs,graphicx}."]
    for number, body in enumerate(_pages(rows, columns, banners)):
        lines += [
            rf"\begin{{{float_name}}}[tp]",
            r"\centering\small",
            rf"Table~\ref{{{key}}}, continued.\par" if number else rf"\caption{{{caption}}}\label{{{key}}}",
            r"\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{@{{}}{aligns}@{{}}}}",
            r"\toprule",
            " & ".join(column.heading() for column in columns) + r" \\",
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}}",
            rf"\end{{{float_name}}}",
        ]
    return "\n".join(lines) + "\n"


def _columns(table: Table, banners: bool) -> list[Column]:
    cells = list(zip(*table.rows, strict=True))
    numeric = table.numeric()
    longest = [max(len(cell.signed) for cell in column) for column in cells]
    if banners:
        longest[0] = 0
    wraps = [length > WRAP_AT and not right for length, right in zip(longest, numeric, strict=True)]
    fixed = sum(length + 3 for length, wrap in zip(longest, wraps, strict=True) if not wrap)
    room = max(WRAP_AT, (TEXT_WIDTH - fixed) // max(sum(wraps), 1))
    columns = []
    for header, length, right, wrap in zip(table.headers, longest, numeric, wraps, strict=True):
        wrap = wrap and length > room
        width = room if wrap else length
        title = textwrap.wrap(header, max(width, 11), break_long_words=False)
        align = "r" if right else "l"
        columns.append(Column(title, width, "p" if wrap else align))
    return columns


def _pages(rows: list[list[Cell]], columns: list[Column], banners: bool) -> list[list[str]]:
    """Pages of about equal length. A name is given once for the rows of a page that share it."""
    end = r" \tabularnewline" if columns[-1].align == "p" else r" \\"  # \raggedright takes \\ for itself
    opens = [not index or row[0] != rows[index - 1][0] for index, row in enumerate(rows)]
    heights = [max(map(Column.lines, columns, row)) + (banners and new) for row, new in zip(rows, opens, strict=True)]
    most = sum(heights) / math.ceil(sum(heights) / LINES_A_PAGE)
    pages: list[list[str]] = [[]]
    used = 0
    for row, new, height in zip(rows, opens, heights, strict=True):
        if used >= most * len(pages) + (0 if new else 4):
            pages.append([])
        used += height
        named = new or not pages[-1]
        if named and banners:
            pages[-1].append(rf"\multicolumn{{{len(columns)}}}{{@{{}}l@{{}}}}{{{escape(row[0].text)}}} \\")
        first = row[0] if named and not banners else Cell("")
        pages[-1].append(" & ".join(map(Column.content, columns, [first, *row[1:]])) + end)
    return pages
