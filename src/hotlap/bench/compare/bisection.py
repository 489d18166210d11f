"""Finds the commit that made a cell slower, wrong or crash, by halving the commits between two."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from hotlap.bench.compare.alignment import Pair
from hotlap.bench.compare.checkouts import (
    BenchCheckout,
    CheckoutSetup,
    Untestable,
    open_checkout,
)
from hotlap.bench.compare.comparison import judge
from hotlap.bench.compare.metrics import GateRules
from hotlap.bench.compare.remeasure import FEWEST_ROUNDS, confirm, suspects, worse_by_range
from hotlap.bench.compare.verdicts import CellFinding
from hotlap.bench.history.records import commit_facts
from hotlap.bench.results import LATENCY, Cell, CellResult
from hotlap.bench.suite.matrix import load_matrix, select
from hotlap.common.errors import HotlapError

Mark = Literal["good", "bad", "untestable"]


class TestedCommit(Struct, frozen=True):
    commit: str
    mark: Mark
    evidence: str


class Bisection(Struct, frozen=True):
    regression: CellFinding | None  # between GOOD and BAD
    commit: str | None = None  # the first bad one, if the search could narrow it to one
    subject: str = ""
    candidates: list[str] = []
    confirmed: bool = False  # measured afresh, the commit is worse than its parent
    probes: list[TestedCommit] = []


def bisect(
    setup: CheckoutSetup, ends: tuple[str, str], only: Sequence[str], rules: GateRules, rounds: int
) -> Bisection:
    good, bad = (_commit(setup, name) for name in ends)
    if good == bad or setup.tree.git("merge-base", good, bad, check=False) != good:
        raise HotlapError(f'"{ends[0]}" is not before "{ends[1]}"; name the good commit first')
    cells = select((task.cell for task in load_matrix(setup.suite_file).tasks), only)
    with open_checkout(setup) as reference, open_checkout(setup) as candidate:
        return _Search(setup, reference, candidate, rules, rounds).run(good, bad, cells)


def _commit(setup: CheckoutSetup, name: str) -> str:
    if commit := commit_facts(setup.tree, name)[0]:
        return commit
    raise HotlapError(f'"{name}" is no commit of {setup.tree.root}; fetch it, or check the name')


@dataclass
class _Search:
    setup: CheckoutSetup
    reference: BenchCheckout  # stays at GOOD, and is measured in turns with every other commit
    candidate: BenchCheckout
    rules: GateRules
    rounds: int
    tested: list[TestedCommit] = field(default_factory=list)
    at_good: dict[Cell, Sequence[CellResult]] = field(default_factory=dict)

    def run(self, good: str, bad: str, cells: Sequence[Cell]) -> Bisection:
        self.setup.tell(f"comparing {good[:10]} with {bad[:10]}")
        if not (regression := self._regression(good, bad, cells)):
            return Bisection(None)
        self.setup.tell(f"following {regression.cell}: {_evidence(regression)}")
        self.tested += [
            TestedCommit(good, "good", ""),
            TestedCommit(bad, "bad", _evidence(regression)),
        ]
        while commit := self._next():
            self.tested.append(tested := self._try(commit, regression))
            self.setup.tell(f"{commit[:10]} is {tested.mark}: {tested.evidence}")
        left = self._remaining()
        if len(left) > 1:
            return Bisection(regression, candidates=left, probes=self.tested)
        subject = self.setup.tree.git("log", "-1", "--no-show-signature", "--format=%s", left[0])
        confirmed = regression.worse_by is None or self._is_worse_than_parent(left[0], regression)
        return Bisection(regression, left[0], subject, left, confirmed, self.tested)

    def _regression(self, good: str, bad: str, cells: Sequence[Cell]) -> CellFinding | None:
        """A certain failure if there is one, and otherwise the largest slowdown."""
        self.reference.move_to(good)
        self.candidate.move_to(bad)
        (paired := self.reference.paired_with(self.candidate)).run_round(cells)
        pairs = [pair for pair in paired.pairs if any(one.passed for one in pair.base)]
        if not pairs:
            reason = next((one.reason or one.status for p in paired.pairs for one in p.base), "")
            raise HotlapError(f"no cell passes at {good[:10]}: {reason or 'it has none of them'}")
        self.at_good = {pair.cell: pair.base for pair in pairs}
        findings = judge(pairs, self.rules)
        if certain := [one for one in findings if one.fails and one.worse_by is None]:
            return certain[0]
        # The user has said that something is slower, so one lucky process does not end the search.
        timings = [one for one in findings if one.worse_by is not None]
        first = suspects(findings, self.rules)
        for suspected in (first, [one for one in timings if one not in first]):
            paired = self.reference.paired_with(self.candidate)
            settled = confirm(suspected, pairs, paired, self.rules, self.rounds, self.setup.tell)
            for one in (one for one in settled if one.verdict == "unsure"):
                self.setup.tell(f"unsure of {one.cell}: {_evidence(one)}, {one.detail}")
            if slower := [one for one in settled if one.fails]:
                return max(slower, key=lambda one: (one.metric == LATENCY, one.worse_by or 0))
        return None

    def _remaining(self) -> list[str]:
        """The commits that may be the first bad one; those that halve them best come first."""
        bad = [one.commit for one in self.tested if one.mark == "bad"][-1]
        good = [f"^{one.commit}" for one in self.tested if one.mark == "good"]
        listed = self.setup.tree.git("rev-list", "--bisect-all", bad, *good)
        return [line.split()[0] for line in listed.splitlines()]

    def _next(self) -> str | None:
        tried = {one.commit for one in self.tested}
        return next((commit for commit in self._remaining() if commit not in tried), None)

    def _try(self, commit: str, regression: CellFinding, fewest: int = 1) -> TestedCommit:
        try:
            self.candidate.move_to(commit)
        except Untestable as error:
            return TestedCommit(commit, "untestable", str(error))
        if regression.worse_by is None:
            return TestedCommit(commit, *self._try_once(regression))
        return TestedCommit(commit, *self._try_timing(regression, regression.worse_by, fewest))

    def _try_once(self, regression: CellFinding) -> tuple[Mark, str]:
        cell = regression.cell
        pair = Pair(cell, self.at_good[cell], self.candidate.measure([cell]))
        own = self._finding(pair, regression.metric)
        if own and own.verdict == regression.verdict:
            return "bad", _evidence(own)
        return ("untestable", reason) if (reason := _why_untestable(pair)) else ("good", "as GOOD")

    def _try_timing(
        self, regression: CellFinding, slowdown: float, fewest: int
    ) -> tuple[Mark, str]:
        """`fewest` is the number of rounds that can decide, if they are in lockstep."""
        paired = self.reference.paired_with(self.candidate)
        while True:
            paired.run_round([regression.cell])
            pair = paired.pairs[0]
            own = self._finding(pair, regression.metric)
            if own is None or own.worse_by is None:
                return "untestable", _why_untestable(pair) or "its timings cannot be compared"
            enough = fewest if pair.in_lockstep else FEWEST_ROUNDS
            if mark := self._nearer_end(own, slowdown, paired.rounds, enough):
                return mark, f"{_evidence(own)} in {paired.rounds} rounds"

    def _finding(self, pair: Pair, metric: str) -> CellFinding | None:
        return next((one for one in judge([pair], self.rules) if one.metric == metric), None)

    def _nearer_end(
        self, finding: CellFinding, slowdown: float, rounds: int, fewest: int
    ) -> Mark | None:
        """None while the interval has both sides of half the slowdown in it."""
        half, (low, high) = math.sqrt(1 + slowdown) - 1, worse_by_range(finding)
        if rounds < self.rounds and (rounds < fewest or low <= half <= high):
            return None
        return "bad" if (finding.worse_by or 0) > half else "good"

    def _is_worse_than_parent(self, commit: str, regression: CellFinding) -> bool:
        """One wrong turn leads to an innocent commit, and only a fresh measurement shows that."""
        self.setup.tell(f"checking {commit[:10]} against its parent")
        try:
            self.reference.move_to(f"{commit}^")
        except Untestable:
            return False
        return self._try(commit, regression, FEWEST_ROUNDS).mark == "bad"


def _why_untestable(pair: Pair) -> str:
    failures = (f"{one.status} {one.reason}".strip() for one in pair.new if not one.passed)
    return next(failures, "") if pair.new else "its suite lacks the cell"


def _evidence(finding: CellFinding) -> str:
    if finding.change is not None:
        interval = " to ".join(f"{end:+.1%}" for end in finding.interval or ())
        return f"{finding.metric} {finding.change:+.1%}" + (f" ({interval})" if interval else "")
    values = "" if finding.base == finding.new else f"{finding.base} → {finding.new}"
    return " ".join(filter(None, (finding.metric, values, finding.detail)))
