"""A comparison in words and rows, the same for the terminal, Markdown and HTML."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from msgspec.structs import asdict

from hotlap.bench.compare.comparison import Mean, Side, SweepComparison
from hotlap.bench.compare.verdicts import CellFinding
from hotlap.bench.results import LATENCY, Cell, name_cells
from hotlap.common.formatting import counted

FINDING_COLUMNS = ("Verdict", "Cell", "Metric", "Base", "New", "Change", "95% interval", "Detail")
MEAN_COLUMNS = ("Geometric mean", "Metric", "Cells", "Base", "New", "Change")

_QUIET = ("same", "not_gated")
_FEW = 24
_WORDS = {"graph_breaks": "more graph breaks", "added": "new"}
_OF_TIMINGS = {"regressed": "slower", "improved": "faster"}
_OUTCOMES = {"good": "Passed", "doubt": "Inconclusive", "bad": "Failed"}


def tone_of(comparison: SweepComparison) -> Literal["good", "doubt", "bad"]:
    return "bad" if not comparison.passed else "doubt" if comparison.unsettled else "good"


def unsettled_warning(comparison: SweepComparison) -> str:
    if not (cells := comparison.unsettled):
        return ""
    warning = f"A slowdown of {name_cells(cells)} is not ruled out."
    return f"{warning} With --strict that fails." if comparison.passed else warning


def headline(comparison: SweepComparison) -> tuple[str, str]:
    """The outcome, with each cell counted under its worst verdict, and what was judged."""
    worst: dict[Cell, str] = {}
    for one in comparison.findings:
        worst.setdefault(one.cell, verdict_of(one))
    listed = ", ".join(f"{count} {word}" for word, count in Counter(worst.values()).items())
    outcome = f"{_OUTCOMES[tone_of(comparison)]}: {listed or 'nothing to judge'}"
    cells = counted(len(worst), "cell")
    return outcome, f"{cells}, threshold {100 * comparison.threshold:g}%"


def verdict_of(finding: CellFinding) -> str:
    is_timing = finding.metric.endswith((LATENCY, "speedup"))
    words = _WORDS | _OF_TIMINGS if is_timing else _WORDS
    return words.get(finding.verdict, finding.verdict.replace("_", " "))


def worth_showing(findings: Sequence[CellFinding], everything: bool = False) -> list[CellFinding]:
    """What needs attention, and with it the unchanged while they are few."""
    gated = [one for one in findings if one.verdict != "not_gated"] or list(findings)
    if everything or len(gated) <= _FEW:
        return list(findings) if everything else gated
    return [one for one in gated if one.verdict not in _QUIET]


def shared_settings(findings: Sequence[CellFinding]) -> dict[str, str]:
    """What all the cells have in common, and so need not be repeated in every row."""
    cells = [asdict(cell) for cell in {one.cell for one in findings}]
    first = cells[0] if cells else {}
    same = {name: text for name, text in first.items() if all(c[name] == text for c in cells)}
    return {name: text for name, text in same.items() if text and name != "model"}


def label(cell: Cell, shared: dict[str, str]) -> str:
    words = (text for name, text in asdict(cell).items() if text and name not in shared)
    return "/".join(words).removesuffix("/performance")


def finding_row(finding: CellFinding, shared: dict[str, str]) -> list[str]:
    interval = " to ".join(map(percent, finding.interval or ()))
    values = (value(one, finding.unit) for one in (finding.base, finding.new))
    names = (verdict_of(finding), label(finding.cell, shared), finding.metric or "status")
    return [*names, *values, percent(finding.change), interval, finding.detail]


def mean_row(mean: Mean) -> list[str]:
    values = (value(one, mean.unit) for one in (mean.base, mean.new))
    return [mean.group, mean.metric, str(mean.cells), *values, percent(mean.change)]


def without_empty_columns(
    header: Sequence[str], rows: Sequence[Sequence[str]]
) -> tuple[list[str], list[list[str]]]:
    used = [index for index in range(len(header)) if any(row[index] for row in rows)]
    return [header[i] for i in used], [[row[i] for i in used] for row in rows]


def side_text(side: Side) -> str:
    commits = [one[:10] + (" with changes" if one.endswith("+") else "") for one in side.commits]
    facts = "; ".join([*commits, *side.hardware])
    return f"{side.name} ({facts})" if facts else side.name


def value(found: float | str | None, unit: str = "") -> str:
    if found is None or isinstance(found, str):
        return found or "-"
    number = f"{found:,.0f}" if 1000 <= abs(found) < 1e15 else f"{found:.4g}"
    return number + (unit if unit in ("", "x") else f" {unit}")


def percent(change: float | None) -> str:
    return "" if change is None else f"{change:+.1%}"
