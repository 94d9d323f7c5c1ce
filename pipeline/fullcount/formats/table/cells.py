"""What a cell says, however it was typed."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

UNKNOWN = {"", "-", "\u2013", "\u2014", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "unknown"}
YES = {"true", "t", "yes", "y", "1", "pass", "passed", "resolved", "solved", "success", "correct", "ok", "✓", "✔", "✅"}
YES |= {"wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"}  # as spreadsheets in other languages save TRUE
NO = {"false", "f", "no", "n", "0", "fail", "failed", "failure", "unresolved", "unsolved", "incorrect", "✗", "✘", "❌"}
NO |= {"falsch", "faux", "falso", "onwaar", "not resolved", "timeout", "timed out", "crash", "crashed", "empty patch"}

SEPARATOR = re.compile(r"[,;|\s]")
CONTROL = re.compile(r"\x1b\[[0-9;]*m|[\0\ufeff\u200b]")
# Long text, a sentence, an address or a path. Errors are published with the tables, so they quote none of these.
FREE_TEXT = re.compile(r".{41}|\n|(?:\S+\s+){4}|\w@[\w-]+\.|(?<![\w)])[/\\]\w|:[/\\]|\w=\w")
UNITS = {
    "tokens": re.compile(r"\s*tokens?$", re.IGNORECASE),
    "usd": re.compile(r"^(?:us)?\$\s*|^usd\s*|\s*(?:\$|usd)$", re.IGNORECASE),
    "s": re.compile(r"\s*s(?:ecs?|econds?)?$", re.IGNORECASE),
}
GROUPING = " '\u2019"  # between thousands, as the mark that is not the decimal one may be
# By decimal mark.
NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}{GROUPING}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][+-]?\d{1,3})?"
    )
    for mark, group in (".,", ",.")
}
BARE = {mark: str.maketrans(mark, ".", group + GROUPING) for mark, group in (".,", ",.")}
WHOLE = re.compile(r"0*(\d+?)(?:[.,]0+)?")
SHORTENED = re.compile(r"\d[.,]?(\d*)E\+(\d\d)")
# Without one of these, no number in a column can prove that mark.
SIGN_OF = {".": re.compile(r"\.|,\d{3},"), ",": re.compile(r",|\.\d{3}\.")}


def label(cell: object) -> str | None:
    """A name or an id. Text keeps its leading zeros; a spreadsheet's 7.0 is 7."""
    if isinstance(cell, float):
        return None if math.isnan(cell) else str(int(cell)) if cell.is_integer() else str(cell)
    if cell is None:
        return None
    text = str(cell)
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFC", CONTROL.sub("", text))
    return text.strip() or None


def labels(cells: Sequence[Any]) -> list[str | None]:
    """`label` of each."""
    types = set(map(type, cells))
    if types == {int}:
        return list(map(str, cells))
    if types == {str} and (text := "".join(cells)).isascii() and text.isprintable():
        return [name or None for name in map(str.strip, cells)]
    return list(map(label, cells))


def quotable(cells: Iterable[object]) -> list[str]:
    """Those that a message may show."""
    return [text for text in map(label, cells) if text and not FREE_TEXT.search(text)]


def ordinal(cell: object) -> str | None:
    """1, 01 and 1.0 are one attempt."""
    text = label(cell)
    return found[1] if text and (found := WHOLE.fullmatch(text)) else text


def keyword(cell: object) -> str | None:
    """A word from a fixed list, without regard to case; None for the ways of writing unknown."""
    word = unicodedata.normalize("NFKC", label(cell) or "").casefold().rstrip(".\ufe0f").replace("_", " ")
    return None if word in UNKNOWN else word


def verdict(cell: object) -> bool | None:
    """None for anything but true and false."""
    word = re.sub(r"^([01])[.,]0+$", r"\1", keyword(cell) or "")
    return word in YES if word in YES or word in NO else None


def truth(cell: object) -> bool | None:
    if (value := verdict(cell)) is None and keyword(cell) is not None:
        raise ValueError("which is neither true nor false; leave it blank if it is unknown")
    return value


def is_figure(cell: object) -> bool:
    """A verdict, or anything with a digit."""
    return verdict(cell) is not None or any(map(str.isdigit, keyword(cell) or ""))


def is_value(cell: object) -> bool:
    """A verdict or a number, and nothing else."""
    return verdict(cell) is not None or any(readings(label(cell) or "", unit) for unit in UNITS)


def is_bare_value(text: str) -> bool:
    """Quicker than `is_value`, and true of most of the same texts."""
    return text.replace(".", "", 1).isdecimal() or text.lower() in ("true", "false")


def last_digit(number: float) -> float:
    """What the last digit that is not 0 counts: 100 in 15,300, and 0.01 in 1.25."""
    return 10.0 ** int(Decimal(f"{number:.12g}").normalize().as_tuple().exponent)


def readings(text: str, unit: str | None) -> dict[str, Decimal]:
    """The number that the text is under each decimal mark that allows it."""
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFKC", CONTROL.sub("", text)).replace("\u2212", "-")
    text = UNITS[unit].sub("", text.strip()) if unit else text.strip()
    return {mark: Decimal(text.translate(BARE[mark])) for mark, pattern in NUMBER.items() if pattern.fullmatch(text)}


def is_rounded(cell: object) -> bool:
    """A spreadsheet saves what it shows, and may show 1234567 as 1.23E+06."""
    found = SHORTENED.fullmatch(cell.strip()) if isinstance(cell, str) else None
    return found is not None and len(found[1]) < int(found[2])


def proves(text: str, unit: str | None, mark: str) -> bool:
    """Whether the text is a number only under this decimal mark. A count that is not whole proves nothing."""
    found = readings(text, unit)
    return found.keys() == {mark} and (unit != "tokens" or found[mark] == found[mark].to_integral())
