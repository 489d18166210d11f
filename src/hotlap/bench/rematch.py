"""Sets up `compare --confirm`: which suite, and which code, each side is measured with again."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hotlap.bench.alignment import Pair
from hotlap.bench.checkouts import Checkout, Setup, Untestable, open_checkout, open_working_tree
from hotlap.bench.confirmation import Trial, confirm, suspects
from hotlap.bench.duel import Duel
from hotlap.bench.results import Sweep
from hotlap.bench.shifts import Rules
from hotlap.bench.verdicts import Finding, judge_outcome
from hotlap.common.errors import HotlapError
from hotlap.source.working_tree import WorkingTree


@dataclass(frozen=True)
class Again:
    """How suspects are measured again."""

    rounds: int
    python: str | None
    build: str | None
    keep_base: bool


@dataclass(frozen=True)
class Rematch:
    base: Sequence[Sweep]
    new: Sequence[Sweep]
    again: Again
    tell: Callable[[str], None]
    fresh: list[Pair] = field(default_factory=list)

    def settle(self, findings: list[Finding], pairs: Sequence[Pair], rules: Rules) -> list[Finding]:
        swept = {one.cell: s for s in self.new if s.suite_file for one in s.results}
        if not swept:
            raise HotlapError(
                "--confirm runs cells again, so NEW must come from `hotlap bench run`"
            )
        suspected = [one for one in suspects(findings, rules) if one.cell in swept]
        for cell in sorted({one.cell for one in suspects(findings, rules)} - swept.keys()):
            self.tell(f"cannot measure {cell} again: no suite of NEW has a cell of just that name")
        crashes: list[Finding] = []
        settled: dict[Finding, Finding] = {}
        by_file = {swept[one.cell].suite_file: swept[one.cell] for one in suspected}
        for file, sweep in by_file.items():
            own = [one for one in suspected if swept[one.cell].suite_file == file]
            with contextlib.ExitStack() as stack:
                trial = Trial(self._duel(sweep, stack), self.again.rounds, self.tell)
                settled |= dict(zip(own, confirm(own, pairs, trial, rules), strict=True))
                self.fresh.extend(pair for pair in trial.duel.pairs if pair.base)
                crashes += _crashes(trial.duel, pairs)
        return [settled.get(one, one) for one in findings] + crashes

    def _duel(self, sweep: Sweep, stack: contextlib.ExitStack) -> Duel:
        tree = WorkingTree.find(Path())
        suite_file = (tree.root / sweep.suite_file).resolve()
        setup = Setup(tree, suite_file, self.again.python, self.again.build, self.tell)
        if sweep.commit == tree.status.head and sweep.dirty >= bool(tree.status.changed):
            new = stack.enter_context(open_working_tree(setup))
        elif sweep.dirty:
            raise HotlapError("NEW is of uncommitted work that is gone; run the suite again")
        else:
            new = stack.enter_context(open_checkout(setup))
            new.move_to(sweep.commit)
        base = self._base(setup, stack)
        return base.against(new) if base else Duel(lambda _: [], new.measure)

    def _base(self, setup: Setup, stack: contextlib.ExitStack) -> Checkout | None:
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


def _crashes(duel: Duel, recorded: Sequence[Pair]) -> Iterator[Finding]:
    """Of NEW's fresh processes. Their timings alone would hide the ones that did not finish."""
    first = {pair.cell: pair for pair in recorded}
    for pair in duel.pairs:
        if all(one.passed for one in first[pair.cell].new):  # Or it has been reported.
            outcomes = judge_outcome(Pair(pair.cell, first[pair.cell].base, pair.new), ())
            yield from (one for one in outcomes if one.verdict == "crashed")
