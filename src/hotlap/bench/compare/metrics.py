"""Judges the metrics of all cells together, since each further test is a further chance to err."""

import math
from collections.abc import Iterator, Sequence
from statistics import median

from msgspec import Struct
from msgspec.structs import replace

from hotlap.bench.compare.alignment import Pair
from hotlap.bench.compare.significance import (
    Estimate,
    estimate,
    estimate_in_lockstep,
    holm,
    noise_among,
)
from hotlap.bench.compare.verdicts import CellFinding, Verdict
from hotlap.bench.results import (
    COUNTERS,
    DYNAMO_METRICS,
    GRAPH_BREAKS,
    LATENCY,
    Better,
    Cell,
    CellResult,
    Metric,
)

EAGER_GAINED = "eager gained, and the backend did not lose"

# Compile time depends on caches, and the others repeat what a gated metric says, or are no timing.
_ONLY_REPORTED = frozenset({*DYNAMO_METRICS, "cpu_time"} - {LATENCY, "speedup"})


class GateRules(Struct, frozen=True):
    threshold: float = 0.05
    alpha: float = 0.05  # the accepted chance of any false alarm
    noise: float | None = None  # between processes; estimated unless it is given
    usual_noise: dict[tuple[Cell, str, str], float] = {}  # by metric and hardware, from history
    gated: dict[str, Better | None] = {}  # further metrics; None keeps a metric's own direction
    strict: bool = False  # a slowdown that cannot be ruled out fails

    def direction(self, name: str, own: Better) -> Better:
        if name in self.gated:
            return self.gated[name] or own
        return "neither" if name.rpartition(":")[2] in _ONLY_REPORTED else own


class _Test(Struct, frozen=True):
    pair: Pair
    hardware: str
    name: str
    better: Better
    base: list[Metric]
    new: list[Metric]

    @property
    def is_positive(self) -> bool:
        return all(one.value > 0 for one in (*self.base, *self.new))


def judge_metrics(pairs: Sequence[Pair], rules: GateRules) -> list[CellFinding]:
    tests = [test for pair in pairs for test in _tests(pair, rules)]
    findings = [_without_ratio(test, rules) for test in tests if not test.is_positive]
    tests = [test for test in tests if test.is_positive]
    noise = _noise(tests)
    estimates = [_estimate(test, rules, noise) for test in tests]
    family = [i for i, test in enumerate(tests) if test.better != "neither" and estimates[i].error]
    chances = dict(zip(family, holm([estimates[i].chance for i in family]), strict=True))
    for index, test in enumerate(tests):
        findings.append(_finding(test, estimates[index], chances.get(index), rules))
    latencies = {(one.cell, one.hardware): one for one in findings if one.metric == LATENCY}
    return [
        _unless_eager_gained(one, latencies.get((one.cell, one.hardware)), rules)
        for one in findings
    ]


def _estimate(test: _Test, rules: GateRules, noise: float) -> Estimate:
    if test.pair.in_lockstep and all(one.samples for one in (*test.base, *test.new)):
        # The noise that history or the user knows of includes drift, which has cancelled here.
        return estimate_in_lockstep(test.base, test.new, noise)
    noise = noise if rules.noise is None else rules.noise
    usual = rules.usual_noise.get((test.pair.cell, test.name, test.hardware), noise)
    return estimate(test.base, test.new, usual, test.pair.in_turns)


def _tests(pair: Pair, rules: GateRules) -> Iterator[_Test]:
    base, new = ([one for one in side if one.passed] for side in (pair.base, pair.new))
    for name in dict.fromkeys(name for one in new for name in one.metrics):
        before, after = _processes(base, name), _processes(new, name)
        asked = name in rules.gated and name != GRAPH_BREAKS  # Those have a verdict of their own.
        is_trivial = name == "speedup" and all(one.value == 1 for one in before + after)  # eager's
        if before and not is_trivial and (name not in COUNTERS or asked):
            better = rules.direction(name, after[0].better)
            yield _Test(pair, new[0].hardware, name, better, before, after)


def _processes(results: Sequence[CellResult], name: str) -> list[Metric]:
    found = []
    for result in (one for one in results if name in one.metrics):
        one = result.metrics[name]
        if name == "speedup" and not one.samples and LATENCY in result.metrics:
            one = replace(one, samples=_speedups(result))
        found.append(one)
    return found


def _speedups(result: CellResult) -> tuple[float, ...]:
    """Without eager's samples the latencies stand in, and only their scatter is used."""
    own = result.metrics[LATENCY].samples
    ratios = (eager / one for eager, one in zip(result.baseline, own, strict=False) if one)
    return tuple(ratios) or own


def _noise(tests: Sequence[_Test]) -> float:
    """One metric of each cell, as the others move with it."""
    gated = [test for test in tests if test.better != "neither"]
    chosen = {one.pair.cell: one for one in sorted(gated, key=lambda one: one.name == LATENCY)}
    return noise_among([math.log(t.new[0].value / t.base[0].value) for t in chosen.values()])


def _finding(test: _Test, moved: Estimate, chance: float | None, rules: GateRules) -> CellFinding:
    worse = -moved.shift if test.better == "higher" else moved.shift
    verdict = _verdict(test.better, worse, math.log1p(rules.threshold))
    if verdict in ("regressed", "improved") and (chance or 0) > rules.alpha:
        verdict = "unsure" if worse > 0 else "same"
    before, after = (float(f"{math.exp(level):.12g}") for level in (moved.before, moved.after))
    low, high = (_ratio(moved.shift + side * moved.margin) for side in (-1, 1))
    return CellFinding(
        test.pair.cell,
        verdict,
        test.name,
        before,
        after,
        unit=test.new[0].unit,
        change=_ratio(moved.shift),
        worse_by=None if test.better == "neither" else _ratio(worse),
        interval=(low, high) if moved.error else None,
        p=chance,
        hardware=test.hardware,
    )


def _ratio(shift: float) -> float:
    return math.expm1(min(shift, 700))


def _without_ratio(test: _Test, rules: GateRules) -> CellFinding:
    """For values that reach zero or go below, such as a count of errors."""
    before, after = (median(one.value for one in side) for side in (test.base, test.new))
    worse = before - after if test.better == "higher" else after - before
    verdict = _verdict(test.better, worse, rules.threshold * abs(before))
    cell, unit = test.pair.cell, test.new[0].unit
    return CellFinding(cell, verdict, test.name, before, after, unit, hardware=test.hardware)


def _verdict(better: Better, worse: float, limit: float) -> Verdict:
    if better == "neither":
        return "not_gated"
    if abs(worse) <= limit * (1 + 1e-9):  # Exactly at the threshold is not past it.
        return "same"
    return "regressed" if worse > 0 else "improved"


def _unless_eager_gained(
    finding: CellFinding, latency: CellFinding | None, rules: GateRules
) -> CellFinding:
    """A speed-up also falls when eager gets faster, and an improvement must never fail."""
    has_fallen = finding.metric == "speedup" and finding.verdict in ("regressed", "unsure")
    if not has_fallen or latency is None or latency.change is None:
        return finding
    # An unchanged latency comes out a little higher half of the time.
    if latency.change >= (rules.threshold / 2 if latency.interval else 0):
        return finding
    return replace(finding, verdict="not_gated", worse_by=None, detail=EAGER_GAINED)
