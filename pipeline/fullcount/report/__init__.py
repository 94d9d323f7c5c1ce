"""Reports: a result's tables rendered for browsers, papers and spreadsheets."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fullcount.result import Result


def render(result: "Result", tables: dict[str, bytes]) -> dict[str, bytes]:
    from fullcount import summary

    return {"report.md": summary.as_text(result).encode()}
