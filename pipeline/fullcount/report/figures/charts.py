"""What each figure shows, as plain data: all text is worded already, and nothing here needs Polars or matplotlib."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Bar:
    arm: str
    parts: dict[str, int]  # known tokens by role
    complete: bool
    total: str
    ratios: tuple[str, ...]  # with every role and with the driver only; empty where nothing is compared


@dataclass(frozen=True)
class Tokens:
    bars: list[Bar]
    axis: str


@dataclass(frozen=True)
class Point:
    arm: str
    spend: float
    complete: bool
    quality: float
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class Cost:
    points: list[Point]
    x_axis: str
    y_axis: str
    in_dollars: bool
    is_rate: bool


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
    bound: int  # 1: at least this. -1: at most this. 0: exact.
    text: str


@dataclass(frozen=True)
class Strip:
    arm: str
    dots: list[Dot]
    unplaced: list[tuple[str, str]]  # the instances whose ratio is zero or unknown, with which it is
    overall: float | None
    interval: tuple[float, float] | None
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


Chart = Tokens | Cost | Grid | Ratios | Timeline


@dataclass(frozen=True)
class Plate:
    """A chart as a report presents it."""

    name: str
    title: str
    caption: str
    chart: Chart
