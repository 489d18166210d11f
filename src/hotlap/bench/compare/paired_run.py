"""Measures two sides round by round, so that a slow moment of the machine is slow for both."""

from collections.abc import Callable, Sequence

from hotlap.bench.compare.alignment import Pair
from hotlap.bench.results import Cell, CellResult

Measure = Callable[[Sequence[Cell]], list[CellResult]]
# Given whether NEW leads: BASE's result and NEW's, or None if the cell cannot take turns.
MeasureInLockstep = Callable[[Cell, bool], tuple[CellResult, CellResult] | None]

_EXCLUSIVE_DEVICE = "busy or unavailable"  # CUDA's words for a GPU that admits one process


class PairedRun:
    """A round is a fresh process a side: in lockstep if that works, or one after the other."""

    def __init__(
        self, base: Measure, new: Measure, lockstep: MeasureInLockstep = lambda *_: None
    ) -> None:
        self.rounds = 0
        self._sides, self._lockstep = (base, new), lockstep
        self._results: dict[Cell, tuple[list[CellResult], list[CellResult]]] = {}
        self._sequential: set[Cell] = set()

    def run_round(self, cells: Sequence[Cell]) -> None:
        new_leads = bool(self.rounds % 2)
        for cell in cells:
            results = self._results.setdefault(cell, ([], []))
            both = None if cell in self._sequential else self._lockstep(cell, new_leads)
            if both and not any(map(_may_lack_resources, both)):
                for side in (0, 1):
                    results[side].append(both[side])
            else:
                self._sequential.add(cell)
                for side in (1, 0) if new_leads else (0, 1):
                    results[side].extend(self._sides[side]([cell]))
        self.rounds += 1

    @property
    def pairs(self) -> list[Pair]:
        return [
            Pair(cell, base, new, in_turns=True, in_lockstep=self._stayed_in_lockstep(cell))
            for cell, (base, new) in self._results.items()
        ]

    def _stayed_in_lockstep(self, cell: Cell) -> bool:
        base, new = self._results[cell]
        return cell not in self._sequential and all(one.passed for one in base + new)


def _may_lack_resources(result: CellResult) -> bool:
    """The other process takes memory, and time that counts towards the timeout."""
    return result.status in ("OOM", "timeout") or _EXCLUSIVE_DEVICE in result.reason
