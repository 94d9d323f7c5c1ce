"""Any chart as a matplotlib figure."""

import dataclasses
import json
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure

from fullcount.report.figures import budgets, charts, cost, differences, grid, ranking, ratios, timeline, tokens
from fullcount.report.figures.canvas import STYLE

FONT = "DejaVu Sans"  # ships with matplotlib, so it is the same on every machine
DRAW: dict[type, Callable[[Any], Figure]] = {
    charts.Ranking: ranking.draw,
    charts.Differences: differences.draw,
    charts.Budgets: budgets.draw,
    charts.Tokens: tokens.draw,
    charts.Cost: cost.draw,
    charts.Grid: grid.draw,
    charts.Ratios: ratios.draw,
    charts.Timeline: timeline.draw,
}


def draw(chart: charts.Chart) -> Figure:
    with styled(chart):
        return DRAW[type(chart)](chart)


@contextmanager
def styled(chart: charts.Chart) -> Iterator[None]:
    with matplotlib.rc_context(STYLE | {"font.family": _families(chart)}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def lacking(chart: charts.Chart) -> set[int]:
    """The characters of the chart's names that the usual font cannot draw."""
    text = json.dumps(chart, default=lambda part: dataclasses.asdict(part), ensure_ascii=False)
    return {ord(letter) for letter in set(text) if letter.isprintable()} - _letters(font_manager.findfont(FONT))


def _families(chart: charts.Chart) -> list[str]:
    families, wanted = [FONT], lacking(chart)
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: (font.name, font.fname)) if wanted else ():
        if not font.name.startswith("Last Resort") and (found := wanted & _letters(font.fname)):
            families.append(font.name)
            if not (wanted := wanted - found):
                break
    return [*families, "sans-serif"]


def _letters(path: str) -> set[int]:
    return set(font_manager.get_font(path).get_charmap())
