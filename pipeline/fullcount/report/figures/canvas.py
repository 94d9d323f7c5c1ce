"""A figure one column wide, laid out in points from its top left corner.

All text is in one face: each bold or italic one would add as much again to the time that a PDF takes.
"""

import io
import math
import re
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import Any

from matplotlib import rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FuncFormatter, MaxNLocator
from matplotlib.transforms import Affine2D

from fullcount.common.text import printable
from fullcount.report.figures.charts import State, short

WIDTH = 240  # 3.33 inches: one column of a two-column paper
MARGIN = 3
RIGHT = WIDTH - MARGIN
SIZE = 7
LINE = 10
AXIS_ROOM = 27
KEY_INDENT = 17
INK, MUTED, RULE, PALE = "#1a1d21", "#59616b", "#c9ced4", "#eceef1"
# Okabe and Ito's palette, which stays distinct under the common colour-vision deficiencies.
BLUE, ORANGE, RUST = "#0072b2", "#e69f00", "#a35200"
COLOURS = (BLUE, ORANGE, "#009e73", "#cc79a7", "#56b4e9", "#8d949c")
ROLE_COLOURS = dict(zip(("driver", "worker", "judge", "side", "unattributed"), COLOURS[:4] + COLOURS[5:], strict=True))
HATCHED: dict[str, Any] = {"hatch": "/////", "edgecolor": MUTED, "linewidth": 0}
STYLE: dict[Any, Any] = {
    "font.size": SIZE,
    "text.color": INK,
    "text.usetex": False,
    "text.parse_math": False,
    "hatch.linewidth": 0.4,
    "axes.edgecolor": MUTED,
    "axes.linewidth": 0.5,
    "axes.labelsize": SIZE,
    "axes.axisbelow": True,
    "grid.color": PALE,
    "grid.linewidth": 0.5,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
}


