"""Tokens by role and arm, with the driver-only ratio beside the full one."""

from typing import Any

from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from fullcount.report.figures import canvas as c
from fullcount.report.figures.charts import Tokens

ROW, THICKNESS, ARROW = 24, 9, 9
ESTIMATED: dict[str, Any] = c.HATCHED | {"linewidth": 0.4}


def draw(chart: Tokens) -> Figure:
    bars = chart.bars
    roles = [role for role in c.ROLE_COLOURS if any(bar.parts.get(role) for bar in bars)]
    handles: list[Artist] = [Patch(facecolor=c.ROLE_COLOURS[role], label=role) for role in roles]
    if any(bar.estimated for bar in bars):
        handles.append(Patch(facecolor="white", label="estimated", **ESTIMATED))
    if any(bar.is_open and bar.length for bar in bars):
        handles.append(c.mark("more, not counted", ">", c.INK, mfc="white"))
    top = c.legend_room(handles) + (14 if chart.headings else 0)
    bottom = top + ROW * len(bars) + 3
    canvas = c.Canvas(bottom + c.AXIS_ROOM)
    canvas.legend(handles)

    column = max((max(c.width_of(text), 22) + 7 for bar in bars for text in bar.ratios), default=0)
    left, right = c.MARGIN + 1, c.RIGHT - len(chart.headings) * column - 4
    axes = canvas.rows(left, top, right, bottom, chart.axis)
    # The scale leaves each bar room for its label.
    per_point = max(
        max(bar.length, 1) / max(right - left - c.width_of(bar.total) - 4 - ARROW * bar.is_open, 20) for bar in bars
    )
    axes.set_xlim(0, per_point * (right - left))
    c.amounts(axes.xaxis, "tokens")
    columns = (c.RIGHT - column, c.RIGHT)[2 - len(chart.headings) :]
    for x, lines in zip(columns, chart.headings, strict=True):
        canvas.text(x, top - 9, lines[0], ha="right", color=c.MUTED)
        canvas.text(x, top - 1, lines[1], ha="right", color=c.MUTED)

    for index, (bar, name) in enumerate(zip(bars, c.fit([bar.arm for bar in bars], c.RIGHT - left), strict=True)):
        y = top + ROW * index + 18
        canvas.text(left, y - 10, name)
        end = 0
        for role in roles:
            if count := bar.parts.get(role):
                axes.barh(y, count, THICKNESS, left=end, color=c.ROLE_COLOURS[role], ec="white", lw=0.4)
                end += count
        if bar.estimated:
            axes.barh(y, bar.estimated, THICKNESS, left=end, facecolor="white", **ESTIMATED)
            end += bar.estimated
        x = left + end / per_point + (3 if end else 0)
        if end and bar.is_open:
            axes.plot(end + 4.5 * per_point, y, marker=">", ms=5, mew=0.8, color=c.INK, mfc="white")
            x += ARROW - 1
        canvas.text(x, y, bar.total, color=c.MUTED if bar.is_open else c.INK)
        for x, text in zip(columns, bar.ratios, strict=False):
            canvas.text(x, y, text, ha="right", color=c.INK if any(map(str.isdigit, text)) else c.MUTED)
    return canvas.figure
