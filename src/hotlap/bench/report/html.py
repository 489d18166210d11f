"""A comparison as one HTML file with SVG plots, which needs no network and runs no script."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from hotlap.bench.compare.alignment import Pair
from hotlap.bench.compare.comparison import SweepComparison
from hotlap.bench.compare.verdicts import CellFinding
from hotlap.bench.report import wording
from hotlap.bench.results import Metric

_TONES = {"improved": "good", "fixed": "good", "unsure": "doubt", "still_failing": "doubt"}
_NUMERIC = ("Base", "New", "Change", "95% interval", "Cells")
_WIDTH, _PAD = 170, 6
_MOST_DOTS = 120
_KEY = (
    '<p class="key">In <b>Plot</b>, the dot is the estimate, the line its 95% interval and the '
    'band the threshold. <b>Samples</b> has <span class="base">BASE</span> above '
    '<span class="new">NEW</span>, with a tick at each side\'s value.</p>'
)


def as_html(comparison: SweepComparison, pairs: Sequence[Pair]) -> str:
    shown = wording.worth_showing(comparison.findings)
    rest = sorted(set(comparison.findings) - set(shown), key=lambda one: (one.cell, one.metric))
    headline, scope = map(escape, wording.headline(comparison))
    means = [wording.mean_row(one) for one in comparison.geometric_means]
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<meta http-equiv="Content-Security-Policy"',
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">",
        f"<title>{headline}</title>",
        f"<style>{Path(__file__).with_name('report.css').read_text()}</style>",
        f'<h1 class="{wording.tone_of(comparison)}">{headline}</h1>',
        f'<p class="key">{scope}. {escape(wording.unsettled_warning(comparison))}</p>',
        _facts(comparison),
        *(f'<p class="note">{escape(note)}</p>' for note in comparison.notes),
        _findings(shown, comparison, pairs) + _KEY if shown else "",
        "<h2>Geometric means</h2>" if means else "",
        _table(("Group", *wording.MEAN_COLUMNS[1:]), [("", map(escape, row)) for row in means]),
        f"<details><summary>{len(rest)} more measurements</summary>" if rest else "",
        _findings(rest, comparison, pairs) + "</details>" if rest else "",
        _environment(comparison),
    ]
    return "\n".join(parts) + "\n</html>\n"


def _facts(comparison: SweepComparison) -> str:
    facts = {
        "Base": wording.side_text(comparison.base),
        "New": wording.side_text(comparison.new),
        "All cells": "/".join(wording.shared_settings(comparison.findings).values()),
    }
    items = (f"<dt>{name}</dt><dd>{escape(text)}</dd>" for name, text in facts.items() if text)
    return f"<dl>{''.join(items)}</dl>"


def _findings(
    findings: Sequence[CellFinding], comparison: SweepComparison, pairs: Sequence[Pair]
) -> str:
    shared = wording.shared_settings(comparison.findings)
    limit = _plot_range(findings, comparison.threshold)
    by_cell = {(pair.cell, one.hardware): pair for pair in pairs for one in pair.new}
    rows = []
    for one in findings:
        verdict, cell, *numbers, detail = map(escape, wording.finding_row(one, shared))
        change = _change_plot(one, comparison.threshold, limit)
        samples = _samples(one, by_cell.get((one.cell, one.hardware)))
        cell = cell.replace("/", "/<wbr>")
        cell += f"<small>{detail}</small>" if detail else ""
        tone = "bad" if one.fails else _TONES.get(one.verdict, "")
        rows.append((tone, [verdict, cell, *numbers, change, samples]))
    return _table((*wording.FINDING_COLUMNS[:-1], "Plot", "Samples"), rows)


def _samples(finding: CellFinding, pair: Pair | None) -> str:
    if finding.change is None or pair is None:
        return ""
    name = finding.metric
    base, new = (
        [one.metrics[name] for one in side if one.passed and name in one.metrics]
        for side in (pair.base, pair.new)
    )
    return _samples_plot(base, new, (float(finding.base or 0), float(finding.new or 0)))


def _environment(comparison: SweepComparison) -> str:
    base, new = comparison.base.environment, comparison.new.environment
    rows = [
        (
            "doubt" if base.get(key) != new.get(key) else "",
            map(escape, (key, base.get(key, "-"), new.get(key, "-"))),
        )
        for key in sorted(base | new)
    ]
    table = _table(("Setting", "In BASE", "In NEW"), rows)
    return table and f"<details><summary>Environment</summary>{table}</details>"


def _table(columns: Sequence[str], rows: Sequence[tuple[str, Iterable[str]]]) -> str:
    """A row is its class and its cells, which are HTML already."""
    header, body = wording.without_empty_columns(columns, [list(cells) for _, cells in rows])
    classes = [' class="number"' if name in _NUMERIC else "" for name in header]

    def line(tag: str, cells: Sequence[str], tone: str) -> str:
        tagged = (f"<{tag}{kind}>{cell}</{tag}>" for kind, cell in zip(classes, cells, strict=True))
        return f'<tr class="{tone}">{"".join(tagged)}</tr>\n'

    lines = (line("td", cells, tone) for (tone, _), cells in zip(rows, body, strict=True))
    table = f"<table>{line('th', header, '')}{''.join(lines)}</table>"
    return f'<div class="scroll">{table}</div>' if rows else ""


def _plot_range(findings: Sequence[CellFinding], threshold: float) -> float:
    """The largest change that the plots show, as a logarithm. One outlier must not flatten all."""
    sizes = [abs(_log(one.change)) for one in findings if one.change is not None]
    return max(2.5 * math.log1p(threshold), min(1.2 * max(sizes, default=0), math.log(2)), 0.01)


def _change_plot(finding: CellFinding, threshold: float, limit: float) -> str:
    """A dot for the change and a line for its interval, over a band as wide as the threshold."""
    if finding.change is None:
        return ""

    def x(change: float) -> float:
        return _WIDTH / 2 + max(-1, min(1, _log(change) / limit)) * (_WIDTH / 2 - _PAD)

    left, right = x(1 / (1 + threshold) - 1), x(threshold)
    low, high = map(x, finding.interval or (finding.change, finding.change))
    return _svg(
        18,
        f"change of {finding.change:+.1%}",
        f'<rect class="band" x="{left:.1f}" width="{right - left:.1f}" height="18"/>'
        f'<path class="axis" d="M{x(0):.1f} 0v18"/><path class="bar" d="M{low:.1f} 9H{high:.1f}"/>'
        f'<circle cx="{x(finding.change):.1f}" cy="9" r="4"/>',
    )


def _samples_plot(base: Sequence[Metric], new: Sequence[Metric], medians: Sequence[float]) -> str:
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
