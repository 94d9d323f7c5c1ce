"""Success against budget: a panel for each arm and metric, with the baseline's curve behind."""

import math
from itertools import count

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fullcount.report.figures import canvas as c
from fullcount.report.figures.charts import Budgets, Panel

LEFT, GAP, TITLE, TICKS = 27, 8, 11, 14
DASHES = {"figure": "-", "estimate": (0, (3, 1.5)), "bound": ":"}


def draw(chart: Budgets) -> Figure:
    panels, columns = chart.panels, chart.columns
    states = {curve.state for panel in panels for curve in (panel.arm, panel.baseline) if curve}
    baseline, arm = c.fit([chart.baseline, chart.arm], c.WIDTH - 30)
    entries = [
        (any(panel.baseline for panel in panels), baseline, c.BLUE, "-"),
        (any(panel.arm for panel in panels), arm, c.ORANGE, "-"),
        ("estimate" in states, "estimate", c.INK, DASHES["estimate"]),
        ("bound" in states, "at least", c.INK, DASHES["bound"]),
    ]
    handles = [c.mark(text, "", colour, ls=dashes, lw=1.1) for wanted, text, colour, dashes in entries if wanted]
    if any(panel.crossing for panel in panels):
        handles.append(c.mark("last crossing", "|", c.INK, ms=7, mew=0.5))
    rows = math.ceil(len(panels) / columns)
    by_metric = len({panel.axis for panel in panels}) > 1
    width, height = (
        (c.RIGHT - LEFT - GAP * (columns - 1)) / columns,
        100 if len(panels) == 1 else 76 if rows == 1 else 46,
    )
    heading = TITLE if any(panel.title for panel in panels) else 4
    top, step = c.legend_room(handles), heading + height + TICKS
    bottom = top + rows * step + c.LINE + 1
    names, room = [panel.title for panel in panels if panel.title], c.RIGHT - LEFT if by_metric else width
    key = names if any(c.width_of(name) > 1.3 * room for name in names) else []  # cut so short, they would say nothing
    titles = map(str, count(1)) if key else iter(c.fit(names, room))
    canvas = c.Canvas(bottom + c.key_room(key))
    canvas.legend(handles)
    canvas.key(bottom + 1, key)
    highest = max(max(curve.high) for panel in panels for curve in (panel.arm, panel.baseline) if curve)
    ceiling = next((rate for rate in (0.2, 0.5) if highest <= rate), 1)
    rates = [0, ceiling / 2, ceiling]

    for index, panel in enumerate(panels):
        row, column = divmod(index, columns)
        x, y = LEFT + column * (width + GAP), top + row * step + heading
        if panel.title:
            canvas.text(x, y - 6, next(titles))
        if by_metric and row == rows - 1:
            canvas.text(x + width / 2, y + height + TICKS + 4, panel.axis, ha="center")
        axes = canvas.axes(x, y, x + width, y + height, "")
        axes.set_ylim(-0.02 * ceiling, 1.02 * ceiling)
        axes.set_yticks([] if column else rates, [] if column else [f"{rate:.0%}" for rate in rates])
        axes.hlines(rates[1:], 0, 1, transform=axes.get_yaxis_transform(), color=c.PALE, lw=0.5, zorder=0)
        _curves(axes, panel, width)
    if not by_metric:
        canvas.text((LEFT + c.RIGHT) / 2, top + rows * step + 4, f"{panels[0].axis} allowed per run", ha="center")
    return canvas.figure


def _curves(axes: Axes, panel: Panel, width: float) -> None:
    """Against the logarithm of the budget."""
    xs = [0.0]
    for curve, colour in ((panel.baseline, c.BLUE), (panel.arm, c.ORANGE)):
        if curve:
            xs = list(map(math.log10, curve.budgets))
            axes.fill_between(xs, curve.low, curve.high, color=colour, alpha=0.15, lw=0)
            axes.plot(xs, curve.rates, color=colour, lw=1.1, ls=DASHES[curve.state])
    if panel.crossing:
        axes.axvline(math.log10(panel.crossing), color=c.INK, lw=0.5)
    c.log_amounts(axes, xs[0], max(xs[-1], xs[0] + 0.1), width, panel.unit)
