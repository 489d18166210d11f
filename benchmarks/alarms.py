"""Measures, on simulated timings, how often the gate errs and how often it catches 10%."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from statistics import mean

import numpy as np

from hotlap.bench.compare.alignment import Pair
from hotlap.bench.compare.checkouts import PairedRun
from hotlap.bench.compare.comparison import judge
from hotlap.bench.compare.metrics import GateRules
from hotlap.bench.compare.remeasure import confirm, suspects
from hotlap.bench.results import LATENCY, Cell, CellResult, metric

WAYS = ("one process", "--processes 5", "--confirm, commands", "--confirm")


@dataclass(frozen=True)
class Machine:
    """Each process has its own level, and scatters by 2% around it. NEW's model 0 is slowed."""

    random: np.random.Generator
    noise: float
    drift: float  # from one moment to the next; only processes in lockstep share a moment
    slowdown: float

    def base(self, cells: Sequence[Cell]) -> list[CellResult]:
        return [self._process(cell, self._moment(), 0) for cell in cells]

    def new(self, cells: Sequence[Cell]) -> list[CellResult]:
        return [self._process(cell, self._moment(), self.slowdown) for cell in cells]

    def lockstep(self, cell: Cell, _: bool) -> tuple[CellResult, CellResult]:
        moment = self._moment()
        return self._process(cell, moment, 0), self._process(cell, moment, self.slowdown)

    def _moment(self) -> float:
        return self.random.lognormal(0, self.drift) if self.drift else 1

    def _process(self, cell: Cell, moment: float, slowdown: float) -> CellResult:
        level = moment * self.random.lognormal(0, self.noise) * (1 + slowdown * (cell.model == "0"))
        samples = level * self.random.lognormal(0, 0.02, 24)
        latency = metric(LATENCY, float(np.median(samples)), tuple(samples.tolist()))
        return CellResult(cell, "pass", {LATENCY: latency})


def fails(machine: Machine, count: int, way: str) -> bool:
    cells, rules = [Cell(model=str(number)) for number in range(count)], GateRules()
    base, new, processes = machine.base, machine.new, 5 if way == "--processes 5" else 1
    pairs = [Pair(cell, base([cell] * processes), new([cell] * processes)) for cell in cells]
    findings = judge(pairs, rules)
    if way.startswith("--confirm"):
        paired = (
            PairedRun(base, new, machine.lockstep) if way == "--confirm" else PairedRun(base, new)
        )
        findings = confirm(suspects(findings, rules), pairs, paired, rules, 12, lambda _: None)
    return any(one.fails for one in findings)


def failure_rate(
    noise: float, slowdown: float, cells: int, way: str, trials: int, drift: float = 0
) -> float:
    machine = Machine(np.random.default_rng(1000), noise, drift, slowdown)
    return mean(fails(machine, cells, way) for _ in range(trials))


def simulate(trials: int) -> None:
    print("Noise  Drift  Cells  Way                  False alarms  Slowdowns caught")
    machines = ((0.01, 0), (0.02, 0), (0.04, 0), (0.01, 0.08))
    for (noise, drift), cells, way in product(machines, (1, 20), WAYS):
        alarms, caught = (failure_rate(noise, s, cells, way, trials, drift) for s in (0, 0.1))
        print(f"{noise:5.0%}  {drift:5.0%}  {cells:5}  {way:19}  {alarms:12.1%}  {caught:16.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=300, help="for each figure")
    simulate(parser.parse_args().trials)


if __name__ == "__main__":
    main()
