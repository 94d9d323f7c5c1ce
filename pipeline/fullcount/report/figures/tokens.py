"""Tokens by role and arm, with the driver-only ratio beside the full one."""

from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from fullcount.report.figures import sheet as s
from fullcount.report.figures.charts import Tokens

ROW, THICKNESS, ARROW = 24, 9, 9
HEADINGS = (("All", "roles"), ("Driver", "only"))


def draw(chart: Tokens) -> Figure:
    bars = chart.bars
    roles = [role for role in s.ROLE_COLOURS if any(bar.parts.get(role) for bar in bars)]
    handles: list[Artist] = [Patch(facecolor=s.ROLE_COLOURS[role], label=role) for role in roles]
    if any(not bar.complete and any(bar.parts.values()) for bar in bars):
        handles.append(s.mark("more, not counted", ">", s.INK, mfc="white"))
    compared = any(bar.ratios for bar in bars)
    top = s.legend_room(handles) + (14 if compared else 0)
    bottom = top + ROW * len(bars) + 3
    sheet = s.Sheet(bottom + s.AXIS_ROOM)
    sheet.legend(handles)

    column = max((s.width_of(text) * 1.12 + 7 for bar in bars for text in bar.ratios), default=0)
    left, right = s.MARGIN + 1, s.RIGHT - 2 * column - 4
    axes = sheet.rows(left, top, right, bottom, chart.axis)
    # The scale leaves each bar room for its label.
    per_point = max(
        max(sum(bar.parts.values()), 1) / max(right - left - s.width_of(bar.total) - 4 - ARROW * (not bar.complete), 20)
        for bar in bars
    )
    axes.set_xlim(0, per_point * (right - left))
    s.ticks(axes.xaxis, s.compact, integer=True)
    columns = (s.RIGHT - column, s.RIGHT)
    for x, lines in zip(columns, HEADINGS, strict=True) if compared else ():
        sheet.text(x, top - 9, lines[0], ha="right", color=s.MUTED)
        sheet.text(x, top - 1, lines[1], ha="right", color=s.MUTED)

    for index, (bar, name) in enumerate(zip(bars, s.fit([bar.arm for bar in bars], s.RIGHT - left), strict=True)):
        y = top + ROW * index + 18
        sheet.text(left, y - 10, name)
        end = 0
        for role in roles:
            if count := bar.parts.get(role):
                axes.barh(y, count, THICKNESS, left=end, color=s.ROLE_COLOURS[role], ec="white", lw=0.4)
                end += count
        x = left + end / per_point + (3 if end else 0)
        if end and not bar.complete:
            axes.plot(end + 4.5 * per_point, y, marker=">", ms=5, mew=0.8, color=s.INK, mfc="white")
            x += ARROW - 1
        sheet.text(x, y, bar.total, color=s.INK if bar.complete else s.MUTED, style=_slant(bar.complete))
        for x, text in zip(columns, bar.ratios, strict=False):
            is_figure = any(map(str.isdigit, text))
            weight = "bold" if is_figure and x == columns[0] else "normal"
            sheet.text(x, y, text, ha="right", weight=weight, color=s.INK if is_figure else s.MUTED)
    return sheet.figure


def _slant(complete: bool) -> str:
    return "normal" if complete else "italic"
