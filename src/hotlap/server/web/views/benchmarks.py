"""A benchmark's series with its steps, and its chart."""

import math
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct, structs

from hotlap.bench.history.records import Point, Series, read_points
from hotlap.store.database import Database

_UNITS: tuple[dict[str, float], ...] = (
    {"s": 1e9, "ms": 1e6, "µs": 1e3, "us": 1e3, "ns": 1},
    {"GB": 1e9, "MB": 1e6, "kB": 1e3},
    {"GiB": 1 << 30, "MiB": 1 << 20, "KiB": 1 << 10, "B": 1, "bytes": 1},
)
_LABEL_WIDTH = 20  # in percent of a chart on a phone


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


def in_plain_unit(trend: Trend) -> Trend:
    """With the unit of time or size in which its newest value has the fewest zeros."""
    units = next((one for one in _UNITS if trend.series.unit in one), None)
    if not units or not (newest := abs(trend.points[-1].value)):
        return trend
    own = units[trend.series.unit]
    unit = next((name for name, size in units.items() if newest * own >= size), [*units][-1])
    factor = own / units[unit]
    return Trend(
        structs.replace(trend.series, unit=unit),
        [structs.replace(one, value=one.value * factor) for one in trend.points],
        [structs.replace(s, before=s.before * factor, after=s.after * factor) for s in trend.steps],
    )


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

    def label_rows(self, steps: Sequence[TrendStep]) -> dict[int, int]:
        """The row of each step's label, by its index. The smaller steps yield, and may get none."""
        rows: list[list[float]] = [[], []]
        placed = {}
        for step in sorted(steps, key=lambda one: -abs(one.change or math.inf)):
            x = self.x(step.index - 0.5)
            for number, row in enumerate(rows):
                if all(abs(x - other) >= _LABEL_WIDTH for other in row):
                    row.append(x)
                    placed[step.index] = number
                    break
        return placed

    def y(self, value: float) -> float:
        return round(100 * (self.ticks[-1] - value) / (self.ticks[-1] - self.ticks[0]), 2)


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next((factor * power for factor in (1, 2, 5) if factor * power >= least), 10 * power)
