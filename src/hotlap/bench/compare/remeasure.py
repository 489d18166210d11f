"""Settles suspected slowdowns: measures both sides again, in turns, until the answer is clear."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from hotlap.bench.compare.alignment import Pair
from hotlap.bench.compare.checkouts import (
    BenchCheckout,
    CheckoutSetup,
    PairedRun,
    Untestable,
    open_checkout,
    open_working_tree,
)
from hotlap.bench.compare.metrics import GateRules, judge_metrics
from hotlap.bench.compare.verdicts import CellFinding, judge_outcome
from hotlap.bench.results import Cell, CellResult, Sweep, name_cells
from hotlap.common.errors import HotlapError
from hotlap.common.formatting import counted
from hotlap.source.working_tree import WorkingTree

FEWEST_ROUNDS = 3
_LOOKS = 5  # Each round is a further chance to err, and the limit is divided by this to pay for it.


@dataclass(frozen=True)
class RemeasureOptions:
    rounds: int
    python: str | None
    build: str | None
    keep_base: bool


@dataclass(frozen=True)
class Remeasurement:
    """`compare --confirm`: chooses the suite and the code that each side is measured with."""

    base: Sequence[Sweep]
    new: Sequence[Sweep]
    options: RemeasureOptions
    tell: Callable[[str], None]
    fresh: list[Pair] = field(default_factory=list)

    def settle(
        self, findings: list[CellFinding], pairs: Sequence[Pair], rules: GateRules
    ) -> list[CellFinding]:
        swept = {one.cell: s for s in self.new if s.suite_file for one in s.results}
        if not swept:
            raise HotlapError(
                "--confirm runs cells again, so NEW must come from `hotlap bench run`"
            )
        suspected = [one for one in suspects(findings, rules) if one.cell in swept]
        for cell in sorted({one.cell for one in suspects(findings, rules)} - swept.keys()):
            self.tell(f"cannot measure {cell} again: no suite of NEW has a cell of just that name")
        crashes: list[CellFinding] = []
        settled: dict[CellFinding, CellFinding] = {}
        by_file = {swept[one.cell].suite_file: swept[one.cell] for one in suspected}
        for file, sweep in by_file.items():
            own = [one for one in suspected if swept[one.cell].suite_file == file]
            with contextlib.ExitStack() as stack:
                paired = self._paired_run(sweep, stack)
                confirmed = confirm(own, pairs, paired, rules, self.options.rounds, self.tell)
                settled |= dict(zip(own, confirmed, strict=True))
                self.fresh.extend(pair for pair in paired.pairs if pair.base)
                crashes += _crashes(paired, pairs)
        return [settled.get(one, one) for one in findings] + crashes

    def _paired_run(self, sweep: Sweep, stack: contextlib.ExitStack) -> PairedRun:
        tree = WorkingTree.find(Path())
        suite_file = (tree.root / sweep.suite_file).resolve()
        setup = CheckoutSetup(tree, suite_file, self.options.python, self.options.build, self.tell)
        if sweep.commit == tree.status.head and sweep.dirty >= bool(tree.status.changed):
            new = stack.enter_context(open_working_tree(setup))
        elif sweep.dirty:
            raise HotlapError("NEW is of uncommitted work that is gone; run the suite again")
        else:
            new = stack.enter_context(open_checkout(setup))
            new.move_to(sweep.commit)
        base = self._base(setup, stack)
        return base.paired_with(new) if base else PairedRun(lambda _: [], new.measure)

    def _base(self, setup: CheckoutSetup, stack: contextlib.ExitStack) -> BenchCheckout | None:
        commits = {"" if sweep.dirty else sweep.commit for sweep in self.base}
        if len(commits) == 1 and (commit := commits.pop()):
            checkout = stack.enter_context(open_checkout(setup))
            try:
                checkout.move_to(commit)
            except Untestable as error:
                self.tell(f"{error}; using BASE as it was recorded")
            else:
                return checkout
        return None


def _crashes(paired: PairedRun, recorded: Sequence[Pair]) -> Iterator[CellFinding]:
    """Of NEW's fresh processes. Their timings alone would hide the ones that did not finish."""
    first = {pair.cell: pair for pair in recorded}
    for pair in paired.pairs:
        if all(one.passed for one in first[pair.cell].new):  # Or it has been reported.
            outcomes = judge_outcome(Pair(pair.cell, first[pair.cell].base, pair.new), ())
            yield from (one for one in outcomes if one.verdict == "crashed")


def suspects(findings: Sequence[CellFinding], rules: GateRules) -> list[CellFinding]:
    """All that may be past the threshold: noise hides slowdowns as readily as it makes them."""
    return [one for one in findings if one.worse_by is not None and _is_suspect(one, rules)]


