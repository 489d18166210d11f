"""Gathers the findings on two sets of results into one comparison, with means and notes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import geometric_mean
from typing import get_args

from msgspec import Struct
from msgspec.structs import replace

from hotlap.bench.compare.alignment import Alignment, Pair, hardware_of
from hotlap.bench.compare.metrics import EAGER_GAINED, GateRules, judge_metrics
from hotlap.bench.compare.verdicts import CellFinding, Verdict, judge_outcome
from hotlap.bench.results import DYNAMO_METRICS, Cell, Sweep
from hotlap.bench.variants import changed_settings
from hotlap.common.errors import HotlapError

_ORDER = {verdict: rank for rank, verdict in enumerate(get_args(Verdict))}
_ALL = "all"
_NO_JUDGEMENT = ("not_compared", "not_gated")


class Side(Struct, frozen=True):
    name: str
    commits: list[str]
    hardware: list[str]
    environment: dict[str, str]


class Mean(Struct, frozen=True):
    """Geometric, over the cells that have the metric on both sides."""

    group: str
    metric: str
    cells: int
    base: float
    new: float
    unit: str
    change: float


class SweepComparison(Struct, frozen=True):
    passed: bool
    base: Side
    new: Side
    threshold: float
    findings: list[CellFinding]  # the worst first
    geometric_means: list[Mean]
    notes: list[str]
    unsettled: list[Cell]  # They have not failed, but a slowdown has not been ruled out.


def describe(name: str, sweeps: Sequence[Sweep]) -> Side:
    results = [one for sweep in sweeps for one in sweep.results]
    commits = {f"{one.commit}+" if one.dirty else one.commit for one in sweeps if one.commit}
    values = defaultdict(set)
    for environment in (*(one.environment for one in sweeps), *(r.environment for r in results)):
        for key, value in environment.items():
            values[key].add(value)
    environment = {key: ", ".join(sorted(found)) for key, found in values.items()}
    return Side(name, sorted(commits), hardware_of(results), environment)


def refuse_other_hardware(pairs: Iterable[Pair]) -> None:
    for pair in pairs:
        if pair.crosses_hardware and pair.cell.kind == "performance":
            raise HotlapError(
                f"BASE and NEW are from different hardware: {pair.cell} ran on {_both(pair)}; "
                "measure both on one kind of machine, or add --any-hardware"
            )


def judge(pairs: Sequence[Pair], rules: GateRules) -> list[CellFinding]:
    ungated = {name for name, better in rules.gated.items() if better == "neither"}
    findings = [one for pair in pairs for one in judge_outcome(pair, ungated)]
    comparable = []
    for pair in pairs:
        if sizes := _other_batch_size(pair):
            findings.append(CellFinding(pair.cell, "not_compared", "batch_size", *sizes))
        else:
            comparable.append(pair)
            findings += _lost_metrics(pair, rules)
    return findings + judge_metrics(comparable, rules)


def conclude(
    base: Side, new: Side, alignment: Alignment, findings: Iterable[CellFinding], rules: GateRules
) -> SweepComparison:
    findings = (_unless_left_out(one, alignment) for one in findings)
    ordered = sorted(findings, key=lambda one: (_ORDER[one.verdict], one.cell))
    unsettled = _unsettled(ordered) + (alignment.left_out if rules.strict else [])
    passed = not any(one.fails for one in ordered) and not (rules.strict and unsettled)
    notes, means = list(_notes(base, new, alignment, ordered)), _means(ordered)
    return SweepComparison(passed, base, new, rules.threshold, ordered, means, notes, unsettled)


def _unless_left_out(finding: CellFinding, alignment: Alignment) -> CellFinding:
    if finding.verdict == "added" and finding.cell in alignment.without_base:
        return replace(finding, verdict="not_compared", detail="BASE's sweep left it out")
    return finding


def _unsettled(findings: Sequence[CellFinding]) -> list[Cell]:
    """A missing column leaves no doubt if another was judged, nor do accepted outputs."""
    judged = {one.cell for one in findings if one.metric and one.verdict not in _NO_JUDGEMENT}
    unjudged = {one.cell for one in findings if one.verdict in _NO_JUDGEMENT} - judged
    unsure = {one.cell for one in findings if one.verdict == "unsure"}
    doubted = unsure | {cell for cell in unjudged if cell.kind == "performance"}
    return sorted(doubted - {one.cell for one in findings if one.fails})


def changed_environment(base: Side, new: Side) -> list[str]:
    shared = sorted(base.environment.keys() & new.environment.keys())
    pairs = ((key, base.environment[key], new.environment[key]) for key in shared)
    return [f"{key} {before} → {after}" for key, before, after in pairs if before != after]


def _other_batch_size(pair: Pair) -> tuple[int, int] | None:
    before, after = (
        max((one.batch_size for one in side if one.passed), default=0)
        for side in (pair.base, pair.new)
    )
    return (before, after) if before and after and before != after else None


def _lost_metrics(pair: Pair, rules: GateRules) -> Iterator[CellFinding]:
    before = {name: m for one in pair.base if one.passed for name, m in one.metrics.items()}
    after = {name for one in pair.new for name in one.metrics}
    if pair.new and all(one.passed for one in pair.new):
        for name, one in before.items():
            if name not in after and rules.direction(name, one.better) != "neither":
                # PyTorch's files differ in their columns, which is no fault of the model's.
                is_column = name in DYNAMO_METRICS and not any(r.seconds for r in pair.new)
                verdict: Verdict = "not_compared" if is_column else "vanished"
                yield CellFinding(pair.cell, verdict, name, one.value, None, one.unit)


def _means(findings: Iterable[CellFinding]) -> list[Mean]:
    groups: dict[str, dict[str, list[CellFinding]]] = defaultdict(lambda: defaultdict(list))
    for one in findings:
        if one.change is not None:
            group = str(replace(one.cell, model="")).rpartition("/")[0]
            # What is only reported gets one row, so that it does not bury what is gated.
            is_gated = one.worse_by is not None or one.metric == "speedup"
            groups[one.metric][group if group and is_gated else _ALL].append(one)
    means = []
    for _, by_group in sorted(groups.items()):
        means += [_mean(name, found) for name, found in sorted(by_group.items()) if name != _ALL]
        if len(by_group) > 1 or _ALL in by_group:
            means.append(_mean(_ALL, [one for found in by_group.values() for one in found]))
    return means


def _mean(group: str, findings: Sequence[CellFinding]) -> Mean:
    base = geometric_mean(float(one.base or 0) for one in findings)
    new = geometric_mean(float(one.new or 0) for one in findings)
    first = findings[0]
    return Mean(group, first.metric, len(findings), base, new, first.unit, new / base - 1)


def _notes(
    base: Side, new: Side, alignment: Alignment, findings: Sequence[CellFinding]
) -> Iterator[str]:
    for both in sorted({_both(pair) for pair in alignment.pairs if pair.crosses_hardware}):
        yield f"Different hardware was compared: {both}."
    timed = [one for one in findings if one.worse_by is not None]
    if timed and (silent := [n for n, side in (("BASE", base), ("NEW", new)) if not side.hardware]):
        yield f"The hardware of {' and '.join(silent)} is not recorded, so it may differ."
    if changed := changed_environment(base, new):
        yield f"The environment changed: {'; '.join(changed)}."
    settings = {one for pair in alignment.pairs for one in changed_settings(pair.base, pair.new)}
    if settings:
        yield f"Settings differ between BASE and NEW: {'; '.join(sorted(settings)[:10])}."
    if any(one.interval is None for one in timed):
        yield "Values without samples are judged by the threshold alone."
    if any(one.verdict == "unsure" for one in findings):
        yield "To settle what is unsure, use --confirm, more --rounds or a quieter machine."
    if excused := [one.cell for one in findings if one.detail.startswith(EAGER_GAINED)]:
        yield f"A lower speed-up is put down to a faster eager in {', '.join(map(str, excused))}."
    if left_out := alignment.left_out:
        yield f"NEW left out {len(left_out)} of BASE's cells by choice, such as {left_out[0]}."
    ungated = {one.metric for one in findings if one.verdict == "not_gated"} - {"speedup"}
    if ungated:
        yield f"Not gated: {', '.join(sorted(ungated))}. To gate one, add --gate NAME=lower|higher."


def _both(pair: Pair) -> str:
    return " and then on ".join(", ".join(hardware_of(side)) for side in (pair.base, pair.new))
