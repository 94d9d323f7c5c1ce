"""The parts of each arm's difference in spend, to either side of the baseline."""

from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from fullcount.report.figures import canvas as c
from fullcount.report.figures.charts import Differences, short

ROW, THICKNESS = 24, 9


def draw(chart: Differences) -> Figure:
    rows = chart.rows
    colours = {part: c.COLOURS[index] for index, part in enumerate(chart.parts)}
    if colours.keys() <= c.ROLE_COLOURS.keys():
        colours = {part: c.ROLE_COLOURS[part] for part in colours}
    names = c.fit(chart.parts, c.WIDTH - 30)
    handles: list[Artist] = [Patch(fc=colour, label=name) for colour, name in zip(colours.values(), names, strict=True)]
    handles.append(c.mark("net", "D", c.INK, ms=3))
    if any(row.total.state == "estimate" for row in rows):
        handles.append(c.mark("net, estimated", "D", c.INK, ms=3, mfc="white"))
    top = c.legend_room(handles)
    bottom = top + ROW * len(rows) + 3
    canvas = c.Canvas(bottom + c.AXIS_ROOM)
    canvas.legend(handles)
    axes = canvas.rows(c.MARGIN + 16, top, c.RIGHT - 16, bottom, chart.axis)

    low = high = 0.0
    nets = [f"{'≈ ' * (row.total.state == 'estimate')}{'+' * (row.total.value > 0)}" for row in rows]
    notes = [f"{net}{short(row.total.value, chart.unit)}, {row.note}" for net, row in zip(nets, rows, strict=True)]
    arms = c.fit([row.arm for row in rows], c.RIGHT - max(map(c.width_of, notes)) - 10)
    for index, (row, arm, note) in enumerate(zip(rows, arms, notes, strict=True)):
        y = top + ROW * index + 18
        canvas.text(c.MARGIN, y - 11, arm)
        canvas.text(c.RIGHT, y - 11, note, ha="right")
        ends = {False: 0.0, True: 0.0}  # of the parts below zero and above it
        for part, size in row.parts.items():
            if size:
                axes.barh(y, size, THICKNESS, left=ends[size > 0], color=colours[part], ec="white", lw=0.4)
                ends[size > 0] += size
        low, high = min(low, ends[False]), max(high, ends[True])
        axes.plot((0, 0), (y - 6, y + 6), color=c.INK, lw=0.6)
        axes.plot(row.total.value, y, ms=3.2, clip_on=False, **c.point_style(row.total.state, c.INK, "D"))
    axes.set_xlim(low - 0.02 * (high - low), high + 0.02 * (high - low))
    c.amounts(axes.xaxis, chart.unit)
    return canvas.figure
