"""Each instance's ratio to the baseline, beside the ratio of the totals."""

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fullcount.report.figures import canvas as c
from fullcount.report.figures.charts import Dot, Ratios, Strip, short

NAMED_INSTANCES = 40
ROW, STRIP = 10, 25
MARKS = {
    "": ("instance", "o", c.BLUE),
    "≈": ("estimate", "o", "white"),
    "≥": ("at least", ">", "white"),
    "≤": ("at most", "<", "white"),
}
GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread dots evenly, and the same way every time


def draw(chart: Ratios) -> Figure:
    first, *others = chart.strips
    return (
        _by_arm(chart)
        if others or len(first.dots) + len(first.unplaced) > NAMED_INSTANCES
        else _by_instance(chart, first)
    )


def _by_instance(chart: Ratios, strip: Strip) -> Figure:
    rows = [*((dot.instance, dot.text) for dot in strip.dots), *strip.unplaced]
    names, texts = c.fit([instance for instance, _ in rows], 112), [text for _, text in rows]
    handles = _legend(chart)
    top = c.legend_room(handles)
    bottom = top + ROW * (len(names) + 1) + 8
    canvas = c.Canvas(bottom + c.AXIS_ROOM)
    canvas.legend(handles)
    left = c.MARGIN + max(*map(c.width_of, names), 54) + 5
    right = c.RIGHT - max(c.width_of(text) for text in (strip.text, *texts)) - 6
    axes = _log_axes(canvas, chart, left, top, right, bottom)
    axes.axvline(1, color=c.MUTED, lw=0.5)
    ys = [top + ROW * (index + 0.5) for index in range(len(names))]
    for y, name, text in zip(ys, names, texts, strict=True):
        canvas.text(left - 4, y, name, ha="right")
        canvas.text(c.RIGHT, y, text, ha="right", color=c.MUTED)
    ys = ys[: len(strip.dots)]
    axes.hlines(ys, 1, [dot.ratio for dot in strip.dots], color=c.RULE, lw=0.8)
    _dots(axes, strip.dots, ys, 4, 1)
    y = bottom - 8
    canvas.text(left - 4, y, "All instances", ha="right")
    canvas.text(c.RIGHT, y, strip.text, ha="right")
    _overall(axes, strip, y)
    return canvas.figure


def _by_arm(chart: Ratios) -> Figure:
    handles = _legend(chart)
    top = c.legend_room(handles)
    bottom = top + STRIP * len(chart.strips) + 3
    canvas = c.Canvas(bottom + c.AXIS_ROOM)
    canvas.legend(handles)
    right = c.RIGHT - max(c.width_of(strip.text) for strip in chart.strips) - 6
    axes = _log_axes(canvas, chart, c.MARGIN + 8, top, right, bottom)
    names = c.fit([strip.arm for strip in chart.strips], c.RIGHT - c.MARGIN)
    ys = [top + STRIP * index + 17 for index in range(len(names))]
    axes.barh(ys, axes.get_xlim()[1], 13, color="#f4f5f7", zorder=0)
    axes.vlines([1] * len(ys), [y - 6.5 for y in ys], [y + 6.5 for y in ys], color=c.MUTED, lw=0.6)
    for y, name, strip in zip(ys, names, chart.strips, strict=True):
        canvas.text(c.MARGIN, y - 11.5, name)
        canvas.text(c.RIGHT, y, strip.text, ha="right")
        spread = [y + 9 * (index * GOLDEN % 1 - 0.5) for index in range(len(strip.dots))]
        _dots(axes, strip.dots, spread, 2.6 if len(spread) < 100 else 1.8, 0.6)
        _overall(axes, strip, y)
    return canvas.figure


def _log_axes(canvas: c.Canvas, chart: Ratios, left: float, top: float, right: float, bottom: float) -> Axes:
    axes = canvas.rows(left, top, right, bottom, chart.axis)
    values = [1, *(dot.ratio for strip in chart.strips for dot in strip.dots)]
    values += [value for strip in chart.strips for value in (strip.overall, *(strip.interval or ())) if value]
    pad = max((max(values) / min(values)) ** 0.07, 1.1)
    low, high = min(values) / pad, max(values) * pad
    axes.set_xscale("log")
    axes.set_xlim(low, high)
    axes.minorticks_off()
    # The finest steps whose labels cannot touch.
    least = (high / low) ** (25 / (right - left))
    ladders = [(1.1, [0.8, 0.9, 1, 1.1, 1.25]), (1.33, [0.5, 0.75, 1, 1.5, 2, 3])]
    ladders += [(step, [float(step) ** power for power in range(-9, 10)]) for step in (2, 4, 10, 100, 10**4)]
    ladder = next((rungs for step, rungs in ladders if step >= least), [1])
    marked = [value for value in ladder if low <= value <= high]
    axes.set_xticks(marked, [f"{short(v)}x" if v >= 0.1 else f"1/{short(1 / v)}" for v in marked])
    return axes


def _dots(axes: Axes, dots: list[Dot], ys: list[float], size: float, alpha: float) -> None:
    for sign, (_, marker, face) in MARKS.items():
        if chosen := [(dot.ratio, y) for dot, y in zip(dots, ys, strict=True) if dot.sign == sign]:
            axes.plot(
                *zip(*chosen, strict=True), ls="", marker=marker, color=c.BLUE, mfc=face, alpha=1 if sign else alpha,
                ms=size + (marker != "o"), mew=0.6 if sign else 0,
            )  # fmt: skip


def _overall(axes: Axes, strip: Strip, y: float) -> None:
    if strip.interval:
        axes.plot(strip.interval, (y, y), color=c.RUST, lw=1.2, solid_capstyle="butt")
    if strip.overall:
        axes.plot(
            strip.overall, y, marker="D", ms=4.5, mew=0.6, color=c.RUST, mfc="white" if strip.estimated else c.ORANGE
        )


def _legend(chart: Ratios) -> list[Line2D]:
    signs = {dot.sign for strip in chart.strips for dot in strip.dots}
    handles = [c.mark(text, marker, c.BLUE, mfc=face) for key, (text, marker, face) in MARKS.items() if key in signs]
    if any(strip.overall for strip in chart.strips):
        interval = ", 95% interval" if any(strip.interval for strip in chart.strips) else ""
        face = "white" if all(strip.estimated for strip in chart.strips) else c.ORANGE
        handles.append(c.mark(f"ratio of totals{interval}", "D", c.RUST, mfc=face, ls="-", lw=1.2))
    return handles
