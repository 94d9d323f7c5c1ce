"""The arms in order of quality, each with its interval and its spend."""

import math

from matplotlib.figure import Figure

from fullcount.report.figures import canvas as c
from fullcount.report.figures.charts import Ranking
from fullcount.summary import forms

ROW, GAP = 11, 7
SHORT_NAME, NAME_ROOM, FEW = 60, 96, 8  # a few long names each get a line of their own


def draw(chart: Ranking) -> Figure:
    rows = chart.rows
    top = c.MARGIN + c.LINE + 1
    above = len(rows) <= FEW and max(c.width_of(row.arm) for row in rows) > SHORT_NAME
    step = ROW + 9 * above
    bottom = top + step * len(rows)
    canvas = c.Canvas(bottom + 15)
    ys = [top + step * (index + 1) - ROW / 2 for index in range(len(rows))]
    names = c.fit([row.arm for row in rows], c.RIGHT - c.MARGIN if above else NAME_ROOM)
    for y, name in zip(ys, names, strict=True):
        canvas.text(c.MARGIN, y - 9 * above, name)
    left = c.MARGIN + (0 if above else max(map(c.width_of, names))) + GAP
    middle = (
        min(left + 0.56 * (c.RIGHT - left), c.RIGHT - 62)
        if chart.quality and chart.spend
        else c.RIGHT
        if chart.quality
        else left - GAP
    )

    if chart.quality:
        form, tick = (forms.percent, "{:.0%}".format) if chart.is_rate else ("{:.3g}".format, "{:g}".format)
        texts = ["" if row.quality is None else form(row.quality) for row in rows]
        canvas.text(middle, top - 6, chart.quality, ha="right", color=c.MUTED)
        axes = canvas.rows(left, top, middle - max(map(c.width_of, texts)) - 4, bottom, "")
        reach = [value for row in rows if row.quality is not None for value in (row.quality, *(row.interval or ()))]
        low, high = min(reach), max(reach)
        if not all(row.interval for row in rows if row.quality is not None):  # or a small gap would look large
            low, high = min(low, 0), max(high, 1)
        unit = 0.1 if chart.is_rate else 10.0 ** math.floor(math.log10(high - low or 1))
        ends = [unit * math.floor(low / unit), unit * max(math.ceil(high / unit), math.floor(low / unit) + 1)]
        axes.set_xlim(*ends)
        axes.set_xticks(ends, list(map(tick, ends)))
        for y, row, text in zip(ys, rows, texts, strict=True):
            canvas.text(middle, y, text or "no grade", ha="right", color=c.INK if text else c.MUTED)
            if row.interval:
                axes.plot(row.interval, (y, y), color=c.BLUE, lw=0.8, solid_capstyle="butt")
            if row.quality is not None:
                axes.plot(row.quality, y, ms=3.2, clip_on=False, **c.point_style("figure", c.BLUE))

    if chart.spend:
        texts = [row.spend.text(chart.unit) if row.spend else "unknown" for row in rows]
        canvas.text(c.RIGHT, top - 6, c.shorten(chart.spend, c.RIGHT - middle - 3), ha="right", color=c.MUTED)
        axes = canvas.rows(middle + GAP, top, max(c.RIGHT - max(map(c.width_of, texts)) - 3, middle + 15), bottom, "")
        axes.set_xlim(0, max(row.spend.value for row in rows if row.spend) or 1)
        axes.set_axis_off()
        for y, row, text in zip(ys, rows, texts, strict=True):
            canvas.text(c.RIGHT, y, text, ha="right", color=c.INK if row.spend else c.MUTED)
            if row.spend:
                face = c.ORANGE if row.spend.state == "figure" else "white"
                hatch = c.HATCHED["hatch"] if row.spend.state == "estimate" else None
                axes.barh(y, row.spend.value, 6, facecolor=face, edgecolor=c.ORANGE, lw=0.6, hatch=hatch, clip_on=False)
    return canvas.figure
