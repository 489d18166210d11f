"""Finds the lasting steps in a series, among spikes and noise that wanders.

Spikes are replaced by the running median. Seeded binary segmentation then proposes too many steps,
and they are taken away again, the weakest first. The set that wins is the one with the best
penalised likelihood under AR(1) noise, whose correlation is fitted anew for each set. So noise
that wanders explains itself, and does not pass for steps.
"""

import bisect
import functools
import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Literal

import msgspec
import numpy as np
from msgspec import Struct
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from hotlap.bench.history.records import Point, Series
from hotlap.bench.results import Better
from hotlap.common.errors import Position, invalid
from hotlap.common.text import parse_json, read_text

_Values = list[float | None]
Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

SHORTEST = 3  # points at one level; fewer are a spike
_SPIKE = 3.5  # standard deviations from the running median
_PROPOSAL = 7.0  # the variances of noise that a proposed step must explain
_MOST_STEPS = 200
_MOST_CORRELATION = 0.7  # beyond it, wandering is as good as a change
_PENALTY = 12.5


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


def find_steps(values: Sequence[float]) -> list[int]:
    """The index of the first value after each step. Values that are not finite are gaps."""
    given = np.asarray(values, dtype=np.float64)
    known = np.flatnonzero(np.isfinite(given))
    series = given[known]
    if len(series) < 2 * SHORTEST or series.min() == series.max():
        return []
    series = _without_spikes(_standardised(series))
    sums = np.concatenate(([0.0], np.cumsum(series)))
    sets = _ever_fewer(sums, _proposals(sums))
    best = min(sets, key=lambda bounds: _cost(series, sums, bounds))
    return [int(known[index]) for index in best[1:-1]]


def _standardised(series: Floats) -> Floats:
    """In units of its noise, which grows with a timing's level: hence the logarithm."""
    series = np.log(series) if series.min() > 0 else series / np.abs(series).max()
    moves = np.sort(np.abs(np.diff(series)))
    # Of normal noise's moves, 80% are within 1.81 standard deviations.
    noise = moves[int(0.8 * (len(moves) - 1))] / 1.81 or moves[-1] * 1e-4 or 1.0
    scaled: Floats = (series - series[0]) / noise
    return scaled


def _without_spikes(series: Floats) -> Floats:
    mirrored = np.concatenate((series[SHORTEST:0:-1], series, series[-2 : -SHORTEST - 2 : -1]))
    level = np.sort(sliding_window_view(mirrored, 2 * SHORTEST + 1))[:, SHORTEST]
    return np.where(np.abs(series - level) > _SPIKE, level, series)


def _gain(sums: Floats, start: Indices | int, split: Indices, end: Indices | int) -> Floats:
    """By how much a step at `split` lowers the sum of squares."""
    before, after = split - start, end - split
    rise = (sums[end] - sums[split]) / after - (sums[split] - sums[start]) / before
    gain: Floats = rise**2 * (before * after / (before + after))
    return gain


@functools.lru_cache(16)
def _seeded_splits(length: int) -> tuple[Indices, Indices, Indices]:
    """Every split of the whole, of three overlapping halves, of seven quarters, and so on."""
    parts: list[Indices] = []
    for depth in range(int(math.log2(length / (2 * SHORTEST))) + 1):
        width = math.ceil(length / 2**depth)
        starts = np.linspace(0, length - width, 2 ** (depth + 1) - 1).astype(np.intp)
        offsets = np.arange(SHORTEST, width - SHORTEST + 1)
        start = np.repeat(starts, len(offsets))
        parts.append(np.stack((start, start + np.tile(offsets, len(starts)), start + width)))
    start, split, end = np.concatenate(parts, axis=1)
    return start, split, end


def _proposals(sums: Floats) -> list[int]:
    """The bounds of segments: 0, each step, and the length."""
    bounds = [0, len(sums) - 1]
    start, split, end = _seeded_splits(bounds[-1])
    gain = _gain(sums, start, split, end)
    left = np.flatnonzero(gain > _PROPOSAL)
    while len(left) and len(bounds) < _MOST_STEPS:
        step = int(split[left[gain[left].argmax()]])
        bisect.insort(bounds, step)
        left = left[(end[left] <= step) | (start[left] >= step)]
    return bounds


def _ever_fewer(sums: Floats, bounds: list[int]) -> Iterator[Indices]:
    edges = np.array(bounds)
    for index in range(1, len(edges) - 1):
        _settle(sums, edges, index)
    while len(edges) > 2:
        yield edges
        weakest = int(_gain(sums, edges[:-2], edges[1:-1], edges[2:]).argmin()) + 1
        edges = np.delete(edges, weakest)
        for index in range(max(weakest - 1, 1), min(weakest + 1, len(edges) - 1)):
            _settle(sums, edges, index)
    yield edges


def _settle(sums: Floats, edges: Indices, index: int) -> None:
    """Moves a step to the best place between its neighbours."""
    start, end = int(edges[index - 1]), int(edges[index + 1])
    places = np.arange(start + SHORTEST, end - SHORTEST + 1)
    edges[index] = places[_gain(sums, start, places, end).argmax()]


def _cost(series: Floats, sums: Floats, edges: Indices) -> float:
    lengths = edges[1:] - edges[:-1]
    rest = series - np.repeat((sums[edges[1:]] - sums[edges[:-1]]) / lengths, lengths)
    squares, lagged = float(rest @ rest), float(rest[1:] @ rest[:-1])
    correlation = min(max(lagged / (squares or 1), 0), _MOST_CORRELATION)
    unexplained = squares * (1 + correlation**2) - 2 * correlation * lagged
    count = len(series)
    # The floor keeps rounding errors in a series without noise from passing for evidence.
    fit = (count - 3) * math.log(max(unexplained / count, 1e-3))
    return fit + (len(edges) - 2) * (_PENALTY + math.log(count) / 2)
