"""Cost against resolve rate, with intervals."""

import math
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from fullcount.common.text import printable
from fullcount.report.figures import sheet as s
from fullcount.report.figures.charts import Cost

LEFT, RIGHT, HEIGHT = 38, s.RIGHT - 9, 130
NAMED_ARMS = 8
# Where a label may stand, nearest first: a distance in points, and an angle.
NEAREST = 5
PLACES = [(far, math.radians(angle)) for far in (NEAREST, 13, 22) for angle in (0, 180, 40, -40, 140, -140, 90, -90)]
Spot = tuple[float, float]


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def around(cls, x: float, y: float, width: float, height: float) -> "Box":
        return cls(x - width / 2, y - height / 2, x + width / 2, y + height / 2)

    def overlaps(self, other: "Box") -> bool:
        across = self.left < other.right and other.left < self.right
        return across and self.top < other.bottom and other.top < self.bottom


class Label(NamedTuple):
    harm: float  # 0 where it is beside its point and hides nothing
    box: Box
    needs_line: bool


def draw(chart: Cost) -> Figure:
    points = chart.points
    handles = []
    if any(point.interval for point in points):
        handles.append(s.mark("95% interval", "|", s.BLUE, ms=7))
    if not all(point.complete for point in points):
        handles.append(s.mark("at least this much", ">", s.BLUE, mfc="white"))
    top = s.legend_room(handles) + 4
    bottom = top + HEIGHT

    most = 1.2 * max(point.spend for point in points) or 1
    # A point with no interval is shown against the whole scale, so that a small gap cannot look large.
    reach = [value for point in points for value in (point.quality, *(point.interval or (0, 1)))]
    low, high = min(reach), max(reach)
    if chart.is_rate:
        low, high = math.floor(4 * low) / 4, math.ceil(4 * high) / 4
    pad = 0.04 * (high - low) or 0.5
    low, high = low - pad, high + pad

    def level(quality: float) -> float:
        return bottom - (quality - low) / (high - low) * HEIGHT

    spots = [(LEFT + point.spend / most * (RIGHT - LEFT), level(point.quality)) for point in points]
    lines = [
        Box(x - 0.5, level(p.interval[1]), x + 0.5, level(p.interval[0]))
        for (x, _), p in zip(spots, points, strict=True)
        if p.interval
    ]
    frame = Box(LEFT, top - 3, s.RIGHT, bottom)
    texts = names = [printable(point.arm) for point in points]
    labels = _placed(names, spots, lines, frame) if len(points) <= NAMED_ARMS else []
    if numbered := not labels or any(label.harm for label in labels):
        texts = [str(number + 1) for number in range(len(points))]
        labels = _placed(texts, spots, lines, frame)

    sheet = s.Sheet(bottom + s.AXIS_ROOM + (s.LINE * len(points) + 4 if numbered else 0))
    sheet.legend(handles)
    axes = sheet.axes(LEFT, top, RIGHT, bottom, chart.x_axis)
    axes.set_ylabel(chart.y_axis, labelpad=2, color=s.INK)
    axes.grid(axis="y")
    axes.set(xlim=(0, most), ylim=(low, high))
    s.ticks(axes.xaxis, _dollars if chart.in_dollars else s.compact)
    s.ticks(axes.yaxis, "{:.0%}".format if chart.is_rate else "{:g}".format, 6)
    for point, (x, y), text, (_, box, needs_line) in zip(points, spots, texts, labels, strict=True):
        if point.interval:
            faint = 0.4 if len(points) > NAMED_ARMS else 0.8
            axes.plot([point.spend] * 2, point.interval, color=s.BLUE, lw=0.8, alpha=faint, solid_capstyle="butt")
        style: dict[str, Any] = {"marker": "o", "mec": "white"} if point.complete else {"marker": ">", "mfc": "white"}
        axes.plot(point.spend, point.quality, color=s.BLUE, ms=5.5, mew=0.8, zorder=3, clip_on=False, **style)
        backing = {"fc": "white", "ec": "none", "pad": 0.4, "alpha": 0.85}
        sheet.text(box.left + 1, box.top + 4, text, weight="bold" if numbered else "normal", bbox=backing)
        if needs_line:
            across, down = (x, min(max(x, box.left), box.right)), (y, min(max(y, box.top), box.bottom))
            axes.plot(across, down, color=s.MUTED, lw=0.4, transform=sheet.points, clip_on=False)
    if numbered:
        sheet.key(bottom + s.AXIS_ROOM + 1, names)
    return sheet.figure


def _dollars(value: float) -> str:
    return f"${value:,.2f}" if math.isclose(value, round(value, 2)) and value % 1 else f"${value:,g}"


def _placed(texts: list[str], spots: list[Spot], lines: list[Box], frame: Box) -> list[Label]:
    """Each label in turn takes the place that does least harm."""
    solid = [Box.around(*spot, 6, 6) for spot in spots]

    def at(spot: Spot, width: float, far: int, angle: float) -> Label:
        across, up = math.cos(angle), math.sin(angle)
        side = 0 if abs(across) < 0.1 else math.copysign(width / 2, across)
        box = Box.around(spot[0] + (far - 1) * across + side, spot[1] - (far + 3) * up, width, 8)
        inside = (
            frame.left <= box.left and box.right <= frame.right and frame.top <= box.top and box.bottom <= frame.bottom
        )
        hidden = 10 * sum(map(box.overlaps, solid)) + sum(map(box.overlaps, lines))
        return Label(hidden + 100 * (not inside) + (far - NEAREST) / 6, box, far > NEAREST)

    labels = []
    for text, spot in zip(texts, spots, strict=True):
        width = s.width_of(text) + 2
        labels.append(min((at(spot, width, *place) for place in PLACES), key=lambda label: label.harm))
        solid.append(labels[-1].box)
    return labels
