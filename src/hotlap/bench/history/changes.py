"""Finds the steps in a repository's series, or in a file of them, and says where they lie."""

import math
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Literal

import msgspec
from msgspec import Struct

from hotlap.bench.history.change_points import find_steps
from hotlap.bench.history.records import Point, Series
from hotlap.bench.results import Better
from hotlap.common.errors import Position, invalid
from hotlap.common.text import parse_json, read_text

_Values = list[float | None]


class ChangePoint(Struct, frozen=True):
    index: int  # of the first value after it
    before: float  # the medians of the stretches on both sides
    after: float

    @property
    def change(self) -> float | None:
        return (self.after - self.before) / abs(self.before) if self.before else None


class SeriesChange(Struct, frozen=True):
    """The cause is after `last_before`, and no later than `first_after`."""

    series: Series
    step: ChangePoint
    verdict: Literal["worse", "better", "changed"]
    last_before: Point
    first_after: Point


def steps_in(values: Sequence[float], smallest: float = 0) -> list[ChangePoint]:
    found = find_steps(values)
    stretches = pairwise([0, *found, len(values)]) if found else ()
    levels = [median(filter(math.isfinite, values[start:end])) for start, end in stretches]
    steps = [
        ChangePoint(index, *sides) for index, sides in zip(found, pairwise(levels), strict=True)
    ]
    return [one for one in steps if one.change is None or abs(one.change) >= smallest]


def changes_in(series: Series, points: Sequence[Point], smallest: float = 0) -> list[SeriesChange]:
    return [
        SeriesChange(
            series, step, _verdict(step, series.better), *points[step.index - 1 : step.index + 1]
        )
        for step in steps_in([point.value for point in points], smallest)
    ]


def _verdict(step: ChangePoint, better: Better) -> Literal["worse", "better", "changed"]:
    if better == "neither":
        return "changed"
    return "worse" if (step.after > step.before) == (better == "lower") else "better"


def read_series(path: Path) -> dict[str, list[float]]:
    """A file of `{"name": [values]}`, or of one list. A null is a gap, and keeps its index."""
    at = Position(str(path))
    document = _read_json(path)
    named = {path.stem: document} if isinstance(document, list) else document
    if not isinstance(named, dict):
        raise invalid(at, 'expected a JSON object; write {"name": [values]}')
    series = {}
    for name, values in named.items():
        try:
            numbers = msgspec.convert(values, _Values, strict=False)
        except msgspec.ValidationError as error:
            raise invalid(at, f'"{name}" is not a list of numbers ({error}); correct it') from None
        series[name] = [math.nan if one is None else one for one in numbers]
    return series


def _read_json(path: Path) -> object:
    text = read_text(path, any_size=True)
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        # The slower parser knows Python's NaN, and gives the line of a mistake.
        return parse_json(text, str(path))