def _is_suspect(finding: CellFinding, rules: GateRules) -> bool:
    """No sweep shows how far the machine drifts until the next. Only history or the user can."""
    usual = rules.usual_noise.get((finding.cell, finding.metric, finding.hardware))
    if (noise := usual if rules.noise is None else rules.noise) is None:
        return True
    margin = 1.96 * math.sqrt(2) * noise
    may_be_hidden = (1 + (finding.worse_by or 0)) * math.exp(min(margin, 700)) > 1 + rules.threshold
    return may_be_hidden or _may_be_worse(finding, rules)


def confirm(
    suspected: Sequence[CellFinding],
    recorded: Sequence[Pair],
    paired: PairedRun,
    rules: GateRules,
    max_rounds: int,
    tell: Callable[[str], None],
) -> list[CellFinding]:
    """A finding for each suspect. The numbers that raised the suspicion are no evidence for it.

    A recorded BASE stands in only where BASE cannot be measured again.
    """
    strict = for_many_looks(rules)
    recorded_base = {pair.cell: pair.base for pair in recorded}
    fresh = {}
    pending = list(dict.fromkeys(one.cell for one in suspected))
    while pending and paired.rounds < max_rounds:
        tell(f"round {paired.rounds + 1}: measuring {name_cells(pending)} again")
        paired.run_round(pending)
        pairs = [
            pair if has_run(pair.base) else Pair(pair.cell, recorded_base[pair.cell], pair.new)
            for pair in paired.pairs
        ]
        fresh = {(one.cell, one.metric): one for one in judge_metrics(pairs, strict)}
        again = [found for one in suspected if (found := fresh.get((one.cell, one.metric)))]
        measured = (pair for pair in pairs if pair.cell in pending)
        pending = [pair.cell for pair in measured if is_open(pair, again, rules, paired.rounds)]
    counts = {pair.cell: (len(pair.new), has_run(pair.base)) for pair in paired.pairs}
    return list(_outcomes(suspected, fresh, counts, rules))


def for_many_looks(rules: GateRules) -> GateRules:
    return replace(rules, alpha=rules.alpha / _LOOKS)


def doubted(finding: CellFinding, rules: GateRules) -> CellFinding:
    """For when the rounds are over. A timing is the same only if a slowdown has been ruled out."""
    is_in_doubt = finding.verdict == "same" and _may_be_worse(finding, rules)
    return replace(finding, verdict="unsure") if is_in_doubt else finding


def has_run(results: Sequence[CellResult]) -> bool:
    return any(one.passed for one in results)


def is_open(pair: Pair, findings: Sequence[CellFinding], rules: GateRules, rounds: int) -> bool:
    """One round in lockstep can clear a cell, but it takes several to fail one."""
    own = [one for one in findings if one.cell == pair.cell and one.worse_by is not None]
    may_be_worse = any(_may_be_worse(one, rules) for one in own)
    if rounds < FEWEST_ROUNDS:
        return may_be_worse or not pair.in_lockstep
    return may_be_worse and not any(one.fails for one in own)


def _may_be_worse(finding: CellFinding, rules: GateRules) -> bool:
    return worse_by_range(finding)[1] > rules.threshold


def worse_by_range(finding: CellFinding) -> tuple[float, float]:
    """The interval as a slowdown. Those of logarithms are symmetric, so a ratio carries over."""
    middle = 1 + (finding.worse_by or 0)
    spread = (1 + finding.interval[1]) / (1 + (finding.change or 0)) if finding.interval else 1
    return middle / spread - 1, middle * spread - 1


def _outcomes(
    suspected: Sequence[CellFinding],
    fresh: dict[tuple[Cell, str], CellFinding],
    counts: dict[Cell, tuple[int, bool]],
    rules: GateRules,
) -> Iterator[CellFinding]:
    for first in suspected:
        if not (again := fresh.get((first.cell, first.metric))):
            yield replace(first, detail="it could not be measured again")
            continue
        count, has_base = counts[first.cell]
        detail = f"in {counted(count, 'more process')}"
        detail += " a side" if has_base else " of NEW"
        if first.fails and not again.fails and _base_has_moved(first, again, rules):
            detail += "; BASE is as slow now, so the cause is the machine or outside the repository"
            again = replace(again, verdict="unsure")
        again = doubted(again, rules)
        yield replace(again, detail=", ".join(filter(None, (again.detail, detail))))


def _base_has_moved(first: CellFinding, again: CellFinding, rules: GateRules) -> bool:
    then, now = float(first.base or 0), float(again.base or 0)
    return (now / then if (first.change or 0) > 0 else then / now) > 1 + rules.threshold
