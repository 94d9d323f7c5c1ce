"""LaTeX that compiles with pdfLaTeX, XeLaTeX and LuaLaTeX, and needs only booktabs and graphicx."""

import re
import textwrap
import unicodedata

from fullcount.common.text import printable
from fullcount.report.figures.charts import Captioned
from fullcount.report.paper import PaperTable
from fullcount.summary.document import Bullets, Cell, Document

GENERATED = "% Written by fullcount. If you edit it, the next report keeps your version and says where."
SPECIAL = {
    **{letter: f"\\{letter}" for letter in "#$%&_{}"},
    **{letter: f"{{{letter}}}" for letter in "[]*"},  # after a row's \\, these would be its options
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}", "`": r"\`{}",
    "≥": r"\ensuremath{\geq}", "≤": r"\ensuremath{\leq}", "≈": r"\ensuremath{\approx}",
    "\N{MULTIPLICATION SIGN}": r"\ensuremath{\times}", "\N{MINUS SIGN}": r"\ensuremath{-}",
    "\N{EN DASH}": r"\textendash{}",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'", "\N{NO-BREAK SPACE}": "~", "—": r"\textemdash{}", "…": r"\ldots{}",
    "ß": r"\ss{}", "æ": r"\ae{}", "Æ": r"\AE{}", "ø": r"\o{}", "Ø": r"\O{}", "œ": r"\oe{}", "ł": r"\l{}", "Ł": r"\L{}",
}  # fmt: skip
ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
LIGATURE = re.compile(r"([-,'])(?=\1)")
LONG_WORD = re.compile(r"\S{25,}")
BREAK = "\0"


def escape(text: str, breakable: bool = False) -> str:
    """`breakable` lets a line end inside a long name."""
    text = unicodedata.normalize("NFC", printable(text))
    if breakable:
        text = LONG_WORD.sub(lambda word: re.sub(r"[-_/:]+|[^-_/:]{12}(?=[^-_/:]{4})", rf"\g<0>{BREAK}", word[0]), text)
    return LIGATURE.sub(r"\1{}", "".join(map(_letter, text))).replace(BREAK, r"\allowbreak{}")


def _letter(letter: str) -> str:
    if letter in SPECIAL or letter.isascii():
        return SPECIAL.get(letter, letter)
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in ACCENTS:
        return f"\\{ACCENTS[marks[0]]}{{{base}}}"
    # pdfLaTeX stops at a character that it has no font for; the Unicode engines define \Umathchar.
    return rf"{{\ifdefined\Umathchar {letter}\else[U+{ord(letter):04X}]\fi}}"


def figure(cell: Cell) -> str:
    """A figure, with a proper minus and times sign."""
    text = re.sub(r"(?<![\de])-(?=\$?\d)", "\N{MINUS SIGN}", cell.signed)
    text = escape(re.sub(r"(?<=\d)x\b", "\N{MULTIPLICATION SIGN}", text))
    return text.replace(" ", r"\,", 1) if cell.sign else text


def paragraph(text: str) -> str:
    lines = textwrap.wrap(escape(text, breakable=True), 110, break_long_words=False, break_on_hyphens=False)
    return "\n".join((GENERATED, *lines, ""))


def sample_paper(document: Document, tables: list[PaperTable], figures: list[Captioned]) -> str:
    """Every piece in one document, to look at and to copy from."""
    lines = [
        GENERATED,
        r"\documentclass[twocolumn]{article}",
        r"\usepackage[margin=0.75in]{geometry}",
        r"\IfFileExists{lmodern.sty}{\usepackage{lmodern}\ifdefined\Umathchar\else\usepackage[T1]{fontenc}\fi}{}",
        r"\usepackage{booktabs,graphicx}",
        r"\input{numbers}",
        r"\extrafloats{100}\sloppy\raggedbottom\setlength{\columnsep}{18pt}",
        r"\renewcommand{\dbltopfraction}{0.95}\renewcommand{\topfraction}{0.95}\setcounter{dbltopnumber}{5}",
        rf"\title{{{escape(document.title, breakable=True)}}}\author{{}}\date{{}}",
        r"\begin{document}",
        r"\maketitle",
    ]
    for section in document.sections:
        if section.name in ("answer", "limits"):
            lists = (block.items for block in section.blocks if isinstance(block, Bullets))
            paragraphs = [*next(lists, []), *map(" ".join, lists)]  # each finding, then the caveats together
            lines += [rf"\section*{{{escape(section.title)}}}", *(escape(p, breakable=True) + "\n" for p in paragraphs)]
    lines += [r"\section*{Methods}", r"\input{methods}"]
    for shown in figures:
        lines += [
            r"\begin{figure}[tp]\centering",
            rf"\includegraphics[width=\linewidth,height=0.75\textheight,keepaspectratio]{{figures/{shown.name}.pdf}}",
            rf"\caption{{{escape(f'{shown.title}. {shown.caption}', breakable=True)}}}",
            r"\end{figure}",
        ]
    lines += [rf"\input{{tables/{table.name}}}" for table in tables]
    return "\n".join((*lines, r"\end{document}", ""))
