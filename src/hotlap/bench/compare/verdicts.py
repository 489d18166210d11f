"""Judges one cell by everything but its timings: whether it ran, was right, and compiled whole."""

from collections.abc import Collection, Iterator, Sequence
from typing import Literal

from msgspec import Struct

from hotlap.bench.compare.alignment import Pair
from hotlap.bench.results import GRAPH_BREAKS, OUTPUTS, SKIPPED, Cell, CellResult

# The worst first, as reports list them.
Verdict = Literal[
    "crashed",
    "vanished",
    "lost_accuracy",
    "graph_breaks",
    "regressed",
    "unsure",
    "still_failing",
    "not_compared",
    "skipped",
    "fixed",
    "improved",
    "added",
    "same",
    "not_gated",
]
FAILURES = frozenset({"crashed", "vanished", "lost_accuracy", "graph_breaks", "regressed"})

_WRONG = ("fail_accuracy", "eager_two_runs_differ")


class CellFinding(Struct, frozen=True, omit_defaults=True):
    cell: Cell
    verdict: Verdict
    metric: str = ""  # empty if it is about the cell as a whole
    base: float | str | None = None
    new: float | str | None = None
    unit: str = ""
    change: float | None = None  # new / base - 1
    worse_by: float | None = None  # the same as a slowdown, whichever direction is the better
    interval: tuple[float, float] | None = None  # of the change, at 95%
    p: float | None = None  # adjusted for the number of tests
    detail: str = ""
    hardware: str = ""

    @property
    def fails(self) -> bool:
        return self.verdict in FAILURES


def judge_outcome(pair: Pair, ungated: Collection[str]) -> Iterator[CellFinding]:
    """BASE counts at its best and NEW at its worst, so one crash in five processes is a crash."""
    base, new = min(pair.base, key=_rank, default=None), max(pair.new, key=_rank, default=None)
    verdict, detail = _verdict(base, new), new.reason if new else ""
    if base and new and verdict == "same" and (moved := _moved_output(base, new)):
        verdict, detail = "not_compared" if OUTPUTS in ungated else "lost_accuracy", moved
    if verdict != "same" or pair.cell.kind == "accuracy":
        was, now = (one.status if one else None for one in (base, new))
        yield CellFinding(pair.cell, verdict, base=was, new=now, detail=detail)
    before, after = _graph_breaks(pair.base), _graph_breaks(pair.new)
    if before and after and max(after) != max(before):
        more: Verdict = "not_gated" if GRAPH_BREAKS in ungated else "graph_breaks"
        verdict = more if max(after) > max(before) else "improved"
        yield CellFinding(pair.cell, verdict, GRAPH_BREAKS, max(before), max(after))


def _rank(result: CellResult) -> int:
    if result.passed:
        return 0 if result.status == "pass" else 1
    return 2 if result.status in _WRONG else 3 if result.status == SKIPPED else 4


def _verdict(base: CellResult | None, new: CellResult | None) -> Verdict:
    tried = base if base and base.status != SKIPPED else None
    if new is None:
        return "vanished" if tried else "skipped"
    if new.status == SKIPPED:
        return "vanished" if tried and tried.passed else "skipped"
    if tried is None and new.passed:
        return "added"
    if tried is None or _rank(new) > _rank(tried):
        return "lost_accuracy" if new.passed or new.status in _WRONG else "crashed"
    if not new.passed:
        return "still_failing"
    return "fixed" if _rank(new) < _rank(tried) else "same"


def _moved_output(base: CellResult, new: CellResult) -> str:
    """A mistake in the model itself spoils its float64 reference too. Only BASE can show it."""
    tolerance = max(base.tolerance, new.tolerance)
    comparable = new.outputs and base.batch_size == new.batch_size
    for name, before in base.outputs.items() if comparable else ():
        after = new.outputs.get(name, ())
        if len(after) != len(before):
            return f"{name} is gone, or has another shape"
        distance = max((abs(a - b) for a, b in zip(before, after, strict=True)), default=0)
        if distance > tolerance:
            return f"{name} differs from BASE's by {distance:.2g}; the tolerance is {tolerance:.2g}"
    return ""


def _graph_breaks(results: Sequence[CellResult]) -> list[float]:
    ran = [one for one in results if one.status in ("pass", *_WRONG)]
    return [one.metrics[GRAPH_BREAKS].value for one in ran if GRAPH_BREAKS in one.metrics]
