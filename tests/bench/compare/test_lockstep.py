"""Two sides that take turns at every sample, and which cells are given such rounds."""

import itertools
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from hotlap.bench.compare.alignment import Pair
from hotlap.bench.compare.checkouts import CheckoutSetup, PairedRun, open_checkout
from hotlap.bench.compare.comparison import judge
from hotlap.bench.compare.metrics import GateRules
from hotlap.bench.compare.remeasure import confirm, suspects
from hotlap.bench.inside.sampling import Lockstep
from hotlap.bench.results import LATENCY, Cell, CellResult, metric
from hotlap.bench.suite.matrix import load_matrix
from hotlap.source.working_tree import WorkingTree

MODEL = """
    import os
    import time
    import torch

    class Net(torch.nn.Module):
        def forward(self, x):
            start = time.time()
            time.sleep(0.05)
            with open(os.environ["STEPS"], "a") as steps:
                print(start, time.time(), "SIDE", file=steps)
            return x

    def make():
        return Net(), torch.zeros(1)
"""


def test_two_commits_of_a_real_model_never_compute_at_once(project, frameworks, monkeypatch):
    suite = project.root / "suite.toml"
    project.write(suite.name, 'seconds = 0.1\n[suites.own]\nfunction = "model.py:make"\n')
    commits = []
    for side in "ab":
        project.write("model.py", MODEL.replace("SIDE", side))
        commits.append(project.commit())
    for name, value in (project.env | {"STEPS": project.root / "steps"}).items():
        monkeypatch.setenv(name, str(value))
    setup = CheckoutSetup(
        WorkingTree.find(project.root), suite, str(frameworks / "python"), None, print
    )
    cells = [task.cell for task in load_matrix(suite).tasks if task.cell.kind == "performance"]
    with open_checkout(setup) as base, open_checkout(setup) as new:
        base.move_to(commits[0])
        new.move_to(commits[1])
        (paired := base.paired_with(new)).run_round(cells)
    [pair] = paired.pairs
    assert pair.in_lockstep, pair
    [count] = {len(one.metrics[LATENCY].samples) for one in (*pair.base, *pair.new)}
    lines = (project.root / "steps").read_text().splitlines()
    timed = [line.split() for line in lines[-2 * count :]]
    assert "".join(side for _, _, side in timed) == "ab" * count
    assert all(float(one[1]) <= float(after[0]) for one, after in itertools.pairwise(timed))


@pytest.mark.parametrize(
    ("wanted", "lives", "expected"),
    [
        ((2, 4), (9, 9), "abababab"),
        ((4, 2), (9, 9), "abababab"),
        ((4, 4), (2, 9), "ababbb"),
        ((4, 4), (9, 2), "ababaa"),
        ((3, 3), (0, 9), "bbb"),
        ((3, 3), (9, 0), "aaa"),
    ],
)
def test_both_stop_together_and_a_survivor_goes_on_alone(wanted, lives, expected):
    taken = []

    def side(name, end, wanted, life):
        with end:
            turns = Lockstep(end.fileno(), leads=name == "a")
            if life:
                turns.begin()
            for count in range(1, life + 1):
                taken.append(name)
                if count == life or turns.end_turn(count >= wanted):
                    break

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(side, "ab", socket.socketpair(), wanted, lives))
    assert "".join(taken) == expected


def timed(cell, level):
    return CellResult(cell, "pass", {LATENCY: metric(LATENCY, level, (level,) * 20)})


def test_sides_that_do_not_fit_together_run_one_after_the_other():
    cell, tries = Cell(model="large"), []

    def lockstep(cell, new_leads):
        tries.append(new_leads)
        return timed(cell, 1), CellResult(cell, "OOM") if new_leads else timed(cell, 2)

    paired = PairedRun(lambda _: [timed(cell, 3)], lambda _: [timed(cell, 4)], lockstep)
    for _ in range(3):
        paired.run_round([cell])
    [pair] = paired.pairs
    assert (tries, pair.in_lockstep) == ([False, True], False)
    assert [one.metrics[LATENCY].value for one in pair.new] == [2, 4, 4]


def test_a_hidden_slowdown_gets_three_rounds_and_an_unchanged_cell_one():
    hidden, same = Cell(model="hidden"), Cell(model="same")
    recorded = {hidden: 60, same: 100}
    pairs = [Pair(cell, [timed(cell, 100)], [timed(cell, now)]) for cell, now in recorded.items()]
    moments = itertools.cycle([100, 140, 80])

    def lockstep(cell, _):
        level = next(moments)
        return timed(cell, level), timed(cell, level * (1.1 if cell == hidden else 1))

    paired, rules = PairedRun(pytest.fail, pytest.fail, lockstep), GateRules()
    found = confirm(suspects(judge(pairs, rules), rules), pairs, paired, rules, 12, print)
    assert {one.cell: one.verdict for one in found} == {hidden: "regressed", same: "same"}
    assert {pair.cell: len(pair.new) for pair in paired.pairs} == {hidden: 3, same: 1}
    quiet = GateRules(noise=0.01)
    assert suspects(judge(pairs, quiet), quiet) == []
