"""`bench ab`: measures two commits in turns on this machine, and judges them without history."""

from collections.abc import Sequence
from dataclasses import dataclass

from hotlap.bench.compare import comparison
from hotlap.bench.compare.alignment import Alignment, Pair
from hotlap.bench.compare.checkouts import CheckoutSetup, PairedRun, open_checkout
from hotlap.bench.compare.gate import check_gated
from hotlap.bench.compare.metrics import GateRules
from hotlap.bench.compare.remeasure import doubted, for_many_looks, has_run, is_open
from hotlap.bench.compare.verdicts import CellFinding
from hotlap.bench.results import SKIPPED, CellResult, Sweep, name_cells
from hotlap.bench.suite.matrix import load_matrix, select
from hotlap.common.errors import HotlapError
from hotlap.source.revisions import fetched_commit


@dataclass(frozen=True)
class AbRequest:
    base: str
    new: str | None  # None for the working tree
    rules: GateRules
    only: Sequence[str]
    rounds: int
    base_optional: bool


def compare_commits(
    setup: CheckoutSetup, request: AbRequest
) -> tuple[comparison.SweepComparison, list[Pair]]:
    """Both sides get a checkout, so that they are built and imported in the same way."""
    load_matrix(setup.suite_file)  # Its mistakes are reported at the user's own file.
    tree = setup.tree
    base_commit = fetched_commit(tree, request.base, setup.tell)
    new_commit = fetched_commit(tree, request.new or "HEAD", setup.tell)
    is_dirty = not request.new and bool(tree.status.changed or tree.status.untracked)
    if base_commit == new_commit and not is_dirty:
        setup.tell(f"BASE and NEW are both {base_commit[:10]}, so this measures only the noise")
    with open_checkout(setup) as base, open_checkout(setup) as new:
        base.move_to(base_commit)
        new.move_to(new_commit, with_edits=is_dirty)
        cells = select(dict.fromkeys([*new.cells, *base.cells]), request.only)
        setup.tell(f"round 1: measuring {name_cells(cells)}")
        (paired := base.paired_with(new)).run_round(cells)
        of_base, of_new = _sweeps(paired, base_commit, new_commit, is_dirty)
        _check_comparable(paired.pairs, request)
        check_gated(request.rules, [of_base], [of_new])
        findings = _settle(paired, request, setup)
    sides = (
        comparison.describe(request.base, [of_base]),
        comparison.describe(request.new or "the working tree", [of_new]),
    )
    alignment = Alignment(paired.pairs, [], frozenset())
    return comparison.conclude(*sides, alignment, findings, request.rules), paired.pairs


def _sweeps(paired: PairedRun, base: str, new: str, is_dirty: bool) -> tuple[Sweep, Sweep]:
    before = tuple(one for pair in paired.pairs for one in pair.base)
    after = tuple(one for pair in paired.pairs for one in pair.new)
    return Sweep(results=before, commit=base), Sweep(results=after, commit=new, dirty=is_dirty)


def _check_comparable(pairs: Sequence[Pair], request: AbRequest) -> None:
    """A checkout that lacks its build or its data would otherwise pass any NEW."""
    if any(has_run(pair.base) for pair in pairs):
        return
    if request.base_optional and any(has_run(pair.new) for pair in pairs):
        return
    said = (f"{one.cell}: {one.reason or one.status}" for pair in pairs for one in pair.base)
    evidence = next(said, "its suite has none of them")
    fix = (
        "if it needs files that git ignores, make or link them with --build, "
        "and if BASE is older than the benchmark, add --base-optional"
    )
    raise HotlapError(f'no cell passes at "{request.base}" ({evidence}); {fix}')


def _settle(paired: PairedRun, request: AbRequest, setup: CheckoutSetup) -> list[CellFinding]:
    """The first round counts too, since no cell was chosen for what it showed."""
    while True:
        findings = comparison.judge(paired.pairs, for_many_looks(request.rules))
        pending = [
            pair.cell
            for pair in paired.pairs
            if _is_timed(pair)
            and len(pair.new) < request.rounds
            and is_open(pair, findings, request.rules, len(pair.new))
        ]
        if not pending:
            unjudged = [_without_base(pair) for pair in paired.pairs if _has_failed(pair.base)]
            return [doubted(one, request.rules) for one in findings] + unjudged
        setup.tell(f"round {paired.rounds + 1}: measuring {name_cells(pending)}")
        paired.run_round(pending)


def _is_timed(pair: Pair) -> bool:
    """One failure of NEW has decided the cell."""
    passes = bool(pair.new) and all(one.passed for one in pair.new)
    return pair.cell.kind == "performance" and passes and has_run(pair.base)


def _has_failed(results: Sequence[CellResult]) -> bool:
    return not has_run(results) and any(one.status != SKIPPED for one in results)


def _without_base(pair: Pair) -> CellFinding:
    detail = f"at BASE: {pair.base[0].reason or pair.base[0].status}"
    return CellFinding(pair.cell, "not_compared", detail=detail)
