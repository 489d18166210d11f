"""Says how far a metric has moved, and how sure that is. All sizes are logarithms of ratios.

The unit of evidence is the process. Its samples share one memory layout, one compiled kernel and
one minute of the machine's life, so they say little about what the next process will measure.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from hotlap.bench.results import Metric

_USUAL_NOISE = 0.015  # between processes on a quiet machine
_NOISE_LIMITS = (0.01, 0.05)
_ENOUGH_HISTORY = 10
_BLOCKS = 8
_TRIMMED = 0.2
# The scatter that is expected of rounds counts as much as this many that are seen.
_EXPECTED_WEIGHT = 4
_KNOWN = 1e6  # the degrees of freedom of a variance that is assumed, not estimated


class Estimate(NamedTuple):
    before: float
    after: float
    error: float  # the standard error of the shift; 0 where there is nothing to test
    freedom: float = _KNOWN

    @property
    def shift(self) -> float:
        return self.after - self.before

    @property
    def chance(self) -> float:
        """The one-sided p-value: of a shift this large, in its direction, if nothing changed."""
        return float(stdtr(self.freedom, -abs(self.shift) / self.error)) if self.error else 0.0

    @property
    def margin(self) -> float:
        """Half the width of the 95% interval."""
        return float(stdtrit(self.freedom, 0.975)) * self.error


def estimate(
    base: Sequence[Metric], new: Sequence[Metric], noise: float, in_turns: bool = False
) -> Estimate:
    """Each metric is one process's, and above zero. `noise` serves until repeats show the truth."""
    before, scatter, count = _trimmed(_levels(base))
    after, more_scatter, more = _trimmed(_levels(new))
    freedom, weight = count + more - 2, math.sqrt(1 / count + 1 / more)
    if not freedom and not any(one.samples for one in (*base, *new)):
        return Estimate(before, after, 0)
    seen = math.hypot(*scatter, *more_scatter) / math.sqrt(max(freedom, 1))
    if freedom < 2:
        within = float(np.mean([_variance_of_median(one.samples) for one in (*base, *new)]))
        return Estimate(before, after, max(seen, math.sqrt(noise**2 + within)) * weight)
    apart = Estimate(before, after, max(seen, noise / 2) * weight, freedom + 1)
    if not in_turns or len(base) != len(new):
        return apart
    # What both sides of a round suffered alike is no noise in their difference.
    seen = math.dist(scatter, more_scatter) / math.sqrt(freedom)
    paired = Estimate(before, after, max(seen, noise / 2) * weight, count - 1)
    return min(apart, paired, key=lambda one: one.margin)


def estimate_in_lockstep(base: Sequence[Metric], new: Sequence[Metric], noise: float) -> Estimate:
    """Each round is one measurement: the ratio of samples that were taken a moment apart.

    A few rounds say little of their own scatter, so that is blended with what their samples and
    `noise` lead one to expect, as in a moderated t-test.
    """
    ratios, variances = zip(*map(_ratio_in_round, base, new), strict=True)
    shift, scatter, count = _trimmed(ratios)
    own = max(noise / 2, noise - _USUAL_NOISE / 2)  # Half of the usual noise is drift.
    expected = float(np.median(variances)) + 2 * own**2
    freedom = _EXPECTED_WEIGHT + count - 1
    variance = (_EXPECTED_WEIGHT * expected + math.hypot(*scatter) ** 2) / freedom
    before = _trimmed(_levels(base))[0]
    return Estimate(before, before + shift, math.sqrt(variance / count), freedom)


def _ratio_in_round(base: Metric, new: Metric) -> tuple[float, float]:
    """Also its variance."""
    both = zip(base.samples, new.samples, strict=False)
    ratios = [math.log(after / before) for before, after in both if before > 0 and after > 0]
    ratio, scatter, count = _trimmed(ratios or [math.log(new.value / base.value)])
    return ratio, math.hypot(*scatter) ** 2 / (count * max(count - 1, 1))


def _levels(processes: Sequence[Metric]) -> list[float]:
    return [math.log(one.value) for one in processes]


def _trimmed(levels: Sequence[float]) -> tuple[float, list[float], int]:
    """For Yuen's test, which one disturbed process does not sway: a mean, deviations, a count."""
    cut = int(_TRIMMED * (len(levels) - 1))
    kept = sorted(levels)[cut : len(levels) - cut]
    winsorised = [min(max(one, kept[0]), kept[-1]) for one in levels]
    centre = sum(winsorised) / len(levels)
    return sum(kept) / len(kept), [one - centre for one in winsorised], len(kept)


def _variance_of_median(samples: Sequence[float]) -> float:
    """From the medians of consecutive blocks, since neighbouring samples drift together."""
    logs = np.log([one for one in samples if one > 0])
    if len(logs) < 2:
        return 0
    medians = [np.median(block) for block in np.array_split(logs, min(_BLOCKS, len(logs)))]
    return float(np.var(medians, ddof=1) / len(medians))


def noise_among(shifts: Sequence[float]) -> float:
    """The noise between processes, from how differently the cells have moved.

    The lower quartile of their distances (Qn) holds even if half of them have really changed.
    """
    if len(shifts) < 4:
        return _USUAL_NOISE
    some = np.array(shifts[:: math.ceil(len(shifts) / 500)])
    first, second = np.triu_indices(len(some), 1)
    seen = 2.22 * np.quantile(np.abs(some[first] - some[second]), 0.25) / math.sqrt(2)
    blended = math.sqrt((2 * _USUAL_NOISE**2 + len(some) * seen**2) / (2 + len(some)))
    return float(np.clip(blended, *_NOISE_LIMITS))


def noise_in(history: Sequence[float]) -> float | None:
    """From the moves between one commit and the next, which a few real steps hardly sway."""
    if len(history) < _ENOUGH_HISTORY or min(history) <= 0:
        return None
    # Of normal noise's moves, 80% are within 1.81 standard deviations.
    seen = np.quantile(np.abs(np.diff(np.log(history))), 0.8) / 1.81
    return max(float(seen), _NOISE_LIMITS[0])


def holm(chances: Sequence[float]) -> list[float]:
    """Adjusts p-values, so that a limit on them holds for all the tests together."""
    adjusted, highest = [1.0] * len(chances), 0.0
    for rank, index in enumerate(sorted(range(len(chances)), key=chances.__getitem__)):
        highest = max(highest, min(1.0, chances[index] * (len(chances) - rank)))
        adjusted[index] = highest
    return adjusted
