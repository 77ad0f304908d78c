"""The geometry of a chart. The page's template draws it as SVG."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

WIDTH, HEIGHT = 360, 210
LEFT, RIGHT, TOP, BOTTOM = 46, 346, 10, 176
MOST_POINTS = 200
SMOOTHING = 16
"""A curve is averaged over this part of its length on either side."""

Point = tuple[float, float]


@dataclass
class Mark:
    kind: str
    """`line`, `faint`, `rule`, `whisker` and `band` join their points. `dot`, `ring` and `speck` do not."""
    points: Sequence[Point]
    colour: int | None = None
    """A run's index."""
    tip: str = ""
    label: str = ""


@dataclass
class Axis:
    ticks: list[float]
    low: float
    high: float
    start: float
    end: float

    @classmethod
    def over(cls, values: Iterable[float], start: float, end: float, steps: bool = False) -> "Axis":
        """With round ticks. One of `steps` ends at its last value, and any other at a tick."""
        values = list(values)
        low, high = min(values), max(values)
        if high - low <= max(1e-5 * abs(high), 1e-300):
            margin = 1 if steps else abs(high) / 10 or 1
            low, high = low - margin * (low != 0), high + margin
        unit = 10 ** math.floor(math.log10((high - low) / 5))
        step = max(next(unit * n for n in (1, 2, 5, 10, 20) if unit * n >= (high - low) / 5), steps)
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        ticks: list[float] = [
            n * step for n in range(first, last + 1) if not steps or low <= n * step <= high
        ]
        return cls(ticks, low, high, start, end) if steps else cls(ticks, ticks[0], ticks[-1], start, end)

    def __call__(self, value: float) -> float:
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)


@dataclass
class Chart:
    title: str
    marks: list[Mark]
    x_label: str = "step"
    spans: Sequence[float] = ()
    """Values that the vertical axis must reach."""
    x: Axis = field(init=False)
    y: Axis = field(init=False)

    def __post_init__(self) -> None:
        self.marks = [mark for mark in self.marks if mark.points]
        xs, ys = zip(*[point for mark in self.marks for point in mark.points] or [(0, 0)], strict=True)
        by_step = self.x_label == "step"
        self.x = Axis.over([*xs, *[0] * by_step], LEFT, RIGHT, by_step)
        self.y = Axis.over([*ys, *self.spans], BOTTOM, TOP)

    def path(self, mark: Mark) -> str:
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in mark.points)


def thinned(series: Mapping[int, float]) -> list[Point]:
    """At most `MOST_POINTS` points, each the mean of as many steps."""
    points, size = iter(series.items()), math.ceil(len(series) / MOST_POINTS)
    parts = iter(lambda: list(itertools.islice(points, size)), [])
    return [(fmean(x for x, _ in part), fmean(y for _, y in part)) for part in parts]


def smoothed(points: Sequence[Point]) -> list[Point]:
    """A moving average. Its window narrows at the ends, so that it neither lags nor hides the start."""
    reaches = (min(len(points) // SMOOTHING, i, len(points) - 1 - i) for i in range(len(points)))
    return [(points[i][0], fmean(y for _, y in points[i - n : i + n + 1])) for i, n in enumerate(reaches)]


def curve(series: Mapping[int, float], colour: int, name: str) -> list[Mark]:
    points = thinned(series)
    if len(points) == 1:
        return [Mark("ring", points, colour, name)]
    return [Mark("faint", points, colour), Mark("line", smoothed(points), colour, name)]


def band(centre: Mapping[int, float], reach: Mapping[int, float], colour: int) -> Mark:
    upper, lower = (
        smoothed(thinned({step: centre[step] + sign * reach[step] for step in reach if step in centre}))
        for sign in (1, -1)
    )
    return Mark("band", [*upper, *reversed(lower)], colour)
