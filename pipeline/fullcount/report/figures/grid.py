"""The paired outcome grid: instances down, arms across."""

from functools import lru_cache
from itertools import groupby

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, to_hex
from matplotlib.figure import Figure
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path

from fullcount.common.text import printable
from fullcount.report.figures import canvas as c
from fullcount.report.figures.charts import Grid

NAMED_INSTANCES = 40
ROW, UNNAMED_HEIGHT, NARROWEST = 10.5, 170, 9
SHADES = LinearSegmentedColormap.from_list("share", ["#e3e7ec", c.BLUE])


def draw(chart: Grid) -> Figure:
    count, arms = len(chart.instances), [printable(arm) for arm in chart.arms]
    named = count <= NAMED_INSTANCES
    wanted = max(max(map(c.width_of, arms)) + 5, 30)
    labels = []
    if named:
        labels = c.fit(chart.instances, min(130, max(c.RIGHT - 7 - len(arms) * max(NARROWEST, min(wanted, 22)), 60)))
    left = c.MARGIN + (max(map(c.width_of, labels)) + 4 if named else 11)
    width = min((c.RIGHT - left) / len(arms), max(wanted, 70))
    numbered = width < max(map(c.width_of, arms)) + 2
    row = ROW if named else UNNAMED_HEIGHT / count

    handles = _legend(chart)
    top = c.legend_room(handles) + 12
    bottom = top + row * count
    canvas = c.Canvas(bottom + c.MARGIN + c.key_room(arms) * numbered)
    canvas.legend(handles)
    axes = canvas.rows(left, top, c.RIGHT, bottom, "")
    axes.set_xlim(left, c.RIGHT)
    axes.set_axis_off()
    for index, label in enumerate(labels):
        canvas.text(left - 3, top + row * (index + 0.5), label, ha="right")
    if not named:
        canvas.text(
            c.MARGIN + 4, (top + bottom) / 2, f"{chart.total:,} instances", rotation=90, ha="center", va="center"
        )

    shapes: dict[tuple[str, str | None], list[list[tuple[float, float]]]] = {}
    inset = 0.5 if named else 0
    for number, (arm, squares) in enumerate(zip(arms, chart.columns, strict=True), 1):
        x0, x1, y = left + width * (number - 1) + 0.5, left + width * number - 0.5, top
        heading = {"size": min(c.SIZE, width * 0.64)} if numbered else {}
        canvas.text((x0 + x1) / 2, top - 6, str(number) if numbered else arm, ha="center", **heading)
        # Unnamed rows that look alike are one shape, which keeps the figure of a large study small.
        stretches = [[square] for square in squares] if named else [list(same) for _, same in groupby(squares)]
        for square, *rest in stretches:
            y0, y = y + inset, y + row * (1 + len(rest))
            if square:
                corners = [(x0, y0), (x1, y0), (x1, y - inset), (x0, y - inset)]
                ink = "white" if (square.share or 0) > 0.7 else c.INK
                shapes.setdefault((_colour(square.share), ink if square.excluded else None), []).append(corners)
                if named and width > 12 and c.width_of(square.text) < width - 2:
                    backing = {"fc": _colour(square.share), "ec": "none", "pad": 0.6} if square.excluded else None
                    canvas.text((x0 + x1) / 2, y - row / 2, square.text, ha="center", color=ink, bbox=backing)
    for (colour, hatching), polygons in shapes.items():
        style = c.HATCHED | {"edgecolor": hatching} if hatching else {"linewidth": 0}
        # One path for all, since each path of an SVG repeats its style.
        axes.add_artist(PathPatch(Path.make_compound_path_from_polys(np.array(polygons)), facecolor=colour, **style))
    if numbered:
        canvas.key(bottom + 4, arms)
    return canvas.figure


@lru_cache(256)
def _colour(share: float | None) -> str:
    return "white" if share is None else to_hex(SHADES(float(share)))


def _legend(chart: Grid) -> list[Patch]:
    squares = {square for column in chart.columns for square in column}
    best, between, worst = ("resolved", "sometimes", "unresolved") if chart.is_rate else ("top score", "", "lowest")
    handles = [Patch(facecolor=SHADES(1.0), label=best), Patch(facecolor=SHADES(0.0), label=worst)]
    if between and any(square and 0 < (square.share or 0) < 1 for square in squares):
        handles.insert(1, Patch(facecolor=SHADES(0.5), label=between))
    if any(square and square.excluded for square in squares):
        handles.append(Patch(facecolor="white", label="excluded", **c.HATCHED))
    if None in squares:
        handles.append(Patch(facecolor="white", edgecolor=c.RULE, linewidth=0.5, label="not run"))
    return handles
