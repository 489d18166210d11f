"""A benchmark's series, with its steps."""

import math
from typing import Literal

from msgspec import Struct

from hotlap.bench.history.records import Point, Series, read_points
from hotlap.store.database import Database


class Shift(Struct, frozen=True):
    index: int  # of the first point at the new level
    before: float
    after: float
    change: float | None  # as a share of the level before; None if that was 0
    verdict: Literal["worse", "better", "changed"]


class Trend(Struct, frozen=True):
    series: Series
    points: list[Point]
    steps: list[Shift]


def read_trend(database: Database, identity: str, series: Series, limit: int) -> Trend:
    from hotlap.bench.history.changes import changes_in

    found = read_points(database, identity, series.id, limit)
    points = [point for point in found if math.isfinite(point.value)]
    steps = [
        Shift(one.step.index, one.step.before, one.step.after, one.step.change, one.verdict)
        for one in changes_in(series, points)
    ]
    return Trend(series, points, steps)