class Plot(Figure):
    """A figure that a notebook shows whether or not pyplot was imported."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        picture = io.BytesIO()
        self.savefig(picture, format="png", dpi=288)
        return picture.getvalue(), {"width": round(self.get_figwidth() * 144)}


class Canvas:
    def __init__(self, height: float) -> None:
        self.height = height
        self.figure = Plot(figsize=(WIDTH / 72, height / 72), facecolor="white")
        self.points = Affine2D().scale(1 / WIDTH, -1 / height).translate(0, 1) + self.figure.transFigure

    def text(self, x: float, y: float, text: str, **style: Any) -> None:
        self.figure.text(x, y, text, transform=self.points, **{"va": "center_baseline", **style})

    def axes(self, left: float, top: float, right: float, bottom: float, label: str) -> Axes:
        box = (left / WIDTH, 1 - bottom / self.height, (right - left) / WIDTH, (bottom - top) / self.height)
        axes = self.figure.add_axes(box, facecolor="none")
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(length=2, width=0.5, pad=2, color=MUTED, labelcolor=MUTED, labelsize=SIZE)
        label = shorten(label, WIDTH - 2 * MARGIN)
        half = width_of(label) / 2 + MARGIN
        centre = min(max((left + right) / 2, half), WIDTH - half)
        axes.set_xlabel(label, labelpad=3, x=(centre - left) / (right - left), color=INK)
        return axes

    def rows(self, left: float, top: float, right: float, bottom: float, label: str) -> Axes:
        """Axes whose y is the canvas's own, so that marks line up with the text beside them."""
        axes = self.axes(left, top, right, bottom, label)
        axes.set_ylim(bottom, top)
        axes.set_yticks([])
        axes.spines["left"].set_visible(False)
        return axes

    def legend(self, handles: Sequence[Artist]) -> None:
        """At the top of the canvas, in `legend_room(handles)` points."""
        if handles:
            self.figure.legend(
                handles=handles, loc="upper left", ncols=_legend_columns(handles), frameon=False, fontsize=SIZE,
                borderpad=0, borderaxespad=MARGIN / SIZE, handlelength=1.1, handletextpad=0.4, columnspacing=1.1,
                labelspacing=0.35,
            )  # fmt: skip

    def key(self, top: float, names: Sequence[str]) -> None:
        """The names that numbers stand for, in `key_room(names)` points."""
        lines, width = _key_layout(names)
        for index, name in enumerate(fit(names, RIGHT - KEY_INDENT)):
            x, y = KEY_INDENT + width * (index // lines), top + LINE * (index % lines + 0.5)
            self.text(x - 4, y, str(index + 1), ha="right", color=MUTED)
            self.text(x, y, name)


def key_room(names: Sequence[str]) -> float:
    return LINE * _key_layout(names)[0] + 4 if names else 0


def _key_layout(names: Sequence[str]) -> tuple[int, float]:
    """How many lines, and the width of a column."""
    widest = max((width_of(printable(name)) for name in names), default=0)
    columns = max(int(RIGHT // (widest + KEY_INDENT + 4)), 1)
    return math.ceil(len(names) / columns), RIGHT / columns


def mark(label: str, marker: str, colour: str, **style: Any) -> Line2D:
    """A legend's entry."""
    return Line2D([], [], label=label, marker=marker, color=colour, **{"ls": "", "ms": 4, "mew": 0.8, **style})


def point_style(state: State, colour: str, marker: str = "o") -> dict[str, Any]:
    """A count is filled, an estimate is hollow, and a lower bound is a hollow arrowhead."""
    face = colour if state == "figure" else "white"
    return {"marker": ">" if state == "bound" else marker, "color": colour, "mfc": face, "mew": 0.8, "ls": ""}


def state_marks(states: Collection[State]) -> list[Line2D]:
    """Legend entries for the points that are not counts."""
    words: dict[State, str] = {"estimate": "estimate", "bound": "at least this much"}
    return [Line2D([], [], label=words[state], ms=4, **point_style(state, BLUE)) for state in words if state in states]


def legend_room(handles: Sequence[Artist]) -> float:
    return MARGIN + (LINE * -(-len(handles) // _legend_columns(handles)) + 2 if handles else 0)


def _legend_columns(handles: Sequence[Artist]) -> int:
    widths = [width_of(str(handle.get_label())) + 2.6 * SIZE for handle in handles]
    for columns in range(len(widths), 1, -1):
        if sum(sorted(widths)[-columns:]) < WIDTH:
            return columns
    return 1


def ticks(axis: Any, wording: Callable[[float], str], most: int = 4, **options: Any) -> None:
    axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 2.5, 5, 10], **options))
    axis.set_major_formatter(FuncFormatter(lambda value, _: wording(value)))


def amounts(axis: Any, unit: str, most: int = 4) -> None:
    """Ticks for an amount of spend."""
    ticks(axis, lambda value: short(value, unit), most, integer=unit in ("tokens", "calls"))


def log_amounts(axes: Axes, low: float, high: float, width: float, unit: str) -> None:
    """An x axis, `width` points long, for logarithms of amounts. The roundest are marked first, while there is room."""
    axes.set_xlim(low, high)
    marked: dict[float, str] = {}
    spans: list[tuple[float, float]] = []
    for leading in (1, 3, 2, 5, 1.5, 7):
        for power in range(math.floor(low), math.ceil(high) + 1):
            x, text = math.log10(leading) + power, short(leading * 10.0**power, unit)
            at, half = (x - low) / (high - low) * width, width_of(text) / 2 + 2.5
            is_clear = all(at + half < start or end < at - half for start, end in spans)
            if low <= x <= high and at - half >= -6.5 and at + half <= width + 5 and is_clear:
                marked[x] = text
                spans.append((at - half, at + half))
    axes.set_xticks(list(marked), list(marked.values()))


def width_of(text: str) -> float:
    return _width(text, tuple(rcParams["font.family"]))


@lru_cache(4096)
def _width(text: str, families: tuple[str, ...]) -> float:
    font = FontProperties(family=list(families), size=SIZE)
    return float(text_to_path.get_text_width_height_descent(text, font, ismath=False)[0])


def shorten(text: str, room: float, head: float = 0.5) -> str:
    """`text` within `room` points. `head` is the share of what is kept that comes from its start."""
    text = printable(text)
    shown, kept = text, min(len(text), int(room))
    while kept and (width := width_of(shown)) > room:
        kept = min(kept - 1, int(len(shown) * room / width))
        start = round(kept * head)
        shown = f"{text[:start]}…{text[len(text) - kept + start :]}"
    return shown


def _shared_start(names: Sequence[str]) -> str:
    return "".join(same[0] for same in takewhile(lambda same: len(set(same)) == 1, zip(*names, strict=False)))


def fit(names: Sequence[str], room: float) -> list[str]:
    """The names within `room` points, cut at a place that leaves them distinct. What all of them share goes first."""
    if len(set(names)) > 1 and max(width_of(printable(name)) for name in names) > room:
        end = re.sub(r"^[^\W_]+", "", _shared_start([name[::-1] for name in names])[::-1])
        names = [f"{name.removesuffix(end)}…" if len(end) > 5 else name for name in names]
        start = re.sub(r"[^\W_]+$", "", _shared_start(names))
        if len(start) > 5 and max(width_of(printable(name)) for name in names) > room:
            names = [f"…{name.removeprefix(start)}" for name in names]
    for head in (0.5, 0.2, 0.8, 0, 1):
        shown = [shorten(name, room, head) for name in names]
        if len(set(shown)) == len(set(names)):
            return shown
    return [f"{shorten(name, room - 22)} #{number}" for number, name in enumerate(names, 1)]
