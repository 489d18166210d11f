"""Small SVG plots for the report: a change with its interval, and both sides' samples."""

import math
from collections.abc import Sequence

from hotlap.bench.compare.verdicts import CellFinding
from hotlap.bench.results import Metric

_WIDTH, _PAD = 170, 6
_MOST_DOTS = 120


def reach_of(findings: Sequence[CellFinding], threshold: float) -> float:
    """The largest change that the plots show, as a logarithm. One outlier must not flatten all."""
    sizes = [abs(_log(one.change)) for one in findings if one.change is not None]
    return max(2.5 * math.log1p(threshold), min(1.2 * max(sizes, default=0), math.log(2)), 0.01)


def change_plot(finding: CellFinding, threshold: float, reach: float) -> str:
    """A dot for the change and a line for its interval, over a band as wide as the threshold."""
    if finding.change is None:
        return ""

    def x(change: float) -> float:
        return _WIDTH / 2 + max(-1, min(1, _log(change) / reach)) * (_WIDTH / 2 - _PAD)

    left, right = x(1 / (1 + threshold) - 1), x(threshold)
    low, high = map(x, finding.interval or (finding.change, finding.change))
    return _svg(
        18,
        f"change of {finding.change:+.1%}",
        f'<rect class="band" x="{left:.1f}" width="{right - left:.1f}" height="18"/>'
        f'<path class="axis" d="M{x(0):.1f} 0v18"/><path class="bar" d="M{low:.1f} 9H{high:.1f}"/>'
        f'<circle cx="{x(finding.change):.1f}" cy="9" r="4"/>',
    )


def samples_plot(base: Sequence[Metric], new: Sequence[Metric], medians: Sequence[float]) -> str:
    """BASE's samples above NEW's, each with a tick at its median."""
    sides = [[s for one in side for s in one.samples or (one.value,)] for side in (base, new)]
    both = sorted(sides[0] + sides[1])
    if not all(sides) or len(both) < 3:
        return ""
    low, high = min(both[0], *medians), max(both[int(0.98 * (len(both) - 1))], *medians)

    def x(value: float) -> float:
        return _PAD + min(1, (value - low) / (high - low or 1)) * (_WIDTH - 2 * _PAD)

    shapes = []
    for name, y, samples, middle in zip(("base", "new"), (6, 18), sides, medians, strict=True):
        some = samples[:: math.ceil(len(samples) / _MOST_DOTS)]
        dots = "".join(f"M{x(value):.1f} {y}h0" for value in some)
        shapes.append(f'<path class="dots {name}" d="{dots}"/>')
        shapes.append(f'<path class="tick" d="M{x(middle):.1f} {y - 5}v10"/>')
    return _svg(24, f"samples from {low:.4g} to {high:.4g}", "".join(shapes))


def _log(change: float) -> float:
    return math.log(max(1 + change, 1e-9))


def _svg(height: int, title: str, shapes: str) -> str:
    size = f'width="{_WIDTH}" height="{height}"'
    return f'<svg {size} role="img"><title>{title}</title>{shapes}</svg>'
