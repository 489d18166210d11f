"""A benchmark's series with its steps, and its chart."""

import math
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from hotlap.bench.history.records import Point, Series, read_points
from hotlap.store.database import Database


class TrendStep(Struct, frozen=True):
    index: int  # of the first point at the new level
    before: float
    after: float
    change: float | None  # as a share of the level before; None if that was 0
    verdict: Literal["worse", "better", "changed"]


class Trend(Struct, frozen=True):
    series: Series
    points: list[Point]
    steps: list[TrendStep]


def read_trend(database: Database, identity: str, series: Series, limit: int) -> Trend:
    # An idle server does not pay for NumPy.
    from hotlap.bench.history.changes import changes_in

    found = read_points(database, identity, series.id, limit)
    points = [point for point in found if math.isfinite(point.value)]
    steps = [
        TrendStep(one.step.index, one.step.before, one.step.after, one.step.change, one.verdict)
        for one in changes_in(series, points)
    ]
    return Trend(series, points, steps)


class Chart:
    """Positions are in percent, so that a chart fits any width."""

    def __init__(self, values: Sequence[float]) -> None:
        self._count = len(values)
        low, high = min(values), max(values)
        # At least a tenth of the level, or noise would fill the chart and look like news.
        margin = max(0.1 * max(abs(low), abs(high)) - (high - low), 0) / 2 or (low == high)
        step = _round_step((high - low + 2 * margin) / 4)
        first, last = math.floor((low - margin) / step), math.ceil((high + margin) / step)
        self.ticks = [index * step for index in range(first, last + 1)]
        self.line = " ".join(f"{self.x(i)},{self.y(value)}" for i, value in enumerate(values))

    def x(self, index: float) -> float:
        return round(100 * index / (self._count - 1), 2) if self._count > 1 else 50

    def y(self, value: float) -> float:
        return round(100 * (self.ticks[-1] - value) / (self.ticks[-1] - self.ticks[0]), 2)


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next((factor * power for factor in (1, 2, 5) if factor * power >= least), 10 * power)
