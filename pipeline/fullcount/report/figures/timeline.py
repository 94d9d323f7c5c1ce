"""When each agent of one run was active."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import Patch

from fullcount.report.figures import canvas as c
from fullcount.report.figures.charts import Timeline

ROW, INDENT, DEEPEST = 11, 5, 5
UNITS = ((3 * 3600, 3600, "Hours"), (180, 60, "Minutes"), (0, 1, "Seconds"))  # from how long a run each is used


def draw(chart: Timeline) -> Figure:
    spans = chart.spans
    roles = {span.role for span in spans if span.seconds}
    handles = [Patch(facecolor=colour, label=role) for role, colour in c.ROLE_COLOURS.items() if role in roles]
    if any(span.seconds and not span.complete for span in spans):
        handles.append(Patch(facecolor="white", label="count incomplete", **c.HATCHED))
    top = c.legend_room(handles) + 11
    bottom = top + ROW * len(spans) + 3
    canvas = c.Canvas(bottom + c.AXIS_ROOM)
    canvas.legend(handles)

    indents = [INDENT * min(span.depth, DEEPEST) for span in spans]
    names = [c.shorten(span.name, 82 - indent) for span, indent in zip(spans, indents, strict=True)]
    left = c.MARGIN + max(indent + c.width_of(name) for indent, name in zip(indents, names, strict=True)) + 6
    right = c.RIGHT - max(c.width_of(span.tokens) for span in spans) - 8
    longest = max((span.seconds[1] for span in spans if span.seconds), default=0) or 1
    unit, unit_name = next((size, name) for least, size, name in UNITS if longest >= least)
    axes = canvas.rows(left, top, right, bottom, f"{unit_name} from the run's start")
    axes.set_xlim(0, 1.01 * longest / unit)
    axes.grid(axis="x")
    c.ticks(axes.xaxis, "{:g}".format)
    heading = f"Tokens ({chart.basis})"
    canvas.text(c.MARGIN, top - 6, c.shorten(chart.run, c.RIGHT - c.width_of(heading) - 12), color=c.MUTED)
    canvas.text(c.RIGHT, top - 6, heading, ha="right", color=c.MUTED)

    thinnest = longest / (right - left)  # an instant still shows
    for index, (span, name, indent) in enumerate(zip(spans, names, indents, strict=True)):
        y = top + ROW * (index + 0.5)
        canvas.text(c.MARGIN + indent, y, name)
        canvas.text(c.RIGHT, y, span.tokens, ha="right", color=c.INK if span.complete else c.MUTED)
        if span.seconds:
            start, end = span.seconds
            style: dict[str, Any] = {} if span.complete else c.HATCHED | {"edgecolor": c.INK}
            axes.barh(y, max(end - start, thinnest) / unit, 7, start / unit, color=c.ROLE_COLOURS[span.role], **style)
        else:
            canvas.text(left + 2, y, "no times", color=c.MUTED)
    return canvas.figure
