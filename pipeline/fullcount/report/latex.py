"""LaTeX that compiles with pdfLaTeX, XeLaTeX and LuaLaTeX, and needs only booktabs and graphicx."""

import re
import textwrap
import unicodedata

from fullcount.report.figures.charts import Plate
from fullcount.report.paper import PaperTable
from fullcount.report.wording import signed
from fullcount.summary.document import Bullets, Cell, Document
from fullcount.text import printable

GENERATED = "% Written by fullcount; `fullcount report` writes it again."
SPECIAL = {
    **{letter: f"\\{letter}" for letter in "#$%&_{}"},
    **{letter: f"{{{letter}}}" for letter in "[]*"},  # after a row's \\, these would be its options
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}", "`": r"\`{}",
    "≥": r"\ensuremath{\geq}", "≤": r"\ensuremath{\leq}", "≈": r"\ensuremath{\approx}",
    "\N{MULTIPLICATION SIGN}": r"\ensuremath{\times}", "\N{MINUS SIGN}": r"\ensuremath{-}", "\N{EN DASH}": r"\textendash{}",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'", "\N{NO-BREAK SPACE}": "~", "—": r"\textemdash{}", "…": r"\ldots{}",
    "ß": r"\ss{}", "æ": r"\ae{}", "Æ": r"\AE{}", "ø": r"\o{}", "Ø": r"\O{}", "œ": r"\oe{}", "ł": r"\l{}", "Ł": r"\L{}",
}  # fmt: skip
ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
LIGATURE = re.compile(r"([-,'])(?=\1)")
LONG_WORD = re.compile(r"\S{25,}")
BREAK = "\0"
ONE_COLUMN, WRAP_AT, LINES_A_PAGE = 48, 30, 38  # in characters, characters and lines


def escape(text: str, breakable: bool = False) -> str:
    """`breakable` lets a line end inside a long name."""
    text = unicodedata.normalize("NFC", printable(text))
    if breakable:
        text = LONG_WORD.sub(lambda word: re.sub(r"[-_/:]+|[^-_/:]{12}(?=[^-_/:]{4})", rf"\g<0>{BREAK}", word[0]), text)
    return LIGATURE.sub(r"\1{}", "".join(map(_letter, text))).replace(BREAK, r"\allowbreak{}")


def _letter(letter: str) -> str:
    if letter in SPECIAL or letter.isascii():
        return SPECIAL.get(letter, letter)
    base, *marks = unicodedata.normalize("NFD", letter)
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in ACCENTS:
        return f"\\{ACCENTS[marks[0]]}{{{base}}}"
    # pdfLaTeX stops at a character that it has no font for; the Unicode engines define \Umathchar.
    return rf"{{\ifdefined\Umathchar {letter}\else[U+{ord(letter):04X}]\fi}}"


def figure(cell: Cell) -> str:
    """A figure, with a proper minus and times sign."""
    text = re.sub(r"(?<![\de])-(?=\d)", "\N{MINUS SIGN}", signed(cell))
    return escape(re.sub(r"(?<=\d)x\b", "\N{MULTIPLICATION SIGN}", text)).replace(
        "} ", "}\\,", signed(cell) != cell.text
    )


def paragraph(text: str) -> str:
    lines = textwrap.wrap(escape(text, breakable=True), 110, break_long_words=False, break_on_hyphens=False)
    return "\n".join((GENERATED, *lines, ""))


def table(paper: PaperTable, label: str = "") -> str:
    """A float, or several if it is too long for a page. It shrinks if it is too wide for the line."""
    headers, rows = paper.table.headers, paper.table.rows
    columns = list(zip(*rows, strict=True))
    numeric = [any(cell.state != "text" for cell in column) for column in columns]
    longest = [max(len(signed(cell)) for cell in column) for column in columns]
    wraps = [length > WRAP_AT and not right for length, right in zip(longest, numeric, strict=True)]
    room = max(
        WRAP_AT,
        (85 - sum(length + 3 for length, wrap in zip(longest, wraps, strict=True) if not wrap)) // max(sum(wraps), 1),
    )
    widths = [min(length, room) if wrap else length for length, wrap in zip(longest, wraps, strict=True)]
    titles = [
        textwrap.wrap(header, max(width, 10), break_long_words=False)
        for header, width in zip(headers, widths, strict=True)
    ]
    aligns = [
        f"p{{{width / 2:g}em}}" if wrap else "lr"[right]
        for width, wrap, right in zip(widths, wraps, numeric, strict=True)
    ]
    is_wide = sum(max(width, *map(len, title)) + 2 for width, title in zip(widths, titles, strict=True)) > ONE_COLUMN

    def heading(lines: list[str], right: bool) -> str:
        stacked = r"\\".join(map(escape, lines))
        return rf"\begin{{tabular}}[b]{{@{{}}{'lr'[right]}@{{}}}}{stacked}\end{{tabular}}" if lines[1:] else stacked

    def content(cell: Cell, wrap: bool) -> str:
        if cell.state == "text":
            return rf"\raggedright {escape(cell.text, breakable=True)}" if wrap else escape(cell.text)
        return rf"\textit{{{escape(cell.text)}}}" if cell.state == "unknown" else figure(cell)

    end = r" \tabularnewline" if wraps[-1] else r" \\"  # \raggedright takes \\ for itself
    pages: list[list[str]] = [[]]
    used = 0
    for index, row in enumerate(rows):
        # A name is given once for the rows that share it.
        repeats = bool(pages[-1]) and row[0] == rows[index - 1][0] and used < LINES_A_PAGE
        shown = [Cell(""), *row[1:]] if repeats else row
        if used >= LINES_A_PAGE:
            pages, used = [*pages, []], 0
        used += max(
            -(-len(cell.text) // width) if wrap else 1 for cell, width, wrap in zip(shown, widths, wraps, strict=True)
        )
        pages[-1].append(" & ".join(map(content, shown, wraps)) + end)

    float_name = "table*" if is_wide else "table"
    legend = " A figure after ≥ is a lower bound." * any(cell.state == "bound" for row in rows for cell in row)
    legend += " A figure after ≈ is an estimate." * any(cell.state == "estimate" for row in rows for cell in row)
    key = re.sub(r"[^A-Za-z0-9]+", "-", label + paper.name)
    lines = [GENERATED, r"% Needs \usepackage{booktabs,graphicx}."]
    for number, body in enumerate(pages):
        caption = rf"\caption{{{escape(paper.caption + legend, breakable=True)}}}\label{{tab:{key}}}"
        lines += [
            rf"\begin{{{float_name}}}[tp]",
            r"\centering\small",
            rf"Table~\ref{{tab:{key}}}, continued.\par\smallskip" if number else caption + r"\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{@{{}}{''.join(aligns)}@{{}}}}",
            r"\toprule",
            " & ".join(map(heading, titles, numeric)) + r" \\",
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}}",
            rf"\end{{{float_name}}}",
        ]
    return "\n".join(lines) + "\n"


def sample_paper(document: Document, tables: list[PaperTable], plates: list[Plate]) -> str:
    """Every piece in one document, to look at and to copy from."""
    lines = [
        GENERATED,
        r"\documentclass[twocolumn]{article}",
        r"\usepackage[margin=0.75in]{geometry}",
        r"\IfFileExists{lmodern.sty}{\usepackage{lmodern}\ifdefined\Umathchar\else\usepackage[T1]{fontenc}\fi}{}",
        r"\usepackage{booktabs,graphicx}",
        r"\input{numbers}",
        r"\extrafloats{100}\sloppy\raggedbottom",
        r"\renewcommand{\dbltopfraction}{0.95}\renewcommand{\topfraction}{0.95}\setcounter{dbltopnumber}{5}",
        rf"\title{{{escape(document.title, breakable=True)}}}\author{{}}\date{{}}",
        r"\begin{document}",
        r"\maketitle",
    ]
    for section in document.sections:
        if section.name in ("answer", "limits"):
            items = [item for block in section.blocks if isinstance(block, Bullets) for item in block.items]
            lines += [rf"\section*{{{escape(section.title)}}}", *(escape(item, breakable=True) for item in items)]
    lines += [r"\section*{Methods}", r"\input{methods}"]
    for plate in plates:
        lines += [
            r"\begin{figure}[tp]\centering",
            rf"\includegraphics[width=\linewidth,height=0.85\textheight,keepaspectratio]{{figures/{plate.name}.pdf}}",
            rf"\caption{{{escape(f'{plate.title}. {plate.caption}', breakable=True)}}}",
            r"\end{figure}",
        ]
    lines += [rf"\input{{tables/{table.name}}}" for table in tables]
    return "\n".join((*lines, r"\end{document}", ""))
