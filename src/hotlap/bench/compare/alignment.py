"""Pairs the results of two sides, cell by cell and hardware by hardware."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from hotlap.bench.results import Cell, CellResult, Sweep, former_names
from hotlap.common.errors import HotlapError

SETTINGS = ("suite", "backend", "dtype", "mode", "device")

_Cells = dict[Cell, list[CellResult]]


class Pair(Struct, frozen=True):
    """Each result is one process's. Either side may have none."""

    cell: Cell
    base: Sequence[CellResult]
    new: Sequence[CellResult]
    in_turns: bool = False  # the sides' processes ran side by side, in this order
    in_lockstep: bool = False  # and so did their samples

    @property
    def crosses_hardware(self) -> bool:
        before, after = hardware_of(self.base), hardware_of(self.new)
        return bool(before and after) and before != after


class Alignment(Struct, frozen=True):
    pairs: list[Pair]
    left_out: list[Cell]  # BASE has them, and NEW was told not to run them
    without_base: frozenset[Cell]  # BASE was told not to run them


def align(
    base: Sequence[Sweep],
    new: Sequence[Sweep],
    ignored: Collection[str] = (),
    wanted: Callable[[Cell], bool] = lambda _: True,
) -> Alignment:
    """A setting that one side never states, as many files do not, is ignored as well."""
    base, new = _renamed(base, like=new), _renamed(new, like=base)
    before = [one for sweep in base for one in sweep.results if wanted(one.cell)]
    after = [one for sweep in new for one in sweep.results if wanted(one.cell)]
    blank = dict.fromkeys({*ignored, *_unstated(before), *_unstated(after)}, "")
    old, now = _by_cell(before, blank, "BASE"), _by_cell(after, blank, "NEW")
    _check_overlap(old, now)
    unchosen = _left_out(new, blank) - now.keys()
    pairs = [
        pair
        for cell in sorted((old.keys() | now.keys()) - unchosen)
        for pair in _pairs(cell, old.get(cell, []), now.get(cell, []))
    ]
    without_base = frozenset(_left_out(base, blank) - old.keys())
    return Alignment(pairs, sorted(unchosen & old.keys()), without_base)


def _renamed(sweeps: Sequence[Sweep], like: Sequence[Sweep]) -> list[Sweep]:
    own = _cells(sweeps)
    names = {former: cell for former, cell in former_names(_cells(like)).items() if cell not in own}
    return [
        replace(
            sweep,
            results=tuple(
                replace(one, cell=names.get(one.cell, one.cell)) for one in sweep.results
            ),
            left_out=tuple(names.get(cell, cell) for cell in sweep.left_out),
        )
        for sweep in sweeps
    ]


def _cells(sweeps: Sequence[Sweep]) -> set[Cell]:
    return {cell for one in sweeps for cell in (*one.left_out, *(r.cell for r in one.results))}


def _left_out(sweeps: Sequence[Sweep], blank: dict[str, str]) -> set[Cell]:
    return {replace(cell, **blank) for sweep in sweeps for cell in sweep.left_out}


def _unstated(results: Sequence[CellResult]) -> list[str]:
    stated = {name for one in results for name in SETTINGS if getattr(one.cell, name)}
    return [name for name in SETTINGS if results and name not in stated]


def _by_cell(results: Iterable[CellResult], blank: dict[str, str], side: str) -> _Cells:
    cells: _Cells = defaultdict(list)
    for result in results:
        same = cells[replace(result.cell, **blank)]
        if same and same[0].cell != result.cell:
            raise HotlapError(
                f"{side} has both {same[0].cell} and {result.cell}, which the other side does not "
                "tell apart; compare single files, or choose cells with --only"
            )
        same.append(result)
    return cells


def _check_overlap(old: _Cells, now: _Cells) -> None:
    """The same models in other settings have not vanished: the user has mixed two things up."""
    if old.keys() & now.keys():
        return
    by_model = {(cell.model, cell.kind): cell for cell in old}
    for cell in now:
        if other := by_model.get((cell.model, cell.kind)):
            names = [name for name in SETTINGS if getattr(cell, name) != getattr(other, name)]
            what = "are from different hardware" if "device" in names else "have no cell in common"
            options = " ".join(f"--ignore {name}" for name in names)
            raise HotlapError(
                f"BASE and NEW {what}: one has {other}, the other {cell}; "
                f"to compare them all the same, add {options}"
            )


def _pairs(cell: Cell, base: list[CellResult], new: list[CellResult]) -> Iterator[Pair]:
    if not new:
        yield Pair(cell, base, [])
        return
    of_base = hardware_of(base)
    for hardware in hardware_of(new) or [""]:
        # A process that crashed may not have got as far as naming its hardware.
        fitting = ("", hardware if hardware in of_base else min(of_base, default=""))
        before = [one for one in base if one.hardware in fitting]
        yield Pair(cell, before, [one for one in new if one.hardware in ("", hardware)])


def hardware_of(results: Iterable[CellResult]) -> list[str]:
    return sorted({one.hardware for one in results} - {""})
