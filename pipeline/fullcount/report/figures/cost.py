"""Cost against resolve rate, with intervals, the frontier, and simple strategies."""

import math

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fullcount.common.text import printable
from fullcount.report.figures import canvas as c
from fullcount.report.figures.charts import Cost
from fullcount.report.figures.labels import NEAREST, Box, place

LEFT, RIGHT, HEIGHT = 38, c.RIGHT - 12, 130
NAMED_ARMS, FURTHEST_NAME = 8, 30  # past these, points are numbered and a key names them
LOG_FROM = 8  # times the least spend
RETRY, HANDOVER = "s", "D"


def draw(chart: Cost) -> Figure:
    kinds = [
        (chart.points, c.BLUE, "o", 4.5),
        (chart.retries, c.RUST, RETRY, 3),
        (chart.handovers, c.RUST, HANDOVER, 3),
    ]
    points = [point for group, *_ in kinds for point in group]
    handles = _legend(chart)
    top = c.legend_room(handles) + 4
    bottom = top + HEIGHT

    least, most = (end(point.spend.value for point in points) for end in (min, max))
    is_log = len(chart.points) > 2 and most > LOG_FROM * least > 0
    scaled = math.log10 if is_log else float
    start, stop = (scaled(least / 1.4), scaled(most * 1.4)) if is_log else (0, 1.2 * most or 1)

    def across(spend: float) -> float:
        return LEFT + (scaled(spend) - start) / (stop - start) * (RIGHT - LEFT)

    # An arm with no interval is shown against the whole scale, so that a small gap cannot look large.
    reach = [point.quality for point in points] + [end for arm in chart.points for end in arm.interval or (0, 1)]
    low, high = min(reach), max(reach)
    if chart.is_rate:
        low, high = math.floor(10 * low) / 10, math.ceil(10 * high) / 10
    pad = 0.08 * (high - low) or 0.5
    low, high = low - pad, high + pad

    def level(quality: float) -> float:
        return bottom - (quality - low) / (high - low) * HEIGHT

    spots = [(across(point.spend.value), level(point.quality)) for point in points]
    lines = [
        Box(x - 0.5, level(p.interval[1]), x + 0.5, level(p.interval[0]))
        for (x, _), p in zip(spots, points, strict=True)
        if p.interval
    ]
    lines += [Box(across(x), level(y) - 1, RIGHT, level(y) + 1) for x, y in chart.frontier[-1:]]
    frame = Box(LEFT + 1, top - 3, c.RIGHT, bottom - 1)
    texts = names = [printable(point.name) for point in points]
    labels = place(names, spots, lines, frame) if len(chart.points) <= NAMED_ARMS else []
    beside = [label and label.distance <= FURTHEST_NAME for name, label in zip(names, labels, strict=False) if name]
    key = [] if beside and all(beside) else names[: len(chart.points)]
    if key:
        texts = [*map(str, range(1, len(key) + 1)), *(plan.by_number for plan in points[len(key) :])]
        labels = place(texts, spots, lines, frame)

    canvas = c.Canvas(bottom + c.AXIS_ROOM + c.key_room(key))
    canvas.legend(handles)
    canvas.key(bottom + c.AXIS_ROOM + 1, key)
    axes = canvas.axes(LEFT, top, RIGHT, bottom, chart.x_axis + ", log scale" * is_log)
    axes.set_ylabel(chart.y_axis, labelpad=2, color=c.INK)
    axes.grid(axis="y")
    axes.set(xlim=(start, stop), ylim=(low, high))
    if is_log:
        c.log_amounts(axes, start, stop, RIGHT - LEFT, chart.unit)
    else:
        c.amounts(axes.xaxis, chart.unit)
    c.ticks(axes.yaxis, (lambda y: f"{y:.0%}" if 0 <= y <= 1.001 else "") if chart.is_rate else "{:g}".format, 6)
    if chart.frontier:
        xs, ys = zip(*chart.frontier, strict=True)
        axes.step([*map(scaled, xs), stop], [*ys, ys[-1]], where="post", color=c.RULE, lw=1.6, zorder=1.8)
    faint = 0.3 if len(chart.points) > NAMED_ARMS else 0.8
    for group, colour, marker, size in kinds:
        for point in group:
            x, style = scaled(point.spend.value), c.point_style(point.spend.state, colour, marker)
            if point.interval:
                axes.plot([x, x], point.interval, color=colour, lw=0.8, alpha=faint, solid_capstyle="butt")
            axes.plot(x, point.quality, ms=size, zorder=3, clip_on=False, **style)
    for index, (spot, text, label) in enumerate(zip(spots, texts, labels, strict=True)):
        if label:
            colour = c.INK if index < len(chart.points) else c.RUST
            backing = {"fc": "white", "ec": "none", "pad": 0.4, "alpha": 0.85}
            canvas.text(label.box.left + 1, label.box.top + 4, text, color=colour, bbox=backing)
            if label.distance > NEAREST:
                ends = zip(spot, label.box.nearest(spot), strict=True)
                axes.plot(*ends, color=c.MUTED, lw=0.4, transform=canvas.points, clip_on=False)
    return canvas.figure


def _legend(chart: Cost) -> list[Line2D]:
    entries = [
        (any(point.interval for point in chart.points), c.mark("95% interval", "|", c.BLUE, ms=7)),
        (chart.frontier, c.mark("frontier", "", c.RULE, ls="-", lw=1.6)),
        (chart.retries, c.mark("retry", RETRY, c.RUST, ms=3)),
        (chart.handovers, c.mark("hand over", HANDOVER, c.RUST, ms=3)),
    ]
    states = {point.spend.state for point in (*chart.points, *chart.retries, *chart.handovers)}
    return [handle for wanted, handle in entries if wanted] + c.state_marks(states)
