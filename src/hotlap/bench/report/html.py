"""A comparison as one HTML file, which needs no network and runs no script."""

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from hotlap.bench.compare.alignment import Pair
from hotlap.bench.compare.comparison import SweepComparison
from hotlap.bench.compare.verdicts import CellFinding
from hotlap.bench.report import plots, wording

_TONES = {"improved": "good", "fixed": "good", "unsure": "doubt", "still_failing": "doubt"}
_NUMERIC = ("Base", "New", "Change", "95% interval", "Cells")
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
        f'<p class="key">{scope}. {escape(wording.doubt(comparison))}</p>',
        _facts(comparison),
        *(f'<p class="note">{escape(note)}</p>' for note in comparison.notes),
        _findings(shown, comparison, pairs) + _KEY if shown else "",
        "<h2>Geometric means</h2>" * bool(means),
        _table(("Group", *wording.MEAN_COLUMNS[1:]), [("", map(escape, row)) for row in means]),
        f"<details><summary>{len(rest)} more measurements</summary>" * bool(rest),
        _findings(rest, comparison, pairs) + "</details>" * bool(rest),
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
    reach = plots.reach_of(findings, comparison.threshold)
    by_cell = {(pair.cell, one.hardware): pair for pair in pairs for one in pair.new}
    rows = []
    for one in findings:
        verdict, cell, *numbers, detail = map(escape, wording.finding_row(one, shared))
        change = plots.change_plot(one, comparison.threshold, reach)
        samples = _samples(one, by_cell.get((one.cell, one.hardware)))
        cell = cell.replace("/", "/<wbr>")
        cell += f"<small>{detail}</small>" * bool(detail)
        tone = "bad" if one.fails else _TONES.get(one.verdict, "")
        rows.append((tone, [verdict, cell, *numbers, change, samples]))
    return _table((*wording.FINDING_COLUMNS[:-1], "Plot", "Samples"), rows)


def _samples(finding: CellFinding, pair: Pair | None) -> str:
    if finding.change is None or pair is None:
        return ""
    base, new = (
        [
            one.metrics[finding.metric]
            for one in side
            if one.passed and finding.metric in one.metrics
        ]
        for side in (pair.base, pair.new)
    )
    return plots.samples_plot(base, new, (float(finding.base or 0), float(finding.new or 0)))


def _environment(comparison: SweepComparison) -> str:
    base, new = comparison.base.environment, comparison.new.environment
    rows = [
        (
            "doubt" * (base.get(key) != new.get(key)),
            map(escape, (key, base.get(key, "-"), new.get(key, "-"))),
        )
        for key in sorted(base | new)
    ]
    table = _table(("Setting", "In BASE", "In NEW"), rows)
    return table and f"<details><summary>Environment</summary>{table}</details>"


def _table(columns: Sequence[str], rows: Sequence[tuple[str, Iterable[str]]]) -> str:
    """A row is its class and its cells, which are HTML already."""
    header, body = wording.without_empty_columns(columns, [list(cells) for _, cells in rows])
    classes = [' class="number"' * (name in _NUMERIC) for name in header]

    def line(tag: str, cells: Sequence[str], tone: str) -> str:
        tagged = (f"<{tag}{kind}>{cell}</{tag}>" for kind, cell in zip(classes, cells, strict=True))
        return f'<tr class="{tone}">{"".join(tagged)}</tr>\n'

    lines = (line("td", cells, tone) for (tone, _), cells in zip(rows, body, strict=True))
    table = f"<table>{line('th', header, '')}{''.join(lines)}</table>"
    return f'<div class="scroll">{table}</div>' if rows else ""
