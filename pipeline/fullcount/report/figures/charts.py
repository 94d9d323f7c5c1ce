"""What each figure shows, as plain data: all text is worded already, and nothing here needs Polars or matplotlib."""

import math
from dataclasses import dataclass
from typing import Literal

State = Literal["figure", "estimate", "bound"]  # as in a table's cell
Interval = tuple[float, float] | None


def short(value: float, unit: str = "") -> str:
    """1.5M, $0.25 or 90 s: three digits at most, for a tick or a label."""
    sign, value = "\N{MINUS SIGN}" if value < 0 else "", float(f"{abs(value):.3g}")
    steps = ((1e9, "B"), (1e6, "M"), (1e3, "k")) if unit in ("", "tokens") else ()
    size, suffix = next((step for step in steps if value >= step[0]), (1, ""))
    text = f"{value / size:,.9f}".rstrip("0").rstrip(".") + suffix
    if unit == "usd":
        return f"{sign}${value:.2f}" if value % 1 and math.isclose(value, round(value, 2)) else f"{sign}${text}"
    return f"{sign}{text} s" if unit == "s" else sign + text


@dataclass(frozen=True)
class Amount:
    value: float
    state: State

    def text(self, unit: str) -> str:
        if self.state != "bound":
            return "≈ " * (self.state == "estimate") + short(self.value, unit)
        step = 10.0 ** (math.floor(math.log10(self.value)) - 2)  # a bound is rounded down
        return f"≥ {short(math.floor(round(self.value / step, 6)) * step, unit)}"


@dataclass(frozen=True)
class Rank:
    arm: str
    quality: float | None
    interval: Interval
    spend: Amount | None


@dataclass(frozen=True)
class Ranking:
    rows: list[Rank]
    quality: str | None  # the heading of each side, or None to leave it out
    spend: str | None
    unit: str
    is_rate: bool


@dataclass(frozen=True)
class Bar:
    arm: str
    parts: dict[str, int]  # known tokens by role
    estimated: int  # on top of those
    is_open: bool  # there is more, with no estimate
    total: str
    ratios: tuple[str, ...]  # one for each heading

    @property
    def length(self) -> int:
        return sum(self.parts.values()) + self.estimated


@dataclass(frozen=True)
class Tokens:
    bars: list[Bar]
    headings: list[tuple[str, str]]  # in two lines each
    axis: str


@dataclass(frozen=True)
class Difference:
    arm: str
    parts: dict[str, float]
    total: Amount
    note: str


@dataclass(frozen=True)
class Differences:
    rows: list[Difference]
    parts: list[str]
    axis: str
    unit: str


@dataclass(frozen=True)
class Point:
    name: str  # empty for one that goes without a label
    spend: Amount
    quality: float
    interval: Interval = None
    by_number: str = ""  # a plan's name where the arms are numbered, such as "1 → 3"


@dataclass(frozen=True)
class Cost:
    points: list[Point]
    retries: list[Point]
    handovers: list[Point]
    frontier: list[tuple[float, float]]  # spend and quality, the cheapest first
    x_axis: str
    y_axis: str
    unit: str
    is_rate: bool


@dataclass(frozen=True)
class Curve:
    budgets: list[float]
    rates: list[float]
    low: list[float]
    high: list[float]
    state: State


@dataclass(frozen=True)
class Panel:
    title: str  # empty where it continues its row's
    arm: Curve | None
    baseline: Curve | None
    crossing: float | None
    axis: str
    unit: str


@dataclass(frozen=True)
class Budgets:
    panels: list[Panel]
    columns: int
    arm: str
    baseline: str


@dataclass(frozen=True)
class Square:
    share: float | None  # from 0 to 1; None with no grade
    text: str
    excluded: bool


@dataclass(frozen=True)
class Grid:
    arms: list[str]
    instances: list[str]
    columns: list[list[Square | None]]  # by arm, then by instance; None where the arm did not run it
    is_rate: bool
    total: int  # instances, including those that `instances` was thinned of


@dataclass(frozen=True)
class Dot:
    instance: str
    ratio: float
    sign: str  # that of a table's cell: none, ≈, ≥ or ≤
    text: str


@dataclass(frozen=True)
class Strip:
    arm: str
    dots: list[Dot]
    unplaced: list[tuple[str, str]]  # the instances whose ratio is zero or unknown, with which it is
    overall: float | None
    estimated: bool
    interval: Interval
    text: str


@dataclass(frozen=True)
class Ratios:
    strips: list[Strip]
    axis: str


@dataclass(frozen=True)
class Span:
    name: str
    depth: int
    role: str
    seconds: tuple[float, float] | None  # from the run's start
    complete: bool
    tokens: str


@dataclass(frozen=True)
class Timeline:
    run: str
    spans: list[Span]
    basis: str


Chart = Ranking | Tokens | Differences | Budgets | Cost | Grid | Ratios | Timeline


@dataclass(frozen=True)
class Captioned:
    """A chart as a report presents it."""

    name: str
    title: str
    caption: str
    chart: Chart
