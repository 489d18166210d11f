"""`bench compare` from end to end: find both sides, judge them, and measure suspects again."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from hotlap.bench.compare import comparison
from hotlap.bench.compare.alignment import SETTINGS, Pair, align
from hotlap.bench.compare.metrics import GateRules
from hotlap.bench.compare.remeasure import Remeasurement, RemeasureOptions
from hotlap.bench.compare.significance import noise_in
from hotlap.bench.history.jobs import of_jobs_like, of_this_job
from hotlap.bench.history.lookup import NoResults, branch_history, find_sweeps
from hotlap.bench.results import DYNAMO_METRICS, OUTPUTS, Cell, Sweep
from hotlap.bench.run.cell_runner import Tell
from hotlap.bench.suite.matrix import select
from hotlap.bench.variants import told_apart
from hotlap.common.errors import HotlapError, suggest


@dataclass(frozen=True)
class CompareRequest:
    base: str
    new: str
    rules: GateRules
    only: Sequence[str] = ()
    ignored: Sequence[str] = ()
    any_hardware: bool = False
    base_optional: bool = False
    remeasure: RemeasureOptions | None = None


def compare(request: CompareRequest, tell: Tell) -> tuple[comparison.SweepComparison, list[Pair]]:
    """Also gives the results behind the findings, for plots."""
    new = find_sweeps(request.new, tell)
    base = _find_base(request, new, tell)
    if not os.path.exists(request.base):
        if os.path.exists(request.new):
            new = [replace(one, results=tuple(map(of_this_job, one.results))) for one in new]
        base = of_jobs_like(new, base, request.base_optional)
    _check_one_commit(request.base, base)
    _check_one_commit(request.new, new)
    _check_ignored(request.ignored, (*base, *new))
    base, new = told_apart(base, new, ignored=request.ignored)
    rules = _with_usual_noise(request.rules, request.base)
    results = [one for sweep in (*base, *new) for one in sweep.results]
    check_gated(rules, base, new)
    wanted = set(select((one.cell for one in results), request.only))
    alignment = align(base, new, set(request.ignored).intersection(SETTINGS), wanted.__contains__)
    if not request.any_hardware:
        comparison.refuse_other_hardware(alignment.pairs)
    sides = comparison.describe(request.base, base), comparison.describe(request.new, new)
    pairs = list(alignment.pairs)
    findings = comparison.judge(pairs, rules)
    if options := request.remeasure:
        # A checkout of BASE would run in today's environment, and so hide what that has cost.
        is_reproducible = not options.keep_base and not comparison.changed_environment(*sides)
        remeasurement = Remeasurement(base if is_reproducible else [], new, options, tell)
        findings = remeasurement.settle(findings, pairs, rules)
        pairs += remeasurement.fresh
    return comparison.conclude(*sides, alignment, findings, rules), pairs


def _find_base(request: CompareRequest, new: Sequence[Sweep], tell: Tell) -> list[Sweep]:
    try:
        base = _before_new(request, find_sweeps(request.base, tell), new, tell)
        if not any(sweep.results for sweep in base):
            raise NoResults(f'"{request.base}" holds no results to compare with')
    except NoResults as error:
        if not (request.base_optional and any(sweep.results for sweep in new)):
            raise
        tell(f"judging NEW alone: {error}")
        return []
    if os.path.exists(request.base):
        return base
    # History has every suite of the repository, and the others have not vanished.
    files = {sweep.suite_file for sweep in new}
    same = [sweep for sweep in base if sweep.suite_file in files]
    return same if same or request.base_optional else base


def _before_new(
    request: CompareRequest, base: list[Sweep], new: Sequence[Sweep], tell: Tell
) -> list[Sweep]:
    """A sweep on a branch joins its history at once, and would then be compared with itself."""
    name, own = request.base, {one.started for one in new if one.started}
    if name == request.new or os.path.exists(name) or own.isdisjoint(one.started for one in base):
        return base
    cells = {result.cell for sweep in told_apart(new)[0] for result in sweep.results}
    history = (points for series, points in branch_history(name, 2) if series.cell in cells)
    commits = {sweep.commit for sweep in new}
    if earlier := [one for points in history for one in points if one.commit not in commits]:
        commit = max(earlier, key=lambda one: one.time).commit
        tell(f'NEW is the newest of "{name}", so BASE is the one before, {commit[:10]}')
        return find_sweeps(commit, tell)
    if others := [sweep for sweep in base if sweep.started not in own]:
        return others
    raise NoResults(f'"{name}" has no results but NEW itself; measure an earlier commit')


def _with_usual_noise(rules: GateRules, base: str) -> GateRules:
    """A branch's history shows how much each metric moves when nothing has changed."""
    if rules.noise is not None or os.path.exists(base):
        return rules
    usual = {
        (series.cell, series.metric, series.hardware): noise
        for series, points in branch_history(base, commits=30)
        if (noise := noise_in([point.value for point in points]))
    }
    return replace(rules, usual_noise=usual)


def _check_one_commit(name: str, sweeps: Sequence[Sweep]) -> None:
    """A folder may hold a whole history, as asv's does, in which a slow commit would be lost."""
    commits: dict[Cell, str] = {}
    for sweep in told_apart(sweeps)[0] if os.path.exists(name) else ():
        for cell in (one.cell for one in sweep.results if sweep.commit):
            if (other := commits.setdefault(cell, sweep.commit)) != sweep.commit:
                both = f"{other[:10]} and {sweep.commit[:10]}"
                fix = "name one commit's files, or `bench import` them and compare commits"
                raise HotlapError(f'"{name}" has {cell} of several commits, such as {both}; {fix}')


def _check_ignored(ignored: Sequence[str], sweeps: Sequence[Sweep]) -> None:
    stated = {name for sweep in sweeps for one in sweep.results for name in one.settings}
    known = [*SETTINGS, "batch_size", "suite_file", *sorted(stated)]
    for name in ignored:
        if name not in known:
            raise HotlapError(f'there is no setting "{name}" to ignore{suggest(name, known)}')


def check_gated(rules: GateRules, base: Sequence[Sweep], new: Sequence[Sweep]) -> None:
    results = (one for sweep in (*base, *new) for one in sweep.results)
    known = {name: found.better for one in results for name, found in one.metrics.items()}
    known[OUTPUTS] = "lower"
    for name, better in rules.gated.items():
        if name not in known and not (better == "neither" and name in DYNAMO_METRICS):
            raise HotlapError(f'there is no metric "{name}" to gate{suggest(name, known)}')
        if better is None and known[name] == "neither":
            raise HotlapError(f'say which way is better: --gate "{name}=lower" or "{name}=higher"')
